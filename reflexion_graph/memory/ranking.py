"""Choose which lessons to recall, and which to evict."""

from collections.abc import Iterable
from typing import NamedTuple

from reflexion_graph import dual
from reflexion_graph.memory import words
from reflexion_graph.memory.lesson_set import LessonRecord, LessonSet, StoredLesson
from reflexion_graph.memory.privacy import Reader
from reflexion_graph.types import Lesson

_CANDIDATES = 4
"""How many candidates are ranked for each lesson that is wanted."""
_NEAR = 0.5
"""A match by words needs this share of the best score, since a model obeys any lesson."""
_SAME_POINT = 0.75
"""A lesson that shares this much of its subject with a better one is ranked last.

It is not dropped, because it may say the opposite.
"""


class Match(NamedTuple):
    id: str
    record: LessonRecord
    score: float
    by_meaning: bool


async def best_for(
    lesson_set: LessonSet, prompt: str, read: Reader, most: int, min_similarity: float
) -> list[Lesson]:
    """The related lessons, best first. Their counts scale their relevance by 0.5 to 1.5."""
    found = await _related(lesson_set, prompt, read, most * _CANDIDATES, min_similarity)
    matches = {match.id: match for match in found}
    counted = await lesson_set.for_ranking({match.id: match.record for match in found})
    lessons = newest_first(lesson for lesson in counted if not lesson.retired)
    lessons.sort(key=lambda lesson: -matches[lesson.id].score * (0.5 + _merit(lesson)))
    ranked = [matches[lesson.id] for lesson in lessons]
    nearest = max((match.score for match in ranked if not match.by_meaning), default=0.0)
    chosen: list[Lesson] = []
    similar: list[Lesson] = []
    for match in ranked:
        if (match.by_meaning or match.score >= _NEAR * nearest) and (text := read(match.record)):
            repeats = any(words.overlap(text, other.text) >= _SAME_POINT for other in chosen)
            (similar if repeats else chosen).append(Lesson(id=match.id, text=text))
    return [*chosen, *similar][:most]


def to_evict(lessons: Iterable[StoredLesson], limit: int) -> list[str]:
    """The ids to evict: the lowest merit first, then the longest unused.

    The newest tenth is kept. Otherwise a set full of proven lessons could never gain a new one.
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
    """The chance that a lesson helps, by Laplace's rule. It is one half for an untried lesson."""
    return (lesson.helped + 1) / (lesson.helped + lesson.failed + 2)


async def _related(
    lesson_set: LessonSet, prompt: str, read: Reader, most: int, min_similarity: float
) -> list[Match]:
    """The related lessons that the task may read: up to `most` by meaning, and as many by words.

    Words are compared in three cases: the index returns too few lessons; a lesson's task has the
    prompt's preamble, which would dominate both embeddings; or the set is the shared one, where
    only an outline of each prompt was embedded.
    """
    # A store counts vectors against the limit, and a lesson has up to four.
    nearest = await lesson_set.nearest(prompt, 2 * most)
    records = {id_: record for id_, (record, _) in nearest.items()}
    query = words.fingerprint(prompt)

    def compare() -> dict[str, words.Relation]:
        """A lesson that the task cannot unlock has no say in which words are rare."""
        readable = {id_: r.words for id_, r in records.items() if not r.lock or read(r)}
        return words.relations(query, readable)

    relations = compare()
    enough = len(nearest) >= most and not lesson_set.shared
    if not enough or any(relation.same_preamble for relation in relations.values()):
        records |= await lesson_set.records()
        relations = await dual.offload(compare)
    by_meaning = {
        id_: Match(id_, record, score, True)
        for id_, (record, score) in nearest.items()
        if score >= min_similarity and read(record) and not relations[id_].same_preamble
    }

    def words_decide(id_: str) -> bool:
        return id_ not in by_meaning if lesson_set.shared else not (enough or id_ in nearest)

    by_words = [
        Match(id_, records[id_], relation.score, False)
        for id_, relation in relations.items()
        if relation.related and (relation.same_preamble or words_decide(id_)) and read(records[id_])
    ]
    by_words.sort(key=lambda match: (match.score, match.record.learned), reverse=True)
    return [*by_meaning.values()][:most] + by_words[:most]
