"""A benchmark's figures, worked out from its folder.

Estimates have 95% intervals, with the task as the unit: samples of one task are not independent.

Resampling is matched to a strategy's tokens over the whole data set, by one limit on draws for all
tasks. A match task by task would cut resampling short just where the other strategy was lucky.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import NormalDist, fmean
from typing import Literal

from reflexion_graph.bench.folder import Folder
from reflexion_graph.bench.records import FORMAT, ONCE, RESAMPLE, WITH_LESSONS, Settings
from reflexion_graph.bench.tally import ModelOutcomes, Tally, TaskOutcome
from reflexion_graph.files.errors import StrPath
from reflexion_graph.records import Record

_Z = NormalDist().inv_cdf(0.975)

Stop = Literal["max_cost", "cost_unknown", "outage"]

_K = (2, 5, 10, 100)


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
    reach = _Z * math.sqrt(fmean((gain - centre) ** 2 for gain in padded) / len(padded))
    return Estimate(
        value=fmean(gains), low=max(-1.0, centre - reach), high=min(1.0, centre + reach)
    )


def tasks_to_tell(gain: Estimate, tasks: int) -> int:
    """How many tasks would show such a gain four times in five. No gain is taken as five points."""
    deviation = (gain.high - gain.low) / 2 / _Z * math.sqrt(tasks + 2)
    needed = ((_Z + NormalDist().inv_cdf(0.8)) * deviation / (abs(gain.value) or 0.05)) ** 2
    needed = max(needed, 1.5 * tasks)
    step = 10 ** max(0, int(math.log10(needed)) - 1)
    return int(math.ceil(needed / step) * step)


def pass_at_k(passes: Sequence[bool], k: int) -> float:
    """The chance that k of a task's samples, drawn without replacement, hold a pass."""
    return 1 - math.comb(passes.count(False), k) / math.comb(len(passes), k)


class Matched(Record):
    """Resampling that is allowed as many tokens as one strategy used."""

    match: Literal["equal", "settled", "short", "over"]
    """`settled`: no task needs another draw. `short`: too few draws were made. `over`: the first
    draft alone uses more tokens than the strategy."""
    draws: float
    """The limit on draws. 5.25 weighs the result of five draws by 0.75 and that of six by 0.25."""
    tokens: float
    pass_at_1: Estimate
    difference: Estimate
    """The strategy's gain over resampling."""
    cost: float | None = None


def matched(outcomes: ModelOutcomes, strategy: str) -> Matched:
    target, depth = outcomes.tokens(strategy), outcomes.depth()
    spent = [outcomes.resampled_tokens(draws) for draws in range(1, depth + 1)]
    whole = max(1, sum(tokens <= target for tokens in spent))
    tokens, part = spent[whole - 1], 0.0
    if tokens < target and whole < depth:
        tokens, part = target, (target - tokens) / (spent[whole] - tokens)

    def chance(outcome: TaskOutcome) -> float:
        fewer, more = outcome.resampling.after(whole), outcome.resampling.after(whole + 1)
        return fewer.passed + part * (more.passed - fewer.passed)

    match: Literal["equal", "settled", "short", "over"]
    if math.isclose(tokens, target):
        match = "equal"
    elif tokens > target:
        match = "over"
    else:
        match = "settled" if all(o.resampling.settled for o in outcomes.samples) else "short"
    scores = outcomes.scores(chance)
    ours = outcomes.scores(lambda outcome: outcome.runs[strategy].passed)
    low, high = (_point(outcomes, draws).cost for draws in (whole, whole + 1))
    return Matched(
        cost=None if low is None or high is None else low + part * (high - low),
        match=match,
        draws=whole + part,
        tokens=tokens,
        pass_at_1=share(scores),
        difference=paired_difference(ours, scores),
    )


def needs_more_draws(outcomes: ModelOutcomes, strategies: Iterable[str]) -> bool:
    """Whether resampling needs more draws to reach some strategy's tokens."""
    rivals = ((outcomes.having(name), name) for name in strategies if _is_rival(name))
    return any(ran.tasks and matched(ran, name).match == "short" for ran, name in rivals)


