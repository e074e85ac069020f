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


def spans(text: str, opening: re.Pattern[str]) -> Iterator[tuple[int, str]]:
    """The position and text of each outermost object or array, valid or not.

    Nothing that is nested in a broken one is yielded.
    """
    end = 0
    while start := opening.search(text, end):
        depth, end = 0, len(text)
        for token in _TOKEN.finditer(text, start.start()):
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
            if depth == 0 or token[0] == "```":
                end = token.start() if depth else token.end()
                break
        yield start.start(), text[start.start() : end]


def json_blocks(text: str) -> Iterator[tuple[Block, bool]]:
    """Each span as a block, and whether it fills a fence or has lines of its own."""
    blocks = (block for block in read_blocks(text, _START) if block.fenced)
    fences = {squeeze(b.text): b for b in blocks if not b.label or b.label.startswith("json")}
    for start, span in spans(text, _START):
        if fence := fences.get(squeeze(span)):
            yield replace(fence, text=span), True
            continue
        before = text[max(start - 80, 0) : start].rpartition("\n")[2]
        after = text[start + len(span) : start + len(span) + 80].partition("\n")[0]
        yield Block(span, fenced=False), not (before + after).strip()
