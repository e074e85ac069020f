"""`batch`: the loop on each task of a file, with one row of results for each."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import JsonValue

from reflexion_graph._util.ray_cluster import on_ray
from reflexion_graph._util.records import Record
from reflexion_graph._util.redaction import redact
from reflexion_graph.bench.benchmark import RAY_CPUS, Tasks, check_limits, problems_of
from reflexion_graph.bench.folder import BATCH_RUNS, Folder
from reflexion_graph.bench.records import BatchRun, digest, has_unseen_drafts
from reflexion_graph.bench.results import Stop
from reflexion_graph.bench.schedule import Progress, cap_hit, run_jobs
from reflexion_graph.bench.subject import BenchSubject, SubjectFactory
from reflexion_graph.bench.tally import total
from reflexion_graph.components.calling import EvaluatorLike
from reflexion_graph.datasets import Problem
from reflexion_graph.engine.state import stored_conversation
from reflexion_graph.engine.steps import ActorLike, Engine, Prices
from reflexion_graph.errors import InputError, ReflexionError, suggests_options
from reflexion_graph.files.errors import StrPath
from reflexion_graph.files.writing import check_output, write_atomic
from reflexion_graph.graph.factory import compile_graph
from reflexion_graph.models.meter import metered
from reflexion_graph.reflection.reflector import ReflectorLike, feedback_of
from reflexion_graph.sandboxes import Sandbox
from reflexion_graph.strategies import Strategy
from reflexion_graph.types import Budget, Json, Price, Result, Verdict, total_cost

Outcome = Literal["passed", "unchecked", "failed", "gave_up", "error", "not_run"]


class BatchRow(Record):
    """How one task ended."""

    task_id: str
    outcome: Outcome = "not_run"
    passed: bool | None = None
    output: JsonValue = None
    """The answer, unless it has failed its check. It is then under `rejected`."""
    rejected: JsonValue = None
    why: str = ""
    """The feedback on the rejected answer, the reason for giving up, or the error."""
    attempts: int = 0
    tokens: int | None = 0
    cost: float | None = 0.0

    @classmethod
    def of(cls, run: BatchRun) -> Self:
        row = cls(task_id=run.task_id, tokens=run.paid_tokens, cost=run.paid_cost)
        row = row.replace(attempts=len(run.result.attempts) if run.result else 0)
        if (result := run.result) is None or run.error is not None:
            return row.replace(outcome="error", why=run.error)
        row = row.replace(passed=result.passed)
        if result.best and result.best.verdict.settled:
            return row.replace(
                outcome="passed" if row.passed else "unchecked", output=result.output
            )
        if reasons := [each.gave_up for each in result.attempts if each.gave_up is not None]:
            return row.replace(outcome="gave_up", why=reasons[-1])
        verdict = result.best.verdict if result.best else Verdict()
        why = feedback_of(verdict.stages[-1] if verdict.stages else verdict)
        why = why if verdict.checked or verdict.feedback else f"Stopped by: {result.stop_reason}."
        return row.replace(outcome="failed", rejected=result.output, why=why)


class BatchResults(Record):
    rows: list[BatchRow]
    """One for each task, in the order given."""
    stopped: Stop | None = None
    """Why the batch ended before every task had run."""

    @property
    def counts(self) -> dict[str, int]:
        return dict(Counter(row.outcome for row in self.rows).most_common())


@suggests_options
def batch(
    tasks: Tasks,
    actor: ActorLike,
    evaluator: EvaluatorLike | None = None,
    reflector: ReflectorLike | None = None,
    *,
    out: StrPath,
    resume: bool = False,
    strategy: str | Strategy = "auto",
    budget: Budget | None = None,
    prompts: Mapping[str, str] | None = None,
    prices: Prices | None = None,
    give_up: bool = False,
    sandbox: Sandbox | None = None,
    concurrency: int = 16,
    max_cost: float | None = None,
    ray: str | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> BatchResults:
    """Solve each task, and write `results.jsonl` in `out`. One task's error does not stop the rest.

    The other arguments are those of `create_reflexion` and of `bench`.

    Args:
        tasks: A file of tasks, or a list of dicts or prompts.
        out: The folder in which each run is saved as it ends.
        resume: Go on with the folder's batch. Only tasks that are new or have changed, or that
            ended in an error, are run.
    """
    check_limits(max_cost, concurrency=concurrency)
    priced = {name: Price.load(price) for name, price in (prices or {}).items()}
    own = partial(BenchSubject, actor, reflector, priced, evaluator, None, None)
    options = {"strategy": strategy, "budget": budget, "prompts": prompts, "give_up": give_up}
    work = _Solver(actor if isinstance(actor, SubjectFactory) else own, sandbox, options)
    _, problems = problems_of(tasks, work.subject, own=True)
    work.engine(problems[0])  # A bad setting is refused before anything is written.
    concurrency = work.subject.concurrency(concurrency, ray)
    folder, tally = Folder(out), _Tally(problems)

    def save(run: BatchRun) -> bool:
        folder.append(run)
        tally.add(run)
        if progress:
            progress(tally.progress)
        return run.error is not None

    def over_cap(running: int) -> Stop | None:
        return cap_hit(max_cost, tally.progress.paid_cost, tally.progress.finished, running)

    with ExitStack() as stack:
        do = work if ray is None else stack.enter_context(on_ray(ray, work, cpus=RAY_CPUS)).call
        stack.enter_context(folder.locked(BATCH_RUNS))
        for run in folder.read(BatchRun):
            tally.add(run)
        if tally.progress.finished and not resume:
            raise InputError(f"{out} holds a batch. Add --resume (resume=True), or name another.")
        check_output(table := folder.path / "results.jsonl", "batch's results", _holds_rows)
        folder.repair(BatchRun)
        try:
            stopped = run_jobs(tally.unfinished(), do, save, concurrency, over_cap)
        finally:
            write_atomic(table, "".join(json.dumps(r.dump()) + "\n" for r in tally.rows.values()))
    return BatchResults(rows=list(tally.rows.values()), stopped=stopped)


@dataclass
class _Solver:
    """Runs one task. Only the factory of its parts is pickled, so no key leaves its machine."""

    factory: Callable[[], BenchSubject]
    sandbox: Sandbox | None
    options: Json

    def __reduce__(self) -> tuple[Any, ...]:
        return _Solver, (self.factory, self.sandbox, self.options)

    @cached_property
    def subject(self) -> BenchSubject:
        return self.factory()

    def engine(self, problem: Problem) -> Engine:
        parts = self.subject.parts(problem, self.sandbox, oracle=False)
        return Engine(*parts, self.subject.reflector, prices=self.subject.prices, **self.options)

    def __call__(self, problem: Problem) -> BatchRun:
        run = BatchRun(model=self.subject.name, task_id=problem.task_id, task=_stored(problem))
        with metered("batch", self.subject.prices) as meter:
            try:
                graph = compile_graph(self.engine(problem), checkpointer=False)
                result = graph.invoke({"task": problem.task})["result"]
            except ReflexionError as error:
                run, result = run.replace(error=redact(str(error))), error.result
        run = run.replace(result=result and Result.load(result))
        if run.result and has_unseen_drafts(run.result):
            return run
        tokens = sum(spend.tokens for spend in meter.spends)
        return run.replace(paid_tokens=tokens, paid_cost=total_cost(meter.spends))


class _Tally:
    """Each task's latest row, and all that has been paid. The runs themselves stay on disk."""

    def __init__(self, problems: list[Problem]) -> None:
        self._problems = {problem.task_id: problem for problem in problems}
        self.rows = {task_id: BatchRow(task_id=task_id) for task_id in self._problems}
        self._ids: dict[str, list[str]] = {}
        for problem in problems:
            self._ids.setdefault(_content(_stored(problem)), []).append(problem.task_id)
        self._counts = Counter[str](not_run=len(self.rows))
        self.progress = Progress(0, len(self.rows), 0, 0, 0, 0.0)

    def add(self, run: BatchRun) -> None:
        # A task with no id of its own is numbered by its place, which may have changed.
        ids = self._ids.get(_content(run.task), [])
        if (id_ := ids[0] if len(ids) == 1 else run.task_id) in ids:
            self._counts[self.rows[id_].outcome] -= 1
            row = self.rows[id_] = BatchRow.of(run).replace(task_id=id_)
            self._counts[row.outcome] += 1
        self.progress = replace(
            self.progress,
            finished=len(self.rows) - self._counts["not_run"] - self._counts["error"],
            outages=self._counts["error"],
            paid_tokens=total([self.progress.paid_tokens, run.paid_tokens]),
            paid_cost=total([self.progress.paid_cost, run.paid_cost]),
        )

    def unfinished(self) -> Iterator[Problem]:
        """Untried tasks go first, so that tasks that always end in an error cannot block them."""
        kinds, rows = ("not_run", "error"), self.rows.values()
        return iter(
            [self._problems[r.task_id] for kind in kinds for r in rows if r.outcome == kind]
        )


def _stored(problem: Problem) -> Json:
    return problem.task.compact() | stored_conversation(problem.task)


def _content(task: Json) -> str:
    return digest([task | {"task_id": None}])


def _holds_rows(file: Path) -> bool:
    with file.open("rb") as lines:
        return all(BatchRow.load(json.loads(line)) for line in lines)
