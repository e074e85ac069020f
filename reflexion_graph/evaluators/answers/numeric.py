"""The evaluator of answers that are one plain number. It needs no extra."""

import re
import unicodedata
from fractions import Fraction

from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.answers.matching import (
    Ambiguous,
    AnswerEvaluator,
    Expected,
    normalised,
)
from reflexion_graph.evaluators.answers.notation import (
    NUMERAL,
    SCALE,
    SCALES,
    changes_value,
    plain_notation,
    units_differ,
    value_of,
)
from reflexion_graph.types import Task

_NUMBER = re.compile(
    rf"(?<![\w.])(?P<sign>[-+]?)(?:(?P<whole>\d{{1,30}}) (?=\d+/\d))?(?P<top>{NUMERAL})"
    rf"(?: ?/ ?(?P<bottom>{NUMERAL}))?"
    r"(?:(?:e| ?[x*\u00d7] ?10 ?\^ ?)(?P<power>[-+]?\d{1,3}))?(?!\d)"
    rf"(?: ?(?:(?P<percent>%|per ?cent\b)|{SCALE}))?"
)
_EXPRESSION = re.compile(
    r"[+*^<>\u2260\u2264\u2265\u00b1\u221a\u03c0\\](?![a-z])|\\[a-z]|[-/][ (]*\d"
    rf"|\d ?-(?!\s*[a-z]{{2}})|\d!|\d[a-fh-knp-rt-z]\b|!=|\d ?bn\b|\d ?{SCALE}"
)
"""A sign or a letter that makes a number part of an expression."""
_OPERAND = rf"[( ]{{0,9}}{NUMERAL}[%) ]*+"
_CALCULATION = re.compile(
    rf"(?<![\w.,]){_OPERAND}(?:[-+*/^x\u00d7\u00f7]{_OPERAND}){{0,20}}[=\u2248]"
)
"""Arithmetic up to its equals sign. Only its result is an answer."""
_CLOSE = Fraction(1, 10**6)


class NumberAnswer(AnswerEvaluator):
    """Passes a final answer whose one number has the expected value, as "$0.50" has 1/2."""

    def __init__(self, expected: Expected = None) -> None:
        super().__init__(expected)
        _values(self._fixed)

    async def prepare(self, task: Task) -> Task:
        _values(await self.accepted(task))
        return task

    async def compare(self, answer: str, accepted: list[str]) -> tuple[str, float]:
        if has_rival_numbers(answer):
            raise Ambiguous
        readings = number_values(answer)
        correct = any(
            _equal(value, wanted)
            for key, wanted in zip(accepted, _values(accepted), strict=True)
            for value in readings
            if not units_differ(answer, key)
        )
        return str(readings[0]) if readings else normalised(answer), float(correct)


def is_number(text: str) -> bool:
    """Whether a key is one number and nothing else. A leading zero marks a code, such as 007."""
    plain = _plain(text)
    return bool(_NUMBER.fullmatch(plain) and number_values(text) and not re.match(r"0\d", plain))


def has_rival_numbers(answer: str) -> bool:
    """Whether an answer states more than one number."""
    return len(_NUMBER.findall(_stated(answer))) > 1


def _values(keys: list[str]) -> list[Fraction]:
    for key in keys:
        if not number_values(key):
            raise InputError(f"The expected answer must be a number, not {key!r}.")
    return [number_values(key)[0] for key in keys]


def _plain(text: str) -> str:
    """The text without LaTeX, Markdown and currency signs."""
    text = re.sub(r"\\(?:times|cdot)", "*", plain_notation(text).casefold())
    text = re.sub(
        r"\^\{?\\circ\}?|(?<=[a-z])\^\{?[23]\}?|\\[,!;()\[\]]|[\\{}](?![a-z])|\*\*(?!\d)", "", text
    )
    text = "".join(c for c in text if unicodedata.category(c) != "Sc")
    return re.sub(" +", " ", text).strip("*`_ \n")


def _stated(answer: str) -> str:
    """The answer as plain text, with each calculation reduced to its result."""
    text = _plain(answer)
    text = re.sub(r"\*\*(\d[\d.,]*)", r"\1", text) if not re.search(r"\d ?\*\*", text) else text
    return _CALCULATION.sub(" ", text)


def number_values(answer: str) -> list[Fraction]:
    """The values that the answer's only number may have. 75% is either 0.75 or 75."""
    text = _stated(answer)
    if not (number := _NUMBER.search(text)):
        return []
    before, after = text[: number.start()], text[number.end() :]
    if re.search(r"\d", before + after) or _EXPRESSION.search(f"{before}1{after}"):
        return []
    top, bottom = (Fraction(value_of(number[part] or "1")) for part in ("top", "bottom"))
    if changes_value(before, after) or not bottom:
        return []
    value = (int(number["whole"] or 0) + top / bottom) * Fraction(10) ** int(number["power"] or 0)
    value = -value if number["sign"] == "-" else value
    return [value / 100, value] if number["percent"] else [value * SCALES.get(number["scale"], 1)]


def _equal(value: Fraction, wanted: Fraction) -> bool:
    """Whether they are equal. A decimal with six right digits may stand for a value such as 1/3."""
    endless = any(10**300 % each.denominator for each in (value, wanted))
    long = max(value.denominator, wanted.denominator) > 10**9 and min(value, wanted, key=abs) != 0
    whole = 1 in (value.denominator, wanted.denominator)
    if whole or not (endless or long):
        return value == wanted
    return abs(value - wanted) <= (5 * _CLOSE if endless else _CLOSE**2) * abs(wanted)
