"""Finding the text of one file, in any language, in a model's reply."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

_THOUGHT = re.compile(r"^\s*<(think|thinking)>.*?(?:</\1>|\Z)|\A.*?^</think>$", re.S | re.M)
_OPENER = re.compile(r"( *)(?:[^`]*[:.] *)?(`{3,}|~{3,})\s*([^`]*)")
_NOT_CODE = {"bash", "sh", "shell", "console", "text", "txt", "output", "plaintext", "diff"}
_LABELS = {
    "cc": "cpp c++",
    "cpp": "c++",
    "cs": "csharp c#",
    "h": "c cpp c++",
    "hpp": "cpp c++",
    "js": "javascript",
    "kt": "kotlin",
    "md": "markdown",
    "mjs": "javascript js",
    "pl": "perl",
    "py": "python python3",
    "rb": "ruby",
    "rs": "rust",
    "sh": "bash shell",
    "ts": "typescript",
    "txt": "text plaintext",
    "yml": "yaml",
}


class _Block(NamedTuple):
    label: str
    heading: str
    """The fence's own words, and the line before it."""
    text: str


def file_in(reply: str, name: str) -> str:
    """The code block that holds the file, or the whole reply if it has none. "" if it is blank."""
    text = reply.removeprefix("\ufeff").replace("\r\n", "\n")
    if thought := _THOUGHT.match(text):
        text = text[thought.end() :]
    path = PurePosixPath(name)
    suffix = path.suffix[1:].lower() or path.name.lower()
    labels = {suffix, *_LABELS.get(suffix, "").split()}
    blocks = [block for block in _blocks(text, nested=suffix == "md") if block.text.strip()]
    if suffix == "md" and not text.lstrip().startswith(("```", "~~~")):
        blocks = [block for block in blocks if block.label in labels]  # others are its content
    if blocks:
        code = [block for block in blocks if block.label not in _NOT_CODE - labels]
        code = [block for block in code if not _is_another(block, path)] or code
        blocks = [block for block in code if block.label in labels] or code or blocks
        # A later block corrects an earlier one, unless it is so short that it only shows a use.
        longest = max(len(block.text) for block in blocks)
        text = [block.text for block in blocks if len(block.text) * 2 > longest][-1]
    return text.strip("\n") + "\n" if text.strip() else ""


def _is_another(block: _Block, path: PurePosixPath) -> bool:
    """Its heading names some other file of the same kind."""
    names = re.findall(rf"\b[\w-]{{1,99}}{re.escape(path.suffix)}\b", block.heading[-500:])
    return bool(path.suffix and names) and path.name not in names


def _blocks(text: str, *, nested: bool) -> Iterator[_Block]:
    lines, lead = iter(text.split("\n")), ""
    for line in lines:
        if not (opener := _OPENER.fullmatch(line) if len(line) < 500 else None):
            lead = line if line.strip() else lead
            continue
        indent, fence, info = opener.groups()
        body, depth = [], 0
        for inner in lines:
            bare = inner.removeprefix(indent).rstrip()
            if bare.startswith(fence) and not bare.strip(fence[0]):
                if not depth:
                    break
                depth -= 1
            elif nested and bare.startswith(fence):
                depth += 1
            elif bare.endswith(("}" + fence, ";" + fence)):
                body.append(bare.removesuffix(fence))
                break
            body.append(inner.removeprefix(indent))
        label = re.split(r"[\s:,]", info.lower())[0]
        yield _Block(label, f"{lead} {line}", "\n".join(body))
        lead = ""
