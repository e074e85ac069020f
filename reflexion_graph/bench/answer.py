"""A benchmark's answer, in a few sentences that agree with its tables."""

from collections.abc import Iterator

from reflexion_graph.bench.records import ONCE, RESAMPLE, WITH_LESSONS
from reflexion_graph.bench.results import Estimate, Results, Row, tasks_to_tell
from reflexion_graph.bench.tables import dollars, draws, points

_TIE = 0.005
_LEVEL = 0.05
"""An interval within this shows that there is no gap worth choosing by."""


def answers(results: Results) -> Iterator[list[str]]:
    """For each model, the answer and then what qualifies it."""
    if not results.rows:
        yield ["No task has been measured yet."]
    for model in dict.fromkeys(row.model for row in results.rows):
        rows = {row.strategy: row for row in results.rows if row.model == model}
        first, *rest = *_lessons(rows), *_strategy(rows)
        context = [model] * (len(results.settings.models) > 1) + [
            "an oracle"
        ] * results.settings.oracle
        if context:
            first = f"With {' and '.join(context)}: {first[0].lower()}{first[1:]}"
        yield [first, *rest]


def _strategy(rows: dict[str, Row]) -> Iterator[str]:
    once = rows[ONCE]
    plain = [row for name, row in rows.items() if name != ONCE and not name.endswith(WITH_LESSONS)]
    tried = [row for row in plain if row.retried and row.tasks == once.tasks]
    if not tried:
        yield (
            "No strategy got to retry, so nothing can be said of them: the loop's check failed no "
            f"first draft, and one shot solves {once.pass_at_1.value:.1%}."
        )
        if once.pass_at_1.value < 1:
            yield "Give the loop an evaluator that finds these mistakes, or try --oracle."
        return
    best = max(tried, key=lambda row: (row.pass_at_1.value, -row.tokens))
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
        yield _needed(gain, best.tasks)
    else:
        yield from _winner(best, once, [row for row in tried if row.resampled])
    if idle := [row.strategy for row in plain if not row.retried]:
        yield f"Nothing can be said of {', '.join(idle)}, which never got to retry."
    if partial := [row.strategy for row in plain if row.tasks < once.tasks]:
        yield f"Left out until all tasks are run: {', '.join(partial)}."


def _ties(row: Row, best: Row) -> bool:
    return row.pass_at_1.value > best.pass_at_1.value - _TIE and row.tokens <= 1.02 * best.tokens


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
        equal = "at equal tokens" if rival.resampled.match == "equal" else "at unequal tokens"
        standing = f"{rival.strategy} is {points(gap)} against {RESAMPLE} {equal}"
        if gap.low > 0 or gap.high < 0:
            yield f"That is a clear choice: {standing}."
        elif max(-gap.low, gap.high) < _LEVEL:
            yield f"It is level with the next choice: {standing}."
        else:
            yield f"{_too_few(rival.tasks)} the two apart: {standing}. {_needed(gap, rival.tasks)}"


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
        needed = _needed(gain, row.tasks)
        yield f"{_too_few(row.tasks)} whether the memory helps: {change}. {needed}"


def _too_few(tasks: int) -> str:
    return (
        "One task is too few to tell"
        if tasks == 1
        else f"These {tasks:,} tasks are too few to tell"
    )


def _needed(gain: Estimate, tasks: int) -> str:
    size = "that size" if gain.value else "5 points"
    return f"About {tasks_to_tell(gain, tasks):,} would show a gap of {size}."


def _price(row: Row, once: Row) -> str:
    return _times(row.tokens, once.tokens) + (f" ({dollars(row.cost)} a task)" if row.cost else "")


def _times(tokens: float, once: float) -> str:
    return f", for {tokens / once:.1f} times the tokens" if once else ""
