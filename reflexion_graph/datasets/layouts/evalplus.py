"""HumanEval+ and MBPP+. A row has inputs, on which a program must agree with the canonical one."""

import functools
from collections.abc import Container
from importlib import resources
from typing import Any

from reflexion_graph.checks import Check
from reflexion_graph.datasets.problem import Layout, Problem
from reflexion_graph.errors import InputError
from reflexion_graph.files.rows import DataRow
from reflexion_graph.sandboxes.runner.values import GUARD
from reflexion_graph.types import Task

_TIME_FACTOR = 4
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


def time_factor_of(*tests: str) -> int:
    """The OriginFmt files run all of a task's inputs as one test, which needs more time."""
    return 3 * _TIME_FACTOR if any("\ndef assertion(" in test for test in tests) else 1


def _read(row: DataRow) -> Problem:
    task_id, prompt = row.name("task_id"), row.text("prompt")
    entry_point = row.name("entry_point")
    atol = row.values.get("atol") or 0
    if not isinstance(atol, int | float):
        raise InputError(f"'atol' must be a number, not {type(atol).__name__}.")
    reference = prompt + row.text("canonical_solution")
    settings = (reference, entry_point, _RULES.get(task_id, "same_value"), atol)
    lines = [
        f"exec({_differential()!r}, _differential := {{}})",
        f"_agrees = _differential['comparison'](*{settings!r}, {GUARD})",
    ]
    # The inputs stay text: parsing a thousand large literals takes longer than running them.
    calls = [repr(_restored(task_id, arguments)) for arguments in _inputs(row)]
    lines += [f"assert _agrees(candidate, {call!r})" for call in dict.fromkeys(calls)]
    # The loop takes the prompt's examples as its checks. As in EvalPlus, only the inputs grade.
    task = Task(prompt=prompt, entry_point=entry_point, task_id=task_id)
    hidden: list[Check] = ["\n".join(lines)]
    return Problem(task_id=task_id, task=task, hidden_checks=hidden, time_factor=_TIME_FACTOR)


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


@functools.cache
def _differential() -> str:
    return resources.files(__package__).joinpath("differential.py").read_text("utf-8")


EVALPLUS = Layout(
    "EvalPlus",
    ("task_id", "prompt", "entry_point", "canonical_solution", "base_input", "plus_input"),
    _read,
    unless=("checks", "hidden_checks"),
)
