"""The functions, classes and constants of a source file, as tree-sitter finds them."""

import functools
import importlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Language, Node, Parser

_GRAMMARS = {
    **dict.fromkeys(["py", "pyi"], ("python", "language")),
    **dict.fromkeys(["js", "jsx", "mjs", "cjs"], ("javascript", "language")),
    **dict.fromkeys(["ts", "mts", "cts"], ("typescript", "language_typescript")),
    "tsx": ("typescript", "language_tsx"),
    "go": ("go", "language"),
    "rs": ("rust", "language"),
    "java": ("java", "language"),
}
_WRAPPER = re.compile(r"decorated_def|(export|expression)_st|(lexical|var\w*|const|type|field)_dec")
_NAMED = re.compile(
    r"(?!import|package).*_(definition|declaration|declarator|item|spec)|assignment"
)
_CONTAINER = re.compile(r"class|impl|trait|mod_|interface")


class Part(NamedTuple):
    """A definition, or a statement, which has no name. Lines count from 0, and `end` is excluded."""

    name: str
    kind: str
    top: int
    """Where the comments above it start."""
    start: int
    """Where its decorators start."""
    header: int
    end: int
    members: tuple["Part", ...]


@functools.lru_cache(maxsize=64)
def outline(path: str, text: str) -> tuple[tuple[Part, ...], bool] | None:
    """The file's top-level parts, and whether it is free of errors. `None` if it has no grammar."""
    if (grammar := _GRAMMARS.get(path.rpartition(".")[2])) is None:
        return None
    language = getattr(importlib.import_module(f"tree_sitter_{grammar[0]}"), grammar[1])()
    root = Parser(Language(language)).parse(text.encode(errors="replace")).root_node
    return tuple(_parts(root)), not root.has_error


def parts_of(path: str, text: str) -> tuple[Part, ...]:
    return (outline(path, text) or ((), False))[0]


def named(parts: tuple[Part, ...]) -> list[Part]:
    """The definitions among these parts and their members."""
    return [each for part in parts for each in (part, *named(part.members)) if each.name]


def _parts(parent: Node) -> Iterator[Part]:
    above: list[Node] = []
    end = 0
    for node in parent.named_children:
        row = node.start_point[0]
        if "comment" in node.type or node.type in ("attribute_item", "decorator"):
            above += [node] if row >= end else []
            continue
        top = start = row
        for earlier in reversed(above):
            if _end(earlier) >= top:
                top = earlier.start_point[0]
                start = start if "comment" in earlier.type else top
        core, above, end = node, [], _end(node)
        while _WRAPPER.match(core.type) and core.named_children:
            core = core.named_children[-1]
        fields = map(core.child_by_field_name, ("name", "left", "property", "type"))
        name = next(filter(None, fields), None) if _NAMED.fullmatch(core.type) else None
        body = core.child_by_field_name("body") if _CONTAINER.search(core.type) else None
        text = (name.text or b"").decode() if name else ""
        header = (name or node).start_point[0]
        yield Part(text, core.type, top, start, header, end, tuple(_parts(body)) if body else ())


def _end(node: Node) -> int:
    row, column = node.end_point
    return row + bool(column)
