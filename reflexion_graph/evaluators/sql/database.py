"""What `SQL` needs of a database, and opening one from its path or URL.

A SQLite file is opened here, read-only and in a worker process. Servers need the `sql` extra.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from reflexion_graph._util.worker import WorkerEnded, WorkerProcess
from reflexion_graph.errors import InputError, Outage, missing_extra

MAX_RESULT = 64 << 20
"""The most bytes in one query's rows, roughly counted."""
GRACE_SECONDS = 30
"""A database that has not answered this long after a query's time limit is taken to be down."""

Status = Literal["refused", "error", "timeout", "too_many_rows", "too_large"]

_SQLITE_URL = re.compile(r"sqlite(?:\+\w+)?://(?:/(?:file:)?([^?]*))?(?:\?.*)?", re.IGNORECASE)
_KEYWORDS = re.compile(r"(?:password|pwd)\s*=|:[^/\\]*@", re.IGNORECASE)
_QUERY_ERRORS = re.compile(r"SQLITE_(?:ERROR|MISMATCH|RANGE|CONSTRAINT)\w*")
_RESERVED = frozenset(
    "add all alter and as between case check collate commit constraint create default delete "  # noqa: SIM905
    "distinct drop else escape except exists foreign from group having in index insert intersect "
    "into is isnull join limit not nothing notnull null on or order primary references returning "
    "select set table then to transaction union unique update using values when where".split()
)

_idle: dict[int, list[WorkerProcess]] = {}
"""The workers that are free, by process id, since a fork must not use its parent's pipes."""


class QueryFailed(Exception):
    """The fault is the query's, so it becomes a verdict."""

    def __init__(self, status: Status, cause: str) -> None:
        super().__init__(cause)
        self.status, self.cause = status, cause


@dataclass(frozen=True)
class QueryLimits:
    seconds: float
    rows: int
    cell: int
    """Characters of text, or bytes of a blob."""

    def timed_out(self) -> QueryFailed:
        return QueryFailed("timeout", f"{self.seconds:g} seconds")

    def too_large(self) -> QueryFailed:
        cause = f"one value may have {self.cell:,} characters, and all rows {MAX_RESULT >> 20} MiB"
        return QueryFailed("too_large", cause)

    def collect(self, rows: Iterable[Sequence[Any]]) -> list[tuple[Any, ...]]:
        """Read the rows, and raise `QueryFailed` as soon as they exceed a limit."""
        kept: list[tuple[Any, ...]] = []
        total = 0
        for row in rows:
            if len(kept) == self.rows:
                raise QueryFailed("too_many_rows", f"{self.rows:,}")
            sizes = [len(each if isinstance(each, str | bytes) else str(each)) for each in row]
            total += sum(sizes) + 8 * len(row)
            if max(sizes, default=0) > self.cell or total > MAX_RESULT:
                raise self.too_large()
            kept.append(tuple(row))
        return kept


class Rows(NamedTuple):
    columns: list[str]
    rows: list[tuple[Any, ...]]


