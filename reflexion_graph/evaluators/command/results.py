"""The results of single tests, and reading them from the reports that test runners write."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal
from xml.etree import ElementTree

Status = Literal["passed", "failed", "skipped"]
COLOUR = re.compile(r"(?:\x1b|#x1B)\[[0-9;?]*[A-Za-z]")
"""pytest spells the escape character out in its XML."""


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
    file: str = ""
    """The file of tests that it is in, if the runner says so. A doctest has none."""


@dataclass(frozen=True)
class SuiteResults:
    format: str | None = None
    """`None` if no test's result is known."""
    cases: Sequence[CaseResult] = ()

    def having(self, status: Status) -> list[CaseResult]:
        return [case for case in self.cases if case.status == status]


def read_reports(reports: Iterable[bytes]) -> list[CaseResult] | None:
    """The tests in JUnit XML and in Jest's JSON. A broken report is left out."""
    found: list[CaseResult] | None = None
    # Each pytest that a command starts adds its document to the same file.
    for document in (part for data in reports for part in re.split(rb"(?<=>)(?=<\?xml )", data)):
        try:
            if document.startswith(b"{"):
                cases = list(_jest(json.loads(document)["testResults"]))
            elif (root := ElementTree.fromstring(document)).tag in ("testsuites", "testsuite"):
                cases = list(_junit(root, ""))
            else:
                continue
        except (SyntaxError, ValueError, LookupError, TypeError, RecursionError):
            continue
        found = (found or []) + cases
    return found


def _junit(suite: ElementTree.Element, within: str) -> Iterator[CaseResult]:
    if suite.tag == "testsuite" and (name := suite.get("name", "")) != "pytest":
        within = _dotted(within, name)
    last = None
    for child in suite:
        if child.tag == "testsuite":
            yield from _junit(child, within)
        elif child.tag == "testcase":
            case = _junit_case(child, within)
            # A test that fails again in its teardown is listed twice.
            again = last and (last.name, last.status) == (case.name, "failed")
            if not (again and child.find("error") is not None):
                yield case
            last = case


def _junit_case(test: ElementTree.Element, suite: str) -> CaseResult:
    own, owner = test.get("name", ""), test.get("classname", "")
    name = _dotted("" if suite in owner else suite, owner, own)
    group, file = name.partition("[")[0], test.get("file", "")
    # A doctest is named after its module, and its file is source.
    if own.split(".")[0] in re.split(r"[/.]", file) and owner and not own.startswith("test"):
        file = ""
    fault = next((child for child in test if child.tag in ("failure", "error")), None)
    skip = test.find("skipped")
    if skip is not None and (fault is None or skip.get("type") == "todo"):
        return CaseResult(name, "skipped", skip.text or skip.get("message", ""), group, file=file)
    if fault is None:
        unrun = test.get("status") in ("notrun", "disabled")
        return CaseResult(name, "skipped" if unrun else "passed", group=group, file=file)
    text, message = (COLOUR.sub("", part or "") for part in (fault.text, fault.get("message")))
    said = message.partition("\n")[0] in text or re.search(r"^E ", text, re.M)
    detail = text if said else f"{message}\n{text}"
    whole = message == "collection failure" or not own
    return CaseResult(name, "failed", detail, group, name if whole else None, file)


def _dotted(*parts: str) -> str:
    return ".".join(filter(None, parts))


def _jest(files: list[dict[str, Any]]) -> Iterator[CaseResult]:
    """Vitest writes the same layout."""
    known: dict[str, Status] = {"passed": "passed", "failed": "failed"}
    for report in files:
        file, tests = report["name"], report["assertionResults"]
        for test in tests:
            name = f"{file} > {test['fullName'].strip()}"
            detail = COLOUR.sub("", "\n".join(test.get("failureMessages") or []))
            yield CaseResult(name, known.get(test["status"], "skipped"), detail, name, file=file)
        if report["status"] == "failed" and all(test["status"] != "failed" for test in tests):
            detail = COLOUR.sub("", report.get("message") or "")
            yield CaseResult(file, "failed", detail, stands_for=file, file=file)
