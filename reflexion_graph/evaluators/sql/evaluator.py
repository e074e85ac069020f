"""The evaluator of queries."""

import math
import os
from bisect import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from pydantic import JsonValue

from reflexion_graph._util.text import fenced, paragraphs, shorten
from reflexion_graph.components.base import Evaluator
from reflexion_graph.components.calling import adapt
from reflexion_graph.dual import offload
from reflexion_graph.errors import InputError, check_count, unknown_name
from reflexion_graph.evaluators.sql import hints
from reflexion_graph.evaluators.sql.comparison import Grid, as_json, fingerprint, same_rows
from reflexion_graph.evaluators.sql.database import QueryFailed, QueryLimits, Rows, open_database
from reflexion_graph.evaluators.sql.statements import find_query, is_ordered, one_query
from reflexion_graph.prompts import render
from reflexion_graph.types import Draft, Task, Verdict

Expected = str | Iterable[Any] | Callable[[Task], Any] | None

_MAX_SCHEMA = 200_000
_MAX_SECONDS = 86_400
_SHOWN_ROWS = 5
_KEPT_CHARACTERS = 2_000


class _Key(NamedTuple):
    rows: Grid
    ordered: bool


class SQL(Evaluator):
    """Runs the query in a reply on a database, which it cannot change, and compares its rows.

    Args:
        database: The path of a SQLite file, or a SQLAlchemy URL.
        expected: A query, its rows, or a function of the task that returns either. No verdict
            shows it. With none, a query that runs has `passed=None`, and a fingerprint for `vote`.
        ordered: Whether the order of the rows counts. By default it does if `expected` is a query
            that ends in ORDER BY.
        tables: The tables that the actor is told of. By default, all.
        timeout: The seconds that one query may take.
        max_rows: The most rows that it may return.
        max_cell: The most characters, or bytes, in one value of the result.
    """

    thread_safe = True

    def __init__(
        self,
        database: str | os.PathLike[str],
        expected: Expected = None,
        *,
        ordered: bool | None = None,
        tables: Sequence[str] | None = None,
        timeout: float = 10,
        max_rows: int = 100_000,
        max_cell: int = 1_000_000,
    ) -> None:
        check_count("max_rows", max_rows)
        check_count("max_cell", max_cell)
        if not isinstance(timeout, int | float) or not 0.001 <= timeout <= _MAX_SECONDS:
            raise InputError(f"timeout must be from 0.001 to {_MAX_SECONDS:,}, not {timeout!r}.")
        self._database = open_database(database)
        self._limits = QueryLimits(timeout, max_rows, max_cell)
        self._ordered = ordered
        self._tables = [tables] if isinstance(tables, str) else tables
        self._look_up = adapt("expected rows", expected, ("task",)) if callable(expected) else None
        self._expected = None if callable(expected) else _query_or_rows(expected)
        self._schema_key = f"schema of {self._database.name}"
        if callable(expected):  # the user's function may hold a connection of its own
            self.thread_safe = False

    async def prepare(self, task: Task) -> Task:
        schema = await offload(self._schema)
        await self._key(task)
        return task.replace(prepared={**task.prepared, self._schema_key: schema})

    def guidance(self, task: Task) -> str:
        schema = task.prepared.get(self._schema_key) or self._schema()
        return render("sql_guidance", dialect=self._database.title, schema=fenced(str(schema)))

    def extract(self, task: Task, draft: Draft) -> Draft:
        if not isinstance(draft.output, str):
            return draft
        query = find_query(draft.output, cut_off=draft.cut_off)
        if query == draft.output or not (query or draft.cut_off):
            return draft
        return draft.replace(output=query, reply=draft.reply or draft.output)

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        extracted = isinstance(draft.output, str) and draft.reply is not None
        query = draft.text if extracted else find_query(draft.output, cut_off=draft.cut_off)
        if not query.strip():
            feedback = render("sql_no_query")
            return Verdict(passed=False, basis="checks", status="no_query", feedback=feedback)
        return await offload(self._judge, query, await self._key(task))

    def _run(self, query: str) -> Rows:
        return self._database.run(one_query(query, self._database.dialect), self._limits)

    def _judge(self, query: str, key: _Key | None) -> Verdict:
        try:
            found = self._run(query)
        except QueryFailed as failure:
            lines = [render(f"sql_{failure.status}", cause=shorten(failure.cause, 600))]
            if failure.status == "error":
                lines += hints.about_error(failure.cause, query, self._database)
            feedback = shorten("\n".join(lines), 4000)
            return Verdict(passed=False, basis="checks", status=failure.status, feedback=feedback)
        rows: list[JsonValue] = [as_json(row) for row in found.rows]
        ran = Verdict(
            passed=None,
            basis="nothing",
            fingerprint=fingerprint(found.rows, ordered=bool(self._ordered)),
            data={"columns": list(found.columns), "rows": rows},
        )
        if key and same_rows(found.rows, key.rows, ordered=key.ordered):
            return ran.replace(passed=True, score=1.0, basis="checks", status="passed")
        nothing = len(rows) <= 1 and not any(cell for row in found.rows for cell in row)
        notes = hints.about_rows(query, self._database, self._limits, probe=bool(key) or nothing)
        shape = render("sql_rows", count=len(rows), columns=shorten(", ".join(found.columns), 300))
        advice = "\n".join(note.text for note in notes)
        if key:  # no row is shown, since a query that is nearly right returns much of the key
            feedback = paragraphs(f"{shape} {render('sql_wrong')}", advice)
            wrong = ran.replace(passed=False, score=0.0, basis="checks", status="wrong_rows")
            # Only the first rows are kept, since each verdict is stored in checkpoints and results.
            kept = bisect(list(accumulate(len(str(row)) for row in rows)), _KEPT_CHARACTERS)
            sample = {**ran.data, "rows": rows[:kept], "row_count": len(rows)}
            return wrong.replace(feedback=feedback, data=sample)
        shown = "\n".join(shorten(str(row), 300) for row in rows[:_SHOWN_ROWS])
        ran = ran.replace(feedback=paragraphs(f"{shape}\n{shown}", advice))
        if any(note.likely_mistake for note in notes):
            return ran.replace(score=0.0, status="doubtful")  # a score below 1 causes a retry
        return ran.replace(support=1.0, status="ran")  # support ranks it above a doubtful one

    async def _key(self, task: Task) -> _Key | None:
        """The expected rows. They are read each time, so that no checkpoint has to hold them."""
        expected = _query_or_rows(await self._look_up(task)) if self._look_up else self._expected
        if not isinstance(expected, str):
            return None if expected is None else _Key(expected, bool(self._ordered))
        try:
            rows = (await offload(self._run, expected)).rows
        except QueryFailed as failure:
            cause = render(f"sql_{failure.status}", cause=failure.cause)
            raise InputError(f"The expected query does not run. {cause}") from None
        sorts = self._ordered is None and is_ordered(expected, self._database.dialect)
        return _Key(rows, self._ordered or sorts)

    def _schema(self) -> str:
        tables = self._database.tables()
        if not tables:
            raise InputError(f"The database {self._database.name} has no tables.")
        if self._tables is not None:
            by_name = {table.full_name.lower(): table for table in tables}
            if unknown := [name for name in self._tables if name.lower() not in by_name]:
                raise unknown_name("table", unknown[0], by_name)
            tables = [by_name[name.lower()] for name in self._tables]
        schema = "\n".join(table.definition(self._database.quoted) for table in tables)
        if len(schema) > _MAX_SCHEMA:
            raise InputError(
                f"The schema has {len(schema):,} characters; the limit is {_MAX_SCHEMA:,}. "
                "Name the tables that the actor needs: SQL(..., tables=[...])."
            )
        return schema


