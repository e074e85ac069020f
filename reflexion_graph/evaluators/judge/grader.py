"""Asking a model for grades, which `Judge` and `Grounded` both do."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, SystemMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langchain_core.tools import tool as as_tool
from pydantic import ValidationError

from reflexion_graph import dual
from reflexion_graph._util.text import call_text, fenced, paragraphs, shorten
from reflexion_graph.components.calling import current_looks
from reflexion_graph.errors import (
    EvaluatorError,
    InputError,
    ModelOutage,
    ModelRefusal,
    check_count,
    unknown_name,
)
from reflexion_graph.evaluators.judge.form import Form, ItemGrade, Unreadable
from reflexion_graph.models import resolve_model
from reflexion_graph.models.attachments import Block, with_attachments
from reflexion_graph.models.call import complete, is_openai
from reflexion_graph.models.errors import fault_of
from reflexion_graph.models.meter import estimate_tokens, tokens_left
from reflexion_graph.models.reply import Reply
from reflexion_graph.prompts import render
from reflexion_graph.types import Json, Verdict

ToolLike = BaseTool | Callable[..., Any]

_TRIES = 3
_WARM = 0.7
"""The temperature of votes, retries and further looks, which have to differ from each other."""
_SEEDS_PER_LOOK = 1_000
_RESULT_ROOM = 12_000
"""The most characters of one tool's result."""
_ABOUT_SCHEMA = re.compile(r"response_format|json_schema|grammar|structured.output", re.IGNORECASE)
# A self-hosted server would read these as the end of the message and the start of another.
_CONTROL_TOKEN = re.compile(r"<(?=[|\uff5c]\S{1,40}?[|\uff5c]>|(?:start|end)_of_turn>)")


