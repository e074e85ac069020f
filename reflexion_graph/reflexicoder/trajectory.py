"""The trajectory format, `<think> <answer> (<reflection> <answer>)+`: its parser and its grammar.

The parser first finds the tags that stand outside code blocks. It then reads blocks from them, and
notes the first departure from the format. Each is one pass, so its time is linear.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from reflexion_graph.errors import InputError

BUG = "STATUS: BUG_DETECTED"
CORRECT = "STATUS: OPTIMIZATION_ONLY"

# A tag with a quote or a backtick on both sides is only a mention.
_MARK = re.compile(
    r"(?:(?<![`'\"])|(?!</?\w+>[`'\"]))</?(?:think|answer|reflection)>"
    r"|(?:^|(?<=<answer>))(?P<indent>[ \t]*+)(?P<fence>`{3,}+)(?P<language>[^\n`<]*+)",
    re.MULTILINE,
)
_ONE_BLOCK = re.compile(r"```(?:python3?|py)?[ \t\r]*\n(.*\n)```", re.DOTALL | re.IGNORECASE)
_OPENERS = ("<answer>", "<reflection>")
_BREAKS = ("\n", "```", ">")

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
    trajectory = _read(text)
    if strict and trajectory.fault:
        raise InputError(f"The trajectory is malformed: {trajectory.fault}.")
    return trajectory


def unfenced(answer: str) -> str:
    """The code of an answer that is one plain block. Any other answer is left for extraction."""
    block = _ONE_BLOCK.fullmatch(answer)
    return block[1] if block and "```" not in block[1] else answer


class _Block(NamedTuple):
    name: str
    text: str
    closed: bool
    languages: list[str]
    """The language of each whole code block in it."""


def _read(text: str) -> Trajectory:
    marks, faults = list(_outside_code(text)), []
    if not (marks and marks[0][0] == "<think>"):
        faults.append("it does not begin with <think>")
    think = unfinished = None
    answers: list[str] = []
    reflections: list[str] = []
    for name, body, closed, languages in _blocks(text, marks):
        if not closed:
            faults.append(f"<{name}> is not closed")
        if name == "think":
            think = body
        elif name == "reflection" and len(reflections) < len(answers):
            reflections += [*[""] * (len(answers) - len(reflections) - 1), body]
        elif name == "reflection":
            faults.append("a <reflection> does not follow an <answer>")
        elif name == "answer":
            if len(answers) > len(reflections):
                faults.append("two answers have no <reflection> between them")
            if "python" not in languages:
                faults.append("an <answer> has no fenced python block")
            unfinished = None if closed or languages else body
            if unfinished is None:
                answers.append(body)
        elif body:
            faults.append("there is text outside the blocks")
    if not reflections:
        faults.append("it has no <reflection>")
    if len(answers) <= len(reflections):
        faults.append("it does not end with an <answer>")
    fault = faults[0] if faults else None
    return Trajectory(think, tuple(answers), tuple(reflections), unfinished, fault)


def _blocks(text: str, marks: list[re.Match[str]]) -> Iterator[_Block]:
    """Yield each block, and the text between blocks under the name "".

    Answers before the first `</think>` are only thoughts. Inside another block, an opening tag is
    only a mention unless it starts a line, or follows a fence or a tag.
    """
    thought = next((mark for mark in marks if mark[0] == "</think>"), None)
    name, start = "", 0
    languages: list[str] = []
    if marks and marks[0][0] == "<think>":
        yield _Block("", text[: marks[0].start()].strip(), True, [])
        name, start = "think", marks[0].end()
    elif thought:  # a chat template has opened the block
        name = "think"
    for mark in marks:
        if thought and mark.start() < thought.start():
            continue
        closes = mark[0] == f"</{name}>"
        opens = mark[0] in _OPENERS and (not name or text.endswith(_BREAKS, 0, mark.start()))
        if mark["fence"]:
            languages.append(mark["language"].strip())
        elif closes or opens:
            yield _Block(name, text[start : mark.start()].strip(), closes or not name, languages)
            name, start, languages = "" if closes else mark[0][1:-1], mark.end(), []
    yield _Block(name, text[start:].strip(), not name, languages)


def _outside_code(text: str) -> Iterator[re.Match[str]]:
    """Yield each tag outside a code block, and the opening fence of each whole code block."""
    opener = None
    tags: list[re.Match[str]] = []
    for mark in _MARK.finditer(text):
        if not mark["fence"]:
            tags.append(mark)
        elif opener and _can_close(mark, opener) and not mark["language"].strip():
            yield opener
            opener, tags = None, []
        # A fence with a language starts a new code block. After a tag, the last one was left open.
        elif opener is None or (tags and _can_close(mark, opener)):
            yield from tags
            opener, tags = mark, []
    yield from tags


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
