"""Runs a training from start to end. The input is checked first, starting with what is cheap."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from reflexion_graph.datasets import Problem, missing_libraries
from reflexion_graph.errors import InputError, SandboxOutage, missing_extra
from reflexion_graph.evaluators.python.evaluator import PythonTests
from reflexion_graph.files.errors import StrPath, located
from reflexion_graph.sandboxes import Sandbox
from reflexion_graph.training.metrics import held_out_summary
from reflexion_graph.training.output import OutputFolder
from reflexion_graph.training.recipe import Recipe, read_recipe
from reflexion_graph.training.rows import TrainingRow, load_problems, row_of
from reflexion_graph.training.warm_start import supervised_rows

_EXTRA = ("trl", "peft", "transformers", "torch", "datasets", "accelerate")


def train(config: StrPath, *, sandbox: Sandbox | None = None, dry_run: bool = False) -> Path:
    """Train by the recipe in a file, or resume that training, and return the model's folder.

    Args:
        config: The recipe, in YAML or JSON.
        sandbox: Where answers are run. By default, a `LocalSandbox`.
        dry_run: Check the recipe, the data and the sandbox, and stop before any weights load.
    """
    recipe = read_recipe(config)
    output = OutputFolder(recipe)
    output.check()
    rows = _rows(recipe, sandbox, warm=not output.warm_model.exists())
    if not all(map(find_spec, _EXTRA)):
        raise missing_extra("train", "Training")
    if recipe.data:
        _check_sandbox(sandbox)

    from reflexion_graph.training.configs import TrainingData, fit_to_model, grpo_config

    with located(str(config)):
        data = fit_to_model(recipe, TrainingData(*rows), _say)
    if recipe.data:
        output.check_steps_left(grpo_config(recipe))
    if dry_run:
        _say("The recipe is ready to run.")
        return output.model

    from reflexion_graph.training import stages

    with output.explaining_a_full_disk():
        if _is_first_process():
            output.claim()
        if data.warm_start:
            stages.warm_start(recipe, data.warm_start)
        if recipe.data:
            stages.grpo(recipe, data.train, data.held_out, sandbox)
    for line in held_out_summary(output.held_out) if output.held_out.exists() else ():
        _say(line)
    _say(f"The model is in {output.model}.")
    return output.model


def _rows(
    recipe: Recipe, sandbox: Sandbox | None, *, warm: bool
) -> tuple[list[TrainingRow], list[TrainingRow], list[TrainingRow]]:
    """The training, held-out and warm-start rows. No held-out task is trained on."""
    problems, reserved = load_problems(recipe.data or ()), load_problems(recipe.held_out or ())
    unseen = {problem.task.prompt.strip() for problem in reserved}
    seen = [problem for problem in problems if problem.task.prompt.strip() not in unseen]
    if recipe.data and not seen:
        raise InputError("There is no task to train on that is not also held out.")
    if len(seen) < len(problems):
        _say(f"Training tasks left out because they are held out: {len(problems) - len(seen)}")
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
    return training, measuring, trajectories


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
        _say(f"Tasks left out for lack of {', '.join(missing)}: {len(problems) - len(kept)}")
    return kept


def _check_sandbox(sandbox: Sandbox | None) -> None:
    task = {"prompt": "Write f.", "checks": ["assert f() == 1"]}
    verdict = PythonTests(sandbox)(task, "def f():\n    return 1")
    if not verdict.passed:
        raise SandboxOutage(f"The sandbox fails a correct program. {verdict.feedback}")


def _is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def _say(line: str) -> None:
    if _is_first_process():
        print(line, file=sys.stderr, flush=True)
