"""Choosing the block that a reply gives as its answer, be it a program, a file, a query or JSON."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeVar

from reflexion_graph.extraction.fences import Block, Place

_OLD = re.compile(
    r"\b(?:buggy|original|previous|old|earlier|incorrect|wrong|broken|faulty|flawed|failing|first|your)"
    r" (?!problem|task)(?:\w+ )?(?:code|version|function|implementation|solution|attempt|one)\b"
    r"|\b(?:buggy|original|previous|old|incorrect|wrong|broken|failing) (?:file|query|json)\b"
    r"|^\W*(?:before|wrong|buggy|incorrect|original|bad)\W*$"
    r"|\b(?:do not|don't|never) (?:do|write|use) (?:this|it)\b|\bcommon mistake\b"
    r"|\b(?:instead of|rather than)(?: this)?\W*$"
    r"|\bthe (?:bug|mistake|error) (?:was|is) (?:here|in)\b",
    re.IGNORECASE,
)
_NEW = re.compile(
    r"\b(?:fix\w*|correct\w*|updat\w+|revis\w+|improv\w+|rewrit\w+|modif\w+|replac\w+|new|final"
    r"|unlike|should|becomes?|complete\w*|with|here(?:'s| is) your)\b",
    re.IGNORECASE,
)
ELISION = re.compile(
    r"^[ \t]++\.\.\.[ \t]*+(?:#.*)?$|^(?:[ \t]++#|[ \t]*+(?://|/\*))[ \t]*+\(?(?:\.\.\."
    r"|rest of (?:the |your )?(?:code|func|file)"
    r"|(?:same as|unchanged from) (?:before|above)|existing code)",
    re.IGNORECASE | re.MULTILINE,
)
"""A line that stands for code which the model left out."""


class Fit(IntEnum):
    """How well a block answers the task."""

    SNIPPET = 0
    RELATED = 1
    """It is of the right kind, but not what was asked for: a helper, or another file."""
    BODY = 2
    """It may be the answer, though it lacks the name that would say so."""
    SOLUTION = 3


@dataclass(frozen=True, eq=False)
class Option:
    """A block, with the facts by which it is ranked. The reader of each language finds them."""

    block: Block
    fit: Fit
    quoted: bool
    """The reply shows it as the wrong or the old version."""
    partial: bool = False
    """It leaves parts out, or the reply ended in the middle of it."""
    parses: bool = True
    likeness: tuple[float, ...] = ()
    """These break a tie that nothing else does. The higher one wins."""


AnyOption = TypeVar("AnyOption", bound=Option)


def choose(options: Sequence[AnyOption]) -> AnyOption:
    """The last whole answer, in the most final part of the reply that has one."""

    def answers(option: Option) -> bool:
        return option.fit >= Fit.BODY and not option.quoted

    places = (option.block.place for option in options if answers(option) and not option.partial)
    place = max(places, default=Place.THOUGHT)

    def rank(option: Option) -> tuple[float, ...]:
        return (
            option.block.place >= place,
            option.fit >= Fit.BODY,
            answers(option),
            option.fit,
            not option.quoted,
            not option.partial,
            option.parses,
            option.block.place,
            option.block.fenced,
            *option.likeness,
        )

    return max(reversed(options), key=rank)


def is_quoted(block: Block) -> bool:
    """Whether the sentence before a block, or a comment on its first line, calls it old."""
    heading = block.text[:200].partition("\n")[0].strip()
    comment = [heading] if heading.startswith(("#", "//", "--")) else []
    labels = [introduction(block), *comment]
    return any(map(_OLD.search, labels)) and not any(map(_NEW.search, labels))


def introduction(block: Block) -> str:
    """The last sentence before a block."""
    return re.split(r"[.!?] ", block.lead[-400:].strip())[-1]
