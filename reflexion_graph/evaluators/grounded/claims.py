"""What code reads in a text without a model: its claims, its words and its numbers.

Code splits an answer into claims, so that no model can leave a part out.
"""

import json
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import permutations
from math import prod
from typing import Any

import regex  # type: ignore[import-untyped]

from reflexion_graph.evaluators.answers.notation import SCALE, SCALES, SPELLED, readings

_MARKER = re.compile(r"^\s*(?:[-*+\u2022>]|#+|\d{1,3}[.)])\s+")
_HEADING = re.compile(r"^(?:#+ .*|\*\*[^*\n]*\*\*$|\|.*(?=\n\|[ :]*-))", re.MULTILINE)
"""A title, or the first row of a table."""
_CITED = r"(?:\ ?\[[^\[\]]{1,80}\](?!\())*+"
# Unicode lists the marks that end a sentence. Tibetan's, Greek's ";" and Thai's space are added.
_END = regex.compile(
    rf"""(?:[.!?]|(?<=\p{{Greek}})[;\u037e])["'\p{{Pi}}\p{{Pf}})*_]*+{_CITED}\s+"""
    rf"|[\p{{Sentence_Terminal}}\u0f0d--[.!?\uff0e]]++[\p{{Pf}}\p{{Pe}}*]*+{_CITED}"
    r"|(?<=[\p{Han}\p{Hiragana}\p{Katakana}])[!?\uff0e]++|(?<=\p{Thai}{12}) (?=\p{Thai}{12})",
    regex.V1,
)
_NO_END = regex.compile(
    r"(?<=\b(?:\p{Lu}|Mrs?|Ms|Dr|Prof|St|Mt|No|vs|approx|e\.g|i\.e|z))\."
    r"""|(?:(?<=\b[\p{Latin}\p{Cyrillic}\p{Greek}\d]{1,4}|\.)\.|[!?]|[.!?]["'\p{Pf})]+)\s+\p{Ll}"""
)
"""The full stop of an abbreviation, or a mark in a sentence that goes on in lower case."""
_QUESTION = re.compile(r"[?\uff1f\u061f\u055e\u1367\u037e](?![a-z\d_]+=)|(?<=[\u0370-\u03ff]);")
_URL = re.compile(r"""https?://[^\s<>"\]]*[^\s<>"\]).,;:!?'*]""")
_BRACKETS = re.compile(r"[\[\u3010]\^?([^\[\]\u3010\u3011]{1,200})[\]\u3011](?!\()")
_PARENTHESES = re.compile(r"\(((?:source|doc(?:ument)?)s?\b[^()]{1,200})\)", re.IGNORECASE)
_PREFIX = re.compile(r"^(?:source|doc(?:ument)?)s?(?:[:\s#]+|(?=\d))", re.IGNORECASE)
_FILE = re.compile(r"[\w/-]+\.[a-z]{2,4}")
_PERSONAL = re.compile(
    r"\b(?:i|me|my|we|us|you|please|thanks?|sorry|hello|hi|dear|regards|welcome|here|hope|happy|glad"
    r"|feel free|of course|no problem|good|great)\b",
    re.IGNORECASE,
)
_FOOTNOTE = re.compile(rf"^[ *-]*\[\^?(\w+)\]:? *<?({_URL.pattern})>?[ \r]*$", re.MULTILINE)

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
_UNITS = [Decimal(factor) for factor in (*range(1, 13), 24, 52, 60, 100, 365, 1000)]
"""An equation may use these without a source, to take a mean or to change a unit."""
_SIGNS = str.maketrans("\u00d7x\u00f7", "**/", "$€£¥")
_OPERAND = r"(?=[0.]*[1-9])\d{1,30}(?:\.\d{1,30})?"
_EQUATION = re.compile(
    rf"(?<![-+*/\w.,])(?<![-+*/] )({_OPERAND}(?: ?[-+*/] ?{_OPERAND}){{1,50}})"
    r" ?= ?(-?\d++(?:\.\d++)?+%?)(?! ?[-+*/] ?\d)"
)
_FACTOR = re.compile(r"(/?)(-?[\d.]+)")


@dataclass(frozen=True)
class Claim:
    text: str
    statement: str
    """The text without its citations."""
    citations: list[str]
    """The name, number or URL of each source that it cites."""
    heading: bool = False
    path: list[str | int] = field(default_factory=list)
    """In a structured output, the keys and positions that lead to its value."""
    quote: str = ""
    """Its words in the output, unless it is a whole value."""

    @property
    def may_state_nothing(self) -> bool:
        """Whether its form allows the verdict "no claim", as a heading's or a question's does."""
        text = self.statement.strip(" *_")
        if len(words(text)) <= 1:
            return True
        framing = self.heading or asks(text[-2:]) or text.endswith(tuple("!:\uff01\uff1a"))
        return not self.citations and (framing or _PERSONAL.search(text) is not None)


