"""The warm start and GRPO, each on TRL's trainer and each resumed from its last checkpoint."""

# mypy: disable-error-code="import-not-found"

import json
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from accelerate import PartialState
from accelerate.utils import gather_object
from accelerate.utils.memory import clear_device_cache
from datasets import Dataset
from peft import PeftModel
from peft.tuners.tuners_utils import BaseTunerLayer
from transformers import TrainerCallback
from transformers.integrations.deepspeed import unset_hf_deepspeed_config
from trl import GRPOTrainer, SFTTrainer
from trl.trainer.utils import create_model_from_path

from reflexion_graph._util.redaction import redact
from reflexion_graph.errors import InputError
from reflexion_graph.files.documents import read_document
from reflexion_graph.files.writing import write_atomic
from reflexion_graph.reflexicoder import RewardFunction
from reflexion_graph.sandboxes import Sandbox
from reflexion_graph.training import metrics
from reflexion_graph.training.configs import grpo_config, lora_config, sft_config
from reflexion_graph.training.exporting import TrainingRow
from reflexion_graph.training.output import OutputFolder, is_finished, last_saved, replacing
from reflexion_graph.training.recipe import Recipe

_TRAINER_FILES = (
    *("optimizer*", "scheduler*", "scaler*", "rng_state*", "trainer_state*", "training_args*"),
    *("global_step*", "latest", "zero_to_fp32.py"),
)
_TOKENS = "tokens.json"
"""This file, beside the checkpoints, holds the trained vocabulary's size and special tokens."""
_TOKEN_IDS = ("bos_token_id", "eos_token_id", "pad_token_id")


class _GRPOTrainer(GRPOTrainer):  # type: ignore[misc]
    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Skip the loss, which would double the cost. An evaluation needs only the rewards."""
        self._prepare_inputs(inputs)
        return None, None, None


def warm_start(recipe: Recipe, rows: list[TrainingRow]) -> None:
    output, config = OutputFolder(recipe), sft_config(recipe)

    def trainer() -> Any:
        return SFTTrainer(
            recipe.model,
            args=config,
            train_dataset=Dataset.from_list(rows, on_mixed_types="use_json"),
            peft_config=lora_config(recipe),
            callbacks=[SavingCallback(output.metrics, "warm_start")],
        )

    weights, _ = _fit(trainer, config)
    if PartialState().is_main_process:
        if recipe.lora is not None and not recipe.data:
            _copy(weights, output.adapter)
        _publish(weights, recipe.model, config, output.warm_model)
        shutil.rmtree(output.warm_checkpoints)
    PartialState().wait_for_everyone()


def grpo(
    recipe: Recipe, rows: list[TrainingRow], held_out: list[TrainingRow], sandbox: Sandbox | None
) -> None:
    output, config = OutputFolder(recipe), grpo_config(recipe)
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
            callbacks=[SavingCallback(output.metrics, "grpo"), *measuring],
        )

    weights, step = _fit(trainer, config)
    if PartialState().is_main_process:
        metrics.keep_held_out_of(output.held_out, step)
        if recipe.lora is not None:
            _copy(weights, output.adapter)
        _publish(weights, start, config, output.model)
        shutil.rmtree(output.checkpoints / "final", ignore_errors=True)
    PartialState().wait_for_everyone()


def _fit(make_trainer: Callable[[], Any], config: Any) -> tuple[Path, int]:
    """Take the steps that are left. Return the folder of the weights or adapter, and its step."""
    folder = Path(config.output_dir)
    checkpoint, state = last_saved(folder) or (None, {})
    if checkpoint and is_finished(state, config):
        step = _final_step(state, config)
        return folder / f"checkpoint-{step}", step
    try:
        trainer = make_trainer()
    except (ValueError, ImportError, OSError) as error:
        raise InputError(f"The trainer cannot start: {redact(str(error))}") from None
    _check_adapter(trainer.model)
    if checkpoint:
        trainer.add_callback(ResumeCallback())
    trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    trainer.save_model(str(folder / "final"))
    step = _final_step(vars(trainer.state), config)
    trainer.accelerator.wait_for_everyone()
    trainer.accelerator.free_memory()
    del trainer
    clear_device_cache(garbage_collection=True)
    return folder / "final", step


def _check_adapter(model: Any) -> None:
    """Refuse an adapter that cannot be trained, or whose merged model would behave differently."""
    if isinstance(model.get_output_embeddings(), BaseTunerLayer):
        raise InputError(
            "Invalid lora: GRPO cannot train an adapter on lm_head. Remove it from the targets. "
            "To train that layer whole, name it in lora.modules_to_save."
        )
    configs = (model.config, model.config.get_text_config())
    tied = any(getattr(config, "tie_word_embeddings", False) for config in configs)
    if tied and isinstance(model.get_input_embeddings(), BaseTunerLayer):
        raise InputError(
            "Invalid lora: this model's embeddings are tied to lm_head, which merging an adapter "
            "on them would change too. Move them from the targets to lora.modules_to_save."
        )


def _final_step(state: Mapping[str, Any], config: Any) -> int:
    best = config.load_best_model_at_end and state.get("best_model_checkpoint")
    return int(state["best_global_step" if best else "global_step"])


def _publish(weights: Path, base: str, config: Any, folder: Path) -> None:
    """Save a full model that `local:` and vLLM can load, merging any adapter into its base."""
    if not (weights / "adapter_config.json").exists():
        _copy(weights, folder)
        return
    unset_hf_deepspeed_config()  # or ZeRO-3 would spread this copy over all processes
    loading = {
        "trust_remote_code": config.trust_remote_code,
        **(config.model_init_kwargs or {}),
        "device_map": None,
        "attn_implementation": None,
    }
    loading.pop("quantization_config", None)  # quantized weights would round the adapter away
    # This loads the class that TRL trained. An auto class may give the layers other names.
    model = create_model_from_path(base, **loading)
    tokens = weights.with_name(_TOKENS)
    resized = tokens.exists() and _set_tokens(model, read_document(tokens))
    # With a resized vocabulary PEFT saves lm_head twice, and then reports the spare key.
    check = "warn" if resized else "error"
    adapted = PeftModel.from_pretrained(
        model, weights, torch_device="cpu", strict_adapter_check=check
    )
    with replacing(folder) as draft:
        adapted.merge_and_unload().save_pretrained(draft)
        # The rest is the trainer's tokenizer or processor, with its chat template.
        others = shutil.ignore_patterns(*_TRAINER_FILES, "adapter_*", "README.md")
        shutil.copytree(weights, draft, ignore=others, dirs_exist_ok=True)


def _set_tokens(model: Any, tokens: Mapping[str, Any]) -> bool:
    """Give a base the tokens that it was trained with. True if its vocabulary was resized."""
    resized: bool = model.config.get_text_config().vocab_size != tokens["vocab_size"]
    if resized:
        model.resize_token_embeddings(tokens["vocab_size"])
    model.config.get_text_config().update(tokens["config"])
    for name, value in tokens["generation_config"].items():
        setattr(model.generation_config, name, value)
    return resized


def _copy(weights: Path, folder: Path) -> None:
    with replacing(folder) as draft:
        shutil.copytree(weights, draft, ignore=shutil.ignore_patterns(*_TRAINER_FILES))


class RecordingReward(RewardFunction):
    """Keeps each held-out completion's figures, of which TRL logs only the means."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.samples: list[metrics.HeldOutSample] = []

    def _measure(self, prompts: Any, completions: Any, columns: Any) -> list[dict[str, float]]:
        batch = super()._measure(prompts, completions, columns)
        if "held_out" in columns:
            self.samples += zip(columns["held_out"], batch, strict=True)
        return batch


