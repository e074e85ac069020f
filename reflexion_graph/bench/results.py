"""A benchmark's figures, worked out from its folder.

Estimates have 95% intervals, with the task as the unit: samples of one task are not independent.

Resampling is matched to a strategy's tokens over the whole data set, by one limit on draws for all
tasks. A match task by task would cut resampling short just where the other strategy was lucky.
"""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import Literal

from reflexion_graph._util.records import Record
from reflexion_graph.bench.folder import Folder
from reflexion_graph.bench.records import FORMAT, ONCE, WITH_LESSONS, Settings, TaskKey
from reflexion_graph.bench.tally import ModelOutcomes, Tally, TaskOutcome
from reflexion_graph.files.errors import StrPath

Stop = Literal["max_cost", "cost_unknown", "tokens_unknown", "outage"]
Match = Literal["equal", "settled", "short", "over", "unknown"]

_Z = NormalDist().inv_cdf(0.975)
_K = (2, 5, 10, 100)
_DEEPEST = 16
"""Resampling gets at most this many times the other strategies' attempts."""


class Estimate(Record):
    value: float
    low: float
    high: float


def share(scores: Sequence[float]) -> Estimate:
    """The mean of scores from 0 to 1, with Wilson's interval.

    Scores between 0 and 1 vary less than passes and failures do, so their interval is too wide.
    """
    n, mean = len(scores), fmean(scores)
    centre = (mean + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    reach = _Z * math.sqrt(mean * (1 - mean) / n + _Z**2 / (4 * n**2)) / (1 + _Z**2 / n)
    return Estimate(value=mean, low=max(0.0, centre - reach), high=min(1.0, centre + reach))


def paired_difference(scores: Sequence[float], baseline: Sequence[float]) -> Estimate:
    """The mean gain on the same tasks, with Bonett and Price's adjusted Wald interval.

    It adds one gain and one loss, so that a few tasks that all agree do not look like certainty.
    """
    gains = [ours - theirs for ours, theirs in zip(scores, baseline, strict=True)]
    padded = [*gains, 1.0, -1.0]
    centre = fmean(padded)
    reach = _Z * math.dist(padded, [centre] * len(padded)) / len(padded)
    return Estimate(
        value=fmean(gains), low=max(-1.0, centre - reach), high=min(1.0, centre + reach)
    )


def pass_at_k(passes: Sequence[bool], k: int) -> float:
    """The chance that k of a task's samples, drawn without replacement, hold a pass."""
    return 1 - math.comb(passes.count(False), k) / math.comb(len(passes), k)


class Matched(Record):
    """Resampling that is allowed as many tokens as one strategy used."""

    match: Match
    """`settled`: no task needs another draw. `short`: too few draws were made. `over`: the first
    draft alone uses more tokens than the strategy. `unknown`: tokens were not seen, so
    resampling has as many attempts as the strategy."""
    draws: float
    """The limit on draws. 5.25 weighs the result of five draws by 0.75 and that of six by 0.25."""
    tokens: float | None
    pass_at_1: Estimate
    difference: Estimate
    """The strategy's gain over resampling."""
    cost: float | None = None


class Row(Record):
    """One model under one strategy. Shares run from 0 to 1, and usage is the mean for a task."""

    model: str
    strategy: str
    tasks: int
    pass_at_1: Estimate
    pass_at_k: dict[int, float]
    over_once: Estimate | None
    """The paired gain over one shot."""
    resampled: Matched | None
    """Resampling at equal tokens. `None` for the baselines."""
    by_trial: list[float]
    """pass@1 if the loop had stopped after one attempt, after two, and so on."""
    fixed: int
    """Runs that pass where one shot fails."""
    broken: int
    passed_visible_only: int
    unjudged: int
    """Runs whose program imports a module that the sandbox lacks. They count as not passed."""
    estimated: int
    """Runs in which a call had no token count, so it was estimated from the text's length."""
    tokens: float | None
    """`None` if the user's own code may have called a model that we could not see."""
    cost: float | None
    seconds: float
    retried: int | None = None
    """Runs that made more than one attempt."""
    failed_visible: int = 0
    """Runs whose returned attempt failed the loop's own check."""
    over_no_lessons: Estimate | None = None
    """The paired gain of a run with a memory over the same strategy without it."""


class Point(Record):
    """Resampling's figures at one limit on its draws."""

    pass_at_1: float
    tokens: float | None
    cost: float | None


def _draws_for(outcomes: ModelOutcomes, target: float | None) -> tuple[Match, float, float | None]:
    """Match resampling to `target` tokens. Return the kind of match, its draws and its tokens."""
    depth = outcomes.depth()
    curve = (_point(outcomes, draws).tokens for draws in range(1, depth + 1))
    spent = [tokens for tokens in curve if tokens is not None]
    if target is None or len(spent) < depth:
        return "unknown", 0, None
    whole = max(1, sum(tokens <= target for tokens in spent))
    tokens = spent[whole - 1]
    if tokens < target and whole < depth:
        return "equal", whole + (target - tokens) / (spent[whole] - tokens), target
    if math.isclose(tokens, target):
        return "equal", whole, tokens
    if tokens > target:
        return "over", whole, tokens
    settled = all(outcome.resampling.settled for outcome in outcomes.samples)
    return "settled" if settled else "short", whole, tokens


def _matched(outcomes: ModelOutcomes, strategy: str, attempts: int) -> Matched:
    match, draws, tokens = _draws_for(outcomes, outcomes.tokens(strategy))
    if match == "unknown":
        draws, tokens = attempts, _point(outcomes, attempts).tokens
    whole, part = int(draws), draws % 1

    def chance(outcome: TaskOutcome) -> float:
        fewer, more = outcome.resampling.after(whole), outcome.resampling.after(whole + 1)
        return fewer.passed + part * (more.passed - fewer.passed)

    scores = outcomes.scores(chance)
    low, high = (_point(outcomes, draws).cost for draws in (whole, whole + 1))
    return Matched(
        cost=None if low is None or high is None else low + part * (high - low),
        match=match,
        draws=draws,
        tokens=tokens,
        pass_at_1=share(scores),
        difference=paired_difference(outcomes.solved(strategy), scores),
    )


def wanted_draws(tally: Tally, settings: Settings) -> list[tuple[TaskKey, int]]:
    """The tasks on which resampling needs another draw, each with the number of that draw."""
    depths = {}
    for model in settings.models:
        outcomes = tally.of_model(model)
        rivals = ((outcomes.having(name), name) for name in settings.rivals)
        if any(ran.tasks and _draws_for(ran, ran.tokens(n))[0] == "short" for ran, n in rivals):
            depths[model] = outcomes.depth()
    return [
        (key, drawn + 1)
        for key, (_, resampling, _) in tally.outcomes.items()
        if not resampling.settled
        and (drawn := len(resampling.stages)) == depths.get(key[0])
        and drawn < _DEEPEST * settings.budget.attempts
    ]


class Results(Record):
    format: int = FORMAT
    settings: Settings
    rows: list[Row]
    resampling: dict[str, list[Point]]
    """For each model, resampling's figures with one draw, with two draws, and so on."""
    finished: int
    planned: int
    """The measured tasks, times models, times samples."""
    outages: dict[str, int]
    """Unfinished tasks, by message. No figure includes them, and the next run retries them."""
    missing_libraries: dict[str, int]
    self_graded: int
    """Finished tasks with no hidden checks."""
    paid_tokens: int | None
    """`None` if the user's own code may have called a model that we could not see."""
    paid_cost: float | None
    stopped: Stop | None = None
    """Why the run that returned this ended early."""

    @property
    def answer(self) -> str:
        """Which strategy to use and what it gains and costs, or why these tasks cannot tell."""
        from reflexion_graph.bench.wording import answers  # That module imports this one.

        return "\n".join(" ".join(sentences) for sentences in answers(self))

    def row(self, strategy: str | None = None, model: str | None = None) -> Row:
        """By default, the row of the first model and its first strategy after the baselines."""
        strategy = strategy or self.settings.main
        for row in self.rows:
            if row.strategy == strategy and model in (None, row.model):
                return row
        raise KeyError(f"There is no result for {strategy!r}" + (f" of {model!r}" if model else ""))


def load_results(path: StrPath) -> Results:
    """The results in a benchmark's folder so far. It may still be running."""
    folder = Folder(path)
    return results_of(folder.settings(), Tally.of(folder))


def results_of(settings: Settings, tally: Tally) -> Results:
    by_model = {model: tally.of_model(model) for model in settings.models}

    def causes(kind: str) -> dict[str, int]:
        counts = Counter(each.message for each in tally.skipped.values() if each.kind == kind)
        return dict(counts.most_common())

    return Results(
        settings=settings,
        rows=[
            _row(model, ran, strategy, settings)
            for model, outcomes in by_model.items()
            for strategy in settings.strategies
            if (ran := outcomes.having(strategy)).tasks
        ],
        resampling={
            model: [_point(outcomes, draws) for draws in range(1, outcomes.depth() + 1)]
            for model, outcomes in by_model.items()
            if outcomes.tasks
        },
        finished=tally.finished(settings.strategies),
        planned=settings.planned,
        outages=causes("outage"),
        missing_libraries=causes("missing_library"),
        self_graded=sum(not outcome.held_out for outcome in tally.outcomes.values()),
        paid_tokens=tally.paid_tokens,
        paid_cost=tally.paid_cost,
    )


def _row(model: str, outcomes: ModelOutcomes, strategy: str, settings: Settings) -> Row:
    pairs = [(outcome.runs[strategy], outcome.runs[ONCE]) for outcome in outcomes.samples]
    scores, plain = outcomes.solved(strategy), strategy.removesuffix(WITH_LESSONS)
    passes = [[outcome.runs[strategy].passed for outcome in samples] for samples in outcomes.tasks]
    fewest, attempts = min(map(len, passes)), settings.budget.attempts
    ks = sorted(k for k in {*_K, fewest} if 1 < k <= fewest)

    def after(trials: int) -> float:
        return fmean(outcomes.scores(lambda o: any(o.runs[strategy].by_trial[:trials][-1:])))

    def gain_over(other: str) -> Estimate | None:
        return None if other == strategy else paired_difference(scores, outcomes.solved(other))

    return Row(
        model=model,
        strategy=strategy,
        tasks=len(scores),
        pass_at_1=share(scores),
        pass_at_k={k: fmean(pass_at_k(each, k) for each in passes) for k in ks},
        over_once=gain_over(ONCE),
        resampled=_matched(outcomes, strategy, attempts) if strategy in settings.rivals else None,
        by_trial=[after(trials) for trials in range(1, attempts + 1)],
        fixed=sum(run.passed and not first.passed for run, first in pairs),
        broken=sum(first.passed and not run.passed for run, first in pairs),
        passed_visible_only=sum(r.passed_visible and r.judged and not r.passed for r, _ in pairs),
        unjudged=sum(not run.judged for run, _ in pairs),
        estimated=sum(run.estimated for run, _ in pairs),
        tokens=outcomes.tokens(strategy),
        cost=outcomes.mean(lambda outcome: outcome.runs[strategy].cost),
        seconds=fmean(outcomes.scores(lambda outcome: outcome.runs[strategy].seconds)),
        retried=sum(run.retried for run, _ in pairs),
        failed_visible=sum(run.failed_visible for run, _ in pairs),
        over_no_lessons=gain_over(plain),
    )


def _point(outcomes: ModelOutcomes, draws: int) -> Point:
    return Point(
        pass_at_1=fmean(outcomes.scores(lambda outcome: outcome.resampling.after(draws).passed)),
        tokens=outcomes.mean(lambda outcome: outcome.resampling.after(draws).tokens),
        cost=outcomes.mean(lambda outcome: outcome.resampling.after(draws).cost),
    )
