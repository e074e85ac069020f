"""Copies of the providers' models whose clients do not retry.

A client's own retries would go on after the run's deadline, and would multiply with ours.
"""

from collections.abc import Callable
from typing import Any

from reflexion_graph._compat.providers import sending_reasoning_back, with_anthropic_options

TIMEOUT = 300.0
"""Seconds that a server may stay silent before a request is given up."""

VLLM_URL = "http://localhost:8000/v1"

NO_KEEP_ALIVE = {"Connection": "close"}
"""A kept connection is tied to its event loop, and fails under a second `asyncio.run`."""


def _openai(model: Any) -> Any:
    """The copy also gets a time-out if it has none. An SDK client of the user's is left alone."""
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


def _deepseek(model: Any) -> Any:
    return sending_reasoning_back(_openai(model))


def _anthropic(model: Any) -> Any:
    return with_anthropic_options(model, max_retries=0, async_headers=NO_KEEP_ALIVE)


def _gemini(model: Any) -> Any:
    return model.model_copy(update={"max_retries": 1})  # Its client counts the first try.


def _openrouter(model: Any) -> Any:
    """With `max_retries=0`, its SDK would retry for an hour."""
    options = {"http_headers": NO_KEEP_ALIVE, **model.model_kwargs, "retries": None}
    return model.model_copy(update={"model_kwargs": options})


WITHOUT_RETRIES: dict[str, Callable[[Any], Any]] = {
    "BaseChatOpenAI": _openai,
    "ChatDeepSeek": _deepseek,
    "ChatAnthropic": _anthropic,
    "ChatGoogleGenerativeAI": _gemini,
    "ChatOpenRouter": _openrouter,
}
"""What makes the copy, by the name of the model's class, so that no provider is imported."""
