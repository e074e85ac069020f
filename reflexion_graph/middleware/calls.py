"""A tool call's arguments and its result, and the marks that a result carries to our next hook.

Arguments are taken as the tool reads them, which may differ from how the model wrote them.
"""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.types import Command
from pydantic import BaseModel, ValidationError

from reflexion_graph.components.calling import name_of
from reflexion_graph.errors import invalid
from reflexion_graph.middleware.turn import Turn, TurnState
from reflexion_graph.types import Json

ToolResult = ToolMessage | Command[Any]

WITHHELD = "reflexion_withheld"
"""The ids of the calls whose arguments, or whose result, in this message have not passed."""
SAME_AS = "reflexion_same_as"
"""The id of a parallel call whose result this message is to get."""
PASSED_WITH = "reflexion_passed_with"
"""The arguments that the call's guard passed, after any edit."""
NOTE = "reflexion_note"
"""Words about the result that only the model is shown."""
_USAGE = "reflexion_entry"


class NotStarted(BaseException):
    """A tool was stopped before it began. No other middleware may take this for its failure."""

    def __init__(self, call: ToolCall) -> None:
        self.call = call


def tool_name(tool: object) -> str:
    return tool if isinstance(tool, str) else name_of(tool)


def reply_to(call: ToolCall, content: Any, **fields: Any) -> ToolMessage:
    return ToolMessage(
        content, tool_call_id=call["id"], name=call["name"], id=str(uuid.uuid4()), **fields
    )


def message_in(result: ToolResult | None) -> ToolMessage | None:
    if not isinstance(result, Command):
        return result
    messages = result.update.get("messages") if isinstance(result.update, Mapping) else None
    listed = messages if isinstance(messages, list | tuple) else [messages]
    return next((m for m in listed if isinstance(m, ToolMessage)), None)


def with_changes(result: ToolResult, changes: TurnState, marks: Mapping[str, Any]) -> ToolResult:
    """A tool's result that also carries our marks, and the changes to the turn.

    Other middleware expects a plain message from a plain tool, so usage rides on the message.
    """
    command = result if isinstance(result, Command) else Command(update={"messages": [result]})
    if not isinstance(command.update, Mapping) or command.graph is not None:
        return result
    if (carrier := message_in(result)) is not None:
        carrier.response_metadata |= marks
        if changes.keys() == {"loop"}:
            carrier.response_metadata[_USAGE] = changes["loop"]["ledger"]
            return result
    return replace(command, update={**command.update, "reflexion": changes}) if changes else result


def finished_results(turn: Turn, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Count the usage that tool messages carry, and return copies of them without those marks.

    A call that repeated another in the same message gets that one's result here. A guarded call
    gets the arguments that passed, and those are withheld no longer.
    """
    results = {m.tool_call_id: m for m in messages if isinstance(m, ToolMessage)}
    finished: dict[str | None, BaseMessage] = {}
    asking = None
    for message in messages:
        if not isinstance(message, ToolMessage):
            asking = message
            continue
        metadata = dict(message.response_metadata)
        usage, same_as = metadata.pop(_USAGE, None), metadata.pop(SAME_AS, None)
        if usage and "loop" in turn.state:
            turn.step({"ledger": usage if isinstance(usage, list) else [usage]})
        if (note := metadata.pop(NOTE, None)) and "loop" in turn.state:
            turn.set({"notes": {str(message.id): note}})
        passed = metadata.pop(PASSED_WITH, None)
        if passed is not None and isinstance(asking, AIMessage):
            id_ = message.tool_call_id
            calls = [c | {"args": passed} if c["id"] == id_ else c for c in asking.tool_calls]
            asking = released(asking.model_copy(update={"tool_calls": calls}), id_)
            finished[asking.id] = asking
        if metadata != message.response_metadata:
            source = results.get(same_as, message)
            fields = {"content": source.content, "status": source.status}
            finished[message.id] = message.model_copy(
                update=fields | {"response_metadata": metadata}
            )
    return list(finished.values())


def released(message: BaseMessage, call_id: str) -> BaseMessage:
    """A copy of a message in which clients may see this call."""
    metadata = dict(message.response_metadata)
    if rest := [id_ for id_ in metadata.pop(WITHHELD, []) if id_ != call_id]:
        metadata[WITHHELD] = rest
    return message.model_copy(update={"response_metadata": metadata})


def effective_arguments(tool: BaseTool | None, arguments: Json) -> Json:
    """A form in which two calls are equal if the tool would do the same for both."""
    if isinstance(read := _read(tool, arguments), BaseModel):
        return read.model_dump(by_alias=True, exclude_unset=True, exclude_defaults=True)
    defaults = list(_declared_defaults(tool).items())
    return {key: value for key, value in arguments.items() if (key, value) not in defaults}


def guarded_arguments(tool: BaseTool | None, arguments: Json) -> Json:
    """What a guard judges: the arguments with their defaults, and with "5" as 5 for a number."""
    if not isinstance(read := _read(tool, arguments), BaseModel):
        return _declared_defaults(tool) | arguments
    values = read.model_dump(by_alias=True).items()
    simple = {key: value for key, value in values if type(value) in (bool, int, float, str)}
    return _declared_defaults(tool) | arguments | simple


def misfit(tool: BaseTool | None, arguments: Json) -> str | None:
    """Why the arguments do not fit the tool's schema, if they do not."""
    read = _read(tool, arguments)
    return str(invalid("arguments", read)) if isinstance(read, ValidationError) else None


def _read(tool: BaseTool | None, arguments: Json) -> BaseModel | ValidationError | None:
    """Validate the arguments. Return `None` if the tool has no pydantic schema."""
    failure = None
    # The first schema has the validators. The second lacks the arguments that the agent injects.
    for schema in (tool.args_schema, tool.tool_call_schema) if tool else ():
        if isinstance(schema, type) and issubclass(schema, BaseModel):
            try:
                return schema.model_validate(arguments)
            except ValidationError as error:
                failure = error
    return failure


def _declared_defaults(tool: BaseTool | None) -> dict[str, Any]:
    properties = tool.args if tool else {}
    return {key: about["default"] for key, about in properties.items() if "default" in about}
