"""Splitting a reply into its code blocks and the prose between them, in any language."""

import re
from dataclasses import dataclass, replace
from enum import IntEnum

from reflexion_graph.extraction.syntax import Open, margin, parse, scan, trim

MARKDOWN = ("markdown", "md")

_OPENER = re.compile(r"(?:^\s*+(?=~)|(?<![`~])(?=`))(`{3,}+|~{3,}+)[ \t]*+([^`]*+)(`{3,}+)?\s*+$")
_COMMENT = re.compile(r"(?:^|\s)(?:# |//)|^ +\* ")
_OPEN_QUOTE = re.compile(r"""(?:[`'"]|(?<![^\s=(])['"][^'"]*)\Z""")
_THOUGHTS = ("think", "thinking", "thought", "reasoning", "reflection", "scratchpad", "analysis")
_ANSWERS = ("answer", "final_answer", "final", "solution", "sql", "query")
_OTHERS = ("python", "code", "pre", "tests?", "output", "response", "execute")
_NAMES = "|".join(_THOUGHTS + _ANSWERS + _OTHERS)
_TAG = re.compile(
    rf"<(/?)((?i:{_NAMES}))(?: \w+=[^<>]{{0,80}})?>|\[(/?)({_NAMES.upper()})\]|<\|\w+\|>|</s>"
)
_CHANNEL = re.compile(r"<\|channel\|>(analysis|final)<\|message\|>")
_REASONING = re.compile(r"\s*<(think|thinking)>.*?(?:</\1>|\Z)|.*?^</think>$", re.S | re.M)
_LOOKAHEAD_CHARACTERS = 200_000
"""The most characters of a reply that are read twice, to find out where its blocks end."""


class Place(IntEnum):
    """The part of a reply that a block is in, as its tags say."""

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
    label: str = ""
    """The fence's language in lower case. For prose, the name of the tag that closes it."""
    info: str = ""
    """All the words after the opening fence, which may include a file's name."""


def plain_lines(reply: str) -> str:
    """A reply with Unix line ends, and with its channel markers written as `<think>` tags."""
    text = reply.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return _CHANNEL.sub(lambda found: "<think>\n" if found[1] == "analysis" else "\n</think>", text)


def after_reasoning(reply: str) -> str:
    """A reply without the reasoning at its start."""
    text = plain_lines(reply)
    reasoning = _REASONING.match(text)
    return text[reasoning.end() :] if reasoning else text


def read_blocks(
    text: str, code_start: re.Pattern[str] | None = None, *, nested: bool = False
) -> list[Block]:
    """Every fenced block and every stretch of prose, in order.

    `code_start` tells code on the line of the opening fence from a label. With `nested`, any block
    may hold blocks of its own, as one that is labelled Markdown always may.
    """
    return _Reader(text, code_start, nested).read()