def asks(text: str) -> bool:
    """Whether a text has a question mark, in any script."""
    return _QUESTION.search(text) is not None


def claims_of(output: Any, names: Collection[str]) -> list[Claim]:
    """Each sentence, list item or table row of a text, or each value of a structured output."""
    if not isinstance(output, str):
        return [
            replace(_claim(text, names, {}), path=path, quote=quote)
            for text, path, quote in _fields(output, [])
        ]
    footnotes = dict(_FOOTNOTE.findall(output))
    body = _FOOTNOTE.sub(lambda note: "" if output.count(f"{note[1]}]") > 1 else note[0], output)
    headings = {_MARKER.sub("", line).strip() for line in _HEADING.findall(body)}
    return [
        replace(_claim(text, names, footnotes), heading=text in headings, quote=text)
        for text in _sentences(body)
    ]


def _sentences(text: str) -> Iterator[str]:
    for line in text.splitlines():
        line, start = _MARKER.sub("", line).strip(), 0
        if re.fullmatch(r"```\w*", line):
            continue
        ends = [end.end() for end in _END.finditer(line) if not _NO_END.match(line, end.start())]
        for end in [*ends, len(line)]:
            if re.search(r"[^\W_]", sentence := line[start:end].strip()):
                yield sentence
            start = end


def _fields(data: Any, path: list[str | int]) -> Iterator[tuple[str, list[str | int], str]]:
    """Each claim's text, its path, and its sentence if the value has several."""
    if isinstance(data, dict | list) and data:
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _fields(value, [*path, key])
        return
    # A position is written in letters, since a number would be looked for in the sources.
    name = " ".join(key if isinstance(key, str) else f"({_letters(key)})" for key in path).strip()
    sentences = list(_sentences(data)) if isinstance(data, str) else []
    for sentence in sentences or [json.dumps(data, ensure_ascii=False)]:
        text = f"{name}: {sentence}" if name else sentence
        yield text, path, sentence if len(sentences) > 1 else ""


def _letters(position: int) -> str:
    rest, last = divmod(position, 26)
    return (_letters(rest - 1) if rest else "") + chr(ord("a") + last)


def _claim(text: str, names: Collection[str], footnotes: dict[str, str]) -> Claim:
    citations = _URL.findall(text)

    def take(match: re.Match[str]) -> str:
        """Move a citation to `citations`. Other text in brackets, such as [sic], stays."""
        inside = match[1].strip()
        parts = [inside] if inside in names else re.split(r"\s*[,;]\s*", inside)
        labels = [part if part in names else _PREFIX.sub("", part) for part in parts]
        if not _PREFIX.match(inside) and not all(
            label in names
            or label in footnotes
            or re.fullmatch(r"[1-9]\d?", label)
            or _FILE.fullmatch(label)
            for label in labels
        ):
            return match[0]
        citations.extend(footnotes.get(label, label) for label in labels if label)
        return ""

    statement = _PARENTHESES.sub(take, _BRACKETS.sub(take, _URL.sub("", text)))
    return Claim(text, statement, list(dict.fromkeys(citations)))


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
        half = Decimal(5).scaleb(int(value.as_tuple().exponent) - 1) if value else 0
        return value in known or any(abs(value - other) <= half for other in known)

    def is_missing(match: re.Match[str]) -> bool:
        values, parts = _values(match), match["digits"].split()
        each_known = len(parts) > 1 and all(any(map(is_known, readings(part))) for part in parts)
        return bool(values) and not (each_known or any(map(is_known, values)))

    return [match[0] for match in _NUMBER.finditer(_plain(claim)) if is_missing(match)]


def miscalculated(claim: str, quotes: list[str], known: set[Decimal]) -> list[str]:
    """The numbers that are neither one step from the quotes nor the result of a true equation."""
    known = {*known, Decimal(len(quotes))}
    for a, b in permutations(numbers("; ".join(quotes)) - {0}, 2):
        known |= {a + b, a - b, a * b, a / b, abs(a / b - 1)}
    for left, result in _EQUATION.findall(_THOUSANDS.sub("", _plain(claim)).translate(_SIGNS)):
        terms = map(_FACTOR.findall, re.split(r"\+|(?=-)", left.replace(" ", "")))
        value = sum(prod(Decimal(n) ** (-1 if over else 1) for over, n in term) for term in terms)
        unknown = missing_numbers(left.replace("-", "+"), {*known, *_UNITS})
        if unknown or missing_numbers(result, [Decimal(value)]):
            return unknown or [f"{left} = {result}"]
        known |= numbers(f"{left}; {result}")
    return missing_numbers(claim, known)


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
