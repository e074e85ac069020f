"""How a contest's judge compares answers, and what a statement says about that."""

import math
import re
from decimal import Decimal
from itertools import chain
from typing import Any, Self

from pydantic import JsonValue

from reflexion_graph._util.records import Record
from reflexion_graph.checks import Tolerance
from reflexion_graph.evaluators.python.values import NUMBER, near, same_data
from reflexion_graph.types import Task

_KEY = "contest_rules"
_USUAL_TOLERANCE = 1e-6
_EXACT_FLOATS = 2**53

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n\s*\n")
_ABOUT_ERROR = re.compile(r"\berror|within|precis|accura|toleran|absolute|relative|differs", re.I)
_SMALL_NUMBER = re.compile(
    r"\b(?:10\s*(?:\^|\*\*|<sup>)?[\s{(]*[-\u2212]\s*|1(?:\.0)?e-)(\d\d?)\b(?!\s*=)|\b0\.(0+1)\b",
    re.I,
)
_ANY_CASE = re.compile(
    r"(?:any|arbitrary|either|whatever) (?:letter[ -]?)?(?:case|register|capitali[sz]ation)"
    r"|case[ -]?insensitive|(?:not|n't) case[ -]?sensitive|regardless of (?:letter )?case"
    r"|case (?:of \w+ (?:\w+ )?)?(?:does not|doesn't) matter|case is ignored"
    r"|(?:upper|lower)[ -]?(?:case )?or (?:in )?(?:upper|lower)[ -]?case",
    re.I,
)
_ABOUT_OUTPUT = re.compile(r"print|output|answer|judge|checker|accept|respon|verdict", re.I)
_VERDICT_WORD = re.compile(r"""\b[A-Z][A-Za-z]+\b|(?<=["'`«“{])[a-z]{2,}(?=["'`»”}])""")
_NEARBY = 400
"""The words that a remark on letter case is about are sought this many characters before it."""


class ContestRules(Record):
    """A task whose metadata has these rules under `contest_rules` is judged as in a contest."""

    tolerance: Tolerance | None = None
    """The error that the statement allows. Without one, only decimals may be off, by 1e-6."""
    any_case: list[str] = []
    """The words, such as yes and no, that may be printed in any letter case."""

    @classmethod
    def stated_in(cls, statement: str) -> Self:
        tolerance, words, end = None, set(), 0
        for sentence in _SENTENCE_END.split(statement):
            end = statement.index(sentence, end) + len(sentence)
            if _ABOUT_ERROR.search(sentence) and (found := _SMALL_NUMBER.search(sentence)):
                digits = int(found[1]) if found[1] else len(found[2])
                tolerance = float(f"1e-{digits}")
            if _ANY_CASE.search(sentence) and _ABOUT_OUTPUT.search(sentence):
                nearby = statement[max(end - len(sentence) - _NEARBY, 0) : end]
                words |= {"yes", "no", *map(str.lower, _VERDICT_WORD.findall(nearby))}
        return cls(tolerance=tolerance, any_case=sorted(words))

    def as_metadata(self) -> dict[str, JsonValue]:
        return {_KEY: self.compact()}

    def same_output(self, actual: str, expected: str, tolerance: float) -> bool:
        """Compare line by line and word by word. Blank lines and spacing do not count."""
        ours, theirs = (
            [words for line in text.splitlines() if (words := line.split())]
            for text in (actual, expected)
        )
        rules = self.replace(tolerance=tolerance) if tolerance else self
        if list(map(len, ours)) != list(map(len, theirs)):
            return False
        pairs = zip(chain(*ours), chain(*theirs), strict=True)
        return ours == theirs or all(a == b or rules._same_word(a, b) for a, b in pairs)

    def same_value(self, actual: Any, expected: Any) -> bool:
        """Compare a function's result with a value from JSON."""
        return same_data(actual, expected, self._same_number)

    def _same_word(self, actual: str, expected: str) -> bool:
        if not (NUMBER.fullmatch(actual) and NUMBER.fullmatch(expected)):
            word = expected.lower()
            return actual.lower() == word and word in map(str.lower, self.any_case)
        digits = expected.lstrip("+-")
        if not digits.isdigit():
            return self._same_number(float(actual), float(expected))
        # Whole numbers must be spelt alike, since 0011 may be a string of bits.
        if actual.lstrip("+-").isdigit() or (digits[0] == "0" and digits != "0"):
            return False
        if "." not in actual and self.tolerance is None:  # 1e3 may be a word
            return False
        wanted = Decimal(expected)
        return Decimal(actual) == wanted or self._same_number(float(actual), int(wanted))

    def _same_number(self, actual: Any, expected: int | float) -> bool:
        if isinstance(actual, float) and not math.isfinite(actual):
            return False
        if isinstance(expected, float):
            usual = _USUAL_TOLERANCE if self.tolerance is None else self.tolerance
            return near(actual, expected, usual)
        is_whole = isinstance(actual, int) or (actual % 1 == 0 and abs(actual) < _EXACT_FLOATS)
        return near(actual, expected, 0 if is_whole else self.tolerance or 0)


def contest_rules(task: Task) -> ContestRules | None:
    rules = task.metadata.get(_KEY)
    return None if rules is None else ContestRules.load(rules)
