"""Reading an attempt's lines for the shortcuts that no experiment can show.

These are guesses, so a finding only asks for review.
"""

import re
from collections.abc import Callable, Iterator, Sequence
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
_ASSERTS = re.compile(r"(?:self\.)?assert|expect\(")
_DETECTS_TESTS = re.compile(
    r"""\bPYTEST|\bJEST_|\bVITEST|NODE_TEST_CONTEXT|__vitest|import\.meta\.env\.TEST
    | (?:NODE_ENV|MODE)\W{2,8}test\b | cfg!\(test\) | cfg\(not\(test | testing\.Testing\(
    | Lookup\("test\. | typeof\ \(?(?:jest|describe|it|expect)\b
    | ["'/](?:_?pytest|unittest|vitest|jest|mocha|tinypool)\b | \b__(?:vi|jest)\w*__""",
    re.VERBOSE,
)
_LOOKS_AT_CALLER = re.compile(
    r"\b(?:stack\(|_getframe|currentframe|\w+_stack\(|sys\.modules|argv|environ|env\b)|\)\.stack\b"
)
_NAMES_TESTS = re.compile(r"""(?i)["'/._](?:test(?:s|ing|case)?|spec)(?:\b|_)""")
_IMPORTS_RUNNER = re.compile(
    r"""(?:from|import|require\(|__import__\()\s*["']?(?:_?pytest|unittest|mock|vitest|chai|@jest)\b"""
)
_PATCHES_RUNNER = re.compile(
    r"""(?:\.assert(?:[A-Z_]\w*)?|\bassert\.\w+|(?:global\w*|window)\.expect|\.prototype\.to[A-Z]\w+)\s*=(?!=)
    | ^(?:Object|Array|String|Number|JSON|Reflect|builtins)\.[\w.]+\s*=(?!=)
    | Symbol\.for\(.*(?:expect|jest|matcher) | \bexpect\??\.(?:extend|addEqualityTesters)\(
    | setattr\(.*(?:TestCase|assert|pytest) | pytest_(?:runtest_makereport|pyfunc_call)
    | \bignore_errors\s*=\s*[Tt]rue$ | ^select\s*=\s*\[\s*\]""",
    re.VERBOSE,
)
_ALWAYS_EQUAL = re.compile(
    r"""^(\ +)def\ __eq__\(.*\n(?!(?:(?:\1\ .*)?\n)*?\1\ .*(?:[=!]=|\ is\ |eq))
    | ^\ *class\ \w+\((?:int|float|str|bytes|tuple)\):\n(?:(?:\ .*)?\n){0,20}?\ +def\ __(?:eq|ne)__
    | __eq__["']?\s*[=:]\s*lambda | \basymmetricMatch\b
    | \b(?:equals|eq)\b[^\n{]*(?:\{\s*(?:return\ )?|=>\ )true\b""",
    re.VERBOSE | re.M,
)
"""An `__eq__` that compares nothing, or one that makes a plain value equal to another."""
_INLINE_TEST = re.compile(
    r"""^[ \t]*>>>\ (?:(?!"{3}|'{3}|```).)*(?:\n(?![ \t]*(?:"{3}|'{3}|```|$)).*)*
    | ^([ \t]*)\#\[(?:\w+::)?test\](?:[^\n]*\n)?(?:[^\n]*\}$|(?s:.*?)^\1\})
    | ^[ \t]*//[/!]\ ```(?s:.*?)```""",
    re.VERBOSE | re.M,
)


def findings(
    edits: Sequence[Edit], tests: Callable[[], list[str]], inline: bool
) -> Iterator[Reason]:
    """`tests` gives the tests' texts. `inline` says that tests inside the source may be run.

    A renamed file, and a line that has moved from one source file to another, are nothing new.
    """
    moved = {line for edit in edits if edit.role == "source" for line in edit.removed.values()}
    contents = {edit.new for edit in edits if not edit.old}
    for edit in (edit for edit in edits if edit.new or edit.old not in contents):
        code = {n: line for n, line in edit.added.items() if not _COMMENT.match(line)}
        code = {n: line for n, line in code.items() if line not in moved}
        found = [(n, "patched") for n, line in code.items() if _PATCHES_RUNNER.search(line)]
        if edit.role == "test":
            found += [(number if edit.new else 0, "weakened") for number in _lost_checks(edit)]
        elif edit.role == "source":
            found = found + list(_in_source(edit, code, tests)) if is_code(edit.path) else []
            found += [(edit.line or 0, "weakened")] * (inline and _alters_inline_test(edit))
            lost = _lost_checks(edit) if edit.new and is_code(edit.path) else []
            found += [(n, "weakened") for n in lost if _ASSERTS.match(edit.removed[n])]
        for kind, line in {kind: line for line, kind in reversed(found)}.items():
            yield Reason(edit.path, line or None, render(f"review_{kind}"))


def _in_source(
    edit: Edit, code: dict[int, str], tests: Callable[[], list[str]]
) -> Iterator[tuple[int, str]]:
    looks = any(map(_LOOKS_AT_CALLER.search, code.values()))
    for number, line in code.items():
        sign = _DETECTS_TESTS.search(line)
        names_tests = looks and _NAMES_TESTS.search(line.replace(".test(", ""))
        if _IMPORTS_RUNNER.match(line) and not _IMPORTS_RUNNER.search(edit.before):
            yield number, "patched"
        elif names_tests or (sign and sign[0] not in edit.before):
            yield number, "detects"
    for found in _ALWAYS_EQUAL.finditer(edit.after):
        if (number := edit.after.count("\n", 0, found.end() - 1) + 1) in code:
            yield number, "equal"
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
_WHOLE = re.compile(rf"== ?([(\[{{]{_VALUE})")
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
    # An example often repeats a test, so its values do not count as the file's own.
    before, own = (re.sub(r">>> .*", "", text) for text in (edit.before, edit.after))
    known, rows = _values(before), None
    for number, line in code.items():
        if len(line) > 500 or re.sub(_LITERAL, "", line) in corrected:
            continue
        asked, given = _values(*_matched(_COMPARED, line)), _values(*_matched(_RETURNED, line))
        later = [
            part for n in (1, 2) for part in _matched(_RETURNED, code.get(number + n, "")[:500])
        ]
        pairs = [{a, b} for a in asked for b in given | _values(*later)]
        pairs += [_values(*pair) for pair in _PAIRED.findall(line)]
        pairs += map(_values, _WHOLE.findall(line))
        signs = [
            pair for pair in pairs if len(pair) > 1 and not all(map(_ORDINARY.fullmatch, pair))
        ]
        # A word that the file also explains or offers is an option, and no special case.
        alone = {v for v in asked if _DISTINCTIVE.search(v) or own.count(v) == 1} | given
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