def _query_or_rows(expected: Any) -> str | Grid | None:
    """A query as it is, or else the rows of a data frame, an iterable or a single value.

    Each row may be a sequence, a mapping or a single value.
    """
    if isinstance(expected, str) and not expected.strip():
        raise InputError("The expected query is empty.")
    if expected is None or isinstance(expected, str):
        return expected
    if hasattr(expected, "itertuples"):
        expected = expected.itertuples(index=False)
    elif isinstance(expected, Mapping) or not isinstance(expected, Iterable):
        expected = [expected]
    rows = list(expected)
    if all(isinstance(row, Mapping) for row in rows):
        if any(row.keys() != rows[0].keys() for row in rows):
            raise InputError("The expected rows do not all have the same keys.")
        rows = [[row[key] for key in rows[0]] for row in rows]
    rows = [_row(row) for row in rows]
    if len({len(row) for row in rows}) > 1:
        raise InputError("The expected rows do not all have the same number of values.")
    return rows


def _row(row: Any) -> list[Any]:
    if isinstance(row, Mapping):
        row = row.values()
    cells = row if isinstance(row, Iterable) and not isinstance(row, str | bytes) else [row]
    # pandas writes NULL as NaN.
    return [None if isinstance(cell, float) and math.isnan(cell) else cell for cell in cells]
