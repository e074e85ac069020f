"""The state of a run, and the result that is read from it. All that is stored is plain JSON.

A field typed `Json` holds a record, and is read only by loading that record.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NotRequired, Required, cast

from langgraph.channels import DeltaChannel, LastValue, UntrackedValue
from langgraph.managed import RemainingSteps
from pydantic import Field
from typing_extensions import TypedDict

from reflexion_graph._util.records import Record
from reflexion_graph.actors.conversation import plain_json, stored_messages
from reflexion_graph.errors import ReflexionError
from reflexion_graph.strategies import Tree
from reflexion_graph.types import (
    Attempt,
    Budget,
    Json,
    Lesson,
    Price,
    Result,
    Spend,
    StopReason,
    Task,
    Totals,
    Usage,
    check_format,
    total_cost,
)

# `DeltaChannel` is in beta, and stored checkpoints depend on its format.
# A snapshot copies the whole list, so frequent ones would bring quadratic growth back.
_SNAPSHOT_EVERY = 2_000


class Run(Record):
    """What `prepare` settles for a whole run, so that a resumed one goes on as it began."""

    format: int
    budget: Budget
    strategy: str | None = None
    seed: int = 0
    guidance: str = ""
    prompts: dict[str, str] = Field(default_factory=dict)
    prices: dict[str, Price] = Field(default_factory=dict)
    user_id: str | None = None
    id: str | None = None
    """Set by `recall`, so that a memory can tell a replayed step from a new run."""
    deterministic: bool = False
    """A draft that equals another of its round waits for that one's verdict."""
    snapshot: str | None = None
    """The outside state as the run found it, if the evaluator keeps any."""

    @classmethod
    def of(cls, state: "ReflexionState") -> "Run":
        check_format("checkpoint", state["run"]["format"])
        return cls.load(state["run"])


class StoredMove(TypedDict, total=False, closed=True):
    reflect: str | None
    tell: str
    explain: bool
    mend: bool
    temperature: float | None
    why: str


class StoredAttempt(TypedDict, total=False, closed=True):
    """An `Attempt` without the fields that hold their defaults, or a change to one."""

    id: Required[str]
    parent: str | None
    round: int
    actor: int
    move: StoredMove
    output: Any
    reply: str | None
    reasoning: str | None
    cut_off: bool
    steps: list[Json]
    earlier_steps: int
    reflection: str | None
    metadata: Json
    snapshot: str | None
    diff: str | None
    invalid: str | None
    gave_up: str | None
    refusal: str | None
    setup: Json
    conversation: Json
    update: Any
    validated_as: str | None
    verdict: Json
    repeats: str | None


class StoredSpend(TypedDict, total=False, closed=True):
    role: Required[str]
    model: Required[str]
    input_tokens: Required[int]
    output_tokens: Required[int]
    cost: float | None
    estimated: bool


class StepUsage(TypedDict, total=False, closed=True):
    """What one step used."""

    role: Required[str]
    wave: Required[int]
    """Steps with the same wave and role ran side by side."""
    seconds: Required[float]
    attempt: str
    spends: list[StoredSpend]
    short_of: Literal["tokens", "cost"]
    """A request was not sent, because this limit could not pay for it."""


class PlannedMove(TypedDict, closed=True):
    """A strategy's `Move`, with ids for attempts."""

    id: str
    round: int
    actor: int
    parent: str | None
    reflect: str | None
    explain: bool
    temperature: float | None
    tell: NotRequired[str]
    mend: NotRequired[bool]
    why: NotRequired[str]


class Agenda(TypedDict, closed=True):
    moves: list[PlannedMove]
    """The moves of the round under way. With none, drafts are waiting for their verdicts."""
    judged: int
    """How many attempts had a verdict when the round began."""


class WindowState(TypedDict, closed=True):
    ids: list[str]
    """The attempts whose reflections the actor sees."""
    summary: str
    """A summary of older reflections."""


def merge_attempts(
    attempts: list[StoredAttempt], writes: Sequence[list[StoredAttempt]]
) -> list[StoredAttempt]:
    """Add attempts and lay changes over them, by id, in an order that timing cannot change."""
    by_id = {attempt["id"]: attempt for attempt in attempts}
    for write in writes:
        for change in write:
            known = by_id.get(change["id"])
            by_id[change["id"]] = change if known is None else known | change
    if len(by_id) == len(attempts):
        return list(by_id.values())
    return sorted(by_id.values(), key=lambda a: (a.get("round", 0), *map(int, a["id"].split("."))))


def extend_ledger(ledger: list[StepUsage], writes: Sequence[list[StepUsage]]) -> list[StepUsage]:
    return [*ledger, *(entry for write in writes for entry in write)]


class _TaskChannel(LastValue[Any]):
    """Keeps a task that has a NUL or a lone surrogate as a dict, and not as a bare string.

    `PostgresSaver` encodes a dict, but puts a bare string into jsonb, which refuses both.
    """

    __slots__ = ()

    def update(self, values: Sequence[Any]) -> bool:
        return bool(values) and super().update([self._storable(value) for value in values])

    @staticmethod
    def _storable(task: Any) -> Any:
        unfit = isinstance(task, str) and re.search("[\x00\ud800-\udfff]", task)
        return {"prompt": task} if unfit else task


