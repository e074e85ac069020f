"""Ranks drafts by generated tests, which may be wrong, and by how far the drafts agree.

`observe` runs one draft on the tests and on probes: the tests' calls, and variants of them.
`weigh` then decides from all the verdicts which tests to trust. It starts afresh each time, so
weighing twice changes nothing.
"""

import ast
import copy
import functools
import math
import operator
import random
import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from reflexion_graph._util.text import paragraphs
from reflexion_graph.evaluators.python.plan import CheckCase, Plan, plan_checks
from reflexion_graph.evaluators.python.source import calls_of
from reflexion_graph.evaluators.python.trial import ProgramRun
from reflexion_graph.evaluators.python.values import (
    Expectation,
    Opaque,
    arguments_of,
    digest,
    has_literal_arguments,
    show,
)
from reflexion_graph.extraction.syntax import must_parse
from reflexion_graph.prompts import render
from reflexion_graph.sandboxes.base import Sandbox
from reflexion_graph.types import UNCONFIRMED, Attempt, CheckResult, Task, Verdict

_UNDEFINED = re.compile(r"^(NameError|ModuleNotFoundError|ImportError):", re.MULTILINE)
_DEFAULT_REPR = re.compile(r"<[^<>]* object\b|<function ")

_NO_VALUE = "-"
"""This replaces a probe's digest if the program crashed. It agrees with nothing."""
_DISTRUSTED = "distrusted"
_DRAFTS_TO_OVERRULE = 2
"""If no draft passes a test, this many independent drafts with the same answer overrule it."""
_MAX_SHOWN = 3
_MAX_GIVEN_CALLS = 24
_VARIANTS = 40
_MAX_LENGTH = 1000

T = TypeVar("T")


async def observe(sandbox: Sandbox, task: Task, program: str, checked: Verdict | None) -> Verdict:
    """Add the results of the generated tests to the verdict of the user's checks, if there is one.

    The tests run in processes of their own, so they cannot affect the user's checks.
    """
    tests = ProgramRun(sandbox, task, program)
    await tests.run(Plan([_tolerant(case) for case in plan_checks(task.generated_checks).cases]))
    if checked is None or checked.passed is None:
        if fault := _certain_fault(tests):
            return fault
        checked = Verdict(passed=None, basis="generated_tests", isolation=tests.isolation)
    rows = [
        outcome.result().replace(name=test.replace("\n", "; "), generated=True)
        for test, outcome in zip(task.generated_checks, tests.outcomes, strict=False)
    ]
    outputs = await _outputs(sandbox, task, program)
    whole = digest([checked.fingerprint, [row.passed for row in rows], outputs])
    verdict = checked.replace(
        checks=[*checked.checks, *rows],
        behaviour=outputs,
        fingerprint=whole if outputs and _NO_VALUE not in outputs else None,
    )
    return weigh([Attempt(id="1", output=program, verdict=verdict)])["1"]


def _certain_fault(tests: ProgramRun) -> Verdict | None:
    """A failure that stands however wrong the tests are. Its feedback quotes none of them."""
    failures = [outcome.failure for outcome in tests.outcomes]
    undefined = all(each and _UNDEFINED.search(each.detail or "") for each in failures)
    if not (failure := tests.load_failure or (failures[0] if undefined else None)):
        return None
    lines = [line for line in (failure.detail or "").split("\n") if not line.startswith("check")]
    return Verdict(
        passed=False,
        basis="checks",
        status=failure.status,
        feedback=render("generated_broken", error="\n".join(lines)),
        isolation=tests.isolation,
    )


def _tolerant(case: CheckCase) -> CheckCase:
    """Compare floats to nine digits, since a model cannot know the last bits."""
    if case.expects is None or case.expects.test is not operator.eq:
        return case
    expects = replace(case.expects, test=lambda a, b: a == b or _rounded(a) == _rounded(b))
    return replace(case, expects=expects)


