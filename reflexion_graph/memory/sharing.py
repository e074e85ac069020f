"""How a lesson is stored in the shared set, and which tasks may read it there."""

import functools
from collections.abc import Callable

from reflexion_graph.memory.lesson_set import LessonRecord
from reflexion_graph.memory.locks import by_hash, lock, unlock
from reflexion_graph.memory.pieces import outline
from reflexion_graph.memory.privacy import Details, held_by, needed_by_old
from reflexion_graph.types import Task


def shared(record: LessonRecord, details: Details, known: LessonRecord | None) -> LessonRecord:
    """The record without its prompts, and locked if its lesson has words of its task.

    A task that taught the same lesson with fewer such words has shown that the rest are no details.
    """
    needed = details.needed(record.text)
    locked = lock(record.text, needed) if needed else None
    if known and known.format > 1 and (known.lock is None or len(known.lock.needs) < len(needed)):
        locked = known.lock
    text = outline(record.text) if locked else record.text
    return record.replace(text=text, tasks=[outline(task) for task in record.tasks], lock=locked)


def reader(task: Task) -> Callable[[LessonRecord], str | None]:
    """A function that gives a shared lesson whole, or `None` if this task may not be shown it."""
    words = functools.cache(lambda: by_hash(held_by(task)))

    def read(record: LessonRecord) -> str | None:
        if record.lock:
            return unlock(record.lock, words())
        needed = needed_by_old(record.text, record.tasks) if record.format == 1 else set()
        return record.text if all(need in words() for need in by_hash(needed)) else None

    return read