def _is_rival(strategy: str) -> bool:
    return strategy not in (ONCE, RESAMPLE) and not strategy.endswith(WITH_LESSONS)


class Row(Record):
    """One model under one strategy. Shares are from 0 to 1, and spends are means for one task."""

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
    tokens: float
    cost: float | None
    seconds: float
    retried: int | None = None
    """Runs that made more than one attempt."""
    over_no_lessons: Estimate | None = None
    """For a run with a memory: the paired gain over the same strategy without it."""


class Point(Record):
    """Resampling with some limit on its draws."""

    pass_at_1: float
    tokens: float
    cost: float | None


class Results(Record):
    format: int = FORMAT
    settings: Settings
    rows: list[Row]
    resampling: dict[str, list[Point]]
    """By model: with one draw, with two, and so on."""
    finished: int
    planned: int
    """The measured tasks, times models, times samples."""
    outages: dict[str, int]
    """Unfinished tasks, by message. They are in no figure, and the next run tries them again."""
    missing_libraries: dict[str, int]
    self_graded: int
    """Finished tasks with no hidden checks."""
    paid_tokens: int
    paid_cost: float | None
    stopped: Stop | None = None
    """Why the run that returned this ended early."""

    @property
    def answer(self) -> str:
        """Which strategy to use, and what it gains and costs; or why these tasks cannot tell."""
        from reflexion_graph.bench.answer import answers

        return "\n".join(" ".join(sentences) for sentences in answers(self))

    def row(self, strategy: str | None = None, model: str | None = None) -> Row:
        """By default, of the first strategy that is not a baseline, and of the first model."""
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
    by_model = {
        model: outcomes for model in settings.models if (outcomes := tally.of_model(model)).tasks
    }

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
    scores = outcomes.scores(lambda outcome: outcome.runs[strategy].passed)
    once = outcomes.scores(lambda outcome: outcome.runs[ONCE].passed)
    passes = [[outcome.runs[strategy].passed for outcome in samples] for samples in outcomes.tasks]
    fewest = min(map(len, passes))

    def after(trials: int) -> float:
        return fmean(outcomes.scores(lambda o: any(o.runs[strategy].by_trial[:trials][-1:])))

    plain = strategy.removesuffix(WITH_LESSONS)
    without = outcomes.scores(lambda outcome: outcome.runs[plain].passed)
    return Row(
        model=model,
        strategy=strategy,
        tasks=len(scores),
        pass_at_1=share(scores),
        pass_at_k={
            k: fmean(pass_at_k(each, k) for each in passes)
            for k in sorted({*_K, fewest})
            if 1 < k <= fewest
        },
        over_once=None if strategy == ONCE else paired_difference(scores, once),
        resampled=matched(outcomes, strategy) if _is_rival(strategy) else None,
        by_trial=[after(trials) for trials in range(1, settings.budget.attempts + 1)],
        fixed=sum(run.passed and not first.passed for run, first in pairs),
        broken=sum(first.passed and not run.passed for run, first in pairs),
        passed_visible_only=sum(r.passed_visible and r.judged and not r.passed for r, _ in pairs),
        unjudged=sum(not run.judged for run, _ in pairs),
        estimated=sum(run.estimated for run, _ in pairs),
        tokens=outcomes.tokens(strategy),
        cost=outcomes.mean(lambda outcome: outcome.runs[strategy].cost),
        seconds=fmean(outcomes.scores(lambda outcome: outcome.runs[strategy].seconds)),
        retried=sum(run.retried for run, _ in pairs),
        over_no_lessons=None if plain == strategy else paired_difference(scores, without),
    )


def _point(outcomes: ModelOutcomes, draws: int) -> Point:
    return Point(
        pass_at_1=fmean(outcomes.scores(lambda outcome: outcome.resampling.after(draws).passed)),
        tokens=outcomes.resampled_tokens(draws),
        cost=outcomes.mean(lambda outcome: outcome.resampling.after(draws).cost),
    )
