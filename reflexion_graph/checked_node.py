"""`checked`: any node of any graph, run again until its update passes.

The loop runs as a subgraph, so that it is checkpointed, paused and drawn as the rest of the graph
is. The node's state is never put through JSON, and each attempt keeps the node's own update.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, no_type_check

from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.config import get_stream_writer
from langgraph.types import Command

from reflexion_graph import dual
from reflexion_graph._compat.graphs import is_subgraph, showing_only_steps
from reflexion_graph.actors.node import (
    NO_STEP_LIMIT,
    NodeActor,
    NodeCall,
    fields_of,
    rewritten,
    with_output,
)
from reflexion_graph.components.calling import EvaluatorLike, name_of
from reflexion_graph.engine.plan import EvaluateJob
from reflexion_graph.engine.state import ReflexionState, Run
from reflexion_graph.engine.steps import Engine, Prices
from reflexion_graph.errors import InputError, NotPassed, ReflexionError, suggests_options
from reflexion_graph.graph.factory import compile_graph
from reflexion_graph.memory.protocol import Memory
from reflexion_graph.middleware.driver import TaskFields, best_draft
from reflexion_graph.middleware.streams import announce, progress_only, reviewed_privately
from reflexion_graph.prompts import render
from reflexion_graph.reflection.reflector import ReflectorLike, Window
from reflexion_graph.strategies import Strategy
from reflexion_graph.types import Budget, Json, Result, Task

OnFail = Mapping[str, Any] | Command[Any] | Callable[[Result], Any]

_call: ContextVar[NodeCall] = ContextVar("reflexion_node_call")


@suggests_options
def checked(
    node: Any,
    evaluator: EvaluatorLike,
    reflector: ReflectorLike | None = None,
    *,
    output: str | None = None,
    on_fail: OnFail | None = None,
    result_key: str | None = None,
    task: TaskFields | None = None,
    strategy: str | Strategy = "auto",
    budget: Budget | None = None,
    memory: Memory | None = None,
    window: Window | int = 3,
    prompts: Mapping[str, str] | None = None,
    prices: Prices | None = None,
    give_up: bool = False,
) -> RunnableLambda[Any, Any]:
    """Wrap a node so that only an update which passes is written or streamed.

    The node gets the feedback through a `brief` parameter if it has one, or else at the end of its
    copy of `state["messages"]`. The other arguments are those of `create_reflexion`.

    Args:
        node: Whatever `add_node` takes: a function, sync or async, a Runnable or a subgraph.
        evaluator: It gets the node's state as `task.state`, and all it returned as `draft.update`.
        output: The key of the update that is the draft. By default, the whole update is.
        on_fail: The update to write if nothing passes, or a function from the `Result` to it. With
            `best_draft`, the best of the failed ones is written. By default, `NotPassed` is raised.
        result_key: A key of your state to write the run's result to. It holds the rejected drafts.
        task: More fields for the task, or a function from the state to those. Unless they give one,
            the prompt is the state's conversation, or else the state as JSON.
    """
    if not (on_fail is None or isinstance(on_fail, Mapping | Command) or callable(on_fail)):
        raise InputError(
            f"on_fail is an update, a function of the result or best_draft, not {on_fail!r}."
        )
    if evaluator is None:
        raise InputError("checked needs an evaluator.")
    engine = _NodeEngine(
        [NodeActor(node, output, _call.get)],
        evaluator,
        reflector,
        strategy=strategy,
        budget=budget,
        memory=memory,
        window=window,
        prompts=prompts,
        prices=prices,
        give_up=give_up,
        conversations=True,
    )
    graph = compile_graph(engine, name=name_of(node), in_turn=True)

    async def run(state: Any, config: RunnableConfig) -> Any:
        given = await dual.call(task, state) if callable(task) else task
        call = NodeCall.of(state, config, given or {})
        if not (config and is_subgraph(config)):
            raise InputError("A checked node runs only in a graph. Add it with add_node.")
        quiet, keys = showing_only_steps(config, progress_only), ["result", "attempts"]
        quiet["recursion_limit"] = NO_STEP_LIMIT  # To the user's graph, the loop is one step.
        try:
            with dual.setting(_call, call), dual.setting(var_child_runnable_config, quiet):
                start = {"task": call.task.compact()}
                end = await dual.either(graph.invoke, graph.ainvoke, start, output_keys=keys)
        except ReflexionError as error:
            if not call.errors or error.__cause__ is not call.errors[-1]:
                raise
            raise call.errors[-1] from None  # The node's retry policy expects its own error.
        update = await _chosen(Result.load(end["result"]), end["attempts"], output, on_fail)
        said = fields_of(update).get("messages")
        if isinstance(last := said[-1] if isinstance(said, list) and said else said, AIMessage):
            await announce(config["callbacks"], last)
        return rewritten(update, lambda _: {result_key: end["result"]}) if result_key else update

    return _CheckedNode(node, run, graph)


async def _chosen(
    result: Result, attempts: list[Json], output: str | None, on_fail: OnFail | None
) -> Any:
    """The update to write. The events that its attempt had streamed go out now."""
    best = result.best
    usable = best and best.verdict.status not in ("pending", "invalid", "gave_up")
    if best and usable and (best.verdict.settled or on_fail is best_draft):
        events: Any = best.metadata.get("events", [])
        for event in events:
            get_stream_writer()(event)
        update = next(each.get("update") for each in attempts if each["id"] == best.id)
        return update if best.verdict.edited is None else with_output(update, output, best.output)
    if on_fail is None or on_fail is best_draft:
        # The feedback may quote a rejected draft, and a server shows messages to its clients.
        missing = result.attempts[-1].invalid if best and not best.text else None
        error = NotPassed(
            f"No update passed its check (attempts: {len(result.attempts)}; stop reason: "
            f"{result.stop_reason}). The verdicts are in this error's `attempts`. To go on "
            f"anyway, give `checked` an on_fail. {missing or ''}".strip()
        )
        error.result = result.dump()
        raise error
    fallback = await dual.call(on_fail, result) if callable(on_fail) else on_fail
    routes = any(getattr(each.get("update"), "goto", None) for each in attempts)
    if routes and not isinstance(fallback, Command):
        raise InputError("The node routes with a Command, so on_fail must give one, with a `goto`.")
    return fallback


class _NodeEngine(Engine):
    """The node's state is given to each step as it is, and is not stored a second time."""

    async def prepare(self, task: Task, run: Run) -> ReflexionState:
        return await super().prepare(_call.get().task, run)

    async def reflect(self, state: ReflexionState, model: Any = None) -> ReflexionState:
        return await super().reflect(state | {"task": _call.get().joined_to(state["task"])}, model)

    async def evaluate(self, job: EvaluateJob, *, alone: bool = True) -> ReflexionState:
        task = _call.get().joined_to(job["task"])
        with reviewed_privately(lambda _: render("in_review")):
            return await super().evaluate(job | {"task": task}, alone=alone)


class _CheckedNode(RunnableLambda[Any, Any]):
    """LangGraph reads a node's name, input schema and destinations from it, so they are copied."""

    def __init__(self, node: Any, run: Any, graph: Any) -> None:
        super().__init__(run, name=name_of(node))
        if not isinstance(node, Runnable):
            hinted = node if inspect.isroutine(node) else node.__call__
            functools.update_wrapper(self, hinted, ("__annotations__",), ())
        self._run, self.deps = run, [graph]

    @no_type_check
    def __call__(self, state, config=None):
        return dual.run_sync(self._run(state, config))

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self(input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self._run(input, config)
