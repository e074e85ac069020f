"""One piece of a benchmark. It touches no file, so that it can run on any machine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from reflexion_graph._util.redaction import redact
from reflexion_graph.bench.records import (
    FORMAT,
    RESAMPLE,
    WITH_LESSONS,
    AttemptGrade,
    AttemptUsage,
    ExtraDraw,
    FinishedTask,
    GradedRun,
    LearnedTask,
    LogRecord,
    SkippedTask,
    digest,
)
from reflexion_graph.bench.sharing import SharingEngine
from reflexion_graph.bench.subject import BenchSubject
from reflexion_graph.datasets import Problem, missing_libraries
from reflexion_graph.dual import run_sync
from reflexion_graph.engine.state import ReflexionState, Run, StepUsage, total_cost
from reflexion_graph.engine.steps import Engine
from reflexion_graph.errors import ComponentError, Outage
from reflexion_graph.graph.factory import compile_graph
from reflexion_graph.memory.protocol import Frozen
from reflexion_graph.models.meter import metered
from reflexion_graph.nodes import RunSettings
from reflexion_graph.prompts import default_prompts, recording_prompts
from reflexion_graph.sandboxes import Sandbox
from reflexion_graph.strategies import STRATEGIES, Move, Strategy, Tree
from reflexion_graph.types import Attempt, Budget, Json, Result, Spend, Task

_DRAW_SEEDS = 10_000
"""A sample's runs have its number as their seed. Each further draw adds this to the seed."""


@dataclass(frozen=True)
class BenchJob:
    """One task for one model. Unless `draw` or `teach` is set, every strategy runs on it."""

    model: str
    problem: Problem
    sample: int
    draw: int | None = None
    """The number of one further draw for resampling."""
    teach: str | None = None
    """The strategy with which this task teaches the memory. `auto` stands in for a baseline."""
    earlier: Mapping[str, GradedRun] = field(default_factory=dict)
    """The task's saved runs, which are not made again."""


@dataclass
class TaskRunner:
    """Runs jobs. Only the factories of its models are pickled, so no key leaves its machine."""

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

    def __call__(self, job: BenchJob) -> tuple[LogRecord, dict[str, str]]:
        """The line to save, and a digest of each prompt template that the job used."""
        subject = self.subject(job.model)
        kind: type[LogRecord]
        unseen: list[bool] = []
        with metered("bench", subject.prices) as meter, recording_prompts() as names:
            try:
                kind, fields = self._do(job, subject, unseen)
            except (Outage, ComponentError) as error:
                kind, fields = SkippedTask, {"kind": "outage", "message": redact(str(error))}
        line = kind(
            model=job.model,
            task_id=job.problem.task_id,
            sample=job.sample,
            paid_tokens=None if any(unseen) else sum(spend.tokens for spend in meter.spends),
            paid_cost=None if any(unseen) else total_cost(meter.spends),
            **fields,
        )
        templates = {**default_prompts(), **self.prompts}
        return line, {name: digest([templates[name]]) for name in list(names)}

    def _do(
        self, job: BenchJob, subject: BenchSubject, unseen: list[bool]
    ) -> tuple[type[LogRecord], Json]:
        """For each run that it makes, `unseen` is told whether the run's tokens are unknown."""
        problem = job.problem
        if missing := missing_libraries(problem, sandbox=self.sandbox):
            return SkippedTask, {"kind": "missing_library", "message": ", ".join(missing)}
        for model in subject.local_models:
            model.start()  # now, so that no strategy's time pays for loading it
        runs = _Runs(self, subject, problem, unseen)
        if job.teach is not None:
            strategy = STRATEGIES["auto"] if job.teach == RESAMPLE else self.strategies[job.teach]
            state = runs.run(strategy, job.sample, subject.memory)
            runs.reset(state)
            return LearnedTask, {
                "prompt": problem.task.prompt,
                "result": Result.load(state["result"]),
            }
        if job.draw is not None:
            seed = job.sample + job.draw * _DRAW_SEEDS
            return ExtraDraw, {"run": runs.graded(runs.run(_one_draw, seed))}
        if done := dict(job.earlier):
            runs.continue_from(done[RESAMPLE])
        for name, strategy in self.strategies.items():
            if name not in done:
                memory = Frozen(subject.memory) if name.endswith(WITH_LESSONS) else None
                done[name] = runs.graded(runs.run(strategy, job.sample, memory))
        return FinishedTask, {
            "prompt": problem.task.prompt,
            "kind": problem.kind,
            "held_out": subject.holds_out(problem),
            "runs": {name: done[name] for name in self.strategies},
        }


