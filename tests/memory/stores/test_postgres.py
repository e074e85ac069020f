import asyncio
import random
import sys
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from reflexion_graph import InputError, Outage
from reflexion_graph.memory import Lessons
from tests.support.lessons import DATES, MORE_DATES, ZONES, learner, teach, texts
from tests.support.parts import outputs

psycopg = pytest.importorskip("psycopg", reason="needs the 'postgres' extra")
stores = pytest.importorskip("langgraph.store.postgres", reason="needs the 'postgres' extra")


def shown(raised):
    return "".join(traceback.format_exception(raised.value))


@pytest.mark.slow
def test_a_restart_is_retried_and_a_stop_is_an_outage_that_loses_nothing(control, no_backoff):
    pauses = no_backoff
    lessons = Lessons(f"{control.url}&password=hunter2x", shared=True)
    graph = learner(lessons)
    graph.invoke({"task": DATES})
    control("restart")
    assert outputs(asyncio.run(graph.ainvoke({"task": MORE_DATES}))["result"]) == ["good"]
    assert len(pauses) == 1
    control.halt()
    with pytest.raises(Outage, match=r"PostgreSQL at .* after 6 tries") as raised:
        graph.invoke({"task": DATES})
    assert "hunter2x" not in shown(raised)
    assert sum(pauses[1:]) > 10
    control("restart")
    assert outputs(graph.invoke({"task": MORE_DATES})["result"]) == ["good"]
    assert [(lesson.text, lesson.helped) for lesson in lessons.list()] == [(ZONES, 2)]


@pytest.fixture
def role(server, postgres):
    """A role that may not make tables, and whose password is its name."""
    name = f"role_{uuid.uuid4().hex}"
    with psycopg.connect(postgres, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{name}'")
        admin.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        admin.execute(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {name}")
        yield name
        admin.execute(f"DROP OWNED BY {name}")
        admin.execute(f"DROP ROLE {name}")


def test_a_wrong_password_is_refused_at_once_and_not_shown(postgres, role):
    lessons = Lessons(f"{postgres}&user={role}&password=hunter%32x")
    with pytest.raises(InputError, match="password authentication failed") as raised:
        lessons.list()
    assert "hunter" not in shown(raised) + repr(lessons) + repr(lessons.find_store())


def test_a_role_needs_no_right_to_make_tables_that_exist(postgres, role):
    lessons = Lessons(f"{postgres}&user={role}&password={role}")
    with pytest.raises(InputError, match="permission denied"):
        lessons.recall(DATES)
    teach(Lessons(postgres))
    assert texts(lessons.recall(DATES)) == [ZONES]


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:hun@ter2@db/x",
        "postgresql://me:hun/ter2@db/x",
        "postgresql://me:hun%ter2@db/x",
        "postgres://me:hunter2@[db/x",
        "postgresql://me:hunter2/x",
        "host=db password=hun ter2",
    ],
)
def test_a_malformed_address_is_refused_without_being_shown(address):
    with pytest.raises(InputError, match="percent-encode") as raised:
        Lessons(address)
    assert "ter2" not in shown(raised)
    assert raised.value.__context__ is None


def test_without_the_extra_the_error_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ImportError, match=r"reflexion-graph\[postgres\]"):
        Lessons("postgresql://db/x")


def test_langgraphs_own_stores(postgres):
    with stores.PostgresStore.from_conn_string(postgres) as store:
        graph = learner(Lessons(shared=True), store=store)
        with pytest.raises(InputError, match=r"setup\(\)"):
            graph.invoke({"task": DATES})
        store.setup()
        graph.invoke({"task": DATES})

    async def main():
        async with stores.AsyncPostgresStore.from_conn_string(postgres) as store:
            return await learner(Lessons(shared=True), store=store).ainvoke({"task": MORE_DATES})

    assert outputs(asyncio.run(main())["result"]) == ["good"]


@pytest.mark.slow
def test_other_users_nearer_vectors_do_not_hide_a_lesson_in_the_index(postgres):
    def vector(text):
        noise = random.Random(text)
        return [1.0, 0.6 if "far" in text else 0.0, *(noise.gauss(0, 0.1) for _ in range(6))]

    # With sorting priced out, the plan is the one that a large table gets: a scan of the index.
    index = {"dims": 8, "embed": lambda texts: [vector(text) for text in texts]}
    lessons = Lessons(f"{postgres}&options=-cenable_sort%3Doff", index=index)
    for number in range(40):
        teach(lessons, f"near {number}", f"theirs {number}", user_id=f"user {number}")
    teach(lessons, "far task", "far lesson", user_id="ada")
    assert texts(lessons.recall("asked", user_id="ada")) == ["far lesson"]


def columns(address):
    with psycopg.connect(address) as db:
        query = "SELECT table_name, column_name FROM information_schema.columns"
        return sorted(db.execute(f"{query} WHERE table_schema = 'public'"))


@pytest.mark.parametrize("table", ["users", "store"])
def test_listing_and_deleting_add_nothing_to_another_programs_database(postgres, table):
    with psycopg.connect(postgres) as db:
        db.execute(f"CREATE TABLE {table} (id int)")
    lessons = Lessons(postgres, index={"dims": 2, "embed": list})
    assert (lessons.list(), lessons.clear()) == ([], 0)
    with pytest.raises(InputError, match="no lesson"):
        lessons.delete("abc")
    assert columns(postgres) == [(table, "id")]


def test_another_programs_table_named_store_is_not_migrated(postgres):
    with psycopg.connect(postgres) as db:
        db.execute("CREATE TABLE store (prefix text)")
    with pytest.raises(InputError, match="belongs to another program"):
        teach(Lessons(postgres))
    assert columns(postgres) == [("store", "prefix")]


def test_listing_works_in_a_read_only_session_and_adds_no_index(postgres):
    teach(Lessons(postgres))
    read_only = f"{postgres}&options=-cdefault_transaction_read_only%3Don"
    assert texts(Lessons(read_only, index={"dims": 2, "embed": list}).list()) == [ZONES]


@pytest.mark.slow
def test_a_read_waits_for_another_workers_set_up(postgres, monkeypatch):
    first, *rest = stores.PostgresStore.MIGRATIONS
    monkeypatch.setattr(stores.PostgresStore, "MIGRATIONS", [first, "SELECT pg_sleep(1)", *rest])
    with ThreadPoolExecutor() as threads:
        setting_up = threads.submit(Lessons(postgres).recall, DATES)
        while not setting_up.done() and ("store", "key") not in columns(postgres):
            pass
        teach(Lessons(postgres))
        assert setting_up.exception() is None
    assert texts(Lessons(postgres).list()) == [ZONES]


def test_the_full_text_table_of_an_earlier_release_does_no_harm(postgres):
    lessons = Lessons(postgres)
    teach(lessons)
    with psycopg.connect(postgres) as db:
        db.execute(
            "CREATE TABLE reflexion_words (prefix text, key text, written timestamptz, "
            "terms tsvector, PRIMARY KEY (prefix, key), "
            "FOREIGN KEY (prefix, key) REFERENCES store (prefix, key) ON DELETE CASCADE)"
        )
        db.execute("INSERT INTO reflexion_words SELECT prefix, key, updated_at, 'w1' FROM store")
    teach(lessons, MORE_DATES)
    assert (texts(lessons.recall(DATES)), lessons.clear()) == ([ZONES], 1)
    with psycopg.connect(postgres) as db:
        assert db.execute("SELECT * FROM reflexion_words").fetchall() == []
