"""One user's lessons, as items of a store.

    ("reflexion", "lessons", USER)          a lesson, under a hash of its wording
    ("reflexion", "counts", USER, LESSON)   the runs that recalled it (see `tally`)

USER is a hash of the user's id. It has one length and only the digits 0 to f, so it is a valid
label in any store, and no prefix, wildcard or folding of case can make it match another.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, TypeVar

from langgraph.store.base import BaseStore, GetOp, Item, PutOp, SearchOp
from pydantic import AwareDatetime, Field, ValidationError

from reflexion_graph.errors import InputError, invalid
from reflexion_graph.memory.stores import execute
from reflexion_graph.memory.tally import Count, foldable, summed
from reflexion_graph.records import Record

FORMAT = 1
ROOT = "reflexion"
_ALL = 1_000_000
"""One read is one consistent view. Pages would shift under other workers' writes."""

_THREADS = "threads"

Owner = tuple[str, ...]
R = TypeVar("R", bound=Record)


class Note(Record):
    """A lesson as it is stored."""

    format: Literal[1] = 1
    text: str
    tasks: list[str] = Field(min_length=1)
    learned: AwareDatetime


class StoredLesson(Record):
    """A lesson, and how it has fared."""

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


def digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:length]


def user_key(user_id: str) -> Owner:
    return (digest(f"user {user_id}", 32),)


def thread_key(thread_id: str) -> Owner:
    return (_THREADS, digest(thread_id, 32))


SHARED: Owner = (digest("", 32),)
UNCLAIMED: Owner = (_THREADS, digest("", 32))
"""The lessons of runs with neither a user nor a thread. They are listed, and never recalled."""
NOBODY: Owner = ("nobody",)
"""What those runs read. Nothing is written here."""


async def thread_owners(store: BaseStore) -> list[Owner]:
    """Every thread that has lessons, and `UNCLAIMED` if it has some."""
    search = SearchOp((ROOT, "lessons", _THREADS), limit=_ALL, refresh_ttl=False)
    (items,) = await execute(store, [search])
    return list(dict.fromkeys(tuple(item.namespace[2:]) for item in items))


class Shelf:
    def __init__(self, store: BaseStore, owner: Owner) -> None:
        self._store = store
        self.namespace = (ROOT, "lessons", *owner)
        self._counts = (ROOT, "counts", *owner)

    async def notes(self) -> dict[str, Note]:
        return {item.key: _read(Note, item) for item in await self._search(self.namespace)}

    async def ids(self) -> list[str]:
        """Needs no lesson to be readable, so that a damaged one can be deleted."""
        return [item.key for item in await self._search(self.namespace)]

    async def holds_more_than(self, number: int) -> bool:
        return bool(await self._search(self.namespace, limit=1, offset=number))

    async def nearest(self, text: str, limit: int) -> dict[str, tuple[Note, float]]:
        """The lessons nearest in meaning. A store with no index gives no scores, and so none."""
        items = await self._search(self.namespace, query=text, limit=limit)
        return {i.key: (_read(Note, i), i.score) for i in items if i.score is not None}

    async def note(self, id_: str) -> Note | None:
        (item,) = await execute(self._store, [GetOp(self.namespace, id_, refresh_ttl=False)])
        return _read(Note, item) if item else None

    async def put(self, id_: str, note: Note) -> None:
        await execute(self._store, [_put_note(self._store, self.namespace, id_, note)])

    async def with_counts(self, notes: dict[str, Note]) -> list[StoredLesson]:
        """For a few lessons; `lessons` reads all of them at less cost."""
        found = await execute(self._store, [self._counts_of(id_) for id_ in notes])
        return _joined(notes, (item for items in found for item in items))

    async def lessons(self) -> list[StoredLesson]:
        return _joined(await self.notes(), await self._search(self._counts))

    async def count(self, ids: Sequence[str], run_id: str, count: Count) -> None:
        """Record a run for each of these lessons that still exists."""
        items = await execute(self._store, [GetOp(self.namespace, id_) for id_ in ids])
        ids = [item.key for item in items if item]
        await execute(self._store, [self._put_count(id_, run_id, count) for id_ in ids])
        found = await execute(self._store, [self._counts_of(id_) for id_ in ids])
        for id_, items in zip(ids, found, strict=True):
            old = foldable({item.key: _read(Count, item) for item in items}, datetime.now(UTC))
            if total := summed(old):
                key = f"total {total.at.isoformat()}"
                await execute(self._store, [self._put_count(id_, key, total)])
                await self._remove(item for item in items if item.key in old)

    async def delete(self, ids: Iterable[str]) -> None:
        """Delete lessons, then every count that has no lesson, also those of an earlier crash."""
        await self._write([PutOp(self.namespace, id_, None) for id_ in ids])
        counts = await self._search(self._counts)  # first, so that a new lesson's are not orphans
        left = set(await self.ids())
        await self._remove(item for item in counts if item.namespace[-1] not in left)

    def _counts_of(self, id_: str) -> SearchOp:
        return SearchOp((*self._counts, id_), limit=_ALL, refresh_ttl=False)

    def _put_count(self, id_: str, key: str, count: Count) -> PutOp:
        return PutOp((*self._counts, id_), key, count.dump(), False, _lifetime(self._store))

    async def _search(self, namespace: tuple[str, ...], **terms: Any) -> list[Any]:
        search = SearchOp(namespace, **{"limit": _ALL, **terms}, refresh_ttl=False)
        (items,) = await execute(self._store, [search])
        return list(items)

    async def _remove(self, items: Iterable[Item]) -> None:
        await self._write([PutOp(item.namespace, item.key, None) for item in items])

    async def _write(self, ops: Sequence[PutOp]) -> None:
        for start in range(0, len(ops), 500):  # a statement takes only so many values
            await execute(self._store, ops[start : start + 500])


