"""Reading a step that a model wrote in plain text."""

import re
from dataclasses import dataclass

from reflexion_graph._util.text import fenced

_NAMED = r"(?:[#>*-]++ ?){0,3}(?P<name>%s|observation|(?:final )?answer)(?: ?\d+)?\**:(?:\*\*)?"
_LABEL = re.compile(r"(?im)^ {0,3}" + _NAMED % "thought|action input|action")
_ACTION = r"action(?!:\s*(?:none|n/a)?\.?\s+(?:final )?answer:)"
"""A model that answers often writes "Action: None" first."""
_STEP = re.compile(r"(?im)(?:^ {0,3}|(?<=[.!?]) +(?!observation))" + _NAMED % _ACTION)
"""The label that ends a thought. It may stand on the thought's own line."""
_FENCE = re.compile(r"(?ms)(?:^|(?<=[:*]))[ \t]*(`{3,})[\w+-]*[ \t]*\n(.*?)(\n[ \t]*\1|\Z)")
_CALL = re.compile(r"([\w.-]+)\s*(?:\[(.*)\]|\((.*)\))", re.DOTALL)


@dataclass(frozen=True)
class ParsedStep:
    """The first step of a reply. What a model imagines after that is dropped."""

    thought: str = ""
    action: str | None = None
    answer: str | None = None
    last: bool = True
    """The step is the end of the reply, so it is incomplete if the reply was cut off."""

    def __str__(self) -> str:
        lines = [f"Thought: {self.thought}"] if self.thought else []
        if self.action is not None:
            several = "\n" in self.action
            lines.append(f"Action:\n{fenced(self.action)}" if several else f"Action: {self.action}")
        if self.answer is not None:
            lines.append(f"Answer: {self.answer}")
        return "\n".join(lines)


def parse_step(reply: str, *, multiline: bool = False) -> ParsedStep:
    """The thought, and the action or the answer, in a reply."""
    text = reply.replace("\r\n", "\n").strip()
    # A line inside a code fence is never a label.
    prose = _FENCE.sub(lambda block: "`" * len(block[0]), text)
    label = _STEP.search(prose)
    before = text[: label.start() if label else None]
    if label is None or label["name"].lower() == "observation":
        block = _FENCE.search(before)  # With no label, a fenced block is the action.
        thought = _LABEL.sub("", before[: block.start() if block else None]).strip()
        return _acting(thought, block[0] if block else "", last=True)
    thought = _LABEL.sub("", before).strip()
    following = _LABEL.search(prose, label.end())
    body = text[label.end() : following.start() if following else None].strip()
    if label["name"].lower() != "action":
        return ParsedStep(thought, answer=body or None, last=not following)
    if following and following["name"].lower() == "action input":
        return ParsedStep(thought)  # The tool must not run without that input.
    return _acting(thought, body, last=not following, multiline=multiline)


def split_action(action: str) -> tuple[str, str]:
    """`search[Paris]`, `search(Paris)` or `search Paris` as its name and its input."""
    if call := _CALL.match(action):
        return call[1], (call[2] or call[3] or "").strip()
    name, *rest = action.split(maxsplit=1) or [""]
    return name.rstrip(":"), "".join(rest).strip()


def _acting(thought: str, body: str, *, last: bool, multiline: bool = False) -> ParsedStep:
    """The step whose action starts `body`, without the fence or the markup around it."""
    if block := _FENCE.search(body) if multiline else _FENCE.match(body):
        action, ended = block[2].strip("\n"), bool(block[3])
    else:
        action = body if multiline else _balanced(body)
        ended = action != body
        action = re.sub(r"(?s)\A(`+|\*\*)(.+)\1\.?\Z", r"\2", action.strip()).strip()
    return ParsedStep(thought, action if action.strip() else None, last=last and not ended)


def _balanced(text: str) -> str:
    """The lines that it takes to close the brackets of the first, or that one if they never do."""
    lines, depth = text.split("\n"), 0
    for count, line in enumerate(lines, 1):
        depth += sum(map(line.count, "[{(")) - sum(map(line.count, "]})"))
        if depth <= 0:
            return "\n".join(lines[:count])
    return lines[0]
