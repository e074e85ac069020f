"""Tasks as people write them, in a file of their own or in a row of a data set."""

import ast
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ConfigDict, TypeAdapter, ValidationError

from reflexion_graph._util.decoding import refuse_surrogates
from reflexion_graph.checks import Call, Check, read_files
from reflexion_graph.errors import InputError, invalid
from reflexion_graph.files.documents import (
    TAG,
    is_blank,
    line_of,
    plain_key,
    plain_keys,
    read_document,
    refuse_cut_text,
)
from reflexion_graph.files.errors import StrPath, fault, located
from reflexion_graph.types import MAX_CHECKS, Task

_TEXT_KEYS = {"prompt", "question", "task_id", "id", "entry_point", "call", "stdin", "stdout"}
_TEXT_KEYS |= {"command", "write", "expect"}
"""Under these keys, what YAML would read as a number or a boolean stays text."""
_FREE_TEXT_KEYS = {"prompt", "question", "answer", "stdin", "stdout", "expected", "expect"}
"""Under these keys, a " #" may be part of the text even if only one word comes before it."""
_CHECK: TypeAdapter[Check] = TypeAdapter(Check, config=ConfigDict(defer_build=True))
_PYTHON_VALUE = re.compile(r"""None|-?inf|nan|[\w.]*\([^)]*\)*|\(.*\)|[\w.]+\(.*\)|b['"].*""")


def read_task(path: StrPath) -> Task:
    """The task in a YAML or JSON file, with the test files that it names read from beside it."""
    data = read_document(path, keep_text)
    with located(str(path)):
        if not isinstance(data, dict):
            raise InputError("A task file is a mapping with 'prompt' and 'checks'.")
        return load_task(plain_keys(data), Path(path).parent)


def load_task(data: Mapping[str, Any], folder: StrPath) -> Task:
    """A task from a mapping that `plain_keys` made. A key with an empty value is ignored."""
    given = {key: value for key, value in data.items() if key == "prompt" or not is_blank(value)}
    for key in ("task_id", "entry_point"):
        if isinstance(given.get(key), str):
            given[key] = given[key].strip()
    task = Task.load({**given, "checks": load_checks(given.get("checks"), folder)})
    refuse_surrogates(json.dumps(task.model_dump(), ensure_ascii=False))
    return task


def load_checks(data: Any, folder: StrPath, *, key: str = "checks") -> list[Check]:
    """One check or a list of them, with the test files that they name read from `folder`."""
    items = [item for item in (data if isinstance(data, list) else [data]) if not is_blank(item)]
    if len(items) > MAX_CHECKS:
        raise InputError(f"There are {len(items):,} {key}; the limit is {MAX_CHECKS:,}.")
    checks = []
    for number, item in enumerate(items, 1):
        try:
            plain = plain_keys(item) if isinstance(item, dict) else item
            check = _CHECK.validate_python(plain)
        except ValidationError as error:
            raise invalid(f"{key}, number {number}", error) from None
        if isinstance(check, Call) and check.tolerance and isinstance(check.expected, str):
            raise InputError(
                f"Invalid {key}, number {number}: it has a tolerance, but expects the text "
                f"{check.expected[:60]!r}. Write a number without quotes."
            )
        checks.append(check)
    return read_files(checks, folder)


def keep_text(task: yaml.Node, source: str, path: StrPath) -> None:
    """Make YAML read a task as it was typed, such as `stdout: 1.50` or `expected: None`."""
    if not isinstance(task, yaml.MappingNode):
        return
    for number, (key, value) in enumerate(task.value):
        name = plain_key(key.value) if isinstance(key, yaml.ScalarNode) else ""
        if name in ("expected", "args"):
            value = _python_values(value, source, path, name)
        if isinstance(value, yaml.ScalarNode) and value.end_mark:
            is_text = value.tag == TAG + "str"
            if name in _FREE_TEXT_KEYS and (is_text or not value.value):  # as in `stdout: #fff`
                refuse_cut_text(value, source, path)
            if name in _TEXT_KEYS and value.tag in (TAG + "int", TAG + "float", TAG + "bool"):
                value.tag = TAG + "str"
        if name == "call":
            value = _code(value, source)
        elif name in ("checks", "hidden_checks"):
            if isinstance(value, yaml.SequenceNode):
                value.value = [_code(check, source) for check in value.value]
            else:
                value = _code(value, source)
            for check in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                keep_text(check, source, path)
        task.value[number] = key, value


def _code(node: yaml.Node, source: str) -> yaml.Node:
    """Restore a line of Python in which YAML saw a mapping (": ") or a comment (" #")."""
    start, end = node.start_mark, node.end_mark
    if isinstance(node, yaml.MappingNode) and len(node.value) == 1:
        if not source.startswith("assert ", start.index):
            return node
        end = node.value[0][1].end_mark
    elif isinstance(node, yaml.ScalarNode) and node.style is None and node.tag == TAG + "str":
        node.style = "'"  # so that `refuse_cut_text` allows a comment after it
        if not re.search("['\"]", node.value):
            return node
    else:
        return node
    if start.line != end.line or source.startswith("&", start.index):
        return node
    stop = source.find("\n", end.index)
    rest = source[end.index : stop if stop >= 0 else None]
    text = source[start.index : end.index] + (rest if rest.lstrip().startswith("#") else "")
    return yaml.ScalarNode(TAG + "str", text.rstrip(), start, end, style="'")


def _python_values(node: yaml.Node, source: str, path: StrPath, key: str) -> yaml.Node:
    """Read `None` and tuples as Python does, and refuse other Python that YAML would make text."""
    if isinstance(node, yaml.SequenceNode) and not node.flow_style:
        node.value = [_python_values(item, source, path, key) for item in node.value]
    elif isinstance(node, yaml.MappingNode) and not node.flow_style:
        node.value = [(k, _python_values(item, source, path, key)) for k, item in node.value]
    elif _holds_python(node):
        text = source[node.start_mark.index : node.end_mark.index]
        try:
            value = ast.literal_eval(text)
            data = json.loads(json.dumps(value))
        except (ValueError, SyntaxError, TypeError, MemoryError):
            value = data = text
        # "(1)" and "()" may well be text. JSON would turn a tuple among the arguments into a
        # list, and a key that is a number into text.
        clear = value is None or (isinstance(value, tuple | list | dict) and text.strip("() "))
        exact = data == (list(value) if isinstance(value, tuple) else value)
        if not clear or not (exact or (key == "expected" and "{" not in text)):
            cause = (
                f"{key!r} is {text[:60]}, which may be Python or text. Put text in quotes. "
                "For a Python value, write the check as an assert."
            )
            raise fault(path, line_of(node), cause)
        return yaml.representer.SafeRepresenter(sort_keys=False).represent_data(data)
    return node


def _holds_python(node: yaml.Node) -> bool:
    if isinstance(node, yaml.ScalarNode):
        return node.style is None and bool(_PYTHON_VALUE.fullmatch(node.value))
    if isinstance(node, yaml.SequenceNode):
        return any(map(_holds_python, node.value))
    # YAML reads the set {"a", "b"} as keys without values.
    return any(_holds_python(v) or v.start_mark.index == v.end_mark.index for _, v in node.value)
