"""Deciding how far to trust generated tests, which may be wrong, and ranking drafts by them.

`with_tests` drops those that are invalid or contradictory, judging by their text alone. `observe`
runs one draft on the rest, and notes its values. `weigh` then decides from all the verdicts which
tests to trust. It starts afresh each time, so weighing twice changes nothing.
"""

import ast
import contextlib
import math
import operator
import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from reflexion_graph._util.text import paragraphs
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.python.plan import CheckCase, Plan, plan_checks
from reflexion_graph.evaluators.python.prompt import find_entry_point
from reflexion_graph.evaluators.python.source import called_name
from reflexion_graph.evaluators.python.trial import MAX_SHOWN, ProgramRun, describe
from reflexion_graph.evaluators.python.values import Opaque, digest, show
from reflexion_graph.extraction.starter import DEFINED_NAME
from reflexion_graph.extraction.syntax import BUILTINS, must_parse, split, undefined_names
from reflexion_graph.prompts import render
from reflexion_graph.sandboxes.base import Sandbox
from reflexion_graph.types import UNCONFIRMED, Attempt, CheckResult, Task, Verdict

MAX_TEST_LENGTH = 2000
_MAX_TESTS = 20
_UNDEFINED = re.compile(r"^(NameError|ModuleNotFoundError|ImportError):", re.MULTILINE)
_DEFAULT_REPR = re.compile(r"<[^<>]* object\b|<function ")

_NO_VALUE = "-"
"""This replaces a digest if the program gave no value. It agrees with nothing."""
_DISTRUSTED = "distrusted"
_DRAFTS_TO_OVERRULE = 2
"""If no draft passes a test, this many independent drafts with the same answer overrule it."""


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
    names = {"candidate", entry_point.rpartition(".")[2].removesuffix("()")}
    calling = (test for test in tests if names & {*map(called_name, ast.walk(must_parse(test)))})
    runnable = (_self_contained(test, known) for test in calling)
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
            case [*_, ast.Assert(ast.Compare(a, _, [b]))] if ast.dump(a) == ast.dump(b):
                return None
            case [*_, ast.Assert() as last]:
                last.msg = None
                plan = plan_checks([test := ast.unparse(tree)])
                if [n for n, case in enumerate(plan.cases[::-1]) if not case.setup] == [0]:
                    return test
    return None


def _self_contained(test: str, known: set[str]) -> str | None:
    """The test with the imports that it forgot, unless it uses a name that nothing defines."""
    free = undefined_names(split(test, must_parse(test))) - known - BUILTINS
    modules = {name for name in free & sys.stdlib_module_names if f"{name}." in test}
    if free - modules:
        return None
    return "".join(f"import {name}\n" for name in sorted(modules)) + test


async def observe(sandbox: Sandbox, task: Task, program: str, checked: Verdict | None) -> Verdict:
    """Add the results of the generated tests to the verdict of the user's checks, if there is one.

    The tests run in processes of their own, so they cannot affect the user's checks.
    """
    tests = ProgramRun(sandbox, task, program)
    cases = plan_checks(task.generated_checks).cases
    values: dict[int, str] = {}
    await tests.run(Plan([_recording(case, values, place) for place, case in enumerate(cases)]))
    if checked is None or checked.passed is None:
        if fault := _certain_fault(tests):
            return fault
        checked = Verdict(passed=None, basis="generated_tests", isolation=tests.isolation)
    rows, outputs = [], []
    places = (place for place, case in enumerate(cases) if not case.setup)
    for test, result, place in zip(task.generated_checks, tests.results, places, strict=False):
        rows.append(result.replace(name=test.replace("\n", "; "), generated=True))
        outputs.append(values.get(place, "passed" if result.passed else _NO_VALUE))
    whole = digest([checked.fingerprint, [row.passed for row in rows], outputs])
    verdict = checked.replace(
        checks=[*checked.checks, *rows],
        behaviour=outputs,
        fingerprint=whole if outputs and _NO_VALUE not in outputs else None,
    )
    return weigh([Attempt(id="1", output=program, verdict=verdict)])["1"]


def _certain_fault(tests: ProgramRun) -> Verdict | None:
    """A failure that stands however wrong the tests are. Its feedback quotes none of them."""
    undefined = all(_UNDEFINED.search(result.detail or "") for result in tests.results)
    if not (failure := tests.load_failure or (tests.first_failure if undefined else None)):
        return None
    lines = [line for line in (failure.detail or "").split("\n") if not line.startswith("check")]
    return Verdict(
        passed=False,
        basis="checks",
        status=failure.status,
        feedback=render("generated_broken", error="\n".join(lines)),
        isolation=tests.isolation,
    )


