"""How a lesson is stored in the shared set, and which tasks may read it there.

A lesson with words from its task is locked: those words are the key, and only their hashes are
stored. That keeps them out of listings and dumps. It does not stop someone who has the database
and tries likely words.
"""

import functools
import hashlib
from collections.abc import Callable, Iterable

from reflexion_graph.memory.lesson_set import LessonRecord, Lock, digest
from reflexion_graph.memory.pieces import outline
from reflexion_graph.memory.privacy import Details, terms_of, unlocking_words_of_format_1
from reflexion_graph.types import Task

Reader = Callable[[LessonRecord], str | None]
"""Gives a lesson's text, or `None` if the task may not be shown it."""


def shared(record: LessonRecord, details: Details, known: LessonRecord | None) -> LessonRecord:
    """The record with outlines for its prompts, and locked if its lesson has words of its task.

    If an earlier task taught the same lesson and needed fewer words, its weaker lock is kept. That
    task has shown that the other words are not private to this one.
    """
    words, lock = details.unlocking_words(record.text), None
    if known and known.format > 1 and (known.lock is None or len(known.lock.needs) < len(words)):
        lock = known.lock
    elif words:
        salt = digest(record.text)
        data = _scramble(record.text.encode(), salt, words).hex()
        lock = Lock(of=salt, needs=sorted(map(digest, words)), data=data)
    text = outline(record.text) if lock else record.text
    return record.replace(text=text, tasks=[outline(task) for task in record.tasks], lock=lock)


def reader(task: Task) -> Reader:
    terms = functools.cache(lambda: {digest(term): term for term in terms_of(task)})

    def read(record: LessonRecord) -> str | None:
        needs = record.lock.needs if record.lock else []
        if record.format == 1:
            needs = list(map(digest, unlocking_words_of_format_1(record.text, record.tasks)))
        if not all(need in terms() for need in needs):
            return None
        if record.lock is None:
            return record.text
        key = [terms()[need] for need in needs]
        return _scramble(bytes.fromhex(record.lock.data), record.lock.of, key).decode()

    return read


def _scramble(data: bytes, salt: str, words: Iterable[str]) -> bytes:
    """Doing this twice gives the data back."""
    stream = hashlib.shake_256("\n".join([salt, *sorted(words)]).encode()).digest(len(data))
    return bytes(one ^ other for one, other in zip(data, stream, strict=True))
