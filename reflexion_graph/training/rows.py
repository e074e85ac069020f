"""The problems that GRPO trains on, as rows.

Each prompt is the one that `ReflexiCoder` would send.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from reflexion_graph.checks import Call, Check, Stdio
from reflexion_graph.datasets import Problem, load_dataset
from reflexion_graph.dual import run_sync
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.python.evaluator import PythonTests
from reflexion_graph.files.errors import located
from reflexion_graph.prompts import render, using_prompts
from reflexion_graph.reflexicoder.actor import request_for
from reflexion_graph.types import Brief, Task

TrainingRow = dict[str, Any]

_ROLES = {"system": "system", "human": "user"}


def load_problems(sources: Iterable[str]) -> list[Problem]:
    return [problem for source in sources for problem in load_dataset(source)]


def python_guidance(task: Task, *, script: bool = False) -> str:
    tests = PythonTests()
    task = run_sync(tests.prepare(task))
    # With no visible check, the evaluator cannot tell that a script is wanted.
    return render("code_script") if script and not task.checks else tests.guidance(task)


def chat_prompt(task: Task, guidance: str) -> list[TrainingRow]:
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
