"""What a client may see of an agent's state, messages and stream parts.

Each function builds its result from a list of fields. A field, a key of the state or a stream mode
that is not named here does not go out, so one that LangGraph adds later is safe.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ToolMessage,
    convert_to_messages,
    messages_from_dict,
)
from langgraph.types import Interrupt, Overwrite, PregelTask, StateSnapshot

from reflexion_graph._compat.private import IncompatibleVersion
from reflexion_graph.errors import ComponentError, ReflexionError
from reflexion_graph.middleware.calls import WITHHELD
from reflexion_graph.middleware.driver import SAW_BRIEF
from reflexion_graph.middleware.messages import PLACEHOLDER
from reflexion_graph.middleware.streams import FOR_CLIENTS
from reflexion_graph.models.reply import Reply
from reflexion_graph.types import Json

NOTHING: Any = object()
"""Stands for a stream part that does not go out."""

_FAILED = "The agent could not finish this turn."
_INTERRUPT = "__interrupt__"
_BLOCKS = ("text", "image", "image_url", "audio", "video", "file")
_METADATA = ("reflexion", "model_name", "model_provider", "finish_reason", "stop_reason")


@dataclass(frozen=True)
class PublicView:
    keys: Collection[str]
    """The keys of the state that a client may see."""
    reviews: bool
    """A client may see the drafts that it is asked to judge."""

    def part(self, mode: str, data: Any) -> Any:
        """The data of one stream part, or `NOTHING`."""
        readers: dict[str, Callable[[Any], Any]] = {
            "values": self.state,
            "updates": self._updates,
            "messages": _streamed_message,
            "custom": lambda event: event,  # The middleware has filtered its own.
            "tools": _tool_event,
            "tasks": self._task,
            "checkpoints": self._checkpoint,
            "debug": self._debug,
        }
        return readers[mode](data) if mode in readers else NOTHING

    def state(self, values: Any) -> Any:
        """A state, an update to one, or a list of updates."""
        if isinstance(values, list):
            return [self.state(update) for update in values]
        if not isinstance(values, Mapping):
            return None
        readers = dict.fromkeys(self.keys, lambda value: value)
        readers |= {"messages": _messages, _INTERRUPT: self.interrupts}
        return {key: readers[key](value) for key, value in values.items() if key in readers}

    def interrupts(self, interrupts: Any) -> Any:
        """Interrupts, which some stream modes give as dicts."""
        return type(interrupts)(map(self._interrupt, interrupts))

    def snapshot(self, snapshot: StateSnapshot) -> StateSnapshot:
        tasks = tuple(
            PregelTask(
                id=task.id,
                name=task.name,
                path=task.path,
                error=_task_error(task.error),
                interrupts=self.interrupts(task.interrupts),
                result=self.state(task.result),
            )
            for task in snapshot.tasks
        )
        return StateSnapshot(
            values=self.state(snapshot.values),
            next=snapshot.next,
            config=snapshot.config,
            metadata=snapshot.metadata,
            created_at=snapshot.created_at,
            parent_config=snapshot.parent_config,
            tasks=tasks,
            interrupts=self.interrupts(snapshot.interrupts),
        )

    def _interrupt(self, interrupt: Interrupt | Json) -> Interrupt | Json:
        fields = dict(interrupt) if isinstance(interrupt, dict) else asdict(interrupt)
        if FOR_CLIENTS not in (schema := dict(fields.get("response_schema") or {})):
            return interrupt
        public = schema.pop(FOR_CLIENTS)
        value = fields["value"] if self.reviews else public
        shown = Interrupt(value, fields["id"], response_schema=schema or None)
        return asdict(shown) if isinstance(interrupt, dict) else shown

    def _updates(self, updates: Json) -> Json:
        return {
            node: self.interrupts(update) if node == _INTERRUPT else self.state(update) or None
            for node, update in updates.items()
        }

    def _task(self, task: Json) -> Json:
        return _fields(
            task,
            ("id", "name", "triggers", "metadata"),
            # The input of a tool's task is its call, which may not have passed its guard.
            input=lambda given: self.state(given) if isinstance(given, Mapping) else None,
            result=self.state,
            error=_task_error,
            interrupts=self.interrupts,
            state=lambda subgraph: None,
        )

    def _checkpoint(self, checkpoint: Json) -> Json:
        return _fields(
            checkpoint,
            ("config", "parent_config", "metadata", "next"),
            values=self.state,
            tasks=lambda tasks: [self._task(task) for task in tasks],
        )

    def _debug(self, event: Json) -> Any:
        readers = {"checkpoint": self._checkpoint, "task": self._task, "task_result": self._task}
        if (read := readers.get(event["type"])) is None:
            return NOTHING
        return _fields(event, ("step", "timestamp", "type"), payload=read)


def public_error(error: BaseException) -> BaseException:
    """An error without its message and its attempts, if those may hold a rejected draft."""
    if isinstance(error, ReflexionError):
        return type(error)(str(error) if isinstance(error, IncompatibleVersion) else _FAILED)
    return ComponentError(_FAILED) if getattr(error, SAW_BRIEF, False) else error


def public_message(message: BaseMessage) -> BaseMessage | None:
    """A reply loses its reasoning, and a tool call loses all that has not passed."""
    if (message.id or "").startswith(PLACEHOLDER):
        return None
    withheld = message.response_metadata.get(WITHHELD, [])
    metadata = _fields(message.response_metadata, _METADATA)
    if isinstance(message, ToolMessage):
        blank: Json = {"content": "", "artifact": None} if withheld else {}
        return message.model_copy(update=blank | {"response_metadata": metadata})
    if not isinstance(message, AIMessage):
        return message
    return AIMessage(
        "" if message.tool_calls else _answer(message),
        id=message.id,
        name=message.name,
        tool_calls=[c | {"args": {}} if c["id"] in withheld else c for c in message.tool_calls],
        usage_metadata=message.usage_metadata,
        response_metadata=metadata,
    )


def _answer(message: AIMessage) -> Any:
    if (text := Reply.of(message).text) != message.text or isinstance(message.content, str):
        return text
    return [b for b in message.content if isinstance(b, str) or b.get("type") in _BLOCKS]


def _messages(value: Any) -> Any:
    """The thread, or a write to it in any of the forms that LangGraph takes or reports."""
    if isinstance(value, BaseMessage):
        return public_message(value)
    if isinstance(value, Overwrite):
        return Overwrite(_messages(value.value))
    if isinstance(value, dict) and "content" in value:  # A server reads checkpoints as plain JSON.
        if not {"type", "response_metadata"} <= value.keys():  # A node's write in OpenAI's form.
            return _messages(convert_to_messages([value])[0])
        public = public_message(messages_from_dict([{"type": value["type"], "data": value}])[0])
        return None if public is None else public.model_dump()
    if isinstance(value, dict):
        return {key: _messages(item) for key, item in value.items()}
    if isinstance(value, list):
        return [public for item in value if (public := _messages(item)) is not None]
    return value


def _streamed_message(data: tuple[Any, Json]) -> Any:
    """A message that a node added to the thread. No model's own output has been checked."""
    message, metadata = data
    if "reflexion_role" in metadata:  # These reach a stream only under `stream="drafts"`.
        return data
    if "ls_model_type" in metadata or not isinstance(message, BaseMessage):
        return NOTHING
    return NOTHING if (public := public_message(message)) is None else (public, metadata)


def _tool_event(event: Json) -> Any:
    """Which tool has started or ended. Its arguments and its result are in the messages."""
    if event.get("event") not in ("tool-started", "tool-finished", "tool-error"):
        return NOTHING
    return _fields(event, ("event", "tool_call_id", "tool_name"))


def _task_error(error: Any) -> Any:
    """A checkpoint keeps only an error's text, which does not say where the error came from."""
    if error is None:
        return None
    return ComponentError(_FAILED) if isinstance(error, BaseException) else _FAILED


def _fields(source: Json, plain: Collection[str], **readers: Callable[[Any], Any]) -> Json:
    copied = {key: source[key] for key in plain if key in source}
    return copied | {key: read(source[key]) for key, read in readers.items() if key in source}