class SavingCallback(TrainerCallback):  # type: ignore[misc]
    """Saves the logs, and what TRL changes outside any adapter, such as the end-of-turn id."""

    def __init__(self, path: Path, stage: str) -> None:
        self._path, self._stage = path, stage

    def on_log(self, args: Any, state: Any, control: Any, **event: Any) -> None:
        if state.is_world_process_zero:
            metrics.append(self._path, self._stage, state.global_step, event["logs"])

    def on_train_begin(self, args: Any, state: Any, control: Any, **event: Any) -> None:
        if not state.is_world_process_zero:
            return
        metrics.rewind(self._path, self._stage, state.global_step)
        text, generation = event["model"].config.get_text_config(), event["model"].generation_config
        tokens = {
            "vocab_size": text.vocab_size,
            "config": {name: getattr(text, name, None) for name in _TOKEN_IDS},
            "generation_config": {name: getattr(generation, name) for name in _TOKEN_IDS},
        }
        write_atomic(Path(args.output_dir, _TOKENS), json.dumps(tokens))


class ResumeCallback(TrainerCallback):  # type: ignore[misc]
    """Applies the recipe's intervals and learning rate, which a checkpoint has just overwritten."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **event: Any) -> None:
        state.compute_steps(args, state.max_steps)
        schedule = event["lr_scheduler"]
        if not hasattr(schedule, "lr_lambdas"):  # `OutputFolder.check` refuses a change to these
            return
        groups = schedule.optimizer.param_groups
        schedule.base_lrs = [args.learning_rate] * len(groups)
        schedule.last_epoch = state.global_step
        schedule._last_lr = [args.learning_rate * f(state.global_step) for f in schedule.lr_lambdas]
        for group, rate in zip(groups, schedule.get_last_lr(), strict=True):
            group.update(initial_lr=args.learning_rate, lr=rate)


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
