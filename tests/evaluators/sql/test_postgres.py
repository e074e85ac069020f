import tempfile
import traceback
import uuid
from pathlib import Path
from threading import Thread

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from reflexion_graph import InputError, Outage, create_reflexion
from reflexion_graph.evaluators import SQL
from reflexion_graph.evaluators.sql.database import QueryFailed, QueryLimits, open_database

pytestmark = pytest.mark.slow
pytest.importorskip("sqlalchemy", reason="needs the 'sql' extra")

REFUSED_BY_THE_SERVER = [
    "DELETE FROM orders",
    "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone",
    "SELECT * INTO copied FROM orders",
    "SELECT 1; COMMIT; DROP TABLE orders",
    "SELECT 1) AS q; COMMIT; DROP TABLE orders; SELECT * FROM (SELECT 1",
    "SELECT * FROM orders FOR UPDATE",
    "COPY orders TO '{folder}/copy'",
    "COPY orders TO PROGRAM 'cat > {folder}/copy'",
    "SELECT nextval('counter')",
    "SELECT wipe()",
    "SELECT * FROM dumped",
    "SELECT pg_read_file('PG_VERSION')",
    "SELECT pg_ls_dir('.')",
    "SELECT lo_export(1, '{folder}/copy')",
    "SELECT pg_create_physical_replication_slot('slot')",
]
REFUSED_BY_THE_CATALOG = [
    "SELECT set_config('role', 'none', true)",
    "SELECT pg_catalog.\"set_config\" /* */ ('statement_timeout', '0', true)",
    "SELECT E'\\'', set_config('role', 'none', true), ''",
    "SELECT U&\"set\\005fconfig\"('role', 'none', true)",
    "SELECT query_to_xml('SELECT 1', true, true, '')",
    "SELECT pg_logical_emit_message(false, 'a', 'b')",
    "SELECT n.pg_advisory_lock FROM generate_series(1::bigint, 1) n",
    "SELECT pg_terminate_backend(pg_backend_pid())",
    "SELECT rolpassword FROM pg_authid",
]


