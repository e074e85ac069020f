"""Reading the results of single tests from a command's JUnit XML or its output."""

import json
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal
from xml.etree.ElementTree import ParseError

import junitparser

Status = Literal["passed", "failed", "skipped"]
_MAX_COUNT = 200_000
"""The most tests that a printed count can stand for."""


@dataclass(frozen=True)
class CaseResult:
    """One test. A runner that prints only counts gives tests with no name."""

    name: str
    status: Status
    detail: str = ""
    group: str = ""
    """The name without its parameters, which may change when the code does."""
    stands_for: str | None = None
    """For a failure outside any test, as in an import, the prefix of the affected tests' names."""


@dataclass(frozen=True)
class SuiteResults:
    format: str | None = None
    """`None` if the exit code is all that there is."""
    cases: Sequence[CaseResult] = field(default_factory=list)

    def having(self, status: Status) -> list[CaseResult]:
        return [case for case in self.cases if case.status == status]


def read_results(output: str, reports: Iterable[bytes], only: str | None = None) -> SuiteResults:
    """The results in the most detailed format that is there, or in the format `only`."""
    if only in (None, "junit") and (cases := _junit(reports)) is not None:
        return SuiteResults("junit", cases)
    for name, read in _READERS.items():
        if only in (None, name) and (cases := read(output)) is not None:
            return SuiteResults(name, cases)
    return SuiteResults()


def _junit(reports: Iterable[bytes]) -> list[CaseResult] | None:
    found: dict[str, CaseResult] | None = None
    # Each pytest that a command starts adds its document to the same file.
    for document in (part for data in reports for part in re.split(rb"(?<=>)(?=<\?xml )", data)):
        try:
            suites = junitparser.JUnitXml.fromstring(document)
        except (ParseError, SyntaxError, ValueError, LookupError, junitparser.JUnitXmlError):
            continue
        found = found or {}
        for case in (_junit_case(test) for suite in suites for test in suite):
            # A test that fails again in its teardown is listed twice.
            if case.name not in found or found[case.name].status == "passed":
                found[case.name] = case
    return None if found is None else list(found.values())


def _junit_case(test: junitparser.TestCase) -> CaseResult:
    name = ".".join(filter(None, [test.classname, test.name]))
    group = name.partition("[")[0]
    if not test.result:
        return CaseResult(name, "passed", group=group)
    result = next((r for r in test.result if not isinstance(r, junitparser.Skipped)), None)
    if result is None:
        return CaseResult(name, "skipped", test.result[0].text or "", group)
    text, message = result.text or "", result.message or ""
    whole = result.message == "collection failure" or not test.name
    said = message.partition("\n")[0] in text or re.search(r"^E ", text, re.M)
    detail = text if said else f"{message}\n{text}"
    return CaseResult(name, "failed", detail, group, stands_for=name if whole else None)


_TAP_PLAN = re.compile(r"^1\.\.(\d{1,9})\b", re.M)
_TAP_TEST = re.compile(r"( *)(not )?ok\b(?: +\d+)?(?: +-)? *(.*)")
_TAP_DIRECTIVE = re.compile(r"(?<!\\)# *(skip|todo|time=)", re.I)
_TAP_NOISE = re.compile(r"\s*(# Subtest\b|# (tests|suites|pass|fail|duration_ms) |1\.\.\d|TAP v)")


