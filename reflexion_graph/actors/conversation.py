"""Reading an agent's messages as a task, and as a draft."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from pydantic_core import to_jsonable_python

from reflexion_graph._util.text import call_text, shorten
from reflexion_graph.models.reply import Reply
from reflexion_graph.prompts import render
from reflexion_graph.types import Draft, Json, Step

_TOOL_RESULT_ROOM = 4_000


def request_of(messages: Sequence[BaseMessage]) -> str:
    """The user's last message, after the conversation that led to it if there is any."""
    spoken = [(message.type, text) for message in messages if (text := words_of(message)).strip()]
    if len(spoken) < 2:
        return spoken[0][1] if spoken else render("wordless")
    history = "\n\n".join(f"{kind}: {text}" for kind, text in spoken[:-1])
    return render("conversation", history=history, request=spoken[-1][1])


def words_of(message: BaseMessage) -> str:
    """A message's text, with any tool calls written out."""
    if isinstance(message, ToolMessage):
        return shorten(message.text, _TOOL_RESULT_ROOM)
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    actions = (shorten(call_text(call), _TOOL_RESULT_ROOM) for call in calls)
    return "\n".join(filter(None, [str(message.text), *actions]))


def stored_messages(messages: Sequence[BaseMessage]) -> list[Json]:
    """Messages as plain JSON, which `messages_from_dict` reads."""
    return [
        {
            "type": m.type,
            "data": plain_json({key: value for key, value in m if value or key == "content"}),
        }
        for m in messages
    ]


def plain_json(value: Any) -> Any:
    """Bytes become base64, and an object with no JSON form becomes the name of its type."""
    return to_jsonable_python(
        value, bytes_mode="base64", fallback=lambda other: f"<{type(other).__name__}>"
    )


def draft_of(
    messages: Sequence[BaseMessage], structured: Any = None, invalid: str | None = None
) -> Draft:
    """An agent's answer, with the tool calls that led to it.

    `invalid` says why the last of its replies did not fit the agent's schema.
    """
    last = messages[-1] if messages else AIMessage("")
    output = structured
    if invalid is not None:
        last = next(message for message in reversed(messages) if isinstance(message, AIMessage))
        output = last.tool_calls[-1]["args"] if last.tool_calls else None
    reply = Reply.of(last if isinstance(last, AIMessage) else AIMessage(last.text))
    if isinstance(last, AIMessage) and last.invalid_tool_calls and not reply.cut_off:
        invalid = invalid or last.invalid_tool_calls[0]["error"]
    return Draft(
        output=reply.text if output is None else output,
        reasoning=reply.reasoning,
        cut_off=reply.cut_off,
        refusal=reply.refusal,
        invalid=invalid,
        steps=steps_of(messages),
    )


def steps_of(messages: Sequence[BaseMessage]) -> list[Step]:
    steps = []
    results: dict[str | None, str] = {}
    # Reading backwards pairs each call with its own result, even if a server reuses ids.
    for message in reversed(messages):
        if isinstance(message, ToolMessage):
            results[message.tool_call_id] = str(message.text)
        elif isinstance(message, AIMessage):
            for position, call in reversed(list(enumerate(message.tool_calls))):
                step = Step(
                    action=call_text(call),
                    observation=results.pop(call["id"], ""),
                    thought="" if position else str(message.text),
                )
                steps.append(step)
    return steps[::-1]
