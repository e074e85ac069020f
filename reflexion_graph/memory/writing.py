"""Write the lesson of a finished run, by contrasting a failed attempt with the one that passed."""

import re
import reprlib
from collections.abc import Callable
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage
from langchain_core.runnables import Runnable

from reflexion_graph import dual
from reflexion_graph._util.text import fenced, paragraphs, render_steps, shorten
from reflexion_graph.components.calling import adapt, name_of, text_of
from reflexion_graph.errors import ComponentError
from reflexion_graph.memory.privacy import Details
from reflexion_graph.memory.words import stems
from reflexion_graph.models import resolve_model
from reflexion_graph.models.call import complete
from reflexion_graph.prompts import render
from reflexion_graph.reflection.reflector import feedback_of, render_diff
from reflexion_graph.strategies.adaptive import ADVISERS
from reflexion_graph.types import Attempt, Result, Task

WriterLike = str | Runnable[Any, Any] | Callable[[Task, Attempt, Attempt], Any]

_ROOM = 2_500
"""The most characters in each part of the request."""
_LONGEST = 400
_FEWEST_STEMS = 2
"""Feedback with fewer content words than this, such as "That is wrong", is not a rule."""
_LABEL = re.compile(r"^[\s*#>-]*(?:(?:the )?(?:lesson|rule)(?: is)?\W{0,3}:[\s*]*)?", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)\s+(?=[A-Z`])")
_MAX_PER_RUN = 3
"""One run gives at most this many reflections as lessons: the last ones before its success."""
_SHORTEST_ANSWER = 20
"""A shorter answer, such as "42" or "yes", may be in a reflection by chance."""


class Writer:
    """A model, or the user's function, that writes lessons.

    With `keeps_rules`, a rule that the check stated is kept as it is, and the model is not asked.
    """

    def __init__(self, writer: WriterLike, *, keeps_rules: bool = False) -> None:
        self._name = name_of(writer)
        self._keeps_rules = keeps_rules
        self._writer = (
            resolve_model(writer)
            if isinstance(writer, str | BaseChatModel)
            else adapt("writer", writer, ("task", "failed", "passed"), _request)
        )

    async def write(
        self, task: Task, result: Result, trace: Callable[[], Details], *, shared: bool
    ) -> str:
        """The run's lesson, or "" if it has none. `trace` gives the run's details, and is slow.

        If a lesson is to be shared and has one of those details, the model writes it again.
        """
        if not (pair := contrast(result)):
            return ""
        failed, passed = pair
        if not isinstance(model := self._writer, BaseChatModel):
            text = text_of(await model(task, failed, passed)) or ""
            if not isinstance(text, str):
                raise ComponentError(
                    f"The writer {self._name!r} returned {reprlib.repr(text)}, not text."
                )
            return _without(passed.text, text.strip())

        async def ask(request: str) -> str:
            reply = await complete(model, [HumanMessage(request)])
            text = "" if reply.cut_off or reply.refusal else _first_sentences(reply.text)
            return _without(passed.text, text)

        if not (shared or self._keeps_rules):
            return await ask(_request(task, failed, passed))
        details = await dual.offload(trace)
        rule = _stated_rule(failed, passed, details)
        lesson = (self._keeps_rules and rule) or await ask(_request(task, failed, passed))
        if not shared or not (barred := details.barred(lesson)):
            return lesson
        if details.allow(rule) and not details.unlocking_words(rule):
            return rule
        return await ask(render("rewrite_lesson", lesson=lesson, details=", ".join(barred)))


def _stated_rule(failed: Attempt, passed: Attempt, details: Details) -> str:
    """The feedback, if it is a sentence or two of advice that is not about this task alone."""
    said = " ".join(failed.verdict.feedback.split())
    general = (
        failed.verdict.basis in ADVISERS
        and len(stems(said)) >= _FEWEST_STEMS
        and _first_sentences(said) == said
        and passed.text.strip() not in said
        and not details.is_specific(said)
    )
    return said if general else ""


def contrast(result: Result) -> tuple[Attempt, Attempt] | None:
    """A checked failure, and the checked success after it.

    It is the first failure on the way to the success, with the later failures' feedback added.
    """
    best = result.best
    if best is None or not _certified(best):
        return None
    earlier = result.attempts[: result.attempts.index(best)]
    failures = [a for a in earlier if a.verdict.passed is False and a.verdict.checked]
    path = _path(best, result.attempts)
    failures = [a for a in failures if a.id in path] or failures[-1:]
    if not failures:
        return None
    feedback = paragraphs(*dict.fromkeys(a.verdict.feedback for a in failures[:_MAX_PER_RUN]))
    return failures[0].replace(verdict=failures[0].verdict.replace(feedback=feedback)), best


def _request(task: Task, failed: Attempt, passed: Attempt) -> str:
    def shown(attempt: Attempt) -> str:
        steps = render_steps(attempt.steps, _ROOM)
        return paragraphs(steps, fenced(shorten(attempt.text, _ROOM)), render_diff(attempt, _ROOM))

    return render(
        "write_lesson",
        prompt=shorten(task.prompt, _ROOM).strip("\n"),
        failed=shown(failed),
        feedback=shorten(feedback_of(failed.verdict), _ROOM),
        passed=shown(passed),
    )


def _first_sentences(reply: str) -> str:
    """The lesson in a model's reply, which may have a heading before it and more after it."""
    blocks = (_LABEL.sub("", block).strip() for block in re.split(r"\n\s*\n", reply))
    block = next((each for each in blocks if each and not each.rstrip("*").endswith(":")), "")
    first, *more = _SENTENCE_END.split(" ".join(block.split()))
    lesson = " ".join([first, *more[:1]])
    lesson = lesson if len(lesson) <= _LONGEST else first
    useless = len(lesson) > _LONGEST or "```" in lesson or re.fullmatch(r"(?i)\W*none\W*", lesson)
    return "" if useless else lesson


def proven_reflections(result: Result) -> list[str]:
    """The reflections that a checked success followed, or else the feedback. Oldest first."""
    best = result.best
    if best is None or not _certified(best):
        return []
    path = _path(best, result.attempts)
    texts = [text for a in result.attempts if a.id in path and (text := _advice(a))]
    return list(dict.fromkeys(_without(best.text, text) for text in texts))[-_MAX_PER_RUN:]


def lessons_helped(result: Result) -> bool | None:
    """Whether a first draft passed. `None` if no first draft was checked."""
    first = [a for a in result.attempts if a.round == 0 and a.parent is None]
    checked = [a for a in first if a.verdict.checked]
    return any(map(_certified, checked)) if checked else None


def _certified(attempt: Attempt) -> bool:
    return attempt.verdict.checked and attempt.verdict.passed is True


def _path(best: Attempt, attempts: list[Attempt]) -> set[str | None]:
    """The ids of an attempt and of those that it builds on.

    That includes each earlier failure that got a reflection but no revision, since the actor was
    shown the reflection. In a chain of drafts ("1.1"), reflections are only the actor's own notes.
    """
    path: set[str | None] = {best.id}
    revised = {attempt.parent for attempt in attempts}
    for attempt in reversed(attempts):  # an attempt comes after those that it builds on
        explained = attempt.reflection and attempt.id not in revised and "." not in attempt.id
        if attempt.id in path or (explained and attempt.round < best.round):
            path |= {attempt.id, attempt.parent, attempt.move.tell if attempt.move else None}
    return path


def _without(answer: str, reflection: str) -> str:
    """Remove the answer from a lesson, since a small model would copy it into the next task."""
    answer = answer.strip("`\"' \n")
    return reflection.replace(answer, "...") if len(answer) >= _SHORTEST_ANSWER else reflection


def _advice(attempt: Attempt) -> str | None:
    verdict = attempt.verdict
    says_nothing = not verdict.feedback and attempt.reflection == feedback_of(verdict)
    if verdict.passed is not False or says_nothing:
        return None
    return (attempt.reflection or verdict.feedback).strip()
