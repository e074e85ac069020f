"""The state of one user turn, kept in a private channel of the agent."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AnyMessage
from typing_extensions import TypedDict

from reflexion_graph.engine.state import ReflexionState, updated


class Answer(TypedDict):
    """What one attempt added to the agent's state."""

    messages: list[AnyMessage]
    structured: Any


class Turn(TypedDict, total=False):
    """A turn under way, or a change to it."""

    loop: ReflexionState
    before: list[str | None]
    """The ids of the messages that were there when the user spoke."""
    after: str | None
    """The id of the message that the current attempt follows."""
    answers: dict[str, Answer]
    """By attempt id."""
    briefed: bool
    """The current attempt has had its reflection."""
    unfinished: bool
    """The budget ran out in the middle of an attempt. Absent until the model is first called."""


def changed(turn: Turn, change: Turn | None) -> Turn:
    """`None` ends the turn, and a change that has `before` starts a new one."""
    if change is None or "before" in change:
        return change or {}
    merged = turn | change
    if "loop" in change:
        merged["loop"] = updated(turn.get("loop", {}), change["loop"])
    if "answers" in change:
        merged["answers"] = turn.get("answers", {}) | change["answers"]
    return merged


def merge_turn(turn: Turn, writes: Sequence[Turn | None]) -> Turn:
    for write in writes:
        turn = changed(turn, write)
    return turn


class TurnEditor:
    """A hook's view of the turn. It also collects the changes, which are all that is stored."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.changes = Turn()

    @property
    def loop(self) -> ReflexionState:
        return self.turn["loop"]

    def set(self, change: Turn) -> None:
        self.turn = changed(self.turn, change)
        self.changes = changed(self.changes, change)

    def step(self, update: ReflexionState) -> None:
        """Apply one step of the engine."""
        self.set(Turn(loop=update))
