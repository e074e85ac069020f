"""Contest problems: LiveCodeBench, Codeforces, APPS and TACO, and LeetcodeHard."""

import json
import re
from typing import Any

from reflexion_graph._util.text import paragraphs
from reflexion_graph.checks import Call, Check, Stdio
from reflexion_graph.datasets.layouts.own import OWN_TESTS
from reflexion_graph.datasets.problem import Layout, LeftOut, Problem, listed_tests, stdio, unpacked
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.python.contest import ContestRules
from reflexion_graph.files.rows import DataRow
from reflexion_graph.prompts import render
from reflexion_graph.types import Task

# The model is shown these imports. As on LeetCode, a program also has these modules' other names.
_IMPORTS = """\
import bisect, collections, functools, heapq, itertools, math, re, string, sys
from bisect import bisect_left, bisect_right, insort
from collections import Counter, OrderedDict, defaultdict, deque
from functools import cache, lru_cache, reduce
from heapq import heapify, heappop, heappush
from itertools import accumulate, combinations, groupby, permutations, product
from math import ceil, comb, floor, gcd, inf, isqrt, sqrt
from typing import Dict, List, Optional, Set, Tuple"""
_LABEL = re.compile(
    r"^[-\s]*?(?:(?:sample|example) *)?(input|output) *#?\d*:?-*[ \t]*$",
    re.IGNORECASE | re.MULTILINE,
)
_NO_TESTS = LeftOut("without tests")


def _task(
    task_id: str, statement: str, checks: list[Check], starter: str = "", name: str | None = None
) -> Task:
    code = f"{_IMPORTS}\n\n{starter.strip()}".strip()
    form = render("task_script") if name is None else render("task_starter", code=code)
    prompt = paragraphs(statement.strip(), form)
    metadata = ContestRules.stated_in(statement).as_metadata()
    return Task(prompt=prompt, checks=checks, entry_point=name, task_id=task_id, metadata=metadata)


def _livecodebench(row: DataRow) -> Problem:
    task_id, starter = row.name("question_id"), row.optional("starter_code")
    public = listed_tests(row.values["public_test_cases"], "public_test_cases")
    name = _mapping(row, "metadata").get("func_name")
    if not isinstance(name, str):
        name = None
        if any(isinstance(check, Call) for check in public):
            raise InputError("Its tests are calls, but 'metadata' has no 'func_name'.")
    task = _task(task_id, row.text("question_content"), public, starter, name)
    private = row.values.get("private_test_cases")
    if isinstance(private, str) and private.strip() and not private.lstrip().startswith("["):
        unpacked(private)  # a fault is reported now, and not once a model has been paid
        return Problem(task_id=task_id, task=task, packed_checks=private)
    hidden = listed_tests(private or None, "private_test_cases")
    return Problem(task_id=task_id, task=task, hidden_checks=hidden)


def _codeforces(row: DataRow) -> Problem | LeftOut:
    if row.optional("interaction_format") or row.optional("input_mode") not in ("", "stdio"):
        return LeftOut("interactive or on files")
    if row.optional("generated_checker"):
        return LeftOut("with several right answers")
    task_id = row.name("id")
    examples = listed_tests(row.values.get("examples"), "examples")
    official = listed_tests(row.values["official_tests"], "official_tests")
    if not (examples and row.optional("description")):
        return LeftOut("without a statement or examples")
    sections = [
        ("Input", row.optional("input_format")),
        ("Output", row.optional("output_format")),
        *(
            ("Example", f"Input\n{each.stdin.rstrip()}\n\nOutput\n{each.stdout.rstrip()}")
            for each in examples
            if isinstance(each, Stdio)
        ),
        ("Note", row.optional("note")),
    ]
    statement = paragraphs(
        row.optional("title"),
        row.text("description"),
        *(f"## {title}\n{text}" for title, text in sections if text),
    )
    shown = {_words(each) for each in examples}
    hidden = [each for each in official if _words(each) not in shown]
    return Problem(task_id=task_id, task=_task(task_id, statement, examples), hidden_checks=hidden)


