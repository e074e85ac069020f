"""Finding the text of one file, in any language, in a model's reply.

A later block replaces an earlier one, however short it is. The exceptions are a block that only
uses the earlier one or repeats a part of it, one in another language, and one for another file.
"""

import re
from pathlib import PurePosixPath

from reflexion_graph.extraction.choice import ELISION, Fit, Option, choose, introduction, is_quoted
from reflexion_graph.extraction.fences import Block, after_reasoning, read_blocks
from reflexion_graph.extraction.syntax import first_line, is_code, parse, squeeze

_MAX_BLOCKS = 100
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
_DEFINITION = re.compile(
    r"\b(?:def\w{0,3}|class|fun(?:c|ction)?|fn|sub|struct|enum|interface|trait|object) \(?(\w+)"
    r"|\b(\w++) ?(?:=|<-) ?(?:async )?(?:function\b|lambda\b|[(\w][^=\n]{0,200}=>)"
    r"|\b(?!(?:if|for|while|switch|catch|func|function)\b)(\w++) ?\([^()]{0,200}\)[^;(){}]{0,60}\{"
)
_ASSIGNMENT = re.compile(r"^(?:(?:export )?(?:const|let|var) )?(\w++) ?=", re.MULTILINE)
_COMMENT = re.compile(r"(?:^|(?<=\s))(?:#(?!include)|//|-- ).*", re.MULTILINE)
_SHOWS_USE = re.compile(r"\b(?:output|prints|usage|example|run|call)\b", re.IGNORECASE)
_CORRECTS = re.compile(r"\b(?:correct|fix|final\b|updat|revis|instead|rather)", re.IGNORECASE)


def file_in(reply: str, name: str) -> str:
    """The code block that holds the file, or the whole reply if it has none. "" if it is blank."""
    text, path = after_reasoning(reply), PurePosixPath(name)
    suffix = path.suffix[1:].lower() or path.name.lower()
    labels = {suffix, *_LABELS.get(suffix, "").split()}
    blocks = [b for b in read_blocks(text, nested=suffix == "md") if b.fenced and b.text.strip()]
    if suffix == "md" and not text.lstrip().startswith(("```", "~~~")):
        blocks = [block for block in blocks if block.label in labels]  # others are its content
    if blocks and not (suffix == "py" and is_code(parse(text))):
        text = choose(_options(blocks[-_MAX_BLOCKS:], path, labels)).block.text
    return text.strip("\n") + "\n" if text.strip() else ""


def _options(blocks: list[Block], path: PurePosixPath, labels: set[str]) -> list[Option]:
    options: list[Option] = []
    defined: set[str] = set()
    versions: list[str] = []
    for block in blocks:
        code = _COMMENT.sub("", block.text)
        own = {"".join(groups) for groups in _DEFINITION.findall(code)} - {"main"}
        own |= defined.intersection(_ASSIGNMENT.findall(code))
        unclosed = sum(map(code.count, "([{")) > sum(map(code.count, ")]}"))
        cut_off = block.open_ended and bool(unclosed or (defined and not own))
        partial = cut_off or bool(ELISION.search(block.text))
        if block.label in _NOT_CODE - labels:
            fit = Fit.SNIPPET
        elif _is_another(block, path) or _only_shows(block, code, own, defined, versions, path):
            fit = Fit.RELATED
        else:
            is_named = block.label in labels or own & defined
            fit = Fit.SOLUTION if is_named and not partial else Fit.BODY
            if not is_quoted(block):
                defined |= own
                versions.append(squeeze(block.text))
        options.append(Option(block, fit, is_quoted(block), partial))
    return options


def _is_another(block: Block, path: PurePosixPath) -> bool:
    """Whether the words before the block name some other file of the same kind."""
    heading = f"{block.lead} {block.info}"[-500:]
    names = re.findall(rf"\b[\w-]{{1,99}}{re.escape(path.suffix)}\b", heading)
    return bool(path.suffix and names) and path.name not in names


def _only_shows(
    block: Block,
    code: str,
    own: set[str],
    defined: set[str],
    versions: list[str],
    path: PurePosixPath,
) -> bool:
    """Whether a block shows how an earlier version is used, what it prints, or a part of it."""
    if not versions:
        return False
    corrects, text = _CORRECTS.search(introduction(block)), squeeze(block.text)
    if any(text in version and text != version for version in versions):
        return not (corrects and (own or not defined))
    if own & (defined | {path.stem}):
        return False
    if defined & set(re.findall(r"\w+", code)) or re.match(r"\s|return\b", first_line(code)):
        return True
    shown = path.name in code or _SHOWS_USE.search(introduction(block))
    return bool(shown or (defined and not own and not block.label)) and not corrects
