"""Drops generated tests that are invalid or contradictory, judging by their text alone."""

import ast
import builtins
import contextlib
import re
import sys
from collections import Counter
from collections.abc import Iterable

from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.python.examples import find_entry_point
from reflexion_graph.evaluators.python.plan import plan_checks
from reflexion_graph.evaluators.python.source import called_name
from reflexion_graph.extraction.starter import DEFINED_NAME
from reflexion_graph.extraction.syntax import must_parse, undefined_names
from reflexion_graph.types import Task

MAX_TEST_LENGTH = 2000
_MAX_TESTS = 20


def takes_asserts(task: Task) -> bool:
    """Whether the task has a function to call. A script that reads stdin has none."""
    return not task.checks or (bool(task.entry_point) and not plan_checks(task.checks).scripts)


def with_tests(task: Task, written: Iterable[str]) -> Task:
    """The task with those tests that are valid, and that contradict no other test."""
    tests = list(dict.fromkeys(filter(None, map(_normalised, written))))
    # Where neither the prompt nor a check names the function, the tests do.
    entry_point = task.entry_point or find_entry_point("", plan_checks(tests))
    if not entry_point or not takes_asserts(task):
        return task.replace(generated_checks=[])
    known = {"candidate", *re.findall(r"\w+", entry_point), *DEFINED_NAME.findall(task.prompt)}
    runnable = (_self_contained(test, known) for test in tests if _calls(test, entry_point))
    calls = {test: test.rpartition(" == ")[0] or test for test in filter(None, runnable)}
    # Of two tests that expect different values from one call, either may be the wrong one.
    counts = Counter(calls.values())
    kept = [test for test, call in calls.items() if counts[call] == 1][:_MAX_TESTS]
    return task.replace(
        generated_checks=kept, entry_point=entry_point if kept else task.entry_point
    )


def _normalised(text: str) -> str | None:
    """A test in a standard spelling, if it is one assert that can fail, after any set-up."""
    with contextlib.suppress(SyntaxError, InputError, RecursionError):
        tree = must_parse(text.strip() if len(text) <= MAX_TEST_LENGTH else "")
        match tree.body:
            case [*_, ast.Assert(ast.Compare(left, _, [right]))] if ast.dump(left) == ast.dump(
                right
            ):
                return None
            case [*_, ast.Assert() as last]:
                last.msg = None
                plan = plan_checks([test := ast.unparse(tree)])
                if [n for n, case in enumerate(plan.cases[::-1]) if not case.setup] == [0]:
                    return test
    return None


def _calls(test: str, entry_point: str) -> bool:
    name = entry_point.rpartition(".")[2].removesuffix("()")
    return any(called_name(node) in (name, "candidate") for node in ast.walk(must_parse(test)))


def _self_contained(test: str, known: set[str]) -> str | None:
    """The test with the imports that it forgot, unless it uses a name that nothing defines."""
    undefined = undefined_names(must_parse(test).body) - known
    free = {name for name in undefined if not hasattr(builtins, name)}
    modules = {name for name in free & sys.stdlib_module_names if f"{name}." in test}
    if free - modules:
        return None
    return "".join(f"import {name}\n" for name in sorted(modules)) + test
