"""Asks a model or a function to write tests for a task. It never sees a draft."""

import functools
import re
import reprlib
from collections.abc import Callable, Coroutine
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import Runnable

from reflexion_graph._util.text import paragraphs
from reflexion_graph.components.calling import adapt, name_of
from reflexion_graph.errors import EvaluatorError
from reflexion_graph.evaluators.python.consensus import MAX_TEST_LENGTH
from reflexion_graph.evaluators.python.plan import plan_checks
from reflexion_graph.models import resolve_model
from reflexion_graph.models.call import complete
from reflexion_graph.models.reply import Reply
from reflexion_graph.prompts import render
from reflexion_graph.types import Task

GeneratorLike = str | Runnable[Any, Any] | Callable[[Task], Any]

_ASSERT = re.compile(r"(?:[-*] |\d+[.)] |>>> )?`?((?:\w.*; *)?assert\b.*?)`?")


def as_writer(generate: GeneratorLike) -> Callable[[Task], Coroutine[Any, Any, list[str]]]:
    ask: Callable[[Task], Coroutine[Any, Any, Any]]
    if isinstance(generate, str | BaseChatModel):
        ask = functools.partial(_ask_model, resolve_model(generate))
    else:
        ask = adapt("test generator", generate, ("task",), _request)

    async def write(task: Task) -> list[str]:
        match await ask(task):
            case None:
                return []
            case str(text):
                return _asserts_in(text.split("\n"))
            case (Reply() | AIMessage()) as said:
                reply = said if isinstance(said, Reply) else Reply.of(said)
                # The line that was cut off may still parse, with half of its number.
                return _asserts_in(reply.text.split("\n")[: -1 if reply.cut_off else None])
            case [*tests] if all(isinstance(test, str) for test in tests):
                return list(tests)
            case other:
                raise EvaluatorError(
                    f"The test generator {name_of(generate)!r} returned {reprlib.repr(other)}, "
                    "not a list of asserts as text."
                )

    return write


async def _ask_model(model: BaseChatModel, task: Task) -> Reply:
    return await complete(model, [HumanMessage(_request(task))], seed=0)


def _request(task: Task) -> str:
    name = task.entry_point
    calling = render("generate_name", name=name) if name else render("generate_no_name")
    cases = plan_checks(task.checks).cases
    known = "\n".join([case.text for case in cases if not case.setup and len(case.text) < 200][:3])
    if known:
        calling = paragraphs(calling, render("generate_known", checks=known))
    return render("generate_tests", prompt=task.prompt, calling=calling)


def _asserts_in(lines: list[str]) -> list[str]:
    """Each line of a reply that holds an assert, even among prose or broken code."""
    short = (line.strip() for line in lines if len(line) <= MAX_TEST_LENGTH)
    return [found[1] for found in map(_ASSERT.fullmatch, short) if found]
