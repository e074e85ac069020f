"""Which lessons bear on a task, which say the same, and which to let go."""

from collections.abc import Iterable
from dataclasses import dataclass

from reflexion_graph import dual
from reflexion_graph.memory import words
from reflexion_graph.memory.shelf import Note, Shelf, StoredLesson
from reflexion_graph.types import Lesson

_CANDIDATES = 4
"""How many lessons are weighed for each that is wanted."""


@dataclass(frozen=True)
class Match:
    id: str
    note: Note
    score: float
    by_meaning: bool


async def best_for(shelf: Shelf, prompt: str, most: int, min_similarity: float) -> list[Lesson]:
    """The related lessons, by relevance times a factor from 0.5 to 1.5 for their record."""
    related = [
        match
        for match in await _matches(shelf, prompt, most * _CANDIDATES)
        if match.score >= (min_similarity if match.by_meaning else words.RELATED)
    ]
    scores = {match.id: match.score for match in related}
    lessons = newest_first(await shelf.for_ranking({match.id: match.note for match in related}))
    lessons.sort(key=lambda lesson: -scores[lesson.id] * (0.5 + _merit(lesson)))
    chosen: list[Lesson] = []
    for lesson in lessons:
        # Workers that learn nearly the same at the same moment each keep theirs.
        if len(chosen) < most and not any(words.say_the_same(lesson.text, c.text) for c in chosen):
            chosen.append(Lesson(id=lesson.id, text=lesson.text))
    return chosen


async def twin_of(shelf: Shelf, text: str) -> Match | None:
    """The stored lesson that says the same as a new one."""
    for match in await _matches(shelf, text, _CANDIDATES):
        if words.say_the_same(text, match.note.text, match.score if match.by_meaning else None):
            return match
    return None


def surplus(lessons: Iterable[StoredLesson], room: int) -> list[str]:
    """The ids to evict: the worst record first, and of equals the longest unused.

    The newest tenth stays, or a shelf full of proven lessons could never take a new one.
    """
    newest, protected = newest_first(lessons), max(1, room // 10)
    others = sorted(
        newest[protected:],
        key=lambda x: (_merit(x), max(x.learned, x.last_recalled or x.learned)),
        reverse=True,
    )
    return [lesson.id for lesson in others[room - protected :]]


def newest_first(lessons: Iterable[StoredLesson]) -> list[StoredLesson]:
    return sorted(lessons, key=lambda lesson: (lesson.learned, lesson.id), reverse=True)


def _merit(lesson: StoredLesson) -> float:
    """The chance that it helps, by Laplace's rule: one half for a lesson that is still untried."""
    return (lesson.helped + 1) / (lesson.helped + lesson.failed + 2)


async def _matches(shelf: Shelf, text: str, most: int) -> list[Match]:
    """The nearest lessons by meaning and, if the index has too few, the nearest others by words."""
    # A store counts vectors against the limit, and a lesson has up to four.
    nearest = await shelf.nearest(text, 2 * most)
    matches = [Match(id_, note, score, True) for id_, (note, score) in nearest.items()][:most]
    if len(matches) == most:
        return matches
    others = {id_: note for id_, note in (await shelf.notes()).items() if id_ not in nearest}
    texts = [[note.text, *note.tasks] for note in others.values()]
    scores = await dual.offload(words.relatedness, text, texts) if others else []
    by_words = [Match(*pair, s, False) for pair, s in zip(others.items(), scores, strict=True)]
    by_words.sort(key=lambda match: (match.score, match.note.learned), reverse=True)
    return matches + by_words[:most]
