"""A SQLite file, opened read-only in a worker process."""

import os
import re
from itertools import groupby
from pathlib import Path
from typing import Any

from reflexion_graph._util.worker import WorkerEnded, WorkerProcess
from reflexion_graph.errors import InputError, Outage
from reflexion_graph.evaluators.sql.database import (
    MAX_RESULT,
    Database,
    QueryFailed,
    QueryLimits,
    Rows,
    TableSchema,
)

_WORKER = str(Path(__file__).with_name("sqlite_worker.py"))
_QUERY_ERRORS = re.compile(r"SQLITE_(?:ERROR|MISMATCH|RANGE|CONSTRAINT)\w*")
_RESERVED = frozenset(
    "add all alter and as between case check collate commit constraint create default delete "  # noqa: SIM905
    "distinct drop else escape except exists foreign from group having in index insert intersect "
    "into is isnull join limit not nothing notnull null on or order primary references returning "
    "select set table then to transaction union unique update using values when where".split()
)

_idle: dict[int, list[WorkerProcess]] = {}
"""The workers that are free, by process id, since a fork must not use its parent's pipes."""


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
        return name if plain else super().quoted(name)

    def _fault(self, kind: str, message: str) -> Exception:
        if kind in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
            return InputError(f"Cannot read {self.name} as a SQLite database: {message}.")
        return Outage(f"Cannot read the database {self.name}: {message}.")

    def _ask(self, query: tuple[str, float, int, int] | None) -> tuple[str, Any]:
        idle = _idle.setdefault(os.getpid(), [])
        try:
            worker = idle.pop()
        except IndexError:
            worker = WorkerProcess("-I", "-S", _WORKER)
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
