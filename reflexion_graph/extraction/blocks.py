"""Finding the blocks of Python in a reply: in fences, in tags, or amid prose."""

import html
import json
import keyword
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from reflexion_graph.extraction.fences import MARKDOWN, Block, plain_lines, read_blocks
from reflexion_graph.extraction.syntax import (
    Open,
    dedent,
    is_code,
    margin,
    parse,
    scan,
    trim,
    without_strings,
)

DEFINITION = re.compile(r"\s*+(?:@.*+\n\s*+)*+(?:(?:async )?def \w+\s*\(|class \w+\s*[:(])")
_STATEMENT = re.compile(
    r"""\s*+(?:
        (?:def|class|async|import|from|for|while|if|try|with|return|yield|raise|assert|del|global
          |print|pass|match)\b
        | @\w | [rR]?(?:\"\"\"|''')
        | [^\W\d][\w.]*+[(\[]
        | [*(\[]?[^\W\d][\w.,*)\] ]*+(?::[^=]*+)?[-+*/%|&^<>]{0,2}=
    )""",
    re.VERBOSE,
)
_CLAUSE = re.compile(r"\s*+(?:(?:else|finally)\s*:|(?:elif|except)\b)")
_WORD_PAIR = re.compile(r"\b([^\W\d]++) (?=([^\W\d]++))")
_KEYWORDS = {*keyword.kwlist, "print", "match", "case"}

_PYTHON = re.compile(r"i?py(?:thon|py)?[\d.]*|code|.*\.py")
_CODE_START = re.compile(rf"{DEFINITION.pattern}|(?:import|from|return) ")


class Piece(NamedTuple):
    """A statement with the lines that are indented under it, or one line of anything else."""

    kind: Literal["code", "broken", "prose", "blank"]
    text: str


def pieces(text: str) -> Iterator[Piece]:
    """Cut text into pieces. Comments count as blank, since they may be Markdown headings."""
    lines = text.split("\n")
    start = 0
    while start < len(lines):
        line, end = lines[start], start + 1
        if line.strip()[:1] in ("", "#"):
            yield Piece("blank", line)
        elif not _STATEMENT.match(line) or _is_sentence(line):
            yield Piece("prose", line)
        else:
            end = _statement_end(lines, start)
            statement = "\n".join(lines[start:end])
            tree = parse(dedent(statement))
            yield Piece("code" if is_code(tree) else "blank" if tree else "broken", statement)
        start = end


def _is_sentence(line: str) -> bool:
    """Whether a line is prose. Two names side by side are never Python."""
    if DEFINITION.match(line) or '"""' in line or "'''" in line:
        return False
    code = without_strings(line)
    if "`" in code or (code.rstrip().endswith(".") and code.rstrip()[-2:-1].isalpha()):
        return True
    return any(_KEYWORDS.isdisjoint(pair) for pair in _WORD_PAIR.findall(code))


def _statement_end(lines: list[str], start: int) -> int:
    depth = len(margin(lines[start]))
    state = scan(lines[start], Open())
    end = start + 1
    for at in range(start + 1, len(lines)):
        line, last = lines[at], lines[end - 1]
        if not state.quote:
            if line.strip()[:1] in ("", "#"):
                continue
            if state.brackets:
                goes_on = not DEFINITION.match(line) and (end == at or line[0] in " \t)]}")
            else:
                goes_on = last.endswith("\\") or last.lstrip().startswith("@")
            if not (goes_on or len(margin(line)) > depth or _CLAUSE.match(line)):
                break
        state, end = scan(line, state), at + 1
    return end


def find_blocks(reply: str) -> list[Block]:
    """Every stretch of a reply that is or may be Python, in order."""
    text = trim(plain_lines(reply))
    if is_code(parse(text)):
        return [Block(text)]
    text = _json_code(text) or text
    parts = read_blocks(text, _CODE_START)
    if [part.text for part in parts] == [text]:  # it has no fence and no tag
        kinds = {piece.kind for piece in pieces(text)}
        if "prose" not in kinds and kinds != {"blank"}:
            return [Block(text)]
    blocks = []
    for outer in parts:
        for block in read_blocks(outer.text, _CODE_START) if outer.label in MARKDOWN else [outer]:
            for found in _python_in(block):
                if code := trim(found.text):
                    blocks.append(replace(found, text=code, place=outer.place))
    return blocks


def _python_in(block: Block) -> Iterator[Block]:
    """Yield a fenced block of Python as it is. Search prose for stretches of Python."""
    text, label = trim(block.text), block.label
    if not block.fenced:
        for lead, run in _runs(html.unescape(text) if label in ("code", "pre") else text):
            yield Block(run, fenced=False, lead=lead)
    elif _PYTHON.fullmatch(label) or (label in ("", "text") and _starts_as_code(text)):
        yield block
    elif code := _json_code(text):
        yield Block(code, lead=block.lead)


def _json_code(text: str) -> str | None:
    """The code in a reply such as `{"code": "..."}`."""
    try:
        data = json.loads(text, strict=False) if text.lstrip().startswith("{") else {}
    except (ValueError, RecursionError):
        return None
    values = (data.get(key) for key in ("code", "solution", "program", "answer"))
    return next((value for value in values if isinstance(value, str)), None)


def _starts_as_code(text: str) -> bool:
    """Whether an unlabelled block starts with code. It could also hold output or prose."""
    kinds = (piece.kind for piece in pieces(text) if piece.kind != "blank")
    return next(kinds, "prose") != "prose"


def _runs(text: str) -> Iterator[tuple[str, str]]:
    """The stretches of code amid prose, each with the line before it."""
    lead = ""
    run: list[Piece] = []
    for piece in [*pieces(text), Piece("prose", "")]:
        if piece.kind in ("code", "blank") or DEFINITION.match(piece.text):
            run.append(piece)
            continue
        while run and run[-1].kind == "blank":
            run.pop()
        if run:
            yield lead, "\n".join(part.text for part in run)
        lead, run = piece.text, []
