"""How to reach a model's server: its address, its key and the time-out."""

import os
import re
from urllib.parse import urlsplit

from reflexion_graph._util.redaction import redact
from reflexion_graph.errors import InputError

TIMEOUT = 300.0
"""Seconds that a server may stay silent before a request is given up."""

VLLM_URL = "http://localhost:8000/v1"

ONLY_HOSTED = re.compile(r"gpt-\d|o\d\b|claude-|gemini-")
"""Models that nobody serves for themselves, so that another address is a proxy."""

NO_KEEP_ALIVE = {"Connection": "close"}
"""A kept connection is tied to its event loop, and fails under a second `asyncio.run`."""


def key_setting(variable: str) -> dict[str, str]:
    """The `api_key` setting from an environment variable, or no setting if it is empty."""
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds a character that no key has. Copy the key again.")
    return {"api_key": key} if key else {}


def checked_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InputError(f"The base URL {redact(url)!r} should look like {VLLM_URL}.")
    return url.strip().rstrip("/")


def api_root(url: str) -> str:
    """A bare host means its `/v1`, where every OpenAI-compatible server answers."""
    url = checked_url(url)
    return url if urlsplit(url).path else f"{url}/v1"
