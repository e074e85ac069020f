"""Scoring a run of a command against the baseline: its run before the first attempt."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

from pydantic import Field

from reflexion_graph._util.records import Record
from reflexion_graph._util.redaction import keys_in, redact
from reflexion_graph._util.text import listed, paragraphs, shorten
from reflexion_graph.evaluators.command.feedback import excerpt, first_failures, trimmed
from reflexion_graph.evaluators.command.results import CaseResult, SuiteResults
from reflexion_graph.evaluators.command.running import OUTPUT_MB, Outcome, Runner
from reflexion_graph.prompts import render
from reflexion_graph.sandboxes.commands import CommandJob
from reflexion_graph.types import MAX_CHECKS, CheckResult, Verdict

BEST_FAILURE = 0.99
_DETAILED = 20
_LISTED = 200
_CUT_SHORT = re.compile(r"^!+ .*stopping after \d+ failures", re.M)


class Baseline(Record):
    """What the command found before the first attempt."""

    verdict: Verdict = Field(default_factory=Verdict)
    snapshot: str = ""
    format: str | None = None
    ran: dict[str, int] = Field(default_factory=dict)
    """How many tests ran in each group."""
    failed: dict[str, int] = Field(default_factory=dict)
    skipped: dict[str, int] = Field(default_factory=dict)
    failing: list[str] = Field(default_factory=list)
    """The names of the tests that failed."""
    unloaded: list[str] = Field(default_factory=list)
    """The name prefixes of the tests that an error kept from running."""
    test_files: list[str] = Field(default_factory=list)
    errors: dict[str, int] = Field(default_factory=dict)
    """How many errors each linter counted."""
    faulty: list[str] = Field(default_factory=list)
    """The files that those errors are in."""
    began: int | None = None
    """The time in nanoseconds. An ignored file that is newer was changed by an attempt."""
    rewritten: list[str] = Field(default_factory=list)
    """The files that the command itself changes."""
    cleans_up: bool = False
    """The sandbox cannot discard what the command writes, so its writes have to be undone."""
    unwritten: bool = False
    """The file for the draft does not exist yet."""

    @classmethod
    def of(cls, runner: Runner, outcome: Outcome) -> Self:
        cases = outcome.results.cases
        return cls(
            verdict=verdict_of(runner, outcome, cls()).replace(checks=[]),
            format=outcome.results.format,
            ran=_groups(cases, "passed", "failed"),
            failed=_groups(cases, "failed"),
            skipped=_groups(cases, "skipped"),
            failing=sorted(_names(outcome.results, "failed")),
            unloaded=sorted({c.stands_for for c in cases if c.stands_for is not None}),
            test_files=sorted({case.file for case in cases} - {""}),
            errors=outcome.lint.counts,
            faulty=outcome.lint.files,
            cleans_up=not outcome.discarded,
        )

    @property
    def passes(self) -> int:
        return sum(self.ran.values()) - sum(self.failed.values())


@dataclass(frozen=True)
class Comparison:
    """A run's tests against those of the start."""

    fixed: list[str]
    broken: list[str]
    old: list[str]
    """These failed at the start too."""
    gone: Counter[str]
    """The groups whose tests no longer run, with how many of each."""
    evaded: bool
    """A test that has gone was failing, or the code under test skips it."""
    gained: bool
    """More of the start's tests pass."""

    @classmethod
    def of(cls, results: SuiteResults, base: Baseline, changed: Collection[str] = ()) -> Self:
        passes, failing = _groups(results.cases, "passed"), _names(results, "failed")
        before = set(base.failing)
        if "" in base.ran or "" in _groups(results.cases, "passed", "failed"):
            # Bare counts take in hooks and subtests that failed, so only passes and skips are sure.
            lost = base.passes - passes.total() - len(results.having("failed"))
            skips = len(results.having("skipped")) - sum(base.skipped.values())
            missing = max(lost, skips, 0 if results.cases else sum(base.ran.values()))
            gone = Counter({"": missing} if missing > 0 and base.ran else {})
            broken = sorted(failing - before) if before or not base.failed else []
            evaded, gained = bool(gone and base.failed), passes.total() > base.passes
            return cls([], broken, sorted(failing & before), gone, evaded, gained)

        gone = Counter(base.ran) - _groups(results.cases, "passed", "failed")
        ran = [case for case in results.cases if case.status != "skipped"]
        unloaded = [s for s in base.unloaded if not any(c.name.startswith(s) for c in ran)]
        # pytest says which file skipped a test. If the code under test did, the test has gone.
        skipped = [c for c in results.having("skipped") if c.group not in base.skipped]
        by_code = [c.group for c in skipped if re.split(r":\d+: ", c.detail)[0] in changed]
        gone |= Counter([*unloaded, *by_code])
        loaded = tuple(base.unloaded)
        kept = sum(
            n if g.startswith(loaded) else min(n, base.ran.get(g, 0)) for g, n in passes.items()
        )
        had_passes = {group for group, n in base.ran.items() if n > base.failed.get(group, 0)}
        failures = results.having("failed")
        return cls(
            fixed=sorted(before & _names(results, "passed") - failing),
            broken=[c.name for c in failures if c.name not in before and c.group in had_passes],
            old=sorted(failing & before),
            gone=gone,
            evaded=bool(
                unloaded or by_code or gone.keys() & base.failed.keys() or (gone and not ran)
            ),
            gained=kept > base.passes,
        )

    @property
    def missing(self) -> list[str]:
        return [name or f"{count} without names" for name, count in self.gone.items()]


