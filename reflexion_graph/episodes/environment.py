"""The `World` that an episode acts on: a user's environment, or a set of tools."""

import asyncio
import functools
import inspect
import json
import math
import reprlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Literal, Protocol

from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp
from pydantic import ValidationError

from reflexion_graph import dual
from reflexion_graph._util.redaction import redact, sent_keys
from reflexion_graph.components.calling import call_tool, tools_by_name
from reflexion_graph.episodes.parsing import split_action
from reflexion_graph.errors import ComponentError, InputError, ReflexionError, invalid, unknown_name
from reflexion_graph.models.errors import fault_of
from reflexion_graph.prompts import render

Ending = Literal["answered", "done", "truncated", "step_limit", "repeated", "tokens", "refused"]


@dataclass(frozen=True)
class ActionResult:
    """The result of one action."""

    observation: str
    reward: float | None = None
    ending: Ending | None = None


def _as_observation(error: Exception) -> ActionResult:
    """An action's error as an observation. An outage or an interrupt is raised instead."""
    if isinstance(error, GraphBubbleUp | ReflexionError):
        raise error
    fault = fault_of(error)
    # A service that answers "not found" or "bad request" is up, and the model asked it wrongly.
    if fault and (fault.of_model or fault.kind not in ("missing", "refused", "overflow")):
        raise fault.outage() from None
    return ActionResult(redact(f"{type(error).__name__}: {error}", sent_keys(error)))


class SerialThread:
    """Runs calls in order on one thread, as an SQLite connection or a browser driver needs.

    When there is no event loop, the calls run on the caller's own thread.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._last: Future[Any] | None = None

    @property
    def busy(self) -> bool:
        """A call is still running, because its caller was cancelled."""
        return self._last is not None and not self._last.done()

    async def call(self, function: Callable[..., Any], /, *args: Any) -> Any:
        """Call a function or a coroutine function."""
        if inspect.iscoroutinefunction(function):
            return await dual.call(function, *args)
        work = functools.partial(function, *args)
        value = await dual.either(work, lambda: asyncio.wrap_future(self.submit(work)))
        return await dual.call(lambda: value) if inspect.isawaitable(value) else value

    def submit(self, work: Callable[[], Any]) -> Future[Any]:
        """Run `work` after the calls before it, whether or not anyone waits for it."""
        future, job = dual.deferred(work)
        if self._last is None:
            threading.Thread(target=self._serve, name="reflexion-episode", daemon=True).start()
        self._last = future
        self._jobs.put(job)
        return future

    def end(self) -> None:
        self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()


class Environment(Protocol):
    """Anything with `reset` and `step`. Each method may be a coroutine function.

    These are used where they exist:
        close(): Called when the trial ends, however it ends.
        instructions: Text that tells the model which actions there are.
        takes_answer: False if only the environment can end a trial.
        multiline: True if an action may have several lines without a fence around them.
    """

    def reset(self) -> Any:
        """The first observation, `(observation, info)`, or `None`."""

    def step(self, action: str, /) -> Any:
        """An observation, `(observation, reward, done)`, or one of Gymnasium's longer tuples."""


def is_environment(value: object) -> bool:
    methods = (getattr(value, name, None) for name in ("reset", "step"))
    return not isinstance(value, type) and all(map(callable, methods))


