"""The engine's steps as LangGraph nodes and edges, for wiring a graph of your own.

The edges expect nodes named `plan`, `reflect`, `act` and `evaluate`.
"""

import functools
from collections.abc import Callable, Coroutine, Mapping
from typing import Annotated, Any, TypeGuard

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import END
from langgraph.runtime import get_runtime
from langgraph.types import Send
from pydantic import BaseModel, Field, PositiveInt, WithJsonSchema, create_model
from typing_extensions import TypedDict

from reflexion_graph import dual
from reflexion_graph.adapters import EvaluatorLike
from reflexion_graph.engine import plan
from reflexion_graph.engine.plan import ActJob, EvaluateJob
from reflexion_graph.engine.state import ReflexionState, Run, is_pending, result_of
from reflexion_graph.engine.steps import Actors, Engine, Prices, as_actors
from reflexion_graph.errors import InputError
from reflexion_graph.memory.callers import run_user
from reflexion_graph.memory.protocol import Memory
from reflexion_graph.prompts import check_prompts, default_prompts
from reflexion_graph.records import Record
from reflexion_graph.reflection import ReflectorLike, Window
from reflexion_graph.strategies import Strategy, StrategyName
from reflexion_graph.types import Budget, Json, Limit, Task

__all__ = [
    "Memory",
    "ReflexionInput",
    "ReflexionOutput",
    "ReflexionState",
    "RunSettings",
    "act_node",
    "after_act",
    "after_plan",
    "after_reflect",
    "evaluate_node",
    "plan_node",
    "prepare_node",
    "recall_node",
    "reflect_node",
    "remember_node",
    "result_of",
]

_TEXTS = {"type": "array", "items": {"type": "string"}}
_TASK_FORM = WithJsonSchema(
    {
        "type": "object",
        "title": "Task",
        "properties": {
            "prompt": {"type": "string", "description": "What to do."},
            "checks": {**_TEXTS, "description": "For code: asserts that must pass."},
            "forbid": {**_TEXTS, "description": "For code: names that may not be used."},
        },
        "required": ["prompt"],
    }
)
"""Studio's form for the everyday part of a task. The graph takes every other form as well."""
_PROMPT_EDITORS = {
    "task_prompt": ("task", "act"),
    "revise_prompt": ("revise", "act"),
    "reflect_prompt": ("reflect", "reflect"),
}
"""The prompts that get an editor in Studio, each with its template's name and its node."""


class ReflexionInput(TypedDict):
    task: Annotated[Task | str, _TASK_FORM]


class ReflexionOutput(TypedDict):
    result: Json | None


class RunSettings(Record):
    """Settings for one run. Whatever is left out stays as the graph was built."""

    strategy: StrategyName | None = None
    attempts: PositiveInt | None = Field(default=None, description="The most attempts to make.")
    tokens: PositiveInt | None = Field(default=None, description="The most tokens to use.")
    seconds: Limit | None = Field(default=None, description="The longest to work.")
    cost: Limit | None = Field(default=None, description="The most to spend, in US dollars.")
    seed: int | None = Field(default=None, description="Another number gives other drafts.")
    prompts: dict[str, str] | None = Field(
        default=None, description="Replacement prompts, by name."
    )
    user_id: str | None = Field(
        default=None, coerce_numbers_to_str=True, description="Whose lessons to use."
    )


def with_run_settings(built: Run) -> Run:
    """Lay the running graph's context over what it was built with, if the context is ours."""
    settings = get_runtime(BaseModel).context
    if not isinstance(settings, RunSettings):
        return built
    edited = settings.model_fields_set & _PROMPT_EDITORS.keys()
    prompts = {_PROMPT_EDITORS[key][0]: getattr(settings, key) for key in edited}
    limits = settings.model_dump(include=set(Budget.model_fields), exclude_none=True)
    return built.replace(
        budget=built.budget.replace(**limits),
        strategy=settings.strategy,
        seed=settings.seed or 0,
        prompts=built.prompts | check_prompts(prompts | (settings.prompts or {})),
    )


def settings_schema(prompts: Mapping[str, str]) -> type[RunSettings]:
    """`RunSettings` with Studio's prompt editors, which start out holding these prompts."""
    texts = {**default_prompts(), **prompts}
    return _with_editors(tuple(texts[name] for name, _ in _PROMPT_EDITORS.values()))


@functools.lru_cache(maxsize=32)
def _with_editors(texts: tuple[str, ...]) -> type[RunSettings]:
    fields: dict[str, Any] = {
        field: (
            str,
            Field(text, json_schema_extra={"langgraph_type": "prompt", "langgraph_nodes": [node]}),
        )
        for (field, (_, node)), text in zip(_PROMPT_EDITORS.items(), texts, strict=True)
    }
    return create_model("RunSettings", __base__=RunSettings, __doc__=RunSettings.__doc__, **fields)


class Node(Runnable[Any, Any]):
    """A node or an edge that runs natively under both `invoke` and `ainvoke`."""

    def __init__(self, name: str, body: Callable[[Any], Coroutine[Any, Any, Any]]) -> None:
        self.name = name
        self.body = body

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return dual.run_sync(self.body(input))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self.body(input)


