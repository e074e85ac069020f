"""Reading a step that a model wrote in plain text."""

import re
from dataclasses import dataclass, field

from reflexion_graph._util.text import fenced

_LABEL = re.compile(
    r"(?:[#>*-]+ ?){0,3}(thought|action input|action|observation|final answer|answer)"
    r"(?: ?\d+)?\**:(?:\*\*)?[ \t]*",
    re.IGNORECASE,
)
_INLINE_LABEL = re.compile(r"(?<=[.!?]) +(?=\**(?:Action|Answer|Final Answer)\**:)")
_FENCE = re.compile(r"^[ \t]*(`{3,})[\w+-]*[ \t]*\n(.*?)(\n[ \t]*\1|\Z)", re.DOTALL | re.MULTILINE)
_CALL = re.compile(r"([\w.-]+)\s*(?:\[(.*)\]|\((.*)\))", re.DOTALL)
_NOTHING = re.compile(r"(?:none(?: needed| required)?|n/a)?\.?", re.IGNORECASE)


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


@dataclass
class _Section:
    label: str
    lines: list[str] = field(default_factory=list)

    @property
    def body(self) -> str:
        return "\n".join(self.lines).strip()


def parse_step(reply: str, *, multiline: bool = False) -> ParsedStep:
    """The thought, and the action or the answer, in a reply."""
    sections = _sections(reply)
    thoughts: list[str] = []
    for place, section in enumerate(sections):
        body, later = section.body, sections[place + 1 :]
        thought = " ".join(filter(None, thoughts))
        if section.label == "observation":
            break
        if section.label == "action" and later and _NOTHING.fullmatch(body):
            continue
        if section.label == "action":
            if (inner := _LABEL.match(body)) and inner[1].lower().endswith("answer"):
                return ParsedStep(
                    thought, answer=body[inner.end() :].strip() or None, last=not later
                )
            action, whole = _action(body, multiline)
            if later and later[0].label == "action input":
                given, whole = _action(later[0].body, multiline)
                action, later = f"{action}[{given}]", later[1:]
            if action.strip():
                return ParsedStep(thought, action=action, last=not (later or whole))
        elif section.label.endswith("answer") and body:
            return ParsedStep(thought, answer=body, last=not later)
        else:
            thoughts.append(body)
    return _unlabelled("\n".join(filter(None, thoughts)), bare=len(sections) == 1)


def split_action(action: str) -> tuple[str, str]:
    """`search[Paris]`, `search(Paris)` or `search Paris` as its name and its input."""
    if call := _CALL.match(action):
        return call[1], (call[2] or call[3] or "").strip()
    name, *rest = action.split(maxsplit=1) or [""]
    return name.rstrip(":"), "".join(rest).strip()


def _sections(reply: str) -> list[_Section]:
    """Split a reply at its labels. A line inside a code fence is never a label."""
    sections = [_Section("")]
    pending = reply.replace("\r\n", "\n").strip().split("\n")[::-1]
    fence = ""
    while pending:
        line = pending.pop()
        if not fence:
            if label := _LABEL.match(line.lstrip(" ") if line[:4] != "    " else line):
                sections.append(_Section(label[1].lower()))
                line = line.lstrip(" ")[label.end() :]
            if sections[-1].label in ("", "thought"):
                line, *rest = _INLINE_LABEL.split(line, maxsplit=1)
                pending += rest
            if opening := re.fullmatch(r"\s*(`{3,})[^`]*", line):
                fence = opening[1]
        elif line.strip().startswith(fence):
            fence = ""
        sections[-1].lines.append(line)
    return sections


def _action(body: str, multiline: bool) -> tuple[str, bool]:
    """An action without the fence or markup around it, and whether it is known to be complete."""
    block = _FENCE.search(body)
    if block and (multiline or block.start() == 0):
        return block[2].strip("\n"), bool(block[3])
    lines = body.split("\n")
    count = len(lines) if multiline else _balanced(lines)
    action = "\n".join(lines[:count]).strip()
    if wrapped := re.fullmatch(r"(`+|\*\*)(.+)\1\.?", action, re.DOTALL):
        action = wrapped[2].strip()
    return action, count < len(lines)


def _balanced(lines: list[str]) -> int:
    """How many lines it takes to close the brackets of the first; 1 if they never close."""
    depth = 0
    for count, line in enumerate(lines, 1):
        depth += sum(map(line.count, "[{(")) - sum(map(line.count, "]})"))
        if depth <= 0:
            return count
    return 1


def _unlabelled(text: str, *, bare: bool) -> ParsedStep:
    """With no label, a fenced block is an action, and so is a reply of one line."""
    if (block := _FENCE.search(text)) and block[2].strip():
        return ParsedStep(text[: block.start()].strip(), block[2].strip("\n"), last=not block[3])
    if bare and text and "\n" not in text:
        return ParsedStep(action=_action(text, multiline=False)[0] or None)
    return ParsedStep(text)
