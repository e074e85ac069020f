"""Runs a plan's tests on one program, in as many processes as it takes, and gives the verdict."""

import operator
import os
import re
import textwrap
from collections.abc import Iterable
from dataclasses import asdict
from itertools import zip_longest

from reflexion_graph import dual
from reflexion_graph._util.text import paragraphs
from reflexion_graph.checks import Stdio
from reflexion_graph.dual import retry
from reflexion_graph.errors import InputError, SandboxOutage
from reflexion_graph.evaluators.python.contest import ContestRules, contest_rules
from reflexion_graph.evaluators.python.plan import MAIN_GUARD_TEST, CheckCase, Plan, Suite
from reflexion_graph.evaluators.python.reports import TAMPERED, Event, Failure, read_events
from reflexion_graph.evaluators.python.values import (
    Opaque,
    clip,
    decode,
    digest,
    doctest_matches,
    expected_exception,
    same_output,
    sanitize,
    show,
)
from reflexion_graph.sandboxes.base import FinalOutage, Sandbox
from reflexion_graph.sandboxes.runner.protocol import PROGRAM_FILE, Job, JobStep, Report
from reflexion_graph.types import CheckResult, Task, Verdict

_CANDIDATE = re.compile(r"\bcandidate(?=\()")
_RETRY_PAUSES = (0, 0.5)
_SHARE_AFTER_TIMEOUT = 0.1
_MAX_TIMEOUTS = 5
_MAX_LOST_PROCESSES = 20
_EXIT = re.compile(r"\b(?:exit|quit)\(|\bSystemExit\b")
_NOT_RUN = Failure("not_run")
_CHANGED_TYPE = Failure(
    "failed", "The result is of another type each time that the program is run."
)
_STOPPED = Failure("error", "The test runner was stopped before this test ended.")
MAX_SHOWN = 3


