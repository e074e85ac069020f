"""From a model string to a chat model."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any

from reflexion_graph.errors import InputError, unknown_name
from reflexion_graph.models.connection import (
    NO_KEEP_ALIVE,
    TIMEOUT,
    VLLM_URL,
    api_root,
    checked_url,
    key_setting,
)
from reflexion_graph.models.keys import redact

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

_FORMS = "Name it as openai:NAME (or another LangChain provider), vllm:NAME, local or local:NAME."
_NO_TIMEOUT_SETTING = ("cohere", "huggingface", "ibm", "litellm", "nvidia")
# These providers notice a missing key only at the first request.
_LATE_KEYS = {
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "mistralai": ("MISTRAL_API_KEY",),
}


def resolve_model(
    model: str | BaseChatModel, *, base_url: str | None = None, timeout: float | None = None
) -> BaseChatModel:
    """The chat model that a string names. A model is returned as it is. No request is made."""
    if not isinstance(model, str):
        return _given(model, base_url)
    if timeout is not None and not 0 < timeout <= 1e6:
        raise InputError(f"The time-out must be more than 0 and at most 1e6 s, not {timeout}.")
    provider, colon, name = (part.strip() for part in model.partition(":"))
    provider = provider.lower().replace("-", "_")
    if provider == "local" and (name or not colon):
        if base_url:
            raise InputError(
                "The local model starts its own server. For a base URL, use vllm:NAME."
            )
        from reflexion_graph.models.local import local_model

        return local_model(name or None, timeout=timeout) if timeout else local_model(name or None)
    if not provider or not name:
        raise InputError(f"{model!r} is not a provider and a model's name. {_FORMS}")
    timeout = timeout or TIMEOUT
    if provider == "vllm":
        return _vllm(name, base_url or os.environ.get("REFLEXION_BASE_URL") or VLLM_URL, timeout)
    if provider == "openai":
        return _openai(name, base_url, timeout)
    return _other(provider, name, base_url, timeout)


def _given(model: object, base_url: str | None) -> BaseChatModel:
    from langchain_core.language_models import BaseChatModel

    if not isinstance(model, BaseChatModel):
        raise InputError(f"Expected a chat model or a model string, not {type(model).__name__}.")
    if base_url:
        raise InputError("A base URL goes with a model string. Set it on the model itself.")
    return model


def _vllm(name: str, base_url: str, timeout: float) -> BaseChatModel:
    from reflexion_graph.models.served import ServedChatModel

    settings = {"model": name, "base_url": api_root(base_url), **_openai_timeouts(timeout)}
    return ServedChatModel.model_validate(settings | key_setting("VLLM_API_KEY"))


def _openai(name: str, base_url: str | None, timeout: float) -> BaseChatModel:
    base_url = base_url or os.environ.get("OPENAI_API_BASE") or os.environ.get("OPENAI_BASE_URL")
    settings = {"model": name, "max_retries": 0, **_openai_timeouts(timeout)} | key_setting(
        "OPENAI_API_KEY"
    )
    if base_url:
        from reflexion_graph.models.served import ServedChatModel

        settings |= {"base_url": api_root(base_url), "provider": "openai"}
        return ServedChatModel.model_validate(settings | {"use_responses_api": None})
    if "api_key" not in settings:
        raise InputError(f"openai:{name} needs a key: set OPENAI_API_KEY. 'local' needs none.")
    from langchain_openai import ChatOpenAI

    return ChatOpenAI.model_validate(settings | {"default_headers": NO_KEEP_ALIVE})


def _openai_timeouts(timeout: float) -> dict[str, Any]:
    """`ChatOpenAI` has a second time-out for async streams, of 120 s whatever the first is."""
    return {"timeout": timeout, "stream_chunk_timeout": timeout}


def _other(provider: str, name: str, base_url: str | None, timeout: float) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

    settings: dict[str, Any] = {"base_url": checked_url(base_url)} if base_url else {}
    if provider == "ollama":
        settings["client_kwargs"] = {"timeout": timeout}
    elif provider not in _NO_TIMEOUT_SETTING:
        # Some providers take only whole seconds.
        settings["timeout"] = int(timeout) if timeout == int(timeout) else timeout
    try:
        model: BaseChatModel = init_chat_model(name, model_provider=provider, **settings)
    except Exception as error:
        if known := re.search(r"Supported model providers are: (.+)", str(error)):
            names = [*known[1].split(", "), "local", "vllm"]
            raise unknown_name("model provider", provider, names) from None
        raise InputError(f"Cannot use {provider}:{name}. {_reason(error)}") from None
    variables = _LATE_KEYS.get(provider, ())
    if variables and not base_url and not any(map(os.environ.get, variables)):
        raise InputError(f"{provider}:{name} needs a key: set {variables[0]}.")
    return model


def _reason(error: Exception) -> str:
    from pydantic import ValidationError

    if isinstance(error, ValidationError):  # Its own text quotes the settings, key included.
        return redact("; ".join(problem["msg"] for problem in error.errors()))
    return redact(str(error))
