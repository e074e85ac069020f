"""The private structure of an agent that `create_agent` has built."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from types import CellType, FunctionType
from typing import TYPE_CHECKING, Any

from langgraph._internal._runnable import RunnableCallable
from langgraph.pregel import Pregel

if TYPE_CHECKING:
    pass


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
