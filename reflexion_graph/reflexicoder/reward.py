"""The reward for a trajectory, from the scores of its answers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, NonNegativeInt, ValidationError, field_validator

from reflexion_graph._util.records import Record
from reflexion_graph.errors import InputError, invalid
from reflexion_graph.types import Limit, Share

_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class Reward:
    """`total = format + cycle * (quality_weight * quality + efficiency_weight * efficiency)`."""

    total: float
    format: float
    cycle: float
    quality: float
    efficiency: float


NO_REWARD = Reward(total=0.0, format=0.0, cycle=0.0, quality=0.0, efficiency=0.0)


class Formula(Record):
    """A preset and its constants. docs/reference/reflexicoder.md has their formula."""

    preset: Literal["published", "ordered"] = "published"
    without: tuple[Literal["format", "cycle", "quality", "efficiency"], ...] = ()

    format_reward: _Amount = 1.0
    quality_weight: _Amount = 0.5
    efficiency_weight: _Amount = 1.0

    free_reflections: NonNegativeInt = 5
    cycle_offset: NonNegativeInt = 3
    cycle_decay: _Amount = 0.05
    cycle_ripple: Share = 0.1
    cycle_period: Limit = 4.0
    cycle_damping: _Amount = 0.1
    cycle_power: Annotated[float, Field(ge=0, le=10)] = 2.0

    step_weight: _Amount = 0.5
    step_growth: FiniteFloat = 0.2
    step_scale: Limit = 0.1
    stay_right: FiniteFloat = 0.05
    stay_wrong: FiniteFloat = -1.0
    partial_credit: Share = 0.25
    tolerance: Share = 1e-4
    epsilon: _Amount = 1e-6

    @field_validator("without", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @classmethod
    def of(cls, preset: str, settings: dict[str, Any]) -> "Formula":
        try:
            return cls.model_validate({"preset": preset, **settings})
        except ValidationError as error:
            raise invalid("reward", error) from None

    def reward(self, scores: list[float], *, well_formed: bool) -> Reward:
        gated = "format" not in self.without
        if not scores or (gated and not (well_formed and len(scores) > 1)):
            return NO_REWARD
        parts = self._published if self.preset == "published" else self._ordered
        quality, efficiency = parts(scores)
        quality = 0.0 if "quality" in self.without else quality
        efficiency = 0.0 if "efficiency" in self.without else efficiency
        cycle = 1.0 if "cycle" in self.without else self._cycle(len(scores) - 1)
        base = self.format_reward if gated else 0.0
        total = base + cycle * (self.quality_weight * quality + self.efficiency_weight * efficiency)
        return Reward(total, base, cycle, quality, efficiency)

    def _cycle(self, reflections: int) -> float:
        if reflections <= self.free_reflections:
            return 1.0
        k = max(reflections - self.cycle_offset, 0)
        ripple = 1 - self.cycle_ripple * math.sin(math.tau * k / self.cycle_period)
        damping = 1 + self.cycle_damping * math.pow(k, self.cycle_power)
        return math.exp(-self.cycle_decay * k) * ripple / damping

    def _published(self, scores: list[float]) -> tuple[float, float]:
        """Return quality and efficiency. Each step is paid for how much it changes the score."""
        first, last, n = scores[0], scores[-1], len(scores) - 1
        steps = [self._change(before, after) for before, after in pairwise(scores)]
        gain = (last - first) / (max(1, n - 1) + self.epsilon)
        return last + self._weighted(steps), last / max(1, n) + gain

    def _change(self, before: float, after: float) -> float:
        if abs(after - before) > self.tolerance:
            return math.tanh((after - before) / self.step_scale)
        return self.stay_right if 1 - before <= self.tolerance else self.stay_wrong

    def _ordered(self, scores: list[float]) -> tuple[float, float]:
        """Return quality and efficiency, such that a lower score never earns more."""
        credit = [1.0 if score == 1 else self.partial_credit * score for score in scores]
        first, last, n = credit[0], credit[-1], len(scores) - 1
        steps = [(before + after) / 2 for before, after in pairwise(credit)]
        head_start = last * first / (max(1, n - 1) + self.epsilon)
        return last + self._weighted(steps), last / max(1, n) + head_start

    def _weighted(self, steps: list[float]) -> float:
        if not steps:
            return 0.0
        powers = [self.step_growth * t for t in range(len(steps))]
        top = max(powers)  # without subtracting this, a long trajectory would overflow `exp`
        weights = [math.exp(power - top) for power in powers]
        mean = math.fsum(w * m for w, m in zip(weights, steps, strict=True)) / math.fsum(weights)
        return self.step_weight * mean


def trajectory_reward(
    scores: Iterable[float], preset: str = "published", *, well_formed: bool = True, **settings: Any
) -> Reward:
    """The reward for a trajectory whose answers scored `scores`, each from 0 to 1.

    A broken format, or fewer than two answers, earns 0. Anything else earns
    `1 + cycle * (0.5 * quality + efficiency)`.

    Args:
        scores: One for each answer, in order.
        preset: "published" is the paper's formula, which pays most for a mistake and its fix.
            "ordered" pays most for being right at once.
        well_formed: Whether the trajectory passed the strict parser.
        settings: Other values for the constants, and `without`, the parts to switch off: "format",
            "cycle", "quality" or "efficiency".

    >>> [round(trajectory_reward(scores).total, 2) for scores in ([1, 1], [0, 1], [0, 0])]
    [2.51, 3.75, 0.75]
    >>> [round(trajectory_reward(s, "ordered").total, 2) for s in ([1, 1], [0, 1], [0, 0])]
    [3.75, 2.62, 1.0]
    """
    return Formula.of(preset, settings).reward(list(map(_score, scores)), well_formed=well_formed)


def _score(value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"An answer's score must be a number from 0 to 1, not {value!r}.")
    return float(value)
