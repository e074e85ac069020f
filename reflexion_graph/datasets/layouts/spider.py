"""Questions that a query answers: Spider's, and a user's own."""

import os
from functools import partial
from pathlib import Path

from reflexion_graph.datasets.layouts.own import ID_KEYS, unused_keys
from reflexion_graph.datasets.problem import Layout, Problem
from reflexion_graph.errors import InputError
from reflexion_graph.files.rows import DataRow
from reflexion_graph.types import Task

_PLACES = (
    "{0}.sqlite",
    "{0}/{0}.sqlite",
    "database/{0}/{0}.sqlite",
    "test_database/{0}/{0}.sqlite",
)
_PARSED = ("sql", "query_toks", "query_toks_no_value", "question_toks")
"""The columns that hold Spider's own parse of a row."""


def _read(row: DataRow, key: str) -> Problem:
    task_id = row.identity(*ID_KEYS)
    return Problem(
        task_id=task_id,
        task=Task(prompt=row.text("question"), task_id=task_id),
        database=str(_database(row, key)),
        query=row.text("query"),
    )


def _database(row: DataRow, key: str) -> Path:
    name = row.name(key)
    if "://" in name:
        raise InputError(f"{key!r} must name a SQLite file. A data set may not hold a URL.")
    places = [place.format(name) for place in _PLACES] if key == "db_id" else [name]
    for place in places:
        if os.path.isfile(row.folder / place):
            return (row.folder / place).resolve()
    raise InputError(f"Its database is not beside the file, as {' or '.join(places[:3:2])}.")


LAYOUTS = [
    Layout(
        name,
        (key, "question", "query"),
        partial(_read, key=key),
        unless=("prompt",),
        ignored=partial(unused_keys, used=(key, "question", "query", *ID_KEYS, *_PARSED)),
    )
    for name, key in (("a query", "database"), ("Spider", "db_id"))
]
