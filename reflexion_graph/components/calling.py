"""Calling a component: a user's function or Runnable, or an evaluator whose pass may be noise."""

import inspect
import numbers
import reprlib
import traceback
from collections.abc import Callable, Coroutine, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeVar

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import (
    Runnable,
    RunnableConfig,
    RunnableParallel,
    RunnableSequence,
    RunnableWithFallbacks,
)
from langchain_core.runnables.config import var_child_runnable_config

from reflexion_graph import dual
from reflexion_graph._util.redaction import redact
from reflexion_graph._util.text import paragraphs
from reflexion_graph.components.base import Evaluator
from reflexion_graph.errors import EvaluatorError, InputError
from reflexion_graph.models.call import Pace, pace_of, retrying
from reflexion_graph.models.meter import recorded, tokens_left
from reflexion_graph.prompts import render
from reflexion_graph.types import CheckResult, Draft, Json, Task, Verdict

T = TypeVar("T")
EvaluatorLike = Evaluator | Runnable[Any, Any] | Callable[[Task, Draft], Any]

_MODEL_BASES = ("judge", "sources")


def name_of(component: object) -> str:
    """What to call a component in an error."""
    name = getattr(component, "name", None) or getattr(component, "__name__", None)
    return name if isinstance(name, str) else type(component).__name__


def first_step(runnable: object) -> object:
    """The part of a Runnable that receives its input."""
    if isinstance(runnable, RunnableSequence):
        return first_step(runnable.first)
    if isinstance(runnable, RunnableWithFallbacks):
        return first_step(runnable.runnable)
    if isinstance(runnable, RunnableParallel) and len(runnable.steps__) == 1:  # `include_raw=True`
        return first_step(*runnable.steps__.values())
    if isinstance(runnable, Runnable) and hasattr(runnable, "bound"):
        return first_step(runnable.bound)
    return runnable


def adapt(
    role: str,
    component: Any,
    names: tuple[str, ...],
    request: Callable[..., str] | None = None,
    messages: Callable[..., list[BaseMessage]] | None = None,
) -> Callable[..., Coroutine[Any, Any, Any]]:
    """One way to call any component with the arguments `names`.

    A Runnable gets a lone argument as it is and several as a dict. One that starts with a chat
    model gets the text that `request` makes of them, and a prompt template gets that as well.
    With `messages`, the model gets those instead.
    """
    first = first_step(component)
    pace = pace_of(first) if isinstance(first, BaseChatModel) else Pace()
    if isinstance(component, Runnable):

        def run(*args: Any) -> Coroutine[Any, Any, Any]:
            value: Any = args[0] if len(args) == 1 else dict(zip(names, args, strict=True))
            if request and isinstance(first, BaseChatModel):
                value = messages(*args) if messages else [HumanMessage(request(*args))]
            elif request and isinstance(first, BasePromptTemplate):
                value = {**dict(value), "request": request(*args)}
            call = partial(dual.either, component.invoke, component.ainvoke, value)
            return retrying(call, pace=pace)

        return run
    _check_function(role, component, names)
    if getattr(component, "takes_turns", False):  # Calling it again could repeat its effects.
        return partial(dual.call, component)
    return lambda *args: retrying(partial(dual.call, component, *args), pace=pace)


async def traced(
    name: str, work: Coroutine[Any, Any, T], outputs: Callable[[T], Json], **about: Any
) -> T:
    """Run `work` as a named run. Its model calls inherit `about` in their metadata."""
    config = var_child_runnable_config.get() or {}
    parent = config.get("callbacks")
    if not isinstance(parent, BaseCallbackManager) or all(h.ignore_chain for h in parent.handlers):
        return await work
    metadata = {f"reflexion_{key}": value for key, value in about.items()}
    manager: Any = parent.copy()
    manager.add_metadata(metadata)
    run = await dual.awaited(manager.on_chain_start(None, about, name=name))
    inherited = config.get("metadata", {}) | metadata
    inner = config | RunnableConfig(callbacks=run.get_child(), metadata=inherited)
    try:
        with dual.setting(var_child_runnable_config, inner):
            value = await work
    except BaseException as error:
        await dual.awaited(run.on_chain_error(error))
        raise
    await dual.awaited(run.on_chain_end(about | outputs(value)))
    return value


def outcome_of(verdict: Verdict) -> Json:
    """What a trace shows of a verdict."""
    return verdict.model_dump(include={"passed", "score", "feedback"})


