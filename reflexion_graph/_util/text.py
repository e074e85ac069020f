"""Fitting text into a prompt, a report or a terminal."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reflexion_graph.types import Step

MAX_REPLY = 1_000_000
"""The most characters in a model's reply. About 250,000 tokens, which no model writes at once."""
STEPS_ROOM = 12_000
_GIVE_UP = re.compile(r"^[ *`]*GIVE UP\**:(.*)", re.M)


def shorten(text: str, limit: int | None) -> str:
    """Keep both ends of a long text, and say how much was cut between them."""
    if limit is None or len(text) <= limit:
        return text
    head = limit * 2 // 3
    tail = len(text) - (limit - head)
    return f"{text[:head]}\n[... {len(text) - limit} characters cut ...]\n{text[tail:]}"


def fenced(text: str) -> str:
    """Quote text in a Markdown fence that nothing inside it can close."""
    longest = max(map(len, re.findall("```+", text)), default=2)
    fence = "`" * (longest + 1)
    return f"{fence}\n{text.rstrip()}\n{fence}"


def paragraphs(*parts: str) -> str:
    """Join the parts that are not blank."""
    return "\n\n".join(part.strip("\n") for part in parts if part.strip())


def listed(names: Sequence[str], most: int = 5) -> str:
    """Give the first few names on one line, and count the rest."""
    first = ", ".join(name[:200].replace("\n", r"\n") for name in names[:most])
    return f"{first} and {len(names) - most:,} more" if len(names) > most else first


def reason_to_give_up(reply: str, request: str) -> str | None:
    """What follows `GIVE UP:` at the start of a line, unless that only echoes the request."""
    reasons = (reason.strip(" *`\r") for reason in _GIVE_UP.findall(reply))
    return next((reason for reason in reasons if reason and f": {reason}" not in request), None)


def call_text(call: Mapping[str, Any]) -> str:
    """A tool call, with its arguments as JSON."""
    return f"{call['name']}({json.dumps(call['args'], ensure_ascii=False, default=str)})"


def render_steps(steps: Sequence["Step"], room: int = STEPS_ROOM) -> str:
    """A numbered trajectory. Long thoughts and observations are cut before any step is."""

    def text(limit: int) -> str:
        lines = []
        for number, step in enumerate(steps, 1):
            lines.append(f"Step {number}")
            for label in ("thought", "action", "observation"):
                if value := getattr(step, label):
                    lines.append(f"  {label}: {shorten(value, limit)}")
        return "\n".join(lines)

    limit = room
    while len(whole := text(limit)) > room and limit > 160:
        limit //= 2
    return shorten(whole, room)
