"""The trajectory format, `<think> <answer> (<reflection> <answer>)+`: its parser and its grammar.

The parser first finds the tags and code fences ("marks"). It then reads blocks from them, and notes
the first departure from the format. It reads no mark more than twice, so its time is linear.
"""

import re
from dataclasses import dataclass

from reflexion_graph.errors import InputError

BUG = "STATUS: BUG_DETECTED"
CORRECT = "STATUS: OPTIMIZATION_ONLY"

_MARK = re.compile(
    r"</?(?:think|answer|reflection)>"
    r"|(?:^|(?<=<answer>))(?P<indent>[ \t]*+)(?P<fence>`{3,}+)(?P<language>[^\n`<]*+)",
    re.MULTILINE,
)
_STRUCTURE_FOLLOWS = re.compile(r"\s*+(?:\Z|```|<answer>|<reflection>)")
_ONE_BLOCK = re.compile(r"```(?:python3?|py)?[ \t\r]*\n(.*\n)```", re.DOTALL | re.IGNORECASE)
_OPENERS = ("<answer>", "<reflection>")

MAX_ANSWERS = 5

# The think block must be empty, because a reasoning model would fill it until it is cut off.
# A reflection is a few short lines with no tag or code block, because an untrained model would
# write its fix there and never close it. No line of code may start with a tag, because a model
# that forgot to close its fence could then never leave the code.
_BLOCKS = r"""
root ::= "\n"? "\n"? think? answer turn1
think ::= "<think>" "\n"? "\n"? "</think>" gap
gap ::= "\n" "\n"?
answer ::= "<answer>\n```python\n" code+ "```\n</answer>"
code ::= [ \t]* ([^`< \t\n] [^\n]*)? "\n"
angle ::= "<"+ [^</art\n]
line ::= [ \t]* [^`< \t\n] ([^<\n] | angle){0,300} "\n"
more ::= "\n"? line
notes ::= line (more (more (more (more more?)?)?)?)? "</reflection>" gap
"""


@dataclass(frozen=True)
class Trajectory:
    think: str | None
    answers: tuple[str, ...]
    """The text of each complete answer, with its code fence."""
    reflections: tuple[str, ...]
    """The reflection on each answer, in the same order. A skipped reflection is ""."""
    unfinished: str | None
    """The answer in which the text breaks off."""
    fault: str | None
    """The first departure from the strict format."""

    @property
    def well_formed(self) -> bool:
        return self.fault is None


def parse_trajectory(text: str, *, strict: bool = False) -> Trajectory:
    """Every complete answer in a reply, whatever else is wrong with it.

    With `strict`, the whole text must match the format, with only white space between blocks and a
    fenced `python` block in each answer. Anything else raises an `InputError` that says why.
    """
    if not isinstance(text, str):
        raise InputError(f"A trajectory is text, not {type(text).__name__}.")
    trajectory = _TrajectoryReader(text).read()
    if strict and trajectory.fault:
        raise InputError(f"The trajectory is malformed: {trajectory.fault}.")
    return trajectory


def unfenced(answer: str) -> str:
    """The code of an answer that is one plain block. Any other answer is left for extraction."""
    block = _ONE_BLOCK.fullmatch(answer)
    return block[1] if block and "```" not in block[1] else answer


