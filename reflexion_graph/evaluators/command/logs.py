"""Reading the output of tools that write no report. Where it is in doubt, nothing is read."""

import json
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from reflexion_graph.evaluators.command.results import (
    CaseResult,
    Status,
    SuiteResults,
    read_reports,
)

Cases = list[CaseResult] | None
_MAX_COUNT = 200_000
"""The most tests that a printed count can stand for."""


def read_results(output: str, reports: Iterable[bytes], only: str | None = None) -> SuiteResults:
    """The results in the most detailed format that is there, or in the format `only`."""
    if only in (None, "junit") and (cases := read_reports(reports)) is not None:
        return SuiteResults("junit", cases)
    for name, read in _READERS.items():
        if only in (None, name) and (cases := read(output)) is not None:
            return SuiteResults(name, cases)
    return SuiteResults()


_TAP_PLAN = re.compile(r"^1\.\.(\d{1,9})(?: *#.*)? *$", re.M)
_TAP_TEST = re.compile(r"( *)(not )?ok(?: +\d+)?(?: +-)?(?: +(.*))?")
_TAP_DIRECTIVE = re.compile(r"(?<!\\)# *(skip|todo|time=)", re.I)
_TAP_NOISE = re.compile(r"\s*(# Subtest\b|# (tests|suites|pass|fail|duration_ms) |1\.\.\d|TAP v)")


def _tap(output: str) -> Cases:
    lines = output.split("\n")
    tests, plans = list(_tap_points(lines)), _TAP_PLAN.findall(output)
    begins = re.search(r"^(TAP version \d+$|(not )?ok 1\b)", output, re.M)
    if not (tests and (plans or begins)) and not (plans and begins):
        return None
    cases: list[tuple[int, CaseResult]] = []  # Each has its depth.
    starts = [-1, *(at for at, _ in tests), len(lines)]
    for number, (at, found) in enumerate(tests):
        depth, words = len(found[1]), found[3] or ""
        directive = _TAP_DIRECTIVE.search(words)
        name = words[: directive.start() if directive else None].strip().replace("\\#", "#")
        skipped = directive is not None and directive[1] != "time="
        status: Status = "skipped" if skipped else "failed" if found[2] else "passed"
        detail = _tap_detail(lines[at + 1 : starts[number + 2]]) if status == "failed" else ""
        # A name often quotes the value that the test saw.
        group = re.sub(r"[-\d.]*\d", "", re.split(r"[:=(,]| got\b| expected\b", name)[0]).strip()
        case = CaseResult(name or f"test {number + 1}", status, detail, group or "test")
        if re.search(r"^(exitCode|signal):", detail, re.M):  # A file did not load under node.
            before = [line[2:] for line in lines[starts[number] + 1 : at] if line.startswith("# ")]
            case = replace(case, detail=_tap_detail(before[:-1]), stands_for="")
        elif re.search(r"^operator: error$", detail, re.M):  # Under tape, something was thrown.
            case = replace(case, stands_for="")
        children = []
        for level, child in reversed(cases):
            if level <= depth:
                break
            children.append(child)
        if not children:
            cases.append((depth, case))
        elif status == "failed" and all(child.status != "failed" for child in children):
            cases.append((depth, replace(case, stands_for="")))
        else:  # Only its subtests count, and at its depth, so that no later test adopts them.
            cases[-len(children) :] = [(depth, child) for child in reversed(children)]
    results = [case for _, case in cases]
    unrun = sum(map(int, plans)) - sum(not found[1] for _, found in tests)
    if bail := re.search(r"^\s*Bail out!.*", output, re.M):
        results.append(
            CaseResult("The run was cut short", "failed", bail[0].strip(), stands_for="")
        )
    return results + [CaseResult("", "failed", stands_for="")] * min(unrun, _MAX_COUNT)


def _tap_points(lines: list[str]) -> Iterator[tuple[int, re.Match[str]]]:
    """The lines that report a test. No line of an indented YAML block does."""
    block = None
    for at, line in enumerate(lines):
        if block is not None and (line.startswith(block) or not line.strip()):
            block = None if line == f"{block}..." else block
        elif line.startswith(" ") and line.strip() == "---":
            block = line.partition("-")[0]
        elif found := _TAP_TEST.fullmatch(line):
            block = None
            yield at, found


