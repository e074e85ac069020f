"""What a stage of a chain has found by running a draft, as later stages and reports read it."""

import base64
import mimetypes
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from reflexion_graph.types import Json

PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""The types that both models and browsers take."""


def stored_file(name: str, content: bytes) -> Json:
    """A file as JSON: its `mime_type`, and its `text` or else its `base64`."""
    kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
    with suppress(UnicodeDecodeError):
        if b"\0" not in content and kind not in PICTURES:
            return {"mime_type": kind, "text": content.decode()}
    return {"mime_type": kind, "base64": base64.b64encode(content).decode()}


def files_in(data: Mapping[str, Any]) -> dict[str, Json]:
    """The stored files in a verdict's data. A user's stage may keep other things under that key."""
    files = data["files"].items() if isinstance(data.get("files"), dict) else ()
    return {name: file for name, file in files if isinstance(file, dict) and "mime_type" in file}


def pictures(data: Mapping[str, Any]) -> list[Json]:
    """The pictures among those files, as blocks of a message."""
    return [{"type": "image", **f} for f in files_in(data).values() if f["mime_type"] in PICTURES]


def readable(data: Mapping[str, Any]) -> Json:
    """The data, with only a binary file's type. Claims are the draft's own words."""
    found = {key: value for key, value in data.items() if key != "claims"}
    if files := files_in(data):
        found["files"] = {name: file.get("text", file["mime_type"]) for name, file in files.items()}
    return found