class _TrajectoryReader:
    def __init__(self, text: str) -> None:
        self._text = text
        self._marks = list(_MARK.finditer(text))
        self._next = 0  # the mark to read next
        self._seen = 0  # the search for a fence's end has read the marks before this one
        self._end = 0  # where the last block ended
        self._think: str | None = None
        self._answers: list[str] = []
        self._reflections: list[str] = []
        self._unfinished: str | None = None
        self._fault: str | None = None

    def read(self) -> Trajectory:
        if self._marks and self._marks[0][0] == "<think>":
            self._read_think()
        else:
            self._add_fault("it does not begin with <think>")
        while mark := self._take():
            if mark[0] == "</think>" and self._think is None and not self._answers:
                self._think, self._end = self._text[: mark.start()].strip(), mark.end()
            elif mark[0] in _OPENERS and self._opens_block(mark):
                self._expect_blank(mark.start())
                (self._read_answer if mark[0] == "<answer>" else self._read_reflection)(mark.end())
        self._expect_blank(len(self._text))
        if not self._reflections:
            self._add_fault("it has no <reflection>")
        if len(self._answers) <= len(self._reflections):
            self._add_fault("it does not end with an <answer>")
        answers, reflections = tuple(self._answers), tuple(self._reflections)
        return Trajectory(self._think, answers, reflections, self._unfinished, self._fault)

    def _read_think(self) -> None:
        """Answers inside a closed think block are only thoughts."""
        opener = self._marks[0]
        self._expect_blank(opener.start())
        self._next = 1
        closer = self._seek("</think>")
        if closer is None:
            self._add_fault("<think> is not closed")
            self._next = 1
            self._think = self._prose(opener.end(), self._seek("<answer>"))
        else:
            self._think = self._prose(opener.end(), closer)

    def _read_reflection(self, start: int) -> None:
        stop = self._seek("</reflection>", "<answer>")
        if stop is None or stop[0] != "</reflection>":
            self._add_fault("<reflection> is not closed")
        reflection = self._prose(start, stop)
        if len(self._reflections) < len(self._answers):
            self._reflections += [""] * (len(self._answers) - len(self._reflections) - 1)
            self._reflections.append(reflection)
        else:
            self._add_fault("a <reflection> does not follow an <answer>")

    def _read_answer(self, start: int) -> None:
        if len(self._answers) > len(self._reflections):
            self._add_fault("two answers have no <reflection> between them")
        languages = []
        while mark := self._take():
            if mark["fence"]:
                if self._skip_code(mark):
                    languages.append(mark["language"].strip())
            elif mark[0] in ("</answer>", *_OPENERS) and self._ends_block(mark):
                break
        answer = self._prose(start, mark)
        closed = mark is not None and mark[0] == "</answer>"
        if not closed:
            self._add_fault("<answer> is not closed")
        elif "python" not in languages:
            self._add_fault("an <answer> has no fenced python block")
        if closed or languages:
            self._answers.append(answer)
        elif mark is None:
            self._unfinished = answer

    def _skip_code(self, opener: re.Match[str]) -> bool:
        """Skip a fenced block, in which tags are code. Return whether its fence is closed.

        If it is not, reading goes on from the first tag in the block that looked like a real one.
        """
        real_tag = None
        while mark := self._take():
            if not mark["fence"]:
                if real_tag is None and mark[0] in ("</answer>", *_OPENERS) and self._alone(mark):
                    real_tag = self._next - 1
                    if real_tag < self._seen:
                        break
            elif _can_close(mark, opener):
                if not mark["language"].strip():
                    return True
                if real_tag is not None:
                    break
        if real_tag is not None:
            self._seen, self._next = max(self._seen, self._next), real_tag
        return False

    def _take(self) -> re.Match[str] | None:
        if self._next == len(self._marks):
            return None
        self._next += 1
        return self._marks[self._next - 1]

    def _seek(self, *tags: str) -> re.Match[str] | None:
        while mark := self._take():
            if mark[0] in tags and self._ends_block(mark):
                break
        return mark

    def _prose(self, start: int, stop: re.Match[str] | None) -> str:
        """A block's text. An opening tag that ends it is left for the next block."""
        end = self._end = stop.start() if stop else len(self._text)
        if stop and stop[0] in _OPENERS:
            self._next -= 1
        elif stop:
            self._end = stop.end()
        return self._text[start:end].strip()

    def _ends_block(self, tag: re.Match[str]) -> bool:
        """Whether a tag inside a block ends it. The text may only be mentioning the tag."""
        before = self._text[tag.start() - 1]
        if tag[0] in _OPENERS:
            return before == "\n" or (before != " " and self._alone(tag))
        return before not in "`'\"" or self._alone(tag)

    def _opens_block(self, tag: re.Match[str]) -> bool:
        """Whether a tag between blocks opens one. The text may only be mentioning the tag."""
        if self._think is not None or self._answers or self._alone(tag):
            return True
        return tag.start() == 0 or self._text[tag.start() - 1] in "\n>"

    def _alone(self, tag: re.Match[str]) -> bool:
        """Whether a tag has a line to itself, or comes right before the next block."""
        own_line = self._text.startswith(f"\n{tag[0]}\n", max(tag.start() - 1, 0))
        return own_line or _STRUCTURE_FOLLOWS.match(self._text, tag.end()) is not None

    def _expect_blank(self, until: int) -> None:
        if self._fault is None and self._text[self._end : until].strip():
            self._add_fault("there is text outside the blocks")

    def _add_fault(self, fault: str) -> None:
        self._fault = self._fault or fault


def _can_close(mark: re.Match[str], opener: re.Match[str]) -> bool:
    """Whether a fence can close `opener`. A shorter or more indented one is part of the code."""
    deeper = mark.end("indent") - mark.start() - (opener.end("indent") - opener.start())
    shorter = opener.end("fence") - opener.start("fence") > len(mark["fence"])
    return deeper < 4 and not shorter


def trajectory_grammar(max_answers: int = MAX_ANSWERS) -> str:
    """The GBNF grammar. Fixes go on until a reflection finds no bug, or no answer is left."""
    turns = min(max(max_answers, 2), MAX_ANSWERS) - 1
    rules = [_BLOCKS.strip()]
    for turn in range(1, turns + 1):
        fix = rf'"{BUG}\n" notes answer' + (f" turn{turn + 1}" if turn < turns else "")
        last = rf'"{CORRECT}\n" notes answer'
        rules.append(rf'turn{turn} ::= gap "<reflection>\n" ({fix} | {last})')
    return "\n".join(rules) + "\n"
