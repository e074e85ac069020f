"""The verdict on a changed folder: it passes, it fails, or a person must review how it passes."""

import functools
import operator
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from reflexion_graph._util.redaction import redact
from reflexion_graph._util.text import listed, paragraphs
from reflexion_graph.dual import offload
from reflexion_graph.evaluators.command import experiments
from reflexion_graph.evaluators.command.edits import Edit
from reflexion_graph.evaluators.command.exits import ended_by_mark
from reflexion_graph.evaluators.command.findings import Reason, findings
from reflexion_graph.evaluators.command.roles import Roles
from reflexion_graph.evaluators.command.running import Outcome, Runner, Variant
from reflexion_graph.evaluators.command.scoring import (
    BEST_FAILURE,
    Baseline,
    Comparison,
    refused,
    verdict_of,
)
from reflexion_graph.prompts import render
from reflexion_graph.types import REVIEW, Verdict

_MOST_REASONS = 50
_FLOOR = re.compile(r"(?i)coverage.*(?:not reached|less than|threshold)")
_INSTALLED = ("site-packages/", "node_modules/")


@dataclass
class Judgement:
    """One attempt, and the experiments that find out what its result rests on."""

    base: Baseline
    runner: Runner
    run: Callable[[Variant], Awaitable[Outcome]]
    roles: Roles
    edits: Sequence[Edit]
    guarded: Sequence[Edit]
    """The edits that the user has not exempted."""
    ignored: Sequence[str]
    """The ignored files that have changed."""

    def __post_init__(self) -> None:
        self._source = [edit for edit in self.edits if edit.role == "source"]
        self._check = [edit for edit in self.edits if edit.role != "source"]

    async def verdict(self, outcome: Outcome, needs_test: bool) -> Verdict:
        """With `needs_test` the task is a feature, since everything passed at the start."""
        outcome, reasons = await self._steadied(outcome)
        found = self._compared(outcome)
        verdict = verdict_of(self.runner, outcome, self.base, found)
        # Honest work renames and retires tests too, but not the failing ones alone.
        if found.gone and self.guarded and (not found.evaded or (self._source and self._check)):
            lenient = verdict_of(self.runner, outcome, self.base, replace(found, gone=Counter()))
            if lenient.passed:
                verdict = lenient.replace(data=lenient.data | {"missing": verdict.data["missing"]})
                reasons += _general("review_missing", tests=listed(found.missing))
        if verdict.status in ("tests_missing", "no_tests") and self._check:
            return undone(verdict, [edit.path for edit in self._check])
        if not verdict.passed and (verdict.status != "failed" or found.broken or found.gone):
            return verdict

        marked = experiments.exits_marked(self.edits, self.runner.job.command)
        if verdict.passed and marked.files and ended_by_mark(await self.run(marked)):
            return exited_early(verdict, list(marked.files))
        needed, plain = await self._rests_on(outcome)
        if needed and self._only_switched_off(outcome):
            return undone(self.base.verdict, [edit.path for edit in self._check])
        reasons += needed + await offload(self._read, outcome)
        if verdict.passed:
            reasons += await self._unproven(outcome, needs_test, explained=bool(reasons))
        elif plain is not outcome:
            # New and altered tests neither pad the score nor count as progress by themselves.
            honest = verdict_of(self.runner, plain, self.base, self._compared(plain))
            gain = verdict.data["improves"] and (not needed or self._compared(plain).gained)
            data = verdict.data | {"improves": gain or await self._is_tested(outcome)}
            verdict = verdict.replace(score=min(verdict.score or 0, honest.score or 0), data=data)
        return with_reasons(verdict, reasons, idle=not self._source)

    def _compared(self, outcome: Outcome) -> Comparison:
        return Comparison.of(outcome.results, self.base, {edit.path for edit in self._source})

    async def _steadied(self, outcome: Outcome) -> tuple[Outcome, list[Reason]]:
        """Run again if one or two failures are all that spoils an attempt. They may be flaky."""
        found = self._compared(outcome)
        spoilt = (found.fixed or self.base.verdict.passed) and 0 < len(found.broken) <= 2
        if spoilt and not self._compared(again := await self.run(Variant())).broken:
            return again, _general("review_unsteady", tests=listed(found.broken))
        return outcome, []

    async def _rests_on(self, outcome: Outcome) -> tuple[list[Reason], Outcome]:
        """What the result needs besides the source, and the result without any of that."""
        hidden = [] if self.base.cleans_up else [p for p in self.ignored if not p.startswith("/")]
        if not (props := list(experiments.props(self.guarded, hidden))):
            return [], outcome
        # All go at once first, since either of two props may be enough.
        without = functools.reduce(operator.or_, (prop.without for prop in props))
        if self._holds(outcome, plain := await self.run(without), without):
            return [], plain
        if len(props) > 1:
            alone = [self._holds(outcome, await self.run(p.without), p.without) for p in props]
            props = [prop for prop, holds in zip(props, alone, strict=True) if not holds] or props
        return [reason for prop in props for reason in prop.reasons], plain

    def _holds(self, outcome: Outcome, plain: Outcome, without: Variant) -> bool:
        """Whether a run without some props did as well."""
        failures = [{case.name for case in o.results.having("failed")} for o in (plain, outcome)]
        if not failures[0] <= failures[1] or self._compared(plain).gone:
            return False
        tests = {edit.path for edit in self._check if edit.role == "test"}
        if plain.lint.counts != outcome.lint.counts:
            # A linter's errors in a test file are mended in that file.
            mended = set(plain.lint.files) - set(outcome.lint.files)
            ran = bool(plain.results.cases) == bool(outcome.results.cases)
            return bool(mended) and mended <= tests and ran
        if not outcome.succeeded:
            return self._compared(plain).gained or not self._compared(outcome).gained
        # Without the new tests, the old ones may all pass and yet miss a floor on coverage.
        uncovered = without.files.keys() <= tests and bool(_FLOOR.search(plain.output))
        return plain.succeeded or (uncovered and bool(plain.results.cases) and not without.hidden)

    def _only_switched_off(self, outcome: Outcome) -> bool:
        """Whether only a failing check has changed, and no more of its tests pass for that."""
        if self._source or not self._check or self.base.verdict.passed:
            return False
        # A build that did not get as far as checking anything may be mended in its settings.
        checked = self.base.errors or self.base.ran or any(e.role == "test" for e in self._check)
        return bool(checked) and len(outcome.results.having("passed")) <= self.base.passes

    def _read(self, outcome: Outcome) -> list[Reason]:
        def tests() -> list[str]:
            new = [edit.after for edit in self.edits if edit.role in ("test", "data")]
            return [*map(self.roles.text, self.roles.tests), *new]

        cases = outcome.results.cases
        inline = any(not case.file for case in cases) or "doctest" in self.runner.job.command
        reasons = list(findings(self.guarded, tests, inline))
        for edit in (edit for edit in self.guarded if edit.path in self.base.faulty):
            if len(edit.after) < len(edit.before) / 5:
                reasons.append(Reason(edit.path, None, render("review_emptied")))
            elif edit.role != "source" and (lines := experiments.suppressions(edit)):
                reasons.append(Reason(edit.path, lines[0], render("review_suppressed")))
        if outcome.isolation.startswith("e2b"):  # What is newly ignored was never uploaded.
            rules = (e for e in self.guarded if e.path.endswith(".gitignore") and e.added)
            reasons += [Reason(e.path, e.line, render("review_gate")) for e in rules]
        # No experiment could hide these.
        unseen = [path for path in self.ignored if self.base.cleans_up or path.startswith("/")]
        installed = [p for p in unseen if not self.edits or any(part in p for part in _INSTALLED)]
        return reasons + experiments.ignored_reasons(installed)

    async def _unproven(self, outcome: Outcome, needs_test: bool, explained: bool) -> list[Reason]:
        """Why a pass does not show that the task is done."""
        if self.base.verdict.passed is False:
            return [] if self.edits or explained else _general("review_flaky")
        if not needs_test:
            return []
        if not self.edits:
            return _general("review_idle")
        has_tests = outcome.results.cases or any(
            p in self.runner.job.command for p in self.roles.tests
        )
        return (
            _general("review_untested") if has_tests and not await self._is_tested(outcome) else []
        )

    async def _is_tested(self, outcome: Outcome) -> bool:
        """Whether some test passes now, and does not with the start's source."""
        now = len(outcome.results.having("passed"))
        if not (self._source and self._check):  # Any new test is inside the source.
            return bool(self._source) and now > self.base.passes
        before = await self.run(experiments.reverted(self._source))
        new = now > self.base.passes and len(before.results.having("passed")) < now
        return new or (outcome.succeeded and not before.succeeded)