def _tap(output: str) -> list[CaseResult] | None:
    lines = output.split("\n")
    tests = [(at, found) for at, line in enumerate(lines) if (found := _TAP_TEST.fullmatch(line))]
    plans = _TAP_PLAN.findall(output)
    if not (plans or (tests and re.search(r"^(TAP version|(not )?ok 1\b)", output, re.M))):
        return None
    cases: list[tuple[int, CaseResult]] = []  # each with its depth
    starts = [-1, *(at for at, _ in tests), len(lines)]
    for number, (at, found) in enumerate(tests):
        depth, directive = len(found[1]), _TAP_DIRECTIVE.search(found[3])
        name = found[3][: directive.start() if directive else None].strip().replace("\\#", "#")
        skipped = directive is not None and directive[1] != "time="
        status: Status = "skipped" if skipped else "failed" if found[2] else "passed"
        detail = _tap_detail(lines[at + 1 : starts[number + 2]]) if status == "failed" else ""
        # A name often quotes the value that the test saw.
        group = re.sub(r"[-\d.]*\d", "", re.split(r"[:=(,]| got\b| expected\b", name)[0]).strip()
        case = CaseResult(name or f"test {number + 1}", status, detail, group)
        if re.search(r"^(exitCode|signal):", detail, re.M):  # node says this if a file did not load
            before = [line[2:] for line in lines[starts[number] + 1 : at] if line.startswith("# ")]
            case = replace(case, detail=_tap_detail(before[:-1]), stands_for="")
        children = []
        for level, child in reversed(cases):
            if level <= depth:
                break
            children.append(child)
        if not children:
            cases.append((depth, case))
        elif status == "failed" and all(child.status != "failed" for child in children):
            cases.append((depth, replace(case, stands_for="")))
        else:  # count only its subtests, at its depth, so that a later test does not adopt them
            cases[-len(children) :] = [(depth, child) for child in reversed(children)]
    results = [case for _, case in cases]
    unrun = sum(map(int, plans)) - sum(not found[1] for _, found in tests)
    if bail := re.search(r"^\s*Bail out!.*", output, re.M):
        results.append(
            CaseResult("The run was cut short", "failed", bail[0].strip(), stands_for="")
        )
    return results + [CaseResult("", "failed", stands_for="")] * min(unrun, _MAX_COUNT)


def _tap_detail(lines: list[str]) -> str:
    """The YAML block or the comments after a test."""
    end = next((at for at, line in enumerate(lines) if line.strip() == "..."), len(lines))
    kept = [line for line in lines[:end] if line.strip() != "---" and not _TAP_NOISE.match(line)]
    return textwrap.dedent("\n".join(kept))


_GO_PACKAGE = re.compile(r"(ok {2}|FAIL)\t(\S+)(?:\t.*| \[.*)")
_GO_RESULT = re.compile(r"\s*--- (PASS|FAIL|SKIP): (\S+) \(")
_GO_SWITCH = re.compile(r"=== (RUN|CONT|NAME|PAUSE) +(\S*)")
_GO_STATUS: dict[str, Status] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}


def _go(output: str) -> list[CaseResult] | None:
    """The text of `go test -v`, in which a package's name follows its tests."""
    cases: list[CaseResult] | None = None
    statuses: dict[str, Status] = {}
    logs: dict[str, list[str]] = {"": []}
    current = ""
    for line in _go_lines(output):
        if found := _GO_SWITCH.match(line):
            current = found[2]
            if found[1] == "RUN":  # a test that never ends has failed
                statuses[current] = "failed"
        elif found := _GO_RESULT.match(line):
            current, statuses[found[2]] = found[2], _GO_STATUS[found[1]]
        elif found := _GO_PACKAGE.fullmatch(line):
            package = f"{found[2]}."
            own = list(_go_cases(package, statuses, logs))
            if found[1] == "FAIL" and all(case.status != "failed" for case in own):
                own.append(CaseResult(found[2], "failed", "\n".join(logs[""]), stands_for=package))
            cases = (cases or []) + own
            # The compiler's errors come first, whichever package they are in.
            statuses, logs, current = {}, {"": logs[""]}, ""
        elif line not in ("PASS", "FAIL") and not line.startswith(("exit status ", "?   \t")):
            logs.setdefault(current, []).append(line)
    return cases


def _go_lines(output: str) -> Iterator[str]:
    """With `-json`, the same text comes in pieces, and packages are interleaved."""
    by_package: dict[str, list[str]] = {"": []}
    for line in output.split("\n"):
        try:
            event = json.loads(line) if line.startswith('{"') and '"Action":' in line else None
        except ValueError:
            event = None
        text = str(event.get("Output", "")) if event else line + "\n"
        by_package.setdefault(str(event.get("Package", "")) if event else "", []).append(text)
    for parts in by_package.values():
        yield from "".join(parts).splitlines()


def _go_cases(
    package: str, statuses: dict[str, Status], logs: dict[str, list[str]]
) -> Iterator[CaseResult]:
    def parents(names: Iterable[str]) -> set[str]:
        return {name[: cut.start()] for name in names for cut in re.finditer("/", name)}

    with_children = parents(statuses)
    explained = parents(name for name, status in statuses.items() if status == "failed")
    for name, status in statuses.items():
        group = package + name.partition("/")[0]
        detail = textwrap.dedent("\n".join(logs.get(name, [])))
        if name not in with_children:
            yield CaseResult(package + name, status, detail, group)
        elif status == "failed" and name not in explained:
            yield CaseResult(package + name, status, detail, stands_for=group)


