"""Published data sets that ask for one function: HumanEval, MBPP, EvalPlus and BigCodeBench."""

import re
import sys
from collections.abc import Container
from functools import partial
from importlib import resources
from typing import Any

from reflexion_graph.checks import Check, TestFile
from reflexion_graph.datasets.layouts.own import OWN_TESTS, refuse_other_tests
from reflexion_graph.datasets.problem import Layout, Problem
from reflexion_graph.errors import InputError
from reflexion_graph.files.rows import DataRow
from reflexion_graph.prompts import render
from reflexion_graph.sandboxes.runner.values import GUARD
from reflexion_graph.types import Task

_IMPORT = re.compile(r"^(?:from +(\w+)[\w.]* +import\b|import +([\w., ]+))", re.MULTILINE)
_BIGCODEBENCH_TIME_FACTOR = 12
"""A correct program needs many seconds for some of BigCodeBench's tests."""
_PLUS_TIME_FACTOR = 4
"""The canonical solution runs within the same limit, and alone takes seconds on some inputs."""
_ALL = range(100)
# JSON has turned MBPP's tuples into lists. Each entry gives the positions of the arguments that
# hold tuples, how deep in them the tuples are, and the numbers of the tasks.
_TUPLES: list[tuple[Container[int], Container[int], str]] = [
    (_ALL, {0}, "2 116 132 143 222 261 273 394 399 421 424 429 470 560 579 596 616 630 726 740"),
    (_ALL, {0}, "744 809"),
    (_ALL, {1}, "63 64 70 94 120 237 272 299 400 409 417 438 473 614 780"),
    (_ALL, {0, 1}, "259 278 401 445"),
    (_ALL, _ALL, "580 615 791"),
    ({0}, {0}, "250 307 405 446 617 720 763 808"),
    ({0}, {1}, "75 413 444 722 753"),
    ({1}, {0}, "106 750"),
]
_TUPLES_BY_TASK = {
    f"Mbpp/{n}": (places, depths) for places, depths, ids in _TUPLES for n in ids.split()
}
# The tasks on which EvalPlus accepts more than an equal value. Each names a rule of `differential`.
_RULES = {
    **{f"Mbpp/{n}": "same_items" for n in (2, 7, 111, 140, 232, 249, 579, 769)},
    **{f"Mbpp/{n}": "same_match" for n in (737, 787, 794)},
    "Mbpp/164": "any_value",
    "Mbpp/295": "or_zero",
    "Mbpp/558": "or_padded_digits",
    "Mbpp/581": "or_upright_height",
    "HumanEval/32": "any_root",
}


def _problem(task: Task, hidden: list[Check], code: str, time_factor: int) -> Problem:
    """`code` is the published code that runs in grading, whose imports the sandbox must have."""
    modules = set()
    for package, listed in _IMPORT.findall(code):
        modules |= {package} if package else set(re.findall(r"(?:^|,) *(\w+)", listed))
    return Problem(
        task_id=task.task_id or "",
        task=task,
        hidden_checks=hidden,
        libraries=sorted(modules - sys.stdlib_module_names),
        time_factor=time_factor,
    )


def _time_factor(test: str) -> int:
    """EvalPlus's OriginFmt files run all of a task's inputs as one test, which needs more time."""
    return 3 * _PLUS_TIME_FACTOR if "\ndef assertion(" in test else 1


def _humaneval(row: DataRow, id_key: str) -> Problem:
    """A stub to complete, and a `check(candidate)` function that grades it."""
    # Some copies repeat the docstring's examples under the last two keys.
    refuse_other_tests(row, used=("prompt", "test", "example_test", "sample_io"))
    task_id = row.name(id_key)
    task = Task(prompt=row.text("prompt"), entry_point=row.name("entry_point"), task_id=task_id)
    test = row.text("test")
    return _problem(task, [test], test, _time_factor(test))


def _mbpp(row: DataRow) -> Problem:
    """A sentence and three asserts. The first is shown, since it names the function."""
    task_id = row.name("task_id")
    first, *others = row.texts("test_list")
    setup = row.texts("test_imports") if row.data("test_imports") else []
    if code := row.optional("test_setup_code"):
        setup.append(code.replace("\r\n", "\n").strip())
    # MBPP+ is also published in this layout, with its many tests written out.
    plus = row.optional("test")
    shown = "\n".join([*setup, first])
    text = row.text("prompt" if "prompt" in row.values else "text")
    task = Task(
        prompt=render("task_with_test", text=text.strip(), test=shown),
        checks=[shown],
        entry_point=_entry_point(row.text("code"), first),
        task_id=task_id,
    )
    return _problem(task, [plus] if plus else [*others], plus, _time_factor(plus))


