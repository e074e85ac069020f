"""Every use of a private or unstable API of LangChain, LangGraph or a provider's SDK.

A minor release of theirs may break these. `tests/test_unstable.py` checks what each one relies on.
Importing this module imports neither `langchain_openai` nor `langchain.agents`.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CellType, FunctionType
from typing import TYPE_CHECKING, Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._constants import (
    CONF,
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_READ,
    CONFIG_KEY_RUNTIME,
    CONFIG_KEY_STREAM,
)
from langgraph._internal._runnable import RunnableCallable
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel, LastValue
from langgraph.config import get_config
from langgraph.pregel import Pregel
from langgraph.pregel.protocol import StreamProtocol

if TYPE_CHECKING:
    import openai
    from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
    from langchain_core.messages import BaseMessage
    from langchain_core.outputs import ChatGenerationChunk, ChatResult
    from langchain_openai import ChatOpenAI as _ChatOpenAI
    from langgraph.checkpoint.base import BaseCheckpointSaver
else:
    _ChatOpenAI = object

# A subgraph that is given any stream takes its parent's writer for custom events.
_NO_STREAM = StreamProtocol(lambda chunk: None, set())


class TaskChannel(LastValue[Any]):
    """`PostgresSaver` puts a bare string into jsonb, which refuses NUL and lone surrogates.

    It encodes a dict, so a task with either is kept in that form.
    """

    __slots__ = ()

    def update(self, values: Sequence[Any]) -> bool:
        return bool(values) and super().update([self._storable(value) for value in values])

    @staticmethod
    def _storable(task: Any) -> Any:
        unfit = isinstance(task, str) and re.search("[\x00\ud800-\udfff]", task)
        return {"prompt": task} if unfit else task


def running_checkpointer() -> BaseCheckpointSaver[Any] | None:
    """The running graph's checkpointer, its own or its parent's."""
    try:
        saver: BaseCheckpointSaver[Any] | None = (
            get_config().get(CONF, {}).get(CONFIG_KEY_CHECKPOINTER)
        )
    except RuntimeError:  # No graph is running.
        return None
    return saver


def has_checkpointer() -> bool:
    return running_checkpointer() is not None


def is_subgraph(config: RunnableConfig) -> bool:
    """Whether a parent graph has made this config, to run a subgraph or to read its state."""
    return CONFIG_KEY_CHECKPOINTER in config.get(CONF, {})


@contextmanager
def using_config(config: RunnableConfig) -> Iterator[None]:
    """Runnables that are called inside the block inherit this config."""
    token = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def feeds_a_stream(handler: BaseCallbackHandler) -> bool:
    """LangChain knows the handlers behind a stream mode or `astream_events` by this method."""
    return hasattr(handler, "tap_output_iter")


def with_handlers(
    callbacks: BaseCallbackManager, keep: Callable[[BaseCallbackHandler], bool], kind: Any = None
) -> BaseCallbackManager:
    """A copy of a manager that has only some of its handlers. `kind` is the copy's class."""
    copy: BaseCallbackManager = (kind or type(callbacks))([])
    vars(copy).update(vars(callbacks.copy()))
    copy.handlers = list(filter(keep, callbacks.handlers))
    copy.inheritable_handlers = list(filter(keep, callbacks.inheritable_handlers))
    return copy


def outside_streams(config: RunnableConfig) -> RunnableConfig:
    """A config under which models, tools and subgraphs add nothing to any stream that is open."""
    callbacks, configurable = config.get("callbacks"), config.get(CONF, {})
    if isinstance(callbacks, BaseCallbackManager):
        callbacks = with_handlers(callbacks, lambda handler: not feeds_a_stream(handler))
    elif callbacks:
        callbacks = [handler for handler in callbacks if not feeds_a_stream(handler)]
    if CONFIG_KEY_RUNTIME in configurable:
        configurable = configurable | {CONFIG_KEY_STREAM: _NO_STREAM}
    return config | RunnableConfig(callbacks=callbacks, configurable=configurable)


def ambient_config() -> RunnableConfig:
    """The config of the runnable that is calling. A graph merges it with the one it is given."""
    return var_child_runnable_config.get() or {}


def without_streams(config: RunnableConfig, edit_event: Callable[[Any], Any]) -> RunnableConfig:
    """A node's config that is outside the graph's streams, apart from its custom events.

    Each of those goes out through `edit_event`, unless that returns `None`.
    """
    runtime = config[CONF][CONFIG_KEY_RUNTIME]

    def write(event: Any) -> None:
        if (edited := edit_event(event)) is not None:
            runtime.stream_writer(edited)

    silent = outside_streams(config)
    silent[CONF][CONFIG_KEY_RUNTIME] = runtime.override(stream_writer=write)
    return silent


