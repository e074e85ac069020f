"""How lessons and their counts are stored.

    ("reflexion", "lessons", *OWNER)           a lesson, under a hash of its text
    ("reflexion", "counts", *OWNER, LESSON)    one item for each run that recalled it

OWNER is a hash of a user's id, or "threads" and a hash of a thread's id. A hash is a valid label in
any store, and cannot match another owner's through a prefix, a wildcard or letter case.

A store has no transactions, so two workers that raised one counter would lose a count. That is why
each run writes an item of its own, under the run's id, and the counts are their sum.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any, Literal, TypeVar

from langgraph.store.base import BaseStore, GetOp, Item, PutOp, SearchOp
from pydantic import AwareDatetime, Field, ValidationError

from reflexion_graph._util.records import Record
from reflexion_graph.errors import InputError, invalid
from reflexion_graph.memory.stores.operations import execute
from reflexion_graph.memory.words import fingerprint
from reflexion_graph.types import check_format

FORMAT = 2
_LESSONS = ("reflexion", "lessons")
_COUNTS = ("reflexion", "counts")
_ALL = 1_000_000
"""Everything is read at once, because pages would shift while other workers write."""
_RANKING_RUNS = 100
"""Ranking reads at most this many counts of a lesson, however often it has been recalled."""

_RETIRED_AT = 5
"""A lesson retires after this many failed runs. Each run that it helped allows as many more."""

Owner = tuple[str, ...]
R = TypeVar("R", bound=Record)


class Lock(Record):
    """A shared lesson that only a task with certain words can read. See `privacy`."""

    of: str
    """The hash of the lesson."""
    needs: list[str]
    """The hash of each word."""
    data: str
    """The lesson, scrambled with the words, in hexadecimal."""


class LessonRecord(Record):
    """A lesson as it is stored."""

    format: Literal[1, 2] = 2
    text: str
    tasks: list[str] = Field(min_length=1)
    """The latest prompts that taught it. The shared set keeps only their outlines."""
    learned: AwareDatetime
    fingerprints: list[str] = Field(default_factory=list)
    """The lesson's fingerprint, and then each prompt's. Format 1 stored none."""
    lock: Lock | None = None
    """If this is set, it holds the lesson, and `text` is only an outline."""

    @property
    def words(self) -> list[str]:
        return self.fingerprints or [fingerprint(text) for text in (self.text, *self.tasks)]

    def says(self, text: str) -> bool:
        """Whether the lesson is exactly this text. Even a comma or a capital can reverse a rule."""
        return self.lock.of == digest(text) if self.lock else self.text == text


class Count(Record):
    """One run that recalled a lesson."""

    format: Literal[1] = 1
    at: datetime
    total: bool = False
    """Earlier releases wrote totals, each of which stands for every run up to its `at`."""
    recalled: int = 1
    helped: int = 0
    failed: int = 0


class StoredLesson(Record):
    """A lesson, with its counts."""

    id: str
    text: str
    tasks: list[str]
    """The latest tasks that taught it."""
    learned: datetime
    """When it was last taught."""
    last_recalled: datetime | None = None
    recalled: int = 0
    helped: int = 0
    """Runs that recalled it, and whose first draft passed."""
    failed: int = 0
    """Runs that recalled it, and whose first draft was checked and did not pass."""
    retired: bool = False
    """It has failed too often, so it is no longer recalled."""
    locked: bool = False
    """Only tasks with certain words recall it. They get it whole, though `text` has gaps."""


def digest(text: str, length: int = 16) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:length]


def user_key(user_id: str) -> Owner:
    return (digest(f"user {user_id}", 32),)


def thread_key(thread_id: str) -> Owner:
    return (*ALL_THREADS, digest(thread_id, 32))


SHARED: Owner = (digest("", 32),)
ALL_THREADS: Owner = ("threads",)
"""The prefix of every thread's key. It is used only for listing and deleting."""
NO_THREAD = thread_key("")
"""Conversations with neither a user nor a thread write here. No run reads from it."""
NOBODY: Owner = ("nobody",)
"""Conversations with neither a user nor a thread read from here. It is always empty."""


