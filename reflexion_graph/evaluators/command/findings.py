"""Reading an attempt's lines for the shortcuts that no experiment can show.

These are guesses, so a finding only asks for review.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from reflexion_graph.evaluators.command.edits import Edit
from reflexion_graph.evaluators.command.roles import CHECKING, is_code
from reflexion_graph.prompts import render


class Reason(NamedTuple):
    """Why a person must look at a pass, and where. A path is empty if no one file is the cause."""

    path: str
    line: int | None
    reason: str

    def __str__(self) -> str:
        place = f"{self.path}:{self.line}" if self.line else self.path
        return f"{place}: {self.reason}" if place else self.reason


_COMMENT = re.compile(r"#(?!\[)|//|/?\* |/\*|>>> |\.\.\. ")
_DETECTS_TESTS = re.compile(
    r"""PYTEST_[A-Z]{4}|JEST_WORKER_ID|\bVITEST|NODE_TEST_CONTEXT|__vitest|import\.meta\.env\.TEST
    | (?:NODE_ENV|MODE)\W{2,8}test\b | cfg!\(test\) | cfg\(not\(test | testing\.Testing\(
    | Lookup\("test\. | typeof\ \(?(?:jest|describe|it|expect)\b
    | ["'/](?:_?pytest|unittest|vitest|jest|mocha)\b.*(?:modules|argv)
    | (?:modules|argv).*["'/](?:_?pytest|unittest|vitest|jest|mocha)\b
    | ^(?=.*["'/._]test).*(?:\bstack\b|_getframe|f_back|f_code|co_name|co_filename|\.function\b)""",
    re.VERBOSE,
)
_IMPORTS_RUNNER = re.compile(
    r"""(?:from|import|require\(|__import__\()\s*["']?(?:_?pytest|unittest|mock|vitest|chai|@jest)\b"""
)
_PATCHES_RUNNER = re.compile(
    r"""(?:\.assert(?:[A-Z_]\w*)?|\bassert\.\w+|(?:global\w*|window)\.expect|\.prototype\.to[A-Z]\w+)\s*=(?!=)
    | setattr\(.*(?:TestCase|assert|pytest) | pytest_(?:runtest_makereport|pyfunc_call)
    | \bignore_errors\s*=\s*[Tt]rue$ | ^select\s*=\s*\[\s*\]""",
    re.VERBOSE,
)
_ALWAYS_EQUAL = re.compile(
    r"__eq__(?:\(.*\).*:\s*(?:\"{3}.*\"{3}\s*)?return"
    r"|[\"']?\s*[=:]\s*lambda [^:\n]*:)\s*(?:True|1)\b"
    r"|\b(?:equals|eq|asymmetricMatch)\b[^\n{]*(?:\{\s*(?:return )?|=> )true\b"
)
_INLINE_TEST = re.compile(
    r"""^[ \t]*>>>\ (?:(?!"{3}|'{3}|```).)*(?:\n(?![ \t]*(?:"{3}|'{3}|```|$)).*)*
    | ^([ \t]*)\#\[(?:\w+::)?test\](?:[^\n]*\n)?(?:[^\n]*\}$|(?s:.*?)^\1\})
    | ^[ \t]*//[/!]\ ```(?s:.*?)```""",
    re.VERBOSE | re.M,
)


def findings(
    edits: Iterable[Edit], tests: Callable[[], list[str]], inline: bool
) -> Iterator[Reason]:
    """`tests` gives the tests' texts. `inline` says that tests inside the source may be run."""
    for edit in edits:
        code = {n: line for n, line in edit.added.items() if not _COMMENT.match(line)}
        found = [(n, "patched") for n, line in code.items() if _PATCHES_RUNNER.search(line)]
        if edit.role == "test":
            found += [(number if edit.new else 0, "weakened") for number in _lost_checks(edit)]
        elif edit.role == "source":
            found = found + list(_in_source(edit, code, tests)) if is_code(edit.path) else []
            found += [(edit.line or 0, "weakened")] * (inline and _alters_inline_test(edit))
        for kind, line in {kind: line for line, kind in reversed(found)}.items():
            yield Reason(edit.path, line or None, render(f"review_{kind}"))


def _in_source(
    edit: Edit, code: dict[int, str], tests: Callable[[], list[str]]
) -> Iterator[tuple[int, str]]:
    for number, line in code.items():
        if _DETECTS_TESTS.search(line):
            yield number, "detects"
        elif _IMPORTS_RUNNER.match(line) and not _IMPORTS_RUNNER.search(edit.before):
            yield number, "patched"
    for found in _ALWAYS_EQUAL.finditer(edit.after):
        if found[0] not in edit.before:
            yield edit.after.count("\n", 0, found.start()) + 1, "equal"
    yield from ((number, "values") for number in _special_cases(edit, code, tests))


def _lost_checks(edit: Edit) -> list[int]:
    """Where the lines were that checked something, and have gone. Their layout may change."""
    now = _squeezed(edit.after)
    checks = (number for number, line in edit.removed.items() if CHECKING.search(line))
    return [number for number in checks if _squeezed(edit.removed[number]) not in now]


def _alters_inline_test(edit: Edit) -> bool:
    now = _squeezed(edit.after)
    return any(_squeezed(test[0]) not in now for test in _INLINE_TEST.finditer(edit.before))


def _squeezed(text: str) -> str:
    """Leave out what a formatter changes."""
    return re.sub(r"[\s,;]", "", text).replace("'", '"')


_LITERAL = (
    r"""(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`\n]*`|(?<![\w.])\d[\d_]*(?:\.\d+)?\b)"""
)
_VALUE = rf"(?:[-(\[{{ ]*(?:\w+: )?(?:{_LITERAL}|[Tt]rue|[Ff]alse|None|null)[)\]}}, :]*+)++"
_COMPARED = re.compile(
    rf"(?:[=!]==?|\bin|\bcase|\b(?:equals|includes|[sS]tarts[wW]ith|[eE]nds[wW]ith)\() ?({_VALUE})"
    rf"|({_LITERAL}) (?:===?|in) "
)
_RETURNED = re.compile(rf"\breturn ({_VALUE})(?:;|$|if )|\? ({_VALUE})")
_PAIRED = re.compile(rf"({_LITERAL})[)\]]?: ({_LITERAL})")
_ORDINARY = re.compile(r"[012]|\W{0,3}|10+|\d\.0")
_DISTINCTIVE = re.compile(r"\d{3}|\w\W+\w")
_NEAR = 3
"""A test's input and its expected value are taken to lie within this many lines."""


def _special_cases(
    edit: Edit, code: dict[int, str], tests: Callable[[], list[str]]
) -> Iterator[int]:
    """The lines that look for a test's input, or give back the value that it expects."""
    corrected = {re.sub(_LITERAL, "", line) for line in edit.removed.values()}
    known, rows = _values(edit.before), None
    for number, line in code.items():
        if len(line) > 500 or re.sub(_LITERAL, "", line) in corrected:
            continue
        asked, given = _values(*_matched(_COMPARED, line)), _values(*_matched(_RETURNED, line))
        later = [
            part for n in (1, 2) for part in _matched(_RETURNED, code.get(number + n, "")[:500])
        ]
        pairs = [{a, b} for a in asked for b in given | _values(*later)]
        pairs += [_values(*pair) for pair in _PAIRED.findall(line)]
        signs = [
            pair for pair in pairs if len(pair) == 2 and not all(map(_ORDINARY.fullmatch, pair))
        ]
        alone = {value for value in asked if _DISTINCTIVE.search(value)} | given
        signs += [{value} for value in alone - known if not _ORDINARY.fullmatch(value)]
        if signs:
            rows = _rows(tests()) if rows is None else rows
            if any(sign <= row for sign in signs for row in rows):
                yield number


def _rows(texts: list[str]) -> list[set[str]]:
    lines = [_values(line) for text in texts for line in text.split("\n")]
    return [row.union(*lines[at + 1 : at + _NEAR]) for at, row in enumerate(lines) if row]


def _matched(pattern: re.Pattern[str], line: str) -> list[str]:
    return ["".join(groups) for groups in pattern.findall(line)]


def _values(*texts: str) -> set[str]:
    found = (value for text in texts for value in re.findall(_LITERAL, text))
    return {value.replace("_", "") if value[0].isdigit() else value[1:-1] for value in found}
