"""What differs between models, where LangChain's `model.profile` does not say it."""

import re

OPENAI_REASONING = re.compile(r"o\d\b|gpt-[5-9](?!.*chat)")
"""These models take a temperature only while their reasoning is turned off."""

KEEP_THEIR_TEMPERATURE = re.compile(r"gemini-([3-9]|\d\d)")
"""Google warns that these loop, or reason worse, below their default temperature."""

ONLY_HOSTED = re.compile(r"o\d\b|gpt-\d|claude-|gemini-")
"""Nobody serves these models for themselves, so any other address is a proxy."""

_FINISH_THEIR_STREAMS = (
    *("openai", "azure", "anthropic", "google_genai", "openrouter", "deepseek", "ollama"),
    *("vllm", "local", "anthropic-bedrock"),
)


def finishes_streams(provider: str, model: str) -> bool:
    """Whether a complete stream from this model is sure to end with a finish reason."""
    return provider in _FINISH_THEIR_STREAMS or (provider == "amazon_bedrock" and "claude" in model)
