"""Editing the host agent's messages: what one attempt added, and what its model is shown."""

from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langgraph.types import Command

from reflexion_graph.actors.basic import render_advice
from reflexion_graph.engine.state import StepUsage
from reflexion_graph.text import paragraphs
from reflexion_graph.types import Brief

_USAGE_KEY = "reflexion_entry"


def added(messages: Sequence[AnyMessage], before: Collection[str | None]) -> list[AnyMessage]:
    """What the agent has said and done since the user spoke."""

    def is_ours(message: AnyMessage) -> bool:
        return isinstance(message, AIMessage | ToolMessage) and message.id not in before

    return list(takewhile(is_ours, reversed(messages)))[::-1]


def without_answer(transcript: Sequence[AnyMessage]) -> list[AnyMessage]:
    """The tool calls and results that led to an answer."""
    spoken = [n for n, message in enumerate(transcript) if isinstance(message, AIMessage)]
    return list(transcript[: spoken[-1]] if spoken else [])


def insert_brief(
    messages: Sequence[AnyMessage], brief: Brief, after: str | None
) -> list[AnyMessage]:
    """The messages with the brief put in where the attempt began. The state never holds it."""
    advice = paragraphs(render_advice(brief, quote=False), brief.guidance)
    if not advice:
        return list(messages)
    ids = [message.id for message in messages]
    cut = ids.index(after) + 1 if after in ids else len(messages)
    head, tail = list(messages[:cut]), messages[cut:]
    if brief.previous:
        answer = brief.previous.reply or brief.previous.text
        return [*head, AIMessage(answer.strip() or "..."), HumanMessage(advice), *tail]
    if not head or not isinstance(asked := head[-1], HumanMessage):
        return [*head, HumanMessage(advice), *tail]
    # Some chat templates refuse two user messages in a row.
    content = (
        paragraphs(asked.content, advice)
        if isinstance(asked.content, str)
        else [*asked.content, {"type": "text", "text": advice}]
    )
    return [*head[:-1], asked.model_copy(update={"content": content}), *tail]


def attach_usage(result: ToolMessage | Command[Any], usage: StepUsage) -> None:
    """Other middleware expects a tool's message and no state update, so usage rides on that."""
    update = result.update if isinstance(result, Command) else None
    for message in update.get("messages", []) if isinstance(update, dict) else [result]:
        if isinstance(message, ToolMessage):
            message.response_metadata[_USAGE_KEY] = usage
            break


def detach_usage(messages: Sequence[AnyMessage]) -> tuple[list[StepUsage], list[AnyMessage]]:
    """The usage that messages carry, and copies of those messages without it."""
    carriers = [message for message in messages if _USAGE_KEY in message.response_metadata]
    cleaned = []
    for message in carriers:
        rest = {key: value for key, value in message.response_metadata.items() if key != _USAGE_KEY}
        cleaned.append(message.model_copy(update={"response_metadata": rest}))
    return [message.response_metadata[_USAGE_KEY] for message in carriers], cleaned
