"""The private APIs of LangGraph, and of LangChain's callbacks and agents.

Each is looked up when a feature needs it, so that one which has gone breaks only that feature.
"""

import copy
import functools
import importlib
import operator
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from types import CellType, FunctionType
from typing import Any, TypeVar, cast

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.config import get_config
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel

from reflexion_graph import dual
from reflexion_graph._compat.private import IncompatibleVersion, private_api, warn_lost

_CHECKPOINTER = "Finding the running graph's checkpointer"
_STREAMS = "Keeping rejected drafts out of streams"
_WIRING = "Sharing components between nodes that are wired by hand"
_UNDOING = "Taking back what a rejected attempt wrote to the agent's state"

Memo = TypeVar("Memo")
_work: ContextVar[Callable[[], Coroutine[Any, Any, Any]]] = ContextVar("reflexion_work")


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


async def checkpointed(
    schema: type[Memo], work: Callable[[], Coroutine[Any, Any, Memo]]
) -> tuple[Memo, bool]:
    """What `work` gave the first time that the node got here, and whether this is a replay.

    `schema` is the `TypedDict` of plain JSON that `work` returns.

    The work runs as a subgraph, which the parent's checkpointer remembers when a node runs again
    after a pause or an error. LangGraph's `task` would remember it too, but waits for a worker of
    the parent's pool, and so deadlocks when that is full.
    """
    if not has_checkpointer():
        return await work(), False
    replayed = True

    async def run() -> Memo:
        nonlocal replayed
        replayed = False
        return await work()

    graph, config = _memo_graph(cast(Any, schema)), get_config()
    # The subgraph's custom events go out as the node's own.
    config = config | RunnableConfig(configurable=_no_stream() | config["configurable"])
    with dual.setting(_work, run):
        # Under the parent's durability "exit", a subgraph that finishes would save nothing.
        memo = await dual.either(graph.invoke, graph.ainvoke, {}, config, durability="sync")
    # The checkpoint in this place is empty if it was written by a graph with other channels.
    return (cast(Memo, memo), replayed) if memo else (await work(), False)


@functools.cache
def _memo_graph(schema: Any) -> CompiledStateGraph[Any, Any, Any, Any]:
    async def stage(_: Any) -> Any:
        return await _work.get()()

    node = RunnableLambda(lambda memo: dual.run_sync(stage(memo)), stage, name="stage")
    return StateGraph(schema).add_node("stage", node).add_edge(START, "stage").compile()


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
    chosen: BaseCallbackManager = (kind or type(callbacks))([])
    vars(chosen).update(vars(callbacks.copy()))
    chosen.handlers = list(filter(keep, callbacks.handlers))
    chosen.inheritable_handlers = list(filter(keep, callbacks.inheritable_handlers))
    return chosen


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


def with_stream_writer(config: RunnableConfig, write: Callable[[Any], None]) -> RunnableConfig:
    """Return a node's config under which custom events go to `write`."""
    configurable, key = config["configurable"], _config_key("RUNTIME", _STREAMS)
    runtime = configurable[key].override(stream_writer=write)
    return config | RunnableConfig(configurable=configurable | {key: runtime})


def without_streams(config: RunnableConfig, edit_event: Callable[[Any], Any]) -> RunnableConfig:
    """Return a node's config that is outside the graph's streams, apart from its custom events.

    Each of those goes out through `edit_event`, unless that returns `None`.
    """
    runtime = config["configurable"][_config_key("RUNTIME", _STREAMS)]

    def write(event: Any) -> None:
        if (edited := edit_event(event)) is not None:
            runtime.stream_writer(edited)

    return with_stream_writer(outside_streams(config), write)


def showing_only_steps(config: RunnableConfig, edit_event: Callable[[Any], Any]) -> RunnableConfig:
    """Like `without_streams`, but a subgraph's updates go out too, each as only its step's name."""
    quiet, key = without_streams(config, edit_event), _config_key("STREAM", _STREAMS)
    if (outer := config["configurable"].get(key)) and "updates" in outer.modes:

        def write(chunk: Any) -> None:
            if steps := [name for name in chunk[2] if not name.startswith("__")]:
                outer((*chunk[:2], dict.fromkeys(steps)))

        quiet["configurable"][key] = type(outer)(write, {"updates"})
    return quiet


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


def with_model_wrapper(
    agent: Pregel[Any, Any, Any, Any],
    wrap: Callable[[Any, Callable[[Any], Any]], Any],
    awrap: Callable[[Any, Callable[[Any], Awaitable[Any]]], Awaitable[Any]],
) -> Pregel[Any, Any, Any, Any] | None:
    """A copy of a built agent with one more `wrap_model_call`, inside all of its middleware.

    LangChain has no public way to add middleware to a built agent, or to reach its model.
    `None` if `create_agent` did not build the graph, or, with a warning, if it now builds another.
    """
    try:
        node = agent.nodes["model"]
        bound: Any = copy.copy(node.bound)
        bound.func = _rebound(bound.func, "_execute_model_sync", wrap)
        bound.afunc = _rebound(bound.afunc, "_execute_model_async", awrap)
        return agent.copy({"nodes": {**agent.nodes, "model": node.copy({"bound": bound})}})
    except (AttributeError, LookupError):
        made_by = (agent.config or {}).get("metadata", {}).get("ls_integration")
        if made_by in ("langchain_create_agent", "deepagents"):
            warn_lost(
                "langchain",
                "from_agent cannot give the agent's model the move's temperature and seed, cap its "
                "replies to the budget or retry its requests (ReflexionMiddleware still can)",
            )
        return None


def _rebound(function: Any, name: str, wrap: Callable[..., Any]) -> FunctionType:
    """A copy of a closure, in which the function that it knows as `name` goes through `wrap`."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    inner = cells[name].cell_contents
    cells[name] = CellType(lambda request: wrap(request, inner))
    return FunctionType(function.__code__, function.__globals__, closure=tuple(cells.values()))
