"""The loop as a LangGraph graph."""

from collections.abc import Mapping
from typing import Any

from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer

from reflexion_graph import nodes
from reflexion_graph._compat.graphs import as_class
from reflexion_graph.components.calling import EvaluatorLike
from reflexion_graph.engine.steps import Actors, Engine, Prices, as_actors
from reflexion_graph.errors import suggests_options
from reflexion_graph.graph import checkpoint_errors as checkpoints
from reflexion_graph.memory.protocol import Memory
from reflexion_graph.reflection.reflector import ReflectorLike, Window
from reflexion_graph.strategies import Strategy
from reflexion_graph.types import Budget

_PARALLEL_STEPS = 64
"""Under `invoke`, LangGraph would otherwise run only a few more steps at once than it has cores."""


@suggests_options
def create_reflexion(
    actor: Actors,
    evaluator: EvaluatorLike | None = None,
    reflector: ReflectorLike | None = None,
    *,
    strategy: str | Strategy = "auto",
    budget: Budget | None = None,
    memory: Memory | None = None,
    window: Window | int = 3,
    prompts: Mapping[str, str] | None = None,
    prices: Prices | None = None,
    give_up: bool = False,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    name: str = "reflexion",
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """Build a graph that takes `{"task": ...}` and returns `{"result": ...}`.

    Args:
        actor: A model string, a chat model, a Runnable, or a function of a `Brief`. A list of
            them escalates: each round without a pass goes to the next.
        evaluator: `PythonTests()`, `Judge(...)`, or a function of `(task, draft)` that returns a
            bool, a score or a `Verdict`. With none, nothing is checked and `passed` is `None`.
        reflector: A model, or a function of `(task, attempt)`. By default the first actor's
            model; with none, the feedback is passed on as it is.
        strategy: The name of a method, or a function from the `Tree` to the next `Move`s.
        budget: The most that a run may spend. By default four attempts.
        memory: Lessons from other tasks.
        window: How many reflections the actor sees.
        prompts: Replacements for our templates, by name.
        prices: Prices by model name, for models that genai-prices does not know.
        give_up: Tell the model that it may give up, with a reason, on a task that cannot be done.
        checkpointer: Makes a run resumable.
        store: Where `memory` keeps its lessons, unless it has its own.
        name: The graph's name in traces and in a parent graph.
    """
    engine = Engine(
        as_actors(actor),
        evaluator,
        reflector,
        strategy=strategy,
        budget=budget,
        memory=memory,
        window=window,
        prompts=prompts,
        prices=prices,
        give_up=give_up,
    )
    return compile_graph(engine, checkpointer=checkpointer, store=store, name=name)


def compile_graph(
    engine: Engine,
    *,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    name: str = "reflexion",
    in_turn: bool = False,
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """`in_turn` says that each round has just one draft, which spares a step's routing."""
    graph = StateGraph(
        nodes.ReflexionState,
        nodes.settings_schema(engine),
        input_schema=nodes.ReflexionInput,
        output_schema=nodes.ReflexionOutput,
    )
    watched = checkpointer or engine.evaluator.shares_state
    for step, node in nodes.nodes_of(engine).items():
        if engine.memory is not None or step not in ("recall", "remember"):
            graph.add_node(step, checkpoints.recording(node, engine) if watched else node)
    first, last = "plan", END
    if engine.memory is not None:
        first, last = "recall", "remember"
        graph.add_edge("recall", "plan").add_edge("remember", END)
    graph.add_edge(START, "prepare").add_edge("prepare", first).add_edge("evaluate", "plan")
    graph.add_conditional_edges(
        "plan", nodes.after_plan(last), ["reflect", "act", "evaluate", last]
    )
    graph.add_conditional_edges("reflect", nodes.after_reflect(), ["act", "plan"])
    if in_turn:
        graph.add_edge("act", "evaluate")
    else:
        graph.add_conditional_edges("act", nodes.after_act(), ["evaluate"])
    compiled = graph.compile(checkpointer=checkpointer, store=store, name=name)
    if watched:
        compiled = as_class(compiled, checkpoints.CheckpointedGraph)
    return compiled.with_config(max_concurrency=_PARALLEL_STEPS)
