"""The rows that TRL trains on: problems for GRPO, and saved runs for the supervised warm start.

Each prompt is the one that `ReflexiCoder` would send.
"""

import ast
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from reflexion_graph.checks import Call, Check, CommandCheck, Stdio
from reflexion_graph.datasets import Problem, load_dataset
from reflexion_graph.dual import run_sync
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.python_tests import PythonTests
from reflexion_graph.files.errors import StrPath, located
from reflexion_graph.files.rows import read_rows
from reflexion_graph.prompts import check_prompts, render, using_prompts
from reflexion_graph.reflexicoder.actor import request_for
from reflexion_graph.reflexicoder.trajectory import BUG, CORRECT, MAX_ANSWERS, parse_trajectory
from reflexion_graph.types import Attempt, Brief, Result, Task

TrainingRow = dict[str, Any]

_ROLES = {"system": "system", "human": "user"}


def load_problems(sources: Iterable[str]) -> list[Problem]:
    return [problem for source in sources for problem in load_dataset(source)]


def chat_prompt(
    task: Task, prompts: Mapping[str, str], *, script: bool = False
) -> list[TrainingRow]:
    tests = PythonTests()
    with using_prompts(prompts):
        task = run_sync(tests.prepare(task))
        # With no visible check, the evaluator cannot tell that a script is wanted.
        guidance = render("code_script") if script and not task.checks else tests.guidance(task)
        messages = request_for(Brief(task=task, guidance=guidance))
    return [{"role": _ROLES[message.type], "content": str(message.text)} for message in messages]


def row_of(problem: Problem, prompts: Mapping[str, str], max_checks: int | None) -> TrainingRow:
    """A problem as a row. Hidden checks reach only the reward, never the prompt.

    The task is JSON text, because an Arrow column cannot mix kinds of check.
    """
    with located(f"Task {problem.task_id}"):
        graded = run_sync(PythonTests().prepare(problem.graded_task()))
        if not graded.checks:
            raise InputError("It has no 'checks' or 'hidden_checks' to give a reward by.")
        graded = graded.replace(checks=_longest(graded.checks, max_checks), task_id=problem.task_id)
        script = any(isinstance(check, Stdio) for check in graded.checks)
        prompt = chat_prompt(problem.task, prompts, script=script)
    return {"prompt": prompt, "task": graded.model_dump_json(), "time_factor": problem.time_factor}


def _longest(checks: list[Check], limit: int | None) -> list[Check]:
    """The `limit` longest input-output checks, and all Python ones, which may depend on others."""
    if limit is None:
        return checks
    sizes = {
        place: len(check.model_dump_json())
        for place, check in enumerate(checks)
        if isinstance(check, Call | Stdio)
    }
    dropped = set(sorted(sizes, key=sizes.__getitem__, reverse=True)[limit:])
    return [check for place, check in enumerate(checks) if place not in dropped]


def export_trajectories(
    runs: StrPath | Iterable[StrPath],
    *,
    problems: Iterable[Problem] = (),
    prompts: Mapping[str, str] | None = None,
) -> list[dict[str, Any]]:
    """A `prompt` and a `completion`, as chat messages, for each run that passed `PythonTests`.

    The completion is the line of attempts that led to the best one: each draft, the reflection on
    it and the fix, and last a reflection that finds no bug, with the passing answer again.

    Args:
        runs: JSON or JSON Lines files, or folders of them. Each record is a result, or has one
            under `result`, with its `task` or `task_id` beside it. `solve --out` saves such a file.
        problems: Where a `task_id` is looked up.
        prompts: Replacements for our templates, by name.
    """
    sources = [runs] if isinstance(runs, str | os.PathLike) else runs
    return trajectory_rows(read_runs(sources, problems), check_prompts(prompts or {}))


