"""Hints for a query that failed or found nothing. They never depend on the expected rows."""

import dataclasses
import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from sqlglot import exp

from reflexion_graph.evaluators.sql.database import Database, QueryFailed, QueryLimits, TableSchema
from reflexion_graph.evaluators.sql.statements import parsed
from reflexion_graph.prompts import render

_NO_COLUMN = re.compile(
    r"no such column: (.+)|^column (.+?) does not exist|Unknown column '(.+?)'"
    r"|ambiguous column name: (.+)|column reference (.+) is ambiguous"
)
_NO_TABLE = re.compile(r"no such table: (.+)|relation (.+) does not exist|Table '(.+?)' doesn't")
_SHOWN = 5
_MAX_FILTERS = 6
_CANDIDATES = 2000
_PROBE_SECONDS = 2
_NEAR = 0.8
"""If a stored value is this similar to the value in a filter, it was probably the one meant."""


class Hint(NamedTuple):
    text: str
    likely_mistake: bool


def about_error(message: str, query: str, database: Database) -> list[str]:
    """Where a missing column really is, or which table was meant."""
    if name := _name_in(_NO_TABLE, message):
        names = [table.full_name for table in database.tables()]
        return [render("sql_table_missing", table=name, tables=", ".join(_nearest(name, names)))]
    if not (name := _name_in(_NO_COLUMN, message)):
        return []
    tables = database.tables()
    homes = [table.full_name for table in tables if _column_of(table, name)]
    if homes:
        lines = [render("sql_column_home", column=name, tables=", ".join(homes[:20]))]
    else:
        lines = [render("sql_column_missing", column=name), *_similar_columns(name, tables)]
    for table in [table for table in tables if table.name.lower() in query.lower()][:_SHOWN]:
        columns = ", ".join(map(database.quoted, islice(table.columns, 60)))
        lines.append(render("sql_table_columns", table=table.full_name, columns=columns))
    return lines


def about_rows(query: str, database: Database, limits: QueryLimits, *, probe: bool) -> list[Hint]:
    """Hints for a query that ran. With `probe`, each filter on a text is also run alone."""
    misquoted = database.dialect == "sqlite" and '"' in query
    if not (probe or misquoted) or not (tree := parsed(query, database.dialect)):
        return []
    tables = database.tables()
    hints = list(_quoted_texts(tree, tables)) if misquoted else []
    seconds = min(limits.seconds, _PROBE_SECONDS)
    quick = dataclasses.replace(limits, seconds=seconds, rows=_CANDIDATES, cell=1000)
    for table, column, test in islice(_filters(tree, tables), _MAX_FILTERS if probe else 0):
        with suppress(QueryFailed):  # a table that is too big to search gets no hint
            hints += _unmatched(database, quick, table, column, test)
    return list(dict.fromkeys(hints))


def _name_in(pattern: re.Pattern[str], message: str) -> str:
    found = pattern.search(message)
    return found[found.lastindex or 0].rpartition(".")[2].strip("\"'` ") if found else ""


def _likeness(one: str, other: str) -> float:
    one, other = one.strip().casefold(), other.strip().casefold()
    return difflib.SequenceMatcher(None, one[:100], other[:100]).ratio()


def _nearest(text: str, others: Iterable[str]) -> list[str]:
    return sorted(others, key=lambda other: -_likeness(text, other))[:_SHOWN]


def _similar_columns(name: str, tables: list[TableSchema]) -> list[str]:
    homes = {column: table.full_name for table in tables for column in table.columns}
    near = [f"{homes[c]}.{c}" for c in _nearest(name, homes) if _likeness(name, c) >= 0.6]
    return [render("sql_column_near", columns=", ".join(near))] if near else []


def _column_of(table: TableSchema, name: str) -> str | None:
    return next((column for column in table.columns if column.lower() == name.lower()), None)


def _quoted_texts(tree: exp.Expr, tables: list[TableSchema]) -> Iterator[Hint]:
    """Hints for quoted names that are not columns, which SQLite reads as text.

    On the right of a comparison that is probably intended, so it gets no hint. Each such name is
    replaced with a literal in `tree`, so that `_filters` finds it.
    """
    known = {column.lower() for table in tables for column in table.columns} | {"rowid"}
    known |= {alias.alias.lower() for alias in tree.find_all(exp.Alias)}
    known |= {
        each.name.lower() for alias in tree.find_all(exp.TableAlias) for each in alias.columns
    }
    for column in list(tree.find_all(exp.Column)):
        if column.table or not column.this.args.get("quoted") or column.name.lower() in known:
            continue
        is_value = isinstance(column.parent, exp.Predicate) and column.arg_key != "this"
        if not is_value and (similar := _similar_columns(column.name, tables)):
            yield Hint(" ".join([render("sql_quoted_text", name=column.name), *similar]), True)
        column.replace(exp.Literal.string(column.name))


def _filters(
    tree: exp.Expr, tables: list[TableSchema]
) -> Iterator[tuple[TableSchema, str, exp.Binary]]:
    """Each `=` or LIKE between a text and a column that only one of the query's tables has."""
    by_name = {table.full_name.lower(): table for table in tables}
    sources = {
        source.alias_or_name.lower(): table
        for source in tree.find_all(exp.Table)
        if (table := by_name.get(f"{source.db}.{source.name}".lstrip(".").lower()))
    }
    for node in tree.find_all(exp.EQ, exp.Like, exp.ILike):
        if isinstance(column := node.left, exp.Column) and node.right.is_string:
            homes = [
                (table, name)
                for alias, table in sources.items()
                if column.table.lower() in ("", alias) and (name := _column_of(table, column.name))
            ]
            if len(homes) == 1:
                stored = exp.column(homes[0][1], quoted=True)
                yield *homes[0], type(node)(this=stored, expression=node.right.copy())


def _unmatched(
    database: Database, limits: QueryLimits, table: TableSchema, column: str, test: exp.Binary
) -> list[Hint]:
    def run(select: exp.Select) -> list[tuple[object, ...]]:
        source = exp.table_(table.name, table.schema, quoted=True)
        return database.run(select.from_(source).sql(database.dialect), limits).rows

    if run(exp.select("1").where(test).limit(1)):
        return []
    wanted = test.right.name.strip("% ")
    stored = run(exp.select(test.left).distinct().where(test.left.is_(exp.null()).not_()))
    if not (values := _nearest(wanted, [str(value)[:100] for (value,) in stored])):
        return []
    operator = "=" if isinstance(test, exp.EQ) else test.key.upper()
    condition = f"{table.full_name}.{column} {operator} {test.right.name[:100]!r}"
    line = render("sql_no_match", condition=condition, values=", ".join(map(repr, values)))
    # Dates and codes look alike without being misspellings, so the digits must be equal.
    same_digits = re.findall(r"\d", wanted) == re.findall(r"\d", values[0])
    return [Hint(line, same_digits and _likeness(wanted, values[0]) >= _NEAR)]
