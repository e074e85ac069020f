"""Choose which reflections become lessons, and which lessons to recall, merge and evict."""

from collections.abc import Iterable
from dataclasses import dataclass

from reflexion_graph import dual
from reflexion_graph.memory import words
from reflexion_graph.memory.lesson_set import LessonRecord, LessonSet, StoredLesson
from reflexion_graph.reflection import feedback_of
from reflexion_graph.types import Attempt, Lesson, Result

_CANDIDATES = 4
"""How many candidates are ranked for each lesson that is wanted."""
_MAX_PER_RUN = 3
"""The most lessons from one run: the reflections nearest to the success."""
_SHORTEST_ANSWER = 20
"""A shorter answer, such as "42" or "yes", may be in a reflection by chance."""
_UNCHECKED = ("generated_tests", "nothing")


@dataclass(frozen=True)
class Match:
    id: str
    record: LessonRecord
    score: float
    by_meaning: bool


async def best_for(
    lesson_set: LessonSet, prompt: str, most: int, min_similarity: float
) -> list[Lesson]:
    """The related lessons, best first. Their counts scale their relevance by 0.5 to 1.5."""
    related = [
        match
        for match in await _matches(lesson_set, prompt, most * _CANDIDATES)
        if match.score >= (min_similarity if match.by_meaning else words.RELATED)
    ]
    scores = {match.id: match.score for match in related}
    lessons = newest_first(
        await lesson_set.for_ranking({match.id: match.record for match in related})
    )
    lessons.sort(key=lambda lesson: -scores[lesson.id] * (0.5 + _merit(lesson)))
    chosen: list[Lesson] = []
    for lesson in lessons:
        # Two workers may have stored near-duplicates at the same moment.
        if len(chosen) < most and not any(
            words.are_duplicates(lesson.text, c.text) for c in chosen
        ):
            chosen.append(Lesson(id=lesson.id, text=lesson.text))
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
        key=lambda x: (_merit(x), max(x.learned, x.last_recalled or x.learned)),
        reverse=True,
    )
    return [lesson.id for lesson in others[limit - protected :]]


def newest_first(lessons: Iterable[StoredLesson]) -> list[StoredLesson]:
    return sorted(lessons, key=lambda lesson: (lesson.learned, lesson.id), reverse=True)


def _merit(lesson: StoredLesson) -> float:
    """The chance that it helps, by Laplace's rule: one half for a lesson that is still untried."""
    return (lesson.helped + 1) / (lesson.helped + lesson.failed + 2)


async def _matches(lesson_set: LessonSet, text: str, most: int) -> list[Match]:
    """The nearest lessons by meaning and, if the index has too few, the nearest others by words."""
    # A store counts vectors against the limit, and a lesson has up to four.
    nearest = await lesson_set.nearest(text, 2 * most)
    matches = [Match(id_, record, score, True) for id_, (record, score) in nearest.items()][:most]
    if len(matches) == most:
        return matches
    others = {
        id_: record for id_, record in (await lesson_set.records()).items() if id_ not in nearest
    }
    texts = [[record.text, *record.tasks] for record in others.values()]
    scores = await dual.offload(words.relatedness, text, texts) if others else []
    by_words = [Match(*pair, s, False) for pair, s in zip(others.items(), scores, strict=True)]
    by_words.sort(key=lambda match: (match.score, match.record.learned), reverse=True)
    return matches + by_words[:most]


def proven_reflections(result: Result) -> list[str]:
    """The reflections that a checked success followed, oldest first."""
    best = result.best
    if best is None or not _certified(best):
        return []
    path = {best.id}
    for attempt in reversed(result.attempts):  # an attempt comes after those that it builds on
        if attempt.id in path:
            path.update(_sources(attempt, result.attempts))
    texts = [text for a in result.attempts if a.id in path and (text := _advice(a))]
    return list(dict.fromkeys(_without(best.text, text) for text in texts))[-_MAX_PER_RUN:]


def lessons_helped(result: Result) -> bool | None:
    """Whether a first draft passed. `None` if no first draft was checked."""
    first = [a for a in result.attempts if a.round == 0 and a.parent is None]
    checked = [a for a in first if _checked(a)]
    return any(map(_certified, checked)) if checked else None


def _checked(attempt: Attempt) -> bool:
    return attempt.verdict.passed is not None and attempt.verdict.basis not in _UNCHECKED


def _certified(attempt: Attempt) -> bool:
    return _checked(attempt) and attempt.verdict.passed is True


def _sources(attempt: Attempt, attempts: list[Attempt]) -> list[str]:
    """Its parent, and the last round's attempts that were reflected on but not revised."""
    revised = {other.parent for other in attempts}
    return [
        other.id
        for other in attempts
        if other.id == attempt.parent
        or (
            other.round == attempt.round - 1
            and other.reflection
            and other.id not in revised
            and "." not in other.id  # a chain's reflections are the actor's notes to itself
        )
    ]


def _without(answer: str, reflection: str) -> str:
    """A reflection may spell out the answer, which a small model then copies on the next task."""
    answer = answer.strip("`\"' \n")
    return reflection.replace(answer, "...") if len(answer) >= _SHORTEST_ANSWER else reflection


def _advice(attempt: Attempt) -> str | None:
    verdict = attempt.verdict
    says_nothing = not verdict.feedback and attempt.reflection == feedback_of(verdict)
    if verdict.passed is not False or says_nothing:
        return None
    return (attempt.reflection or "").strip()
