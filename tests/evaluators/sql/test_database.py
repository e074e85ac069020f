import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from reflexion_graph import InputError, Outage
from reflexion_graph.evaluators import SQL
from reflexion_graph.evaluators.sql.database import QueryFailed, QueryLimits, SQLite


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM orders",
        "WITH x AS (SELECT 1) DELETE FROM orders RETURNING id",
        "WITH x AS (SELECT 1) INSERT INTO orders (id) VALUES (9)",
        "SELECT 1; DROP TABLE orders",
        "CREATE TEMP TABLE t AS SELECT 1",
        "ATTACH '{folder}/new.db' AS new",
        "VACUUM INTO '{folder}/copy.db'",
        "VACUUM",
        "PRAGMA journal_mode = WAL",
        "PRAGMA query_only = OFF",
        "SELECT * FROM pragma_optimize",
        "SELECT load_extension('{folder}/x')",
        "SELECT fts3_tokenizer('simple')",
    ],
)
def test_nothing_is_written_even_without_the_parser(sqlite, query):
    query, before = query.format(folder=sqlite.parent), sqlite.read_bytes()
    assert SQL(sqlite)("Any.", query).passed is False
    with pytest.raises(QueryFailed):
        SQLite(str(sqlite)).run(query, QueryLimits(5, 10, 100))
    assert list(sqlite.parent.iterdir()) == [sqlite] and sqlite.read_bytes() == before


def test_virtual_tables_views_and_broken_text_are_read(sqlite):
    with closing(sqlite3.connect(sqlite)) as connection:
        connection.executescript(
            "CREATE VIRTUAL TABLE notes USING fts5(body); INSERT INTO notes VALUES ('red fox');"
            "CREATE VIRTUAL TABLE boxes USING rtree(id, x, y); INSERT INTO boxes VALUES (1, 2, 3);"
            "CREATE VIEW broken AS SELECT * FROM gone"
        )
    query = (
        "SELECT body, x, value, CAST(x'ff' AS text), x'00' "
        "FROM notes, boxes, json_each('[7]') WHERE notes MATCH 'fox'"
    )
    assert SQL(sqlite)("Any.", query).data["rows"] == [["red fox", 2, 7, "\ufffd", "\\x00"]]


def test_one_slow_function_call_is_stopped_and_the_next_query_runs(sqlite):
    sql = SQL(sqlite, timeout=0.3)
    slow = "SELECT instr(hex(zeroblob(9000000)), hex(zeroblob(4000000)) || 'x')"
    assert sql("Any.", slow).status == "timeout"
    assert sql("Any.", "SELECT zeroblob(2000000000)").status == "too_large"
    assert sql("Any.", "SELECT 1").passed is None


@pytest.mark.parametrize("form", ["{}", "sqlite:///{}"])
def test_a_missing_file_is_refused_and_not_created(tmp_path, form):
    with pytest.raises(InputError, match="There is no SQLite file"):
        SQL(form.format(tmp_path / "typo.db"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("text", "cause"), [("a,b\n" * 99, "not a database"), ("", "no tables")])
def test_another_kind_of_file_is_refused(tmp_path, text, cause):
    (path := tmp_path / "shop.db").write_text(text)
    with pytest.raises(InputError, match=cause):
        SQL(path)("Any.", "SELECT 1")


def test_a_file_that_has_gone_is_an_outage(sqlite):
    sql = SQL(sqlite)
    sqlite.unlink()
    with pytest.raises(Outage):
        sql("Any.", "SELECT 1")
    assert not sqlite.exists()


def test_rows_that_are_still_in_the_write_ahead_log_are_seen(sqlite):
    with closing(sqlite3.connect(sqlite)) as writer:
        writer.executescript("PRAGMA journal_mode = WAL; DELETE FROM orders")
        assert SQL(sqlite, 0)("Any.", "SELECT count(*) FROM orders").passed


@pytest.mark.slow
def test_sqlite_needs_no_extra(sqlite):
    path = sqlite.rename(sqlite.with_name("shop.db"))
    script = (
        "import sys; sys.modules['sqlalchemy'] = None\n"
        "from reflexion_graph.evaluators import SQL\n"
        f"print(SQL('sqlite:///{path}', [1])('Any.', 'SELECT 1').passed)\n"
        "SQL('postgresql:///shop')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "True\n" and "reflexion-graph[sql]" in done.stderr