def tools_by_name(given: Sequence[Any]) -> dict[str, Any]:
    """LangChain tools as they are, and named functions as such tools."""
    from langchain_core.tools import BaseTool, tool  # This is slow to import.

    tools: dict[str, BaseTool] = {}
    for each in given if isinstance(given, list | tuple) else [None]:
        if inspect.isroutine(each) and name_of(each).isidentifier():
            each = tool(each, description=inspect.getdoc(each) or name_of(each).replace("_", " "))
        if not isinstance(each, BaseTool):
            raise InputError(f"Give a list of LangChain tools or named functions, not {given!r}.")
        if tools.setdefault(each.name, each) is not each:
            raise InputError(f"Two tools are named {each.name!r}.")
    return tools


async def call_tool(tool: Any, arguments: Json, id_: str | None = None) -> Any:
    """The message with a tool's result. A tool that is only async works in a sync run too."""
    request = {"type": "tool_call", "id": id_ or "call", "name": tool.name, "args": arguments}
    if getattr(tool, "coroutine", None) and getattr(tool, "func", None) is None:
        return await dual.call(tool.ainvoke, request)
    return await dual.either(tool.invoke, tool.ainvoke, request)


def text_of(value: object) -> object:
    """A message's text; any other value as it is."""
    return str(value.text) if isinstance(value, BaseMessage) else value


def as_evaluator(evaluator: EvaluatorLike) -> Evaluator:
    if isinstance(evaluator, str | BaseChatModel):
        raise InputError("To evaluate with a model, give it a rubric: Judge(model, rubric).")
    return evaluator if isinstance(evaluator, Evaluator) else FunctionEvaluator(evaluator)


class FunctionEvaluator(Evaluator):
    """A function declares what an `Evaluator` does, through attributes of the same names."""

    def __init__(self, function: Any) -> None:
        self.name = name_of(function)
        self.deterministic = getattr(function, "deterministic", False)
        self.thread_safe = getattr(function, "thread_safe", inspect.iscoroutinefunction(function))
        self.pauses = getattr(function, "pauses", False)
        self._call = adapt("evaluator", function, ("task", "draft"))

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        try:
            value = await self._call(task, draft)
        except AssertionError as error:
            line = traceback.extract_tb(error.__traceback__)[-1].line or self.name
            feedback = redact(str(error).strip()) or render("assert_failed", line=line)
            return Verdict(passed=False, feedback=feedback)
        return verdict_from(value, "evaluator", self.name)


def verdict_from(value: Any, role: str, name: str) -> Verdict:
    """What a user's function has returned, as a verdict."""
    if isinstance(value, Verdict):
        return value
    if verdict := _from_openevals(value):
        return verdict
    if getattr(value, "shape", None) == ():  # a numpy scalar
        value = value.item()
    if isinstance(value, numbers.Real) and 0 <= float(value) <= 1:
        return Verdict(score=float(value))
    raise EvaluatorError(
        f"The {role} {name!r} returned {reprlib.repr(value)}. "
        "It must return a bool, a number from 0 to 1, a Verdict or an openevals result. "
        "A rule that asserts must end with `return True`."
    )


def _from_openevals(value: object) -> Verdict | None:
    """A result such as `{"key": ..., "score": True, "comment": ...}`, or a list of them."""
    results: list[Any] = value if isinstance(value, list) else [value]
    scores = [r.get("score") if isinstance(r, dict) and "key" in r else None for r in results]
    shares = [float(s) for s in scores if isinstance(s, numbers.Real) and 0 <= float(s) <= 1]
    if not shares or len(shares) < len(results):
        return None
    checks = [
        CheckResult(name=str(result["key"]), passed=share == 1, detail=result.get("comment"))
        for result, share in zip(results, shares, strict=True)
    ]
    failures = [check.detail or f"{check.name} failed." for check in checks if not check.passed]
    # Its judges may call a provider's own client, which our meter does not see.
    score = sum(shares) / len(shares)
    return Verdict(score=score, feedback="\n".join(failures), checks=checks, looks=1)


def _check_function(role: str, function: Any, names: tuple[str, ...]) -> None:
    wanted = f"a function of ({', '.join(names)}) or a Runnable"
    if isinstance(function, type):
        raise InputError(f"The {role} is the class {function.__name__}; pass an instance of it.")
    if not callable(function):
        raise InputError(f"The {role} must be {wanted}, not {type(function).__name__}.")
    if not accepts(function, *names):
        takes = f"{name_of(function)} takes {inspect.signature(function)}"
        raise InputError(f"The {role} must be {wanted}, but {takes}.")


