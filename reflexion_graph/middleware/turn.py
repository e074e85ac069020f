"""The state of one user turn, kept in a private channel of the agent."""

import functools
import json
import uuid
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, Literal, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, messages_from_dict
from langgraph.config import get_config
from typing_extensions import TypedDict

from reflexion_graph.actors.conversation import stored_messages
from reflexion_graph.engine.state import ReflexionState, updated
from reflexion_graph.middleware.journal import Journal, journal_of
from reflexion_graph.types import Json, Task

Phase = Literal["prepare", "begin", "act", "submit", "judge", "plan", "remember", "reply", "sent"]
"""The next thing to do. A turn goes round from `begin` to `plan` once for each attempt."""


class Answer(TypedDict):
    """An attempt's final reply, which stays out of the thread unless it is chosen."""

    messages: str
    """The messages are encoded, so that no stream takes them for part of the conversation."""
    structured: Any
    invalid: str | None


class TurnState(TypedDict, total=False):
    """A turn under way, or a change to it. A change adds to the dicts, and replaces the rest."""

    new: Literal[True]
    """This value starts a turn, and is not a change to one."""
    id: str
    phase: Phase
    passes: int
    """How often the turn has been through the model node."""
    loop: ReflexionState
    own_prompt: bool
    """The developer gave the task's prompt, so it does not follow the conversation."""
    result_key: str
    answers: dict[str, Answer]
    """The held answers, by attempt id."""
    asked: dict[str, str]
    """The id of each message that called tools, with the id of its attempt."""
    log: dict[str, str]
    """Those messages and their results as the model saw them, encoded, by id. A summary may
    remove them from the thread."""
    asides: dict[str, str]
    """The content of each message that called tools, as JSON. The thread has it without text."""
    history: str | None
    """The other messages that the model saw before its last draft. Those in the thread are ids."""
    held: list[str]
    """The ids of messages that stand in the thread only until our next hook."""
    model_calls: int
    """The thread's true count of model calls, for `ModelCallLimitMiddleware`."""
    direct: bool
    """The last calls were to tools whose result is the answer."""
    rejections: dict[str, str]
    """The feedback of the guards, by the id of the tool message that reports the rejection."""
    notes: dict[str, str]
    """What else the model is told about a tool's result, by the id of that message."""
    unknown_tools: list[str]
    """Names in `once` and `guards` that the model was not offered."""
    undo: dict[str, Any]
    """What a key of the agent's state held before an attempt's tools wrote it, by "attempt key"."""
    snapshot: str | None
    """The outside state after the attempt's last tool call."""
    deliveries: int
    """How often other middleware has ended the turn before its reply was sent."""
    unjournaled: list[str]
    """The messages whose calls were made by a release that kept no journal of `once` calls."""


_MERGED = ("answers", "asked", "asides", "log", "notes", "rejections", "undo")


def changed(turn: TurnState, change: TurnState | None) -> TurnState:
    """`None` ends the turn. Release 0.1.0 wrote whole turns, which have the key `before`."""
    if change is None or "new" in change or "before" in change:
        return change or {}
    old, new = cast(dict[str, Any], turn), cast(dict[str, Any], change)
    merged = cast(TurnState, old | new | {k: old.get(k, {}) | new[k] for k in _MERGED if k in new})
    if "loop" in change:
        merged["loop"] = updated(turn.get("loop", {}), change["loop"])
    return merged


def merge_turn(turn: TurnState, writes: Sequence[TurnState | None]) -> TurnState:
    return functools.reduce(changed, writes, turn)


class Scratch:
    """What a turn's hooks pass to each other in memory. A resumed run starts with an empty one."""

    __slots__ = ("error", "journal", "model", "undone", "unsaved")

    def __init__(self) -> None:
        self.model: BaseChatModel | None = None
        """The agent's model. LangChain shows it only to the model node."""
        self.error: Exception | None = None
        """The next hook raises it, once the failed hook's changes have been saved."""
        self.undone = False
        """A tool has raised, so the best outside state was restored in case that ended the run."""
        self.unsaved = TurnState()
        """The model node's changes, in case other middleware discards its update."""
        self.journal: Journal | None = None
        """This reference keeps the turn's journal alive between tool calls."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is empty. Streams and tracers copy the state, and must not get the model."""
        return Scratch, ()


