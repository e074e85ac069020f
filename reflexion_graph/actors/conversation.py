"""Reading an agent's messages as a task, and as a draft."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from reflexion_graph.models.call import Reply, fault_in
from reflexion_graph.prompts import render
from reflexion_graph.types import Draft, Step


def request_of(messages: Sequence[BaseMessage]) -> str:
    """The user's last message, after the conversation that led to it if there is any."""
    spoken = [message for message in messages if message.type != "tool" and message.text.strip()]
    if len(spoken) < 2:
        return str(spoken[0].text) if spoken else render("wordless")
    history = "\n\n".join(f"{message.type}: {message.text}" for message in spoken[:-1])
    return render("conversation", history=history, request=spoken[-1].text)


def refuse_aborted(messages: Sequence[object]) -> None:
    """Raise an outage for a reply that the server gave up on, which an agent takes for whole."""
    for message in messages:
        if isinstance(message, AIMessage) and (fault := fault_in(message)):
            raise fault.outage()


def draft_of(messages: Sequence[BaseMessage], structured: Any = None) -> Draft:
    """An agent's answer, with the tool calls that led to it."""
    last = messages[-1] if messages else AIMessage("")
    reply = Reply.of(last if isinstance(last, AIMessage) else AIMessage(last.text))
    return Draft(
        output=reply.text if structured is None else structured,
        reasoning=reply.reasoning,
        cut_off=reply.cut_off,
        steps=steps_of(messages),
    )


def steps_of(messages: Sequence[BaseMessage]) -> list[Step]:
    steps = []
    results: dict[str | None, str] = {}
    # Backwards, so that a call meets its own result even where a server reuses ids.
    for message in reversed(messages):
        if isinstance(message, ToolMessage):
            results[message.tool_call_id] = str(message.text)
        elif isinstance(message, AIMessage):
            for position, call in reversed(list(enumerate(message.tool_calls))):
                arguments = json.dumps(call["args"], ensure_ascii=False, default=str)
                step = Step(
                    action=f"{call['name']}({arguments})",
                    observation=results.pop(call["id"], ""),
                    thought="" if position else str(message.text),
                )
                steps.append(step)
    return steps[::-1]