def sharing_events(config: RunnableConfig) -> RunnableConfig:
    """A node's config, under which a subgraph's custom events go out as the node's own."""
    return config | RunnableConfig(configurable={CONFIG_KEY_STREAM: _NO_STREAM} | config[CONF])


def running_nodes() -> list[Any]:
    """The runnable of each node of the running graph."""
    loop = get_config()[CONF]["__pregel_call"].keywords["schedule_task"].__self__
    return [node.bound for node in loop.nodes.values()]


def written_keys() -> set[str]:
    """The keys of the state that the running node has written so far."""
    return {key for key, _ in get_config()[CONF][CONFIG_KEY_READ].args[3].writes}


def has_reducer(key: str) -> bool:
    """Whether a write to this key of the running graph is merged with the value that is there."""
    channels = get_config()[CONF][CONFIG_KEY_READ].args[1]
    return isinstance(channels.get(key), BinaryOperatorAggregate | DeltaChannel)


def with_model_wrapper(
    agent: Pregel[Any, Any, Any, Any],
    wrap: Callable[[Any, Callable[[Any], Any]], Any],
    awrap: Callable[[Any, Callable[[Any], Awaitable[Any]]], Awaitable[Any]],
) -> Pregel[Any, Any, Any, Any] | None:
    """A copy of a built agent with one more `wrap_model_call`, inside all of its middleware.

    `None` if `create_agent` did not build the graph.
    """
    node = agent.nodes.get("model")
    bound: Any = node and node.bound
    call = _rebound(getattr(bound, "func", None), "_execute_model_sync", wrap)
    acall = _rebound(getattr(bound, "afunc", None), "_execute_model_async", awrap)
    if node is None or call is None or acall is None:
        return None
    wrapped = node.copy({"bound": RunnableCallable(call, acall, trace=False)})
    return agent.copy({"nodes": {**agent.nodes, "model": wrapped}})


def _rebound(function: Any, name: str, wrap: Callable[..., Any]) -> FunctionType | None:
    """A copy of a closure, in which the function that it knows as `name` goes through `wrap`."""
    if not isinstance(function, FunctionType) or name not in function.__code__.co_freevars:
        return None
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    inner = cells[name].cell_contents
    cells[name] = CellType(lambda request: wrap(request, inner))
    copy = FunctionType(function.__code__, function.__globals__, closure=tuple(cells.values()))
    copy.__annotations__ = function.__annotations__
    return copy


def client_has_retried(request_headers: Mapping[str, str]) -> bool:
    """Whether a request was a retry. The SDKs of OpenAI and Anthropic count theirs in a header."""
    return request_headers.get("x-stainless-retry-count", "0") != "0"


def uses_responses_api(
    model: Any, request: Mapping[str, Any], tools: Sequence[Any] | None = None
) -> bool:
    """Whether a `ChatOpenAI` would send this request to the Responses API."""
    payload = {**model.model_kwargs, **request}
    if tools:  # Only a built-in tool, which is a dict, matters by its content.
        payload["tools"] = [tool if isinstance(tool, dict) else {} for tool in tools]
    return bool(model._use_responses_api(payload))


def names_in_callbacks(model: BaseChatModel) -> tuple[str, str, str | None]:
    """The provider, the model's name and the base URL, as a callback will hear them."""
    about = model._get_ls_params()
    url = getattr(model, "openai_api_base", None)
    return about.get("ls_provider") or "unknown", about.get("ls_model_name") or "", url


def without_client_retries(model: Any, *, async_headers: Mapping[str, str]) -> BaseChatModel:
    """A copy of Anthropic's, Gemini's or OpenRouter's model that tries once; any other as it is."""
    kinds = {cls.__name__ for cls in type(model).__mro__}
    changes: dict[str, Any] = {}
    if "ChatAnthropic" in kinds:  # Its clients are cached properties, which a copy inherits.
        changes["_client"] = model._client.with_options(max_retries=0)
        changes["_async_client"] = model._async_client.with_options(
            max_retries=0, default_headers=async_headers
        )
    elif "ChatGoogleGenerativeAI" in kinds:
        changes["max_retries"] = 1  # It counts the first try.
    elif "ChatOpenRouter" in kinds:  # With `max_retries=0`, its SDK would retry for an hour.
        changes["model_kwargs"] = {"http_headers": async_headers, **model.model_kwargs}
        changes["model_kwargs"]["retries"] = None
    copy: BaseChatModel = model.model_copy(update=changes) if changes else model
    return copy


