"""Finding the blocks of code in a reply: in fences, in tags, or amid prose."""

import html
import json
import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal, NamedTuple

from reflexion_graph.extraction.syntax import (
    Open,
    dedent,
    first_line,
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
_REPL_LINE = re.compile(r"\s*+(?:>>>|In \[\d+\]:|\.\.\.:?)(?: |$)")
TRANSCRIPT = re.compile(r"\s*+(?:>>>|In \[\d+\]:) ")

_PYTHON = re.compile(r"|i?py(?:thon|py)?[\d.]*(?:-repl)?|pycon|code|.*\.py")
_OPENER = re.compile(r"(?:^\s*+(?=~)|(?<![`~])(?=`))(`{3,}+|~{3,}+)[ \t]*+([^`]*+)(`{3,}+)?\s*+$")
_THOUGHTS = ("think", "thinking", "thought", "reasoning", "reflection", "scratchpad", "analysis")
_ANSWERS = ("answer", "final_answer", "final", "solution")
_OTHERS = ("python", "code", "pre", "tests?", "output", "response", "execute")
_NAMES = "|".join(_THOUGHTS + _ANSWERS + _OTHERS)
_TAG = re.compile(
    rf"<(/?)((?i:{_NAMES}))(?: \w+=[^<>]{{0,80}})?>|\[(/?)({_NAMES.upper()})\]|<\|\w+\|>|</s>"
)
_BRACES = re.compile(r"\) ?\{$", re.MULTILINE)
_CHANNEL = re.compile(r"<\|channel\|>(analysis|final)<\|message\|>")
_ODD_FENCE = re.compile(r"^(?:('{3}|\"{3})python$|(`)(?=def [^`\n]*+\n))", re.MULTILINE)
_LOOKAHEAD = 24
"""How many fence lines one string in a block may hold."""
_LOOKAHEAD_CHARACTERS = 200_000
"""How much of a reply, in all, is read past fences that may be in strings."""
_CROWDED = 30_000
"""With more line ends, backticks and `<` than this, only fences are followed."""


class Piece(NamedTuple):
    """A statement with all that is indented under it, or a line of anything else."""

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


def typed_lines(transcript: str) -> str:
    """What was typed in an interactive session, without the prompts and the output."""
    lines = transcript.split("\n")
    return "\n".join(line[found.end() :] for line in lines if (found := _REPL_LINE.match(line)))


class Place(IntEnum):
    THOUGHT = 0
    TEXT = 1
    ANSWER = 2


@dataclass(frozen=True)
class Block:
    text: str
    fenced: bool = True
    place: Place = Place.TEXT
    lead: str = ""
    """The line of prose that introduces it."""
    open_ended: bool = False
    """The reply ends inside it."""


def find_blocks(reply: str) -> list[Block]:
    """Every stretch of a reply that is or may be Python, in order."""
    text = trim(reply.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))
    if is_code(parse(text)):
        return [Block(text)]
    text = _usual_marks(_json_code(text) or text)
    if sum(map(text.count, "\n`<")) > _CROWDED:
        return _Reader(text, fences_only=True).read() or [Block(text, fenced=False)]
    if not any(map(_is_marker, text.split("\n"))):
        kinds = {piece.kind for piece in pieces(text)}
        if "prose" not in kinds and kinds != {"blank"}:
            return [Block(text)]
    return _Reader(text, fences_only=False).read()


def _usual_marks(text: str) -> str:
    """Rewrite channel markers as tags, and a fence of quotes or one backtick as three backticks."""
    text = _CHANNEL.sub(lambda found: "<think>\n" if found[1] == "analysis" else "\n</think>", text)
    if "```" not in text and (found := _ODD_FENCE.search(text)):
        rest = text[found.end() :]
        code, _, after = rest.rpartition(f"\n{found[1]}") if found[1] else rest.partition("`")
        return f"{text[: found.start()]}```\n{code}\n```\n{after}"
    return text


def _is_marker(line: str) -> bool:
    return bool(_end_of_block(line, "```") or _end_of_block(line, "~~~"))


def _json_code(text: str) -> str | None:
    """The code in a reply such as `{"code": "..."}`."""
    try:
        data = json.loads(text, strict=False) if text.lstrip().startswith("{") else {}
    except (ValueError, RecursionError):
        return None
    values = (data.get(key) for key in ("code", "solution", "program", "answer"))
    return next((value for value in values if isinstance(value, str)), None)


