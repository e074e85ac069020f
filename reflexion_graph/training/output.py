"""The output folder: where each file goes, and when a second run may resume from it."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from reflexion_graph.errors import InputError
from reflexion_graph.files.documents import read_document
from reflexion_graph.files.errors import located
from reflexion_graph.files.writing import write_atomic
from reflexion_graph.training.recipe import Recipe

_MAY_CHANGE = ("grpo", "output")
_IN_CHECKPOINT = (
    *("optim", "optim_args", "optim_target_modules", "weight_decay"),
    *("adam_beta1", "adam_beta2", "adam_epsilon"),
    *("seed", "data_seed", "shuffle_dataset", "metric_for_best_model", "greater_is_better"),
    *("deepspeed", "fsdp", "fsdp_config", "parallelism_config"),
)
"""Settings that a checkpoint's state overrides, or depends on."""
_SCHEDULE = ("learning_rate", "lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps")
_WEIGHTS = re.compile(r"(pytorch_|adapter_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?")
"""Files of weights. Old ones are never kept, even if the new shards have different names."""

_Settings = Mapping[str, Any]


class OutputFolder:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self.folder = Path(recipe.output).expanduser()
        self.model = self.folder / "model"
        self.adapter = self.folder / "adapter"
        self.checkpoints = self.folder / "checkpoints"
        self.warm_model = self.folder / "warm-start" if recipe.data else self.model
        self.warm_checkpoints = self.folder / "warm-start-checkpoints"
        self.metrics = self.folder / "metrics.jsonl"
        self.held_out = self.folder / "held-out.json"
        self._saved_recipe = self.folder / "recipe.json"
        self._saved_prompts = self.folder / ".held-out-prompts.json"

    def check(self) -> None:
        """Refuse a folder that holds anything but an earlier start of this training."""
        real = Path(os.path.realpath(self.folder))  # `new/..` exists only once `new` is made
        if real.exists() and not real.is_dir():
            raise InputError(f"The output {self.folder} is not a folder.")
        if not _is_saved_recipe(self._saved_recipe):
            if real.exists() and any(real.glob("[!.]*")):
                raise InputError(f"The output {self.folder} holds other files. Name a new folder.")
            return
        self._refuse_foreign_files()
        if not self._has_progress():
            return
        earlier = self._earlier_recipe()
        fixed = (name for name in Recipe.model_fields if name not in _MAY_CHANGE)
        if changed := [n for n in fixed if getattr(earlier, n) != getattr(self._recipe, n)]:
            raise InputError(
                f"{self.folder} holds a training with another {' and '.join(changed)}. Only 'grpo' "
                "may change when one is resumed. To start afresh, name a new output."
            )
        if settings := self._fixed_changes(earlier.grpo, self._recipe.grpo):
            raise InputError(
                f"{self.folder} holds a training with another {_listed(settings)}, which cannot "
                "change when it is resumed. Change that back, or name a new output."
            )

    def check_steps_left(self, config: Any) -> None:
        """Refuse a change to a `GRPOConfig` that no step is left to use."""
        _, state = last_saved(self.checkpoints) or (None, {})
        if not state or not is_finished(state, config):
            return
        changed = _changes(self._earlier_recipe().grpo, self._recipe.grpo)
        if config.max_steps == state["global_step"]:  # the user is stopping at this checkpoint
            changed -= {"max_steps"}
        if changed:
            raise InputError(
                f"{self.folder} is already trained to step {state['global_step']}, so the change "
                f"to {_listed(changed)} would have no effect. Raise grpo.max_steps to train on, "
                "or name a new output."
            )

    def _earlier_recipe(self) -> Recipe:
        saved = read_document(self._saved_recipe)
        with located(str(self._saved_recipe)):
            return Recipe.load(saved)

    def _fixed_changes(self, old: _Settings, new: _Settings) -> set[str]:
        """The changed settings of `grpo` that can no longer change at this stage."""
        fixed = set()
        if self._recipe.warm_start:
            fixed.add("chat_template_kwargs")
        if last_saved(self.checkpoints):
            fixed |= _fixed_by_checkpoint(old) | _fixed_by_checkpoint(new)
        if fixed and _weights_loaded(old) != _weights_loaded(new):
            fixed.add("model_init_kwargs")
        return fixed & _changes(old, new)

    def claim(self, held_out: Sequence[Mapping[str, Any]] = ()) -> None:
        """Save what a resumed run must keep. A start that saved no weights loses its figures."""
        prompts = json.dumps([json.loads(row["task"])["prompt"] for row in held_out])
        if not self._has_progress():
            for path in (self.metrics, self.held_out, self._saved_prompts):
                path.unlink(missing_ok=True)
        elif self._saved_prompts.exists() and self._saved_prompts.read_text("utf-8") != prompts:
            raise InputError("The held-out tasks have changed. Restore them, or name a new output.")
        if held_out:
            write_atomic(self._saved_prompts, prompts)
        saved = {"format": self._recipe.format, **self._recipe.compact()}
        write_atomic(self._saved_recipe, json.dumps(saved, indent=2) + "\n")

    def _refuse_foreign_files(self) -> None:
        """Refuse to overwrite a file that the user has put in the folder since the last run."""
        is_ours = {
            self.metrics: _starts_with(self.metrics, '{"format": 1, "stage": '),
            self.held_out: _starts_with(self.held_out, '{\n  "format": 1,\n  "before": '),
            self.model: _is_model(self.model, "config.json"),
            self.warm_model: _is_model(self.warm_model, "config.json"),
            self.adapter: _is_model(self.adapter, "adapter_config.json"),
        }
        for path, ours in is_ours.items():
            if os.path.lexists(path) and not ours:
                raise InputError(
                    f"The training would overwrite {path}, which it did not make. Move it away."
                )

    def _has_progress(self) -> bool:
        stages = (self.checkpoints, self.warm_checkpoints)
        return self.warm_model.exists() or self.model.exists() or any(map(last_saved, stages))


