"""Finding JSON in a reply that may also hold fences and prose."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

_START = re.compile(r"""\{\s*["'}]|\[\s*(?:[-\d"{\[\]]|true|false|null)""")
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|[{}\[\]]|```')


def parse(text: str) -> Any:
    """Strict JSON, which a checkpoint can hold, or a `ValueError`."""
    return from_json(text.encode(errors="replace"), allow_inf_nan=False)


def spans(text: str) -> Iterator[str]:
    """Each outermost object or array, valid or not. Nothing nested in a broken one is yielded."""
    end = 0
    while start := _START.search(text, end):
        depth, end = 0, len(text)
        for token in _TOKEN.finditer(text, start.start()):
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
            if depth == 0 or token[0] == "```":
                end = token.start() if depth else token.end()
                break
        yield text[start.start() : end]


def values(text: str) -> Iterator[Any]:
    """The data of each valid span."""
    for span in spans(text):
        try:
            yield parse(span)
        except ValueError:
            continue
