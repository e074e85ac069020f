"""Comparing texts by their words: whether they are related, and whether they say the same."""

import functools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher

RELATED = 0.25
"""The least overlap of words at which a lesson is recalled."""

_SAME_WORDS = 0.8
_SAME_MEANING = 0.9
_SWAP = 4
"""Texts that exchange no more words than this, such as "up" for "down", differ on purpose."""

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # `\w` leaves out the vowel signs of India
_WORD = re.compile(rf"[{_UNSPACED}]+|(?:(?![{_UNSPACED}])[^\W\d_]|[{_MARKS}])+")
_TOKEN = re.compile(rf"[{_UNSPACED}]|[\w{_MARKS}]+|[^\w\s.,;:!?`'\"]|!=")
_UNSPACED_START = re.compile(f"[{_UNSPACED}]")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ENDING = re.compile(r"(?<=\w{3})(?:ations?|ings?|ies|ied|ed|es|ly|(?<!s)s|e|y)$")
_DECISIVE = re.compile(r"not|no|never|without|cannot|t|.*\d.*|[-+<>=/%]|!=")  # "t" as in "don't"

_COMMON = frozenset(
    re.findall(
        r"\w+",
        """
        a about after all also an and any are as at be because been before but by can could did do
        does each for from had has have here how if in instead into is it its may me more must my no
        not of on one only or other our out please should so some such than that the their them then
        there these they this those to two up us use used using was we were what when where whether
        which while who why will with without would you your
        answer assert attempt call called check code correct def example examples failed false find
        function get give given implement import input make named next none output program python
        result return returned returns take takes task true typing value write
        """,
    )
)
"""Words that any task or reflection may have, whatever it is about."""


def relatedness(query: str, lessons: Sequence[Sequence[str]]) -> list[float]:
    """For each lesson, the cosine of the query and its nearest text. Rare words weigh more."""
    asked = _subjects(query)
    texts = [[_subjects(text) for text in lesson] for lesson in lessons]
    uses = Counter(word for lesson in texts for word in frozenset().union(*lesson))

    def mass(words: frozenset[str]) -> float:
        return sum(1 + math.log((len(texts) + 1) / max(uses[word], 1)) for word in words)

    whole = mass(asked)

    def cosine(words: frozenset[str]) -> float:
        shared = asked & words
        # One word in common is chance, unless it is half of what was asked.
        if not shared or (len(shared) == 1 and len(asked) > 2):
            return 0.0
        return mass(shared) / math.sqrt(whole * mass(words))

    return [max(map(cosine, lesson), default=0.0) for lesson in texts]


def wording(text: str) -> list[str]:
    """A text's words and signs, without its case, spacing and punctuation."""
    return _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())


def are_duplicates(one: str, other: str, similarity: float | None = None) -> bool:
    """Whether two lessons are duplicates. If in doubt, no: a wrong merge would lose a lesson.

    `similarity` is the cosine of their embeddings, where a store has them.
    """
    first, second = wording(one), wording(other)
    if set(filter(_DECISIVE.fullmatch, first)) != set(filter(_DECISIVE.fullmatch, second)):
        return False
    matcher = SequenceMatcher(None, first, second, autojunk=False)
    shared = sum(block.size for block in matcher.get_matching_blocks())
    dropped, added = len(first) - shared, len(second) - shared
    if dropped and added and dropped + added <= _SWAP:
        return False
    return matcher.ratio() >= _SAME_WORDS or (similarity or 0) >= _SAME_MEANING


@functools.lru_cache(maxsize=4096)
def _subjects(text: str) -> frozenset[str]:
    """The stems of the words that tell what a text is about."""
    found: set[str] = set()
    for word in _WORD.findall(_CAMEL.sub(" ", unicodedata.normalize("NFKC", text)).casefold()):
        if _UNSPACED_START.match(word):
            found.update(word[start : start + 2] for start in range(max(1, len(word) - 1)))
        elif len(word) > 1 and word not in _COMMON:
            found.add(_ENDING.sub("", word))
    return frozenset(found)
