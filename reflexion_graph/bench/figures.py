"""The figures that a benchmark reports, and the statistics behind them.

Estimates have 95% intervals, with the task as the unit: samples of one task are not independent.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import Literal

from reflexion_graph._util.records import Record

_Z = NormalDist().inv_cdf(0.975)

Match = Literal["equal", "settled", "short", "over", "unknown"]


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


def points(gain: Estimate) -> str:
    value, low, high = (f"{each * 100:+z.1f}" for each in (gain.value, gain.low, gain.high))
    return f"{value} points ({low} to {high})"


def draws(limit: float) -> str:
    return f"{limit:.3g} draft{'' if limit == 1 else 's'}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.6f}".rstrip("0").ljust(5, "0")


def amount(tokens: float | None) -> str:
    return "unknown" if tokens is None else f"{tokens:,.0f}"
