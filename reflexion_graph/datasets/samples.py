"""Reading the answers to be scored."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal

from reflexion_graph.datasets.problem import Problem
from reflexion_graph.errors import InputError
from reflexion_graph.files.documents import is_blank, refuse_misspelt
from reflexion_graph.files.errors import StrPath, located
from reflexion_graph.files.rows import DataRow, as_row, read_rows

Form = Literal["solution", "completion", "reply"]
FORMS: tuple[Form, ...] = ("solution", "completion", "reply")
"""If a row has several of these, the first one that is filled in counts."""
_KEYS = ("task_id", *FORMS)


@dataclass(frozen=True)
class Sample:
    task_id: str
    form: Form
    text: str
    cut_off: bool = False
    """The model stopped at its length limit."""


def load_samples(
    source: StrPath | Iterable[Mapping[str, Any]], problems: Mapping[str, Problem]
) -> list[Sample]:
    """Every sample in a file or in a list of mappings. Each must belong to one of `problems`."""
    ids_by_prompt: dict[str, list[str]] = {}
    for task_id, problem in problems.items():
        ids_by_prompt.setdefault(problem.task.prompt.strip(), []).append(task_id)
    if isinstance(source, str | PathLike):
        rows = read_rows(source, keys=(*_KEYS, "id", "question", "prompt"))
    else:
        rows = (as_row(sample, f"Sample {number}") for number, sample in enumerate(source, 1))
    samples = []
    for row in rows:
        with located(row.where):
            if "task_id" not in row.values and (found := _task_id(row, ids_by_prompt)):
                row.values["task_id"] = found
            samples.append(_sample(row, problems.keys()))
    if not samples:
        raise InputError("There are no samples.")
    return samples


def _task_id(row: DataRow, ids_by_prompt: Mapping[str, list[str]]) -> str | None:
    """Find the task of a sample that has no `task_id`, by its question, its prompt or its `id`."""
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
    return None


def _sample(row: DataRow, task_ids: Collection[str]) -> Sample:
    forms = [form for form in FORMS if form in row.values]
    if not forms or "task_id" not in row.values:
        refuse_misspelt(row.values, _KEYS)
    task_id = row.name("task_id")
    if not forms:
        raise InputError("A sample needs a 'completion', a 'solution' or a 'reply'.")
    if task_id not in task_ids:
        nearest = difflib.get_close_matches(task_id[:200], task_ids, n=1)
        hint = (
            f"Did you mean {nearest[0]!r}?"
            if nearest
            else f"Its first is {next(iter(task_ids))!r}."
        )
        raise InputError(f"The data set has no task {task_id[:200]!r}. {hint}")
    form = next((form for form in forms if not is_blank(row.values[form])), None)
    text = row.text(form) if form else ""
    return Sample(task_id, form or forms[0], text, row.values.get("finish_reason") == "length")