class ReflexionState(TypedDict, total=False):
    """Extend this to wire the nodes into a graph of your own."""

    task: Annotated[Task | str | Json, _TaskChannel]
    result: Json | None
    run: Json
    """A `Run`."""
    lessons: list[Json]
    attempts: Annotated[
        list[StoredAttempt], DeltaChannel(merge_attempts, snapshot_frequency=_SNAPSHOT_EVERY)
    ]
    ledger: Annotated[
        list[StepUsage], DeltaChannel(extend_ledger, snapshot_frequency=_SNAPSHOT_EVERY)
    ]
    window: WindowState
    agenda: Agenda
    fault: Annotated[ReflexionError | None, UntrackedValue(object, guard=False)]
    """An error on its way to `plan`. It is never checkpointed, so a resumed run tries again."""
    steps_left: RemainingSteps


def updated(state: ReflexionState, update: ReflexionState) -> ReflexionState:
    """The state after a step, for a driver that has no graph to apply the step's update."""
    merged = state | update
    if "attempts" in update:
        merged["attempts"] = merge_attempts(state.get("attempts", []), [update["attempts"]])
    if "ledger" in update:
        merged["ledger"] = [*state.get("ledger", []), *update["ledger"]]
    return merged


def stored_conversation(task: Task) -> Json:
    """Return the messages and the state, which `Task.compact` leaves out.

    Each message gets an id, which tells it from the messages that an agent adds.
    """
    if not (task.messages or task.state):
        return {}
    named = [
        m.model_copy(update={"id": m.id or f"task-{number}"})
        for number, m in enumerate(task.messages)
    ]
    return {"messages": stored_messages(named), "state": plain_json(task.state)}


def stored_move(move: PlannedMove) -> StoredMove:
    """What an attempt keeps of the move that made it."""
    return cast(StoredMove, {k: v for k, v in move.items() if k in StoredMove.__optional_keys__})


def is_pending(attempt: StoredAttempt) -> bool:
    """The attempt has no verdict yet."""
    return "verdict" not in attempt


def turn_of(attempt_id: str) -> str:
    """The id of the move that made an attempt. The drafts of a chain share one."""
    return attempt_id.partition(".")[0]


def spends_of(*entries: StepUsage) -> list[Spend]:
    return [Spend(**spend) for entry in entries for spend in entry.get("spends", [])]


def seconds_spent(ledger: Sequence[StepUsage]) -> float:
    """Sum the working time. Parallel steps count once, and pauses between steps do not count."""
    longest: dict[tuple[int, str], float] = {}
    for entry in ledger:
        key = entry["wave"], entry["role"]
        longest[key] = max(longest.get(key, 0.0), entry["seconds"])
    return sum(longest.values())


def load_attempts(state: ReflexionState) -> list[Attempt]:
    """The attempts, each with what it used and what its move cost."""
    used: defaultdict[str, list[Spend]] = defaultdict(list)
    by_move: defaultdict[str, list[Spend]] = defaultdict(list)
    reflections: defaultdict[str | None, list[Spend]] = defaultdict(list)
    for entry in state.get("ledger", []):
        if "attempt" in entry and "spends" in entry:
            id_, spends = entry["attempt"], spends_of(entry)
            used[id_] += spends
            if entry["role"] == "reflector":
                reflections[id_] += spends
            else:
                by_move[turn_of(id_)] += spends
    attempts = []
    for stored in state.get("attempts", []):
        fields: Json = {**stored, "usage": Totals.of(used[stored["id"]])}
        fields.pop("conversation", None)
        if (move := stored.get("move")) is not None:
            # A reflection is paid for by the first move that asked for it.
            spends = by_move[stored["id"]] + reflections.pop(move.get("reflect"), [])
            tokens = sum(spend.tokens for spend in spends)
            fields["move"] = {**move, "tokens": tokens, "cost": total_cost(spends)}
        attempts.append(Attempt.model_validate(fields))
    return attempts


def result_of(state: Mapping[str, Any], stop_reason: StopReason = "interrupted") -> Result:
    """The result of a run as it stands, from a streamed or checkpointed state."""
    run = cast(ReflexionState, state)
    attempts, ledger = load_attempts(run), run.get("ledger", [])
    best = Tree(attempts).best if attempts else None
    # Sorted, so that the sums do not depend on which parallel step ended first.
    entries = sorted(ledger, key=lambda entry: entry.get("attempt", "None"))
    return Result(
        output=best.output if best else None,
        passed=best.verdict.passed if best else None,
        score=best.verdict.score if best else None,
        stop_reason=stop_reason,
        best_id=best.id if best else None,
        usage=Usage.of(spends_of(*entries), seconds_spent(ledger)),
        attempts=attempts,
        lessons=[Lesson.load(lesson) for lesson in run.get("lessons", [])],
        guidance=run["run"].get("guidance", "") if "run" in run else None,
    )
