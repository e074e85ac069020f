"""How lessons and their counts are stored.

    ("reflexion", "lessons", *OWNER)           a lesson, under a hash of its wording
    ("reflexion", "counts", *OWNER, LESSON)    one item for each run that recalled it

OWNER is a hash of a user's id, or "threads" and a hash of a thread's id. A hash is a valid label in
any store, and no prefix, wildcard or folding of case can make it match another.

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

from reflexion_graph import dual
from reflexion_graph.errors import InputError, invalid
from reflexion_graph.memory.fulltext import LESSONS, WordSearch, scan
from reflexion_graph.memory.stores import Database, execute
from reflexion_graph.records import Record
from reflexion_graph.types import check_format

FORMAT = 1
_COUNTS = ("reflexion", "counts")
_ALL = 1_000_000
"""One read gives one consistent view. Pages would shift under other workers' writes."""
_RANKING_RUNS = 100
"""Ranking reads at most this many counts of a lesson, however often it has been recalled."""

_RETIRED_AT = 5
"""A lesson retires after this many failed runs, and as many more for each run that it helped."""

Owner = tuple[str, ...]
R = TypeVar("R", bound=Record)


class LessonRecord(Record):
    """A lesson as it is stored."""

    format: Literal[1] = 1
    text: str
    tasks: list[str] = Field(min_length=1)
    learned: AwareDatetime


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
    """It has not helped since it was last taught, so it is no longer recalled."""


def digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:length]


def user_key(user_id: str) -> Owner:
    return (digest(f"user {user_id}", 32),)


def thread_key(thread_id: str) -> Owner:
    return (*ALL_THREADS, digest(thread_id, 32))


SHARED: Owner = (digest("", 32),)
ALL_THREADS: Owner = ("threads",)
"""A prefix, only for listing and deleting."""
NO_THREAD = thread_key("")
"""Where conversations with neither a user nor a thread write. No run reads from here."""
NOBODY: Owner = ("nobody",)
"""Where those read. Nothing is written here."""


class LessonSet:
    """The lessons of one owner: a user, a thread, or all who share."""

    def __init__(self, store: BaseStore, owner: Owner) -> None:
        self._store = store
        self._ttl = (store.ttl_config or {}).get("default_ttl")
        self.namespace = (*LESSONS, *owner)
        self.shared = owner == SHARED

    async def records(self) -> dict[str, LessonRecord]:
        return {item.key: _read(LessonRecord, item) for item in await self._search(self.namespace)}

    async def ids(self) -> list[str]:
        """This parses no lesson, so that a damaged one can be deleted."""
        return [item.key for item in await self._search(self.namespace)]

    async def holds_more_than(self, number: int) -> bool:
        return bool(await self._search(self.namespace, limit=1, offset=number))

    async def nearest(self, text: str, limit: int) -> dict[str, tuple[LessonRecord, float]]:
        """The lessons nearest in meaning, with their scores. Empty if the store has no index."""
        if isinstance(self._store, Database) and not self._store.index_config:
            return {}
        items = await self._search(self.namespace, query=text, limit=limit)
        return {i.key: (_read(LessonRecord, i), i.score) for i in items if i.score is not None}

    async def with_words(self, text: str, limit: int) -> dict[str, LessonRecord]:
        """The lessons that share the most rare words with a text."""
        if isinstance(self._store, Database):
            [ids] = await execute(self._store, [WordSearch(self.namespace, text, limit)])
            if ids is not None:
                gets = [GetOp(self.namespace, id_, refresh_ttl=False) for id_ in ids]
                found = await execute(self._store, gets)
                return {item.key: _read(LessonRecord, item) for item in found if item}
        items = {item.key: item for item in await self._search(self.namespace)}
        values = {id_: item.value for id_, item in items.items()}
        ids = await dual.offload(scan, values, text, limit) if len(items) > limit else items
        return {id_: _read(LessonRecord, items[id_]) for id_ in ids}

    async def record(self, id_: str) -> LessonRecord | None:
        item = await self._get(self.namespace, id_)
        return _read(LessonRecord, item) if item else None

    async def put(self, id_: str, record: LessonRecord) -> None:
        await self._put(self.namespace, id_, record)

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
            _with_counts(
                item.key, _read(LessonRecord, item), counts[_counts(item.namespace, item.key)]
            )
            for item in await self._search(self.namespace)
        ]

    async def count(self, ids: Sequence[str], run_id: str, count: Count) -> None:
        """Record a run for each of these lessons that still exists."""
        items = await execute(self._store, [GetOp(self.namespace, id_) for id_ in ids])
        places = [_counts(self.namespace, item.key) for item in items if item]
        await execute(
            self._store, [PutOp(p, run_id, count.dump(), False, self._ttl) for p in places]
        )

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
            if item := await self._get(listed.namespace, listed.key):
                await self._put(item.namespace, item.key, _read(LessonRecord, item))
                written += 1
        return written

    async def _get(self, namespace: tuple[str, ...], id_: str) -> Any:
        return (await execute(self._store, [GetOp(namespace, id_, refresh_ttl=False)]))[0]

    async def _put(self, namespace: tuple[str, ...], id_: str, record: LessonRecord) -> None:
        # `InMemoryStore` fails if one write embeds the same text twice.
        fields = ["tasks[*]"] if record.text in record.tasks else ["text", "tasks[*]"]
        await execute(self._store, [PutOp(namespace, id_, record.dump(), fields, self._ttl)])

    async def _search(self, namespace: tuple[str, ...], **terms: Any) -> list[Any]:
        search = SearchOp(namespace, **{"limit": _ALL, **terms}, refresh_ttl=False)
        return list((await execute(self._store, [search]))[0])

    async def _remove(self, items: Iterable[Item]) -> None:
        ops = [PutOp(item.namespace, item.key, None) for item in items]
        for start in range(0, len(ops), 500):  # a SQL statement takes a limited number of values
            await execute(self._store, ops[start : start + 500])


def _counts(lessons: tuple[str, ...], *id_: str) -> tuple[str, ...]:
    """The namespace of the counts that go with a namespace of lessons, or with one lesson in it."""
    return (*_COUNTS, *lessons[len(LESSONS) :], *id_)


def _count_search(lessons: tuple[str, ...], id_: str, limit: int = _ALL) -> SearchOp:
    return SearchOp(_counts(lessons, id_), limit=limit, refresh_ttl=False)


def _with_counts(id_: str, record: LessonRecord, items: Iterable[Item]) -> StoredLesson:
    counts = [_read(Count, item) for item in items]
    if total := max((c for c in counts if c.total), key=lambda c: c.at, default=None):
        counts = [total, *(c for c in counts if c.at > total.at)]
    since = [count for count in counts if count.at > record.learned]
    helped, failed = sum(count.helped for count in since), sum(count.failed for count in since)
    return StoredLesson(
        retired=failed >= _RETIRED_AT * (helped + 1),
        id=id_,
        text=record.text,
        tasks=record.tasks,
        learned=record.learned,
        last_recalled=max((count.at for count in counts), default=None),
        recalled=sum(count.recalled for count in counts),
        helped=sum(count.helped for count in counts),
        failed=sum(count.failed for count in counts),
    )


def _read(kind: type[R], item: Item) -> R:
    what = f"stored lesson {item.key if kind is LessonRecord else item.namespace[-1]}"
    check_format(what, item.value.get("format"), FORMAT)
    try:
        return kind.model_validate(item.value)
    except ValidationError as error:
        raise InputError(f"{invalid(what, error)} Delete it.") from None
