"""What the loop needs of a memory, how it calls one, and for which user and thread."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import ensure_config
from langgraph.runtime import Runtime, get_runtime

from reflexion_graph import dual
from reflexion_graph.components.calling import name_of
from reflexion_graph.errors import InputError
from reflexion_graph.types import Result, Task


class Memory(Protocol):
    """Both methods may be coroutines. `ainvoke` prefers `arecall` and `aremember`, if present."""

    def recall(self, task: Task, /) -> Any:
        """A list of texts or `Lesson`s that may help with the task."""

    def remember(self, task: Task, result: Result, /) -> Any:
        """Keep what is worth keeping of a finished run."""


@dataclass(frozen=True)
class Frozen:
    """A memory that recalls, and learns nothing."""

    memory: Memory

    async def recall(self, task: Task, /) -> Any:
        return await call_memory(self.memory, "recall", task)

    async def remember(self, task: Task, result: Result, /) -> None:
        pass


def checked_memory(memory: Memory) -> Memory:
    methods = (getattr(memory, name, None) for name in ("recall", "remember"))
    if isinstance(memory, type) or not all(map(callable, methods)):
        raise InputError(
            "A memory is an object with recall(task) and remember(task, result), such as "
            f"Lessons(), not {name_of(memory)}."
        )
    return memory


async def call_memory(memory: Memory, name: str, *args: Any) -> Any:
    if twin := getattr(memory, f"a{name}", None):
        return await dual.either(getattr(memory, name), twin, *args)
    return await dual.call(getattr(memory, name), *args)


@dataclass(frozen=True)
class Caller:
    user_id: str | None
    run_id: str | None = None
    """The run's id, which stays the same when a step is replayed."""
    conversation: bool = False
    """The task is an end user's conversation with an agent."""
    model: BaseChatModel | None = None
    """The run's own model, which may write a lesson."""
    seconds: float | None = None
    """The time left to write a lesson. It is 0 if any part of the run's budget is used up."""


_caller: ContextVar[Caller | None] = ContextVar("reflexion_caller", default=None)


def calling(caller: Caller) -> AbstractContextManager[object]:
    return dual.setting(_caller, caller)


def current_caller() -> Caller:
    """The caller set by `calling`, or else the user of the running graph."""
    return _caller.get() or Caller(run_user())


def current_thread() -> str | None:
    return _field(_configurable(), "thread_id")


def in_run() -> bool:
    """Whether this code runs for a conversation, rather than being called by a developer."""
    return _caller.get() is not None or current_runtime() is not None or bool(current_thread())


def current_runtime() -> Runtime[Any] | None:
    try:
        return get_runtime()
    except (RuntimeError, KeyError):  # outside any Runnable, and in one that is not a graph
        return None


def context_values() -> list[str]:
    """The values in the running graph's context, as text."""
    context = getattr(current_runtime(), "context", None)
    fields = context if isinstance(context, Mapping) else getattr(context, "__dict__", None)
    return [str(value) for value in (fields.values() if fields else [context])]


def run_user() -> str | None:
    """The user whom the server has authenticated, or else the one whom the caller names."""
    context = getattr(current_runtime(), "context", None)
    return authenticated_user() or _field(context, "user_id") or _field(_configurable(), "user_id")


def authenticated_user() -> str | None:
    """LangGraph's server sets this key and refuses it from callers. Without auth it is blank."""
    return _field(_configurable().get("langgraph_auth_user"), "identity")


def _configurable() -> Mapping[str, Any]:
    return ensure_config().get("configurable", {})


def _field(holder: object, name: str) -> str | None:
    value = holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
    return None if value is None else str(value) or None
