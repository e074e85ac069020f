"""The few numbers that are kept in memory for each task. Drafts and feedback stay on disk."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple, Self, TypeVar

from reflexion_graph.bench.folder import Folder
from reflexion_graph.bench.records import (
    RESAMPLE,
    ExtraDraw,
    FinishedTask,
    GradedRun,
    LearnedTask,
    LogRecord,
    SkippedTask,
    TaskKey,
)
from reflexion_graph.strategies import Tree
from reflexion_graph.types import Attempt, Verdict

N = TypeVar("N", int, float)

_RANKED_BY = ("passed", "score", "basis", "status", "support", "fingerprint")


class RunSummary(NamedTuple):
    passed: bool
    judged: bool
    passed_visible: bool
    by_trial: tuple[bool, ...]
    """The grade of the attempt that the loop would have returned after each attempt."""
    tokens: int | None
    cost: float | None
    estimated: bool
    seconds: float
    retried: bool
    failed_visible: bool = False

    @classmethod
    def of(cls, graded: GradedRun) -> Self:
        result = graded.result
        mark = graded.marks.get(result.best_id or "")
        trials = range(1, len(result.attempts) + 1)
        tokens, cost = _usage(graded)
        return cls(
            passed=mark is not None and mark.passed is True,
            judged=mark is None or mark.passed is not None,
            passed_visible=result.passed is True,
            by_trial=tuple(_passes(graded, Tree(result.attempts[:n]).best) for n in trials),
            tokens=tokens,
            cost=cost,
            estimated=result.usage.total_tokens is None and not graded.unseen,
            seconds=result.usage.seconds,
            retried=len(result.attempts) > 1,
            failed_visible=result.passed is False,
        )


class DrawTotals(NamedTuple):
    """Where resampling stands after some number of draws."""

    passed: bool
    tokens: int | None
    cost: float | None


@dataclass(slots=True)
class Resampling:
    """One task's independent draws: those of its `resample` run, then any further ones."""

    stages: list[DrawTotals] = field(default_factory=list)
    settled: bool = False
    """Whether resampling would stop here, whatever its budget."""
    failed: list[Attempt] = field(default_factory=list)
    """The draws after which resampling went on, cut down to what ranking needs."""

    def extend(self, graded: GradedRun) -> None:
        if self.settled:
            return
        attempts = graded.result.attempts
        before = self.stages[-1] if self.stages else DrawTotals(False, 0, 0.0)
        new = [_for_ranking(attempt, graded, len(self.stages)) for attempt in attempts]
        passed = before.passed
        for round_ in dict.fromkeys(attempt.round for attempt in attempts) or [0]:
            if drawn := self.failed + [attempt for attempt in new if attempt.round == round_]:
                best = Tree(drawn).best
                gave_up = any(a.gave_up is not None for a in attempts if a.round == round_)
                passed, self.settled = best.output is True, best.verdict.settled or gave_up
                self.failed = self.failed if self.settled else drawn
            later = {attempt.id for attempt in attempts if attempt.round > round_}
            tokens, cost = _usage(graded, without=later)
            tokens, cost = total([before.tokens, tokens]), total([before.cost, cost])
            self.stages.append(DrawTotals(passed, tokens, cost))

    def after(self, draws: int) -> DrawTotals:
        return self.stages[min(draws, len(self.stages)) - 1]


class TaskOutcome(NamedTuple):
    """One sample of one task."""

    runs: dict[str, RunSummary]
    resampling: Resampling
    held_out: bool


class ModelOutcomes:
    """One model's outcomes, grouped by task. A task has one outcome for each sample."""

    def __init__(self, tasks: Iterable[Sequence[TaskOutcome]]) -> None:
        self.tasks = list(tasks)
        self.samples = [outcome for samples in self.tasks for outcome in samples]

    def having(self, strategy: str) -> "ModelOutcomes":
        """Keep the tasks on which a strategy has run. One that was added later may lack some."""
        tasks = ([o for o in samples if strategy in o.runs] for samples in self.tasks)
        return ModelOutcomes(filter(None, tasks))

    def scores(self, value: Callable[[TaskOutcome], float]) -> list[float]:
        return [fmean(map(value, samples)) for samples in self.tasks]

    def mean(self, value: Callable[[TaskOutcome], float | None]) -> float | None:
        """The mean over the tasks, or `None` if any figure is unknown."""
        return mean([mean([value(outcome) for outcome in samples]) for samples in self.tasks])

    def solved(self, strategy: str) -> list[float]:
        return self.scores(lambda outcome: outcome.runs[strategy].passed)

    def tokens(self, strategy: str) -> float | None:
        return self.mean(lambda outcome: outcome.runs[strategy].tokens)

    def depth(self) -> int:
        """The highest limit on draws for which every task's outcome is known."""
        every = [outcome.resampling for outcome in self.samples]
        unsettled = [len(each.stages) for each in every if not each.settled]
        return min(unsettled) if unsettled else max(len(each.stages) for each in every)


