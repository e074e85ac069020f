"""Split a text into the pieces that may be private, which is all but its everyday words.

Nothing here tries to recognise a name. `everyday.txt` lists what is known to be harmless.
"""

import re
import unicodedata
from importlib.resources import files
from itertools import pairwise, product

from anyascii import anyascii

_IDEOGRAPHS = "\u3400-\u9fff\U00020000-\U0003ffff"
_UNSPACED = f"\u0e00-\u109f\u1780-\u17ff\u1950-\u1bff\u3040-\ud7ff{_IDEOGRAPHS}"
"""Scripts that do not mark where a name ends, such as Thai, Khmer, Chinese, Japanese and Korean."""
_WORD = re.compile(rf"([{_UNSPACED}]+)|([^\s\d{_UNSPACED}]+)")
_IDEOGRAPH = re.compile(f"[{_IDEOGRAPHS}]")
_ADDRESS = re.compile(r"(?<![a-z0-9])[a-z0-9]+(?:[@._]+[a-z0-9]+)+")
_CODE = re.compile(r"\b(?:(?=[a-z]{0,60}\d)(?=\d{0,60}[a-z])[a-z\d]++|\d-[a-z]\b|[a-z]-\d\b)")
"""Letters mixed with digits, such as 7-C or A1B2, whose parts may be too short to count."""
_NUMBER = re.compile(r"\d+(?:[ ,.'/()-]{1,2}\d+)*")
_CAPITALISED = re.compile(r"(?<=[\w,:] )[A-Z][a-z]+")
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\([nrt])([a-z]*)")
"""A backslash before n, r or t may be JSON's escape, or may start a name. Both are read."""
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})
_QUOTATION = 4
"""This many everyday words in a row, not counting function words, may tell a private fact."""
_GAP = "\u2026"


def pieces(text: str) -> set[str]:
    """A text's numbers from 10 up, its addresses, and its uncommon words, all in lower case.

    An everyday word that is capitalised inside a sentence, as in "ask Will", is a piece too. It
    keeps its capital.
    """
    folded = _folded(text)
    codes = (code.replace("-", "") for code in _CODE.findall(folded))
    found = {*_words(folded), *_ADDRESS.findall(folded), *codes} - _EVERYDAY
    for number in _NUMBER.findall(folded):
        groups = ["".join(str(int(digit)) for digit in g) for g in re.findall(r"\d+", number)]
        values = (digits.lstrip("0") for digits in (*groups, "".join(groups)))
        found |= {value for value in values if len(value) > 1}
        found |= {digits for digits in groups if digits.startswith("00") and len(digits) > 2}
    return found | {word for word in capitalised(text) if word.lower() in _EVERYDAY}


def respellings(text: str) -> set[str]:
    """The extra pieces that a text has when spelt in ASCII, such as "mueller" for "Müller"."""
    spaced = _IDEOGRAPH.sub(r" \g<0> ", unicodedata.normalize("NFC", text.lower()))
    return pieces(anyascii(spaced.translate(_UMLAUTS))) - pieces(text)


def capitalised(text: str) -> list[str]:
    return _CAPITALISED.findall(text)


def subject_words(text: str) -> list[str]:
    """A text's everyday words, without function words such as "the"."""
    return [word for word in _words(_folded(text)) if word in _SUBJECTS]


def quotations(text: str) -> set[str]:
    words = subject_words(text)
    return {" ".join(words[n : n + _QUOTATION]) for n in range(len(words) - _QUOTATION + 1)}


def forms_of(piece: str, others: set[str]) -> set[str]:
    """The pieces among `others` that may be this one: inflected, shortened or joined to another."""
    if piece in others:
        return {piece}
    return {other for other in others if _has_root(piece, other) or _has_root(other, piece)}


def outline(text: str) -> str:
    """A text's everyday words, with gaps for everything else. No model is ever shown this."""
    named = _CAPITALISED.sub(_GAP, re.sub(r"\d", _GAP, text))
    shown = re.sub(r"\S+", lambda w: _GAP if _GAP in w[0] or pieces(w[0]) else w[0], named)
    return re.sub(rf"{_GAP}(?: ?{_GAP})+", _GAP, shown)


def _has_root(longer: str, piece: str) -> bool:
    """Whether `longer` has the root of a word, or four digits or more of a number."""
    if piece.isdigit():
        return len(piece) >= 4 and piece in longer
    if len(piece) < 3 or not (piece + longer).isalpha():
        return False
    if len(piece) <= 4:  # a root of three letters would be found inside many words by chance
        return longer.startswith(piece[:3]) or longer.endswith(piece)
    return piece[:-1][:5] in longer


def _words(folded: str) -> list[str]:
    """In a script without spaces, each ideograph and each pair of characters counts as a word."""
    letters = (c if unicodedata.category(c)[0] in "LM" else " " for c in folded)
    found: list[str] = []
    for run, word in _WORD.findall("".join(letters)):
        if word or len(run) == 1:
            found.append(word or run)
        else:
            found += [*_IDEOGRAPH.findall(run), *map("".join, pairwise(run))]
    return found


def _folded(text: str) -> str:
    """The text without JSON's escapes, its case, its accents and its invisible characters."""
    text = _ESCAPE.sub(lambda m: chr(int(m[1], 16)) if m[1] else m.expand(r" \2\3 \3"), text)
    text = unicodedata.normalize("NFKD", text).upper().casefold()  # `upper` dots a Turkish i
    kept = (c for c in text if not unicodedata.combining(c) and unicodedata.category(c) != "Cf")
    return unicodedata.normalize("NFC", "".join(kept))


def _vocabulary() -> tuple[frozenset[str], frozenset[str]]:
    """All the everyday words, and those of them that are not function words."""
    text = files(__package__).joinpath("everyday.txt").read_text(encoding="utf-8")
    _, grammar, words = (_folded(re.sub("#.*", "", part)).split() for part in text.split("\n\n"))
    pairs = map("".join, product(filter(_IDEOGRAPH.match, grammar), repeat=2))
    subjects = frozenset(form for word in words for form in _inflections(word))
    return subjects.union(grammar, pairs, ["e.g", "i.e"]), subjects


def _inflections(word: str) -> list[str]:
    stem = f"{word[:-1]}i" if word[-1] == "y" and word[-2] not in "aeiou" else word
    plural = f"{stem}es" if stem.endswith(("i", "s", "x", "ch", "sh")) else f"{word}s"
    return [word, plural, f"{stem.removesuffix('e')}ed", f"{word.removesuffix('e')}ing"]


_EVERYDAY, _SUBJECTS = _vocabulary()
