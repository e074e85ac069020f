"""Grading many samples side by side."""

import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any

from reflexion_graph._util.ray_cluster import on_ray
from reflexion_graph._util.records import Record
from reflexion_graph.datasets.grading import Grade, Grader
from reflexion_graph.datasets.loading import load_dataset
from reflexion_graph.datasets.problem import Problem
from reflexion_graph.datasets.samples import Sample, load_samples
from reflexion_graph.dual import run_sync
from reflexion_graph.errors import InputError
from reflexion_graph.files.errors import StrPath
from reflexion_graph.sandboxes import Sandbox

MAX_WORKERS = 1024

_Job = tuple[Problem, Sample]


class Scores(Record):
    """The grade of each sample, in the samples' order."""

    grades: list[Grade]

    @property
    def passed(self) -> int:
        return sum(grade.passed is True for grade in self.grades)

    @property
    def pass_at_1(self) -> float:
        """The share of a task's samples that pass, averaged over the tasks that have samples."""
        tried = Counter(grade.task_id for grade in self.grades)
        passed = Counter(grade.task_id for grade in self.grades if grade.passed)
        return sum(passed[task_id] / count for task_id, count in tried.items()) / (len(tried) or 1)


def score(
    dataset: StrPath | Iterable[Problem],
    samples: StrPath | Iterable[Mapping[str, Any]],
    *,
    sandbox: Sandbox | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> Scores:
    """Grade samples on a data set. Bad input is refused before any program runs.

    Args:
        dataset: A name, a file, or the problems from `load_dataset`.
        samples: A file, or mappings, of `task_id` with `completion`, `solution` or `reply`.
        sandbox: Where programs run. By default, the shared `LocalSandbox`.
        workers: How many samples are graded at one time. By default, one for each core.
        ray: The address of a running Ray cluster, on which the programs then run.
    """
    scoring = Scoring(dataset, samples, sandbox=sandbox, workers=workers, ray=ray)
    return Scores(grades=list(scoring.run()))


class Scoring:
    """`score` in two steps: building this checks the input, and `run` yields each grade."""

    def __init__(
        self,
        dataset: StrPath | Iterable[Problem],
        samples: StrPath | Iterable[Mapping[str, Any]],
        *,
        sandbox: Sandbox | None = None,
        workers: int | None = None,
        ray: str | None = None,
    ) -> None:
        if workers is not None and not (isinstance(workers, int) and 1 <= workers <= MAX_WORKERS):
            raise InputError(f"workers must be from 1 to {MAX_WORKERS}, not {workers!r}.")
        problems = load_dataset(dataset) if isinstance(dataset, str | os.PathLike) else dataset
        self.problems = {problem.task_id: problem for problem in problems}
        if not self.problems:
            raise InputError("The data set has no problems.")
        self.samples = load_samples(samples, self.problems)
        self._workers = workers
        self._ray = ray
        self._sandbox = sandbox
        for task_id in dict.fromkeys(sample.task_id for sample in self.samples):
            run_sync(Grader(self.problems[task_id], sandbox).prepare())

    def run(self) -> Generator[Grade, None, None]:
        """Each sample's grade, in order. An outage is raised in the place of its sample."""
        grade = partial(_grade, self._sandbox)
        jobs = [(self.problems[sample.task_id], sample) for sample in self.samples]
        if self._ray is None:
            yield from _in_parallel(grade, jobs, self._workers or os.cpu_count() or 1)
            return
        with on_ray(self._ray, grade, cpus=1) as remote:
            cores = min(max(remote.cores, 1), MAX_WORKERS)
            yield from _in_parallel(remote.call, jobs, self._workers or cores)


def _grade(sandbox: Sandbox | None, job: _Job) -> Grade:
    problem, sample = job
    return run_sync(Grader(problem, sandbox).sample(sample))


def _in_parallel(
    grade: Callable[[_Job], Grade], jobs: Sequence[_Job], workers: int
) -> Generator[Grade, None, None]:
    """Grade on daemon threads. An executor would delay Ctrl-C until its programs had ended."""
    with ThreadPool(min(workers, len(jobs))) as pool:
        yield from pool.imap(grade, jobs)
