"""The engine's steps as LangGraph nodes and edges, for wiring a graph of your own.

The nodes of one graph share what each was given, so together they behave as `create_reflexion`
does. The edges expect nodes named `plan`, `reflect`, `act` and `evaluate`.
"""

import functools
from collections.abc import Callable, Coroutine, Mapping
from typing import Annotated, Any, Self, cast

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import END
from langgraph.runtime import get_runtime
from langgraph.types import Send
from pydantic import (
    BaseModel,
    Field,
    PositiveInt,
    PrivateAttr,
    WithJsonSchema,
    create_model,
    model_validator,
)
from typing_extensions import TypedDict

from reflexion_graph import dual
from reflexion_graph._compat.graphs import running_nodes
from reflexion_graph._util.records import Record
from reflexion_graph.components.calling import EvaluatorLike, first_step
from reflexion_graph.engine import plan
from reflexion_graph.engine.remembering import recall, remember
from reflexion_graph.engine.state import (
    ReflexionState,
    Run,
    is_pending,
    result_of,
    stored_conversation,
)
from reflexion_graph.engine.steps import Actors, Engine, Prices, as_actors
from reflexion_graph.errors import InputError
from reflexion_graph.memory.protocol import Memory, run_user
from reflexion_graph.prompts import check_prompts, default_prompts
from reflexion_graph.reflection.reflector import ReflectorLike, Window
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
    _given: Json = PrivateAttr(default_factory=dict)
    """The values as they came, for a wrapped agent whose own context has some of these keys."""

    @model_validator(mode="wrap")
    @classmethod
    def _keep_given(cls, value: Any, handler: Callable[[Any], Self]) -> Self:
        settings = handler(value)
        if isinstance(value, dict):
            settings._given = value
        return settings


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


def settings_schema(engine: Engine) -> type[RunSettings]:
    """`RunSettings` with Studio's prompt editors, and the keys of a wrapped agent's context."""
    texts = {**default_prompts(), **engine.defaults.prompts}
    fields: dict[str, Any] = {}
    for field, (name, node) in _PROMPT_EDITORS.items():
        editor: Json = {"langgraph_type": "prompt", "langgraph_nodes": [node]}
        fields[field] = str, Field(texts[name], json_schema_extra=editor)
    keys = {key for actor in engine.actors for key in actor.context_keys}
    fields |= dict.fromkeys(sorted(keys - RunSettings.model_fields.keys()), (Any, None))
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
        task = Task.load(state["task"])
        new = await engine.prepare(task, with_run_settings(engine.defaults))
        # The thread may hold an earlier run, to which the reducers would add.
        return {
            **new,
            "task": cast(Json, new["task"]) | stored_conversation(task),
            "attempts": {"__overwrite__": new["attempts"]},
            "ledger": {"__overwrite__": new["ledger"]},
        }

    async def act(given: Any) -> ReflexionState:
        return await engine.act(plan.act_jobs(given)[0] if "agenda" in given else given)

    async def evaluate(given: Any) -> ReflexionState:
        alone = "agenda" in given
        jobs = plan.evaluate_jobs(given) if alone else [given]
        return await engine.evaluate(jobs[0], alone=alone) if any(jobs) else {}

    steps: dict[str, Callable[[Any], Coroutine[Any, Any, Any]]] = {
        "recall": functools.partial(recall, engine),
        "plan": engine.plan,
        "reflect": engine.reflect,
        "act": act,
        "evaluate": evaluate,
        "remember": functools.partial(remember, engine),
    }

    async def run(name: str, given: Any) -> Any:
        async with engine.leaving_best(lambda: given):
            return await steps[name](given)

    later = {name: Node(name, functools.partial(run, name)) for name in steps}
    return {"prepare": Node("prepare", prepare), **later}