def _apps(row: DataRow) -> Problem | LeftOut:
    task_id, question = row.identity("problem_id", "id", "task_id"), row.text("question")
    try:
        tests, starter = _mapping(row, "input_output"), row.optional("starter_code")
    except InputError:
        if re.search(r"(?<!\d)\d{4301}", str(row.values["input_output"])):
            return LeftOut("with integers too long for Python to read")
        raise
    inputs, outputs, name = tests.get("inputs"), tests.get("outputs"), tests.get("fn_name")
    if not (inputs and outputs):
        return _NO_TESTS
    if not (isinstance(inputs, list) and isinstance(outputs, list) and len(inputs) == len(outputs)):
        return LeftOut("with unequal inputs and outputs")
    checks: list[Check]
    shown: set[int] = set()
    if isinstance(name, str):
        checks = _calls(inputs, outputs, starter)
    else:
        name = None
        scripts = [stdio(_lines(a), _lines(b)) for a, b in zip(inputs, outputs, strict=True)]
        checks, shown = [*scripts], _examples(question, scripts)
    shown = shown or {0}  # without one, the loop could not tell how the program is run
    visible = [check for n, check in enumerate(checks) if n in shown]
    hidden = [check for n, check in enumerate(checks) if n not in shown]
    task = _task(task_id, question, visible, starter, name)
    return Problem(task_id=task_id, task=task, hidden_checks=hidden)


def _calls(inputs: list[Any], outputs: list[Any], starter: str) -> list[Check]:
    wrapped = all(isinstance(output, list) and len(output) == 1 for output in outputs)
    if wrapped and "-> List" not in starter:  # Codewars wraps each output in a list
        outputs = [output[0] for output in outputs]
    checks: list[Check] = []
    for given, expected in zip(inputs, outputs, strict=True):
        arguments = given if isinstance(given, list) else [given]
        check = Call(args=arguments, expected=expected)
        if (restored := [_number_keys(each) for each in arguments]) != arguments:
            check = check.replace(args=None, call=f"candidate(*{restored!r})")
        checks.append(check)
    return checks


def _number_keys(value: Any) -> Any:
    """Restore a mapping's integer keys, which JSON has turned into text."""
    if isinstance(value, dict) and all(re.fullmatch(r"-?\d{1,18}", key) for key in value):
        return {int(key): item for key, item in value.items()}
    return value


def _lines(value: Any) -> str:
    return "\n".join(map(str, value)) + "\n" if isinstance(value, list) else str(value)


def _examples(question: str, tests: list[Stdio]) -> set[int]:
    """The positions of the tests that the statement prints, under the labels Input and Output."""
    parts = _LABEL.split(question)
    labels, texts = [label.lower() for label in parts[1::2]], [part.split() for part in parts[2::2]]
    printed = {
        tuple(texts[n]): texts[n + 1]
        for n in range(len(labels) - 1)
        if labels[n : n + 2] == ["input", "output"]
    }
    places = set()
    for place, test in enumerate(tests):
        if len(test.stdin) <= len(question) and (after := printed.get(tuple(test.stdin.split()))):
            words = test.stdout.split()
            if after[: len(words)] == words:
                places.add(place)
    return places


def _words(check: Check) -> object:
    return (*check.stdin.split(), None, *check.stdout.split()) if isinstance(check, Stdio) else None


def _mapping(row: DataRow, key: str) -> dict[str, Any]:
    value = row.values.get(key) or {}
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise InputError(f"{key!r} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise InputError(f"{key!r} must be a mapping, not {type(value).__name__}.")
    return value


def _leetcode_hard(row: DataRow) -> Problem | LeftOut:
    task_id, prompt = row.name("task_id"), row.text("prompt")
    if not row.data("visible_tests"):
        return _NO_TESTS
    if not (name := re.search(r"^ *def (\w+)", prompt, re.MULTILINE)):  # `entry_point` is a slug
        raise InputError("'prompt' has no function to complete.")
    task = Task(
        prompt=f"{_IMPORTS}\n\n\n{prompt}",
        checks=[*row.texts("visible_tests")],
        entry_point=name[1],
        task_id=task_id,
        metadata=ContestRules.stated_in(prompt).as_metadata(),
    )
    hidden: list[Check] = [row.text("test")] if row.optional("test") else []
    return Problem(task_id=task_id, task=task, hidden_checks=hidden)


LIVECODEBENCH = Layout(
    "LiveCodeBench", ("question_id", "question_content", "public_test_cases"), _livecodebench
)
CODEFORCES = Layout("Codeforces", ("id", "description", "official_tests"), _codeforces)
APPS = Layout("APPS or TACO", ("question", "input_output"), _apps)
LEETCODE_HARD = Layout(
    "LeetcodeHard", ("task_id", "prompt", "visible_tests"), _leetcode_hard, unless=OWN_TESTS
)