class Tally:
    def __init__(self) -> None:
        self.outcomes: dict[TaskKey, TaskOutcome] = {}
        self.skipped: dict[TaskKey, SkippedTask] = {}
        """The latest outage or missing library of each unfinished task."""
        self.learned: set[str] = set()
        """The ids of the tasks that have taught the memory."""
        self.paid_tokens: int | None = 0
        self.paid_cost: float | None = 0.0

    @classmethod
    def of(cls, folder: Folder) -> Self:
        tally = cls()
        for kind in (SkippedTask, LearnedTask, FinishedTask, ExtraDraw):
            for line in folder.read(kind):
                tally.add(line)
        return tally

    def add(self, line: LogRecord) -> None:
        self.paid_tokens = total([self.paid_tokens, line.paid_tokens])
        self.paid_cost = total([self.paid_cost, line.paid_cost])
        outcome = self.outcomes.get(line.key)
        if isinstance(line, FinishedTask):
            runs = {strategy: RunSummary.of(graded) for strategy, graded in line.runs.items()}
            if any(run.unseen for run in line.runs.values()):  # format 2 stored 0 for these
                self.paid_tokens = self.paid_cost = None
            resampling = outcome.resampling if outcome else Resampling()
            if not outcome:
                resampling.extend(line.runs[RESAMPLE])
            self.outcomes[line.key] = TaskOutcome(runs, resampling, line.held_out)
            self.skipped.pop(line.key, None)
        elif isinstance(line, LearnedTask):
            self.learned.add(line.task_id)
            self.skipped.pop(line.key, None)
        elif isinstance(line, ExtraDraw) and outcome:
            outcome.resampling.extend(line.run)
        elif isinstance(line, SkippedTask) and not outcome:
            self.skipped[line.key] = line

    def finished(self, strategies: Collection[str]) -> int:
        return sum(outcome.runs.keys() >= {*strategies} for outcome in self.outcomes.values())

    def of_model(self, model: str) -> ModelOutcomes:
        tasks: dict[str, list[TaskOutcome]] = {}
        for key in sorted(self.outcomes):
            if key[0] == model:
                tasks.setdefault(key[1], []).append(self.outcomes[key])
        return ModelOutcomes(tasks.values())


def total(figures: Sequence[N | None]) -> N | None:
    """The sum, or `None` if any figure is unknown."""
    known = [figure for figure in figures if figure is not None]
    return sum(known) if len(known) == len(figures) else None


def mean(figures: Sequence[float | None]) -> float | None:
    """The mean, or `None` if any figure is unknown."""
    known = [figure for figure in figures if figure is not None]
    return fmean(known) if len(known) == len(figures) else None


def _usage(graded: GradedRun, without: Collection[str] = ()) -> tuple[int | None, float | None]:
    """The tokens and the cost of a run, leaving out the attempts with the given ids."""
    if graded.unseen:
        return None, None
    used = [each for id_, each in graded.spent.items() if id_ not in without]
    return sum(each.tokens for each in used), total([each.cost for each in used])


def _passes(graded: GradedRun, attempt: Attempt) -> bool:
    return graded.marks[attempt.id].passed is True


def _for_ranking(attempt: Attempt, graded: GradedRun, run: int) -> Attempt:
    """Cut an attempt down for ranking. Its output is now its grade, and its id is unique."""
    return Attempt(
        id=f"{run}:{attempt.id}",
        parent=attempt.parent and f"{run}:{attempt.parent}",
        round=attempt.round,
        output=_passes(graded, attempt),
        verdict=Verdict(**{name: getattr(attempt.verdict, name) for name in _RANKED_BY}),
    )
