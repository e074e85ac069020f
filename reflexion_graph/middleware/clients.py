"""An agent to serve, from which only what has passed can leave.

Every way to run a graph goes through `stream` or `astream`, and every way to read a thread through
`get_state` or `get_state_history`. Those are overridden here, and `public.py` says what they show.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from typing import Any, TypeVar, cast

from langchain_core.callbacks import AsyncCallbackManager, BaseCallbackManager, CallbackManager
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs, var_child_runnable_config
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot

from reflexion_graph import dual
from reflexion_graph._compat.graphs import (
    as_class,
    feeds_a_stream,
    is_subgraph,
    outside_streams,
    with_handlers,
)
from reflexion_graph.dual import awaited
from reflexion_graph.errors import InputError
from reflexion_graph.middleware.public import NOTHING, PublicView, public_error
from reflexion_graph.middleware.streams import announce
from reflexion_graph.types import Json

Graph = TypeVar("Graph", bound=Pregel[Any, Any, Any, Any])


def for_clients(agent: Graph, *, reviews: bool = False) -> Graph:
    """A copy of an agent to serve. Its output, streams, state and errors show only what has passed.

    Args:
        agent: What `create_agent` returns.
        reviews: Show a client the drafts that a `Person` is asked about. Set it if the clients are
            your own reviewers.
    """
    if not isinstance(agent, CompiledStateGraph):
        raise InputError(
            f"for_clients takes what create_agent returns, not {type(agent).__name__}."
        )
    keys = [k for k in agent.output_channels if k != "result" and not k.startswith("reflexion")]
    fields = {"stream_channels": keys, "output_channels": keys, "view": PublicView(keys, reviews)}
    return cast(Graph, as_class(agent, ClientGraph, **fields))


class ClientGraph(CompiledStateGraph[Any, Any, Any, Any]):
    def __init__(self, *, view: PublicView, **fields: Any) -> None:
        super().__init__(**fields)
        self.view = view

    def stream(self, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
        run = _ClientRun(self, config, options, CallbackManager)
        dual.run_sync(run.start(input))
        parts: Any = super().stream(input, run.config, **run.options)
        with closing(parts):
            while (public := dual.run_sync(run.advance(parts))) is not None:
                yield from public

    async def astream(self, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
        run = _ClientRun(self, config, options, AsyncCallbackManager)
        await run.start(input)
        parts: Any = super().astream(input, run.config, **run.options)
        async with aclosing(parts):
            while (public := await run.advance(parts)) is not None:
                for part in public:
                    yield part

    def astream_events(self, input: Any, config: Any = None, **options: Any) -> Any:
        """LangChain would replace the agent's recursion limit with 25, which retries soon reach."""
        own = {key: value for key, value in (self.config or {}).items() if key == "recursion_limit"}
        limited: Any = own | (config or {})
        return super().astream_events(input, limited, **options)

    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        return self.view.snapshot(super().get_state(_own_thread(config)))

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        return self.view.snapshot(await super().aget_state(_own_thread(config)))

    def get_state_history(self, config: RunnableConfig, **options: Any) -> Iterator[StateSnapshot]:
        return map(self.view.snapshot, super().get_state_history(_own_thread(config), **options))

    async def aget_state_history(
        self, config: RunnableConfig, **options: Any
    ) -> AsyncIterator[StateSnapshot]:
        async for snapshot in super().aget_state_history(_own_thread(config), **options):
            yield self.view.snapshot(snapshot)


def _own_thread(config: RunnableConfig) -> RunnableConfig:
    if config.get("configurable", {}).get("checkpoint_ns") and not is_subgraph(config):
        raise InputError("A client may read this agent's own state, and not that of its subgraphs.")
    return config