class ProgramRun:
    """Runs tests on one program. If its process dies, one test fails and the rest get a new one.

    After a timeout each test gets a tenth of the time, and after five the rest are not run.
    """

    def __init__(
        self, sandbox: Sandbox, task: Task, program: str, *, fail_fast: bool = False
    ) -> None:
        self.results: list[CheckResult] = []
        self.outputs: list[str] = []
        """The program's full result in each test. It is empty if the pass implies it."""
        self.first_failure: Failure | None = None
        self.idle_files: list[str] = []
        """The test files in which no test ran."""
        self.isolation: str | None = None
        self.load_failure: Failure | None = None
        self._sandbox = sandbox
        self._program = program
        self._entry_point = task.entry_point
        self._fail_fast = fail_fast
        self._contest = contest_rules(task)
        self._timeouts = self._lost = 0
        self._stopped = False

    async def run(self, plan: Plan) -> None:
        await self._run_cases(plan.cases)
        for suite in plan.suites:
            count = len(self.results)
            await self._run_suite(suite)
            if len(self.results) == count:
                self.idle_files.append(suite.step["file"])
        for script in plan.scripts:
            await self._run_script(script)

    def _add(self, name: str, failure: Failure | None, output: str = "") -> None:
        if self._stopped:
            failure, output = self.load_failure or _NOT_RUN, ""
        elif failure:
            self._timeouts += failure.status == "timeout"
            self._lost += failure.status in ("exit", "crash", "output_limit", "file_limit")
            self._stopped = (
                self._fail_fast
                or failure is TAMPERED
                or failure is self.load_failure
                or self._timeouts >= _MAX_TIMEOUTS
                or self._lost >= _MAX_LOST_PROCESSES
            )
        self.first_failure = self.first_failure or failure
        fault = asdict(failure) if failure else {}
        self.results.append(CheckResult(name=name, passed=failure is None, **fault))
        self.outputs.append(output)

    async def _submit(self, job: Job) -> tuple[list[Event], Failure, Report]:
        token = os.urandom(8).hex()
        job["program"], job["entry_point"], job["token"] = self._program, self._entry_point, token
        if self._timeouts:
            job["time_share"] = _SHARE_AFTER_TIMEOUT
        if self._contest:
            job["contest"] = True
        report = await retry(
            lambda: dual.either(self._sandbox.run, self._sandbox.arun, job),
            on=SandboxOutage,
            pauses=_RETRY_PAUSES,
            unless=lambda outage: isinstance(outage, FinalOutage),
        )
        self.isolation = report["isolation"]
        return *read_events(report, token), report

    async def _load(self, steps: Iterable[JobStep], stop: bool) -> tuple[list[Event], Failure]:
        """Run the steps. Return their events, or none if the program does not load."""
        events, ending, _ = await self._submit({"steps": list(steps), "stop_on_error": stop})
        if events and "error" not in events[0]:
            return events[1:], ending
        self.load_failure = self._raised(events[0]) if events else ending
        return [], self.load_failure

    def _raised(self, event: Event, sources: dict[str, str] | None = None) -> Failure:
        if self._entry_point and event.get("message") == "name 'candidate' is not defined":
            event = {**event, "message": f"name {self._entry_point!r} is not defined"}
        return Failure.from_error(event, {PROGRAM_FILE: self._program, **(sources or {})})

    async def _run_cases(self, cases: list[CheckCase]) -> None:
        done = 0
        setup_failure: Failure | None = None  # it fails the test that follows the set-up
        failed_setups: set[int] = set()
        while done < len(cases) and not self._stopped:
            setups = [n for n in range(done) if cases[n].setup and n not in failed_setups]
            order = [*setups, *range(done, len(cases))]
            events, ending, objects = await self._run_steps(cases, order)
            for n, event in zip(order, [*events, None], strict=False):
                if n < done and event is not None:
                    continue
                failure: Failure | None
                if event is None:
                    failure, output = ending, ""
                elif "object" in event or ("value" if n in objects else "holds") in event:
                    failure, output = _CHANGED_TYPE, ""
                else:
                    failure, output = self._judge(cases, n, event)
                if not cases[n].setup:
                    self._add(self._name(cases[n]), setup_failure or failure, output)
                    setup_failure = None
                elif failure:
                    setup_failure = setup_failure or failure
                    failed_setups.add(n)
                done = max(done, n + 1)
            if setup_failure and len(events) < len(order):  # the process died while setting up
                break
        for case in cases[done:]:
            if not case.setup:
                self._add(self._name(case), setup_failure or _NOT_RUN)
                setup_failure = None
        if setup_failure:
            self._add(self._name(cases[max(failed_setups)]), setup_failure)

    async def _run_steps(
        self, cases: list[CheckCase], order: list[int]
    ) -> tuple[list[Event], Failure, set[int]]:
        """Return the events, how the process ended, and the cases whose result is not plain data.

        Only such an object knows how it compares. So if there is one, the steps run again, and
        that case is compared in the program's process.
        """
        # A doctest may expect an error, and a check may end with `sys.exit(0)`.
        stop = self._fail_fast and not any(
            case.want or "exit" in case.text.lower() for case in cases
        )
        steps: dict[int, JobStep] = {n: {**cases[n].step, "file": f"<check {n}>"} for n in order}
        events, ending = await self._load(steps.values(), stop)
        pairs = zip(order, events, strict=False)
        objects = {n for n, event in pairs if "object" in event and cases[n].object_test}
        if objects:
            for n in objects:
                steps[n]["test"] = cases[n].object_test
            events, ending = await self._load(steps.values(), stop)
        return events, ending, objects

    def _name(self, case: CheckCase) -> str:
        text = case.text
        if "\n" in text:
            text = " ".join(textwrap.dedent(text.removeprefix("if True:\n")).split())
        if self._entry_point and "candidate(" in text:
            text = _CANDIDATE.sub(self._entry_point, text)
        return clip(text)

    def _judge(self, cases: list[CheckCase], n: int, event: Event) -> tuple[Failure | None, str]:
        case = cases[n]
        raises = case.want and expected_exception(case.want[0])
        if "error" in event:
            if raises == event["error"][0]:
                return None, ""
            runs = (at for at, each in enumerate(cases) if each.step["kind"] == "run")
            sources = {f"<check {at}>": cases[at].text for at in runs}
            if case.step["kind"] == "run" and _check_exited_with_0(event, sources):
                return None, ""
            failure = self._raised(event, sources)
            expected = raises or (case.want[0].strip() if case.want else case.expects)
            if expected:
                failure = Failure(failure.status, failure.detail, clip(str(expected)))
            return failure, event["error"][0]
        if case.step["kind"] == "run":
            return None, ""
        try:
            return _judge_value(case, event, self._contest)
        except Exception:  # the runner never writes a malformed value, so the program did
            return TAMPERED, ""

    async def _run_suite(self, suite: Suite) -> None:
        file = suite.step["file"]
        names: list[str] | None = None
        done, rest = 0, _NOT_RUN
        while not self._stopped and (names is None or done < len(names)):
            events, ending = await self._load([{**suite.step, "skip": done}], self._fail_fast)
            if events and (library := _missing_library(events[0])):
                doubt = " If that is the program under test, name it as the check's module."
                raise InputError(
                    f"{file} needs {library}, which the sandbox's Python lacks: pip install "
                    f"{library}.{'' if library == 'pytest' else doubt}"
                )
            if not events or "tests" not in events[0]:
                failed = events and "error" in events[0]
                rest = self._raised(events[0], {file: suite.text}) if failed else ending
                break
            names = names or [clip(sanitize(name)) for name in events[0]["tests"]]
            closing = events[1 + len(names) - done :]
            for name, event in zip(names[done:], [*events[1:], None], strict=False):
                done += 1
                if event is None:
                    self._add(name, ending)
                elif "done" in event:
                    self._add(name, _STOPPED)
                    break
                elif "error" in event and not (
                    name == MAIN_GUARD_TEST and _check_exited_with_0(event, {file: suite.text})
                ):
                    failure = self._raised(event, {file: suite.text})
                    self._add(name, failure, failure.detail or "")
                elif "skipped" not in event:
                    self._add(name, None)
                elif any(frame[0] == PROGRAM_FILE for frame in event.get("frames", ())):
                    self._add(name, Failure("failed", "The program itself skipped this test."))
            if closing and "error" in closing[0]:  # such as a failed `tearDownClass`
                self._add(file, self._raised(closing[0], {file: suite.text}))
        for name in [file] if names is None else names[done:]:
            self._add(name, rest)

    async def _run_script(self, script: Stdio) -> None:
        name = f"stdin {clip(repr(script.stdin))}"
        if self._stopped:
            return self._add(name, _NOT_RUN)
        events, ending, report = await self._submit({"stdin": script.stdin})
        printed, expected = report["stdout"], clip(repr(script.stdout))
        compare = self._contest.same_output if self._contest else same_output
        failure: Failure | None = None
        if events and "error" in events[0]:
            failure = self._raised(events[0])
            if failure.status == "syntax_error" and not self.results:
                self.load_failure = failure
            else:
                failure = Failure(failure.status, failure.detail, expected)
        elif ending.status != "exit" or report["code"]:
            failure = ending
        elif not compare(printed, script.stdout, script.tolerance):
            failure = Failure("failed", None, expected, clip(sanitize(repr(printed))))
        wrong = failure is not None and failure.status == "failed"
        return self._add(name, failure, printed.rstrip() if wrong else "")


