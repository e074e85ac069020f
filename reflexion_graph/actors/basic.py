"""A chat model, a function or a Runnable as an actor, and the request that each is given."""

import json
import reprlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from traceback import walk_tb
from typing import Any

from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.prompts import BasePromptTemplate
from pydantic import ValidationError

from reflexion_graph._util.text import fenced, paragraphs, render_steps
from reflexion_graph.components.base import Actor
from reflexion_graph.components.calling import adapt, first_step, name_of, text_of
from reflexion_graph.errors import ComponentError, ContextOverflow, ModelRefusal
from reflexion_graph.models.attachments import attachments, with_attachments
from reflexion_graph.models.call import complete
from reflexion_graph.models.meter import stop_if_over_budget
from reflexion_graph.models.reply import Reply
from reflexion_graph.prompts import render
from reflexion_graph.types import Brief, Draft

_PARSERS = ("openai.", "langchain_core.output_parsers.", "langchain_core.language_models.")
_VALIDATED = ("json_data", "obj", "data")
"""The names of the parameter that holds the input in pydantic's validation methods."""


def render_brief(brief: Brief) -> str:
    """The whole request to a model: the task and, on a retry, what is known of the failure."""
    task = render("task", prompt=brief.task.prompt)
    return paragraphs(task, render_advice(brief), brief.guidance)


def request_messages(brief: Brief) -> list[BaseMessage]:
    """The task's conversation, ending in the whole request."""
    history, request = brief.task.messages, render_brief(brief)
    if not history:
        return [HumanMessage(request)]
    *earlier, last = history
    if last.type == "human" and last.text.strip() in ("", brief.task.prompt.strip()):
        return [*earlier, with_attachments(request, attachments([last]))]
    return [*history, HumanMessage(request)]


def render_advice(brief: Brief, *, quote: bool = True) -> str:
    """The part of a request that follows the task. Empty for a first draft with no lessons.

    Without `quote`, the previous attempt is left out, because the conversation has it already.
    """
    parts = []
    if brief.lessons:
        parts.append(render("lessons", lessons="\n".join(f"- {text}" for text in brief.lessons)))
    if brief.calls and quote:
        parts.append(render("calls", steps=render_steps(brief.calls)))
    if brief.restored and (brief.calls or not quote):
        when = render("restored_parent" if brief.previous else "restored_start")
        parts.append(render("restored", when=when))
    if brief.previous and quote:
        parts.append(render("previous", output=fenced(brief.previous.text)))
    if brief.feedback:
        parts.append(render("feedback" if brief.previous else "set_aside", feedback=brief.feedback))
    if reflections := [text for text in brief.reflections if text != brief.feedback]:
        parts.append(render("reflections", reflections="\n\n".join(reflections)))
    if brief.previous:
        parts.append(render("debug" if brief.explain else "revise"))
    elif brief.feedback or brief.reflections:
        parts.append(render("restart"))
    return paragraphs(*parts)


class ModelActor(Actor):
    model: BaseChatModel
    side_effects = False
    takes_messages = True

    def __init__(self, model: BaseChatModel) -> None:
        self.model = model

    async def act(self, brief: Brief) -> list[Draft]:
        return [as_draft(await reply_to(self.model, brief, request_messages))]


def as_draft(reply: Reply) -> Draft:
    return Draft(
        output=reply.text, reasoning=reply.reasoning, cut_off=reply.cut_off, refusal=reply.refusal
    )


async def reply_to(
    model: BaseChatModel,
    brief: Brief,
    messages: Callable[[Brief], Sequence[BaseMessage]],
    **request: Any,
) -> Reply:
    """The reply to a brief, asked again without the previous draft if that overflows."""
    try:
        reply = await complete(
            model, messages(brief), seed=brief.seed, temperature=brief.temperature, **request
        )
    except ContextOverflow:
        if brief.previous is None:
            raise
        return await reply_to(model, brief.replace(previous=None), messages, **request)
    stop_if_over_budget()  # A request that was not sent makes no attempt.
    return reply


class FunctionActor(Actor):
    def __init__(self, function: Any) -> None:
        self.name = name_of(function)
        self._call = adapt("actor", function, ("brief",), render_brief, request_messages)
        first = first_step(function)
        self._asks_model = isinstance(first, BaseChatModel | BasePromptTemplate)
        self.takes_messages = not isinstance(first, BasePromptTemplate)  # `{request}` is only text.

    async def act(self, brief: Brief) -> list[Draft]:
        try:
            value = await self._call(brief)
        except ModelRefusal as refusal:
            return [Draft(output="", refusal=str(refusal))]
        if isinstance(value, dict) and value.keys() == {"raw", "parsed", "parsing_error"}:
            if value["parsed"] is None:
                return [_unparsed(value["raw"], value["parsing_error"])]
            value = value["parsed"]
        if isinstance(value, AIMessage):
            return [as_draft(Reply.of(value))]
        if value is None and self._asks_model:  # The model did not call its structured-output tool.
            return [Draft(output="", invalid=render("no_structured_output"))]
        value = text_of(value)
        if isinstance(value, Draft):
            return [value]
        if isinstance(value, list | tuple) and value and all(isinstance(v, Draft) for v in value):
            return list(value)
        unusable = ComponentError(
            f"The actor {self.name!r} returned {reprlib.repr(value)}. It must return text, "
            "JSON data, a pydantic model, a Draft or a list of Drafts."
        )
        if value is None:
            raise unusable
        try:
            return [Draft(output=value)]
        except ValidationError:
            raise unusable from None


def _unparsed(raw: AIMessage, error: Exception | None) -> Draft:
    """The failed draft of a structured output that was asked for with `include_raw=True`."""
    draft = as_draft(Reply.of(raw)).replace(invalid=str(error or render("no_structured_output")))
    return draft.replace(output=raw.tool_calls[0]["args"]) if raw.tool_calls else draft


async def drafts_of(actor: Actor, brief: Brief) -> list[Draft]:
    """Run the actor. A model's reply that does not fit its schema becomes a failed draft."""
    try:
        return await actor.act(brief)
    except (OutputParserException, ValidationError) as error:
        frames = [(str(f.f_globals.get("__name__")), f) for f, _ in walk_tb(error.__traceback__)]
        if not any(module.startswith(_PARSERS) for module, _ in frames):
            raise  # The actor's own code failed.
        # The error holds only the field that failed. The whole reply is in the call that raised it.
        calls = [frame.f_locals for module, frame in frames if module.startswith("pydantic.")]
        given = (call[name] for call in calls for name in _VALIDATED if name in call)
        output = getattr(error, "llm_output", None) or next(given, "")
        with suppress(ValueError, TypeError):
            output = json.loads(output)
        return [Draft(output=output, invalid=str(error))]
