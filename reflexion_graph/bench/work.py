"""Run one job of a benchmark. A job writes nothing to the folder, so it can run on any machine."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from reflexion_graph._util.redaction import redact
from reflexion_graph.actors.conversation import stored_messages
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
from reflexion_graph.bench.subject import BenchSubject
from reflexion_graph.datasets import Problem, missing_libraries
from reflexion_graph.dual import run_sync
from reflexion_graph.engine.outside import OutsideState
from reflexion_graph.engine.plan import ActJob
from reflexion_graph.engine.state import (
    ReflexionState,
    StepUsage,
    StoredAttempt,
    spends_of,
    stored_move,
)
from reflexion_graph.engine.steps import Engine
from reflexion_graph.errors import ComponentError, Outage
from reflexion_graph.graph.factory import compile_graph
from reflexion_graph.memory.protocol import Frozen
from reflexion_graph.models.meter import metered
from reflexion_graph.nodes import RunSettings
from reflexion_graph.prompts import default_prompts, recording_prompts
from reflexion_graph.sandboxes import Sandbox
from reflexion_graph.strategies import STRATEGIES, Move, Strategy, Tree
from reflexion_graph.types import Attempt, Budget, Result, Spend, total_cost

_DRAW_SEEDS = 10_000
"""A sample's runs have its number as their seed. Each further draw adds this to the seed."""
_GRADED = ("output", "cut_off", "refusal", "invalid", "steps", "metadata", "snapshot")
"""The fields of an attempt that its grade may depend on."""

_Drafts = dict[tuple[bool, float | None, tuple[str, ...], int], ReflexionState]
"""A task's drafts, by whether each is the first, its temperature, its lessons and its number."""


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
    """The task's saved runs. They are reused, and only the other strategies run."""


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
        """Return the line to save, and a digest of each prompt template that the job used."""
        runs = _TaskRuns(self, job)
        with metered("bench", runs.subject.prices) as meter, recording_prompts() as names:
            try:
                line = runs.line()
            except (Outage, ComponentError) as error:
                line = SkippedTask(**runs.key, kind="outage", message=redact(str(error)))
        if not runs.unseen:
            tokens = sum(spend.tokens for spend in meter.spends)
            line = line.replace(paid_tokens=tokens, paid_cost=total_cost(meter.spends))
        templates = {**default_prompts(), **self.prompts}
        return line, {name: digest([templates[name]]) for name in list(names)}


