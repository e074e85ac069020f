"""Copies of the providers' models whose clients do not retry.

A client's own retries would go on after the run's deadline, and would multiply with ours.
"""

from typing import Any

from reflexion_graph._compat.providers import sending_reasoning_back, with_anthropic_options

TIMEOUT = 300.0
"""Seconds that a server may stay silent before a request is given up."""

VLLM_URL = "http://localhost:8000/v1"

NO_KEEP_ALIVE = {"Connection": "close"}
"""A kept connection is tied to its event loop, and fails under a second `asyncio.run`."""


def without_retries(model: Any) -> Any | None:
    """The copy, or `None` for an unknown provider. Classes go by name, so that none is imported."""
    classes = {base.__name__ for base in type(model).__mro__}
    if "ChatDeepSeek" in classes:
        return sending_reasoning_back(_openai(model))
    if "BaseChatOpenAI" in classes:
        return _openai(model)
    if "ChatAnthropic" in classes:
        return with_anthropic_options(model, max_retries=0, async_headers=NO_KEEP_ALIVE)
    if "ChatGoogleGenerativeAI" in classes:
        return model.model_copy(update={"max_retries": 1})  # Its client counts the first try.
    if "ChatOpenRouter" in classes:  # With `max_retries=0`, its SDK would retry for an hour.
        options = {"http_headers": NO_KEEP_ALIVE, **model.model_kwargs, "retries": None}
        return model.model_copy(update={"model_kwargs": options})
    return None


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
