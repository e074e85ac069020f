"""Reading the numbers in a text, and the words around a number that change its value."""

import re
from decimal import Decimal

_SCALES = {
    12: "dozen",
    100: "hundred",
    10**3: "thousand tausend mille тысяч тысячи тысяча тыс हज़ार हजार",
    10**4: "万 萬",
    10**5: "lakh लाख",
    10**6: "million millionen mio millón millones milhão milhões milione milioni miljoen mln млн "
    "миллион миллиона миллионов",
    10**7: "crore करोड़",
    10**8: "亿 億",
    10**9: "billion milliard milliarde milliarden mrd miliardo miliardi miljard млрд",
    10**12: "trillion",
}
SCALES = {word: factor for factor, words in _SCALES.items() for word in words.split()}
_SCALE_WORDS = "|".join(sorted(SCALES, key=len, reverse=True))
SCALE = rf"(?P<scale>{_SCALE_WORDS})(?:(?<!dozen)s)?(?![a-z\u0430-\u044f])"
"""A pattern for a word such as "million", which it puts in the group `scale`."""
SPELLED = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen"),
    *("nineteen", "twenty"),
)


def _numeral(marks: str, point: str, other_grouping: str = "") -> str:
    """A pattern for a number with one of `marks` between its thousands."""
    groups = "|".join(rf"\d{{1,3}}(?:[{mark}]\d{{3}}){{1,100}}" for mark in marks)
    whole = rf"(?!0)(?:{groups}{other_grouping})(?!\d)|\d{{1,300}}"
    return rf"(?:(?:{whole})(?:[{point}]\d{{1,300}})?|[{point}]\d{{1,300}})"


NUMERAL = _numeral(",'\u2019\u066c", ".\u066b")
"""A pattern for a number in a short answer, such as 1,250.5, in any script's digits.

It does not match 2 100 or 2,50,100 as one number, because either may be a list.
"""
_WITH_POINT = re.compile(_numeral(", '\u2019\u066c", ".\u066b", r"|\d\d?(?:,\d\d){1,9},\d{3}"))
_WITH_COMMA = re.compile(_numeral(". '\u2019", ","))

_AMOUNT = rf"(?:an? )?(?:{'|'.join(SPELLED)}|\w+ty|half|third|quarter|pi|[b-hj-z])\b(?!-)"
_FILLER = r"(?:[\s(\[$*]|\b(?:of|to|the|a|an|about|exactly|number|equals?|base)\b)*+"
_BEFORE = re.compile(
    r"n['\u2019]t\b|\b(?:not|cannot|never|neither|nor|or|except)\b"
    r"|\b(?:than|at least|at most|twice|half of)(?:\W++\w++){1,3}\W*\Z"
    r"|\b(?:no|than|at least|at most|(?<!left )over|under|above|below|up to|minus|negative|plus"
    r"|half|third|quarter|twice|double|square|cube|root|factorial|sqrt|log|ln|sin|cos|tan|exp"
    rf"|{_AMOUNT} (?:times|to|and)){_FILLER}\Z"
)
_AFTER = re.compile(
    r"^[\s)\]]*+(?:(?:or|squared|cubed|factorial|plus|minus|pi|to the|halves|thirds|sin|cos"
    r"|(?:four|fif|six|seven|eigh|nin|ten|hundred|thousand)ths)\b(?!-)"
    r"|(?:is|was) (?:not|wrong|incorrect|too)\b|(?:isn|wasn|can)(?:['\u2019]t|not)\b)"
    rf"|^\W*+(?:to|times|over|root|point|divided by) {_AMOUNT}"
    rf"|\b(?:or|below|under) {_AMOUNT}|\band an? (?:half|third|quarter)\b"
    r"|\bor (?:more|less|fewer|so|over|under|above|below|greater|higher|lower|maybe|perhaps|not)\b"
    r"|\bat (?:the (?:very )?)?(?:least|most)\W*$|\b(?:no|not)\W*$"
    r"|(?:\bnot|n['\u2019]t) (?:be )?(?:the |my )?(?:answer|right|correct)\b"
)


def value_of(numeral: str) -> Decimal:
    """The value of text that `NUMERAL` matches."""
    return Decimal(re.sub(r"[^\d.]", "", numeral.replace("\u066b", ".")))


def readings(numeral: str) -> list[Decimal]:
    """The values that a numeral may have. 1.250 has two, 1.250,5 has one, and 1.2.3 has none.

    A comma before three digits always separates thousands, so 1,250 is never 1.25.
    """
    values = [value_of(numeral)] if _WITH_POINT.fullmatch(numeral) else []
    if _WITH_COMMA.fullmatch(numeral) and not (values and "," in numeral):
        values.append(value_of(numeral.replace(".", "").replace(",", ".")))
    return values


def changes_value(before: str, after: str) -> bool:
    """Whether the words around a number negate it, make it a bound, or calculate with it.

    A word's position matters: "over 3" is not 3, but "3 left over" is. Any other words after a
    number are taken to say what is being counted.
    """
    return bool(_BEFORE.search(before[-500:].casefold()) or _AFTER.search(after[:500].casefold()))