@pytest.fixture
def folder():
    """One that the server could write in."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o777)
        yield Path(name)


@pytest.mark.parametrize("catalog", [True, False])
def test_a_superuser_cannot_write_or_use_files(admin, folder, monkeypatch, catalog):
    admin.execute(
        "CREATE SEQUENCE counter;"
        "CREATE FUNCTION wipe() RETURNS int AS 'DELETE FROM orders; SELECT 1' LANGUAGE sql;"
        f"CREATE FUNCTION dump() RETURNS int AS $$ BEGIN COPY orders TO '{folder}/copy'; RETURN 1;"
        "END $$ LANGUAGE plpgsql; CREATE VIEW dumped AS SELECT dump()"
    )
    if not catalog:
        monkeypatch.setattr("reflexion_graph.evaluators.sql.postgres._refuse_effects", lambda *_: 0)
    database = open_database(admin.url)
    for query in REFUSED_BY_THE_SERVER + REFUSED_BY_THE_CATALOG * catalog:
        with pytest.raises(QueryFailed) as failure:
            database.run(query.format(folder=folder), QueryLimits(5, 10, 1000))
        assert failure.value.status == "refused" or query.startswith(("DELETE", "COPY", "SELECT 1"))
    state = "SELECT count(*), to_regclass('copied'), nextval('counter') FROM orders"
    assert admin.execute(state).fetchone() == (3, None, 1)
    assert not list(folder.iterdir())


def test_other_schemas_types_and_harmless_functions_work(admin):
    admin.execute(
        "CREATE SCHEMA hr; CREATE TYPE mood AS ENUM ('glad', 'sad');"
        'CREATE TABLE hr."Staff" (mood mood, tags text[], more jsonb);'
        """INSERT INTO hr."Staff" VALUES ('glad', '{a}', '{"b": 1}');"""
        "CREATE FUNCTION tags() RETURNS int AS 'SELECT 1' LANGUAGE sql"
    )
    sql = SQL(admin.url.replace("postgresql:", "postgres:"))
    query = """SELECT s.tags, more, 'nextval(' FROM hr."Staff" s ORDER BY random()"""
    assert sql("Any.", query).data["rows"] == [[["a"], {"b": 1}, "nextval("]]
    briefs = []
    create_reflexion(lambda brief: briefs.append(brief) or query, sql).invoke({"task": "Any."})
    assert """TABLE hr."Staff" (mood ENUM('glad', 'sad'), tags TEXT[]""" in briefs[0].guidance


def test_a_huge_value_or_result_is_stopped(admin):
    sql = SQL(admin.url, max_rows=100)
    assert sql("Any.", "SELECT repeat('x', 20000000)").status == "too_large"
    assert sql("Any.", "SELECT generate_series(1, 1000000000)").status == "too_many_rows"


def test_waiting_for_a_lock_is_an_outage(admin):
    with admin.transaction(), pytest.raises(Outage, match="lock timeout"):
        admin.execute("LOCK orders")
        open_database(admin.url).run("SELECT * FROM orders", QueryLimits(0.2, 10, 10))


def test_a_connection_that_is_lost_during_a_query_is_an_outage(admin):
    def end_it():
        end = (
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE datname = current_database() AND wait_event = 'PgSleep'"
        )
        while not admin.execute(end).fetchall():
            pass

    (thread := Thread(target=end_it, daemon=True)).start()
    with pytest.raises(Outage):
        SQL(admin.url, timeout=60)("Any.", "SELECT pg_sleep(50)")
    thread.join()


def test_a_password_reaches_no_checkpoint_or_message(admin):
    role, saver = f"role_{uuid.uuid4().hex}", InMemorySaver()
    admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'hunter@22'")
    try:
        url = admin.url.replace("://postgres@", f"://{role}:hunter%4022@")
        replies = iter(["SELECT * FROM orders", "SELECT 1"])
        sql = SQL(url)
        graph = create_reflexion(
            lambda b: next(replies), sql, strategy="self-debug", checkpointer=saver
        )
        result = graph.invoke({"task": "Any."}, {"configurable": {"thread_id": "1"}})["result"]
        assert "permission denied" in result["attempts"][0]["verdict"]["feedback"]
        assert "hunter" not in repr([list(saver.list(None)), sql, vars(sql)])
        with pytest.raises(InputError, match="authentication failed") as error:
            SQL(url.replace("22@", "23@"))("Any.", "SELECT 1")
        assert "hunter" not in "".join(traceback.format_exception(error.value))
    finally:
        admin.execute(f"DROP ROLE {role}")


@pytest.mark.parametrize(
    ("url", "kind"),
    [
        ("postgresql://me:{secret}@/shop?host={folder}", Outage),
        ("postgresql+psycopg2://me@/shop?host={folder}&password={secret}", Outage),
        ("postgresql://me:a@{secret}@/shop?host={folder}", InputError),
        ("postgresql://me:{secret}/shop?host={folder}", InputError),
        ("nosuchdb://me:{secret}@/shop", InputError),
        ("host={folder} password={secret}", InputError),
    ],
)
def test_a_server_that_is_down_or_a_bad_url_is_no_verdict(tmp_path, url, kind):
    secret = uuid.uuid4().hex
    with pytest.raises(kind) as error:
        SQL(url.format(folder=tmp_path, secret=secret))("Any.", "SELECT 1")
    assert secret not in "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("timestamptz '-infinity'", "-infinity"),
        ("date '0044-03-15 BC'", "0044-03-15 BC"),
        ("timestamp '10000-01-01'", "10000-01-01 00:00:00"),
        ("time '24:00'", "24:00:00"),
        ("ARRAY[date '2024-01-01', 'infinity']", ["2024-01-01", "infinity"]),
        ("daterange('2024-01-01', 'infinity')", "[2024-01-01, infinity)"),
        ("interval '14 months'", "1 year 2 mons"),
        ("interval '36 hours'", "1 day, 12:00:00"),
        ("timestamp '2024-01-01 09:30'", "2024-01-01 09:30:00"),
    ],
)
def test_every_date_and_interval_is_read(admin, value, shown):
    admin.execute(f"ALTER DATABASE {admin.info.dbname} SET IntervalStyle = iso_8601")
    assert SQL(admin.url)("Any.", f"SELECT {value}").data["rows"] == [[shown]]


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [("1 month", "30 days", False), ("1 year", "12 months", True), ("1 day", "24 hours", True)],
)
def test_a_month_is_no_number_of_days(admin, one, other, same):
    check = SQL(admin.url, f"SELECT interval '{one}'")
    assert check("Any.", f"SELECT interval '{other}'").passed is same