class _Runs:
    """The runs of one task. Each is graded once it has returned, and no run sees a grade."""

    def __init__(
        self, runner: TaskRunner, subject: BenchSubject, problem: Problem, unseen: list[bool]
    ) -> None:
        self._runner, self._subject, self._problem = runner, subject, problem
        self._unseen = unseen
        actors, evaluator = subject.parts(problem, runner.sandbox, runner.oracle)
        # An episode acts on an environment that is made anew for each attempt.
        self._pure = problem.kind == "episode" or not any(actor.side_effects for actor in actors)
        self._engine = (SharingEngine if runner.share_first and self._pure else Engine)(
            actors,
            evaluator,
            subject.reflector,
            budget=runner.budget,
            prompts=runner.prompts,
            prices=subject.prices,
        )
        self._graphs: dict[bool, Any] = {}
        self._grades: dict[str, AttemptGrade] = {}

    def continue_from(self, resampled: GradedRun) -> None:
        if isinstance(self._engine, SharingEngine):
            self._engine.take_drafts(resampled)
            for attempt in resampled.result.attempts:
                self._grades[_identity(attempt)] = resampled.marks[attempt.id]

    def run(self, strategy: Strategy, seed: int, memory: Any = None) -> ReflexionState:
        engine, remembers = self._engine, memory is not None
        engine.strategy, engine.memory = strategy, memory
        if isinstance(engine, SharingEngine):
            engine.new_run()
        if remembers not in self._graphs:
            self._graphs[remembers] = compile_graph(engine, checkpointer=False)
        state = ReflexionState()
        try:
            for state in self._graphs[remembers].stream(  # noqa: B007
                {"task": self._problem.task},
                {"max_concurrency": self._runner.budget.attempts},
                context=RunSettings(seed=seed),
                stream_mode="values",
                output_keys=["result", "attempts", "ledger", "run", "task"],
            ):
                pass
        except BaseException:
            self.reset(state)
            raise
        finally:
            self._unseen.append(_has_unseen_calls(state, self._subject.own_writers))
        return state

    def graded(self, state: ReflexionState) -> GradedRun:
        result = Result.load(state["result"])
        try:
            marks = {attempt.id: self._grade(state, attempt) for attempt in result.attempts}
        finally:
            self.reset(state)
        if unseen := self._unseen[-1]:
            unknown = dict.fromkeys(("input_tokens", "output_tokens", "total_tokens", "cost"))
            result = result.replace(usage=result.usage.replace(**unknown))
        spent = _spent(state["ledger"])
        return GradedRun(result=result, marks=marks, spent=spent, format=FORMAT, unseen=unseen)

    def reset(self, state: ReflexionState) -> None:
        """Put the files back as the run found them, for the next run and for their owner."""
        if "run" in state and (found := Run.of(state).snapshot) is not None:
            self._restore(state, found)

    def _restore(self, state: ReflexionState, snapshot: str) -> None:
        evaluator, task = self._engine.evaluator, Task.load(state["task"])
        try:
            run_sync(evaluator.restore(task, snapshot))
        finally:
            run_sync(evaluator.release(task))

    def _grade(self, state: ReflexionState, attempt: Attempt) -> AttemptGrade:
        """Equal attempts are graded once, so a flaky check cannot set two strategies apart."""
        same = _identity(attempt)
        by_verdict = self._problem.kind == "own" and self._subject.grader is None
        if by_verdict or not self._pure or same not in self._grades:
            if attempt.snapshot is not None and self._subject.grader:
                self._restore(state, attempt.snapshot)
            self._grades[same] = self._subject.grade(self._problem, attempt, self._runner.sandbox)
        return self._grades[same]


def _identity(a: Attempt) -> str:
    return repr((a.output, a.cut_off, a.refusal, a.invalid, a.steps, a.metadata, a.snapshot))


def _has_unseen_calls(state: ReflexionState, roles: set[str]) -> bool:
    """Whether a step in one of these roles did its work without a model call that we saw.

    A step that met an outage has no call either, but it wrote nothing and is not counted.
    """
    attempts = state.get("attempts", [])
    wrote = {("actor", each["id"]) for each in attempts}
    wrote |= {("reflector", each["id"]) for each in attempts if each.get("reflection")}
    timed_out = (state.get("result") or {}).get("stop_reason") == "seconds"
    return any(
        timed_out or (step["role"], step.get("attempt")) in wrote
        for step in state.get("ledger", [])
        if step["role"] in roles and not step.get("spends")
    )


def _spent(ledger: list[StepUsage]) -> dict[str, AttemptUsage]:
    """The usage of each attempt. A call with no count, as after a timeout, is estimated."""
    calls: dict[str, list[Spend]] = {}
    for entry in ledger:
        for spend in entry.get("spends", []):
            calls.setdefault(entry.get("attempt", ""), []).append(Spend(**spend))
    return {
        id_: AttemptUsage(tokens=sum(s.tokens for s in spends), cost=total_cost(spends))
        for id_, spends in calls.items()
    }


def _one_draw(tree: Tree) -> list[Move]:
    """Make one draft, at the temperature that `resample` reaches by its fifth."""
    return [] if tree else [Move(temperature=1.0)]
