"""What `SQL` needs of a database, and the limits on a query."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

MAX_RESULT = 64 << 20
"""The most bytes in one query's rows, roughly counted."""
GRACE_SECONDS = 30
"""A database that has not answered this long after a query's time limit is taken to be down."""

Status = Literal["refused", "error", "timeout", "too_many_rows", "too_large"]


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

    def quoted(self, name: str) -> str:
        """A name as a query has to spell it."""
        return '"' + name.replace('"', '""') + '"'
