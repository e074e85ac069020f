"""What a run has spent, how much more it can afford, and running a step within that.

Each step is timed, and has its model calls counted.
"""

import time
from collections import defaultdict
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, NotRequired, TypeVar, cast

from langgraph.config import get_stream_writer
from langgraph.errors import GraphBubbleUp
from typing_extensions import TypedDict

from reflexion_graph import dual
from reflexion_graph._util.redaction import redact, scrub
from reflexion_graph.engine.state import (
    ReflexionState,
    Run,
    StepUsage,
    StoredSpend,
    seconds_spent,
    spends_of,
    turn_of,
)
from reflexion_graph.errors import ComponentError, EvaluatorError, ReflexionError
from reflexion_graph.events import Event, Faulted
from reflexion_graph.models.errors import as_outage
from reflexion_graph.models.meter import OverBudget, abandon, metered
from reflexion_graph.prompts import using_prompts
from reflexion_graph.types import Json, Price, Spend, StopReason, total_cost

T = TypeVar("T")


class StepLimits(TypedDict, closed=True):
    """The limits and the settings of the run that one step needs."""

    wave: int
    prompts: dict[str, str]
    prices: dict[str, Json]
    tokens: int | None
    seconds: float | None
    cost: NotRequired[float | None]


def step_limits(
    run: Run,
    wave: int,
    tokens: int | None = None,
    seconds: float | None = None,
    cost: float | None = None,
) -> StepLimits:
    prices = {name: price.compact() for name, price in run.prices.items()}
    return StepLimits(
        wave=wave, prompts=run.prompts, prices=prices, tokens=tokens, seconds=seconds, cost=cost
    )


@dataclass(frozen=True)
class _Allowance:
    """What is left of the tokens or of the money."""

    reason: StopReason
    left: float
    attempt: float
    """The price of the latest attempt, checking included, as a forecast for the next."""
    reflection: float


class BudgetTracker:
    def __init__(self, state: ReflexionState) -> None:
        self.run = Run.of(state)
        self._ledger = state["ledger"]
        self._attempts = state["attempts"]
        budget = self.run.budget
        self.attempts_left = budget.attempts - len(self._attempts)
        self._seconds = budget.seconds and budget.seconds - seconds_spent(self._ledger)
        self._allowances = []
        if budget.tokens is not None:
            self._allowances.append(self._allowance("tokens", budget.tokens))
        if budget.cost is not None:
            self._allowances.append(self._allowance("cost", budget.cost))

    def exhausted(self) -> StopReason | None:
        """The limit, other than attempts, that leaves nothing more to spend."""
        if self._seconds is not None and self._seconds <= 0:
            return "seconds"
        if self.run.budget.cost is not None and total_cost(spends_of(*self._ledger)) is None:
            return "cost_unknown"
        if self._allowances and (short := [e["short_of"] for e in self._ledger if "short_of" in e]):
            return short[0]
        return next((a.reason for a in self._allowances if a.left <= 0), None)

    def limit_hit_by(self, attempts: int, reflections: int) -> StopReason | None:
        """The limit that this much more work is expected to break."""
        if attempts > self.attempts_left:
            return "attempts"
        for allowance in self._allowances:
            expected = attempts * allowance.attempt + reflections * allowance.reflection
            # With no attempt to forecast from, the first one goes alone.
            if expected > allowance.left + 1e-12 or (attempts > 1 and not self._attempts):
                return allowance.reason
        return self.exhausted()

    def limits(self, shared_by: int = 1) -> StepLimits:
        """The limits of each of several steps that are about to run side by side."""
        shares = {allowance.reason: allowance.left / shared_by for allowance in self._allowances}
        tokens = max(1, int(shares["tokens"])) if "tokens" in shares else None
        return step_limits(self.run, len(self._ledger), tokens, self._seconds, shares.get("cost"))

    def _allowance(self, reason: StopReason, limit: float) -> _Allowance:
        def price(entry: StepUsage) -> float:
            return sum(s.tokens if reason == "tokens" else s.cost or 0.0 for s in spends_of(entry))

        turns: defaultdict[str, float] = defaultdict(float)
        reflections = []
        for entry in self._ledger:
            if entry["role"] in ("actor", "evaluator"):
                turns[turn_of(entry.get("attempt", ""))] += price(entry)
            elif entry["role"] == "reflector":
                reflections.append(price(entry))
        latest = [a["id"] for a in self._attempts if a["round"] == self._attempts[-1]["round"]]
        attempt = max((turns[turn_of(id_)] for id_ in latest), default=0.0)
        left = limit - sum(map(price, self._ledger))
        return _Allowance(reason, left, attempt, reflections[-1] if reflections else attempt)


@dataclass
class StepOutcome(Generic[T]):
    value: T | None
    """`None` if the step failed or ran out of time or of budget."""
    usage: StepUsage
    fault: ReflexionError | None

    def update(self) -> ReflexionState:
        update = ReflexionState(ledger=[self.usage])
        if self.fault:
            update["fault"] = self.fault
        return update


async def run_metered(
    role: str,
    name: str,
    work: Coroutine[Any, Any, T],
    limits: StepLimits,
    attempt: str | None = None,
    *,
    same_thread: bool = False,
) -> StepOutcome[T]:
    """Run a component within its limits, and count what it used even if it fails."""
    value = fault = None
    with using_prompts(limits["prompts"]), counted(role, limits, attempt) as usage:
        try:
            value = await dual.within(limits["seconds"], work, same_thread=same_thread)
        except dual.OutOfTime:
            abandon()
        except OverBudget:
            pass
        except GraphBubbleUp:
            raise
        except Exception as error:
            fault = typed_error(role, name, error)
            emit(Faulted(type="faulted", role=role, message=str(fault)))
    return StepOutcome(value, usage, fault)


@contextmanager
def counted(role: str, limits: StepLimits, attempt: str | None) -> Iterator[StepUsage]:
    """Yield a ledger entry, which holds the block's time and model calls once it has ended."""
    usage = StepUsage(role=role, wave=limits["wave"], seconds=0.0)
    if attempt is not None:
        usage["attempt"] = attempt
    start = time.perf_counter()
    prices = {name: Price.load(price) for name, price in limits["prices"].items()}
    with metered(role, prices, limits["tokens"], limits.get("cost")) as meter:
        yield usage
    usage["seconds"] = time.perf_counter() - start
    # The run can go on without a reflection or generated tests, but not without drafts or verdicts.
    if meter.short_of and attempt is not None and role in ("actor", "evaluator"):
        usage["short_of"] = meter.short_of
    if spends := meter.spends:
        usage["spends"] = stored_spends(spends)


def stored_spends(spends: Sequence[Spend]) -> list[StoredSpend]:
    return [cast(StoredSpend, vars(spend).copy()) for spend in spends]


def emit(event: Event) -> None:
    get_stream_writer()(event)


def typed_error(role: str, name: str, error: Exception) -> ReflexionError:
    """Turn a service's fault into an `Outage`, and any other exception into a component's crash."""
    if isinstance(error, ReflexionError):
        return error
    if outage := as_outage(error):
        return outage
    kind = EvaluatorError if role == "evaluator" else ComponentError
    printable = scrub(error)
    crash = kind(redact(f"The {role} {name!r} raised {type(error).__name__}: {error}"))
    crash.__cause__ = error if printable else None
    return crash