def _recording(case: CheckCase, values: dict[int, str], place: int) -> CheckCase:
    """The same test, which notes a digest of the program's value under `place`.

    It compares floats to nine digits, since a model cannot know the last bits.
    """
    if (expects := case.expects) is None:
        return case

    def test(actual: Any, expected: Any) -> bool:
        if not (isinstance(actual, Opaque) and _DEFAULT_REPR.match(actual.text)):
            values[place] = digest(show(_rounded(actual), sort_keys=True))[:6]
        nearly = expects.test is operator.eq and _rounded(actual) == _rounded(expected)
        return nearly or expects.holds(actual)

    return replace(case, expects=replace(expects, test=test))


def _rounded(value: Any) -> Any:
    """Normalise a value, so that equal values and nearly equal floats are shown alike."""
    if isinstance(value, bool):
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        near = value if value.is_integer() else float(f"{round(value, 12):.9g}")
        return int(near) if near.is_integer() else near
    if isinstance(value, list | tuple | set | frozenset):
        return type(value)(map(_rounded, value))
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return value


def weigh(attempts: Sequence[Attempt]) -> dict[str, Verdict]:
    """New verdicts for the attempts that ran the generated tests."""
    drafts = [attempt for attempt in attempts if attempt.verdict.behaviour is not None]
    tests = {d.id: [_unmarked(row) for row in d.verdict.checks if row.generated] for d in drafts}
    outputs = {d.id: list(enumerate(d.verdict.behaviour or ())) for d in drafts}
    # If any draft passes the user's checks, only such drafts can make a test trusted.
    witnesses = [draft for draft in drafts if draft.verdict.passed] or drafts
    columns = zip(*(tests[draft.id] for draft in witnesses), strict=True)
    trusted = [any(row.passed for row in rows) for rows in columns]
    # Only first drafts can overrule a test, because a revision tends to repeat its parent's answer.
    independent = [tests[draft.id] for draft in witnesses if draft.parent is None]
    undecided = sum(not _overruled(independent, n) for n, yes in enumerate(trusted) if not yes)
    votes = Counter(each for own in outputs.values() for each in own if each[1] != _NO_VALUE)

    verdicts = {}
    for draft in drafts:
        own, results = outputs[draft.id], list(zip(tests[draft.id], trusted, strict=True))
        agreement = sum(votes[each] for each in own) / (len(drafts) * len(own) or 1)
        counted = [row for row, yes in results if yes]
        rows = [row if yes else _marked(row) for row, yes in results]
        verdict = draft.verdict.replace(
            checks=[*(row for row in draft.verdict.checks if not row.generated), *rows],
            # Full agreement is worth one test, so it only breaks ties.
            support=(sum(row.passed for row in counted) + agreement) / (len(counted) + 1),
        )
        if verdict.basis == "generated_tests":
            verdict = _on_tests_alone(verdict, counted, undecided)
        verdicts[draft.id] = verdict
    return verdicts


def _marked(row: CheckResult) -> CheckResult:
    return row.replace(status=f"{_DISTRUSTED}:{row.status or 'passed'}")


def _unmarked(row: CheckResult) -> CheckResult:
    status = None if row.passed else (row.status or "").removeprefix(f"{_DISTRUSTED}:")
    return row.replace(status=status)


def _overruled(drafts: list[list[CheckResult]], test: int) -> bool:
    rows = (results[test] for results in drafts)
    answers = Counter(row.actual for row in rows if row.status == "failed")
    return max(answers.values(), default=0) >= _DRAFTS_TO_OVERRULE


def _on_tests_alone(verdict: Verdict, trusted: list[CheckResult], undecided: int) -> Verdict:
    """Score and feedback for a task that has only generated tests.

    An undecided test is never shown, but it keeps every score below 1 so that the run goes on.
    """
    failed = [row for row in trusted if not row.passed]
    if failed:
        shown = sorted(failed, key=lambda row: row.status == "not_run")[:MAX_SHOWN]
        status = shown[0].status
        failures = (describe(row.replace(expected=None)) for row in shown)
        feedback = render("generated_failed", failures=paragraphs(*failures))
    elif undecided:
        status, feedback = UNCONFIRMED, render("generated_unconfirmed")
    else:
        status, feedback = "unchecked", render("generated_passed")
    if verdict.status == "cut_off":
        status, feedback = "cut_off", paragraphs(render("cut_off"), feedback)
    total = len(trusted) + undecided
    score = (len(trusted) - len(failed)) / total if total else None
    return verdict.replace(score=score, status=status, feedback=feedback)
