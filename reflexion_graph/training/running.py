"""Runs a training from start to end. The input is checked first, starting with what is cheap."""

from importlib.util import find_spec
from pathlib import Path

from reflexion_graph.errors import SandboxOutage, missing_extra
from reflexion_graph.evaluators.python.evaluator import PythonTests
from reflexion_graph.files.errors import StrPath, located
from reflexion_graph.sandboxes import Sandbox
from reflexion_graph.training.metrics import held_out_summary
from reflexion_graph.training.output import OutputFolder, is_first_process, say
from reflexion_graph.training.recipe import read_recipe
from reflexion_graph.training.rows import load_rows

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
    data = load_rows(recipe, sandbox, warm=not output.warm_model.exists())
    if not all(map(find_spec, _EXTRA)):
        raise missing_extra("train", "Training")
    if recipe.data:
        task = {"prompt": "Write f.", "checks": ["assert f() == 1"]}
        if not (verdict := PythonTests(sandbox)(task, "def f():\n    return 1")).passed:
            raise SandboxOutage(f"The sandbox fails a correct program. {verdict.feedback}")

    from reflexion_graph.training.configs import fit_to_model, grpo_config

    with located(str(config)):
        data = fit_to_model(recipe, data)
    if recipe.data:
        output.check_steps_left(grpo_config(recipe))
    if dry_run:
        say("The recipe is ready to run.")
        return output.model

    from reflexion_graph.training import stages

    if is_first_process():
        output.claim(data.held_out)
    if data.warm_start:
        stages.warm_start(recipe, data.warm_start)
    if recipe.data:
        stages.grpo(recipe, data.train, data.held_out, sandbox)
    for line in held_out_summary(output.held_out):
        say(line)
    say(f"The model is in {output.model}.")
    return output.model
