"""The progress of a run, as seen with `stream_mode="custom"`. Each event is plain JSON."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from reflexion_graph.types import StopReason

__all__ = [
    "Drafted",
    "Drafting",
    "Evaluated",
    "Event",
    "Faulted",
    "Guarded",
    "Recalled",
    "Reflected",
    "Reflecting",
    "Stopped",
]


class Recalled(TypedDict):
    type: Literal["recalled"]
    lessons: list[str]


class Drafting(TypedDict):
    type: Literal["drafting"]
    attempt: str
    parent: str | None
    why: NotRequired[str]
    """The strategy's reason for the move, if it gave one."""


class Drafted(TypedDict):
    type: Literal["drafted"]
    attempt: str
    parent: str | None
    output: Any
    diff: NotRequired[str]
    """How the attempt changed the outside state, if the evaluator keeps any."""


class Evaluated(TypedDict):
    type: Literal["evaluated"]
    attempt: str
    verdict: dict[str, Any]
    repeats: str | None


class Guarded(TypedDict):
    """A guard has judged a tool call."""

    type: Literal["guarded"]
    attempt: str
    tool: str
    verdict: dict[str, Any]


class Reflecting(TypedDict):
    type: Literal["reflecting"]
    attempt: str


class Reflected(TypedDict):
    type: Literal["reflected"]
    attempt: str
    reflection: str


class Faulted(TypedDict):
    """A step failed. The run goes on if other steps of its round got through."""

    type: Literal["faulted"]
    role: str
    message: str


class Stopped(TypedDict):
    type: Literal["stopped"]
    stop_reason: StopReason
    best_id: str | None


Event = (
    Recalled | Drafting | Drafted | Evaluated | Guarded | Reflecting | Reflected | Faulted | Stopped
)
