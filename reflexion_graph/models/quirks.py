"""What differs between providers and their models, where LangChain's `profile` does not say it."""

import re
import threading
from contextlib import suppress
from typing import Any

from reflexion_graph._compat.providers import anthropic_without_retries, sending_reasoning_back

OPENAI_REASONING = re.compile(r"o\d\b|gpt-[5-9](?!.*chat)")
"""These models take a temperature only while their reasoning is turned off."""

KEEP_THEIR_TEMPERATURE = re.compile(r"gemini-([3-9]|\d\d)")
"""Google warns that these loop, or reason worse, below their default temperature."""

ONLY_HOSTED = re.compile(r"o\d\b|gpt-\d|claude-|gemini-")
"""Nobody serves these models for themselves, so any other address is a proxy."""

_OPENAI_BREAKPOINTS = re.compile(r"(openai/)?gpt-(5\.([6-9]|\d\d)|[6-9])")
"""These match a cached prefix only at a breakpoint. Earlier models refuse breakpoints."""

_FINISH_THEIR_STREAMS = (
    *("openai", "azure", "anthropic", "google_genai", "openrouter", "deepseek", "ollama"),
    *("vllm", "local", "anthropic-bedrock"),
)

TIMEOUT = 300.0
"""Seconds that a server may stay silent before a request is given up."""

VLLM_URL = "http://localhost:8000/v1"

NO_KEEP_ALIVE = {"Connection": "close"}
"""A kept connection is tied to its event loop, and fails under a second `asyncio.run`."""

_building = threading.Lock()


def still_listens(model: Any) -> None:
    """Raise if nothing takes a new connection. A stopped vLLM may leave its old ones open."""
    from openai import APIStatusError, APITimeoutError

    with suppress(APIStatusError, APITimeoutError):
        model.root_client.with_options(max_retries=0, timeout=5).models.with_raw_response.list()


def finishes_streams(provider: str, model: str) -> bool:
    """Whether a complete stream from this model is sure to end with a finish reason."""
    return provider in _FINISH_THEIR_STREAMS or (provider == "amazon_bedrock" and "claude" in model)


def cache_mark(model: Any) -> dict[str, Any]:
    """What ends a cached prefix in a block of text. It is empty if the model needs no mark."""
    classes, name = _classes(model), getattr(model, "model_name", None) or ""
    if "ChatAnthropic" in classes or ("ChatOpenRouter" in classes and "anthropic/" in name):
        return {"cache_control": {"type": "ephemeral"}}
    if classes & {"BaseChatOpenAI", "ChatOpenRouter"} and _OPENAI_BREAKPOINTS.match(name):
        return {"prompt_cache_breakpoint": {"mode": "explicit"}}
    return {}


def is_openai(model: object) -> bool:
    return "BaseChatOpenAI" in _classes(model)


def _classes(model: Any) -> set[str]:
    """The model's classes by name, so that none has to be imported."""
    return {base.__name__ for base in type(model).__mro__}


def without_retries(model: Any) -> Any | None:
    """A copy of a model whose client does not retry, or `None` for an unknown provider.

    A client's own retries would go on after the run's deadline, and would multiply with ours.
    """
    classes = _classes(model)
    if "ChatDeepSeek" in classes:
        return sending_reasoning_back(_openai(model))
    if "BaseChatOpenAI" in classes:
        return _openai(model)
    if "ChatAnthropic" in classes:
        return anthropic_without_retries(model, async_headers=NO_KEEP_ALIVE)
    if "ChatGoogleGenerativeAI" in classes:
        return model.model_copy(update={"max_retries": 1})  # Its client counts the first try.
    if "ChatOpenRouter" in classes:  # With `max_retries=0`, its SDK would retry for an hour.
        options = {"http_headers": NO_KEEP_ALIVE, **model.model_kwargs, "retries": None}
        return model.model_copy(update={"model_kwargs": options})
    return None


def _openai(model: Any) -> Any:
    """The copy also gets a time-out if it has none. An SDK client of the user's is left alone."""
    from openai.types.chat import ChatCompletion, ChatCompletionChunk

    with _building:  # The SDK builds these on first use, which breaks if two threads do it at once.
        ChatCompletion.model_rebuild()
        ChatCompletionChunk.model_rebuild()
    wanted = ("stream_usage", "require_finish_signal")
    changes: dict[str, Any] = {name: True for name in wanted if getattr(model, name, True) is None}
    for root_name, name in (("root_client", "client"), ("root_async_client", "async_client")):
        root = getattr(model, root_name)
        if root is not None and getattr(model, name) is root.chat.completions:
            shared_pool = name == "async_client" and model.http_async_client is None
            root = root.with_options(
                max_retries=0,
                timeout=root.timeout or TIMEOUT,
                default_headers=NO_KEEP_ALIVE if shared_pool else None,
            )
            changes |= {root_name: root, name: root.chat.completions}
    return model.model_copy(update=changes)
