"""From a model string to a chat model."""

from __future__ import annotations

import math
import os
import re
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from reflexion_graph._util.redaction import redact
from reflexion_graph.errors import InputError, unknown_name
from reflexion_graph.models.quirks import NO_KEEP_ALIVE, ONLY_HOSTED, TIMEOUT, VLLM_URL

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

_FORMS = "Name it as openai:NAME (or another LangChain provider), vllm:NAME, local or local:NAME."
_NO_TIMEOUT_SETTING = ("cohere", "huggingface", "ibm", "litellm", "nvidia")
_BEDROCK = ("bedrock", "bedrock_converse")
_CLIENT_RETRIES = 2
"""These serve a user's code that calls the model itself. Our own calls turn them off."""
# These providers notice a missing key only at the first request.
_LATE_KEYS = {
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "mistralai": ("MISTRAL_API_KEY",),
}


def resolve_model(
    model: str | BaseChatModel, *, base_url: str | None = None, timeout: float | None = None
) -> BaseChatModel:
    """The chat model that a string names. A model is returned as it is. No request is made."""
    from langchain_core.language_models import BaseChatModel

    if isinstance(model, BaseChatModel):
        if base_url:
            raise InputError("A base URL goes with a model string. Set it on the model itself.")
        return model
    if not isinstance(model, str):
        raise InputError(f"Expected a chat model or a model string, not {type(model).__name__}.")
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
        url = base_url or os.environ.get("REFLEXION_BASE_URL") or VLLM_URL
        return _served(url, _openai_settings(name, timeout, "VLLM_API_KEY"))
    if provider == "openai":
        return _openai(name, base_url, timeout)
    return _other(provider, name, base_url, timeout)


def _openai(name: str, base_url: str | None, timeout: float) -> BaseChatModel:
    base_url = base_url or os.environ.get("OPENAI_API_BASE") or os.environ.get("OPENAI_BASE_URL")
    settings = _openai_settings(name, timeout, "OPENAI_API_KEY")
    if base_url:
        # OpenAI lets only verified organisations stream some of its models.
        settings["streams_by_default"] = not ONLY_HOSTED.match(name)
        return _served(base_url, settings | {"provider": "openai", "use_responses_api": None})
    if "api_key" not in settings:
        raise InputError(f"openai:{name} needs a key: set OPENAI_API_KEY. 'local' needs none.")
    from langchain_openai import ChatOpenAI

    return ChatOpenAI.model_validate(settings | {"default_headers": NO_KEEP_ALIVE})


def _openai_settings(name: str, timeout: float, key_variable: str) -> dict[str, Any]:
    key = os.environ.get(key_variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{key_variable} holds a character that no key has. Copy the key again.")
    settings = {"model": name, "timeout": timeout, "max_retries": _CLIENT_RETRIES}
    # `ChatOpenAI` has a second time-out for async streams, of 120 s whatever the first is.
    settings["stream_chunk_timeout"] = timeout
    return settings | ({"api_key": key} if key else {})


def _served(base_url: str, settings: dict[str, Any]) -> BaseChatModel:
    from reflexion_graph.models.served import ServedChatModel

    url = _checked_url(base_url)
    if not urlsplit(url).path:
        url += "/v1"  # Every OpenAI-compatible server answers there.
    return ServedChatModel.model_validate(settings | {"base_url": url})


def _other(provider: str, name: str, base_url: str | None, timeout: float) -> BaseChatModel:
    from langchain.chat_models import init_chat_model
    from pydantic import ValidationError

    settings = _timeout_settings(provider, timeout)
    if base_url:
        settings["endpoint_url" if provider == "bedrock" else "base_url"] = _checked_url(base_url)
    if provider in _BEDROCK:
        settings["max_retries"] = 0  # botocore's cannot be turned off for one request.
    try:
        model: BaseChatModel = init_chat_model(name, model_provider=provider, **settings)
    except ValidationError as error:  # Its own text quotes the settings, key included.
        problems = "; ".join(problem["msg"] for problem in error.errors())
        raise InputError(f"Cannot use {provider}:{name}. {redact(problems)}") from None
    except Exception as error:
        if known := re.search(r"Supported model providers are: (.+)", str(error)):
            names = [*known[1].split(", "), "local", "vllm"]
            raise unknown_name("model provider", provider, names) from None
        raise InputError(f"Cannot use {provider}:{name}. {redact(str(error))}") from None
    if base_url and not _holds(model, _checked_url(base_url)):
        raise InputError(
            f"{provider}:{name} does not take a base URL, and would send the prompt to its usual "
            "address. Build the model yourself, with its own setting for the address."
        )
    variables = _LATE_KEYS.get(provider, ())
    if variables and not base_url and not any(map(os.environ.get, variables)):
        raise InputError(f"{provider}:{name} needs a key: set {variables[0]}.")
    return model


def _timeout_settings(provider: str, seconds: float) -> dict[str, Any]:
    if provider in _NO_TIMEOUT_SETTING:
        return {}
    if provider == "ollama":
        return {"client_kwargs": {"timeout": seconds, "headers": dict(NO_KEEP_ALIVE)}}
    if provider == "openrouter":
        return {"timeout": math.ceil(seconds * 1000)}
    if provider == "google_genai":
        return {"request_timeout": seconds}
    if provider in (*_BEDROCK, "mistralai") or seconds == int(seconds):  # Whole seconds only.
        return {"timeout": math.ceil(seconds)}
    return {"timeout": seconds}


def _holds(model: BaseChatModel, url: str) -> bool:
    """Whether a field took the address. LangChain ignores, or passes on, a name that it lacks."""
    values = (value for name, value in vars(model).items() if name != "model_kwargs")
    return any(url in str(value) for value in values if isinstance(value, str | dict))


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InputError(f"The base URL {redact(url)!r} should look like {VLLM_URL}.")
    return url.strip().rstrip("/")