def with_client_options(
    model: Any, *, timeout: float, async_headers: Mapping[str, str], fields: Mapping[str, Any]
) -> BaseChatModel:
    """A copy of a `ChatOpenAI` with these `fields`, whose SDK clients do not retry.

    `timeout` applies where a client has none, and `async_headers` where LangChain made the async
    HTTP client. An SDK client that the user passed in is left alone.
    """
    changes = dict(fields)
    for root_name, name in (("root_client", "client"), ("root_async_client", "async_client")):
        root = getattr(model, root_name)
        shared_pool = name == "async_client" and model.http_async_client is None
        headers = async_headers if shared_pool and model.default_headers != async_headers else None
        if root is None or (root.max_retries == 0 and root.timeout is not None and not headers):
            continue
        if getattr(model, name) is root.chat.completions:
            root = root.with_options(
                max_retries=0, timeout=root.timeout or timeout, default_headers=headers
            )
            changes |= {root_name: root, name: root.chat.completions}
    deepseek = any(cls.__name__ == "ChatDeepSeek" for cls in type(model).__mro__)
    copy: BaseChatModel = model.model_copy(update=changes) if changes or deepseek else model
    if deepseek:
        object.__setattr__(copy, "__class__", _sending_reasoning(model.__class__))
    return copy


@functools.cache
def _sending_reasoning(base: Any) -> type:
    def request_payload(self: Any, input_: Any, **options: Any) -> dict[str, Any]:
        return _with_reasoning(self, input_, base._get_request_payload(self, input_, **options))

    members = {"__module__": base.__module__, "_get_request_payload": request_payload}
    return type(base.__name__, (base,), members)


def _with_reasoning(
    model: BaseChatModel, input_: LanguageModelInput, payload: dict[str, Any]
) -> dict[str, Any]:
    """Send back the reasoning between tool calls. LangChain drops it, and DeepSeek requires it."""
    if payload.get("tools") and "messages" in payload:
        messages = model._convert_input(input_).to_messages()
        for message, sent in zip(messages, payload["messages"], strict=False):
            reasoning = message.additional_kwargs.get("reasoning_content")
            if isinstance(reasoning, str) and sent["role"] == "assistant":
                # A strict server refuses the name that it does not use itself.
                short = message.response_metadata.get("sent_as_reasoning")
                sent["reasoning" if short else "reasoning_content"] = reasoning
    return payload


class ChatOpenAIHooks(_ChatOpenAI):
    """Gives a `ChatOpenAI` subclass three hooks in place of its private methods.

    List it before `ChatOpenAI` among the bases.
    """

    def _provider_name(self) -> str:
        """The provider's name in traces and callbacks."""
        raise NotImplementedError

    def _edit_request(self, payload: dict[str, Any]) -> None:
        """Change the body of a request before it is sent."""
        raise NotImplementedError

    def _edit_reply(self, message: BaseMessage, raw: Mapping[str, Any]) -> None:
        """Change a reply or a streamed chunk, given the server's own `message` or `delta`."""
        raise NotImplementedError

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        params = super()._get_ls_params(stop=stop, **kwargs)
        params["ls_provider"] = self._provider_name()
        return params

    def _get_request_payload(
        self, input_: LanguageModelInput, *, stop: list[str] | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        payload = super()._get_request_payload(input_, stop=stop, **kwargs)
        self._edit_request(payload)
        return _with_reasoning(self, input_, payload)

    def _create_chat_result(
        self,
        response: dict[str, Any] | openai.BaseModel,
        generation_info: dict[str, Any] | None = None,
    ) -> ChatResult:
        result = super()._create_chat_result(response, generation_info)
        # `dict` reads the SDK's pydantic models too, with the fields that they do not declare.
        for generation, choice in zip(result.generations, dict(response)["choices"], strict=True):
            self._edit_reply(generation.message, dict(dict(choice)["message"]))
        return result

    def _convert_chunk_to_generation_chunk(
        self,
        chunk: dict[str, Any],
        default_chunk_class: type,
        base_generation_info: dict[str, Any] | None,
    ) -> ChatGenerationChunk | None:
        converted = super()._convert_chunk_to_generation_chunk(
            chunk, default_chunk_class, base_generation_info
        )
        choices = chunk.get("choices") or chunk.get("chunk", {}).get("choices")
        if converted is not None and choices:
            self._edit_reply(converted.message, choices[0]["delta"] or {})
        return converted
