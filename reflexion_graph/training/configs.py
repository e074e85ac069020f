"""Builds TRL's and PEFT's configs from a recipe and fits the data, before any weights load."""

# mypy: disable-error-code="import-not-found"

import dataclasses
import difflib
import math
import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, get_type_hints

from peft import LoraConfig
from pydantic import TypeAdapter, ValidationError
from transformers import AutoConfig, AutoTokenizer
from trl import GRPOConfig, SFTConfig

from reflexion_graph._util.redaction import redact
from reflexion_graph.errors import InputError, missing_extra, unknown_name
from reflexion_graph.reflexicoder.reward import think_prefill
from reflexion_graph.training.exporting import TrainingRow
from reflexion_graph.training.output import OutputFolder, say
from reflexion_graph.training.recipe import Recipe
from reflexion_graph.training.rows import TrainingData

_QUIET: dict[str, Any] = {"report_to": "none"}
_RESERVED = ("output_dir", "resume_from_checkpoint", "eval_on_start", "remove_unused_columns")
# TRL checks these only once it is training. Their help texts list the values.
_ENUM_SETTINGS = (
    *("loss_type", "vllm_mode", "importance_sampling_level", "multi_objective_aggregation"),
    "vllm_importance_sampling_mode",
)
_POSITIVE = (
    *("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps"),
    *("num_generations", "num_generations_eval", "max_completion_length", "max_length"),
    *("num_iterations", "temperature", "learning_rate", "num_train_epochs", "r"),
)
_SCALARS = (bool, int, float, str)
_PLAIN = {*_SCALARS, *(kind | None for kind in _SCALARS)}


def grpo_config(recipe: Recipe) -> Any:
    defaults = _QUIET | {"output_dir": str(OutputFolder(recipe).checkpoints)}
    if recipe.held_out:
        size = recipe.grpo.get("num_generations_eval") or recipe.grpo.get("num_generations") or 8
        defaults |= {"do_eval": True, "per_device_eval_batch_size": size}
    config = _build("grpo", GRPOConfig, recipe.grpo, defaults)
    group = config.num_generations_eval or config.num_generations
    if recipe.held_out and config.per_device_eval_batch_size * config.world_size % group:
        raise InputError(f"grpo.per_device_eval_batch_size must be a multiple of {group}.")
    if config.eval_strategy != "no" and not recipe.held_out:
        raise InputError("grpo.eval_strategy needs 'held_out' tasks to evaluate on.")
    if config.use_vllm and not find_spec("vllm"):
        raise missing_extra("vllm", "grpo.use_vllm")
    return config


def sft_config(recipe: Recipe) -> Any:
    assert recipe.warm_start is not None
    defaults = _QUIET | {"output_dir": str(OutputFolder(recipe).warm_checkpoints)}
    if "model_init_kwargs" in recipe.grpo:
        defaults["model_init_kwargs"] = recipe.grpo["model_init_kwargs"]
    config = _build("warm_start.sft", SFTConfig, recipe.warm_start.sft, defaults)
    if config.eval_strategy != "no":
        raise InputError("warm_start.sft.eval_strategy: a warm start has nothing to evaluate on.")
    return config


def lora_config(recipe: Recipe) -> Any:
    if recipe.lora is None:
        return None
    defaults = {"task_type": "CAUSAL_LM", "target_modules": "all-linear"}
    lora = _build("lora", LoraConfig, recipe.lora, defaults)
    if lora.layer_replication:
        raise InputError("Invalid lora: layer_replication cannot be merged into a model.")
    if "niter" in str(lora.init_lora_weights) or lora.init_lora_weights == "loftq":
        raise InputError(
            f"Invalid lora: {lora.init_lora_weights} changes the base in a way that merging and "
            "resuming cannot undo. Set init_lora_weights to pissa."
        )
    return lora