def _missing_library(event: Event) -> str | None:
    """The module that the test file itself failed to import. No program could fix that."""
    if "needs" in event:
        return "pytest"
    found = re.fullmatch(r"No module named '([\w.]+)'", event.get("message", ""))
    outside_program = all(frame[0] != PROGRAM_FILE for frame in event.get("frames", ()))
    return found[1] if found and outside_program else None


def _check_exited_with_0(event: Event, sources: dict[str, str]) -> bool:
    """Whether a check's own line, such as `sys.exit(0 if ok else 1)`, reported success."""
    if event["error"][0] != "SystemExit" or event.get("message") not in ("", "0", "None", "False"):
        return False
    frames = event.get("frames", [])
    own = [frame for frame in frames if frame[0] in sources]
    if not own or any(frame[0] == PROGRAM_FILE for frame in frames):
        return False
    file, number, _ = own[-1]
    return bool(_EXIT.search("".join(sources[file].split("\n")[number - 1 : number])))


def _judge_value(
    case: CheckCase, event: Event, contest: ContestRules | None
) -> tuple[Failure | None, str]:
    if case.want:
        want, printed = case.want[0], event["printed"]
        if doctest_matches(*case.want, printed, is_repr=event["is_repr"]):
            return None, ""
        actual = sanitize(printed).rstrip() or "None"
        return Failure("failed", None, clip(want.rstrip() or "None"), clip(actual)), actual
    assert case.expects
    if event.get("holds") is True:
        return None, ""
    value = Opaque(event["shown"], False) if "holds" in event else decode(event["value"])
    if contest and "listed" in case.step and contest.same_value(value, case.expects.value):
        return None, ""
    if "holds" not in event and case.expects.holds(value):
        return None, "" if case.expects.test is operator.eq else show(value, sort_keys=True)
    expected, actual = str(case.expects), show(value)
    notes = [case.message] if case.message else []
    if expected == actual:
        notes.append("The value only looks the same: it is an object of another class.")
    elif clip(expected) == clip(actual):
        at = next(n for n, (a, b) in enumerate(zip_longest(expected, actual)) if a != b)
        ours, theirs = (text[max(at - 30, 0) : at + 30] for text in (actual, expected))
        notes.append(f"They first differ at ...{ours}..., which should be ...{theirs}...")
    failure = Failure("failed", "\n".join(notes) or None, clip(expected), clip(actual))
    return failure, show(value, sort_keys=True)