def _entry_point(solution: str, test: str) -> str:
    """The first name in the test that the solution defines. A builtin may be called before it."""
    defined = re.findall(r"^(?:def|class) +(\w+)", solution, re.MULTILINE)
    for name in re.findall(r"(\w+) *\(", test):
        if name in defined:
            return str(name)
    raise InputError("The first of 'test_list' calls nothing that 'code' defines.")


def _bigcodebench(row: DataRow) -> Problem:
    """BigCodeBench's Complete form: a stub with a docstring, graded by a unittest class."""
    task_id, prompt, test = row.name("task_id"), row.text("complete_prompt"), row.text("test")
    task = Task(prompt=prompt, entry_point=row.name("entry_point"), task_id=task_id)
    return _problem(task, [TestFile(source=test)], f"{prompt}\n{test}", _BIGCODEBENCH_TIME_FACTOR)


def _evalplus(row: DataRow) -> Problem:
    """A row has inputs, on which a program must agree with the canonical one."""
    task_id, prompt = row.name("task_id"), row.text("prompt")
    entry_point = row.name("entry_point")
    atol = row.values.get("atol") or 0
    if not isinstance(atol, int | float):
        raise InputError(f"'atol' must be a number, not {type(atol).__name__}.")
    reference = prompt + row.text("canonical_solution")
    settings = (reference, entry_point, _RULES.get(task_id, "same_value"), atol)
    source = resources.files(__package__).joinpath("differential.py").read_text("utf-8")
    lines = [
        f"exec({source!r}, _differential := {{}})",
        f"_agrees = _differential['comparison'](*{settings!r}, {GUARD})",
    ]
    # The inputs stay text: parsing a thousand large literals takes longer than running them.
    calls = [repr(_restored(task_id, arguments)) for arguments in _inputs(row)]
    lines += [f"assert _agrees(candidate, {call!r})" for call in dict.fromkeys(calls)]
    # The loop takes the prompt's examples as its checks. As in EvalPlus, only the inputs grade.
    task = Task(prompt=prompt, entry_point=entry_point, task_id=task_id)
    return _problem(task, ["\n".join(lines)], "", _PLUS_TIME_FACTOR)


def _inputs(row: DataRow) -> list[list[Any]]:
    inputs = []
    for key in ("base_input", "plus_input"):
        given = row.data(key) or []
        if not isinstance(given, list) or not all(isinstance(each, list) for each in given):
            raise InputError(f"{key!r} must be a list of lists of arguments.")
        inputs += given
    if not inputs:
        raise InputError("'base_input' and 'plus_input' are empty.")
    return inputs


def _restored(task_id: str, arguments: list[Any]) -> list[Any]:
    match task_id, arguments:
        case "Mbpp/115", [list(items)]:
            return [[set(item) if item and isinstance(item, list) else {} for item in items]]
        case "Mbpp/124", [first, second]:
            return [float(first), complex(second)]
        case "Mbpp/252", [number]:
            return [complex(number)]
    places, depths = _TUPLES_BY_TASK.get(task_id, ((), ()))
    return [_tupled(each, depths) if n in places else each for n, each in enumerate(arguments)]


def _tupled(value: Any, depths: Container[int], depth: int = 0) -> Any:
    if isinstance(value, dict):
        return {key: _tupled(item, depths, depth + 1) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    items = [_tupled(item, depths, depth + 1) for item in value]
    return tuple(items) if depth in depths else items


HUMANEVAL, TYPED_MBPP = (
    Layout(
        name,
        (id_key, "prompt", "entry_point", "test"),
        partial(_humaneval, id_key=id_key),
        unless=(*OWN_TESTS, "plus_input"),
    )
    for name, id_key in (("HumanEval", "task_id"), ("typed MBPP", "name"))
)
MBPP = Layout("MBPP", ("task_id", "code", "test_list"), _mbpp, unless=OWN_TESTS)
BIGCODEBENCH = Layout(
    "BigCodeBench", ("task_id", "complete_prompt", "entry_point", "test"), _bigcodebench
)
EVALPLUS = Layout(
    "EvalPlus",
    ("task_id", "prompt", "entry_point", "canonical_solution", "base_input", "plus_input"),
    _evalplus,
    unless=OWN_TESTS,
)
