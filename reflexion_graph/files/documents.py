"""Parsing JSON and YAML. A syntax error names its line, and a key may be spelt in several ways."""

import difflib
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import PurePath
from typing import Any

import yaml

from reflexion_graph.errors import InputError, unknown_name
from reflexion_graph.files import limits
from reflexion_graph.files.errors import StrPath, fault, too_large
from reflexion_graph.files.text import read_text

Prepare = Callable[[yaml.Node, str, StrPath], None]
"""Changes a YAML tree before it becomes data. It is also given the file's text and path."""

TAG = "tag:yaml.org,2002:"
_TOO_DEEP = f"It is nested more than {limits.DEPTH} levels deep."
_YAML_1_2 = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9_]*|0x[0-9a-fA-F]+)",
    "float": r"[-+]?(?:(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+"
    r"|\.(?:inf|Inf|INF))|\.(?:nan|NaN|NAN)",
    "merge": r"<<",
}
_INDENT = re.compile(r"^[ \xa0-]*+(?:\w++:\xa0++)?", re.MULTILINE)


class _Loader(yaml.SafeLoader):
    """Reads unquoted values as YAML 1.2 does: `1e-6` is a number, and `no` is text."""

    yaml_implicit_resolvers = {
        None: [(TAG + name, re.compile(f"(?:{form})$")) for name, form in _YAML_1_2.items()]
    }


def read_document(path: StrPath, prepare: Prepare | None = None) -> Any:
    """The data in a YAML or JSON file."""
    text, kind = read_text(path), suffix(path)
    # A pipe has no suffix to name its format.
    looks_like_json = kind not in (".yaml", ".yml") and re.match(r'\s*\{\s*"', text)
    if text.strip() and (kind in (".json", ".jsonl") or looks_like_json):
        return parse_json(text, path)
    match list(parse_yaml(text, path, prepare)):
        case [(_, data)]:
            return data
        case [_, (line, _), *_]:
            raise fault(path, line, "A second document starts here, but a file may hold only one.")
    raise fault(path, None, "The file is empty.")


def suffix(path: StrPath) -> str:
    """The extension that gives a file's format, in lower case and without `.gz`."""
    return PurePath(PurePath(path).name.lower().removesuffix(".gz")).suffix


def parse_json(text: str, path: StrPath, line: int | None = None) -> Any:
    """The value in a JSON text. For JSON Lines, `line` is the number that an error gives."""
    try:
        value = json.loads(text, object_pairs_hook=_unique_keys, strict=False)
    except json.JSONDecodeError as error:
        cause = (
            f"Invalid JSON at column {error.colno}: {error.msg.removesuffix(' at')}. JSON needs "
            "straight double quotes and plain spaces, and allows no comment or trailing comma."
        )
        raise fault(path, line or error.lineno, cause) from None
    except RecursionError:
        raise fault(path, line, _TOO_DEEP) from None
    except ValueError as error:  # a repeated key, or an integer with too many digits
        raise fault(path, line, str(error).partition(";")[0]) from None
    level = [value]
    for _ in range(limits.DEPTH + 1):
        if not (level := [item for item in level if isinstance(item, dict | list)]):
            return value
        level = [x for item in level for x in (item.values() if isinstance(item, dict) else item)]
    raise fault(path, line, _TOO_DEEP)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in pairs:
        if key in data:
            raise InputError(f"The key {key!r} is given twice.")
        data[key] = value
    return data