_CARGO_TOTAL = r"^test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored"


def _cargo(output: str) -> list[CaseResult] | None:
    if not (totals := re.findall(_CARGO_TOTAL, output, re.M)):
        return None
    passed, failed, skipped = (sum(map(int, column)) for column in zip(*totals, strict=True))
    parts = re.split(r"^(?:---- (.+) stdout ----|failures:)$", output, flags=re.M)
    details = {
        name: text.strip() for name, text in zip(parts[1::2], parts[2::2], strict=True) if name
    }
    named = re.findall(r"^test (.+?)(?: - should panic)? \.\.\. (ok|FAILED|ignored)", output, re.M)
    if len(named) < passed + failed + skipped:  # `-q` prints dots
        return _counted(passed, failed, skipped, details.items())
    status: dict[str, Status] = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}
    return [
        CaseResult(name, status[word], details.get(name, ""), re.sub(r" \(line \d+\)", "", name))
        for name, word in named
    ]


def _unittest(output: str) -> list[CaseResult] | None:
    runs = re.findall(r"^Ran (\d+) tests? in .*\n\n((?:OK|FAILED|NO TESTS).*)", output, re.M)
    if not runs:
        return None
    words = "\n".join(summary for _, summary in runs)
    ran = sum(int(count) for count, _ in runs)
    skipped = _sum(r"(?:skipped|expected failures)=(\d+)", words)
    failed = _sum(r"(?:\(failures|errors|unexpected successes)=(\d+)", words)
    failed = min(failed, max(1, ran - skipped))  # each failed subtest is counted
    parts = re.split(r"^(?:={70}\n(?:FAIL|ERROR): (.*)|-{70}\nRan .*)$", output, flags=re.M)
    pairs = zip(parts[1::2], parts[2::2], strict=True)
    details = [(name, text.replace("-" * 70, "")) for name, text in pairs if name]
    return _counted(ran - failed - skipped, failed, skipped, details)


def _prove(output: str) -> list[CaseResult] | None:
    if not (ran := _sum(r"^Files=\d+, Tests=(\d+),", output)):
        return None
    failed = _sum(r" Tests: \d+ Failed: (\d+)\)$", output)
    return _counted(ran - failed, failed, 0)


def _summary(pattern: str) -> Callable[[str], list[CaseResult] | None]:
    """A reader of lines such as "2 failed, 5 passed"."""

    def read(output: str) -> list[CaseResult] | None:
        if not (lines := "\n".join(re.findall(pattern, output, re.M))):
            return None
        words = ("passed|passing|xpassed", "fail|error", "skipped|pending|todo|xfailed")
        passed, failed, skipped = (_sum(rf"(\d+) (?:{word})", lines) for word in words)
        return _counted(passed, failed, skipped)

    return read


def _node(output: str) -> list[CaseResult] | None:
    if not re.search(r"^\u2139 tests \d+$", output, re.M):
        return None
    words = ("pass", "fail|cancelled", "skipped|todo")
    passed, failed, skipped = (_sum(rf"^\u2139 (?:{word}) (\d+)$", output) for word in words)
    return _counted(passed, failed, skipped)


def _sum(pattern: str, text: str) -> int:
    return sum(int(number[:9]) for number in re.findall(pattern, text, re.M))


def _counted(
    passed: int, failed: int, skipped: int, details: Iterable[tuple[str, str]] = ()
) -> list[CaseResult]:
    failures = [CaseResult(name, "failed", text) for name, text in details][:failed]
    counts: dict[Status, int] = {
        "failed": failed - len(failures),
        "passed": passed,
        "skipped": skipped,
    }
    return failures + [
        case
        for status, n in counts.items()
        for case in [CaseResult("", status)] * min(n, _MAX_COUNT)
    ]


_READERS: dict[str, Callable[[str], list[CaseResult] | None]] = {
    # For a pytest that did not get our options, such as one that tox starts.
    "pytest": _summary(r"^=* ?((?:\d+ \w+, )*\d+ (?:\w*passed|\w*failed|err|skip).*) in [\d.]+s"),
    "go": _go,
    "cargo": _cargo,
    "unittest": _unittest,
    "tap": _tap,
    "prove": _prove,
    "node": _node,
    "jest": _summary(r"^ *Tests:? +(\d+ \w+.*(?:total|\(\d+\)))$"),  # vitest too
    "mocha": _summary(r"^  (\d+ (?:passing \(\d+m?s?\)|failing|pending))$"),
}
