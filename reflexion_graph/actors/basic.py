"""A chat model, a function or a Runnable as an actor, and the request that each is given."""

import reprlib
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.prompts import BasePromptTemplate
from pydantic import ValidationError

from reflexion_graph.adapters import adapt, first_step, name_of, text_of
from reflexion_graph.components import Actor
from reflexion_graph.errors import ComponentError, ContextOverflow, ModelRefusal
from reflexion_graph.models.call import complete
from reflexion_graph.models.meter import stop_if_over_budget
from reflexion_graph.models.reply import Reply
from reflexion_graph.prompts import render
from reflexion_graph.text import fenced, paragraphs, render_steps
from reflexion_graph.types import Brief, Draft


def render_brief(brief: Brief) -> str:
    """The whole request to a model: the task and, on a retry, what is known of the failure."""
    task = render("task", prompt=brief.task.prompt)
    return paragraphs(task, render_advice(brief), brief.guidance)


def render_advice(brief: Brief, *, quote: bool = True) -> str:
    """The part of a request that follows the task. Empty for a first draft with no lessons.

    Without `quote`, the previous attempt is left out: it stands in the conversation already.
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

    def __init__(self, model: BaseChatModel) -> None:
        self.model = model

    async def act(self, brief: Brief) -> list[Draft]:
        reply = await reply_to(self.model, brief, lambda b: [HumanMessage(render_brief(b))])
        return [as_draft(reply)]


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
        self._call = adapt("actor", function, ("brief",), render_brief)
        self._asks_model = isinstance(first_step(function), BaseChatModel | BasePromptTemplate)

    async def act(self, brief: Brief) -> list[Draft]:
        try:
            value = await self._call(brief)
        except ModelRefusal as refusal:
            return [Draft(output="", refusal=str(refusal))]
        if isinstance(value, AIMessage):
            return [as_draft(Reply.of(value))]
        if value is None and self._asks_model:  # Its structured output was never called for.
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
