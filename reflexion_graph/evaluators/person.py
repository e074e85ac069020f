"""A person as an evaluator, asked through LangGraph's `interrupt`."""

from typing import Any

from langgraph.types import interrupt
from pydantic import Field, StrictBool

from reflexion_graph._compat.graphs import has_checkpointer
from reflexion_graph._util.records import Record
from reflexion_graph.components.base import Evaluator
from reflexion_graph.errors import InputError
from reflexion_graph.extraction import json_spans
from reflexion_graph.prompts import render
from reflexion_graph.types import Draft, Output, Task, Verdict

_WORDS = {"pass": True, "yes": True, "fail": False, "no": False}
_WAYS = {
    "pass": {"passed": True},
    "fail": {"passed": False, "feedback": "what to change"},
    "edit": {"edited": "your own version"},
}


class Decision(Record):
    """Pass the draft, fail it with feedback, or replace it."""

    passed: StrictBool | None = Field(None, description="An edit passes unless this is false.")
    feedback: str | None = Field(None, description="What to change.")
    edited: Output = Field(None, description="A version that replaces the draft.")


class Person(Evaluator):
    """Pauses the run until a person passes the draft, fails it with feedback, or edits it.

    The graph needs a checkpointer. `question` is what the person is asked.
    """

    pauses = True

    def __init__(self, question: str | None = None) -> None:
        if not isinstance(question, str | None):
            raise InputError(f"The question must be text, not {type(question).__name__}.")
        self._question = question

    async def prepare(self, task: Task) -> Task:
        _check_resumable()
        return task

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        _check_resumable()
        request = {
            "question": self._question or render("person"),
            "task": task.prompt,
            "draft": draft.output,
            **({"steps": [step.compact() for step in draft.steps]} if draft.steps else {}),
            "answer_with": _WAYS,
        }
        while True:
            answer = interrupt(request, response_schema=Decision.model_json_schema())
            try:
                return _verdict(answer, draft)
            except InputError as error:
                request = request | {"error": str(error)}


def _check_resumable() -> None:
    if not has_checkpointer():
        raise InputError(
            "Person() pauses the run, so it needs a graph with a checkpointer: pass "
            "checkpointer=InMemorySaver(), and a thread_id in the run's config."
        )


def _verdict(value: Any, draft: Draft) -> Verdict:
    if isinstance(value, str):
        value = _WORDS.get(value.strip().lower(), _decoded(value))
    if isinstance(value, bool):
        value = {"passed": value}
    if not isinstance(value, dict):
        raise InputError('Answer "pass" or "fail", or in one of the ways under answer_with.')
    answer = Decision.load(value)
    edited = answer.edited
    if isinstance(edited, str) and not edited.strip():  # a form's empty field
        edited = None
    if isinstance(edited, str) and not isinstance(draft.output, str):
        edited = _decoded(edited)
    if answer.passed is None and edited is None:
        raise InputError("The answer needs `passed` (true or false), or an `edited` version.")
    passed = answer.passed is not False
    feedback = answer.feedback or ("" if passed else render("person_rejected"))
    return Verdict(passed=passed, feedback=feedback, basis="person", edited=edited)


def _decoded(text: str) -> Any:
    """JSON that was typed into a text box, as data. Any other text as it is."""
    try:
        return json_spans.parse(text)
    except ValueError:
        return text
