"""Trace the words of a lesson to where they came from, and lock it before others are shown it.

A shared lesson with words from its task is locked: those words are the key, and only their hashes
are stored. That keeps them out of listings and dumps. It does not stop someone who has the database
and tries likely words.
"""

import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from langchain_core.messages import convert_to_messages
from pydantic_core import to_jsonable_python

from reflexion_graph._util.redaction import redact
from reflexion_graph.memory.lesson_set import LessonRecord, Lock, digest
from reflexion_graph.memory.pieces import (
    capitalised,
    forms_of,
    outline,
    pieces,
    quotations,
    respellings,
    subject_words,
)
from reflexion_graph.memory.protocol import context_values
from reflexion_graph.types import Result, Task

Reader = Callable[[LessonRecord], str | None]
"""Gives a lesson's text, or `None` if the task may not be shown it."""


class Details:
    """The text that one run was given, the text that it wrote, and the feedback that it got.

    A piece of a lesson is a detail if the task, the run's context or a tool had it, or if a draft
    had it before any feedback did. A draft may echo what we cannot see, such as a system prompt.
    """

    def __init__(self, task: Task, result: Result) -> None:
        self._task = _text_of_task(task)
        self._given = pieces(self._task) | quotations(self._task)
        seen = _text(
            [message.text for message in convert_to_messages(task.messages)],
            [task.state, result.guidance, context_values()],
            [[step.observation for step in attempt.steps] for attempt in result.attempts],
        )
        self._respelled = respellings(f"{self._task}\n{seen}")
        recalled = _text([lesson.text for lesson in result.lessons])
        # In the order of the run: pieces that may be private, and the advice that followed them.
        self._stages = [(self._given | pieces(seen) | quotations(seen), pieces(recalled))]
        for _, group in groupby(result.attempts, lambda attempt: attempt.round):
            attempts = list(group)
            drafts = [
                [a.output, a.reply, a.diff, a.metadata, a.verdict.data, [s.action for s in a.steps]]
                for a in attempts
            ]
            feedback = _text([attempt.verdict.feedback for attempt in attempts])
            self._stages.append((pieces(_text(drafts)), pieces(feedback)))
        feedback = _text([attempt.verdict.feedback for attempt in result.attempts])
        self._feedback = pieces(feedback) | quotations(feedback)

    def barred(self, lesson: str) -> list[str]:
        """The pieces that keep a lesson from being shared at all.

        Every detail is barred, except a word of the task that the feedback used too. We cannot
        tell whether such a word names a table or a person, so the lesson is locked with it.
        Numbers and email addresses are always barred.
        """
        traced = {
            piece
            for piece, origins in self._found(lesson).items()
            if piece.isdigit()
            or "@" in piece
            or not (origins <= self._given and forms_of(piece, self._feedback))
        }
        return sorted(traced | {each for each in pieces(lesson) if forms_of(each, self._respelled)})

    def allow(self, lesson: str) -> bool:
        return bool(lesson) and redact(lesson) == lesson and not self.barred(lesson)

    def unlocking_words(self, lesson: str) -> set[str]:
        """The words that another task must have to be shown the lesson. Empty if it has no detail.

        Next to a name, even the task's everyday words may be private, so they are needed too.
        """
        details = set[str]().union(*self._found(lesson).values())
        return details and details | (set(subject_words(lesson)) & set(subject_words(self._task)))

    def is_specific(self, lesson: str) -> bool:
        """Whether the lesson seems to be about this task alone. Privacy does not depend on this."""
        names = {word.lower() for word in capitalised(lesson)}
        found = self._found(lesson)
        return any(piece.isdigit() or " " in piece or piece.lower() in names for piece in found)

    def _found(self, lesson: str) -> dict[str, set[str]]:
        """Each detail in a lesson, with the pieces of the run that it may have come from."""
        found = {piece: self._origins(piece) for piece in pieces(lesson) | quotations(lesson)}
        return {piece: origins for piece, origins in found.items() if origins}

    def _origins(self, piece: str) -> set[str]:
        if piece in self._given:
            return {piece}
        origins: set[str] = set()
        for private, told in self._stages:
            origins |= forms_of(piece, private)
            if piece in told and not origins:
                break
        return origins


def _unlocking_words_of_format_1(lesson: str, prompts: list[str]) -> set[str]:
    """Format 1 stored no lock, so its lessons are traced to their stored prompts on each recall.

    A key, an address or a long number may have come from a tool, so it always counts as a detail.
    """
    own, given = pieces(lesson), pieces("\n".join(prompts))
    numbers = (piece for piece in own if piece.isdigit() and len(piece) > 6)
    if any(numbers) or "@" in lesson or "://" in lesson or redact(lesson) != lesson:
        return own
    return {origin for piece in own for origin in forms_of(piece, given)}


def _text_of_task(task: Task) -> str:
    checks = [check if isinstance(check, str) else check.compact() for check in task.checks]
    system = [m.text for m in convert_to_messages(task.messages) if m.type == "system"]
    fields = task.prompt, task.task_id, task.entry_point, task.metadata, task.prepared
    return _text(*fields, checks, system)


def _text(*values: object) -> str:
    return "\n".join(_leaves(to_jsonable_python(values, fallback=str, bytes_mode="hex")))


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    elif value is not None:
        yield str(value)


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
    @functools.cache
    def terms() -> dict[str, str]:
        """The pieces and words with which the task can unlock a lesson, by their hashes."""
        text = _text_of_task(task)
        found = pieces(text) | quotations(text) | set(subject_words(text))
        return {digest(term): term for term in found}

    def read(record: LessonRecord) -> str | None:
        needs = record.lock.needs if record.lock else []
        if record.format == 1:
            needs = list(map(digest, _unlocking_words_of_format_1(record.text, record.tasks)))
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