class _Reader:
    """One pass over a reply's lines, following its fences and tags."""

    def __init__(self, text: str, code_start: re.Pattern[str] | None, nested: bool) -> None:
        self.lines = text.split("\n")
        self.code_start, self.nested = code_start, nested
        self.lookahead = _LOOKAHEAD_CHARACTERS
        self.at = 0
        self.blocks: list[Block] = []
        self.prose: list[str] = []
        self.lead = ""
        self.place = Place.TEXT
        self.undecided = 0  # blocks from this index on may yet turn out to be thoughts

    def read(self) -> list[Block]:
        while self.at < len(self.lines):
            line = self._take_tags(self.lines[self.at])
            self.at += 1
            opener = _OPENER.search(line)
            if opener and self._opens(before := line[: opener.start(1)], opener[2]):
                self.prose.append(self._take_tags(before))
                self._end_prose()
                self._read_fence(before, opener[1], opener[2].strip(), bool(opener[3]))
            else:
                self.prose.append(line)
        self._end_prose()
        return self.blocks

    def _take_tags(self, line: str) -> str:
        """Follow the tags in a line, unless it only mentions them. Return the text after them."""
        tags = list(_TAG.finditer(line))
        at_edge = tags and not (line[: tags[0].start()].strip() and line[tags[-1].end() :].strip())
        done = 0
        for tag in tags:
            closing, name = bool(tag[1] or tag[3]), (tag[2] or tag[4] or "").lower()
            quoted = _OPEN_QUOTE.search(line, max(tag.start() - 80, 0), tag.start())
            if at_edge or not (quoted or name not in _THOUGHTS + _ANSWERS):
                self.prose.append(line[done : tag.start()])
                self._end_prose(name if closing else "")
                self._follow_tag(name, closing)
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

    def _end_prose(self, tag: str = "") -> None:
        text = "\n".join(self.prose)
        self.prose.clear()
        if text.strip():
            self.blocks.append(Block(text, False, self.place, self.lead, label=tag))
            self.lead = text.rstrip().rpartition("\n")[2]

    def _is_code(self, words: str) -> bool:
        return bool(self.code_start and self.code_start.match(words))

    def _opens(self, before: str, info: str) -> bool:
        """A fence may follow prose on its line, but not stand in a comment or amid a sentence."""
        if not before.strip():
            return True
        has_code = self._is_code(info) or self._is_code(info.partition(" ")[2])
        labelled = has_code or re.fullmatch(r"[\w+#]*\s*", info)
        return bool(labelled) and "```" not in before and not _COMMENT.search(before)

    def _read_fence(self, before: str, fence: str, info: str, one_line: bool) -> None:
        word, _, code = info.partition(" ")
        label = re.split("[:,]", word.strip("{}.:").lower())[0]
        if self._is_code(info):
            label, code = "", info
        elif not (one_line or self._is_code(code)):
            code = ""
        lines: list[str] = []
        closed = True
        if not one_line:
            lines, closed = self._fenced_lines(fence, before, self.nested or label in MARKDOWN)
        if not before.strip("> ") and ">" in before:
            lines = [line.removeprefix(before.rstrip()).removeprefix(" ") for line in lines]
        elif before.isspace() and trim("\n".join(lines)).startswith(before):
            lines = [line.removeprefix(before) for line in lines]
        text = "\n".join([code, *lines]).strip("\n")
        self.blocks.append(Block(text, True, self.place, self.lead, not closed, label, info))
        self.lead = ""

    def _fenced_lines(self, fence: str, before: str, nested: bool) -> tuple[list[str], bool]:
        """Read to the end of a block, and say whether it was closed.

        A fence that is in a string, is indented further or follows code may be part of the block.
        It counts as such if a plain fence follows, and the text up to there can be one block.
        """
        start, state, depth = self.at, Open(), 0
        ends: list[tuple[int, str, str]] = []
        for at in range(start, len(self.lines)):
            line = self.lines[at]
            if ends:
                self.lookahead -= len(line) + 1
                if self.lookahead < 0:
                    break
            end = _fence_in(line, fence)
            if nested and end and (depth or end[1] == line):
                depth += 1 if end[1] == line else -1
                continue
            state = state if nested else scan(end[0] if end else line, state)
            if end:
                ends.append((at, *end))
                inner = end[0] or len(margin(line)) > len(before)
                if not (state.quote or inner):
                    break
        else:
            if not ends or parse("\n".join(self.lines[start:])):
                self.at = len(self.lines)
                return self.lines[start:], False
        at, code, rest = ends[-1]
        if len(ends) > 1 and not _is_one_block([*self.lines[start:at], code], fence, rest):
            at, code, rest = ends[0]
        self.at, self.lines[at] = at, rest
        return [*self.lines[start:at], code], True


def _fence_in(line: str, fence: str) -> tuple[str, str] | None:
    """Split a line into the code before a block's end and the text after it, if it has an end.

    A fence with a label opens the next block, so the whole line comes after the end.
    """
    bare, code = line.lstrip("> \t"), line.rstrip()
    if bare.startswith(fence):
        rest = bare.lstrip(fence[0])
        return "", line if re.fullmatch(r"\w[\w+#.-]*\s*", rest) else rest
    if fence not in code or _COMMENT.search(code):
        return None
    if code.endswith(fence):
        return code.rstrip(fence[0]), ""
    code, _, rest = code.partition(f"{fence} ")
    if rest and "`" not in code + rest and not any(code.count(quote) % 2 for quote in "'\""):
        return code, rest
    return ("", line) if re.search(r": ?```\w+$|```py\w*$", line.rstrip()[-20:]) else None


def _is_one_block(lines: list[str], fence: str, rest: str) -> bool:
    """Whether lines with fences in them are one block: they are Python, or the fences pair up."""
    text = "\n".join(lines)
    paired = not (rest or lines[-1]) and text.count(fence) % 2 == 0 and f"\n{fence}" not in text
    return bool(paired or parse(text) or parse(f"if 1:\n{text}"))