def accepts(function: Callable[..., Any], *arguments: object) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature.
        pass
    return True


class Looks(NamedTuple):
    """What is asked of a model that judges one draft."""

    needed: int = 1
    """How many looks must all pass the draft."""
    number: int = 0
    """The number of the first one. No two looks at equal drafts have the same number."""
    earlier: tuple[Evaluator, Verdict] | None = None
    """An evaluator, and its verdict on an equal draft."""


_ONE_LOOK = Looks()
_looks: ContextVar[Looks] = ContextVar("reflexion_looks", default=_ONE_LOOK)
judging_evaluator: ContextVar[Evaluator | None] = ContextVar("reflexion_evaluator", default=None)
"""While an actor works, the evaluator that will judge its draft."""


def current_looks() -> Looks:
    """What is asked of the evaluator that is running, at any depth inside it."""
    return _looks.get()


async def verdict_on(
    evaluator: Evaluator, task: Task, draft: Draft, looks: Looks, *, restore: bool
) -> Verdict:
    """Judge an attempt's draft. One that holds no usable answer fails without the evaluator."""
    if draft.gave_up is not None:
        return Verdict(passed=False, basis="nothing", status="gave_up", feedback=draft.gave_up)
    if draft.refusal is not None:
        return Verdict(passed=False, basis="nothing", status="refused", feedback=draft.refusal)
    if draft.cut_off and not draft.text.strip():
        return Verdict(passed=False, basis="nothing", status="cut_off", feedback=render("cut_off"))
    if draft.invalid is not None:
        return Verdict(passed=False, basis="checks", status="invalid", feedback=draft.invalid)
    if draft.snapshot is not None and restore:
        await evaluator.restore(task, draft.snapshot)
    verdict = await confirmed(evaluator, task, draft, looks)
    if draft.cut_off and not verdict.passed:
        feedback = paragraphs(render("cut_off"), verdict.feedback)
        return verdict.replace(status="cut_off", feedback=feedback)
    answered = (draft.reply or draft.text).strip() or draft.snapshot
    if draft.reasoning and not (answered or verdict.passed):
        return verdict.replace(feedback=paragraphs(render("only_reasoning"), verdict.feedback))
    return verdict


async def confirmed(evaluator: Evaluator, task: Task, draft: Draft, looks: Looks) -> Verdict:
    """Judge a draft, and call a model's pass doubtful if a further look does not uphold it.

    A judge that passes 15% of bad drafts passes one of four bad drafts half of the time. So only a
    run's first draft passes on one look. Any other has to pass each of several.
    """
    with dual.setting(_looks, looks), recorded() as calls:
        verdict = await evaluator.evaluate(task, draft.replace(look=looks.number))
    # A chain has dealt with each of its stages, and a person is never asked twice.
    if verdict.stages or evaluator.pauses or verdict.basis == "person":
        return verdict
    if not verdict.looks and (calls or verdict.basis in _MODEL_BASES):
        verdict = verdict.replace(looks=1)
    # A model's word that there is nothing to check also ends a run, so that is confirmed too.
    while verdict.settled and 0 < verdict.looks < looks.needed:
        if (left := tokens_left()) is not None and left <= 0:
            return _doubtful(verdict, Verdict(passed=None, feedback=render("judge_ungraded")))
        number = looks.number + verdict.looks
        with dual.setting(_looks, Looks(number=number)):
            again = await evaluator.evaluate(task, draft.replace(look=number))
        verdict = verdict.replace(looks=verdict.looks + 1)
        if not (again.passed if verdict.passed else again.settled):
            return _doubtful(verdict, again)
    return verdict


def _doubtful(passing: Verdict, dissent: Verdict) -> Verdict:
    """The doubtful verdict keeps the dissent's reasons, which the next attempt has to answer."""
    return passing.replace(
        passed=None,
        score=((passing.score or 0.0) + (dissent.score or 0.0)) / 2,
        status="doubtful",
        feedback=dissent.feedback or render("judge_doubtful"),
        checks=dissent.checks or passing.checks,
        faults=dissent.faults,
        data=dissent.data or passing.data,
    )