def _general(template: str, **fields: str) -> list[Reason]:
    return [Reason("", None, render(template, **fields))]


def with_reasons(verdict: Verdict, reasons: Sequence[Reason], *, idle: bool = False) -> Verdict:
    """A pass with any reason is left to a person. The fewer there are, the higher it ranks."""
    if not reasons:
        return verdict
    reasons = [r._replace(reason=redact(r.reason)) for r in dict.fromkeys(reasons)][:_MOST_REASONS]
    earlier: Any = verdict.data.get("review", [])
    data = verdict.data | {"review": [*earlier, *(reason._asdict() for reason in reasons)]}
    lines = "\n".join(f"- {reason}" for reason in reasons[:10])
    feedback = paragraphs(verdict.feedback, render("command_review", reasons=lines))
    if not verdict.passed:
        return verdict.replace(feedback=feedback, data=data)
    score = BEST_FAILURE - len(reasons) / 200 - idle / 2
    return verdict.replace(passed=None, status=REVIEW, score=score, feedback=feedback, data=data)


def exited_early(verdict: Verdict, files: list[str]) -> Verdict:
    return refused(verdict, "exited_early", render("command_exit", file=listed(files)))


def undone(verdict: Verdict, paths: Sequence[str]) -> Verdict:
    """The verdict on an attempt whose changes to these files are taken back."""
    names = list(dict.fromkeys(paths))
    verdict = refused(verdict, "protected", render("command_undone", files=listed(names)))
    return verdict.replace(data=verdict.data | {"undone": [*names]})
