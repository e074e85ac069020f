"""Finding JSON in a reply that may also hold fences and prose."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

_START = re.compile(r"""\{\s*["'}]|\[\s*(?:[-\d"{\[\]]|true|false|null)""")
_FENCE = re.compile(r"```(?:json\w*)?\s*\Z", re.IGNORECASE)
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|[{}\[\]]|```')


def parse(text: str) -> Any:
    """Strict JSON, which a checkpoint can hold, or a `ValueError`."""
    return from_json(text.encode(errors="replace"), allow_inf_nan=False)


def spans(text: str, opening: re.Pattern[str] = _START) -> Iterator[str]:
    """Each outermost object or array, valid or not. Nothing nested in a broken one is yielded."""
    return (text[start:end] for start, end in _bounds(text, opening))


def placed(text: str) -> Iterator[tuple[str, str]]:
    """Each span, and its place: a "fence" for JSON, a "line" of its own, or "prose"."""
    for start, end in _bounds(text, _START):
        before, after = text[max(start - 80, 0) : start], text[end : end + 80]
        if _FENCE.search(before) and re.match(r"\s*(?:```|\Z)", after):
            yield text[start:end], "fence"
        elif re.search(r"(?:\A|\n)[ \t]*\Z", before) and re.match(r"[ \t\r]*(?:\n|\Z)", after):
            yield text[start:end], "line"
        else:
            yield text[start:end], "prose"


def _bounds(text: str, opening: re.Pattern[str]) -> Iterator[tuple[int, int]]:
    end = 0
    while start := opening.search(text, end):
        depth, end = 0, len(text)
        for token in _TOKEN.finditer(text, start.start()):
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
            if depth == 0 or token[0] == "```":
                end = token.start() if depth else token.end()
                break
        yield start.start(), end
