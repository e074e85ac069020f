"""How short answers are written: numbers, the words that change them, units and decoration."""

import re
import unicodedata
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

DECORATION = (
    "\u200b-\u200d\u2022\u2190-\u21ff\u220e\u25a0-\u25ff\u2600-\u2653\u2690-\u27bf\u2b00-\u2bff"
    "\ufe0f\U0001f1e6-\U0001faff"
)
"""Ticks, arrows, bullets and emoji, as character ranges. Card suits are not decoration."""

_DECORATED = re.compile(rf"[{DECORATION}]")
_WRAPPER = re.compile(r"\\(?:text\w*|math(?:rm|bf)|mbox)\s*\{([^{}]*)\}")
_SUPERSCRIPT = re.compile("[\u2070\u00b9\u00b2\u00b3\u2074-\u2079\u207b\u207f]+")
_BEFORE_SMALL_DIGITS = re.compile("(?<=\\d)(?=[\u00bc-\u00be\u2150-\u215e\u2080-\u2089])")
_UNIT = re.compile(
    r"(?P<before>[$\u00a2-\u00a5\u20a0-\u20bf])? ?\d[\d.,]*+[}$ ~]*+"
    r"""(?P<after>[%\u2030'"\u2032\u00a2\u20ac]+|\u00b0 ?[CF]?\b|\u00b0|[^\W\d_]+(?:\^\{?\d)?"""
    r"(?:(?:/| per )[^\W\d_]+)?)?"
)
_INTERVAL = re.compile(r"([(\[])[^()\[\],]+,[^()\[\],]+([)\]])")
_LABELLED = re.compile(r"(\d[\d.,]*+) ([^\W\d_]{3,})")
_SAME_UNITS = """
% percent pct; \u2030; $ dollar usd; \u20ac euro eur; \u00a5 yen; \u00a2 cent
mm millimeter millimetre; cm centimeter centimetre; m meter metre; km kilometer kilometre
" \u2032\u2032 inch inches; ' \u2032 ft foot feet; yd yard; mi mile
mg milligram; g gram; kg kilogram; oz ounce; lb pound \u00a3 gbp; ton tonne
ml milliliter millilitre; l liter litre; gal gallon; cup; pint; quart
ms millisecond; s sec second; min minute; h hr hour; day; week; month; yr year
\u00b0 deg degree; rad radian; \u00b0c celsius; \u00b0f fahrenheit; kelvin
mph mi/h; kph km/h; am; pm
"""
_UNITS = {
    name: group.split()[0] for group in re.split("[;\n]", _SAME_UNITS) for name in group.split()
}
_PREFIXED = re.compile(r"[mM](?:W|V|A|J|Pa|Hz|\u03a9)|[kKMGT][bB](?:/s)?")
"""Units whose case matters: a milliwatt is not a megawatt, nor a bit a byte."""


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
_FOREIGN_BOUND = (
    "(?:mehr|weniger) als|nicht|oder|mindestens|höchstens|(?:plus|moins) (?:de|que)|au moins|ou"
    "|(?:más|mais|menos) (?:de|que|do que)|(?:al|pelo) menos|no es|não|(?:più|meno) di|almeno|niet"
    "|(?:meer|minder) dan|minstens|более|больше|менее|меньше|не|или|से अधिक|से कम|以上|以下"
    "|pas|moins|минус|o (?:más|menos)|y medio|niż|未満|ではない|mila?|milyon|dutzend|千|만"
)
_BEFORE = re.compile(
    rf"n['\u2019]t\b|\b(?:not|cannot|never|neither|nor|or|except|{_FOREIGN_BOUND})\b"
    r"|\b(?:than|at least|at most|twice|half of)(?:\W++\w++){1,3}\W*\Z"
    r"|\b(?:no|than|at least|at most|(?<!left )over|under|above|below|up to|minus|negative|plus"
    r"|half|third|quarter|twice|double|square|cube|root|factorial|sqrt|log|ln|sin|cos|tan|exp"
    rf"|{_AMOUNT} (?:times|to|and)){_FILLER}\Z"
)
_AFTER = re.compile(
    r"^[\s)\]]*+(?:(?:or|squared|cubed|factorial|plus|minus|pi|to the|halves|thirds|sin|cos"
    rf"|{_FOREIGN_BOUND}"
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


def undecorated(text: str) -> str:
    """The text without the ticks and emoji at its ends, unless it has nothing else."""
    kept = [n for n, letter in enumerate(text) if not (letter in "*` " or _DECORATED.match(letter))]
    if not kept or not _DECORATED.search(text[: kept[0]] + text[kept[-1] + 1 :]):
        return text
    return text[kept[0] : kept[-1] + 1]


def _decoration(text: str) -> set[str]:
    return {mark for mark in _DECORATED.findall(text) if mark.isprintable() and mark != "\ufe0f"}


def plain_notation(text: str) -> str:
    """Rewrite the signs, powers and simple fractions of Unicode and LaTeX as plain text."""
    text = _BEFORE_SMALL_DIGITS.sub(" ", _SUPERSCRIPT.sub(r"^\g<0>", undecorated(text)))
    text = _WRAPPER.sub(r"\1", unicodedata.normalize("NFKC", text))
    text = re.sub(r"[\u2010-\u2015\u2212]", "-", text.replace("{,}", ",").replace("\u2044", "/"))
    text = re.sub(r"(?<=\d)(?=\\[dt]?frac)", " ", text)
    return re.sub(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2", text)


def notation_differs(answer: str, key: str) -> bool:
    """Whether they differ in their units, in an emoji, or in the brackets of an interval."""
    ours, theirs = _INTERVAL.findall(answer), _INTERVAL.findall(key)
    half_open = any(ends in (("(", "]"), ("[", ")")) for ends in ours + theirs)
    return (
        units_differ(answer, key)
        or not _decoration(key) <= _decoration(answer)
        or (half_open and ours != theirs)
    )


def units_differ(answer: str, key: str) -> bool:
    """Whether the answer and the key name different units. Either may leave its unit out."""
    said, meant = (_labels(text) for text in (answer, key))
    if len(meant) > 1 and any(said.get(word, number) != number for word, number in meant.items()):
        return True  # "5 cats and 3 dogs" for "3 cats and 5 dogs"
    ours, theirs = _units(answer), _units(key)
    if {"\u00b0"} in (set(ours), set(theirs)):  # a bare degree sign matches any scale
        ours, theirs = ([unit[0] for unit in units] for units in (ours, theirs))
    return bool(ours and theirs) and ours[-len(theirs) :] != theirs[-len(ours) :]


def _labels(text: str) -> dict[str, str]:
    """Each word that follows a number, with that number."""
    pairs = _LABELLED.findall(" ".join(plain_notation(text).casefold().split()))
    return {word.removesuffix("s"): n.replace(",", "") for n, word in pairs if word != "and"}


def _units(text: str) -> list[str]:
    text = re.sub(r"\b([ap])\.m\b", r"\1m", text, flags=re.IGNORECASE)
    text = re.sub(r"\^\{?\\circ\}?", "\u00b0", plain_notation(text))
    text = re.sub(r"(?<!\\)\$([^$]*)(?<![\\ ])\$(?!\d)", r"\1", text)  # LaTeX's delimiters
    text = re.sub(r"""(?<!\w)(['"])([^'"]*)\1""", r"\2", re.sub(r"\\[,; ]|\\(?=[$%])", " ", text))
    names = (_unit(match[side] or "") for match in _UNIT.finditer(text) for side in (1, 2))
    return list(dict.fromkeys(filter(None, names)))


def _unit(written: str) -> str:
    """A unit's usual symbol. It is empty for any other word."""
    if _PREFIXED.fullmatch(written):
        return written[0].replace("K", "k") + written[1:]
    top, _, bottom = written.replace(" per ", "/").replace(" ", "").casefold().partition("/")
    base, _, power = top.replace("{", "").partition("^")
    symbol = _UNITS.get(base, _UNITS.get(base.removesuffix("s"), ""))
    whole = symbol + (f"^{power}" if power else "") + (f"/{_unit(bottom)}" if bottom else "")
    return _UNITS.get(whole, whole) if symbol else ""
