"""A call's arguments as its tool reads them, which may differ from how the model wrote them."""

from typing import Any

from langchain_core.tools import BaseTool
from pydantic import BaseModel, ValidationError

from reflexion_graph.errors import invalid
from reflexion_graph.types import Json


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
