"""What code can check without a model: whether a text has a quote, or a number."""

import re
import unicodedata
from collections.abc import Collection
from decimal import Decimal

import regex  # type: ignore[import-untyped]

from reflexion_graph.evaluators.answers.numerals import SCALE, SCALES, SPELLED, readings

# Chinese, Japanese and Thai put no spaces between words, so each of their letters counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = regex.compile(
    rf"(?:(?<![\w.])-)?\d+(?:\.\d+)*|[{_UNSPACED}]|[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]+|[%<>$€£¥]",
    regex.V1,
)
_DIGITS = r"\d{1,30}(?:(?:[.,\u066b\u066c]|['\u2019](?=\d{3}(?!\d)))\d{1,30})*"
_SPACED = r"\d{1,3}(?: \d{3}){1,9}(?:[.,]\d{1,30})?(?![.,]?\d)"
_NUMBER = re.compile(rf"(?P<sign>(?<![\w.])-)?(?P<digits>{_SPACED}|{_DIGITS})")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_SCALE = re.compile(rf" ?(?:{SCALE}|(?P<short>%|per ?cent|k|m|bn)(?![a-z]))")
_SHORT = {"k": "1e3", "m": "1e6", "bn": "1e9"}
_STEM = 4


def words(text: str) -> list[str]:
    """The words, numbers and signs of a text, without case, punctuation or JSON's escapes."""
    return list(_WORD.findall(_THOUSANDS.sub("", re.sub(r"\\[nrt]", " ", _plain(text)))))


def wording(text: str) -> str:
    """A normalised form. A text has a quote if `wording(quote) in wording(text)`."""
    return f" {' '.join(words(text))} "


def stems_of(text: str) -> set[str]:
    return {word[:_STEM] for word in words(text)}


def new_words(claim: str, stems: Collection[str]) -> list[str]:
    """The claim's longer words whose first letters are not among `stems`."""
    long = (word for word in words(claim) if len(word) >= _STEM and word.isalpha())
    return list(dict.fromkeys(word for word in long if word[:_STEM] not in stems))


def numbers(text: str) -> set[Decimal]:
    """Every value that the numbers in a text can be read as."""
    found = {Decimal(SPELLED.index(word)) for word in set(words(text)) & set(SPELLED)}
    for match in _NUMBER.finditer(_plain(text)):
        found.update(_values(match))
        # It may be several numbers, as in the list [1,250].
        for part in re.split("[, ]", match["digits"]):
            found.update(readings(part)[:1])
    return found | {abs(value) for value in found}


def missing_numbers(claim: str, known: Collection[Decimal]) -> list[str]:
    """The numbers in a claim that are not among those known, even when they are rounded."""

    def is_known(value: Decimal) -> bool:
        if value in known:
            return True
        if not value:
            return False
        half = Decimal(5).scaleb(int(value.as_tuple().exponent) - 1)
        return any(abs(value - other) <= half for other in known)

    def is_missing(match: re.Match[str]) -> bool:
        values, parts = _values(match), match["digits"].split()
        each_known = len(parts) > 1 and all(any(map(is_known, readings(part))) for part in parts)
        return bool(values) and not (each_known or any(map(is_known, values)))

    return [match[0] for match in _NUMBER.finditer(_plain(claim)) if is_missing(match)]


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-")


def _values(number: re.Match[str]) -> list[Decimal]:
    """Each value that a number may have, with and without a word such as "million" after it."""
    values = [-value if number["sign"] else value for value in readings(number["digits"])]
    if word := _SCALE.match(number.string, number.end()):
        factor = SCALES.get(word["scale"]) or _SHORT.get(word["short"], "0.01")
        # Normalised, so that 2.4 million is still known to be rounded to a tenth of a million.
        values += [value * Decimal(factor).normalize() for value in values]
    return values
