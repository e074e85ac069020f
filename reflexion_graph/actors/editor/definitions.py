"""The functions, classes and constants of a source file, as tree-sitter finds them."""

import functools
import importlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Language, Node, Parser

_GRAMMARS = {
    r"\.pyi?": ("python", "language"),
    r"\.[cm]?jsx?": ("javascript", "language"),
    r"\.[cm]?ts": ("typescript", "language_typescript"),
    r"\.tsx": ("typescript", "language_tsx"),
    r"\.go": ("go", "language"),
    r"\.rs": ("rust", "language"),
    r"\.java": ("java", "language"),
}
_WRAPPER = re.compile(r"decorated_d|(export|expression)_s|(lexical|var\w*|const|type|field)_d.*n$")
_NAMED = re.compile(r"(?!import|package).*_(definition|declarat\w+|item|spec)|assignment")
_CONTAINER = re.compile(r"class|impl|trait|mod_|interface")


class Part(NamedTuple):
    """A definition, or a statement, which has no name. Lines count from 0."""

    name: str
    kind: str
    top: int  # Its comments begin here.
    start: int  # Its decorators begin here.
    header: int  # Its name is here.
    end: int
    members: tuple["Part", ...]


@functools.lru_cache(maxsize=64)
def parts_of(path: str, text: str) -> tuple[Part, ...]:
    return tuple(_parts(root)) if (root := _parsed(path, text)) else ()


def is_sound(path: str, text: str) -> bool:
    """Whether the text has a parser, and that finds no error in it."""
    return (root := _parsed(path, text)) is not None and not root.has_error


def named(parts: tuple[Part, ...]) -> list[Part]:
    """The definitions among these parts and their members."""
    return [each for part in parts for each in (part, *named(part.members)) if each.name]


def _parsed(path: str, text: str) -> Node | None:
    for suffix, (package, function) in _GRAMMARS.items():
        if re.search(f"{suffix}$", path):
            language = getattr(importlib.import_module(f"tree_sitter_{package}"), function)()
            return Parser(Language(language)).parse(text.encode(errors="replace")).root_node
    return None


def _parts(parent: Node) -> Iterator[Part]:
    above, end = list[Node](), 0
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
        siblings = (core is not node and core.prev_named_sibling, core.child_by_field_name("right"))
        if any(other and other.type == core.type for other in siblings):
            name = None  # It declares several names, so no one of them stands for it.
        body = core.child_by_field_name("body") if _CONTAINER.search(core.type) else None
        text, header = ((name and name.text) or b"").decode(), (name or node).start_point[0]
        yield Part(text, core.type, top, start, header, end, tuple(_parts(body)) if body else ())


def _end(node: Node) -> int:
    return node.end_point[0] + bool(node.end_point[1])