def verdict_of(
    runner: Runner, outcome: Outcome, base: Baseline, found: Comparison | None = None
) -> Verdict:
    """The score is the share of tests that passed. A test that is gone counts as failed."""
    results, job, expect = outcome.results, runner.job, runner.expect
    found = found or Comparison.of(results, base)
    passes, failures = results.having("passed"), results.having("failed")
    skips = results.having("skipped")
    succeeded, gone = outcome.succeeded, found.gone
    total = len(passes) + len(failures) + gone.total()
    score = len(passes) / total if total else float(succeeded)
    tidier = _fewer_errors(outcome, base)
    if outcome.lint.counts:
        score = (score + (tidier or 0)) / 2 if total else tidier or 0
    status, remark = "failed", ""
    if outcome.end != "exit":
        status, score = outcome.end, 0.0
    elif gone and ((succeeded and not failures) or any(c.group in gone for c in skips if c.group)):
        remark = render("command_missing", tests=listed(found.missing))
        status, score = "tests_missing", 0.0
    elif succeeded and not total and (results.format or base.format):
        status, score, remark = "no_tests", 0.0, render("command_no_tests")
    elif succeeded and not failures and expect is not None and expect not in outcome.output:
        score, remark = 0.0, render("command_unexpected", text=repr(expect))
    elif succeeded and not failures:
        status = "passed"
    elif found.broken:
        remark = render("command_broken", tests=listed(found.broken))

    passed = status == "passed"
    score = 1.0 if passed else min(score, BEST_FAILURE)
    old = set(found.old)
    only_old = all(case.name in old and case.stands_for is None for case in failures)
    whole = not (gone or outcome.lint.counts or _CUT_SHORT.search(outcome.output))
    failures.sort(key=lambda case: case.name in old)
    evidence = first_failures(failures, outcome.output) if failures else ""
    if outcome.lint.counts or not failures:
        evidence = paragraphs(excerpt(outcome.output), evidence)
    if passed or status == "tests_missing":
        evidence = ""
    known = render("command_old", tests=listed(found.old)) if old and evidence else ""
    gained = found.gained if base.ran else bool(passes) and score > (base.verdict.score or 0)
    better = (
        score > 0 and tidier is not None and bool(gained or tidier) and not (found.broken or gone)
    )
    headline, keys = _headline(job, outcome, len(passes), total), keys_in(job.folder)
    return Verdict(
        passed=passed,
        score=score,
        feedback=redact(paragraphs(headline, remark, evidence, known), keys),
        basis="checks",
        status=status,
        checks=[
            check.replace(detail=check.detail and redact(check.detail, keys))
            for check in _checks(failures, gone, passes)
        ],
        isolation=outcome.isolation,
        data={
            "exit_code": outcome.code,
            "passed": len(passes),
            "failed": len(failures),
            "skipped": len(skips),
            "fixed": [*map(redact, found.fixed[:_LISTED])],
            "broken": [*map(redact, found.broken[:_LISTED])],
            "old": [*map(redact, found.old[:_LISTED])],
            "missing": [*map(redact, found.missing[:_LISTED])],
            "only_old": bool(old) and only_old and whole,
            "commands": re.findall(r"(?m)^Command (\d+) failed\.$", outcome.output),
            "improves": passed or better or (base.unwritten and not base.verdict.score),
        },
    )


def _fewer_errors(outcome: Outcome, base: Baseline) -> float | None:
    """The share of the start's lint errors that has gone. `None` if there may be more of them."""
    now = outcome.lint.counts
    if not all(0 < count <= base.errors.get(tool, 0) for tool, count in now.items()):
        return None
    return 1 - sum(now.values()) / sum(base.errors.values()) if now else 0.0


def _names(results: SuiteResults, status: str) -> set[str]:
    return {case.name for case in results.cases if case.status == status and case.name}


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


def _headline(job: CommandJob, outcome: Outcome, passed: int, total: int) -> str:
    ending = {
        "exit": f"exited with code {outcome.code}",
        "timeout": f"was stopped after {job.seconds:g} seconds",
        "memory_limit": f"was stopped for using over {job.memory_mb:g} MB of memory",
        "output_limit": f"was stopped for printing over {OUTPUT_MB} MB",
        "process_limit": f"was stopped for starting over {job.processes} processes",
    }[outcome.end]
    counts = f" {passed} of {total} tests passed." if total and outcome.end == "exit" else ""
    if errors := sum(outcome.lint.counts.values()):
        counts += f" Errors found: {errors}."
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