def nodes_of(engine: Engine) -> dict[str, Node]:
    """A node for each of the engine's steps, by name.

    Parallel steps get their jobs in a `Send`. A step that runs alone gets the state and makes its
    own job, because a `Send` is written to the checkpoints twice, drafts and all.
    """

    async def prepare(state: ReflexionState) -> Json:
        if state.get("task") is None:
            raise InputError('The input has no task. Pass {"task": "..."} or {"task": {...}}.')
        new = await engine.prepare(Task.load(state["task"]), with_run_settings(engine.defaults))
        # The thread may hold an earlier run, to which the reducers would add.
        return {
            **new,
            "attempts": {"__overwrite__": new["attempts"]},
            "ledger": {"__overwrite__": new["ledger"]},
        }

    async def act(given: Any) -> ReflexionState:
        job: ActJob = plan.act_jobs(given)[0] if _is_state(given) else given
        return await engine.act(job)

    async def evaluate(given: Any) -> ReflexionState:
        alone = _is_state(given)
        jobs: list[EvaluateJob] = plan.evaluate_jobs(given) if alone else [given]
        return await engine.evaluate(jobs[0], alone=alone) if any(jobs) else {}

    steps = (prepare, engine.recall, engine.plan, engine.reflect, act, evaluate, engine.remember)
    return {step.__name__: Node(step.__name__, step) for step in steps}


def _is_state(given: Json) -> TypeGuard[ReflexionState]:
    return "agenda" in given


def prepare_node(
    evaluator: EvaluatorLike | None,
    *,
    budget: Budget | None = None,
    prompts: Mapping[str, str] | None = None,
    prices: Prices | None = None,
    memory: Memory | None = None,
) -> Node:
    """Check the task, settle the settings and start clean. `memory` is only checked here."""
    engine = Engine((), evaluator, budget=budget, prompts=prompts, prices=prices, memory=memory)
    node = nodes_of(engine)["prepare"]

    async def prepare(state: ReflexionState) -> Json:
        """The graph may have a `recall` node of which this one was not told."""
        new: Json = await node.body(state)
        return new | {"run": Run.load(new["run"]).replace(user_id=run_user()).compact()}

    return Node("prepare", prepare)


def recall_node(memory: Memory) -> Node:
    """Fetch lessons for the task."""
    return nodes_of(Engine(memory=memory))["recall"]


def plan_node(
    strategy: str | Strategy = "auto",
    evaluator: EvaluatorLike | None = None,
    reflector: ReflectorLike | None = None,
) -> Node:
    """Ask the strategy, clip its moves to the budget, and decide whether the run is over.

    Give the `reflector` if it is not the actor's model: `auto` then reflects more readily.
    """
    return nodes_of(Engine((), evaluator, reflector, strategy=strategy))["plan"]


def reflect_node(reflector: ReflectorLike | None = None, *, window: Window | int = 3) -> Node:
    """Explain the failures that are about to be built on."""
    return nodes_of(Engine(reflector=reflector, window=window))["reflect"]


def act_node(actor: Actors, evaluator: EvaluatorLike | None = None) -> Node:
    """Make one move. `evaluator` cuts each reply down to what is judged, such as its code."""
    return nodes_of(Engine(as_actors(actor), evaluator))["act"]


def evaluate_node(evaluator: EvaluatorLike | None) -> Node:
    """Give one draft its verdict."""
    return nodes_of(Engine((), evaluator))["evaluate"]


def remember_node(memory: Memory, reflector: ReflectorLike | None = None) -> Node:
    """Tell the memory how the run went. A `reflector` that is a model writes its lesson."""
    return nodes_of(Engine(reflector=reflector, memory=memory))["remember"]


def after_plan(done: str = END) -> Node:
    """To `done` when the run is over; otherwise to `reflect`, `act` or `evaluate`."""

    async def route(state: ReflexionState) -> str | list[Send]:
        step = plan.after_plan(state)
        return done if step == "done" else _go_to(step, state)

    return Node("after_plan", route)


def after_reflect() -> Node:
    """To `act`, or back to `plan` if reflecting failed or spent the budget."""

    async def route(state: ReflexionState) -> str | list[Send]:
        return _go_to(plan.after_reflect(state), state)

    return Node("after_reflect", route)


def after_act() -> Node:
    """To `evaluate`, once for each draft."""

    async def route(state: ReflexionState) -> str | list[Send]:
        return _go_to("evaluate", state)

    return Node("after_act", route)


def _go_to(step: str, state: ReflexionState) -> str | list[Send]:
    parallel = len(state["agenda"]["moves"]) > 1
    if step == "act" and parallel:
        return [Send("act", job) for job in plan.act_jobs(state)]
    if step == "evaluate" and (parallel or sum(map(is_pending, state["attempts"])) > 1):
        # A move with no draft sends an empty job, so that `plan` waits for the whole round.
        return [Send("evaluate", job) for job in plan.evaluate_jobs(state)] or [Send(step, {})]
    return step
