"""The private APIs of LangGraph and of LangChain's callbacks.

Each is looked up when a feature needs it, so that one which has gone breaks only that feature.
"""

import functools
import importlib
import operator
from collections.abc import Callable
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.runnables import RunnableConfig
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.config import get_config

from reflexion_graph._compat.private import IncompatibleVersion, private_api, warn_lost

_CHECKPOINTER = "Finding the running graph's checkpointer"
_STREAMS = "Keeping rejected drafts out of streams"
_WIRING = "Sharing components between nodes that are wired by hand"
_UNDOING = "Taking back what a rejected attempt wrote to the agent's state"


@functools.cache
def _private(module: str, name: str, feature: str) -> Any:
    with private_api(module.partition(".")[0].replace("_", "-"), feature):
        return operator.attrgetter(name)(importlib.import_module(module))


def _config_key(name: str, feature: str) -> str:
    """Return one of the keys under which LangGraph puts its own objects into a node's config."""
    return str(_private("langgraph._internal._constants", f"CONFIG_KEY_{name}", feature))


def _no_stream() -> dict[str, Any]:
    """A subgraph that is given any stream takes its parent's writer for custom events."""
    stream = _private("langgraph.pregel.protocol", "StreamProtocol", _STREAMS)
    return {_config_key("STREAM", _STREAMS): stream(lambda chunk: None, set())}


def running_checkpointer() -> BaseCheckpointSaver[Any] | None:
    """Return the running graph's checkpointer, whether it is its own or its parent's."""
    try:
        configurable = get_config().get("configurable", {})
    except RuntimeError:  # No graph is running.
        return None
    return configurable.get(_config_key("CHECKPOINTER", _CHECKPOINTER))


def has_checkpointer() -> bool:
    return running_checkpointer() is not None


def is_subgraph(config: RunnableConfig) -> bool:
    """Whether a parent graph has made this config, to run a subgraph or to read its state."""
    return _config_key("CHECKPOINTER", _CHECKPOINTER) in config.get("configurable", {})


def feeds_a_stream(handler: BaseCallbackHandler) -> bool:
    """LangChain knows the handlers behind a stream mode or `astream_events` by one method."""
    module, name = "langchain_core.tracers._streaming", "_StreamingCallbackHandler.tap_output_iter"
    return hasattr(handler, _private(module, name, _STREAMS).__name__)


def with_handlers(
    callbacks: BaseCallbackManager, keep: Callable[[BaseCallbackHandler], bool], kind: Any = None
) -> BaseCallbackManager:
    """Copy a manager with only some of its handlers. `kind` is the copy's class."""
    copy: BaseCallbackManager = (kind or type(callbacks))([])
    vars(copy).update(vars(callbacks.copy()))
    copy.handlers = list(filter(keep, callbacks.handlers))
    copy.inheritable_handlers = list(filter(keep, callbacks.inheritable_handlers))
    return copy


def outside_streams(config: RunnableConfig) -> RunnableConfig:
    """Return a config under which models, tools and subgraphs add nothing to any open stream."""
    callbacks, configurable = config.get("callbacks"), config.get("configurable", {})
    if isinstance(callbacks, BaseCallbackManager):
        callbacks = with_handlers(callbacks, lambda handler: not feeds_a_stream(handler))
    elif callbacks:
        callbacks = [handler for handler in callbacks if not feeds_a_stream(handler)]
    if _config_key("RUNTIME", _STREAMS) in configurable:
        configurable = configurable | _no_stream()
    return config | RunnableConfig(callbacks=callbacks, configurable=configurable)


def without_streams(config: RunnableConfig, edit_event: Callable[[Any], Any]) -> RunnableConfig:
    """Return a node's config that is outside the graph's streams, apart from its custom events.

    Each of those goes out through `edit_event`, unless that returns `None`.
    """
    key = _config_key("RUNTIME", _STREAMS)
    runtime = config["configurable"][key]

    def write(event: Any) -> None:
        if (edited := edit_event(event)) is not None:
            runtime.stream_writer(edited)

    silent = outside_streams(config)
    silent["configurable"][key] = runtime.override(stream_writer=write)
    return silent


def sharing_events(config: RunnableConfig) -> RunnableConfig:
    """Return a node's config under which a subgraph's custom events go out as the node's own."""
    return config | RunnableConfig(configurable=_no_stream() | config["configurable"])


def running_nodes() -> list[Any]:
    """Return the runnable of each node of the running graph."""
    configurable, key = get_config()["configurable"], _config_key("CALL", _WIRING)
    with private_api("langgraph", _WIRING):
        loop = configurable[key].keywords["schedule_task"].__self__
        return [node.bound for node in loop.nodes.values()]


def written_keys() -> set[str]:
    """Return the keys of the state that the running node has written so far."""
    try:
        reader = get_config()["configurable"][_config_key("READ", _UNDOING)]
        with private_api("langgraph", _UNDOING):
            return {key for key, _ in reader.args[3].writes}
    except IncompatibleVersion:  # The tool has run already, so an error would lose its result.
        warn_lost("langgraph", "state that a tool writes without returning it is not taken back")
        return set()


def has_reducer(key: str) -> bool:
    """Whether a write to this key of the running graph is merged with the value that is there."""
    reader = get_config()["configurable"][_config_key("READ", _UNDOING)]
    with private_api("langgraph", _UNDOING):
        return isinstance(reader.args[1].get(key), BinaryOperatorAggregate | DeltaChannel)


def as_class(graph: Any, subclass: type[Any], **changes: Any) -> Any:
    """Copy a compiled graph as a subclass, as `Pregel.copy` would. `compile` has no such option."""
    fields = {key: value for key, value in vars(graph).items() if key != "__orig_class__"}
    with private_api("langgraph", "Copying a compiled graph"):
        return subclass(**fields | changes)
