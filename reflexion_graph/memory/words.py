"""Compare texts by their words, to find the lessons that are related to a task.

Texts are compared as fingerprints, so that a shared lesson can be found without storing its prompt.
"""

import functools
import math
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

RELATED = 0.25
"""The least overlap of words at which a lesson is recalled."""

_SHORTEST_PREAMBLE = 4
"""Shared sentences count as a preamble only if they have this many stems."""

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # `\w` leaves out Indic vowel signs
_WORD = re.compile(rf"[{_UNSPACED}]+|(?:(?![{_UNSPACED}])[^\W\d_]|[{_MARKS}])+")
_UNSPACED_START = re.compile(f"[{_UNSPACED}]")
_SENTENCE_END = re.compile(r"\n|(?<=[.!?:;])\s|(?<=[\u3002\uff01\uff1f\uff1a])")
_CUT = re.compile(r"\n\[\.\.\. \d+ characters cut \.\.\.\]\n")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ENDING = re.compile(r"(?<=\w{3})(?:ations?|ings?|ies|ied|ed|es|ly|(?<!s)s|e|y)$")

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


@functools.lru_cache(maxsize=4096)
def fingerprint(text: str) -> str:
    """A line for each sentence, with the hashes of its stems. Stored lessons hold these."""
    lines = (sorted(zlib.crc32(s.encode()) >> 8 for s in stems(each)) for each in _sentences(text))
    return "\n".join(" ".join(f"{code:06x}" for code in line) for line in lines if line)


class Relation(NamedTuple):
    score: float
    """The cosine between the query and the lesson's nearest text, leaving out their preamble."""
    same_preamble: bool

    @property
    def related(self) -> bool:
        """Tasks with the same preamble share conventions, so one word in common is enough."""
        return self.score >= RELATED or (self.same_preamble and self.score > 0)


def relations(query: str, lessons: Mapping[str, Sequence[str]]) -> dict[str, Relation]:
    """How each lesson relates to a query. All texts are fingerprints. Rare words weigh more."""
    preamble = _preamble(query, lessons.values())

    def subjects(text: str) -> frozenset[str]:
        own = [each for each in text.splitlines() if each not in preamble]
        return frozenset(" ".join(own or [text]).split())

    asked = subjects(query)
    texts = [[subjects(text) for text in lesson] for lesson in lessons.values()]
    uses = Counter(word for lesson in texts for word in frozenset().union(*lesson))

    def mass(words: frozenset[str]) -> float:
        return sum(0.3 + math.log((len(texts) + 1) / max(uses[word], 1)) for word in words)

    whole = mass(asked)

    def relation(lesson: Sequence[str], its_words: list[frozenset[str]]) -> Relation:
        same = any(not preamble.isdisjoint(text.splitlines()) for text in lesson)
        # Without a shared preamble, one word in common is chance, unless the query has only two.
        fewest = 1 if same or len(asked) <= 2 else 2
        cosines = (
            mass(shared) / math.sqrt(whole * mass(words))
            for words in its_words
            if len(shared := asked & words) >= fewest
        )
        return Relation(max(cosines, default=0.0), same)

    return dict(zip(lessons, map(relation, lessons.values(), texts), strict=True))


def _preamble(query: str, lessons: Iterable[Sequence[str]]) -> frozenset[str]:
    """The query's sentences that most lessons have too. Lessons with none of them are ignored."""
    asked = set(query.splitlines())
    texts = (text for lesson in lessons for text in lesson)
    shared = [found for text in texts if (found := asked.intersection(text.splitlines()))]
    counts = Counter(sentence for found in shared for sentence in found)
    common = frozenset(each for each, count in counts.items() if count > 0.75 * len(shared))
    long_enough = sum(len(sentence.split()) for sentence in common) >= _SHORTEST_PREAMBLE
    return common if long_enough and not common.issuperset(asked) else frozenset()


def _sentences(text: str) -> list[str]:
    head, *rest = _CUT.split(text, 1)
    parts = _SENTENCE_END.split(head)
    if rest:  # the text was shortened, so leave out the two sentences that were cut through
        parts = parts[:-1] + _SENTENCE_END.split(rest[0])[1:] or [head, *rest]
    return parts


def overlap(one: str, other: str) -> float:
    """The share of the shorter text's stems that the other text has too."""
    first, second = set(stems(one)), set(stems(other))
    return len(first & second) / max(4, min(len(first), len(second)))


@functools.lru_cache(maxsize=4096)
def stems(text: str) -> tuple[str, ...]:
    """The stems of the words that tell what a text is about. Numbers are left out."""
    found: list[str] = []
    for word in _WORD.findall(_CAMEL.sub(" ", unicodedata.normalize("NFKC", text)).casefold()):
        if _UNSPACED_START.match(word):
            found += (word[start : start + 2] for start in range(max(1, len(word) - 1)))
        elif len(word) > 1 and word not in _COMMON:
            found.append(_ENDING.sub("", word))
    return tuple(found)
