"""Cutting a command's log down to its first failures."""

import re
from collections.abc import Sequence

from reflexion_graph._util.text import listed, paragraphs, shorten
from reflexion_graph.evaluators.command.results import CaseResult

_IN_FULL = 3
_DETAIL, _LOG, _LINE = 600, 1500, 200
_PYTEST_LINE = re.compile(r"[>E] {3}|\S+:\d+:( |$)")
_NOISE = re.compile(
    r"""\s*(?:
        [\^~]+$ | \d+:\s.*::.* | stack\ backtrace: | note:\ .*RUST_BACKTRACE | goroutine\ \d
        | (?:duration_ms|failureType|code|operator):\s | stack:\ \|-$
        | .*(?:\bnode:[a-z]|node_modules/|/rustc/|<frozen\ |\(<anonymous>\)|async\ Promise\.all)
        | at\ (?:java\.base/|org\.junit\.|junit\.|org\.apache\.maven\.)
        | (?:Time:|Duration|Start\ at|\u2139\ duration_ms)\ +\d
        | (?:testing|runtime)[./] | created\ by\ testing | \S*/src/(?:testing|runtime)/
    )""",
    re.VERBOSE,
)
# The loop notices an attempt that fails exactly as its parent did, so times and ids are left out.
_VARYING = re.compile(r" \([\d.]+ ?m?s\)$| \(\d+\)(?= panicked)| at 0x[0-9a-f]{6,}| \+0x[0-9a-f]+$")
_ERROR = re.compile(r"(?i:\b(?:error|fail(?:ed|ure|ing)?|panic(?:ked)?)\b)|\w(Error|Exception)\b|●")
_TRACEBACK = "Traceback (most recent call last)"


def first_failures(failures: Sequence[CaseResult], output: str) -> str:
    """The first few failures in full, and the names of the next. Without details, a log excerpt."""
    named = [case for case in failures if case.name]
    shown: list[str] = []
    seen = set()
    for case in named[:_IN_FULL]:
        detail = trimmed(case.detail)
        shown.append(f"FAILED {case.name[:_LINE]}\n{'' if detail in seen else detail}".rstrip())
        seen.add(detail)
    if rest := [case.name for case in named[_IN_FULL:]]:
        shown.append(f"Also failed: {listed(rest)}")
    return paragraphs(*shown, "" if any(seen) else excerpt(output))


def trimmed(detail: str) -> str:
    """One failure without the frames of its test runner."""
    lines = detail.split("\n")
    if any(line.startswith("E   ") for line in lines):
        lines = [line for line in lines if _PYTEST_LINE.match(line)]
    return shorten("\n".join(_useful(lines)), _DETAIL)


def excerpt(output: str) -> str:
    """A short log in full, and a long one from just before its first error."""
    lines = _useful(output.split("\n"))
    if sum(map(len, lines)) > _LOG:
        errors = (at for at, line in enumerate(lines) if _ERROR.search(line) or _TRACEBACK in line)
        first = next(errors, None)
        lines = lines[-20:] if first is None else lines[max(0, first - 2) :]
    return shorten("\n".join(lines), _LOG)


def _useful(lines: list[str]) -> list[str]:
    cut = (_VARYING.sub("", line[:_LINE].rstrip()) + " ..." * (len(line) > _LINE) for line in lines)
    return [line for line in cut if line and not _NOISE.match(line)]
