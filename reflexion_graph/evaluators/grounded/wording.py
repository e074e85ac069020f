"""What code can check without a model: whether a text has a quote, or a number."""

import re
import unicodedata
from collections.abc import Collection
from decimal import Decimal

# Chinese, Japanese and Thai put no spaces between words, so each of their letters counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?:(?<![\w.])-)?\d+(?:\.\d+)*|[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+|[%<>$€£¥]")
_NUMBER = re.compile(r"(?:(?<![\w.])-)?\d{1,30}(?:[.,]\d{1,30})*")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_SCALE = re.compile(r" ?(%|percent|per cent|thousand|million|billion|trillion|k|m|bn)(?![a-z])")
_POWERS = {"%": -2, "percent": -2, "per cent": -2, "thousand": 3, "k": 3, "million": 6, "m": 6}
_POWERS |= {"billion": 9, "bn": 9, "trillion": 12}
_STEM = 4
_SPELLED = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen"),
    *("nineteen", "twenty"),
)


def words(text: str) -> list[str]:
    """The words, numbers and signs of a text, without case, punctuation or JSON's escapes."""
    return _WORD.findall(_THOUSANDS.sub("", re.sub(r"\\[nrt]", " ", _plain(text))))


def wording(text: str) -> str:
    """A form in which `wording(quote) in wording(text)` says whether the text has the quote."""
    return f" {' '.join(words(text))} "


def stems_of(text: str) -> set[str]:
    return {word[:_STEM] for word in words(text)}


def new_words(claim: str, stems: Collection[str]) -> list[str]:
    """The claim's longer words that start like none of those known."""
    long = (word for word in words(claim) if len(word) >= _STEM and word.isalpha())
    return list(dict.fromkeys(word for word in long if word[:_STEM] not in stems))


def numbers(text: str) -> set[Decimal]:
    """Every value that the numbers in a text can be read as."""
    plain = _plain(text)
    found = {Decimal(_SPELLED.index(word)) for word in set(words(text)) & set(_SPELLED)}
    for match in _NUMBER.finditer(plain):
        found.update(_readings(match))
        found.update(Decimal(part) for part in re.findall(r"\d+", match[0]) if "," in match[0])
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

    matches = _NUMBER.finditer(_plain(claim))
    return [m[0] for m in matches if (values := _readings(m)) and not any(map(is_known, values))]


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-")


def _readings(match: re.Match[str]) -> list[Decimal]:
    """1,250.5 may also be written 1.250,5, and 1.2 million is 1200000. 1.2.3 has no value."""
    spellings = [_THOUSANDS.sub("", match[0])]
    if "," in spellings[0]:
        spellings.append(match[0].replace(".", "").replace(",", "."))
    values = [Decimal(each) for each in spellings if re.fullmatch(r"-?\d+(\.\d+)?", each)]
    if scale := _SCALE.match(match.string, match.end()):
        values += [value.scaleb(_POWERS[scale[1]]) for value in values]
    return values
