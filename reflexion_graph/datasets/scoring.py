"""Reading many samples, and grading them side by side."""

import difflib
import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any, get_args

from reflexion_graph._util.ray_cluster import on_ray
from reflexion_graph._util.records import Record
from reflexion_graph.datasets.grading import Form, Grade, Grader, Sample
from reflexion_graph.datasets.loading import load_dataset
from reflexion_graph.datasets.problem import Problem
from reflexion_graph.dual import run_sync
from reflexion_graph.errors import InputError
from reflexion_graph.files.documents import is_blank, refuse_misspelt
from reflexion_graph.files.errors import StrPath, located
from reflexion_graph.files.rows import DataRow, as_row, read_rows
from reflexion_graph.sandboxes import Sandbox

MAX_WORKERS = 1024
_FORMS: tuple[Form, ...] = get_args(Form)
"""If a row has several of these, the first one that is filled in counts."""
_KEYS = ("task_id", *_FORMS)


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
        self.samples = list(_read_samples(samples, self.problems))
        if not self.samples:
            raise InputError("There are no samples.")
        self._sandbox, self._workers, self._ray = sandbox, workers, ray
        for task_id in dict.fromkeys(problem.task_id for problem, _ in self.samples):
            run_sync(Grader(self.problems[task_id], sandbox).prepare())

    def run(self) -> Generator[Grade, None, None]:
        """Each sample's grade, in order. An outage is raised in the place of its sample."""
        grade: Callable[[tuple[Problem, Sample]], Grade] = partial(_grade, self._sandbox)
        cores = os.cpu_count()
        with ExitStack() as stack:
            if self._ray is not None:
                remote = stack.enter_context(on_ray(self._ray, grade, cpus=1))
                grade, cores = remote.call, min(remote.cores, MAX_WORKERS)
            # These are daemon threads. An executor would delay Ctrl-C until its programs had ended.
            with ThreadPool(min(self._workers or cores or 1, len(self.samples))) as pool:
                yield from pool.imap(grade, self.samples)


def _grade(sandbox: Sandbox | None, job: tuple[Problem, Sample]) -> Grade:
    problem, sample = job
    return run_sync(Grader(problem, sandbox).sample(sample))


def _read_samples(
    source: StrPath | Iterable[Mapping[str, Any]], problems: Mapping[str, Problem]
) -> Iterator[tuple[Problem, Sample]]:
    """Each sample in a file or in a list of mappings, with the problem that it answers."""
    ids_by_prompt: dict[str, list[str]] = {}
    for task_id, problem in problems.items():
        ids_by_prompt.setdefault(problem.task.prompt.strip(), []).append(task_id)
    if isinstance(source, str | os.PathLike):
        rows = read_rows(source, keys=(*_KEYS, "id", "question", "prompt"))
    else:
        rows = (as_row(sample, f"Sample {number}") for number, sample in enumerate(source, 1))
    for row in rows:
        with located(row.where):
            task_id, sample = _task_id(row, ids_by_prompt), _sample(row)
            if task_id not in problems:
                hint = f"Its first is {next(iter(problems))!r}."
                if nearest := difflib.get_close_matches(task_id[:200], problems, n=1):
                    hint = f"Did you mean {nearest[0]!r}?"
                raise InputError(f"The data set has no task {task_id[:200]!r}. {hint}")
        yield problems[task_id], sample


def _task_id(row: DataRow, ids_by_prompt: Mapping[str, list[str]]) -> str:
    """A sample with no `task_id` is matched by its question, its prompt or its `id`."""
    if "task_id" in row.values:
        return row.name("task_id")
    key = next((key for key in ("question", "prompt") if key in row.values), None)
    ids = ids_by_prompt.get(row.text(key).strip(), []) if key else []
    if len(ids) == 1:
        return ids[0]
    if "id" in row.values:
        return row.name("id")
    if ids:
        raise InputError(f"{len(ids)} tasks ask this {key!r}: give a 'task_id'.")
    if key:
        raise InputError(f"The data set does not ask this {key!r}. Give a 'task_id'.")
    refuse_misspelt(row.values, _KEYS)
    raise InputError("'task_id' is missing.")


def _sample(row: DataRow) -> Sample:
    if not (forms := [form for form in _FORMS if form in row.values]):
        refuse_misspelt(row.values, _KEYS)
        raise InputError("A sample needs a 'completion', a 'solution' or a 'reply'.")
    form = next((form for form in forms if not is_blank(row.values[form])), forms[0])
    return Sample(form, row.optional(form), row.values.get("finish_reason") == "length")