def verdict_of(run: ProgramRun) -> Verdict:
    results = run.results
    failed = [result for result in results if not result.passed]
    if not failed and (run.idle_files or not results):
        where = f" in {run.idle_files[0]}" if results else ""
        return Verdict(
            passed=None,
            basis="nothing",
            status="no_tests",
            feedback=f"No test ran{where}: none was collected, or all were skipped.",
            isolation=run.isolation,
        )
    outputs = [(each.status, output) for each, output in zip(results, run.outputs, strict=True)]
    # Two programs that crash the same way do not agree, so they get no fingerprint.
    answered = all(result.status == "failed" for result in failed)
    return Verdict(
        passed=not failed,
        score=(len(results) - len(failed)) / len(results),
        basis="checks",
        status=failed[0].status if failed else "passed",
        feedback=_feedback(run, failed),
        checks=results,
        fingerprint=digest(outputs) if answered else None,
        isolation=run.isolation,
    )


def _feedback(run: ProgramRun, failed: list[CheckResult]) -> str:
    total = len(run.results)
    if len(failed) == total and run.first_failure is run.load_failure:
        return f"The program failed before any check could run.\n{failed[0].detail}"
    ran = [result for result in failed if result.status != "not_run"]
    distinct: dict[object, CheckResult] = {}  # an error that many checks share is shown once
    for result in ran:
        distinct.setdefault(result.name if result.status == "failed" else result.detail, result)
    shown = list(map(describe, distinct.values()))[:MAX_SHOWN]
    counts = ((len(ran) - len(shown), "more failed"), (len(failed) - len(ran), "did not run"))
    rest = " ".join(f"{count} {what}." for count, what in counts if count)
    return paragraphs(f"Passed {total - len(failed)} of {total} checks.", *shown, rest)


def describe(failed: CheckResult) -> str:
    values = {"expected": failed.expected, "actual": failed.actual}
    lines = [f"{label}: {text}" for label, text in values.items() if text is not None]
    said = (failed.detail or "").splitlines()
    lines += [line for line in said if line not in (f"check: {failed.name}", "AssertionError")]
    return f"Failed: {failed.name}\n{textwrap.indent(chr(10).join(lines), '  ')}".rstrip()
