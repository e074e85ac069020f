"""Telling a service's fault from a bug, and wording it as an `Outage`.

LangChain's `ModelError` classes and HTTP statuses come first. Errors that an SDK or an HTTP library
raises directly are known by their classes' names, so that none of those has to be imported.
"""

import json
import random
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from langchain_core import exceptions as langchain

from reflexion_graph.errors import ContextOverflow, ModelOutage, Outage, ReflexionError
from reflexion_graph.models.keys import redact, request_headers, scrub, sent_keys
from reflexion_graph.unstable import client_has_retried

LONGEST_PAUSE = 120.0
"""A server that asks for a longer wait than this is not waited for."""

Kind = Literal[
    "overflow", "key", "missing", "quota", "busy", "server", "timeout", "down", "broken", "refused"
]

_WORDING: dict[Kind, tuple[str, str]] = {
    "overflow": (
        "cannot fit the request in its context window",
        "Shorten the task, or use a model with a longer context.",
    ),
    "key": ("refused the key", "Check the API key, and that it may use this model."),
    "missing": ("was not found", "Check the name and the base URL."),
    "quota": ("has no credit left", "Check the account's plan and billing."),
    "busy": ("is rate-limited", "Wait, or make fewer requests at once."),
    "server": ("failed on the server", "Try again later, or read the server's log."),
    "timeout": ("timed out", "Try again later, or raise the time-out."),
    "down": ("could not be reached", "Check the address, and that the server is running."),
    "broken": ("sent a broken reply", "Check the base URL, or read the server's log."),
    "refused": ("refused the request", "Check the request's settings."),
}
_TRANSIENT = {"busy", "server", "timeout", "down", "broken"}
_PROVIDERS = {
    *("openai", "anthropic", "google", "groq", "mistralai", "cohere", "ollama", "botocore"),
    *("litellm", "fireworks", "together", "openrouter", "azure", "huggingface_hub"),
}
_TRANSPORTS = {
    *("httpx", "httpx2", "httpcore", "httpcore2", "requests", "urllib3", "urllib", "aiohttp"),
    *("http", "ssl", "socket"),
}
_BY_TYPE: dict[type[langchain.ModelError], Kind] = {
    langchain.ModelTimeoutError: "timeout",
    langchain.ModelConnectionError: "down",
    langchain.ModelAuthenticationError: "key",
    langchain.ModelPermissionDeniedError: "key",
    langchain.ModelNotFoundError: "missing",
    langchain.ModelRateLimitError: "busy",
    langchain.ModelInvalidRequestError: "refused",
}
_BY_NAME: dict[Kind, str] = {
    "timeout": r"Timeout|^DeadlineExceeded",
    # A bare `APIError` is an error event inside a stream.
    "broken": r"^(Incomplete|ReadError|RemoteProtocol|ChunkedEnc|ClientPayload|APIError$)",
    "down": r"Connect|^(Network|Proxy|URL|SSL|MaxRetry)Error|^gaierror",
    "key": r"^NoCredentials",
}
_ABOUT_CAP = re.compile(r"max_?(\w+_|output)?tokens|num_predict", re.IGNORECASE)
# LangChain's words for a reply with status 200 that is not a completion.
_NO_COMPLETION = re.compile(r"Unexpected response type|'choices'|No generation")
_OVERFLOW = re.compile(
    r"context[ _-]?(length|window|size|limit)|(prompt|input) is too long|maximum model length"
    r"|too many (input )?tokens|token count.{0,40}exceeds|max_model_len|maximum prompt length"
    r"|`inputs` tokens \+",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Fault:
    """What went wrong with a service."""

    error: BaseException
    kind: Kind
    status: int | None = None
    of_model: bool = True

    @property
    def detail(self) -> str:
        """The server's own words."""
        body = getattr(self.error, "body", None) or next(iter(self.error.args), None)
        while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
            body = inner
        return body if isinstance(body, str) and body else str(self.error)

    @property
    def retried(self) -> bool:
        """Whether the client is known to have retried the request already."""
        return client_has_retried(request_headers(self.error))

    @property
    def retried_by_clients(self) -> bool:
        """Whether a client with retries turned on would have retried this.

        No client retries a cut stream, and Mistral's does not retry httpx's status errors.
        """
        names = (cls.__name__ for cls in type(self.error).__mro__)
        return self.kind != "broken" and "HTTPStatusError" not in names

    def refused_setting(self, names: Iterable[str]) -> str | None:
        """The one of these settings that the server objects to, such as a cap above its limit."""
        if self.kind not in ("refused", "overflow"):
            return None
        words = _words(self.error)
        for name in names:
            if not _ABOUT_CAP.match(name):
                if self.kind == "refused" and name in words:
                    return name
            elif self.kind == "overflow" or _ABOUT_CAP.search(words):
                return name
        return None

    def pause_before(self, retry: int) -> float | None:
        """The seconds to wait before a retry (counted from 1), or `None` if it is pointless."""
        conflict = self.of_model and self.status == 409  # OpenAI's own client retries this too.
        if self.kind not in _TRANSIENT and not conflict:
            return None
        if (asked := _retry_after(self.error)) is not None:
            return asked if asked <= LONGEST_PAUSE else None
        return min(2.0 ** (retry - 1), 30) * random.uniform(0.75, 1.25)

    def outage(
        self,
        subject: str | None = None,
        *,
        tries: int = 1,
        advice: str | None = None,
        keys: Iterable[str] = (),
    ) -> Outage:
        """The error to raise, with the cause and a remedy, and without any key."""
        known = [*keys, *sent_keys(self.error)]
        problem, remedy = _WORDING[self.kind]
        facts = [f"HTTP {self.status}"] if self.status else []
        facts += [f"{tries} tries"] if tries > 1 else []
        if (asked := _retry_after(self.error) or 0) > LONGEST_PAUSE:
            facts.append(f"it asks for a wait of {asked:.0f} s")
        detail = " ".join(redact(self.detail, known).split())[:400].rstrip(".")
        of_model = self.of_model or subject is not None
        subject = subject or ("The model" if of_model else "A service")
        aside = f" ({', '.join(facts)})" if facts else ""
        message = f"{subject} {problem}{aside}: {detail or type(self.error).__name__}."
        kind = ContextOverflow if self.kind == "overflow" else ModelOutage if of_model else Outage
        outage = kind(redact(f"{message} {advice or remedy}", known))
        outage.__cause__ = self.error if scrub(self.error, known) else None
        return outage


def fault_of(error: BaseException) -> Fault | None:
    """What an error from a provider, the network or HTTP means; `None` for any other error."""
    if isinstance(error, ReflexionError) or not isinstance(error, Exception):
        return None
    packages = {cls.__module__.partition(".")[0] for cls in type(error).__mro__}
    of_langchain = any(package.startswith("langchain") for package in packages)
    of_model = of_langchain or not packages.isdisjoint(_PROVIDERS)
    builtin = isinstance(error, ConnectionError | TimeoutError)
    if not (of_model or builtin or packages & _TRANSPORTS):
        return None
    status = _status(error)
    if isinstance(error, langchain.ContextOverflowError):
        return Fault(error, "overflow", status)
    if status:
        return Fault(error, _kind_of_status(status, _words(error)), status, of_model)
    if kind := _kind_of_class(error):
        overflow = kind in ("broken", "refused") and _OVERFLOW.search(_words(error))
        return Fault(error, "overflow" if overflow else kind, None, of_model)
    if of_langchain and error.__cause__ and (inner := fault_of(error.__cause__)):
        return Fault(error, inner.kind, inner.status)
    return None


def fault_of_bad_reply(error: Exception) -> Fault | None:
    """The fault behind what `ChatOpenAI` raises when a reply with status 200 is no completion."""
    if isinstance(error, ValueError) and error.args and isinstance(body := error.args[0], dict):
        status = body["code"] if isinstance(body.get("code"), int) else 500
        return Fault(error, _kind_of_status(status, str(body)), status)
    unreadable = isinstance(error, json.JSONDecodeError | IndexError)
    return Fault(error, "broken") if unreadable or _NO_COMPLETION.search(str(error)) else None


def as_outage(error: BaseException) -> Outage | None:
    """The typed outage for a fault that escaped from a user's code; `None` for anything else."""
    if isinstance(error, Outage):
        return error
    fault = fault_of(error)
    return fault.outage() if fault else None


def _kind_of_class(error: Exception) -> Kind | None:
    if isinstance(error, langchain.ModelError):
        for cls, kind in _BY_TYPE.items():
            if isinstance(error, cls):
                return kind
        if error.is_retryable:  # With no status, this is a stream that failed or ended early.
            return "broken"
    for kind, pattern in _BY_NAME.items():
        if any(re.search(pattern, cls.__name__) for cls in type(error).__mro__):
            return kind
    return None


def _words(error: BaseException) -> str:
    """An error's message, with the code and the parameter that its body names."""
    return f"{error} {getattr(error, 'body', None) or ''}"


def _kind_of_status(status: int, text: str) -> Kind:
    """What an HTTP status means, given the words that came with it."""
    if status == 402 or (status == 429 and "insufficient_quota" in text):
        return "quota"
    if status == 429 or "ThrottlingException" in text:
        return "busy"
    if status in (401, 403):
        return "key"
    if status == 413 or _OVERFLOW.search(text):
        return "overflow"
    if status in (408, 504):
        return "timeout"
    return "server" if status >= 500 else "missing" if status == 404 else "refused"


def _status(error: Exception) -> int | None:
    response: Any = getattr(error, "response", None)
    candidates = [getattr(response, "status_code", None)]
    if isinstance(response, dict):  # botocore
        candidates.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    candidates += [getattr(error, name, None) for name in ("status_code", "status", "code")]
    codes = (int(code) for code in map(str, candidates) if code.isdecimal())
    return next((code for code in codes if 400 <= code < 600), None)


def _retry_after(error: BaseException) -> float | None:
    """The seconds that a server asks us to wait, given as a number or as a date."""
    response = getattr(error, "response", None)
    headers = getattr(response, "headers", None) or getattr(error, "headers", None) or {}
    try:
        if milliseconds := headers.get("retry-after-ms"):
            return max(0.0, float(milliseconds) / 1000)
        if not (value := headers.get("retry-after")):
            return None
        if ":" in value:
            return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
        return max(0.0, float(value))
    except ValueError:
        return None
