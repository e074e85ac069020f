"""A checkpointer's failure as an `Outage` that holds the attempts so far.

LangGraph saves checkpoints between the steps, so no node ever sees such a failure.
"""

import traceback
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.config import get_config
from langgraph.graph.state import CompiledStateGraph

from reflexion_graph import dual
from reflexion_graph._util.redaction import redact, scrub
from reflexion_graph.engine.state import ReflexionState, updated
from reflexion_graph.engine.steps import Engine
from reflexion_graph.errors import InputError, Outage, ReflexionError
from reflexion_graph.nodes import Node

_PROGRESS = "__reflexion_progress"
"""LangGraph keeps a key with two underscores out of checkpoints and traces."""
_DRIVERS = {
    *("sqlite3", "psycopg", "psycopg_pool", "asyncpg", "redis", "redisvl", "pymongo", "pymysql"),
    *("sqlalchemy", "botocore"),
}


class _WorkSoFar:
    """The last state that a step was given, and the updates that steps have made since."""

    def __init__(self) -> None:
        self._engine: Engine | None = None
        self._states: list[ReflexionState] = []

    def note(self, engine: Engine, given: Any, update: ReflexionState) -> None:
        self._engine = engine
        if "agenda" in given:
            self._states = [given]
        if self._states:  # A parallel step is given a job, not the state.
            self._states.append(update)

    async def ended_by(self, error: ReflexionError) -> ReflexionError:
        if self._engine is None or not self._states:
            return error
        state, *updates = self._states
        for update in updates:
            state = updated(state, update)
        return await self._engine.fail(state, error)


def recording(node: Node, engine: Engine) -> Node:
    """The same node, which also keeps its work where a failed checkpointer cannot lose it."""

    async def body(given: Any) -> Any:
        update = await node.body(given)
        if progress := get_config().get("configurable", {}).get(_PROGRESS):
            progress.note(engine, given, update)
        return update

    # `prepare` is given the state of the thread's earlier run.
    return node if node.name == "prepare" else Node(str(node.name), body)


class CheckpointedGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """Every way of running a graph goes through these two methods."""

    def stream(self, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
        progress = _WorkSoFar()
        parts: Any = super().stream(input, _with(progress, config), **options)
        try:
            with closing(parts):
                yield from parts
            return
        except Exception as error:
            if (failure := _failure(error)) is None:
                raise
        raise dual.run_sync(progress.ended_by(failure))

    async def astream(self, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
        progress = _WorkSoFar()
        parts: Any = super().astream(input, _with(progress, config), **options)
        try:
            async with aclosing(parts):
                async for part in parts:
                    yield part
            return
        except Exception as error:
            if (failure := _failure(error)) is None:
                raise
        raise await progress.ended_by(failure)


def _with(progress: _WorkSoFar, config: RunnableConfig | None) -> RunnableConfig:
    config = config or {}
    inherited = config.get("configurable") or ensure_config().get("configurable", {})
    return {**config, "configurable": {**inherited, _PROGRESS: progress}}


def _failure(error: Exception) -> ReflexionError | None:
    """The error to raise if this one came from a checkpointer's database."""
    packages = {cls.__module__.partition(".")[0] for cls in type(error).__mro__}
    if not (isinstance(error, OSError) or packages & _DRIVERS):
        return None
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    saver = next((owner for owner in owners if isinstance(owner, BaseCheckpointSaver)), None)
    if saver is None:
        return None
    detail = " ".join(redact(str(error)).split("\nLINE ")[0].split())[:400].rstrip(".")
    problem = f"The checkpointer ({type(saver).__name__}) failed: {detail or type(error).__name__}."
    failure: ReflexionError
    if type(error).__name__ == "UndefinedTable":
        failure = InputError(f"{problem} Call its setup() once.")
    else:
        failure = Outage(f"{problem} Check its database, then resume the thread.")
    failure.__cause__ = error if scrub(error) else None
    return failure