def _build(section: str, kind: type, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Any:
    fields = {field.name: field for field in dataclasses.fields(kind) if field.init}
    hints = get_type_hints(kind)
    values = {}
    unset = {name: value for name, value in defaults.items() if name not in given}
    for name, value in {**given, **unset}.items():  # a default may be a copy of a given value
        if name in _RESERVED and name in given:
            raise InputError(f"{section}.{name} is set by `reflexion train`. Remove it.")
        if name not in fields:
            nearest = difflib.get_close_matches(name, fields, n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise InputError(f"{section}.{name} is not a setting of {kind.__name__}.{hint}")
        values[name] = _checked(f"{section}.{name}", fields[name], hints[name], value)
    try:
        return kind(**values)
    except (ValueError, TypeError, ImportError, OSError) as error:
        raise InputError(f"Invalid {section}: {error}") from None


def _checked(place: str, field: "dataclasses.Field[Any]", hint: Any, value: Any) -> Any:
    if field.name == "scale_rewards" and isinstance(value, bool):  # its hint says only `str`
        return value
    # Do not turn an int into a float: in some settings it means steps, and a float a share.
    if hint in _PLAIN and not (type(value) is int and hint in (float, float | None)):
        try:
            value = TypeAdapter(hint).validate_python(value)
        except ValidationError as error:
            raise InputError(f"{place}: {error.errors()[0]['msg']}, not {value!r}.") from None
    if field.name in _POSITIVE and isinstance(value, int | float) and not 0 < value < math.inf:
        raise InputError(f"{place} must be a finite number above 0, not {value}.")
    if field.name in _ENUM_SETTINGS and value is not None:
        words = set(re.findall(r"""['"`]([a-z_]+)['"`]""", field.metadata.get("help", "")))
        if words and value not in words:
            raise unknown_name(place, value, words)
    return value


def fit_to_model(recipe: Recipe, data: TrainingData) -> TrainingData:
    """The rows that fit the recipe's lengths. Longer ones are dropped, never truncated."""
    sft = sft_config(recipe) if recipe.warm_start else None
    config = grpo_config(recipe) if recipe.data else sft_config(recipe)
    lora_config(recipe)  # refuses a bad setting
    tokenizer = _tokenizer(recipe.model, config)
    template = (config.chat_template_kwargs if recipe.data else None) or {}

    def render(messages: list[TrainingRow], *, prompt: bool, tools: Any = None) -> str:
        options = {"tokenize": False, "add_generation_prompt": prompt, "tools": tools, **template}
        return str(tokenizer.apply_chat_template(messages, **options))

    def within(
        limit: int | None, setting: str, what: str, rows: list[TrainingRow]
    ) -> list[TrainingRow]:
        def tokens(row: TrainingRow) -> int:
            messages = row["prompt"] + row.get("completion", [])
            text = render(messages, prompt="completion" not in row, tools=row.get("tools"))
            return len(tokenizer.encode(text, add_special_tokens=False))

        kept = [row for row in rows if limit is None or tokens(row) <= limit]
        if rows and not kept:
            raise InputError(f"All {len(rows)} {what} are longer than {setting}, {limit}.")
        if rows:
            over = f" ({len(rows) - len(kept)} more are longer than {setting})"
            say(f"{what.capitalize()}: {len(kept)}{over if len(kept) < len(rows) else ''}")
        return kept

    asked = next((row["prompt"] for row in (*data.train, *data.warm_start)), None)
    if asked is None:  # the recipe has only a warm start, and that has finished
        return data
    try:
        prefill = think_prefill(render(asked, prompt=True))
    except Exception as error:  # a template can raise anything
        raise InputError(f"The chat template of {recipe.model} cannot be used: {error}") from None

    def tasks(what: str, rows: list[TrainingRow]) -> list[TrainingRow]:
        kept = within(recipe.max_prompt_tokens, "max_prompt_tokens", what, rows)
        return [row | {"prefill": prefill} for row in kept]

    train, held_out = tasks("training tasks", data.train), tasks("held-out tasks", data.held_out)
    if train and len(train) < (batch := config.generation_batch_size // config.num_generations):
        raise InputError(f"One batch takes {batch} tasks, and there are only {len(train)}.")
    warm = [_for_template(row, prefill, template) for row in data.warm_start]
    limit = sft.max_length if sft else None
    return TrainingData(train, held_out, within(limit, "sft.max_length", "warm-start rows", warm))


def _tokenizer(name: str, config: Any) -> Any:
    given = config.model_init_kwargs or {}
    trust = {"trust_remote_code": given.get("trust_remote_code", config.trust_remote_code)}
    try:
        AutoConfig.from_pretrained(name, revision=given.get("revision"), **trust)
        return AutoTokenizer.from_pretrained(name, revision=given.get("revision"), **trust)
    except (OSError, ValueError, ImportError) as error:
        raise InputError(f"Cannot load the model {name!r}: {redact(str(error))}") from None


def _for_template(row: TrainingRow, prefill: str, template: dict[str, Any]) -> TrainingRow:
    """A template that writes an empty think block itself must not be given a second."""
    first, *rest = row["completion"]
    if "</think>" in prefill and str(first.get("content")).startswith("<think>"):
        first = first | {"content": first["content"].partition("</think>\n")[2]}
    row = row | {"completion": [first, *rest]}
    return row | {"chat_template_kwargs": template} if template else row