def _tap_detail(lines: list[str]) -> str:
    """The YAML block or the comments after a test."""
    end = next((at for at, line in enumerate(lines) if line.strip() == "..."), len(lines))
    kept = [line for line in lines[:end] if line.strip() != "---" and not _TAP_NOISE.match(line)]
    return textwrap.dedent("\n".join(kept))


_GO_PACKAGE = re.compile(r"(ok {2}|FAIL)\t(\S+)(?:\s.*)?")
_GO_RESULT = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \([\d.]+ ?s(?:econds)?\)$")
_GO_SWITCH = re.compile(r"=== (RUN|CONT|NAME|PAUSE) +(\S*)$")
_GO_STATUS: dict[str, Status] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}


def _go(output: str) -> Cases:
    """The text of `go test -v`. A package's name follows its tests. A print may begin a line."""
    cases: Cases = None
    statuses: dict[str, Status | None] = {}
    logs: dict[str, list[str]] = {"": []}
    current = ""
    for line in _go_lines(output):
        if found := _GO_SWITCH.search(line):
            current = found[2]
            if found[1] == "RUN":
                statuses.setdefault(current, None)
        elif found := _GO_RESULT.search(line):
            current = found[2]
            if statuses.get(current) != "failed":  # With `-count`, one failure is enough.
                statuses[current] = _GO_STATUS[found[1]]
        elif found := _GO_PACKAGE.fullmatch(line):
            package, failed = f"{found[2]}.", found[1] == "FAIL"
            # A test that never ends has failed, if its package has. Benchmarks print no result.
            ended = {n: s or "failed" for n, s in statuses.items() if s or failed}
            own = list(_go_cases(package, ended, logs))
            if failed and all(case.status != "failed" for case in own):
                own.append(CaseResult(found[2], "failed", "\n".join(logs[""]), stands_for=package))
            cases = (cases or []) + own
            # The compiler's errors come first, whichever package they are in.
            statuses, logs, current = {}, {"": logs[""]}, ""
        elif line not in ("PASS", "FAIL") and not line.startswith(("exit status ", "?   \t")):
            logs.setdefault(current, []).append(line)
    return None if statuses else cases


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


def _cargo(output: str) -> Cases:
    if not (totals := re.findall(_CARGO_TOTAL, output, re.M)):
        return None
    passed, failed, skipped = (sum(map(int, column)) for column in zip(*totals, strict=True))
    parts = re.split(r"^(?:---- (.+) stdout ----|failures:)$", output, flags=re.M)
    details = {
        name: text.strip() for name, text in zip(parts[1::2], parts[2::2], strict=True) if name
    }
    named = re.findall(r"^test (.+?)(?: - should panic)? \.\.\. (ok|FAILED|ignored)", output, re.M)
    if len(named) < passed + failed + skipped:  # `-q` prints dots, and a print may split a line.
        return _counted(passed, failed, skipped, details.items())
    status: dict[str, Status] = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}
    return [
        CaseResult(name, status[word], details.get(name, ""), re.sub(r" \(line \d+\)", "", name))
        for name, word in named
    ]


def _unittest(output: str) -> Cases:
    runs = re.findall(r"^Ran (\d+) tests? in .*\n\n((?:OK|FAILED|NO TESTS).*)", output, re.M)
    if not runs:
        return None
    words = "\n".join(summary for _, summary in runs)
    ran = sum(int(count) for count, _ in runs)
    skipped = _sum(r"(?:skipped|expected failures)=(\d+)", words)
    failed = _sum(r"(?:\(failures|errors|unexpected successes)=(\d+)", words)
    failed = min(failed, max(1, ran - skipped))  # Each failed subtest is counted.
    parts = re.split(r"^(?:={70}\n(?:FAIL|ERROR): (.*)|-{70}\nRan .*)$", output, flags=re.M)
    pairs = zip(parts[1::2], parts[2::2], strict=True)
    details = [(name, text.replace("-" * 70, "")) for name, text in pairs if name]
    return _counted(ran - failed - skipped, failed, skipped, details)


