"""Run a benchmark's jobs within its spending cap, and save each one as it ends."""

import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from reflexion_graph.bench.folder import Folder
from reflexion_graph.bench.records import ExtraDraw, FinishedTask, LogRecord, Settings, SkippedTask
from reflexion_graph.bench.results import Stop, wanted_draws
from reflexion_graph.bench.tally import Tally
from reflexion_graph.bench.work import BenchJob
from reflexion_graph.datasets import Problem
from reflexion_graph.dual import deferred

_OUTAGES = 5
"""After this many outages in a row, the service counts as down and the run stops."""


@dataclass(frozen=True)
class Progress:
    finished: int
    planned: int
    draws: int
    """Further draws for resampling, in this run."""
    outages: int
    paid_tokens: int | None
    paid_cost: float | None


@dataclass
class Schedule:
    """Only the calling thread writes, so a job that is run twice is still saved once."""

    folder: Folder
    settings: Settings
    work: Callable[[BenchJob], tuple[LogRecord, dict[str, str]]]
    concurrency: int
    max_cost: float | None
    progress: Callable[[Progress], None] | None

    def __post_init__(self) -> None:
        self.tally = Tally.of(self.folder)
        self._draws = self._outages = 0
        self._finished = self.tally.finished(self.settings.strategies)
        self._resumed_unseen = self.tally.paid_tokens is None

    def run(self, problems: Sequence[Problem]) -> Stop | None:
        """Teach the memory, run every unfinished task, then make the draws for resampling."""
        settings = self.settings
        by_id = {problem.task_id: problem for problem in problems[settings.learn :]}
        self._report()
        lessons = (
            BenchJob(model, problem, 0, teach=settings.main)
            for model in settings.models
            for problem in problems[: settings.learn]
            if problem.task_id not in self.tally.learned
        )
        # Nothing is measured before the memory is complete.
        if (stop := self._run(lessons)) or self._outages:
            return stop or "outage"
        if stop := self._run(self._unfinished(by_id)):
            return stop
        while wanted := wanted_draws(self.tally, settings):
            before = self._outages
            jobs = (BenchJob(model, by_id[task], n, draw) for (model, task, n), draw in wanted)
            if (stop := self._run(jobs)) or self._outages > before:
                return stop or "outage"
            if wanted == wanted_draws(self.tally, settings):
                break  # no draw was saved: a library is now missing
        return "outage" if self._outages else None

    def _unfinished(self, problems: Mapping[str, Problem]) -> Iterator[BenchJob]:
        settings = self.settings
        keys = [
            (model, task_id, sample)
            for sample in range(settings.samples)
            for task_id in problems
            for model in settings.models
        ]
        # Untried tasks go first, so that tasks that always hit an outage cannot block them.
        keys.sort(key=lambda key: key in self.tally.skipped)
        for line in self.folder.tasks():
            if line.runs.keys() != settings.strategies.keys():
                yield BenchJob(line.model, problems[line.task_id], line.sample, earlier=line.runs)
        for model, task_id, sample in keys:
            if (model, task_id, sample) not in self.tally.outcomes:
                yield BenchJob(model, problems[task_id], sample)

    def _run(self, jobs: Iterator[BenchJob]) -> Stop | None:
        """Run jobs on daemon threads. A thread pool would delay Ctrl-C until its tasks end."""
        ended: queue.SimpleQueue[Future[tuple[LogRecord, dict[str, str]]]] = queue.SimpleQueue()
        job = next(jobs, None)
        running = in_a_row = 0
        failure: BaseException | None = None
        while True:
            stop: Stop | None = "outage" if in_a_row >= _OUTAGES else None
            while job and running < self.concurrency and not (stop or failure):
                if stop := self._cap_hit(running):
                    break
                outcome, do = deferred(partial(self.work, job))
                outcome.add_done_callback(ended.put)
                if self.concurrency == 1:  # stay on this thread, for objects that are tied to it
                    do()
                else:
                    threading.Thread(target=do, daemon=True).start()
                job, running = next(jobs, None), running + 1
            if not running:
                if failure:
                    raise failure
                return stop
            done = ended.get()
            running -= 1
            if error := done.exception():
                failure = failure or error  # wait for the running jobs, which are paid for
                continue
            line, prompts = done.result()
            if not isinstance(line, SkippedTask):
                in_a_row = 0
                self.folder.add_used_prompts(prompts)
            elif line.kind == "outage":
                in_a_row += 1
                self._outages += 1
            self._save(line)

    def _cap_hit(self, running: int) -> Stop | None:
        """Name the limit that forbids another job, if it and each running job cost the mean."""
        budget = self.settings.budget
        # This stops a folder only once, because the user cannot take the limit out of its budget.
        newly_unseen = self.tally.paid_tokens is None and not self._resumed_unseen
        if newly_unseen and (budget.tokens or budget.cost):
            return "tokens_unknown"
        paid, finished = self.tally.paid_cost, len(self.tally.outcomes) + len(self.tally.learned)
        if self.max_cost is None:
            return None
        if paid is None:
            return "cost_unknown"
        if not finished:  # there is no mean yet, so the first task runs alone
            return "max_cost" if running or paid >= self.max_cost else None
        return (
            "max_cost" if paid + (running + 1) * paid / finished > self.max_cost + 1e-12 else None
        )

    def _save(self, line: LogRecord) -> None:
        self.folder.append(line)
        self._finished += isinstance(line, FinishedTask)
        self.tally.add(line)
        self._draws += isinstance(line, ExtraDraw)
        self._report()

    def _report(self) -> None:
        if self.progress:
            now = Progress(
                finished=self._finished + len(self.tally.learned),
                planned=self.settings.planned + self.settings.learn,
                draws=self._draws,
                outages=self._outages,
                paid_tokens=self.tally.paid_tokens,
                paid_cost=self.tally.paid_cost,
            )
            self.progress(now)
