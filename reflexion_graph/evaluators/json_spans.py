"""Finding JSON in a reply that may also hold fences and prose."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from reflexion_graph.extraction.fences import Block, read_blocks
from reflexion_graph.extraction.syntax import squeeze

_START = re.compile(r"""\{\s*["'}]|\[\s*(?:[-\d"{\[\]]|true|false|null)""")
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|[{}\[\]]|```')


def parse(text: str) -> Any:
    """Read strict JSON, which a checkpoint can hold. Anything else raises `ValueError`."""
    return from_json(text.encode(errors="replace"), allow_inf_nan=False)


def spans(text: str, opening: re.Pattern[str] = _START) -> Iterator[str]:
    """Each outermost object or array, valid or not. Nothing nested in a broken one is yielded."""
    return (text[start:end] for start, end in _bounds(text, opening))


def placed(text: str) -> Iterator[tuple[Block, bool]]:
    """Each span as a block, fenced if it fills a fence, and whether it stands apart from prose."""
    blocks = (block for block in read_blocks(text, _START) if block.fenced)
    fences = {squeeze(b.text): b for b in blocks if not b.label or b.label.startswith("json")}
    for start, end in _bounds(text, _START):
        span, before, after = (
            text[start:end],
            text[max(start - 80, 0) : start],
            text[end : end + 80],
        )
        apart = re.search(r"(?:\A|\n)[ \t]*\Z", before) and re.match(r"[ \t]*(?:\n|\Z)", after)
        fence = fences.get(squeeze(span))
        block = replace(fence, text=span) if fence else Block(span, fenced=False)
        yield block, bool(fence or apart)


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
