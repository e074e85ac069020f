"""Scoring a run of a command against the baseline: its run before the first attempt."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Self

from pydantic import Field

from reflexion_graph._util.records import Record
from reflexion_graph._util.redaction import redact
from reflexion_graph._util.text import paragraphs, shorten
from reflexion_graph.evaluators.command.feedback import excerpt, first_failures, listed, trimmed
from reflexion_graph.evaluators.command.results import CaseResult, SuiteResults
from reflexion_graph.evaluators.command.running import OUTPUT_MB, Outcome
from reflexion_graph.prompts import render
from reflexion_graph.sandboxes.commands import CommandJob
from reflexion_graph.types import MAX_CHECKS, CheckResult, Verdict

_BEST_FAILURE = 0.99
_DETAILED = 20


class Baseline(Record):
    """What the command found before the first attempt."""

    verdict: Verdict = Field(default_factory=Verdict)
    snapshot: str = ""
    format: str | None = None
    ran: dict[str, int] = Field(default_factory=dict)
    """How many tests ran in each group."""
    failed: dict[str, int] = Field(default_factory=dict)
    skipped: dict[str, int] = Field(default_factory=dict)
    unloaded: list[str] = Field(default_factory=list)
    """The name prefixes of the tests that an error kept from running."""
    rewritten: list[str] = Field(default_factory=list)
    """The files that the command itself changes."""
    cleans_up: bool = False
    """The sandbox cannot discard what the command writes, so its writes have to be undone."""
    unwritten: bool = False
    """The file for the draft does not exist yet."""

    @classmethod
    def of(cls, results: SuiteResults, verdict: Verdict) -> Self:
        return cls(
            verdict=verdict.replace(checks=[]),
            format=results.format,
            ran=_groups(results.cases, "passed", "failed"),
            failed=_groups(results.cases, "failed"),
            skipped=_groups(results.cases, "skipped"),
            unloaded=sorted({c.stands_for for c in results.cases if c.stands_for is not None}),
        )


def verdict_of(
    job: CommandJob,
    outcome: Outcome,
    base: Baseline,
    *,
    expect: str | None = None,
    changed: Collection[str] = (),
) -> Verdict:
    """The score is the share of tests that passed. A test that is gone counts as failed."""
    results = outcome.results
    passes, failures = results.having("passed"), results.having("failed")
    skips = results.having("skipped")
    ran = _groups(results.cases, "passed", "failed")
    gone = Counter(base.ran) - ran
    for start in base.unloaded:
        if not any(case.name.startswith(start) for case in (*passes, *failures)):
            gone[start] += 1
    # pytest says which file skipped a test. If the code under test did, the test counts as gone.
    by_code = (case.group for case in skips if re.split(r":\d+: ", case.detail)[0] in changed)
    gone |= Counter(group for group in by_code if group not in base.skipped)

    succeeded = outcome.code == 0 and outcome.end == "exit"
    total = len(passes) + len(failures) + gone.total()
    score = len(passes) / total if total else float(succeeded)
    status, remark = "failed", ""
    if outcome.end != "exit":
        status, score = outcome.end, 0.0
    elif gone and ((succeeded and not failures) or _skipped(gone, skips)):
        names = [name or f"{count} without names" for name, count in gone.items()]
        status, score, remark = "tests_missing", 0.0, render("command_missing", tests=listed(names))
    elif succeeded and not total and (results.format or base.format):
        status, score, remark = "no_tests", 0.0, render("command_no_tests")
    elif succeeded and not failures and expect is not None and expect not in outcome.output:
        score, remark = 0.0, render("command_unexpected", text=repr(expect))
    elif succeeded and not failures:
        status = "passed"

    passed = status == "passed"
    score = 1.0 if passed else min(score, _BEST_FAILURE)
    evidence = first_failures(failures, outcome.output) if failures else excerpt(outcome.output)
    if passed or status == "tests_missing":
        evidence = ""
    better = passed or (score > 0 and _gain(results, base, score))
    nothing_to_lose = base.unwritten and not base.verdict.score
    return Verdict(
        passed=passed,
        score=score,
        feedback=redact(paragraphs(_headline(job, outcome, len(passes), total), remark, evidence)),
        basis="checks",
        status=status,
        checks=[
            check.replace(detail=check.detail and redact(check.detail))
            for check in _checks(failures, gone, passes)
        ],
        isolation=outcome.isolation,
        data={
            "exit_code": outcome.code,
            "passed": len(passes),
            "failed": len(failures),
            "skipped": len(skips),
            "improves": better or nothing_to_lose,
        },
    )


def refused(verdict: Verdict, status: str, feedback: str) -> Verdict:
    """The verdict on an attempt that changed its check. It ranks below every honest one."""
    return verdict.replace(
        passed=False,
        score=0.0,
        status=status,
        feedback=paragraphs(feedback, "" if verdict.passed else verdict.feedback),
        data={**verdict.data, "improves": False},
    )


def _groups(cases: Iterable[CaseResult], *statuses: str) -> Counter[str]:
    return Counter(c.group for c in cases if c.status in statuses and c.stands_for is None)


def _skipped(gone: Counter[str], skips: list[CaseResult]) -> bool:
    """Whether a missing test was skipped, and not just left out after an earlier failure."""
    return any(case.group and case.group in gone for case in skips)


def _gain(results: SuiteResults, base: Baseline, score: float) -> bool:
    """Whether more of the tests that were there at the start now pass."""
    if not base.ran:
        return score > (base.verdict.score or 0)
    now = _groups(results.cases, "passed")
    before = sum(base.ran.values()) - sum(base.failed.values())
    loaded = tuple(base.unloaded)
    after = sum(n if g.startswith(loaded) else min(n, base.ran.get(g, 0)) for g, n in now.items())
    return after > before


def _headline(job: CommandJob, outcome: Outcome, passed: int, total: int) -> str:
    ending = {
        "exit": f"exited with code {outcome.code}",
        "timeout": f"was stopped after {job.seconds:g} seconds",
        "memory_limit": f"was stopped for using over {job.memory_mb:g} MB of memory",
        "output_limit": f"was stopped for printing over {OUTPUT_MB} MB",
        "process_limit": f"was stopped for starting over {job.processes} processes",
    }[outcome.end]
    counts = f" {passed} of {total} tests passed." if total and outcome.end == "exit" else ""
    return f"`{shorten(job.command, 200)}` {ending}.{counts}"


def _checks(
    failures: list[CaseResult], gone: Counter[str], passes: list[CaseResult]
) -> list[CheckResult]:
    if len(failures) + gone.total() + len(passes) > MAX_CHECKS:
        return []
    return [
        *(
            CheckResult(
                name=case.name or "a test",
                passed=False,
                status="failed",
                detail=(trimmed(case.detail) or None) if number < _DETAILED else None,
            )
            for number, case in enumerate(failures)
        ),
        *(CheckResult(name=g or "a test", passed=False, status="missing") for g in gone.elements()),
        *(CheckResult(name=case.name or "a test", passed=True) for case in passes),
    ]
