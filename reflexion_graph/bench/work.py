"""One piece of a benchmark. It touches no file, so that it can run on any machine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from langchain_core.language_models import BaseChatModel

from reflexion_graph.bench.records import (
    AttemptGrade,
    AttemptUsage,
    ExtraDraw,
    FinishedTask,
    GradedRun,
    LogRecord,
    SkippedTask,
)
from reflexion_graph.components import Actor
from reflexion_graph.datasets import Problem, grade, loop_parts, missing_libraries
from reflexion_graph.engine.plan import ActJob
from reflexion_graph.engine.state import ReflexionState, StepUsage, total_cost
from reflexion_graph.engine.steps import Engine, as_actors
from reflexion_graph.errors import ComponentError, Outage
from reflexion_graph.graph import compile_graph
from reflexion_graph.models.keys import redact
from reflexion_graph.models.meter import metered
from reflexion_graph.nodes import RunSettings
from reflexion_graph.sandboxes import Sandbox
from reflexion_graph.strategies import Move, Strategy, Tree
from reflexion_graph.types import Budget, Json, Price, Result, Spend

_DRAW_SEEDS = 10_000
"""A sample's runs have its number as their seed. Its further draws step on from there by this."""


@dataclass(frozen=True)
class BenchSubject:
    """One model, as it takes part."""

    model: BaseChatModel
    actor: Actor | None = None
    """Writes the drafts in the model's place, as `ReflexiCoder` does."""
    reflector: BaseChatModel | None = None
    prices: Mapping[str, Price] = field(default_factory=dict)

    @property
    def local_models(self) -> list[Any]:
        return [model for model in (self.model, self.reflector) if hasattr(model, "start")]


@dataclass(frozen=True)
class BenchJob:
    model: str
    problem: Problem
    sample: int
    draw: int | None = None
    """The number of one further draw for resampling. `None` runs every strategy."""


@dataclass
class TaskRunner:
    """Pickled, it holds only the factories for its models, so keys stay on their own machine."""

    factories: Mapping[str, Callable[[], BenchSubject]]
    strategies: Mapping[str, Strategy]
    budget: Budget
    share_first: bool
    oracle: bool
    prompts: Mapping[str, str]
    sandbox: Sandbox | None
    _subjects: dict[str, BenchSubject] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_subjects": {}}

    def subject(self, model: str) -> BenchSubject:
        if model not in self._subjects:
            self._subjects[model] = self.factories[model]()
        return self._subjects[model]

    def __call__(self, job: BenchJob) -> LogRecord:
        subject = self.subject(job.model)
        kind: type[LogRecord]
        with metered("bench", subject.prices) as meter:
            try:
                kind, fields = self._do(job, subject)
            except (Outage, ComponentError) as error:
                kind, fields = SkippedTask, {"kind": "outage", "message": redact(str(error))}
        return kind(
            model=job.model,
            task_id=job.problem.task_id,
            sample=job.sample,
            paid_tokens=sum(spend.tokens for spend in meter.spends),
            paid_cost=total_cost(meter.spends),
            **fields,
        )

    def _do(self, job: BenchJob, subject: BenchSubject) -> tuple[type[LogRecord], Json]:
        problem = job.problem
        if missing := missing_libraries(problem, sandbox=self.sandbox):
            return SkippedTask, {"kind": "missing_library", "message": ", ".join(missing)}
        for model in subject.local_models:
            model.start()  # now, so that no strategy's time pays for loading it
        parts = loop_parts(problem, subject.model, sandbox=self.sandbox, oracle=self.oracle)
        engine = (_SharedFirstDraft if self.share_first else Engine)(
            as_actors(subject.actor or parts.actor),
            parts.evaluator,
            subject.reflector or subject.model,
            budget=self.budget,
            prompts=self.prompts,
            prices=subject.prices,
        )
        graph = compile_graph(engine, checkpointer=False)

        def run(strategy: Strategy, seed: int) -> ReflexionState:
            engine.strategy = strategy
            state = graph.invoke(
                {"task": problem.task},
                {"max_concurrency": self.budget.attempts},
                context=RunSettings(seed=seed),
                output_keys=["result", "ledger"],
            )
            return cast(ReflexionState, state)

        graded = self._grader(problem)
        if job.draw is not None:
            return ExtraDraw, {"run": graded(run(_one_draw, job.sample + job.draw * _DRAW_SEEDS))}
        # Every graph has returned before the first hidden check runs.
        states = {name: run(strategy, job.sample) for name, strategy in self.strategies.items()}
        return FinishedTask, {
            "prompt": problem.task.prompt,
            "kind": problem.kind,
            "held_out": problem.held_out,
            "runs": {name: graded(state) for name, state in states.items()},
        }

    def _grader(self, problem: Problem) -> Callable[[ReflexionState], GradedRun]:
        """Equal attempts are graded once, so a flaky check cannot set two strategies apart."""
        known: dict[str, AttemptGrade] = {}

        def graded(state: ReflexionState) -> GradedRun:
            result, marks = Result.load(state["result"]), {}
            for attempt in result.attempts:
                if attempt.refusal is not None:
                    marks[attempt.id] = AttemptGrade(passed=False, status="refused")
                    continue
                same = repr((attempt.output, attempt.cut_off, attempt.steps, attempt.metadata))
                if same not in known:
                    found = grade(problem, attempt, sandbox=self.sandbox)
                    known[same] = AttemptGrade(passed=found.passed, status=found.status)
                marks[attempt.id] = known[same]
            return GradedRun(result=result, marks=marks, spent=_spent(state["ledger"]))

        return graded


def _spent(ledger: list[StepUsage]) -> dict[str, AttemptUsage]:
    """One request that timed out must not leave a whole benchmark's tokens unknown."""
    calls: dict[str, list[Spend]] = {}
    for entry in ledger:
        for spend in entry.get("spends", []):
            calls.setdefault(entry.get("attempt", ""), []).append(Spend(**spend))
    return {
        id_: AttemptUsage(tokens=sum(s.tokens for s in spends), cost=total_cost(spends))
        for id_, spends in calls.items()
    }


class _SharedFirstDraft(Engine):
    """Writes one task's first draft once. Every run gets that draft, and counts what it cost."""

    _first: ReflexionState | None = None

    async def act(self, job: ActJob) -> ReflexionState:
        move = job["move"]
        if move["id"] != "1" or move["round"] or move["temperature"]:
            return await super().act(job)
        if self._first and len(self._first["attempts"]) <= job["brief"]["max_drafts"]:
            return self._first.copy()
        update = await super().act(job)
        if update["attempts"] and not self._first:
            self._first = update.copy()
        return update


def _one_draw(tree: Tree) -> list[Move]:
    """At the temperature that `resample` has reached by its fifth draft."""
    return [] if tree else [Move(temperature=1.0)]