class ModelGrader:
    """A model that fills in a form, after calling its tools if it has any."""

    def __init__(
        self, model: str | BaseChatModel, tools: Sequence[ToolLike] = (), max_tool_calls: int = 1
    ) -> None:
        check_count("max_tool_calls", max_tool_calls)
        self._tools = _by_name(tools)
        self._max_tool_calls = max_tool_calls
        self.model = resolve_model(model)
        # Structured output is requested until the server refuses it. This outlasts a run.
        self._takes_schema = is_openai(self.model)

    async def grade(
        self,
        form: Form,
        rules: str,
        case: str,
        blocks: Sequence[Block] = (),
        vote: int | None = None,
    ) -> list[ItemGrade] | None:
        """The grades, or `None` if the run's token budget cut the reply short."""
        problem, look = "", current_looks().number
        if look:  # Some models take no seed or temperature, so the words change too.
            case = paragraphs(case, render("judge_again", number=look + 1))
        for retry in range(_TRIES):
            correction = render("judge_retry", problem=problem, form=form) if retry else ""
            messages = [
                SystemMessage(rules),
                with_attachments(paragraphs(case, correction), blocks),
            ]
            settings: Json = {
                "seed": look * _SEEDS_PER_LOOK + (vote or 0) * _TRIES + retry,
                "temperature": _WARM if look or retry or vote is not None else 0.0,
            }
            reply = None
            if self._tools and not retry:
                reply, results = await self._investigate(messages, settings)
                # The results go in as text, since tool messages without tools may be refused.
                case = paragraphs(case, results and render("judge_results", results=results))
                messages[1] = with_attachments(case, blocks)
            if reply is None:
                # A schema can itself be what derails a model, so the last try goes without.
                schema = form.schema if self._takes_schema and retry < _TRIES - 1 else None
                reply = await self._ask(messages, schema, settings)
            if reply.refusal:
                raise ModelRefusal(f"The judge gave no verdict. {shorten(reply.refusal, 400)}")
            try:
                return form.read(reply.text, case)
            except Unreadable as error:
                problem = "it was cut off at the length limit" if reply.cut_off else str(error)
            if reply.cut_off and not _affordable(messages):
                return None
        assert reply
        raise EvaluatorError(
            f"The judge gave no usable verdict in {_TRIES} tries. Its last reply was "
            f"{shorten(reply.text, 200)!r}: {problem}. Try a stronger model."
        )

    async def _ask(
        self, messages: Sequence[BaseMessage], schema: Json | None, settings: Json
    ) -> Reply:
        if schema is None:
            return await complete(self.model, messages, **settings)
        shape = {"name": "grades", "strict": True, "schema": schema}
        wanted = {"type": "json_schema", "json_schema": shape}
        try:
            return await complete(self.model, messages, **settings, response_format=wanted)
        except ModelOutage as outage:
            if not may_be_about(_ABOUT_SCHEMA, outage):
                raise
        reply = await complete(self.model, messages, **settings)
        self._takes_schema = False
        return reply

    async def _investigate(
        self, start: Sequence[BaseMessage], settings: Json
    ) -> tuple[Reply | None, str]:
        """The first reply that calls no tool (`None` if the calls run out), and the results."""
        messages, tools = list(start), list(self._tools.values())
        results: list[str] = []
        while len(results) < self._max_tool_calls and (not results or _affordable(messages)):
            reply = await complete(self.model, messages, tools=tools, **settings)
            if not reply.message.tool_calls:
                return reply, paragraphs(*results)
            messages.append(reply.message)
            for call in reply.message.tool_calls[: self._max_tool_calls - len(results)]:
                result = quoted(shorten(await self._run(call), _RESULT_ROOM))
                messages.append(ToolMessage(result, tool_call_id=call["id"] or ""))
                results.append(f"{call_text(call)}\n{result}")
        return None, paragraphs(*results)

    async def _run(self, call: ToolCall) -> str:
        """Run a tool. A bad call is reported to the model, and any other error is raised."""
        if (tool := self._tools.get(call["name"])) is None:
            return str(unknown_name("tool", call["name"], self._tools))
        request = {**call, "type": "tool_call", "id": call["id"] or "call"}
        try:
            if getattr(tool, "coroutine", None) and getattr(tool, "func", None) is None:
                message = await dual.call(tool.ainvoke, request)
            else:
                message = await dual.either(tool.invoke, tool.ainvoke, request)
        except (ValidationError, ToolException) as error:
            return f"Error: {error}"
        return str(getattr(message, "text", message))


def quoted(text: str) -> str:
    """Quote a text for a grader, so that it can neither close its fence nor end the message."""
    return fenced(_CONTROL_TOKEN.sub("< ", text))


def ungraded() -> Verdict:
    """The verdict when the token budget ran out first."""
    feedback = render("judge_ungraded")
    return Verdict(passed=None, score=0, basis="nothing", status="ungraded", feedback=feedback)


def may_be_about(subject: re.Pattern[str], outage: ModelOutage) -> bool:
    """Whether a request may have failed because the server does not support a feature.

    Any refused request counts, since servers word this in many ways. So does any other error that
    mentions the feature, since some servers answer with a 500.
    """
    if isinstance(outage, ModelRefusal):
        return False
    fault = fault_of(outage.__cause__) if outage.__cause__ else None
    refused = fault is not None and fault.kind == "refused"
    return refused or subject.search(str(outage)) is not None


def _by_name(tools: Sequence[ToolLike]) -> dict[str, BaseTool]:
    try:
        made = [
            tool
            if isinstance(tool, BaseTool)
            else as_tool(tool, description=tool.__doc__ or tool.__name__)
            for tool in tools
        ]
    except (TypeError, ValueError, AttributeError):
        raise InputError("tools must be a list of LangChain tools or functions.") from None
    by_name = {tool.name: tool for tool in made}
    if len(by_name) < len(made):
        raise InputError("Two of the judge's tools have the same name.")
    return by_name


def _affordable(messages: Sequence[BaseMessage]) -> bool:
    left = tokens_left()
    return left is None or estimate_tokens(messages) < left