def _ctest(output: str) -> Cases:
    found = re.findall(
        r"^ *\d+/\d+ Test +#\d+: (.+?) \.{2,} *(?:\*{3})?(.*?) +[\d.]+ sec$", output, re.M
    )
    if not found and not re.search(r"^No tests were found!!!$", output, re.M):
        return None
    known: dict[str, Status] = {
        "Passed": "passed",
        "Skipped": "skipped",
        "Not Run (Disabled)": "skipped",
    }
    return [CaseResult(name, known.get(word, "failed"), group=name) for name, word in found]


def _prove(output: str) -> Cases:
    if not (ran := _sum(r"^Files=\d+, Tests=(\d+),", output)):
        return None
    failed = _sum(r" Tests: \d+ Failed: (\d+)\)$", output)
    return _counted(ran - failed, failed, 0)


def _summary(pattern: str) -> Callable[[str], Cases]:
    """A reader of lines such as "2 failed, 5 passed"."""

    def read(output: str) -> Cases:
        if not (lines := "\n".join(re.findall(pattern, output, re.M))):
            return None
        words = ("passed|passing|xpassed", "fail|error", "skipped|pending|todo|xfailed")
        passed, failed, skipped = (_sum(rf"(\d+) (?:{word})", lines) for word in words)
        return _counted(passed, failed, skipped)

    return read


def _jest_counts(output: str) -> Cases:
    """If a file failed and no test did, an unknown number of tests was not loaded."""
    cases = _summary(r"^ *Tests:? +(\d+ \w+.*(?:total|\(\d+\)))$")(output) or []
    unloaded = _sum(r"^ *Test (?:Suites:|Files) +(\d+) failed", output)
    return cases if cases and unloaded <= sum(c.status == "failed" for c in cases) else None


def _node(output: str) -> Cases:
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


_READERS: dict[str, Callable[[str], Cases]] = {
    # This is for a pytest that did not get our options, such as one that tox starts.
    "pytest": _summary(
        r"^=* ?((?:\d+ [\w ]+, )*\d+ (?:\w*passed|\w*failed|err|skip).*) in [\d.]+s"
    ),
    "go": _go,
    "cargo": _cargo,
    "ctest": _ctest,
    "unittest": _unittest,
    "tap": _tap,
    "prove": _prove,
    "node": _node,
    "jest": _jest_counts,
    "mocha": _summary(r"^  (\d+ (?:passing \(\d+m?s?\)|failing|pending))$"),
}

_TOTALS = {
    "mypy": r"^Found (\d+) errors? in \d+ files? \(checked",
    "ruff": r"^Found (\d+) errors?\.$",
    "eslint": r"^\u2716 (\d+) problems? \(",
    "pyright": r"^(\d+) errors?, \d+ warnings?, ",
}
_ONE_EACH = {"tsc": r"^\S.*[:-] error TS\d+: ", "flake8": r"^\S+:\d+:\d+: [A-Z]+\d{3,4}:? "}
_CUT_SHORT = re.compile(
    r"prevented further checking|invalid-syntax|\bE999 |error TS1\d{3}:|Parsing error:"
)
_PLACE = re.compile(r"^(?: *--> | *)(?:\./)?([^\s:(]+\.\w+)(?:[:(]\d+[:,)]|$)", re.M)


@dataclass(frozen=True)
class Lint:
    """The errors that linters and type checkers found."""

    counts: dict[str, int]
    """By tool. A tool that stopped at a syntax error has not counted, and has 0 here."""
    files: list[str]


def read_lint(output: str) -> Lint:
    counts = {tool: _sum(pattern, output) for tool, pattern in _TOTALS.items()}
    for tool, pattern in _ONE_EACH.items():
        if tool != "flake8" or not counts["ruff"]:
            counts[tool] = len(re.findall(pattern, output, re.M))
    counts = {tool: count for tool, count in counts.items() if count}
    if _CUT_SHORT.search(output):
        counts = dict.fromkeys(counts or ["syntax"], 0)
    return Lint(counts, sorted(set(_PLACE.findall(output))) if counts else [])