async def reindex(store: BaseStore) -> int:
    """Write every user's lessons again, so that the store embeds them."""
    (items,) = await execute(store, [SearchOp((ROOT, "lessons"), limit=_ALL, refresh_ttl=False)])
    written = 0
    for listed in items:  # each is read again, so as not to bring back one deleted meanwhile
        (item,) = await execute(store, [GetOp(listed.namespace, listed.key, refresh_ttl=False)])
        if item:
            await execute(store, [_put_note(store, item.namespace, item.key, _read(Note, item))])
            written += 1
    return written


def _put_note(store: BaseStore, namespace: tuple[str, ...], id_: str, note: Note) -> PutOp:
    # `InMemoryStore` fails if one write embeds the same text twice.
    fields = ["tasks[*]"] if note.text in note.tasks else ["text", "tasks[*]"]
    return PutOp(namespace, id_, note.dump(), fields, _lifetime(store))


def _lifetime(store: BaseStore) -> float | None:
    return (store.ttl_config or {}).get("default_ttl")


def _joined(notes: dict[str, Note], items: Iterable[Item]) -> list[StoredLesson]:
    counts: defaultdict[str, dict[str, Count]] = defaultdict(dict)
    for item in items:
        counts[item.namespace[-1]][item.key] = _read(Count, item)
    lessons = []
    for id_, note in notes.items():
        fields = note.model_dump(exclude={"format"})
        if total := summed(counts[id_]):
            fields |= total.model_dump(include={"recalled", "helped", "failed"})
            fields["last_recalled"] = total.at
        lessons.append(StoredLesson(id=id_, **fields))
    return lessons


def _read(kind: type[R], item: Item) -> R:
    id_ = item.key if kind is Note else item.namespace[-1]
    found = item.value.get("format")
    if isinstance(found, int) and found > FORMAT:
        raise InputError(
            f"The stored lesson {id_} has format {found}, and this release reads up to {FORMAT}. "
            "Upgrade reflexion-graph."
        )
    try:
        return kind.model_validate(item.value)
    except ValidationError as error:
        raise InputError(f"{invalid(f'stored lesson {id_}', error)} Delete it.") from None