def read_runs(
    sources: Iterable[StrPath], problems: Iterable[Problem]
) -> Iterator[tuple[Task, Result]]:
    tasks: dict[str, Task] = {}
    ambiguous = set()
    for problem in problems:
        if tasks.setdefault(problem.task_id, problem.task) != problem.task:
            ambiguous.add(problem.task_id)
    for path in (path for source in sources for path in _files(source)):
        for row in read_rows(path, keys=()):
            with located(row.where):
                saved = row.values.get("result", row.values)
                if not isinstance(saved, dict) or "attempts" not in saved:
                    raise InputError("This is not a saved run: it has no 'attempts'.")
                result = Result.load({k: v for k, v in saved.items() if k in Result.model_fields})
                name = str(row.values.get("task_id"))
                if "task" not in row.values and (name not in tasks or name in ambiguous):
                    raise InputError("A run needs its 'task', or the 'task_id' of one known task.")
                task = Task.load(row.values["task"]) if "task" in row.values else tasks[name]
            yield task, result


def trajectory_rows(
    runs: Iterable[tuple[Task, Result]], prompts: Mapping[str, str]
) -> list[TrainingRow]:
    rows = {}
    for task, result in runs:
        if any(isinstance(check, CommandCheck) for check in task.checks):
            continue
        with using_prompts(prompts):
            text = _trajectory(result)
        if text is not None:
            completion = [{"role": "assistant", "content": text}]
            rows[task.prompt, text] = {
                "prompt": chat_prompt(task, prompts),
                "completion": completion,
            }
    return list(rows.values())


def _files(source: StrPath) -> list[Path]:
    path = Path(source).expanduser()
    if not path.is_dir():
        return [path]
    if found := sorted([*path.glob("*.json"), *path.glob("*.jsonl")]):
        return found
    raise InputError(f"The folder {path} holds no .json or .jsonl file.")


def _trajectory(result: Result) -> str | None:
    best = result.best
    if best is None or not best.verdict.passed or best.verdict.basis != "checks":
        return None
    if not _is_program(best):
        return None
    line = [*_failures_before(best, result.attempts), best]
    blocks = [f"<think>{_padded(line[0].reasoning or '')}</think>"]
    for attempt in line:
        blocks += [_answer(attempt), _reflection(attempt)]
    text = "\n".join([*blocks, _answer(best)])
    # A stray tag or fence in an attempt could make the text read as another trajectory.
    read = parse_trajectory(text)
    return text if read.well_formed and len(read.answers) == len(line) + 1 else None


def _is_program(attempt: Attempt) -> bool:
    """Whether the draft's text was run as Python, which is what a row's prompt asks for.

    `Schema` and `ExactMatch` run nothing, and `Command` judges a folder, or a file of any kind.
    """
    if attempt.verdict.isolation is None or attempt.snapshot is not None:
        return False
    try:
        ast.parse(attempt.text)
    except (SyntaxError, ValueError, RecursionError):
        return False
    return True


def _failures_before(best: Attempt, attempts: list[Attempt]) -> list[Attempt]:
    """The last of the failed drafts that `best` descends from, oldest first."""
    unvisited = {attempt.id: attempt for attempt in attempts}
    failures: list[Attempt] = []
    attempt = best
    while parent := unvisited.pop(attempt.parent or "", None):
        attempt = parent
        if attempt.verdict.passed is False and attempt.text.strip() and not attempt.cut_off:
            failures.append(attempt)
    return failures[: MAX_ANSWERS - 2][::-1]


def _answer(attempt: Attempt) -> str:
    return f"<answer>\n```python\n{attempt.text.strip()}\n```\n</answer>"


def _reflection(attempt: Attempt) -> str:
    """The checks decide the status. The model's reflection is kept only if it agrees."""
    own = (attempt.reflection or "").strip()
    if attempt.verdict.passed:
        text = own if own.startswith(CORRECT) else f"{CORRECT}\n{render('reflexicoder_correct')}"
    else:
        reason = "" if own.startswith(CORRECT) else own.removeprefix(BUG).strip()
        text = f"{BUG}\n{reason or attempt.verdict.feedback}"
    return f"<reflection>{_padded(text)}</reflection>"


def _padded(text: str) -> str:
    return f"\n{text.strip()}\n" if text.strip() else ""
