"""What the loop needs of a memory, and how it calls one."""

from dataclasses import dataclass
from typing import Any, Protocol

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
