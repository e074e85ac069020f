"""Private APIs of LangGraph and of `create_agent`."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from types import CellType, FunctionType
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._constants import (
    CONF,
    CONFIG_KEY_READ,
    CONFIG_KEY_RUNTIME,
    CONFIG_KEY_SEND,
    CONFIG_KEY_STREAM,
)
from langgraph._internal._runnable import RunnableCallable
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel
from langgraph.config import get_config
from langgraph.pregel import Pregel
from langgraph.pregel._messages import StreamMessagesHandler
from langgraph.pregel.protocol import StreamProtocol

# A subgraph that is given any stream takes its parent's writer for custom events.
_NO_STREAM = StreamProtocol(lambda chunk: None, set())


@contextmanager
def using_config(config: RunnableConfig) -> Iterator[None]:
    """Runnables that are called inside the block inherit this config."""
    token = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def with_handler(config: RunnableConfig, handler: BaseCallbackHandler) -> RunnableConfig:
    """A node's config with one more callback handler."""
    callbacks = _manager_of(config)
    callbacks.add_handler(handler)
    return config | {"callbacks": callbacks}


def without_streams(config: RunnableConfig, edit_event: Callable[[Any], Any]) -> RunnableConfig:
    """A node's config, under which models and subgraphs add nothing to the graph's streams.

    Custom events still go out, each through `edit_event`.
    """
    callbacks = _manager_of(config)
    for handler in list(callbacks.handlers):
        if isinstance(handler, StreamMessagesHandler):
            callbacks.remove_handler(handler)
    configurable = config[CONF] | {CONFIG_KEY_STREAM: _NO_STREAM}
    runtime = config[CONF][CONFIG_KEY_RUNTIME]
    configurable[CONFIG_KEY_RUNTIME] = runtime.override(
        stream_writer=lambda event: runtime.stream_writer(edit_event(event))
    )
    return config | {"callbacks": callbacks, "configurable": configurable}


def sharing_events(config: RunnableConfig) -> RunnableConfig:
    """A node's config, under which a subgraph's custom events go out as the node's own."""
    return config | RunnableConfig(configurable={CONFIG_KEY_STREAM: _NO_STREAM} | config[CONF])


def _manager_of(config: RunnableConfig) -> BaseCallbackManager:
    callbacks = config["callbacks"]
    assert isinstance(callbacks, BaseCallbackManager), "a node's config holds a manager"
    return callbacks.copy()


def write_state(update: Mapping[str, Any]) -> None:
    """Add to the running node's update. Use it only for keys that are not checkpointed.

    A node that fails after any other write is taken for finished when the run is resumed.
    """
    get_config()[CONF][CONFIG_KEY_SEND](list(update.items()))


def read_state(keys: list[str]) -> dict[str, Any]:
    """Keys of the state, with what the running node has written so far."""
    state: dict[str, Any] = get_config()[CONF][CONFIG_KEY_READ](keys, True)
    return state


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
