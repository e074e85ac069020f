"""A user's own tasks, and the rules for columns that a layout does not use."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from reflexion_graph.datasets.problem import Layout, Problem
from reflexion_graph.errors import InputError
from reflexion_graph.files.documents import is_blank, refuse_misspelt
from reflexion_graph.files.rows import UNNAMED, DataRow
from reflexion_graph.files.tasks import load_checks, load_task

_OF_TASK = ("checks", "entry_point", "forbid", "metadata", "messages")
KEYS = ("task_id", "prompt", "hidden_checks", *_OF_TASK)
OWN_TESTS = ("checks", "hidden_checks")
ID_KEYS = ("task_id", "_id", "id")

_NOTES = re.compile(
    r"notes?|comments?|category|subject|topic|tags?|type|level|difficulty|source|url|author|split"
    r"|explanation|rationale|supporting_facts|(?:\w+_)?solutions?|code|\w+_id|unnamed:_0"
)
"""The names of columns that hold notes or labels. They are ignored without a warning."""
_TESTS = re.compile(
    r"(?:\w+_)?(?:(?:unit|py|doc)?tests?(?:_?(?:list|cases?|code|file|suite)s?)?|checks?"
    r"|assert(?:ion)?s?)[\d_.]*|hidden|held_?out|private|plus_input"
    r"|(?:\w+_)?(?:inputs?|outputs?)|expected\w*|stdin|stdout"
)
"""The names of columns that hold tests. They are refused, because those tests would not be run."""
_NEEDED = re.compile(
    r"(?:starter|setup)(?:_code)?|(?:\w+_)?signature|context|constraints|examples?"
)
"""The names of columns that hold part of the task. They are refused: no model would see them."""
_TEST_CODE = re.compile(r"^ *assert[ (].*[(=<>]|^\s*def (?:test\w*|check)\(|self\.assert", re.M)
_CHECK_KEYS = {"stdout", "expected", "output", "file", "command"}


def _read(row: DataRow) -> Problem:
    has_id = any(key in row.values for key in ID_KEYS)
    refuse_misspelt(row.values, KEYS[1:] if has_id else KEYS)
    for key in unused_keys(row, (*KEYS, *ID_KEYS)):
        if _TESTS.fullmatch(key):
            raise _not_run(key)
        if _NEEDED.fullmatch(key):
            raise InputError(
                f"No model would see the column {key!r}. Put it in 'prompt' or, if it is only a "
                "note, name it 'notes'."
            )
    refuse_other_tests(row, KEYS)
    task_id = row.identity(*ID_KEYS)
    given = {key: row.data(key) for key in _OF_TASK}
    if isinstance(given["forbid"], str):
        given["forbid"] = given["forbid"].replace(",", " ").split()
    if row.optional("prompt") or not given["messages"]:
        given["prompt"] = row.text("prompt")
    task = load_task({**given, "task_id": task_id}, row.folder)
    hidden = load_checks(row.data("hidden_checks"), row.folder, key="hidden_checks")
    return Problem(task_id=task_id, task=task, hidden_checks=hidden)


def unused_keys(row: DataRow, used: Collection[str]) -> list[str]:
    """The row's other keys that are filled in, apart from notes and pandas' row numbers."""
    return [
        key
        for key, value in row.values.items()
        if key not in used and not _NOTES.fullmatch(key)
        if not (is_blank(value) or value in ([], {}))
        if not (key == f"{UNNAMED}1" and str(value).strip().isdigit())
    ]


def refuse_other_tests(row: DataRow, used: Collection[str]) -> None:
    """Refuse tests in any other column, whatever its name. A solution may hold asserts."""
    if "declaration" in row.values:  # HumanEvalPack repeats its prompt's docstring under these
        used = (*used, "text", "docstring", "instruction")
    for key in row.values:
        is_solution = re.search("solution|code$", key) and "test" not in key
        if key not in used and not is_solution and _holds_tests(row.data(key)):
            raise _not_run(key)


def _holds_tests(value: Any) -> bool:
    return any(
        _TEST_CODE.search(item) if isinstance(item, str) else _CHECK_KEYS.intersection(item)
        for item in (value if isinstance(value, list) else [value])
        if isinstance(item, str | dict)
    )


def _not_run(key: str) -> InputError:
    return InputError(
        f"The tests under {key!r} would not be run. Put tests under 'checks' or 'hidden_checks', "
        "in a row with a 'prompt', or delete the column."
    )


OWN = Layout("your own", ("prompt",), _read, used=lambda row: KEYS + ID_KEYS)
CONVERSATION = replace(OWN, name="a conversation", keys=("messages",))


_PROMPTS = ("prompt", "question", "input", "task")
GRADED_KEYS = (*_PROMPTS, "expected")


def _read_graded(row: DataRow) -> Problem:
    prompt = next((key for key in _PROMPTS if key in row.values), "prompt")
    values = {key: value for key, value in row.values.items() if key not in (prompt, "expected")}
    refuse_misspelt(values, ("prompt", "expected"))
    asked = row.optional(prompt) if row.values.get("messages") else row.text(prompt)
    problem = _read(replace(row, values={**values, "prompt": asked}))
    if problem.hidden_checks:
        raise InputError("It has 'hidden_checks' and 'expected'. The grader is given only one.")
    expected = row.data("expected") if row.delimiter else row.values.get("expected")
    return problem.replace(own=True, expected=expected)


GRADED = Layout("for a grader", (), _read_graded, used=lambda row: KEYS + ID_KEYS + GRADED_KEYS)
"""`layout_for_own_checks` chooses this one, so it needs no keys to be recognised by."""
