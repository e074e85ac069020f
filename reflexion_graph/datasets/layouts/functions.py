"""Published data sets that ask for one function: HumanEval, MBPP and BigCodeBench."""

import re
import sys
from functools import partial

from reflexion_graph.checks import Check, TestFile
from reflexion_graph.datasets.layouts.evalplus import time_factor_of
from reflexion_graph.datasets.layouts.own import refuse_other_tests
from reflexion_graph.datasets.problem import Layout, Problem
from reflexion_graph.errors import InputError
from reflexion_graph.files.documents import is_blank
from reflexion_graph.files.rows import DataRow
from reflexion_graph.prompts import render
from reflexion_graph.types import Task

_IMPORT = re.compile(r"^(?:from +(\w+)[\w.]* +import\b|import +([\w., ]+))", re.MULTILINE)
_BIGCODEBENCH_TIME_FACTOR = 12
"""A correct program needs many seconds for some of BigCodeBench's tests."""


def _humaneval(row: DataRow, id_key: str) -> Problem:
    """A stub to complete, and a `check(candidate)` function that grades it."""
    # Some copies repeat the docstring's examples under the last two keys.
    refuse_other_tests(row, used=("prompt", "test", "example_test", "sample_io"))
    task_id = row.name(id_key)
    task = Task(prompt=row.text("prompt"), entry_point=row.name("entry_point"), task_id=task_id)
    test = row.text("test")
    return Problem(
        task_id=task_id,
        task=task,
        hidden_checks=[test],
        libraries=_libraries_of(test),
        time_factor=time_factor_of(test),
    )


def _mbpp(row: DataRow) -> Problem:
    """A sentence and three asserts. The first is shown, since it names the function."""
    task_id = row.name("task_id")
    first, *others = row.texts("test_list")
    setup = row.texts("test_imports") if row.data("test_imports") else []
    if not is_blank(row.values.get("test_setup_code")):
        setup.append(row.text("test_setup_code").replace("\r\n", "\n").strip())
    # MBPP+ is also published in this layout, with its many tests written out.
    plus = [] if is_blank(row.values.get("test")) else [row.text("test")]
    hidden: list[Check] = [*(plus or others)]
    shown = "\n".join([*setup, first])
    text = row.text("prompt" if "prompt" in row.values else "text")
    task = Task(
        prompt=render("task_with_test", text=text.strip(), test=shown),
        checks=[shown],
        entry_point=_entry_point(row.text("code"), first),
        task_id=task_id,
    )
    return Problem(
        task_id=task_id,
        task=task,
        hidden_checks=hidden,
        libraries=_libraries_of(*plus),
        time_factor=time_factor_of(*plus),
    )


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
    return Problem(
        task_id=task_id,
        task=Task(prompt=prompt, entry_point=row.name("entry_point"), task_id=task_id),
        hidden_checks=[TestFile(source=test)],
        libraries=_libraries_of(prompt, test),
        time_factor=_BIGCODEBENCH_TIME_FACTOR,
    )


def _libraries_of(*sources: str) -> list[str]:
    """The modules outside the standard library that some code imports at its top level."""
    names = set()
    for source in sources:
        for package, listed in _IMPORT.findall(source):
            names |= {package} if package else set(re.findall(r"(?:^|,) *(\w+)", listed))
    return sorted(names - sys.stdlib_module_names)


_OWN_TESTS = ("checks", "hidden_checks")
HUMANEVAL, TYPED_MBPP = (
    Layout(
        name,
        (id_key, "prompt", "entry_point", "test"),
        partial(_humaneval, id_key=id_key),
        unless=(*_OWN_TESTS, "plus_input"),
    )
    for name, id_key in (("HumanEval", "task_id"), ("typed MBPP", "name"))
)
MBPP = Layout("MBPP", ("task_id", "code", "test_list"), _mbpp, unless=_OWN_TESTS)
BIGCODEBENCH = Layout(
    "BigCodeBench", ("task_id", "complete_prompt", "entry_point", "test"), _bigcodebench
)