class EnvironmentWorld:
    """A user's environment. The model acts on it in plain text, or through one tool."""

    def __init__(self, environment: Environment, thread: SerialThread) -> None:
        self._environment = environment
        self._thread = thread
        self.takes_answer = bool(getattr(environment, "takes_answer", True))
        self.multiline = bool(getattr(environment, "multiline", False))

    def instructions(self, *, tool_calls: bool) -> str:
        text = getattr(self._environment, "instructions", None)
        return _text(text() if callable(text) else text)

    def schemas(self) -> list[dict[str, Any]]:
        properties = {"action": {"type": "string"}}
        parameters = {"type": "object", "properties": properties, "required": ["action"]}
        function = {"name": "act", "description": render("episode_act"), "parameters": parameters}
        return [{"type": "function", "function": function}]

    def describe(self, name: str, arguments: dict[str, Any]) -> str:
        return _action(name, arguments) or f"{name}[{_text(arguments)}]"

    async def call(self, name: str, arguments: dict[str, Any]) -> ActionResult:
        if (action := _action(name, arguments)) is None:
            return ActionResult(
                'The only tool is "act", and its one argument is the text "action".'
            )
        return await self.command(action)

    async def command(self, action: str) -> ActionResult:
        try:
            value = await self._thread.call(self._environment.step, action)
        except Exception as error:
            return _as_observation(error)
        try:
            return _action_result(value)
        except (TypeError, ValueError):
            raise ComponentError(
                f"{type(self._environment).__name__}.step returned {reprlib.repr(value)}. It must "
                "return an observation, (observation, reward, done) with a finite reward, or "
                "Gymnasium's (observation, reward, terminated, truncated, info)."
            ) from None

    async def start(self) -> str:
        value = await self._thread.call(self._environment.reset)
        with_info = isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], dict)
        return _text(value[0] if with_info else value)


def _action(name: str, arguments: dict[str, Any]) -> str | None:
    action = arguments.get("action") if name == "act" else None
    return str(action) if isinstance(action, str | int | float) else None


def _action_result(value: Any) -> ActionResult:
    if value is None:
        raise TypeError
    if not isinstance(value, tuple):
        return ActionResult(_text(value))
    observation, reward, done, *rest = value
    if len(rest) > 2 or (reward is not None and not math.isfinite(reward)):
        raise ValueError
    truncated = len(rest) == 2 and rest[0]
    return ActionResult(
        _text(observation),
        None if reward is None else float(reward),
        "done" if done else "truncated" if truncated else None,
    )


def _text(observation: Any) -> str:
    if observation is None or isinstance(observation, str):
        return observation or ""
    try:
        return json.dumps(observation, ensure_ascii=False, default=lambda array: array.tolist())
    except (AttributeError, TypeError, ValueError):
        return str(observation)


class Toolbox:
    """LangChain tools and plain functions. The model acts by tool calls or in plain text."""

    takes_answer = True
    """The model may end the episode by giving an answer."""
    multiline = False
    """An action in plain text may run over several lines without a fence."""

    def __init__(self, tools: Sequence[Any]) -> None:
        if not tools:
            raise InputError("The list of tools is empty.")
        self._tools = tools_by_name(tools)
        self._schemas = {name: convert_to_openai_tool(t) for name, t in self._tools.items()}

    async def start(self) -> str:
        """The first observation."""
        return ""

    def instructions(self, *, tool_calls: bool) -> str:
        """What the model is told about its actions."""
        if tool_calls:
            return ""
        lines = []
        for name, tool in self._tools.items():
            parameters = self._parameters(name)
            shown = self._only_text_parameter(name) or (_json(parameters) if parameters else "")
            lines.append(f"{name}[{shown}]: {' '.join(tool.description.split())}")
        return render("episode_tools", tools="\n".join(lines))

    def schemas(self) -> list[dict[str, Any]]:
        """The tools that the model may call, in OpenAI's layout."""
        return list(self._schemas.values())

    def describe(self, name: str, arguments: dict[str, Any]) -> str:
        """A tool call as the text of an action."""
        values = list(arguments.values())
        plain = len(values) == 1 and isinstance(values[0], str)
        return f"{name}[{values[0] if plain else _json(arguments) if arguments else ''}]"

    async def call(self, name: str, arguments: dict[str, Any]) -> ActionResult:
        """Carry out a tool call."""
        if (tool := self._tools.get(name)) is None:
            return ActionResult(str(unknown_name("tool", name, self._tools)))
        try:
            message = await call_tool(tool, arguments)
        except ValidationError as error:
            return ActionResult(str(invalid(f"arguments for {name}", error)))
        except Exception as error:
            return _as_observation(error)
        final = tool.return_direct and getattr(message, "status", None) != "error"
        return ActionResult(
            str(getattr(message, "text", message)), ending="done" if final else None
        )

    async def command(self, action: str) -> ActionResult:
        """Carry out an action given in plain text."""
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


World = EnvironmentWorld | Toolbox


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
