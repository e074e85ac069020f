"""A training recipe: the YAML or JSON file that `reflexion train` takes."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue, PositiveInt, field_validator

from reflexion_graph._util.records import ONE_OR_MANY, Record
from reflexion_graph.errors import InputError, unknown_name
from reflexion_graph.files.documents import plain_keys, read_document
from reflexion_graph.files.errors import StrPath, located
from reflexion_graph.prompts import check_prompts
from reflexion_graph.reflexicoder import RewardFunction
from reflexion_graph.reflexicoder.reward import Formula

_Name = Annotated[str, Field(min_length=1)]
_Sources = Annotated[list[_Name], Field(min_length=1), ONE_OR_MANY]
_Options = dict[str, JsonValue]
_SECTIONS = ("prompts", "reward", "lora", "warm_start", "sft", "grpo")
_REWARD_KEYS = (*Formula.model_fields, "scoring", "concurrency")


class WarmStart(Record):
    runs: _Sources
    """Files from `export`, saved runs, or benchmarks' folders."""
    sft: _Options = {}
    """Settings for TRL's `SFTConfig`."""


class Recipe(Record):
    format: Literal[1] = 1
    model: _Name
    data: _Sources | None = None
    """The tasks for GRPO. Without them, training ends after the warm start."""
    held_out: _Sources | None = None
    output: _Name
    max_checks: PositiveInt | None = None
    """Of a task's input-output checks, only this many of the longest are run."""
    max_prompt_tokens: PositiveInt | None = None
    """A task with a longer prompt is left out."""
    prompts: dict[str, str] = {}
    reward: _Options = {}
    """Settings for `RewardFunction`."""
    lora: dict[str, JsonValue] | None = None
    """Settings for PEFT's `LoraConfig`. Without it, all weights are trained."""
    warm_start: WarmStart | None = None
    grpo: _Options = {}
    """Settings for TRL's `GRPOConfig`."""

    @field_validator("lora", mode="before")
    @classmethod
    def _switch(cls, value: Any) -> Any:
        if value is None:
            raise ValueError("it is empty: write true for LoRA's defaults, or false for no LoRA")
        return {} if value is True else None if value is False else value


def read_recipe(path: StrPath) -> Recipe:
    """Read a recipe, and make every check that does not need TRL."""
    document = read_document(path)
    with located(str(path)):
        if not isinstance(document, dict):
            raise InputError("A recipe is a mapping with 'model', 'data' and 'output'.")
        recipe = Recipe.load(_plain(document))
        if recipe.data is None and not recipe.warm_start:
            raise InputError("A recipe needs 'data' for GRPO, a 'warm_start', or both.")
        unused = {"grpo", "reward", "held_out"} & recipe.compact().keys()
        if recipe.data is None and unused:
            raise InputError(f"{min(unused)!r} is for GRPO, which needs the tasks under 'data'.")
        check_prompts(recipe.prompts)
        _check_reward(recipe.reward)
        _refuse_tokens("grpo", recipe.grpo)
        if recipe.warm_start:
            _refuse_tokens("warm_start.sft", recipe.warm_start.sft)
    return recipe


def _plain(section: dict[Any, Any]) -> dict[str, Any]:
    """Normalise the keys of sections, but not those inside a setting, and drop empty sections."""
    one_word = {re.sub("LoRA|vLLM", lambda m: m[0].upper(), str(k)): v for k, v in section.items()}
    plain: dict[str, Any] = {}
    for key, value in plain_keys(one_word).items():
        if key in _SECTIONS and isinstance(value, dict):
            plain[key] = _plain(value)
        elif key not in _SECTIONS or key == "lora" or value is not None:
            plain[key] = value
    return plain


def _check_reward(settings: dict[str, Any]) -> None:
    if "sandbox" in settings:
        raise InputError("The sandbox is not part of a recipe: choose it with --sandbox.")
    for key in settings:
        if key not in _REWARD_KEYS:
            raise unknown_name("key of the reward", key, _REWARD_KEYS)
    RewardFunction(**settings)


def _refuse_tokens(section: str, settings: dict[str, Any]) -> None:
    """Refuse a hub token, which would be saved with the recipe and with each checkpoint."""
    loading = settings.get("model_init_kwargs")
    token = loading.get("token") if isinstance(loading, dict) else None
    if settings.get("hub_token") or isinstance(token, str):
        raise InputError(f"{section} holds a token, which would be saved. Set HF_TOKEN instead.")
