"""Finding lessons by their words without reading them all.

SQLite's FTS5 and PostgreSQL's GIN hold each lesson's terms, as hashes that include its owner. So
the index holds no text, and a search reads no other owner's entries. It is derived from the table
`store`, and is made again from there if its own tables are dropped.
"""

import hashlib
import json
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from langgraph.store.base import PutOp

from reflexion_graph.memory import words

LESSONS = ("reflexion", "lessons")
"""The namespace of all lessons."""

_RECHECK_SECONDS = 60
"""How often to look for lessons that another program has written."""


class WordSearch(NamedTuple):
    """An operation that our own stores take beside LangGraph's. It gives lessons' keys."""

    namespace: tuple[str, ...]
    text: str
    limit: int


def terms_of(value: object) -> set[str]:
    """A stored lesson's terms. A damaged lesson has none."""
    fields = value if isinstance(value, dict) else {}
    tasks = fields.get("tasks")
    texts = [fields.get("text"), *(tasks if isinstance(tasks, list) else ())]
    return {term for text in texts if isinstance(text, str) for term in words.terms(text)}


def _hashed(prefix: str, terms: Iterable[str]) -> list[str]:
    keys = (f"{prefix} {term}".encode(errors="replace") for term in terms)
    return [f"w{hashlib.blake2b(key, digest_size=6).hexdigest()}" for key in keys]


class FullTextIndex(ABC):
    """One for each database. Its methods take an open connection."""

    def __init__(self) -> None:
        self._checked: dict[str, float] = {}

    def update(self, db: Any, ops: Sequence[object]) -> None:
        """Follow the writes that the store has just made."""
        changed = {
            (".".join(op.namespace), op.key): op.value
            for op in ops
            if isinstance(op, PutOp) and op.namespace[: len(LESSONS)] == LESSONS
        }
        for (prefix, key), value in changed.items():
            terms = None if value is None else " ".join(_hashed(prefix, terms_of(value)))
            self._put(db, prefix, key, terms)

    def is_due(self, op: object) -> bool:
        """Whether this is a search that first looks for lessons to index."""
        if not isinstance(op, WordSearch):
            return False
        return time.monotonic() >= self._checked.get(".".join(op.namespace), 0)

    def search(self, db: Any, search: WordSearch) -> list[str]:
        prefix = ".".join(search.namespace)
        if self.is_due(search):
            for key, value in self._stale(db, prefix):
                self._put(db, prefix, key, " ".join(_hashed(prefix, terms_of(value))))
            if len(self._checked) > 10_000:
                self._checked.clear()
            self._checked[prefix] = time.monotonic() + _RECHECK_SECONDS
        return self._search(db, _hashed(prefix, words.terms(search.text)), search.limit)

    @abstractmethod
    def _put(self, db: Any, prefix: str, key: str, terms: str | None) -> None:
        """`None` in place of the terms removes the lesson."""

    @abstractmethod
    def _stale(self, db: Any, prefix: str) -> list[tuple[str, object]]:
        """The keys and values of the lessons that were written since they were indexed."""

    @abstractmethod
    def _search(self, db: Any, terms: list[str], limit: int) -> list[str]: ...


class SqliteIndex(FullTextIndex):
    TABLES = (
        "CREATE TABLE IF NOT EXISTS reflexion_indexed "
        "(id INTEGER PRIMARY KEY, prefix TEXT, key TEXT, written TEXT, UNIQUE (prefix, key))",
        "CREATE VIRTUAL TABLE IF NOT EXISTS reflexion_words USING fts5(terms, detail=none)",
    )

    def _put(self, db: Any, prefix: str, key: str, terms: str | None) -> None:
        lesson = "FROM reflexion_indexed WHERE prefix = ? AND key = ?"
        db.execute(f"DELETE FROM reflexion_words WHERE rowid = (SELECT id {lesson})", (prefix, key))
        db.execute(f"DELETE {lesson}", (prefix, key))
        added = db.execute(
            "INSERT INTO reflexion_indexed (prefix, key, written) "
            "SELECT prefix, key, updated_at FROM store WHERE prefix = ? AND key = ?",
            (prefix, key),
        )
        if added.rowcount:
            insert = "INSERT INTO reflexion_words (rowid, terms) VALUES (?, ?)"
            db.execute(insert, (added.lastrowid, terms or ""))

    def _stale(self, db: Any, prefix: str) -> list[tuple[str, object]]:
        rows = db.execute(
            "SELECT key, value FROM store LEFT JOIN reflexion_indexed USING (prefix, key) "
            "WHERE prefix = ? AND written IS NOT updated_at",
            (prefix,),
        )
        return [(key, json.loads(value)) for key, value in rows]

    def _search(self, db: Any, terms: list[str], limit: int) -> list[str]:
        query = (
            "SELECT json_group_array(rowid) FROM (SELECT rowid FROM reflexion_words "
            f"WHERE reflexion_words MATCH ? ORDER BY rowid DESC LIMIT {words.MOST_POSTINGS})"
        )
        postings = (json.loads(db.execute(query, (term,)).fetchone()[0]) for term in terms)
        ids = json.dumps(words.likeliest(postings, limit))
        keys = "SELECT key FROM reflexion_indexed WHERE id IN (SELECT value FROM json_each(?))"
        return [key for (key,) in db.execute(keys, (ids,))]


class PostgresIndex(FullTextIndex):
    TABLES = (
        "CREATE TABLE IF NOT EXISTS reflexion_words (prefix text, key text, written timestamptz, "
        "terms tsvector, PRIMARY KEY (prefix, key), "
        "FOREIGN KEY (prefix, key) REFERENCES store (prefix, key) ON DELETE CASCADE)",
        "CREATE INDEX IF NOT EXISTS reflexion_words_idx ON reflexion_words USING gin (terms) "
        "WITH (fastupdate = off)",
    )

    def _put(self, db: Any, prefix: str, key: str, terms: str | None) -> None:
        if terms is not None:  # a deleted lesson's row has gone with it
            db.execute(
                "INSERT INTO reflexion_words SELECT prefix, key, updated_at, %s::tsvector "
                "FROM store WHERE prefix = %s AND key = %s FOR KEY SHARE "
                "ON CONFLICT (prefix, key) "
                "DO UPDATE SET written = excluded.written, terms = excluded.terms",
                (terms, prefix, key),
            )

    def _stale(self, db: Any, prefix: str) -> list[tuple[str, object]]:
        rows = db.execute(
            "SELECT key, value FROM store LEFT JOIN reflexion_words USING (prefix, key) "
            "WHERE prefix = %s AND written IS DISTINCT FROM updated_at",
            (prefix,),
        )
        return [(row["key"], row["value"]) for row in rows]

    def _search(self, db: Any, terms: list[str], limit: int) -> list[str]:
        with db.transaction():
            db.execute("SET LOCAL enable_seqscan = off")  # LIMIT would tempt the planner to scan
            rows = db.execute(
                "SELECT ARRAY(SELECT key FROM reflexion_words WHERE terms @@ term::tsquery "
                f"LIMIT {words.MOST_POSTINGS}) AS keys FROM unnest(%s::text[]) AS term",
                (terms,),
            ).fetchall()
        return words.likeliest((row["keys"] for row in rows), limit)


def scan(values: Mapping[str, object], text: str, limit: int) -> list[str]:
    """The same search where there is no index, over every lesson's stored value."""
    asked = set(words.terms(text))
    postings = defaultdict(list)
    for key, value in values.items():
        for term in asked & terms_of(value):
            postings[term].append(key)
    return words.likeliest((postings[term] for term in sorted(postings)), limit)
