"""Mending: ask only for the parts that a verdict faults, and put them in place by code."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from itertools import pairwise
from operator import getitem
from typing import Any, NamedTuple

from reflexion_graph.extraction import json_spans
from reflexion_graph.extraction.fences import after_reasoning
from reflexion_graph.models.reply import Reply
from reflexion_graph.prompts import render
from reflexion_graph.types import Attempt, Draft, FaultyPart, Json

REMOVE = "<remove>"
"""The value that takes a part out, since null and an empty text are values like any other."""
_OBJECT = re.compile(r'\{\s*"')
_BULLET = re.compile(r"\s*(?:[-*+]|\d+[.)])?\s*")
_WORD_START = re.compile(r"(?<!\w)\S")
_ANY_TYPE = ["string", "number", "boolean", "null", "array", "object"]
_BLANK = "..."
_ABSENT: Any = object()

Path = tuple[str | int, ...]


class Part(NamedTuple):
    """A place in a draft that is to be written again."""

    path: Path
    span: tuple[int, int] | None
    """Where in the text at `path`. With `None`, the part is the whole value."""
    value: Any
    feedback: str
    optional: bool


def parts_of(attempt: Attempt) -> dict[str, Part]:
    """The faulty parts, by the names that the model is given.

    There are none unless every fault is found in one place, apart from the others, and more than
    half of the draft is left as it is.
    """
    found: dict[tuple[Path, tuple[int, int] | None], Part] = {}
    for fault in () if attempt.cut_off or attempt.snapshot else attempt.verdict.faults:
        if (part := _located(attempt.output, fault)) is None:
            return {}
        if same := found.get(part[:2]):
            part = part._replace(feedback=f"{same.feedback}\n{part.feedback}")
        found[part[:2]] = part
    parts = [found[place] for place in sorted(found, key=lambda at: (at[0], at[1] or ()))]
    named = {
        str(number) if part.span else ".".join(map(str, part.path)): part
        for number, part in enumerate(parts, 1)
    }
    overlap = any(_overlap(*two) for two in pairwise(parts))
    if not parts or overlap or len(named) < len(parts):
        return {}
    size = sum(len(_shown(part.value)) for part in parts)
    return named if 2 * size < len(_shown(attempt.output)) else {}


def _located(output: Any, fault: FaultyPart) -> Part | None:
    """A path may end in a key that is missing. A quote has to occur exactly once."""
    path, value = tuple[str | int, ...](), output
    for step in fault.path:
        if isinstance(value, list) and str(step).isdecimal() and int(step) < len(value):
            path, value = (*path, int(step)), value[int(step)]
        elif isinstance(value, dict):
            path, value = (*path, str(step)), value.get(str(step), _ABSENT)
        else:
            return None
    if not (quote := fault.quote.strip()):
        return Part(path, None, value, fault.feedback, fault.optional) if path else None
    if not isinstance(value, str) or not 0 <= (start := value.find(quote)) == value.rfind(quote):
        return None
    return Part(path, (start, start + len(quote)), quote, fault.feedback, fault.optional)


def _overlap(one: Part, other: Part) -> bool:
    if one.path == other.path and one.span and other.span:
        return one.span[0] < other.span[1] and other.span[0] < one.span[1]
    return all(a == b for a, b in zip(one.path, other.path, strict=False))


def _shown(value: Any) -> str:
    return render("mend_absent") if value is _ABSENT else json.dumps(value, ensure_ascii=False)


def _listed(parts: dict[str, Part]) -> str:
    return "\n\n".join(
        render("mend_part", name=_shown(name), value=_shown(part.value), feedback=part.feedback)
        + (render("mend_optional", remove=_shown(REMOVE)) if part.optional else "")
        for name, part in parts.items()
    )


def render_request(parts: dict[str, Part]) -> str:
    """What the model is asked, after it has been shown its draft."""
    blanks = (f"{_shown(n)}: {_shown(_BLANK) if p.span else _BLANK}" for n, p in parts.items())
    form = f"{{{', '.join(blanks)}}}"
    return render("mend", parts=_listed(parts), form=form)


def shape_of(parts: dict[str, Part]) -> Json:
    """The same form, for a server that can enforce it. A small model would go on explaining."""
    fields = {name: {"type": "string" if part.span else _ANY_TYPE} for name, part in parts.items()}
    schema = {"type": "object", "properties": fields, "required": [*fields]}
    return {"name": "parts", "schema": schema | {"additionalProperties": False}}


def mended(output: Any, parts: dict[str, Part], reply: Reply) -> Draft:
    """The output with the reply's new parts in place. Nothing else in it can change."""
    given = next((new for new in _answers(reply.text, parts) if new), None)
    if reply.refusal is not None or given is None:
        invalid = render("mend_unusable", parts=_listed(parts))
        return Draft(output=output, reply=reply.text, refusal=reply.refusal, invalid=invalid)
    root: Any = [deepcopy(output)]
    # Later places go first, so that a change does not move those that are still to come.
    for name in sorted(given, key=lambda name: parts[name][:2], reverse=True):
        *within, key = (0, *parts[name].path)
        holder, new = reduce(getitem, within, root), given[name]
        if span := parts[name].span:
            holder[key] = _spliced(holder[key], span, new)
        elif new != REMOVE:
            holder[key] = new
        elif parts[name].value is not _ABSENT:
            del holder[key]
    return Draft(output=root[0], reasoning=reply.reasoning)


def _answers(text: str, parts: dict[str, Part]) -> Iterator[dict[str, Any]]:
    """The new parts in each JSON object of a reply, the last object first."""
    for _, span in reversed(list(json_spans.spans(after_reasoning(text), _OBJECT))):
        with suppress(ValueError):
            given = json_spans.parse(span).items()
            yield {key: new for key, new in given if key in parts and _is_usable(new, parts[key])}


def _is_usable(new: Any, part: Part) -> bool:
    """Deleting a claim or a field is an easy way to pass a check, so the check has to allow it."""
    if part.span and not isinstance(new, str):
        return False
    deletes = new == REMOVE or (part.span is not None and not new.strip())
    return part.optional if deletes else new != _BLANK


def _echo(before: str, new: str) -> int:
    """How much of the start of `new` repeats the words that precede its place."""
    near = max(0, len(before) - len(new))
    tails = (before[word.start() :] for word in _WORD_START.finditer(before, near))
    return next((len(tail) for tail in tails if new.startswith(tail)), 0)


def _spliced(text: str, span: tuple[int, int], new: str) -> str:
    """A part that is taken out takes a space with it, or its line if nothing else is on that."""
    before, after = text[: span[0]], text[span[1] :]
    if new.strip() not in ("", REMOVE):
        new = new.strip()[_echo(before, new.strip()) :]
        return before + new[: len(new) - _echo(after[::-1], new[::-1])] + after
    above, last_break, start = before.rpartition("\n")
    rest, next_break, below = after.partition("\n")
    if _BULLET.fullmatch(start + rest):
        return above + (last_break if next_break else "") + below
    return before.removesuffix(" ") + after if start.strip() else before + after.removeprefix(" ")
