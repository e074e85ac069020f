"""Comparing texts by their words: whether they are related, and whether they say the same."""

import functools
import heapq
import math
import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple, TypeVar

T = TypeVar("T")

RELATED = 0.25
"""The least overlap of words at which a lesson is recalled."""

MOST_POSTINGS = 1_000
"""At most so many lessons are read for one term. A term that more have tells little."""

_SHORTEST_PREAMBLE = 4
"""In words that tell what it is about."""
_SAME_WORDS = 0.8
_SAME_MEANING = 0.9
_SWAP = 4
"""Texts that exchange no more words than this, such as "up" for "down", differ on purpose."""

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # `\w` leaves out the vowel signs of India
_WORD = re.compile(rf"[{_UNSPACED}]+|(?:(?![{_UNSPACED}])[^\W\d_]|[{_MARKS}])+")
_TOKEN = re.compile(rf"[{_UNSPACED}]|[\w{_MARKS}]+|[^\w\s.,;:!?`'\"]|!=")
_UNSPACED_START = re.compile(f"[{_UNSPACED}]")
_SENTENCE_END = re.compile(r"\n|(?<=[.!?:;])\s|(?<=[\u3002\uff01\uff1f\uff1a])")
_CUT = re.compile(r"\n\[\.\.\. \d+ characters cut \.\.\.\]\n")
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


@functools.lru_cache(maxsize=50_000)
def terms(text: str) -> tuple[str, ...]:
    """What a text is found by: its stems, with each repeat of a stem as a term of its own.

    So a question about one table still stands out after a preamble that names every table.
    """
    counts = Counter(_stems(text))
    repeats = (f"{stem} {n}" for stem, count in counts.items() for n in range(count))
    return tuple(map(sys.intern, repeats))


def likeliest(postings: Iterable[Collection[T]], most: int) -> list[T]:
    """From the lessons that have each of a query's terms, those with the most of its rare ones.

    A list of `MOST_POSTINGS` may have been cut short, so it only fills the places that are left.
    """
    weights: defaultdict[T, float] = defaultdict(float)
    for lessons in sorted(filter(None, postings), key=len):
        common = len(lessons) >= MOST_POSTINGS
        if common and len(weights) >= most:
            break
        for lesson in lessons:
            weights[lesson] += 1e-6 if common else len(lessons) ** -0.5
    return heapq.nlargest(most, weights, key=weights.__getitem__)


class Relation(NamedTuple):
    score: float
    """The cosine of the query and the lesson's nearest text, without their preamble."""
    same_preamble: bool

    @property
    def related(self) -> bool:
        """Tasks of one application share its conventions, so there one word in common will do."""
        return self.score >= RELATED or (self.same_preamble and self.score > 0)


def relations(query: str, lessons: Sequence[Sequence[str]]) -> list[Relation]:
    """How each lesson, given as its texts, relates to a query. Rare words weigh more."""
    preamble = _preamble(query, lessons)

    def subjects(text: str) -> frozenset[str]:
        own = [each for each in _sentences(text) if each not in preamble]
        return frozenset(stem for each in own or [text] for stem in _stems(each))

    asked = subjects(query)
    texts = [[subjects(text) for text in lesson] for lesson in lessons]
    uses = Counter(word for lesson in texts for word in frozenset().union(*lesson))

    def mass(words: frozenset[str]) -> float:
        return sum(_rarity(uses[word], len(texts)) for word in words)

    whole = mass(asked)

    def relation(lesson: Sequence[str], its_words: list[frozenset[str]]) -> Relation:
        same = any(not preamble.isdisjoint(_sentences(text)) for text in lesson)
        # Elsewhere one word in common is chance, unless it is half of what was asked.
        fewest = 1 if same or len(asked) <= 2 else 2
        cosines = (
            mass(shared) / math.sqrt(whole * mass(words))
            for words in its_words
            if len(shared := asked & words) >= fewest
        )
        return Relation(max(cosines, default=0.0), same)

    return list(map(relation, lessons, texts))


def _rarity(uses: int, lessons: int) -> float:
    return 0.3 + math.log((lessons + 1) / max(uses, 1))


def _preamble(query: str, lessons: Sequence[Sequence[str]]) -> frozenset[str]:
    """The query's sentences that most lessons have, of those that have any of them."""
    asked = _sentences(query)
    shared = [
        found for each in lessons for text in each if (found := set(asked) & set(_sentences(text)))
    ]
    counts = Counter(sentence for found in shared for sentence in found)
    common = frozenset(each for each, count in counts.items() if count > 0.75 * len(shared))
    long_enough = sum(len(_stems(sentence)) for sentence in common) >= _SHORTEST_PREAMBLE
    return common if long_enough and not common.issuperset(asked) else frozenset()


def _sentences(text: str) -> list[str]:
    """Numbers are left out, so that a date or an id does not make a preamble's sentence differ."""
    head, *rest = _CUT.split(text, 1)
    parts = _SENTENCE_END.split(head)
    if rest:  # without the two that were cut in half
        parts = parts[:-1] + _SENTENCE_END.split(rest[0])[1:] or [head, *rest]
    return [each for part in parts if (each := re.sub(r"\d+", "", part).strip())]


def overlap(one: str, other: str) -> float:
    """The share of the shorter text's subject that the other has too."""
    first, second = set(_stems(one)), set(_stems(other))
    return len(first & second) / max(4, min(len(first), len(second)))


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
def _stems(text: str) -> tuple[str, ...]:
    """Of the words that tell what a text is about."""
    found: list[str] = []
    for word in _WORD.findall(_CAMEL.sub(" ", unicodedata.normalize("NFKC", text)).casefold()):
        if _UNSPACED_START.match(word):
            found += (word[start : start + 2] for start in range(max(1, len(word) - 1)))
        elif len(word) > 1 and word not in _COMMON:
            found.append(_ENDING.sub("", word))
    return tuple(found)
