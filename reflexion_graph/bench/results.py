"""A benchmark's figures, worked out from its folder.

Resampling is matched to a strategy's tokens over the whole data set, by one limit on draws for all
tasks. A match task by task would cut resampling short just where the other strategy was lucky.
"""

import math
from collections import Counter
from statistics import fmean
from typing import Literal

from reflexion_graph._util.records import Record
from reflexion_graph.bench.answer import answers
from reflexion_graph.bench.figures import (
    Match,
    Matched,
    Point,
    Row,
    paired_difference,
    pass_at_k,
    share,
)
from reflexion_graph.bench.folder import Folder
from reflexion_graph.bench.records import FORMAT, ONCE, WITH_LESSONS, Settings
from reflexion_graph.bench.tally import ModelOutcomes, Tally, TaskOutcome
from reflexion_graph.files.errors import StrPath

Stop = Literal["max_cost", "cost_unknown", "tokens_unknown", "outage"]

_K = (2, 5, 10, 100)


def _draws_for(outcomes: ModelOutcomes, target: float | None) -> tuple[Match, float, float | None]:
    """Match resampling to `target` tokens. Return the kind of match, its draws and its tokens."""
    depth = outcomes.depth()
    curve = (_tokens_after(outcomes, draws) for draws in range(1, depth + 1))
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


def _tokens_after(outcomes: ModelOutcomes, draws: int) -> float | None:
    return outcomes.mean(lambda outcome: outcome.resampling.after(draws).tokens)


def _matched(outcomes: ModelOutcomes, strategy: str, attempts: int) -> Matched:
    match, draws, tokens = _draws_for(outcomes, outcomes.tokens(strategy))
    if match == "unknown":
        draws, tokens = attempts, _tokens_after(outcomes, attempts)
    whole, part = int(draws), draws % 1

    def chance(outcome: TaskOutcome) -> float:
        fewer, more = outcome.resampling.after(whole), outcome.resampling.after(whole + 1)
        return fewer.passed + part * (more.passed - fewer.passed)

    scores = outcomes.scores(chance)
    ours = outcomes.scores(lambda outcome: outcome.runs[strategy].passed)
    low, high = (_point(outcomes, draws).cost for draws in (whole, whole + 1))
    return Matched(
        cost=None if low is None or high is None else low + part * (high - low),
        match=match,
        draws=draws,
        tokens=tokens,
        pass_at_1=share(scores),
        difference=paired_difference(ours, scores),
    )


def needs_more_draws(outcomes: ModelOutcomes, settings: Settings) -> bool:
    """Whether resampling needs more draws to reach some strategy's tokens."""
    rivals = ((outcomes.having(name), name) for name in settings.rivals)
    return any(
        ran.tasks and _draws_for(ran, ran.tokens(name))[0] == "short" for ran, name in rivals
    )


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
        return "\n".join(" ".join(sentences) for sentences in answers(self.settings, self.rows))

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
        resampled=_matched(outcomes, strategy, settings.budget.attempts)
        if strategy in settings.rivals
        else None,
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
        failed_visible=sum(run.failed_visible for run, _ in pairs),
        over_no_lessons=None if plain == strategy else paired_difference(scores, without),
    )


def _point(outcomes: ModelOutcomes, draws: int) -> Point:
    return Point(
        pass_at_1=fmean(outcomes.scores(lambda outcome: outcome.resampling.after(draws).passed)),
        tokens=_tokens_after(outcomes, draws),
        cost=outcomes.mean(lambda outcome: outcome.resampling.after(draws).cost),
    )
