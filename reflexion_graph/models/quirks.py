"""What differs between models, where LangChain's `model.profile` does not say it."""

import re
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ModelFamily:
    names: str
    """A regular expression for the start of its models' names."""
    takes_temperature: Literal["always", "without_reasoning", "never"] = "always"
    only_hosted: bool = True
    """Nobody serves these models for themselves, so any other address is a proxy."""


FAMILIES = (
    ModelFamily(r"o\d\b|gpt-[5-9](?!.*chat)", takes_temperature="without_reasoning"),
    # Google warns that these loop, or reason worse, below their default temperature. A router
    # puts its own prefix before the name.
    ModelFamily(r".*gemini-([3-9]|\d\d)", takes_temperature="never", only_hosted=False),
    ModelFamily(r"gpt-\d|claude-|gemini-"),
)
"""The first family that matches a model's name decides about its temperature."""

ONLY_HOSTED = re.compile("|".join(family.names for family in FAMILIES if family.only_hosted))

_FINISH_THEIR_STREAMS = (
    *("openai", "azure", "anthropic", "google_genai", "openrouter", "deepseek", "ollama"),
    *("vllm", "local", "anthropic-bedrock"),
)


def finishes_streams(provider: str, model: str) -> bool:
    """Whether a complete stream from this model is sure to end with a finish reason."""
    return provider in _FINISH_THEIR_STREAMS or (provider == "amazon_bedrock" and "claude" in model)
