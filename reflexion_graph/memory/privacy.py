"""Trace the words of a lesson to where they came from, before other people are shown it."""

from collections.abc import Iterator
from itertools import groupby

from langchain_core.messages import convert_to_messages
from pydantic_core import to_jsonable_python

from reflexion_graph._util.redaction import redact
from reflexion_graph.memory.callers import context_values
from reflexion_graph.memory.pieces import (
    capitalised,
    forms_of,
    pieces,
    quotations,
    respellings,
    subject_words,
)
from reflexion_graph.types import Result, Task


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


def terms_of(task: Task) -> set[str]:
    """The pieces and words with which a task can unlock a lesson."""
    text = _text_of_task(task)
    return pieces(text) | quotations(text) | set(subject_words(text))


def unlocking_words_of_format_1(lesson: str, prompts: list[str]) -> set[str]:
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