async def _outputs(sandbox: Sandbox, task: Task, program: str) -> list[str]:
    """A digest of the program's value on each probe."""
    cases = plan_checks([*task.generated_checks, *task.checks]).cases
    sources = tuple(case.step["source"] for case in cases if not case.setup)
    calls = probes(task.entry_point or "candidate", sources)
    outputs = [_NO_VALUE] * len(calls)

    def keep(value: Any, place: int) -> bool:
        if not (isinstance(value, Opaque) and _DEFAULT_REPR.match(value.text)):
            outputs[place] = digest(show(_rounded(value), sort_keys=True))[:6]
        return True

    probing = [
        CheckCase(call, {"kind": "value", "source": call, "listed": True}, Expectation(keep, place))
        for place, call in enumerate(calls)
    ]
    # A variant may be an invalid input, on which even a correct program never ends.
    run = ProgramRun(sandbox, task, program, short_timeouts=True)
    await run.run(Plan(probing))
    return outputs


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
        shown = sorted(failed, key=lambda row: row.status == "not_run")[:_MAX_SHOWN]
        status = shown[0].status
        feedback = render("generated_failed", failures=paragraphs(*map(_describe, shown)))
    elif undecided:
        status, feedback = UNCONFIRMED, render("generated_unconfirmed")
    else:
        status, feedback = "unchecked", render("generated_passed")
    if verdict.status == "cut_off":
        status, feedback = "cut_off", paragraphs(render("cut_off"), feedback)
    total = len(trusted) + undecided
    score = (len(trusted) - len(failed)) / total if total else None
    return verdict.replace(score=score, status=status, feedback=feedback)


def _describe(row: CheckResult) -> str:
    found = paragraphs(f"actual: {row.actual}" if row.actual else "", row.detail or "")
    return f"Failed: {row.name}\n{textwrap.indent(found, '  ')}".rstrip()


@functools.lru_cache(maxsize=256)
def probes(entry_point: str, sources: tuple[str, ...]) -> list[str]:
    """The tests' calls with literal arguments, then seeded random variants of them."""
    given = {
        text: call
        for source in sources
        for call in calls_of(entry_point, must_parse(source))
        if has_literal_arguments(call) and len(text := ast.unparse(call)) <= _MAX_LENGTH
    }
    texts = list(given)[:_MAX_GIVEN_CALLS]
    calls, found = [given[text] for text in texts], dict.fromkeys(texts)
    rng = random.Random(0)
    for turn in range(4 * _VARIANTS if calls else 0):
        found[ast.unparse(_variant(calls[turn % len(calls)], calls, rng))] = None
        if len(found) == len(calls) + _VARIANTS:
            break
    return list(found)


def _variant(call: ast.Call, calls: list[ast.Call], rng: random.Random) -> ast.Call:
    """Change a call a little. Types and signs are kept, so most variants are valid inputs."""
    variant = copy.deepcopy(call)
    if arguments := arguments_of(variant):
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(arguments))
            peers = [each[place] for each in map(arguments_of, calls) if place < len(each)]
            _change(arguments[place], rng.choice(peers), rng)
    return variant


def _change(node: ast.expr, peer: ast.expr, rng: random.Random) -> None:
    """Change an argument in place. It may borrow from `peer`, the same one in another call."""
    match node:
        case ast.Constant(bool(value)):
            node.value = not value
        case ast.Constant(int(value)):
            step = rng.choice((-2, -1, 1, 2, 3, rng.randint(4, 12)))
            node.value = max(value + step, min(value, 1))
        case ast.Constant(float(value)):
            node.value = round(value * rng.choice((0.5, 1, 2)) + rng.choice((0, 0.25, 0.5)), 6)
        case ast.Constant(str(value)):
            borrowed = getattr(peer, "value", None)
            borrowed = borrowed if isinstance(borrowed, str) else value
            if " " in value and rng.random() < 0.5:
                node.value = " ".join(_rearranged(value.split(" "), borrowed.split(), rng))
            else:
                node.value = "".join(_rearranged(list(value), list(borrowed), rng))
        case ast.UnaryOp(_, operand):
            _change(operand, operand, rng)
        case ast.List(items) if not items or rng.random() < 0.5:
            node.elts = _rearranged(items, copy.deepcopy(getattr(peer, "elts", [])), rng)
        case ast.List(items) | ast.Tuple(items) | ast.Set(items) | ast.Dict(_, items) if items:
            _change(rng.choice(items), rng.choice(items), rng)


def _rearranged(items: list[T], borrowed: list[T], rng: random.Random) -> list[T]:
    at = rng.randint(0, max(len(items) - 1, 0))
    match rng.randrange(4):
        case 0 if len(items) > 1:
            return items[:at] + items[at + 1 :]
        case 1:
            return rng.sample(items, len(items))
        case 2 if borrowed:
            return items[: at + 1] + borrowed[rng.randrange(len(borrowed)) :]
    return items[:at] + rng.sample(borrowed, min(len(borrowed), 1)) + items[at:]