@dataclass(frozen=True)
class TableSchema:
    """A table or a view."""

    name: str
    columns: dict[str, str]
    """Each column's type, by its name."""
    primary_key: list[str]
    foreign_keys: list[tuple[list[str], str, list[str]]]
    """Each one's columns, the table that they refer to, and the columns there."""
    schema: str | None = None
    """`None` for the default schema."""

    @property
    def full_name(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name

    def definition(self, quoted: Callable[[str], str]) -> str:
        def listed(names: list[str]) -> str:
            return f"({', '.join(map(quoted, names))})" if names else ""

        parts = [f"{quoted(name)} {type_}".strip() for name, type_ in self.columns.items()]
        parts += [f"PRIMARY KEY {listed(self.primary_key)}"] if self.primary_key else []
        for own, table, targets in self.foreign_keys:
            parts.append(f"FOREIGN KEY {listed(own)} REFERENCES {quoted(table)}{listed(targets)}")
        name = ".".join(quoted(part) for part in (self.schema, self.name) if part)
        return f"CREATE TABLE {name} ({', '.join(parts)});"


class Database(ABC):
    """Its methods block. They raise `Outage` if it is down, and `InputError` if it is unusable."""

    name: str
    """Its name in messages, which has no password."""
    title: str
    """The product's name, for the actor."""
    dialect: str
    """sqlglot's name for its dialect."""

    @abstractmethod
    def tables(self) -> list[TableSchema]: ...

    @abstractmethod
    def run(self, query: str, limits: QueryLimits) -> Rows:
        """The rows of one untrusted statement, or `QueryFailed`."""

    @abstractmethod
    def quoted(self, name: str) -> str:
        """A name as a query has to spell it."""


class SQLite(Database):
    title, dialect = "SQLite", "sqlite"

    def __init__(self, path: str) -> None:
        self._path = Path(os.path.abspath(os.path.expanduser(path)))
        self.name = str(self._path)
        if not os.path.isfile(self._path):
            raise InputError(f"There is no SQLite file {path}.")

    def tables(self) -> list[TableSchema]:
        kind, answer = self._ask(None)
        if kind != "OK":
            raise self._fault(kind, answer)
        return [_table(*each) for each in answer]

    def run(self, query: str, limits: QueryLimits) -> Rows:
        kind, answer = self._ask((query, float(limits.seconds), limits.rows, MAX_RESULT))
        if kind == "OK":
            return Rows(answer[0], limits.collect(answer[1]))
        if kind == "TIMEOUT":
            raise limits.timed_out()
        if kind == "SQLITE_TOOBIG":
            raise limits.too_large()
        if kind in ("SQLITE_AUTH", "SQLITE_READONLY") or answer.startswith("not authorized"):
            raise QueryFailed("refused", answer)
        if _QUERY_ERRORS.fullmatch(kind):
            raise QueryFailed("error", answer)
        raise self._fault(kind, answer)

    def quoted(self, name: str) -> str:
        plain = name.isidentifier() and name.lower() not in _RESERVED
        return name if plain else '"' + name.replace('"', '""') + '"'

    def _fault(self, kind: str, message: str) -> Exception:
        if kind in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
            return InputError(f"Cannot read {self.name} as a SQLite database: {message}.")
        return Outage(f"Cannot read the database {self.name}: {message}.")

    def _ask(self, query: tuple[str, float, int, int] | None) -> tuple[str, Any]:
        idle = _idle.setdefault(os.getpid(), [])
        try:
            worker = idle.pop()
        except IndexError:
            worker = WorkerProcess("-I", "-S", Path(__file__).with_name("sqlite_worker.py"))
        try:
            answer: tuple[str, Any] = worker.ask((f"{self._path.as_uri()}?mode=ro", query))
        except WorkerEnded as ended:
            return "TIMEOUT" if ended.timed_out else "LOST", f"its process ended ({ended})"
        idle.append(worker)
        return answer


def _table(name: str, columns: list[Any], keys: list[Any]) -> TableSchema:
    foreign_keys = []
    for (_, table), group in groupby(keys, key=lambda key: key[:2]):
        parts = list(group)
        targets = [part[3] for part in parts if part[3]]
        foreign_keys.append(([part[2] for part in parts], table, targets))
    primary_key = [column for column, _, place in sorted(columns, key=lambda c: c[2]) if place]
    types = {column: type_ for column, type_, _ in columns}
    return TableSchema(name, types, primary_key, foreign_keys)


def open_database(database: Any) -> Database:
    """No error message quotes an address that may hold a password."""
    if hasattr(database, "render_as_string"):  # SQLAlchemy's URL
        database = database.render_as_string(hide_password=False)
    if not isinstance(database, str | os.PathLike):
        kind = type(database).__name__
        raise InputError(f"SQL opens its own connections. Give it a path or a URL, not a {kind}.")
    address = os.fspath(database)
    if sqlite := _SQLITE_URL.fullmatch(address.strip()):
        path = sqlite[1] or ""
        address = path if os.path.exists(path) else unquote(path)
    elif "://" in address:
        return _server(re.sub(r"^postgres(?=[+:])", "postgresql", address.strip()))
    if address in ("", ":memory:"):
        raise InputError("SQL needs a database's path or URL. Save one in memory to a file first.")
    if _KEYWORDS.search(address) and not os.path.exists(address):
        raise InputError("Write the database as a URL: DIALECT://USER:PASSWORD@HOST:PORT/NAME.")
    return SQLite(address)


def _server(address: str) -> Database:
    needed = ["sqlalchemy", "psycopg"] if address.startswith("postgresql") else ["sqlalchemy"]
    if not all(map(find_spec, needed)):
        raise missing_extra("sql", "A database other than SQLite")
    from reflexion_graph.evaluators.sql.server import MySQL, ServerDatabase, parse_url

    url = parse_url(address)
    if url.get_backend_name() == "postgresql":
        from reflexion_graph.evaluators.sql.postgres import Postgres

        return Postgres(url)
    return MySQL(url) if url.get_backend_name() in ("mysql", "mariadb") else ServerDatabase(url)