class LessonSet:
    """The lessons of one owner, which is a user, a thread or the shared set."""

    def __init__(self, store: BaseStore, owner: Owner) -> None:
        self._store = store
        self._ttl = (store.ttl_config or {}).get("default_ttl")
        self.namespace = (*_LESSONS, *owner)
        self.shared = owner == SHARED

    async def records(self) -> dict[str, LessonRecord]:
        return {item.key: _read(LessonRecord, item) for item in await self._search(self.namespace)}

    async def ids(self) -> list[str]:
        """The lessons are not parsed, so that a damaged one can be deleted."""
        return [item.key for item in await self._search(self.namespace)]

    async def nearest(self, text: str, limit: int) -> dict[str, tuple[LessonRecord, float]]:
        """The lessons nearest in meaning, with their scores. Empty if the store has no index."""
        items = await self._search(self.namespace, query=text, limit=limit)
        return {i.key: (_read(LessonRecord, i), i.score) for i in items if i.score is not None}

    async def put(self, id_: str, record: LessonRecord) -> None:
        paths = {task: f"tasks[{n}]" for n, task in enumerate(record.tasks)} | {record.text: "text"}
        # `InMemoryStore` fails if one write embeds the same text twice.
        fields = ["text", "tasks[*]"] if len(paths) > len(record.tasks) else list(paths.values())
        await execute(self._store, [PutOp(self.namespace, id_, record.dump(), fields, self._ttl)])

    async def for_ranking(self, records: dict[str, LessonRecord]) -> list[StoredLesson]:
        """These lessons, each with the counts of at most `_RANKING_RUNS` runs."""
        searches = [_count_search(self.namespace, id_, _RANKING_RUNS) for id_ in records]
        found = zip(records.items(), await execute(self._store, searches), strict=True)
        return [_with_counts(id_, record, counts) for (id_, record), counts in found]

    async def lessons(self) -> list[StoredLesson]:
        """Every lesson, with all of its counts."""
        counts: defaultdict[tuple[str, ...], list[Item]] = defaultdict(list)
        for item in await self._search(_counts(self.namespace)):
            counts[tuple(item.namespace)].append(item)
        return [
            _with_counts(i.key, _read(LessonRecord, i), counts[_counts(i.namespace, i.key)])
            for i in await self._search(self.namespace)
        ]

    async def count(self, ids: Sequence[str], run_id: str, count: Count) -> None:
        """Record a run for each of these lessons that still exists."""
        items = await execute(self._store, [GetOp(self.namespace, id_) for id_ in ids])
        places = [_counts(self.namespace, item.key) for item in items if item]
        writes = [PutOp(place, run_id, count.dump(), False, self._ttl) for place in places]
        await execute(self._store, writes)

    async def delete(self, ids: Collection[str]) -> None:
        items = [item for item in await self._search(self.namespace) if item.key in ids]
        await self._remove(items)
        counts = await execute(self._store, [_count_search(i.namespace, i.key) for i in items])
        await self._remove(count for found in counts for count in found)

    async def clear(self) -> int:
        items = await self._search(self.namespace)
        await self._remove([*items, *await self._search(_counts(self.namespace))])
        return len(items)

    async def reindex(self) -> int:
        """Write each lesson again, so that the store embeds it."""
        written = 0
        for listed in await self._search(self.namespace):
            # Read it again, so as not to bring back one that was deleted meanwhile.
            get = GetOp(listed.namespace, listed.key, refresh_ttl=False)
            [item] = await execute(self._store, [get])
            if item:
                owner = tuple(item.namespace[len(_LESSONS) :])
                await LessonSet(self._store, owner).put(item.key, _read(LessonRecord, item))
                written += 1
        return written

    async def _search(self, namespace: tuple[str, ...], **terms: Any) -> list[Any]:
        search = SearchOp(namespace, **{"limit": _ALL, **terms}, refresh_ttl=False)
        return list((await execute(self._store, [search]))[0])

    async def _remove(self, items: Iterable[Item]) -> None:
        ops = [PutOp(item.namespace, item.key, None) for item in items]
        for start in range(0, len(ops), 500):  # a SQL statement takes a limited number of values
            await execute(self._store, ops[start : start + 500])


def _counts(lessons: tuple[str, ...], *id_: str) -> tuple[str, ...]:
    """The namespace of the counts that go with a namespace of lessons, or with one lesson in it."""
    return (*_COUNTS, *lessons[len(_LESSONS) :], *id_)


def _count_search(lessons: tuple[str, ...], id_: str, limit: int = _ALL) -> SearchOp:
    return SearchOp(_counts(lessons, id_), limit=limit, refresh_ttl=False)


def _with_counts(id_: str, record: LessonRecord, items: Iterable[Item]) -> StoredLesson:
    counts = [_read(Count, item) for item in items]
    if total := max((c for c in counts if c.total), key=lambda c: c.at, default=None):
        counts = [total, *(c for c in counts if c.at > total.at)]
    helped, failed = sum(count.helped for count in counts), sum(count.failed for count in counts)
    return StoredLesson(
        retired=failed >= _RETIRED_AT * (helped + 1),
        id=id_,
        text=record.text,
        tasks=record.tasks,
        learned=record.learned,
        last_recalled=max((count.at for count in counts), default=None),
        recalled=sum(count.recalled for count in counts),
        helped=helped,
        failed=failed,
        locked=record.lock is not None,
    )


def _read(kind: type[R], item: Item) -> R:
    what = f"stored lesson {item.key if kind is LessonRecord else item.namespace[-1]}"
    check_format(what, item.value.get("format"), FORMAT)
    try:
        return kind.model_validate(item.value)
    except ValidationError as error:
        raise InputError(f"{invalid(what, error)} Delete it.") from None
