"""Telling a service's fault from a bug, and wording it as an `Outage`.

LangChain's `ModelError` classes and HTTP statuses come first. Errors that an SDK or an HTTP library
raises directly are known by their classes' names, so that none of those has to be imported.
"""

import json
import random
import re
import time
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from langchain_core import exceptions as langchain

from reflexion_graph._compat.providers import client_has_retried
from reflexion_graph._util.redaction import redact, request_headers, scrub, sent_keys
from reflexion_graph.errors import (
    ContextOverflow,
    InputError,
    ModelOutage,
    ModelRefusal,
    Outage,
    ReflexionError,
)

LONGEST_PAUSE = 120.0
"""A server that asks for a longer wait than this is not waited for."""

Kind = Literal[
    "overflow",
    "key",
    "missing",
    "quota",
    "busy",
    "server",
    "timeout",
    "down",
    "broken",
    "refused",
    "filtered",
    "unencodable",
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
    "filtered": ("refused to answer, or its provider's filter did", "Reword the task."),
    "unencodable": (
        "cannot be sent text with a lone surrogate, which is no character",
        "Read the text in its right encoding, or with errors='replace'.",
    ),
}
_TRANSIENT = {"busy", "server", "timeout", "down", "broken"}
_PROVIDERS = {
    *("openai", "anthropic", "google", "groq", "mistralai", "cohere", "ollama", "botocore"),
    *("litellm", "fireworks", "together", "openrouter", "azure", "huggingface_hub", "pydantic_ai"),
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
    langchain.ModelRefusalError: "filtered",
}
_BY_NAME: dict[Kind, str] = {
    "timeout": r"Timeout|^DeadlineExceeded",
    "filtered": r"^(ContentFilterFinishReason|OpenAIRefusal)Error",
    # With no HTTP status, `APIError` and `ResponseError` are error events inside a stream.
    "broken": r"^(Incomplete|ReadError|(Remote)?Protocol|ChunkedEnc|ClientPayload|EventStream)"
    r"|^(API(Status)?|Response(Validation|Streaming)?)Error$",
    "down": r"Connect|^(Network|Proxy|URL|SSL|MaxRetry)Error|^gaierror",
    "key": r"^NoCredentials",
}
_ERRORS: dict[Kind, type[Outage | InputError]] = {
    "overflow": ContextOverflow,
    "filtered": ModelRefusal,
    "unencodable": InputError,
}
_FILTER = re.compile(
    r"invalid_prompt|content[_ ](filter|policy|management|exists risk)|was flagged"
    r"|data_inspection_failed|(cyber|bio)_policy",
    re.IGNORECASE,
)
# The clients' words for a reply with status 200 that is not a completion.
_NO_COMPLETION = re.compile(r"Unexpected response type|choices|No generation|No data received")
# The words of OpenAI's Responses API and of OpenRouter for a reply that holds an error.
_ERROR_IN_REPLY = re.compile(r"ResponseError\(|Response \S+ failed|API returned an error")
_CODE = re.compile(r"\(code: (\d{3})\)")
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
        retries = _aws_metadata(self.error).get("RetryAttempts")
        return bool(retries) or client_has_retried(request_headers(self.error))

    @property
    def objection(self) -> str:
        """What the server says against the request's settings. Empty for any other fault."""
        return _words(self.error) if self.kind == "refused" else ""

    def pause_before(self, retry: int) -> float | None:
        """The seconds to wait before a retry (counted from 1), or `None` if it is pointless."""
        conflict = self.of_model and self.status == 409  # OpenAI's own client retries this too.
        if self.kind not in _TRANSIENT and not conflict:
            return None
        if (asked := _retry_after(self.error)) is not None:
            return asked if asked <= LONGEST_PAUSE else None
        return min(2.0 ** (retry - 1), 30) * random.uniform(0.75, 1.25)

    def outage(
        self, subject: str | None = None, *, tries: int = 1, keys: Iterable[str] = ()
    ) -> Outage | InputError:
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
        kind = _ERRORS.get(self.kind, ModelOutage if of_model else Outage)
        outage = kind(redact(f"{message} {remedy}", known))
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
    if _is_unencodable(error) and (of_model or _raised_by_client(error)):
        return Fault(error, "unencodable")
    if not (of_model or builtin or packages & _TRANSPORTS):
        return _fault_of_bad_reply(error) if _raised_by_client(error) else None
    status = _status(error)
    if isinstance(error, langchain.ContextOverflowError):
        return Fault(error, "overflow", status)
    if status:
        return Fault(error, _kind_of_status(status, _words(error)), status, of_model)
    if kind := _kind_of_class(error):
        if kind in ("broken", "refused"):
            kind = _kind_of_words(_words(error)) or kind
        return Fault(error, kind, None, of_model)
    if of_langchain and error.__cause__ and (inner := fault_of(error.__cause__)):
        return Fault(error, inner.kind, inner.status)
    return None


def _fault_of_bad_reply(error: Exception) -> Fault | None:
    """The fault behind the plain error that a client raises for a bad reply with status 200."""
    words = str(error)
    if isinstance(error, ValueError) and error.args:
        body = error.args[0]
        if isinstance(body, dict):
            status = body["code"] if isinstance(body.get("code"), int) else None
        else:
            status = int(code[1]) if (code := _CODE.search(words)) else None
        if status:
            return Fault(error, _kind_of_status(status, words), status)
        if isinstance(body, dict) or _ERROR_IN_REPLY.search(f"{body!r}"):
            return Fault(error, _kind_of_words(words) or "server")
    unreadable = isinstance(error, json.JSONDecodeError | IndexError)
    return Fault(error, "broken") if unreadable or _NO_COMPLETION.search(words) else None


def _raised_by_client(error: Exception) -> bool:
    """Whether a chat model's client raised this itself, and not the code around or inside it."""
    frames = traceback.walk_tb(error.__traceback__)
    modules = [frame.f_globals.get("__name__", "") for frame, _ in frames]
    base = "langchain_core.language_models.chat_models"
    if base not in modules:
        return False
    origin = next(name for name in reversed(modules) if name.partition(".")[0] != "json")
    package = origin.partition(".")[0]
    integration = package.startswith("langchain_") and package != "langchain_core"
    return origin == base or integration or package in _PROVIDERS | _TRANSPORTS


def _is_unencodable(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, UnicodeEncodeError):
        if re.search(r"no (low|high) surrogate|(lone|invalid) surrogate", str(error)):
            return True  # The client escaped it, and the server refused.
        error = error.__cause__
    return error is not None and "surrogates" in error.reason


def as_outage(error: BaseException) -> Outage | InputError | None:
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


def _kind_of_words(text: str) -> Kind | None:
    return "filtered" if _FILTER.search(text) else "overflow" if _OVERFLOW.search(text) else None


def _kind_of_status(status: int, text: str) -> Kind:
    """What an HTTP status means, given the words that came with it."""
    if status == 402 or (status == 429 and "insufficient_quota" in text):
        return "quota"
    if status == 429 or "ThrottlingException" in text:
        return "busy"
    if status in (400, 403, 422, 451) and _FILTER.search(text):
        return "filtered"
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
    candidates.append(_aws_metadata(error).get("HTTPStatusCode"))
    candidates += [getattr(error, name, None) for name in ("status_code", "status", "code")]
    codes = (int(code) for code in map(str, candidates) if code.isdecimal())
    return next((code for code in codes if 400 <= code < 600), None)


def _aws_metadata(error: BaseException) -> dict[str, Any]:
    response = getattr(error, "response", None)
    return response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}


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
