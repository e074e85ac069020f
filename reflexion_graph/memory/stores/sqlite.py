"""Lessons in a SQLite file, which any number of processes may share."""

import math
import operator
import os
import sqlite3
from array import array
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from langgraph.store.base import IndexConfig, Op, PutOp, Result

from reflexion_graph.errors import InputError, os_errors_as_input
from reflexion_graph.memory.stores.operations import OwnedStore, empty_results

_BUSY_SECONDS = 20


class SqliteDatabase(OwnedStore):
    """Each batch opens its own connection, so threads and forks share nothing but the file."""

    def __init__(self, path: str, index: IndexConfig | None) -> None:
        if not path.strip() or path == ":memory:":
            raise InputError(
                f"Lessons need a file, not {path!r}. To keep them in memory, pass InMemoryStore()."
            )
        super().__init__(index)
        self.name = path
        self._is_set_up = False

    def __reduce__(self) -> tuple[Any, ...]:
        return SqliteDatabase, (str(self._path), self.index_config)

    @cached_property
    def _path(self) -> Path:
        return Path(self.name).expanduser().absolute()

    def _run(self, ops: list[Op], *, set_up: bool) -> list[Result]:
        from langgraph.store.sqlite import SqliteStore

        if not set_up and not os.path.exists(self._path):
            return empty_results(ops)
        writes = any(isinstance(op, PutOp) for op in ops)
        with closing(self._connect(set_up or writes)) as connection:
            columns = {row[1] for row in connection.execute("PRAGMA table_info(store)")}
            has_store = self._has_store(columns, set_up=set_up)
            if not set_up and not has_store:
                return empty_results(ops)
            store = SqliteStore(connection, index=self._index if set_up else None)
            if not set_up:
                store.is_setup = True  # otherwise the store would run its migrations
            elif has_store and self._is_set_up:
                store.setup()  # this writes nothing now, and loads sqlite-vec
            else:
                # LangGraph's migrations break if two processes run them, or one is killed midway.
                with _transaction(connection, "IMMEDIATE"):
                    store.setup()
                self._is_set_up = True
            with _transaction(connection, "IMMEDIATE" if writes else "DEFERRED"):
                if writes:  # an earlier release's index would keep traces of deleted lessons
                    connection.execute("DROP TABLE IF EXISTS reflexion_words")
                    connection.execute("DROP TABLE IF EXISTS reflexion_indexed")
                return store.batch(ops)

    def _connect(self, writes: bool) -> sqlite3.Connection:
        if writes:
            with os_errors_as_input("make the folder of", self.name):
                self._path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(
            f"{self._path.as_uri()}?{'mode=rwc' if writes else _reading_mode(self._path)}",
            uri=True,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            factory=_Connection,
        )
        connection.execute(f"PRAGMA query_only = {not writes}")
        connection.execute("PRAGMA foreign_keys = ON")  # deleting a lesson deletes its vectors
        connection.execute("PRAGMA secure_delete = ON")
        return connection


def _reading_mode(path: Path) -> str:
    """How to open a database so that reading leaves it, and its folder, as they were."""
    if os.path.exists(f"{path.resolve()}-wal"):
        return "mode=ro"  # a connection that may write would merge the log into the file
    # In WAL mode a reader makes lock files, and removes them again only if it may write.
    return "mode=rw" if os.access(path, os.W_OK) else "mode=ro&immutable=1"


@contextmanager
def _transaction(connection: sqlite3.Connection, kind: str) -> Iterator[None]:
    """One transaction, inside which SQLite ignores any other BEGIN or COMMIT.

    LangGraph's store commits even a batch that has failed midway. Here a failure commits nothing.
    """

    def authorize(action: int, *_: object) -> int:
        return sqlite3.SQLITE_IGNORE if action == sqlite3.SQLITE_TRANSACTION else sqlite3.SQLITE_OK

    connection.execute(f"BEGIN {kind}")
    with connection:
        connection.set_authorizer(authorize)
        try:
            yield
        finally:
            connection.set_authorizer(None)


class _Connection(sqlite3.Connection):
    """Many builds of Python cannot load sqlite-vec. This gives them the one function needed."""

    if not hasattr(sqlite3.Connection, "enable_load_extension"):

        def enable_load_extension(self, enable: bool, /) -> None:
            pass

        def load_extension(self, name: str, /) -> None:
            self.create_function("vec_distance_cosine", 2, _cosine_distance, deterministic=True)


def _cosine_distance(one: bytes, other: bytes) -> float:
    first, second = array("f", one), array("f", other)
    if len(first) != len(second):
        raise ValueError("the vectors differ in length")
    lengths = math.hypot(*first) * math.hypot(*second)
    return 1 - float(sum(map(operator.mul, first, second))) / lengths if lengths else 1.0
