"""A named run for each attempt, evaluation and reflection, in LangChain's callbacks."""

from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from langchain_core.callbacks import AsyncCallbackManager, BaseCallbackManager
from langgraph.config import get_config

from reflexion_graph.internals import using_config
from reflexion_graph.types import Json

T = TypeVar("T")

_NAMES = {"actor": "attempt", "evaluator": "evaluation", "reflector": "reflection"}


async def traced(
    role: str,
    attempt: str,
    work: Coroutine[Any, Any, T],
    outputs: Callable[[T], Json],
    *,
    name: str | None = None,
    **metadata: Any,
) -> T:
    """Run `work` as a run of its own. The model calls inside it inherit its metadata."""
    config = get_config()
    parent = config.get("callbacks")
    if not isinstance(parent, BaseCallbackManager) or all(h.ignore_chain for h in parent.handlers):
        return await work
    about = {"role": role, "attempt": attempt, **metadata}
    metadata = {f"reflexion_{key}": value for key, value in about.items()}
    manager: Any = parent.copy()
    manager.add_metadata(metadata)

    async def done(call: Any) -> Any:
        return await call if isinstance(manager, AsyncCallbackManager) else call

    run = await done(manager.on_chain_start(None, about, name=name or f"{_NAMES[role]} {attempt}"))
    inherited = config.get("metadata", {}) | metadata
    try:
        with using_config(config | {"callbacks": run.get_child(), "metadata": inherited}):
            value = await work
    except BaseException as error:
        await done(run.on_chain_error(error))
        raise
    await done(run.on_chain_end(about | outputs(value)))
    return value