def _changes(old: _Settings, new: _Settings) -> set[str]:
    return {name for name in (*old, *new) if old.get(name) != new.get(name)}


def _listed(names: set[str]) -> str:
    return " and ".join(f"grpo.{name}" for name in sorted(names))


def _fixed_by_checkpoint(settings: _Settings) -> set[str]:
    """The settings that cannot change after a checkpoint. `ResumeCallback` applies some others."""
    fixed = set(_IN_CHECKPOINT)
    has_own_schedule = (
        settings.get("lr_scheduler_type") in ("reduce_lr_on_plateau", "greedy")
        or str(settings.get("optim")).endswith("layerwise")
        or settings.get("deepspeed")
        or os.environ.get("ACCELERATE_USE_DEEPSPEED") == "true"
    )
    if has_own_schedule:
        fixed.update(_SCHEDULE)
    if settings.get("use_adaptive_entropy"):
        fixed.add("entropy_coef")
    if settings.get("auto_find_batch_size"):
        fixed.add("per_device_train_batch_size")
    return fixed


def _weights_loaded(settings: _Settings) -> Any:
    """`model_init_kwargs`, without those that leave the weights as they are."""
    loading = settings.get("model_init_kwargs") or {}
    if not isinstance(loading, dict):
        return loading
    return {k: v for k, v in loading.items() if k not in ("attn_implementation", "device_map")}


def _is_saved_recipe(path: Path) -> bool:
    """Whether `claim` wrote this file, unlike a recipe of the user's that has the same name."""
    try:
        text = path.read_text("utf-8")
        saved = json.loads(text)
    except (OSError, ValueError):
        return False
    return (
        text.startswith('{\n  "format": ')
        and text == json.dumps(saved, indent=2) + "\n"
        and (isinstance(saved.get("data"), list) or isinstance(saved.get("warm_start"), dict))
    )


def _starts_with(path: Path, start: str) -> bool:
    """Whether a file begins with `start`, or was cut off before the end of `start`."""
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        return start.startswith(file.read(len(start)))


def _is_model(folder: Path, config: str) -> bool:
    return not folder.is_symlink() and (folder / config).is_file()


def last_saved(folder: Path) -> tuple[Path, dict[str, Any]] | None:
    """The newest whole checkpoint and its trainer's state, which is the last file to be written."""
    saved = []
    for path in folder.glob("checkpoint-*/trainer_state.json"):
        with suppress(ValueError):
            saved.append((path.parent, json.loads(path.read_text("utf-8"))))
    return max(saved, key=lambda each: each[1]["global_step"], default=None)


def is_finished(state: Mapping[str, Any], config: Any) -> bool:
    """Whether a checkpoint has taken all the steps that a trainer's config asks for."""
    if config.max_steps > 0:
        return bool(state["global_step"] >= config.max_steps)
    return bool(state["epoch"] >= config.num_train_epochs)


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """A place to write to, which becomes `folder` only once it is whole.

    The old folder is moved away before it is deleted, so that a kill cannot leave a part of it.
    Files that only the old folder has, such as a GGUF that the user made there, are carried over.
    """
    draft, old = (folder.with_name(f".{folder.name}.{kind}") for kind in ("partial", "old"))

    def tidy() -> None:
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)

    def replaced(parent: str, names: list[str]) -> list[str]:
        own = names if Path(parent) == folder else []
        return [name for name in own if os.path.lexists(draft / name) or _WEIGHTS.fullmatch(name)]

    tidy()
    try:
        yield draft
        if folder.exists():
            shutil.copytree(folder, draft, symlinks=True, ignore=replaced, dirs_exist_ok=True)
            folder.rename(old)
        draft.rename(folder)
    finally:
        tidy()


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(line: str) -> None:
    if is_first_process():
        print(line, file=sys.stderr, flush=True)