class _SharingEngine(Engine):
    """Writes a draft once, when several strategies would each ask for it.

    That costs less, and strategies then differ only where their moves do. A draft is independent of
    the run that asked for it, so no expected result changes. Each run counts it, as if it had paid.
    """

    def __init__(self, drafts: _Drafts, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._drafts = drafts
        self._asked: Counter[tuple[bool, float | None]] = Counter()
        self._lock = threading.Lock()

    async def act(self, job: ActJob) -> ReflexionState:
        move, brief = job["move"], job["brief"]
        first = move["id"] == "1" and not move["round"]
        # Under these limits, a later draft depends on what its own run has left to spend.
        limited = any(job["terms"].get(limit) for limit in ("tokens", "seconds", "cost"))
        told = brief["previous"] or brief["feedback"] or brief["reflections"]
        if told or "snapshot" in job or (limited and not first):
            return await super().act(job)
        with self._lock:
            self._asked[kind := (first, move["temperature"])] += 1
            key = *kind, tuple(brief["lessons"]), self._asked[kind]
        known = self._drafts.get(key)
        if known and len(known["attempts"]) <= (brief["max_drafts"] if first else 1):
            draft, *revisions = known["attempts"]
            own = StoredAttempt(id=move["id"], round=move["round"], move=stored_move(move))
            wave = job["terms"]["wave"]
            ledger = [entry | {"attempt": move["id"], "wave": wave} for entry in known["ledger"]]
            return ReflexionState(attempts=[draft | own, *revisions], ledger=ledger)
        update = await super().act(job)
        if update["attempts"]:
            self._drafts.setdefault(key, update.copy())
        return update


class _TaskRuns:
    """The runs of one job. Each is graded once it has returned, and no run sees a grade."""

    def __init__(self, runner: TaskRunner, job: BenchJob) -> None:
        self._runner, self._job, self._problem = runner, job, job.problem
        self.subject = runner.subject(job.model)
        self.key: Any = {"model": job.model, "task_id": job.problem.task_id, "sample": job.sample}
        self.unseen = False
        """Whether any run, finished or not, may have made a model call that we did not see."""
        actor = self.subject.actor
        # An episode's environment is made anew for each attempt, so it has no lasting effects.
        self._pure = job.problem.kind == "episode" or not (actor and actor.side_effects)
        self._drafts: _Drafts = {}
        self._grades: dict[str, AttemptGrade] = {}

    def line(self) -> LogRecord:
        job, problem, strategies = self._job, self._problem, self._runner.strategies
        if missing := missing_libraries(problem, sandbox=self._runner.sandbox):
            return SkippedTask(**self.key, kind="missing_library", message=", ".join(missing))
        self._parts = self.subject.parts(problem, self._runner.sandbox, self._runner.oracle)
        for model in self.subject.local_models:
            model.start()  # load it now, so that no strategy's time includes that
        if job.teach is not None:
            strategy = STRATEGIES["auto"] if job.teach == RESAMPLE else strategies[job.teach]
            result = self._run(strategy, job.sample, self.subject.memory, grade=False).result
            return LearnedTask(**self.key, prompt=problem.task.prompt, result=result)
        if job.draw is not None:
            seed = job.sample + job.draw * _DRAW_SEEDS
            return ExtraDraw(**self.key, run=self._run(_one_draw, seed, None))
        done = dict(job.earlier)
        for name, strategy in strategies.items():
            if name not in done:
                memory = Frozen(self.subject.memory) if name.endswith(WITH_LESSONS) else None
                done[name] = self._run(strategy, job.sample, memory)
        return FinishedTask(
            **self.key,
            prompt=problem.task.prompt,
            messages=stored_messages(problem.task.messages),
            kind=problem.kind,
            held_out=self.subject.holds_out(problem),
            runs={name: done[name] for name in strategies},
        )

    def _run(self, strategy: Strategy, seed: int, memory: Any, *, grade: bool = True) -> GradedRun:
        """Run a strategy and grade its attempts. However that ends, the files are then put back."""
        runner, subject = self._runner, self.subject
        engine = _SharingEngine(
            self._drafts if runner.share_first and self._pure else {},
            *self._parts,
            subject.reflector,
            strategy=strategy,
            budget=runner.budget,
            memory=memory,
            prompts=runner.prompts,
            prices=subject.prices,
        )
        state: Any = {}
        try:
            for state in compile_graph(engine, checkpointer=False).stream(  # noqa: B007
                {"task": self._problem.task},
                {"max_concurrency": runner.budget.attempts},
                context=RunSettings(seed=seed),
                stream_mode="values",
                output_keys=["result", "attempts", "ledger", "run", "task"],
            ):
                pass
            result, outside = Result.load(state["result"]), OutsideState.of(engine.evaluator, state)
            marks = {a.id: self._grade(a, outside) for a in result.attempts if grade}
        finally:
            unseen = _has_unseen_calls(state, subject.own_writers)
            self.unseen |= unseen
            if outside := OutsideState.of(engine.evaluator, state):
                run_sync(outside.leave(outside.found))
        if unseen:
            unknown = dict.fromkeys(("input_tokens", "output_tokens", "total_tokens", "cost"))
            result = result.replace(usage=result.usage.replace(**unknown))
        spent = _spent(state["ledger"])
        return GradedRun(result=result, marks=marks, spent=spent, format=FORMAT, unseen=unseen)

    def _grade(self, attempt: Attempt, outside: OutsideState | None) -> AttemptGrade:
        """Equal attempts are graded once, so a flaky check cannot set two strategies apart."""
        same = repr([getattr(attempt, name) for name in _GRADED])
        grader = self.subject.grader
        by_verdict = self._problem.kind == "own" and grader is None
        if by_verdict or not self._pure or same not in self._grades:
            if outside and attempt.snapshot and grader:  # the grader may read the files
                run_sync(outside.leave(attempt.snapshot))
            self._grades[same] = self.subject.grade(self._problem, attempt, self._runner.sandbox)
        return self._grades[same]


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
        if spends := spends_of(entry):
            calls.setdefault(entry.get("attempt", ""), []).extend(spends)
    return {
        id_: AttemptUsage(tokens=sum(s.tokens for s in spends), cost=total_cost(spends))
        for id_, spends in calls.items()
    }


def _one_draw(tree: Tree) -> list[Move]:
    """Make one draft, at the temperature that `resample` reaches by its fifth."""
    return [] if tree else [Move(temperature=1.0)]
