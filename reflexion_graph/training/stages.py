"""The warm start and GRPO, each on TRL's trainer and each resumed from its last checkpoint."""

# mypy: disable-error-code="import-not-found"

import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from accelerate import PartialState
from accelerate.utils import gather_object
from accelerate.utils.memory import clear_device_cache
from datasets import Dataset
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from transformers.integrations.deepspeed import unset_hf_deepspeed_config
from trl import GRPOTrainer, SFTTrainer

from reflexion_graph.reflexicoder import RewardFunction
from reflexion_graph.reflexicoder.reward_function import GradedCompletion, Text
from reflexion_graph.sandboxes import Sandbox
from reflexion_graph.training import metrics
from reflexion_graph.training.configs import grpo_config, lora_config, sft_config
from reflexion_graph.training.output import Output, last_saved, replacing
from reflexion_graph.training.recipe import Recipe
from reflexion_graph.training.rows import TrainingRow

_TRAINER_FILES = shutil.ignore_patterns(
    *("optimizer*", "scheduler*", "scaler*", "rng_state*", "trainer_state*", "training_args*"),
    *("global_step*", "latest", "zero_to_fp32.py"),
)


class _GRPOTrainer(GRPOTrainer):  # type: ignore[misc]
    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Skip the loss: an evaluation needs only the rewards, and it would double the cost."""
        self._prepare_inputs(inputs)
        return None, None, None


def warm_start(recipe: Recipe, rows: list[TrainingRow]) -> None:
    output, config = Output(recipe), sft_config(recipe)

    def trainer() -> Any:
        return SFTTrainer(
            recipe.model,
            args=config,
            train_dataset=Dataset.from_list(rows),
            peft_config=lora_config(recipe),
            callbacks=[MetricsCallback(output.metrics, "warm_start")],
        )

    weights = _fit(trainer, config)
    if PartialState().is_main_process:
        _publish(weights, recipe.model, config, output.warm_model)
        shutil.rmtree(output.warm_checkpoints)
    PartialState().wait_for_everyone()


def grpo(
    recipe: Recipe, rows: list[TrainingRow], held_out: list[TrainingRow], sandbox: Sandbox | None
) -> None:
    output, config = Output(recipe), grpo_config(recipe)
    start = str(output.warm_model.resolve()) if recipe.warm_start else recipe.model
    config.eval_on_start = bool(held_out) and last_saved(output.checkpoints) is None

    def trainer() -> Any:
        reward = RecordingReward(sandbox=sandbox, **recipe.reward)
        numbered = [row | {"held_out": place} for place, row in enumerate(held_out)]
        measuring = [HeldOutCallback(reward, output.held_out)] if held_out else []
        return _GRPOTrainer(
            start,
            reward_funcs=reward,
            args=config,
            train_dataset=Dataset.from_list(rows),
            eval_dataset=Dataset.from_list(numbered) if held_out else None,
            peft_config=lora_config(recipe),
            callbacks=[MetricsCallback(output.metrics, "grpo"), *measuring],
        )

    weights = _fit(trainer, config)
    if PartialState().is_main_process:
        if recipe.lora is not None:
            _copy(weights, output.adapter)
        _publish(weights, start, config, output.model)
        shutil.rmtree(output.checkpoints / "final", ignore_errors=True)
    PartialState().wait_for_everyone()


def _fit(make_trainer: Callable[[], Any], config: Any) -> Path:
    """Take the steps that are left. The folder returned holds the weights, or their adapter."""
    folder = Path(config.output_dir)
    checkpoint, state = last_saved(folder) or (None, {})
    if checkpoint and _finished(state, config):
        return checkpoint
    trainer = make_trainer()
    trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    trainer.save_model(str(folder / "final"))
    trainer.accelerator.wait_for_everyone()
    trainer.accelerator.free_memory()
    del trainer
    clear_device_cache(garbage_collection=True)
    return folder / "final"


def _finished(state: dict[str, Any], config: Any) -> bool:
    if config.max_steps > 0:
        return bool(state["global_step"] >= config.max_steps)
    return bool(state["epoch"] >= config.num_train_epochs)


def _publish(weights: Path, base: str, config: Any, folder: Path) -> None:
    """Save a full model that `local:` and vLLM can load, merging any adapter into its base."""
    if not (weights / "adapter_config.json").exists():
        _copy(weights, folder)
        return
    unset_hf_deepspeed_config()  # or ZeRO-3 would spread this copy over all processes
    loading = {
        "trust_remote_code": config.trust_remote_code,
        "dtype": "float32",
        **(config.model_init_kwargs or {}),
        "device_map": None,
        "attn_implementation": None,
    }
    model = AutoModelForCausalLM.from_pretrained(base, **loading)
    with replacing(folder) as draft:
        adapted = PeftModel.from_pretrained(model, weights, torch_device="cpu")
        adapted.merge_and_unload().save_pretrained(draft)
        tokenizer = AutoTokenizer.from_pretrained(
            weights, trust_remote_code=loading["trust_remote_code"]
        )
        tokenizer.save_pretrained(draft)


def _copy(weights: Path, folder: Path) -> None:
    with replacing(folder) as draft:
        shutil.copytree(weights, draft, ignore=_TRAINER_FILES)


class RecordingReward(RewardFunction):
    """Keeps each held-out completion's figures, of which TRL logs only the means."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.samples: list[metrics.Sample] = []

    def _grade(
        self, prompts: Sequence[Text], completions: Sequence[Text], columns: Mapping[str, Any]
    ) -> list[GradedCompletion]:
        batch = super()._grade(prompts, completions, columns)
        if "held_out" in columns:
            self.samples += zip(
                columns["held_out"], map(GradedCompletion.metrics, batch), strict=True
            )
        return batch


class HeldOutCallback(TrainerCallback):  # type: ignore[misc]
    """Evaluates at the last step, inside training: DeepSpeed's ZeRO-2 cannot do so outside it."""

    def __init__(self, reward: RecordingReward, path: Path) -> None:
        self._reward, self._path = reward, path

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_evaluate |= state.global_step >= state.max_steps

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        samples, self._reward.samples = gather_object(self._reward.samples), []
        if state.is_world_process_zero:
            metrics.record_held_out(self._path, state.global_step, samples)


class MetricsCallback(TrainerCallback):  # type: ignore[misc]
    """Appends each log to a JSON Lines file."""

    def __init__(self, path: Path, stage: str) -> None:
        self._path, self._stage = path, stage

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            metrics.rewind(self._path, self._stage, state.global_step)

    def on_log(self, args: Any, state: Any, control: Any, **event: Any) -> None:
        if state.is_world_process_zero:
            metrics.append(self._path, self._stage, state.global_step, event["logs"])
