"""Reading finished runs from a benchmark's folder, or from the files that `solve --out` saves."""

import ast
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from reflexion_graph.bench.folder import Folder
from reflexion_graph.bench.records import AttemptGrade, ExtraDraw, LearnedTask
from reflexion_graph.checks import CommandCheck
from reflexion_graph.datasets import Problem
from reflexion_graph.errors import InputError
from reflexion_graph.files.errors import StrPath, located
from reflexion_graph.files.rows import DataRow, read_rows
from reflexion_graph.types import Attempt, Result, Task


@dataclass(frozen=True)
class SavedRun:
    task: Task
    result: Result
    marks: Mapping[str, AttemptGrade] | None = None
    """The grade of each attempt, by its id, if the run is from a benchmark."""
    dataset: str | None = None
    """The data set's name, if the run is from a benchmark. The task then lacks its checks."""

    def is_right(self, attempt: Attempt) -> bool:
        """An attempt that did not fail the loop's checks is judged by its grade, if it has one."""
        if attempt.cut_off or attempt.verdict.passed is False:
            return False
        if self.marks is not None:
            return self.marks[attempt.id].passed is True
        return attempt.verdict.passed is True and attempt.verdict.checked

    def is_wrong(self, attempt: Attempt) -> bool:
        if self.marks is not None:
            return self.marks[attempt.id].passed is False
        return attempt.verdict.passed is False and attempt.verdict.checked

    def is_python(self, attempt: Attempt) -> bool:
        """Whether the draft's text was run as a Python program.

        `Schema` and `ExactMatch` run nothing, and `Command` judges a folder, or a file of any kind.
        """
        if attempt.verdict.isolation is None or attempt.snapshot is not None:
            return False
        try:
            ast.parse(attempt.text)
        except (SyntaxError, ValueError, RecursionError):
            return False
        return not any(isinstance(check, CommandCheck) for check in self.task.checks)


class RunReader:
    def __init__(self, problems: Iterable[Problem] = ()) -> None:
        """A run that has a `task_id` and no task is looked up in `problems`."""
        self._tasks: dict[str, Task | None] = {}
        for problem in problems:
            if self._tasks.setdefault(problem.task_id, problem.task) != problem.task:
                self._tasks[problem.task_id] = None  # two data sets use this id

    def read(self, sources: StrPath | Iterable[StrPath]) -> Iterator[SavedRun | DataRow]:
        """A benchmark's runs, and the rows of any other file."""
        for source in [sources] if isinstance(sources, str | os.PathLike) else sources:
            if (folder := Folder(Path(source).expanduser())).has_settings():
                yield from _of_benchmark(folder)
            else:
                yield from (row for path in _files(source) for row in read_rows(path, keys=()))

    def run_of(self, row: SavedRun | DataRow) -> SavedRun:
        if isinstance(row, SavedRun):
            return row
        with located(row.where):
            saved = row.values.get("result", row.values)
            if not isinstance(saved, dict) or "attempts" not in saved:
                raise InputError("This is not a saved run: it has no 'attempts'.")
            result = Result.load({k: v for k, v in saved.items() if k in Result.model_fields})
            task = row.values.get("task") or self._tasks.get(str(row.values.get("task_id")))
            if task is None:
                raise InputError("A run needs its 'task', or the 'task_id' of one known task.")
            return SavedRun(Task.load(task), result)


def _of_benchmark(folder: Folder) -> Iterator[SavedRun]:
    dataset, tasks = folder.settings().dataset, {}
    for taught in folder.read(LearnedTask):
        task = Task(prompt=taught.prompt, task_id=taught.task_id)
        yield SavedRun(task, taught.result, dataset=dataset)
    for line in folder.tasks():
        task = tasks[line.task_id] = Task(prompt=line.prompt, task_id=line.task_id)
        yield from (SavedRun(task, run.result, run.marks, dataset) for run in line.runs.values())
    for draw in folder.read(ExtraDraw):
        if draw.task_id in tasks:
            yield SavedRun(tasks[draw.task_id], draw.run.result, draw.run.marks, dataset)


def _files(source: StrPath) -> list[Path]:
    path = Path(source).expanduser()
    if not path.is_dir():
        return [path]
    if found := sorted([*path.glob("*.json"), *path.glob("*.jsonl")]):
        return found
    raise InputError(f"The folder {path} holds no .json or .jsonl file.")
