"""Choose which lessons to recall, merge and evict."""

from collections.abc import Iterable
from dataclasses import dataclass

from reflexion_graph import dual
from reflexion_graph.memory import words
from reflexion_graph.memory.lesson_set import LessonRecord, LessonSet, StoredLesson
from reflexion_graph.memory.privacy import without_details
from reflexion_graph.types import Lesson

_CANDIDATES = 4
"""How many candidates are ranked for each lesson that is wanted."""
_NEAR = 0.5
"""By words, a lesson needs this share of the nearest one's score: a model obeys stray ones too."""
_SAME_POINT = 0.75
"""A lesson that shares this much of its subject with a better one is not recalled beside it."""


@dataclass(frozen=True)
class Match:
    id: str
    record: LessonRecord
    score: float
    by_meaning: bool
    related_by_words: bool = False


async def best_for(
    lesson_set: LessonSet, prompt: str, most: int, min_similarity: float
) -> list[Lesson]:
    """The related lessons, best first. Their counts scale their relevance by 0.5 to 1.5."""
    related = [
        match
        for match in await _matches(lesson_set, prompt, most * _CANDIDATES)
        if match.related_by_words or (match.by_meaning and match.score >= min_similarity)
    ]
    scores = {match.id: match.score for match in related}
    lessons = newest_first(
        await lesson_set.for_ranking({match.id: match.record for match in related})
    )
    lessons.sort(key=lambda lesson: -scores[lesson.id] * (0.5 + _merit(lesson)))
    lessons = [lesson for lesson in lessons if not lesson.retired]
    by_words = {match.id for match in related if not match.by_meaning}
    nearest = max((scores[x.id] for x in lessons if x.id in by_words), default=0.0)
    chosen: list[Lesson] = []
    for lesson in lessons:
        far = lesson.id in by_words and scores[lesson.id] < _NEAR * nearest
        repeats = any(words.overlap(lesson.text, other.text) >= _SAME_POINT for other in chosen)
        if len(chosen) < most and not (repeats or far):
            # The first release shared lessons as they were written.
            text = without_details(lesson.text, lesson.tasks) if lesson_set.shared else lesson.text
            chosen.append(Lesson(id=lesson.id, text=text))
    return chosen


async def duplicate_of(lesson_set: LessonSet, text: str) -> Match | None:
    """The stored lesson that says the same as a new one."""
    for match in await _matches(lesson_set, text, _CANDIDATES):
        if words.are_duplicates(text, match.record.text, match.score if match.by_meaning else None):
            return match
    return None


def to_evict(lessons: Iterable[StoredLesson], limit: int) -> list[str]:
    """The ids to evict: the lowest merit first, then the longest unused.

    The newest tenth is kept, or a user with only proven lessons could never gain a new one.
    """
    newest, protected = newest_first(lessons), max(1, limit // 10)
    others = sorted(
        newest[protected:],
        key=lambda x: (not x.retired, _merit(x), max(x.learned, x.last_recalled or x.learned)),
        reverse=True,
    )
    return [lesson.id for lesson in others[limit - protected :]]


def newest_first(lessons: Iterable[StoredLesson]) -> list[StoredLesson]:
    return sorted(lessons, key=lambda lesson: (lesson.learned, lesson.id), reverse=True)


def _merit(lesson: StoredLesson) -> float:
    """The chance that it helps, by Laplace's rule: one half for a lesson that is still untried."""
    return (lesson.helped + 1) / (lesson.helped + lesson.failed + 2)


async def _matches(lesson_set: LessonSet, text: str, most: int) -> list[Match]:
    """The nearest lessons by meaning, and by words.

    Words decide where the index has too few lessons, and for a lesson whose task has the same
    preamble as the text: that would make up most of both embeddings.
    """
    # A store counts vectors against the limit, and a lesson has up to four.
    nearest = await lesson_set.nearest(text, 2 * most)
    records = {id_: record for id_, (record, _) in nearest.items()}
    relations = _relations(text, records)
    enough = len(nearest) >= most
    if not enough or any(relation.same_preamble for relation in relations.values()):
        records |= await lesson_set.with_words(text, 3 * most)
        relations = await dual.offload(_relations, text, records)
    by_meaning = [
        Match(id_, record, score, True)
        for id_, (record, score) in nearest.items()
        if not relations[id_].same_preamble
    ]
    by_words = [
        Match(id_, records[id_], relation.score, False, relation.related)
        for id_, relation in relations.items()
        if relation.same_preamble or not (enough or id_ in nearest)
    ]
    by_words.sort(key=lambda match: (match.score, match.record.learned), reverse=True)
    return by_meaning[:most] + by_words[:most]


def _relations(text: str, records: dict[str, LessonRecord]) -> dict[str, words.Relation]:
    texts = [[record.text, *record.tasks] for record in records.values()]
    return dict(zip(records, words.relations(text, texts), strict=True))