class _WiredNode(Node):
    """A node from a factory. Its engine also has what was given to the graph's other such nodes."""

    def __init__(self, name: str, **given: Any) -> None:
        super().__init__(name, self._run)
        self._given = {key: value for key, value in given.items() if value is not None}
        # Built now, so that a bad setting is refused when the graph is.
        self._built = [self], nodes_of(Engine(**self._given))[name]

    async def _run(self, state: Any) -> Any:
        wired = [node for node in map(first_step, running_nodes()) if isinstance(node, _WiredNode)]
        known, node = self._built
        if known != wired:
            # If arguments differ, this node's own wins, and then that of `evaluate` or `reflect`.
            ordered = sorted(wired, key=lambda other: other.name in ("evaluate", "reflect"))
            given = {key: value for each in [*ordered, self] for key, value in each._given.items()}
            node = nodes_of(Engine(**given))[str(self.name)]
            self._built = wired, node
        update = await node.body(state)
        if self.name == "prepare":  # The graph may have a memory node that a wrapper hides.
            update["run"] = Run.load(update["run"]).replace(user_id=run_user()).compact()
        return update


def prepare_node(
    evaluator: EvaluatorLike | None,
    *,
    budget: Budget | None = None,
    prompts: Mapping[str, str] | None = None,
    prices: Prices | None = None,
    memory: Memory | None = None,
) -> Node:
    """Check the task, settle the settings and start clean."""
    return _WiredNode(
        "prepare", evaluator=evaluator, budget=budget, prompts=prompts, prices=prices, memory=memory
    )


def recall_node(memory: Memory) -> Node:
    """Fetch lessons for the task."""
    return _WiredNode("recall", memory=memory)


def plan_node(
    strategy: str | Strategy = "auto",
    evaluator: EvaluatorLike | None = None,
    reflector: ReflectorLike | None = None,
) -> Node:
    """Ask the strategy, clip its moves to the budget, and decide whether the run is over."""
    return _WiredNode("plan", strategy=strategy, evaluator=evaluator, reflector=reflector)


def reflect_node(reflector: ReflectorLike | None = None, *, window: Window | int = 3) -> Node:
    """Explain the failures that are about to be built on. By default, the actor's model does."""
    return _WiredNode("reflect", reflector=reflector, window=window)


def act_node(actor: Actors, evaluator: EvaluatorLike | None = None) -> Node:
    """Make one move."""
    return _WiredNode("act", actors=as_actors(actor), evaluator=evaluator)


def evaluate_node(evaluator: EvaluatorLike | None) -> Node:
    """Give one draft its verdict."""
    return _WiredNode("evaluate", evaluator=evaluator)


def remember_node(memory: Memory, reflector: ReflectorLike | None = None) -> Node:
    """Tell the memory how the run went. A reflector that is a model writes its lesson."""
    return _WiredNode("remember", memory=memory, reflector=reflector)


def after_plan(done: str = END) -> Node:
    """To `done` when the run is over; otherwise to `reflect`, `act` or `evaluate`."""
    return _edge("after_plan", plan.after_plan, done)


def after_reflect() -> Node:
    """To `act`, or back to `plan` if reflecting failed or spent the budget."""
    return _edge("after_reflect", plan.after_reflect)


def after_act() -> Node:
    """To `evaluate`, once for each draft."""
    return _edge("after_act", lambda state: "evaluate")


def _edge(name: str, next_step: Callable[[ReflexionState], str], done: str = END) -> Node:
    async def route(state: ReflexionState) -> str | list[Send]:
        step, parallel = next_step(state), len(state["agenda"]["moves"]) > 1
        if step == "act" and parallel:
            return [Send(step, job) for job in plan.act_jobs(state)]
        if step == "evaluate" and (parallel or sum(map(is_pending, state["attempts"])) > 1):
            # A move with no draft sends an empty job, so that `plan` waits for the whole round.
            return [Send(step, job) for job in plan.evaluate_jobs(state)] or [Send(step, {})]
        return done if step == "done" else step

    return Node(name, route)
