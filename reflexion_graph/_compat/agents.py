"""The private structure of an agent that `create_agent` has built.

LangChain has no public way to add middleware to a built agent, or to reach its model.
"""

import copy
from collections.abc import Awaitable, Callable
from types import CellType, FunctionType
from typing import Any

from langgraph.pregel import Pregel

from reflexion_graph._compat.private import warn_lost


def with_model_wrapper(
    agent: Pregel[Any, Any, Any, Any],
    wrap: Callable[[Any, Callable[[Any], Any]], Any],
    awrap: Callable[[Any, Callable[[Any], Awaitable[Any]]], Awaitable[Any]],
) -> Pregel[Any, Any, Any, Any] | None:
    """A copy of a built agent with one more `wrap_model_call`, inside all of its middleware.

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