class _Reader:
    """One pass over a reply's lines, following its fences and tags."""

    def __init__(self, text: str, *, fences_only: bool) -> None:
        self.lines = text.split("\n")
        self.fences_only = fences_only
        self.lookahead = _LOOKAHEAD_CHARACTERS
        self.at = 0
        self.blocks: list[Block] = []
        self.prose: list[str] = []
        self.lead = ""
        self.place = Place.TEXT
        self.undecided = 0  # blocks from here on may yet turn out to be thoughts

    def read(self) -> list[Block]:
        while self.at < len(self.lines):
            line = self._take_tags(self.lines[self.at])
            self.at += 1
            opener = _OPENER.search(line)
            if opener and _opens(before := line[: opener.start(1)], opener[2]):
                self.prose.append(self._take_tags(before))
                self._end_prose()
                self._read_fence(before, opener[1], opener[2].strip(), bool(opener[3]))
            else:
                self.prose.append(line)
        self._end_prose()
        return self.blocks

    def _take_tags(self, line: str) -> str:
        """Act on a line's tags, unless it only talks about them, and return what follows."""
        tags = list(_TAG.finditer(line))
        at_edge = tags and not (line[: tags[0].start()].strip() and line[tags[-1].end() :].strip())
        done = 0
        for tag in tags:
            closing, name = tag[1] or tag[3], (tag[2] or tag[4] or "").lower()
            quoted = line[tag.start() - 1 : tag.start()] in ("`", "'", '"')
            if at_edge or not (quoted or name not in _THOUGHTS + _ANSWERS):
                self.prose.append(line[done : tag.start()])
                self._end_prose(escaped=bool(closing) and name in ("code", "pre"))
                self._follow_tag(name, bool(closing))
                done = tag.end()
        return line[done:]

    def _follow_tag(self, name: str, closing: bool) -> None:
        if name in _THOUGHTS:
            if closing and self.place is Place.TEXT:  # the chat template wrote the opening tag
                earlier = self.blocks[self.undecided :]
                self.blocks[self.undecided :] = [replace(b, place=Place.THOUGHT) for b in earlier]
            self.place = Place.TEXT if closing else Place.THOUGHT
        elif name in _ANSWERS:
            self.place = Place.TEXT if closing else Place.ANSWER
        else:
            return
        self.undecided = len(self.blocks)

    def _read_fence(self, before: str, fence: str, info: str, one_line: bool) -> None:
        label, _, rest = info.partition(" ")
        language = label.strip("{}.:").lower().partition(":")[0].partition(",")[0]
        if DEFINITION.match(info) or label in ("import", "from", "return"):
            language, rest = "", info
        elif not (one_line or DEFINITION.match(rest) or rest.startswith(("import ", "from "))):
            rest = ""
        if language in ("markdown", "md"):
            return
        lines, closed = ([], True) if one_line else self._fenced_lines(fence)
        if not before.strip("> ") and ">" in before:
            lines = [line.removeprefix(before.rstrip()).removeprefix(" ") for line in lines]
        text = trim("\n".join([rest, *lines]))
        if _PYTHON.fullmatch(language) and (language or self.fences_only or _starts_as_code(text)):
            self._add(text, fenced=True, open_ended=not closed)
        elif code := _json_code(text):
            self._add(code, fenced=True)
        elif language not in ("diff", "patch") and not self.fences_only:
            foreign = language or _BRACES.search(text)
            for _, run in _runs(text):
                if not foreign or ("def " in run and parse(run)):
                    self._add(run, fenced=False)
        self.lead = ""

    def _fenced_lines(self, fence: str) -> tuple[list[str], bool]:
        """Read to the closing fence. One inside a string is skipped, if the block then parses."""
        start, state = self.at, Open()
        ends: list[tuple[int, str, str]] = []
        for at in range(start, len(self.lines)):
            if ends:
                self.lookahead -= len(self.lines[at]) + 1
                if self.lookahead < 0:
                    break
            end = _end_of_block(self.lines[at], fence)
            state = scan(end[0] if end else self.lines[at], state)
            if end:
                ends.append((at, *end))
                if not state.quote or len(ends) > _LOOKAHEAD:
                    break
        else:
            if not ends or parse("\n".join(self.lines[start:])):
                self.at = len(self.lines)
                return self.lines[start:], False
        at, code, rest = ends[-1]
        if len(ends) > 1 and not _parses_indented([*self.lines[start:at], code]):
            at, code, rest = ends[0]
        self.at, self.lines[at] = at, rest
        return [*self.lines[start:at], code], True

    def _end_prose(self, *, escaped: bool = False) -> None:
        text = "\n".join(self.prose)
        self.prose.clear()
        if not self.fences_only:
            for lead, run in _runs(html.unescape(text) if escaped else text):
                self.lead = lead
                self._add(run, fenced=False)
        self.lead = text.rstrip().rpartition("\n")[2] or self.lead

    def _add(self, text: str, *, fenced: bool, open_ended: bool = False) -> None:
        if TRANSCRIPT.match(first_line(text)):
            text = typed_lines(text)
        if text.strip():
            self.blocks.append(Block(trim(text), fenced, self.place, self.lead, open_ended))


def _opens(before: str, info: str) -> bool:
    """Backticks may follow prose on their line, but not stand in a string or in a sentence."""
    if not before.strip():
        return True
    labelled = re.fullmatch(r"[\w+]*\s*|(?:py\w* )?(?:def|import|from) .*", info)
    return "```" not in before and bool(labelled)


def _end_of_block(line: str, fence: str) -> tuple[str, str] | None:
    """If a block ends on this line: the code before its end, and the text after it."""
    bare = line.lstrip("> \t")
    if bare.startswith(fence):
        rest = bare.lstrip(fence[0])
        return "", line if re.fullmatch(r"\w[\w+.]*\s*", rest) else rest
    if _TAG.match(line):
        return "", line
    code = line.rstrip()
    if "#" in code:
        return None
    if code.endswith(fence):
        return code.rstrip(fence[0]), ""
    if re.search(r"```py\w*$", code[-12:]):  # the next block, with this one left open
        return "", line
    tag = _TAG.fullmatch(code, max(code.rfind("<"), 0))
    return (code[: tag.start()], tag[0]) if tag else None


def _parses_indented(lines: list[str]) -> bool:
    text = "\n".join(lines)
    return bool(parse(text) or parse(f"if 1:\n{text}"))


def _starts_as_code(text: str) -> bool:
    """A fence with no label may hold output, or be a closing fence that prose follows."""
    kinds = (piece.kind for piece in pieces(text) if piece.kind != "blank")
    return next(kinds, "prose") != "prose" or bool(TRANSCRIPT.match(text))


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
        for span in re.findall(r"`(def [^`]*+)`", piece.text):
            if parse(span):
                yield piece.text, span
        lead, run = piece.text, []
    if "def " in (typed := typed_lines(text)) and parse(typed):
        yield "", typed
