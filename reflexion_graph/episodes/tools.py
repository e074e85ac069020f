"""LangChain tools and plain functions, as what an episode acts on."""

import inspect
import json
import re
from collections.abc import Sequence
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import ValidationError

from reflexion_graph import dual
from reflexion_graph.components.calling import name_of
from reflexion_graph.episodes.environment import ActionResult, World, error_as_observation
from reflexion_graph.episodes.parsing import split_action
from reflexion_graph.errors import InputError, invalid, unknown_name
from reflexion_graph.prompts import render


class Toolbox(World):
    def __init__(self, tools: Sequence[Any]) -> None:
        if not tools:
            raise InputError("The list of tools is empty.")
        self._tools: dict[str, BaseTool] = {}
        for tool in map(_as_tool, tools):
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise InputError(f"Two tools are named {tool.name!r}.")
        self._schemas = {name: convert_to_openai_tool(t) for name, t in self._tools.items()}

    def instructions(self, *, tool_calls: bool) -> str:
        if tool_calls:
            return ""
        lines = []
        for name, tool in self._tools.items():
            parameters = self._parameters(name)
            shown = self._only_text_parameter(name) or (_json(parameters) if parameters else "")
            lines.append(f"{name}[{shown}]: {' '.join(tool.description.split())}")
        return render("episode_tools", tools="\n".join(lines))

    def schemas(self) -> list[dict[str, Any]]:
        return list(self._schemas.values())

    def describe(self, name: str, arguments: dict[str, Any]) -> str:
        values = list(arguments.values())
        plain = len(values) == 1 and isinstance(values[0], str)
        return f"{name}[{values[0] if plain else _json(arguments) if arguments else ''}]"

    async def call(self, name: str, arguments: dict[str, Any]) -> ActionResult:
        if (tool := self._tools.get(name)) is None:
            return ActionResult(str(unknown_name("tool", name, self._tools)))
        request = {"type": "tool_call", "id": "call", "name": name, "args": arguments}
        try:
            if getattr(tool, "coroutine", None) and getattr(tool, "func", None) is None:
                message = await dual.call(tool.ainvoke, request)
            else:
                message = await dual.either(tool.invoke, tool.ainvoke, request)
        except ValidationError as error:
            return ActionResult(str(invalid(f"arguments for {name}", error)))
        except Exception as error:
            return error_as_observation(error)
        final = tool.return_direct and getattr(message, "status", None) != "error"
        return ActionResult(
            str(getattr(message, "text", message)), ending="done" if final else None
        )

    async def command(self, action: str) -> ActionResult:
        name, text = split_action(action)
        if name not in self._tools:
            name = next((known for known in self._tools if known.lower() == name.lower()), name)
        if name not in self._tools:
            if name.lower() in ("finish", "answer"):
                return ActionResult(text, ending="done")
            return await self.call(name, {})
        arguments = self._arguments(name, text)
        if arguments is None:
            names = ", ".join(self._parameters(name))
            return ActionResult(
                f"The input of {name} must be a JSON object with the keys: {names}."
            )
        return await self.call(name, arguments)

    def _parameters(self, name: str) -> dict[str, Any]:
        parameters: dict[str, Any] = self._schemas[name]["function"]["parameters"]
        return dict(parameters.get("properties", {}))

    def _only_text_parameter(self, name: str) -> str | None:
        """The name of a tool's only parameter, if it is text."""
        parameters = self._parameters(name)
        texts = [key for key, schema in parameters.items() if schema.get("type") == "string"]
        return texts[0] if len(texts) == len(parameters) == 1 else None

    def _arguments(self, name: str, text: str) -> dict[str, Any] | None:
        """Read an input as a JSON object of arguments, or as the value of the only parameter."""
        parameters = self._parameters(name)
        if not text or not parameters:
            return {}
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            value = text
        if isinstance(value, dict) and value.keys() & parameters:
            return value
        if key := self._only_text_parameter(name):
            return {key: value if isinstance(value, str) else text}
        return dict.fromkeys(parameters, value) if len(parameters) == 1 else None


def _as_tool(tool: Any) -> BaseTool:
    if isinstance(tool, BaseTool):
        return tool
    if not inspect.isroutine(tool) or not re.fullmatch(r"\w+", name_of(tool)):
        raise InputError(f"A tool must be a LangChain tool or a named function, not {tool!r}.")
    description = inspect.getdoc(tool) or name_of(tool).replace("_", " ")
    if inspect.iscoroutinefunction(tool):
        return StructuredTool.from_function(coroutine=tool, description=description)
    return StructuredTool.from_function(tool, description=description)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
