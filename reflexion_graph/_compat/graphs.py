"""The private APIs of LangGraph and of LangChain's callbacks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel, LastValue
from langgraph.config import get_config
from langgraph.pregel.protocol import StreamProtocol

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver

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