def parse_yaml(
    text: str, path: StrPath, prepare: Prepare | None = None, *, items: bool = False
) -> Iterator[tuple[int, Any]]:
    """Each document, with its line number. With `items`, a list gives its items one by one."""
    if len(text) > limits.YAML_BYTES:
        raise too_large(path, limits.YAML_BYTES, "This YAML")
    # Text copied from a web page is often indented with no-break spaces.
    text = _INDENT.sub(lambda indent: indent[0].replace("\xa0", " "), text)
    try:
        for document in yaml.compose_all(text, _Loader):
            if document.tag == TAG + "null":
                continue
            _checked_scalars(document, path)  # `prepare` must not meet an endless alias
            is_list = items and isinstance(document, yaml.SequenceNode)
            nodes = document.value if is_list else [document]
            if prepare:
                for node in nodes:
                    prepare(node, text, path)
            for scalar in _checked_scalars(document, path):
                if " " in scalar.value:
                    refuse_cut_text(scalar, text, path)
            for node in nodes:
                yield line_of(node), yaml.constructor.SafeConstructor().construct_document(node)
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        if mark is None or mark.index >= len(text):  # such as a quote that is never closed
            mark = error.context_mark or mark
        cause = (
            f"Invalid YAML: {error.problem}. Indent with spaces, not tabs, and put text that "
            "holds ': ', ' #' or a backslash in single quotes."
        )
        raise fault(path, mark.line + 1 if mark else None, cause) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise fault(path, line, f"YAML cannot hold the character {error.character:#x}.") from None
    except RecursionError:
        raise fault(path, None, _TOO_DEEP) from None
    except (ValueError, LookupError, AttributeError) as error:  # such as `!!int x`
        raise fault(path, None, f"Invalid YAML: a value is wrong ({error}).") from None


def _checked_scalars(document: yaml.Node, path: StrPath) -> list[yaml.ScalarNode]:
    """List a tree's scalars. Refuse a repeated key, and aliases that make the tree too large."""
    scalars, pending, size = [], [(document, 0)], 0
    while pending:
        node, depth = pending.pop()
        if (size := size + 10 + len(node.value)) > limits.YAML_EXPANDED:
            cause = f"With its aliases written out, it is over {limits.YAML_EXPANDED:,} characters."
            raise fault(path, line_of(document), cause)
        if isinstance(node, yaml.ScalarNode):
            # PyYAML leaves JSON's escape for an emoji, "\ud83d\ude00", as two halves.
            node.value = node.value.encode("utf-16", "surrogatepass").decode(
                "utf-16", "surrogatepass"
            )
            scalars.append(node)
            continue
        if depth >= limits.DEPTH:
            raise fault(path, line_of(node), _TOO_DEEP)
        children = node.value
        if isinstance(node, yaml.MappingNode):
            children, seen = [child for pair in node.value for child in pair], set()
            for key in children[::2]:
                if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                    if key.value in seen:
                        raise fault(path, line_of(key), f"The key {key.value!r} is given twice.")
                    seen.add(key.value)
        pending += [(child, depth + 1) for child in children]
    return scalars


def refuse_cut_text(node: yaml.ScalarNode, source: str, path: StrPath) -> None:
    """Refuse unquoted text that YAML cuts off at " #". A "#" after two spaces is a comment."""
    # A node that `prepare` made from a Python value has no place in the source.
    if node.style is None and node.end_mark and source.startswith(" #", node.end_mark.index):
        raise fault(
            path,
            node.end_mark.line + 1,
            f"YAML drops the ' #' after {node.value[-30:]!r} and the rest of the line. Put the "
            "text in quotes or, if that is a comment, put two spaces before it.",
        )


def line_of(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def plain_key(key: object) -> str:
    """`Task ID`, `taskId` and `task-id` are all `task_id`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(key).strip().strip("\ufeff\u200b"))
    return re.sub(r"[\s_-]+", "_", words).lower()


def plain_keys(data: Mapping[Any, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = {}
    for key, value in data.items():
        name = plain_key(key)
        if name in plain:
            raise InputError(f"The key {name!r} is given twice, in two spellings.")
        plain[name] = value
    return plain


def refuse_misspelt(keys: Collection[str], known: Collection[str]) -> None:
    """Refuse an unknown key that looks like a misspelling of a missing one."""
    absent = [name for name in known if name not in keys]
    for key in keys:
        if key not in known and difflib.get_close_matches(key, absent, n=1, cutoff=0.7):
            raise unknown_name("key", key, known)


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())
