"""The rows of a training: the problems for GRPO, and the examples for the warm start."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate

from reflexion_graph.checks import Call, Check, Stdio
from reflexion_graph.datasets import Problem, load_dataset, missing_libraries
from reflexion_graph.dual import run_sync
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.python.evaluator import PythonTests
from reflexion_graph.files.errors import StrPath, located
from reflexion_graph.files.rows import DataRow
from reflexion_graph.prompts import using_prompts
from reflexion_graph.sandboxes import Sandbox
from reflexion_graph.training.exporting import (
    RunReader,
    TrainingRow,
    chat_prompt,
    python_guidance,
    rows_of,
)
from reflexion_graph.training.output import say
from reflexion_graph.training.recipe import Recipe


@dataclass(frozen=True)
class TrainingData:
    train: list[TrainingRow]
    held_out: list[TrainingRow]
    warm_start: list[TrainingRow]


def load_rows(recipe: Recipe, sandbox: Sandbox | None, *, warm: bool) -> TrainingData:
    """The training, held-out and warm-start rows. No held-out task is trained on."""
    problems = [each for source in recipe.data or () for each in load_dataset(source)]
    reserved = [each for source in recipe.held_out or () for each in load_dataset(source)]
    unseen = {problem.task.prompt.strip() for problem in reserved}
    seen = [problem for problem in problems if problem.task.prompt.strip() not in unseen]
    if recipe.data and not seen:
        raise InputError("There is no task to train on that is not also held out.")
    if len(seen) < len(problems):
        say(f"Training tasks left out because they are held out: {len(problems) - len(seen)}")
    trajectories = []
    if recipe.warm_start and warm:
        known = [*problems, *reserved]
        trajectories = supervised_rows(recipe.warm_start.runs, known, unseen, recipe.prompts)
        if not trajectories:
            raise InputError(
                "No run under warm_start.runs is of a Python program that passed its checks on a "
                "training task. For other answers, name a file from `reflexion export`."
            )
    training, measuring = (
        [row_of(problem, recipe.prompts, recipe.max_checks) for problem in _runnable(each, sandbox)]
        for each in (seen, reserved)
    )
    return TrainingData(training, measuring, trajectories)


def _runnable(problems: list[Problem], sandbox: Sandbox | None) -> list[Problem]:
    """Drop problems that need a library which the sandbox lacks: no answer could pass them."""
    if not problems:
        return []
    needed = sorted({name for problem in problems for name in problem.libraries})
    missing = missing_libraries(problems[0].replace(libraries=needed), sandbox=sandbox)
    kept = [problem for problem in problems if set(missing).isdisjoint(problem.libraries)]
    if not kept:
        raise InputError(f"Each task needs a module that the sandbox lacks: {', '.join(missing)}.")
    if missing:
        say(f"Tasks left out for lack of {', '.join(missing)}: {len(problems) - len(kept)}")
    return kept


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
        with using_prompts(prompts):
            prompt = chat_prompt(problem.task, python_guidance(problem.task, script=script))
    return {"prompt": prompt, "task": graded.model_dump_json(), "time_factor": problem.time_factor}


def _longest(checks: list[Check], limit: int | None) -> list[Check]:
    """Keep the longest input-output checks, and all Python ones, which may depend on each other."""
    if limit is None:
        return checks
    sizes = {
        place: len(check.model_dump_json())
        for place, check in enumerate(checks)
        if isinstance(check, Call | Stdio)
    }
    dropped = set(sorted(sizes, key=sizes.__getitem__, reverse=True)[limit:])
    return [check for place, check in enumerate(checks) if place not in dropped]


def supervised_rows(
    sources: Iterable[StrPath],
    problems: Iterable[Problem],
    held_out: set[str],
    prompts: Mapping[str, str],
) -> list[TrainingRow]:
    """Exported rows as they are, and runs as trajectories. Prompts in `held_out` are left out."""
    reader, runs, rows = RunReader(problems), [], []
    for item in reader.read(sources):
        if isinstance(item, DataRow) and item.values.keys() & {"completion", "chosen", "messages"}:
            row = _exported(item)
            asked = (str(m.get("content")) for m in row["prompt"] if m["role"] == "user")
            if not any(_opens_with_any(request, held_out) for request in asked):
                rows.append(row)
        elif (run := reader.run_of(item)).task.prompt.strip() not in held_out:
            runs.append(run)
    rows += rows_of(runs, "trajectory", prompts).rows
    # A data set takes its columns from the first row.
    return [{"tools": None} | row for row in rows] if any("tools" in r for r in rows) else rows


def _exported(item: DataRow) -> TrainingRow:
    row = {key: item.values.get(key) for key in ("prompt", "completion")}
    if not all(map(_is_conversation, row.values())):
        raise InputError(
            f"{item.where}: The supervised stage needs 'prompt' and 'completion' as lists of "
            "messages. Export with --format sft or --format trajectory."
        )
    return row | {"tools": tools} if (tools := item.values.get("tools")) else row


def _is_conversation(value: object) -> bool:
    messages = value if isinstance(value, list) else []
    return bool(messages) and all(isinstance(m, dict) and "role" in m for m in messages)


def _opens_with_any(request: str, prompts: set[str]) -> bool:
    """Whether a request is one of the prompts, with or without paragraphs of guidance after it."""
    starts = accumulate(request.split("\n\n"), lambda start, paragraph: f"{start}\n\n{paragraph}")
    return any(start.strip() in prompts for start in starts)
