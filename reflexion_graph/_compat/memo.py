"""Work that is done once, in a node that LangGraph runs again after a pause or an error.

The work runs as a subgraph, which the parent's checkpointer remembers. LangGraph's `task` would
remember it too, but waits for a worker of the parent's pool, and so deadlocks when that is full.
"""

import functools
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from langchain_core.runnables import RunnableLambda
from langgraph.config import get_config
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from reflexion_graph import dual
from reflexion_graph._compat.graphs import has_checkpointer, sharing_events

Memo = TypeVar("Memo")

_work: ContextVar[Callable[[], Coroutine[Any, Any, Any]]] = ContextVar("reflexion_work")


async def checkpointed(
    schema: type[Memo], work: Callable[[], Coroutine[Any, Any, Memo]]
) -> tuple[Memo, bool]:
    """What `work` gave the first time that the node got here, and whether this is a replay.

    `schema` is the `TypedDict` of plain JSON that `work` returns.
    """
    if not has_checkpointer():
        return await work(), False
    replayed = True

    async def run() -> Memo:
        nonlocal replayed
        replayed = False
        return await work()

    graph = _graph(cast(Any, schema))
    with dual.setting(_work, run):
        # Under the parent's durability "exit", a subgraph that finishes would save nothing.
        memo = await dual.either(
            graph.invoke, graph.ainvoke, {}, sharing_events(get_config()), durability="sync"
        )
    # The checkpoint in this place is empty if it was written by a graph with other channels.
    return (cast(Memo, memo), replayed) if memo else (await work(), False)


@functools.cache
def _graph(schema: Any) -> CompiledStateGraph[Any, Any, Any, Any]:
    async def stage(_: Any) -> Any:
        return await _work.get()()

    node = RunnableLambda(lambda memo: dual.run_sync(stage(memo)), stage, name="stage")
    return StateGraph(schema).add_node("stage", node).add_edge(START, "stage").compile()
