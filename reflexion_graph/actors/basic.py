"""A chat model, a function or a Runnable as an actor, and the request that each is given."""

import json
import reprlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from traceback import walk_tb
from typing import Any

from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.prompts import BasePromptTemplate
from pydantic import ValidationError

from reflexion_graph._util.text import fenced, paragraphs, render_steps
from reflexion_graph.actors.mending import Part, mended, parts_of, render_request, shape_of
from reflexion_graph.components.base import Actor
from reflexion_graph.components.calling import adapt, first_step, name_of, text_of
from reflexion_graph.errors import ComponentError, ContextOverflow, ModelRefusal
from reflexion_graph.models.attachments import attachments, with_attachments
from reflexion_graph.models.call import complete, complete_json, marked
from reflexion_graph.models.meter import stop_if_over_budget
from reflexion_graph.models.reply import Reply
from reflexion_graph.prompts import render
from reflexion_graph.types import Attempt, Brief, Draft

_PARSERS = ("openai.", "langchain_core.output_parsers.", "langchain_core.language_models.")
_VALIDATED = ("json_data", "obj", "data")
"""The names of the parameter that holds the input in pydantic's validation methods."""
_REMINDER = 300
"""A retry ends with the guidance's last paragraph, up to this length. Otherwise models ramble."""


def render_brief(brief: Brief) -> str:
    """The whole request to a model: the task and, on a retry, what is known of the failure."""
    advice, form = render_advice(brief), brief.guidance.rpartition("\n\n")[2]
    reminder = form if advice and len(form) <= _REMINDER else ""
    return paragraphs(_render_opening(brief), advice, reminder)


def _render_opening(brief: Brief) -> str:
    """A run's first request. Every later one starts with it, so that a server can cache it."""
    return paragraphs(render("task", prompt=brief.task.prompt), render_standing_advice(brief))


def render_standing_advice(brief: Brief) -> str:
    """What follows the task in every request of a run: the lessons, and the form of a draft."""
    return paragraphs(render_lessons(brief), brief.guidance)


def render_lessons(brief: Brief) -> str:
    lessons = "\n".join(f"- {text}" for text in brief.lessons)
    return lessons and render("lessons", lessons=lessons)


def request_messages(brief: Brief, model: object = None) -> list[BaseMessage]:
    """The task's conversation, ending in the whole request, with any cache marks for the model."""
    history, request = brief.task.messages, render_brief(brief)
    last = history[-1] if history else None
    if last and last.type == "human" and last.text.strip() in ("", brief.task.prompt.strip()):
        messages = [*history[:-1], with_attachments(request, attachments([last]))]
    else:
        messages = [*history, HumanMessage(request)]
    # Writing to a cache costs more than reading plainly, so a run's only attempt gets no mark.
    if brief.max_drafts == 1 and not (brief.previous or brief.feedback or brief.temperature):
        return messages
    # The reflector's request shares only the first of these prefixes.
    return marked(model, messages, brief.task.prompt.strip("\n"), _render_opening(brief))


def render_advice(brief: Brief, *, quote: bool = True) -> str:
    """What a retry adds to the first request. It is empty for an independent draft.

    Without `quote`, the previous attempt is left out, because the conversation has it already.
    """
    parts = []
    if brief.calls and quote:
        parts.append(render("calls", steps=render_steps(brief.calls)))
    if brief.restored and (brief.calls or not quote):
        when = render("restored_parent" if brief.previous else "restored_start")
        parts.append(render("restored", when=when))
    if brief.previous and quote:
        parts.append(render("previous", output=fenced(brief.previous.text)))
    if brief.feedback:
        parts.append(render("feedback" if brief.previous else "set_aside", feedback=brief.feedback))
    parts.append(render_reflections(brief))
    if brief.previous:
        parts.append(render("debug" if brief.explain else "revise"))
    elif brief.feedback or brief.reflections:
        parts.append(render("restart"))
    return paragraphs(*parts)


def render_reflections(brief: Brief) -> str:
    reflections = "\n\n".join(text for text in brief.reflections if text != brief.feedback)
    return reflections and render("reflections", reflections=reflections)


class ModelActor(Actor):
    model: BaseChatModel
    side_effects = False
    takes_messages = mends = True

    def __init__(self, model: BaseChatModel) -> None:
        self.model = model

    async def act(self, brief: Brief) -> list[Draft]:
        if brief.mend and brief.previous and (parts := parts_of(brief.previous)):
            with suppress(ContextOverflow):  # A whole new version can do without the old one.
                return [await self._mend(brief, brief.previous, parts)]
        messages = partial(request_messages, model=self.model)
        return [as_draft(await reply_to(self.model, brief, messages))]

    async def _mend(self, brief: Brief, previous: Attempt, parts: dict[str, Part]) -> Draft:
        """The draft is shown as the model's own turn, which its server may still have cached."""
        first = brief.replace(previous=None, feedback="", reflections=[], calls=[], max_drafts=2)
        said = previous.reply if previous.verdict.edited is None else None
        request = paragraphs(render_reflections(brief), render_request(parts))
        messages = request_messages(first, self.model)
        messages += [AIMessage(said or previous.text), HumanMessage(request)]
        settings = {"seed": brief.seed, "temperature": brief.temperature}
        reply, _ = await complete_json(self.model, messages, shape_of(parts), **settings)
        stop_if_over_budget()
        return mended(previous.output, parts, reply)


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
        self.takes_turns = getattr(function, "takes_turns", False)
        first = first_step(function)
        messages = partial(request_messages, model=first)
        self._call = adapt("actor", function, ("brief",), render_brief, messages)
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