class _ClientRun:
    """One run of a `ClientGraph`.

    The agent runs without the callback handlers that feed `astream_events` or a parent's streams.
    Those are told of the run as a whole, and of each message that the client may see.
    """

    def __init__(self, graph: ClientGraph, config: Any, options: dict[str, Any], kind: Any) -> None:
        self._view, self._name = graph.view, graph.get_name()
        config, ambient = config or {}, var_child_runnable_config.get() or {}
        self._given = merge_configs(ambient, config)
        callbacks = self._given.get("callbacks") or []
        if not isinstance(callbacks, BaseCallbackManager):
            callbacks = BaseCallbackManager(list(callbacks), list(callbacks))
        self._listeners: Any = with_handlers(callbacks, feeds_a_stream, kind)
        self._listeners.add_tags(self._given.get("tags", []))
        self._listeners.add_metadata(self._given.get("metadata", {}))
        self.config, self._ambient = outside_streams(config), outside_streams(ambient)

        nested = is_subgraph(self._given)
        self._asked = options.get("stream_mode") or ("values" if nested else graph.stream_mode)
        self._modes = [self._asked] if isinstance(self._asked, str) else list(self._asked)
        self._with_namespace = options.get("subgraphs", False)
        keys = options.get("output_keys")
        self._only_key = keys if isinstance(keys, str) else None
        extra = ["updates", "values"] if self._listeners.handlers else []
        self.options: dict[str, Any] = options | {
            "stream_mode": [*self._modes, *extra],
            "subgraphs": False,
            "output_keys": [keys] if isinstance(keys, str) else keys,
        }
        self._output: Any = None
        self._tools: dict[str | None, Any] = {}
        self._announced: set[str | None] = set()

    async def start(self, given: Any) -> None:
        name, id_ = self._given.get("run_name") or self._name, self._given.get("run_id")
        self._run = await awaited(self._listeners.on_chain_start(None, given, id_, name=name))

    async def advance(self, parts: Any) -> list[Any] | None:
        """Run the agent up to its next stream part, and give what goes out. `None` at its end."""
        try:
            with dual.setting(var_child_runnable_config, self._ambient):
                part = await dual.either(next, anext, parts, None)
            if part is not None:
                return await self._take(part)
        except Exception as error:
            public = public_error(error)
            await awaited(self._run.on_chain_error(public))
            if public is error:
                raise
            raise public from error
        await awaited(self._run.on_chain_end(self._output))
        return None

    async def _take(self, part: Any) -> list[Any]:
        """The public form of a part, if it has one, in the shape that the caller asked for."""
        mode, data = (part["type"], part["data"]) if isinstance(part, dict) else part
        if (data := self._view.part(mode, data)) is NOTHING:
            return []
        if mode == "values":
            self._output = data
        elif mode == "updates" and self._listeners.handlers:
            for message in _added_messages(data):
                await self._announce(message)
        if mode not in self._modes:
            return []
        if self._only_key and mode == "values":
            data = data.get(self._only_key, data)
        if isinstance(part, dict):
            interrupts = {k: self._view.interrupts(v) for k, v in part.items() if k == "interrupts"}
            return [{"type": mode, "ns": part["ns"], "data": data, **interrupts}]
        labels = [()] * self._with_namespace + [mode] * isinstance(self._asked, list)
        return [(*labels, data) if labels else data]

    async def _announce(self, message: BaseMessage) -> None:
        if message.id in self._announced:
            return
        self._announced.add(message.id)
        if isinstance(message, AIMessage):
            await announce(self._run.get_child(), message)
            for call in message.tool_calls:
                await self._start_tool(call["name"], call["id"], call["args"])
        elif isinstance(message, ToolMessage):
            if message.tool_call_id not in self._tools:
                await self._start_tool(message.name, message.tool_call_id, {})
            await awaited(self._tools.pop(message.tool_call_id).on_tool_end(message))

    async def _start_tool(self, name: str | None, id_: str | None, arguments: Json) -> None:
        about = {"name": name, "inputs": arguments, "tool_call_id": id_}
        starting = self._run.get_child().on_tool_start({"name": name}, "", **about)
        self._tools[id_] = await awaited(starting)


def _added_messages(updates: dict[str, Any]) -> Iterator[BaseMessage]:
    for written in updates.values():
        for update in written if isinstance(written, list) else [written]:
            messages = update.get("messages") if isinstance(update, dict) else None
            for message in messages if isinstance(messages, list) else [messages]:
                if isinstance(message, BaseMessage):
                    yield message
