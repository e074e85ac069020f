"""What ends a run between its steps, where no node sees it.

A checkpointer's failure becomes an `Outage` that holds the attempts so far. After that or any other
ending, such as a stream that is closed early, the best outside state is restored.
"""

import functools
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
    """The last state that a step was given, with the updates that steps have made since."""

    engine: Engine

    def __init__(self) -> None:
        self.states: list[ReflexionState] = []
        self.in_step = False
        """A step that has the whole state restores the best one itself, if it is cut short."""

    async def ended_by(self, error: BaseException) -> BaseException:
        """End the run, and return the error to raise."""
        failure = _failure(error)
        if not self.states:
            return failure or error
        state = functools.reduce(updated, self.states)
        if failure:
            return await self.engine.fail(state, failure)
        if self.in_step:
            return error
        async with self.engine.leaving_best(lambda: state):
            raise error


def recording(node: Node, engine: Engine) -> Node:
    """The same node, which also keeps its work where a failed checkpointer cannot lose it."""

    async def body(given: Any) -> Any:
        progress = get_config().get("configurable", {}).get(_PROGRESS) or _WorkSoFar()
        progress.engine = engine
        # `prepare` is given the thread's earlier run, and a parallel step is given a job.
        if node.name != "prepare" and "agenda" in given:
            progress.states, progress.in_step = [given], True
        update = await node.body(given)
        progress.in_step = False
        if node.name == "prepare":
            progress.states = [update | {"attempts": [], "ledger": []}]
        elif progress.states:
            progress.states.append(update)
        return update

    return Node(str(node.name), body)


class CheckpointedGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """Every way of running a graph goes through these two methods."""

    def stream(self, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
        progress = _WorkSoFar()
        parts: Any = super().stream(input, _with(progress, config), **options)
        try:
            with closing(parts):
                yield from parts
            return
        except BaseException as error:
            failure = dual.run_sync(progress.ended_by(error))
        raise failure

    async def astream(self, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
        progress = _WorkSoFar()
        parts: Any = super().astream(input, _with(progress, config), **options)
        try:
            async with aclosing(parts):
                async for part in parts:
                    yield part
            return
        except BaseException as error:
            failure = await progress.ended_by(error)
        raise failure


def _with(progress: _WorkSoFar, config: RunnableConfig | None) -> RunnableConfig:
    config = config or {}
    inherited = config.get("configurable") or ensure_config().get("configurable", {})
    return {**config, "configurable": {**inherited, _PROGRESS: progress}}


def _failure(error: BaseException) -> ReflexionError | None:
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