class Turn:
    """A hook's view of the turn. It collects the hook's changes, which are all that is stored."""

    def __init__(self, agent_state: Mapping[str, Any], *, answered: bool = False) -> None:
        self.agent_state = agent_state
        self.state: TurnState = agent_state.get("reflexion") or TurnState()
        self.changes = TurnState()
        if self.state and "phase" not in self.state:
            self.set(_upgraded(agent_state, answered))
        if self.state and "id" not in self.state:
            self.set(_with_journal(self.state, agent_state))
        self.scratch: Scratch = agent_state.get("reflexion_scratch") or Scratch()
        if self.scratch.unsaved.get("passes", 0) > self.state.get("passes", 0):
            self.set(self.scratch.unsaved)

    def start(self) -> None:
        self.scratch = Scratch()
        self.set(TurnState(new=True, id=uuid.uuid4().hex, phase="prepare"))
        self.set({"result_key": result_key(self.agent_state)})

    def update(self) -> dict[str, Any]:
        """The update to the agent's state that stores a hook's changes."""
        if "id" in self.state:
            self.scratch.journal = journal_of(self.state["id"])
        changes = {"reflexion": self.changes} if self.changes else {}
        return changes | {"reflexion_scratch": self.scratch}

    @property
    def phase(self) -> Phase | None:
        return self.state.get("phase")

    @property
    def loop(self) -> ReflexionState:
        return self.state["loop"]

    @property
    def attempt(self) -> str:
        """The id of the attempt under way."""
        return self.loop["agenda"]["moves"][0]["id"]

    def set(self, change: TurnState) -> None:
        self.state = changed(self.state, change)
        self.changes = changed(self.changes, change)

    def step(self, update: ReflexionState, phase: Phase | None = None) -> None:
        """Apply one step of the engine."""
        self.set(TurnState(loop=update) if phase is None else TurnState(loop=update, phase=phase))

    def record(self, messages: Sequence[BaseMessage]) -> None:
        """Log this turn's tool calls and results among the messages, if they are new."""
        log = self.state.get("log", {})
        new = {m.id: encode([m]) for m in self._exchanges(messages) if m.id and m.id not in log}
        if new:
            self.set({"log": new})

    def transcript(self, live: Sequence[BaseMessage] = ()) -> list[BaseMessage]:
        """This turn's tool calls and results: those in the log, and then any more in `live`."""
        log = self.state.get("log", {})
        logged = [message for text in log.values() for message in decode(text)]
        return [*logged, *(m for m in self._exchanges(live) if m.id not in log)]

    def keep_history(self, seen: Sequence[BaseMessage], thread: Sequence[BaseMessage]) -> None:
        """Note what the model saw, apart from the log. Only what the thread lacks is copied."""
        by_id, log = {m.id: m for m in thread}, self.state.get("log", {})
        items = [
            m.id if m.id and by_id.get(m.id) == m else json.loads(encode([m]))[0]
            for m in seen
            if m.id not in log
        ]
        self.set({"history": json.dumps(items, ensure_ascii=False)})

    def task(self) -> Json:
        """The task, with the conversation as the model saw it and the agent's state."""
        held, log = self.state.get("held", []), self.state.get("log", {})
        thread = earlier = [m for m in self.agent_state["messages"] if m.id not in held]
        by_id = {m.id: m for m in thread}
        if history := self.state.get("history"):
            earlier = [
                by_id.get(item) if isinstance(item, str) else messages_from_dict([item])[0]
                for item in json.loads(history)
            ]
        artifacts = {m.id: m.artifact for m in thread if isinstance(m, ToolMessage)}
        messages = [
            m.model_copy(update={"artifact": artifacts[m.id]}) if m.id in artifacts else m
            for m in [*(m for m in earlier if m and m.id not in log), *self.transcript()]
        ]
        stored = Task.load(self.loop["task"]).compact()
        return stored | {"messages": messages, "state": self.own_state() | {"messages": thread}}

    def own_state(self) -> Json:
        """The agent's state, without our keys."""
        return {k: value for k, value in self.agent_state.items() if not k.startswith("reflexion")}

    def _exchanges(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        found, ours = [], False
        for message in messages:
            if not isinstance(message, ToolMessage):
                ours = message.id in self.state.get("asked", {})
            if ours:
                found.append(message)
        return found


def result_key(agent_state: Mapping[str, Any]) -> str:
    """`result`, unless the agent has a key of that name."""
    value = agent_state.get("result", ...)
    is_result = isinstance(value, dict) and {"stop_reason", "attempts"} <= value.keys()
    return "result" if value is None or is_result else "reflexion_result"


def encode(messages: Sequence[BaseMessage]) -> str:
    """Artifacts are left out: they may be large, and the thread has them."""
    bare = [m.model_copy(update={"artifact": None}) if m.type == "tool" else m for m in messages]
    return json.dumps(stored_messages(bare), ensure_ascii=False)


def decode(text: str) -> list[BaseMessage]:
    return messages_from_dict(json.loads(text))


def _with_journal(turn: TurnState, agent_state: Mapping[str, Any]) -> TurnState:
    """Give an id to a stored turn that has none. Parallel tool calls must derive the same id."""
    asker = next((m.id for m in reversed(agent_state["messages"]) if m.type == "human"), "")
    id_ = uuid.uuid5(uuid.NAMESPACE_OID, f"{get_config()['configurable']['thread_id']} {asker}")
    return {"id": id_.hex, "unjournaled": list(turn.get("asked", {}))}


def _upgraded(agent_state: Mapping[str, Any], answered: bool) -> TurnState:
    """Migrate a turn that release 0.1.0 paused, which kept its draft in the thread."""
    old = agent_state["reflexion"]
    attempt = old["job"]["move"]["id"]

    def is_new(message: BaseMessage) -> bool:
        return isinstance(message, AIMessage | ToolMessage) and message.id not in old["before"]

    def split(messages: list[Any]) -> tuple[list[Any], list[Any]]:
        last = max((n for n, m in enumerate(messages) if isinstance(m, AIMessage)), default=0)
        return messages[:last], messages[last:]

    def answer(messages: list[Any], structured: Any) -> Answer:
        return Answer(messages=encode(split(messages)[1]), structured=structured, invalid=None)

    calls = list(takewhile(is_new, reversed(agent_state["messages"])))[::-1]
    answers = {id_: answer(a["messages"], a["structured"]) for id_, a in old["answers"].items()}
    turn = TurnState(phase="act", answers=answers, result_key="result")
    if answered and "model" in old and not old.get("unfinished"):
        answers[attempt] = answer(calls, agent_state.get("structured_response"))
        calls, draft = split(calls)
        turn |= {"phase": "submit", "held": [message.id for message in draft]}
    ids = [message.id for message in calls]
    start = ids.index(old["after"]) + 1 if old["after"] in ids else 0
    turn["asked"] = {
        str(message.id): attempt if place >= start else ""
        for place, message in enumerate(calls)
        if isinstance(message, AIMessage)
    }
    turn["own_prompt"] = True
    return turn
