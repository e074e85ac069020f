"""A benchmark's answer, in a few sentences that agree with its tables."""

import math
from collections.abc import Iterator, Sequence

from reflexion_graph.bench.figures import Row, dollars, draws, points
from reflexion_graph.bench.records import ONCE, RESAMPLE, WITH_LESSONS, Settings

_TIE = 0.005
_LEVEL = 0.05
"""Two strategies count as level when the interval of their gap lies within this distance of 0."""
_TERMS = {"equal": "at equal tokens", "unknown": "at equal attempts"}


def answers(settings: Settings, every: Sequence[Row]) -> Iterator[list[str]]:
    """Yield each model's sentences. The first is the answer, and the others qualify it."""
    if not every:
        yield ["No task has been measured yet."]
    for model in dict.fromkeys(row.model for row in every):
        rows = {row.strategy: row for row in every if row.model == model}
        first, *rest = *_lessons(rows), *_strategy(rows), *_unseen(settings, model, rows)
        context = [model] * (len(settings.models) > 1) + ["an oracle"] * settings.oracle
        if context:
            first = f"With {' and '.join(context)}: {first[0].lower()}{first[1:]}"
        yield [first, *rest]


def _unseen(settings: Settings, model: str, rows: dict[str, Row]) -> Iterator[str]:
    if unknown := [name for name, row in rows.items() if row.tokens is None]:
        which = "" if len(unknown) == len(rows) else f" for {', '.join(unknown)}"
        yield (
            f"Tokens and cost are unknown{which}: your code wrote text without a LangChain model, "
            "and no other call can be counted."
        )
    elif any(name == model and role != "grader" for role, name in settings.own_parts()):
        yield "If your code calls a model outside LangChain, those tokens are not counted."


def _strategy(rows: dict[str, Row]) -> Iterator[str]:
    once = rows[ONCE]
    plain = [row for name, row in rows.items() if name != ONCE and not name.endswith(WITH_LESSONS)]
    tried = [row for row in plain if row.retried and row.tasks == once.tasks]
    if not tried:
        failed = once.failed_visible
        drafts = f"{failed:,} first draft{'s' * (failed > 1)}" if failed else "no first draft"
        yield (
            "No strategy got to retry, so nothing can be said of them: the loop's check failed "
            f"{drafts}, and one shot solves {once.pass_at_1.value:.1%}."
        )
        if failed:
            yield "The budget left no room for a retry. Raise it."
        elif once.pass_at_1.value < 1:
            yield "Give the loop an evaluator that finds these mistakes, or try --oracle."
        return
    best = max(tried, key=lambda row: (row.pass_at_1.value, -(row.tokens or math.inf)))
    # On a tie, a strategy that can also use feedback is the safer choice.
    level = (row for row in tried if row.resampled and _ties(row, best))
    best = best if best.resampled else next(level, best)
    gain = best.over_once
    assert gain is not None
    if gain.high < 0:
        yield f"Use once: {best.strategy}, the best of the others, is {points(gain)} against it."
    elif gain.low <= 0:
        lead = "does best" if gain.value > 0 else "comes closest to one shot"
        against = " against one shot" if gain.value > 0 else ""
        yield (
            f"{_too_few(best.tasks)} whether retrying pays: {best.strategy} {lead}, at "
            f"{points(gain)}{against}{_price(best, once)}."
        )
    else:
        yield from _winner(best, once, [row for row in tried if row.resampled])
    if idle := [row.strategy for row in plain if not row.retried]:
        yield f"Nothing can be said of {', '.join(idle)}, which never got to retry."
    if partial := [row.strategy for row in plain if row.tasks < once.tasks]:
        yield f"Left out until all tasks are run: {', '.join(partial)}."


def _ties(row: Row, best: Row) -> bool:
    costlier = best.tokens is not None and (row.tokens is None or row.tokens > 1.02 * best.tokens)
    return row.pass_at_1.value > best.pass_at_1.value - _TIE and not costlier


def _winner(best: Row, once: Row, rivals: list[Row]) -> Iterator[str]:
    assert best.over_once is not None
    other = best.resampled
    if other and other.difference.value < -_TIE:
        gain = (other.pass_at_1.value - once.pass_at_1.value) * 100
        yield (
            f"Use resample, with up to {draws(other.draws)}: it solves "
            f"{other.pass_at_1.value:.1%}, {gain:.1f} points more than one shot"
            f"{_times(other.tokens, once.tokens)}."
        )
    else:
        yield (
            f"Use {best.strategy}: it solves {best.pass_at_1.value:.1%}, "
            f"{best.over_once.value * 100:.1f} points more than one shot{_price(best, once)}."
        )
    rival = best if other else max(rivals, key=lambda row: row.pass_at_1.value, default=None)
    if rival and rival.resampled:
        gap = rival.resampled.difference
        equal = _TERMS.get(rival.resampled.match, "at unequal tokens")
        standing = f"{rival.strategy} is {points(gap)} against {RESAMPLE} {equal}"
        if gap.low > 0 or gap.high < 0:
            yield f"That is a clear choice: {standing}."
        elif max(-gap.low, gap.high) < _LEVEL:
            yield f"It is level with the next choice: {standing}."
        else:
            yield f"{_too_few(rival.tasks)} the two apart: {standing}."


def _lessons(rows: dict[str, Row]) -> Iterator[str]:
    row = rows.get(ONCE + WITH_LESSONS)
    if row is None or (gain := row.over_no_lessons) is None:
        return
    change = (
        f"first attempts solve {row.pass_at_1.value:.1%} with lessons and "
        f"{rows[ONCE].pass_at_1.value:.1%} without, {points(gain)}"
    )
    if gain.low > 0 or gain.high < 0:
        yield f"The memory {'helps' if gain.low > 0 else 'does harm'}: {change}."
    else:
        yield f"{_too_few(row.tasks)} whether the memory helps: {change}."


def _too_few(tasks: int) -> str:
    return (
        "One task is too few to tell"
        if tasks == 1
        else f"These {tasks:,} tasks are too few to tell"
    )


def _price(row: Row, once: Row) -> str:
    return _times(row.tokens, once.tokens) + (f" ({dollars(row.cost)} a task)" if row.cost else "")


def _times(tokens: float | None, once: float | None) -> str:
    return f", for {tokens / once:.1f} times the tokens" if tokens and once else ""
