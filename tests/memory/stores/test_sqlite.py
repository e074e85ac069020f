import os
import shutil
import sqlite3
from array import array
from contextlib import closing
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.sqlite import SqliteStore

from reflexion_graph import InputError, Outage
from reflexion_graph.memory import Lessons
from tests.support.lessons import DATES, HAIKU, MORE_DATES, ZONES, learner, teach, texts
from tests.support.parts import THREAD

SAMPLES = Path(__file__).parents[1]


def flat(dims):
    return {"dims": dims, "embed": lambda texts: [[1.0] * dims for _ in texts]}


def test_a_file_of_another_kind_is_refused_and_left_alone(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("Not a database. " * 20)
    for path in (notes, tmp_path, notes / "l.db"):
        with pytest.raises(InputError, match=tmp_path.name):
            teach(Lessons(path))
    assert notes.read_text() == "Not a database. " * 20


def test_a_file_that_stays_locked_is_an_outage(tmp_path, monkeypatch, no_backoff):
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path, **kw: connect(path, **kw | {"timeout": 0}))
    lessons = Lessons(tmp_path / "l.db")
    teach(lessons)
    with closing(sqlite3.connect(tmp_path / "l.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(Outage, match="locked"):
            teach(lessons)
    assert texts(lessons.recall(DATES)) == [ZONES]


LONG = "\u4ff3\u53e5" * 700
"""A lesson that needs more than a page of the file."""


def fill_disk(connection):
    """The file cannot grow, for which SQLite gives the error of a full disk."""
    connection.execute("PRAGMA max_page_count = 1")


# With an index the lesson's text still fits, and its vectors do not.
@pytest.mark.parametrize(("index", "text"), [(None, LONG), (flat(4096), "Count.")], ids=[0, 1])
def test_a_full_disk_is_an_outage_that_saves_no_half_lesson(
    tmp_path, monkeypatch, no_backoff, index, text
):
    lessons = Lessons(tmp_path / "l.db", index=index)
    teach(lessons)
    connect = sqlite3.connect

    def connect_to_a_full_disk(*args, **options):
        connection = connect(*args, **options)
        fill_disk(connection)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_to_a_full_disk)
    graph = learner(lessons, text, checkpointer=InMemorySaver())
    with pytest.raises(Outage, match="disk is full") as raised:
        graph.invoke({"task": HAIKU}, THREAD)
    assert raised.value.result["passed"]
    assert texts(Lessons(tmp_path / "l.db").list()) == [ZONES]

    monkeypatch.setattr(sqlite3, "connect", connect)
    assert graph.invoke(None, THREAD)["result"]["passed"]
    assert len(lessons.list()) == 2


def test_a_full_disk_under_langgraphs_own_store_is_named(tmp_path, no_backoff):
    with SqliteStore.from_conn_string(str(tmp_path / "l.db")) as store:
        store.setup()
        fill_disk(store.conn)
        with pytest.raises(Outage, match="disk is full"):
            teach(Lessons(store), HAIKU, LONG)


def test_a_deleted_lesson_leaves_neither_text_nor_vectors(tmp_path):
    teach(Lessons(tmp_path / "l.db", index=flat(8)))
    traces = [ZONES.encode(), array("f", [1.0] * 8).tobytes()]
    assert all(trace in (tmp_path / "l.db").read_bytes() for trace in traces)
    Lessons(tmp_path / "l.db").clear()
    assert not any(trace in (tmp_path / "l.db").read_bytes() for trace in traces)


def test_another_embedding_model_needs_a_reindex(tmp_path):
    teach(Lessons(tmp_path / "l.db", index=flat(2)))
    lessons = Lessons(tmp_path / "l.db", index=flat(3))
    with pytest.raises(InputError, match=r"another size.*reindex"):
        lessons.recall(DATES)
    lessons.reindex()
    assert texts(lessons.recall("Anything.")) == [ZONES]


def files(folder):
    """SQLite keeps its readers' locks in the -shm file, so only that file's name counts."""
    return {f.name: f.name.endswith("-shm") or f.read_bytes() for f in folder.iterdir()}


def test_listing_a_missing_file_makes_nothing(tmp_path):
    lessons = Lessons(tmp_path / "new" / "l.db")
    assert (lessons.list(), lessons.clear(), files(tmp_path)) == ([], 0, {})


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.parametrize("table", ["users", "store"])
@pytest.mark.parametrize("writable", [True, False])
def test_listing_and_clearing_leave_another_programs_database_as_it_was(
    tmp_path, monkeypatch, journal, table, writable
):
    path = tmp_path / "app #1?%20.db"
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE {table} (id)")
    if not writable:
        path.chmod(0o444)
        monkeypatch.setattr(os, "access", lambda *args: False)  # root may write to any file
    before, lessons = files(tmp_path), Lessons(path, index=flat(2))
    assert (lessons.list(), lessons.clear(), files(tmp_path)) == ([], 0, before)


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_listing_leaves_a_file_of_lessons_as_it_was(tmp_path, journal):
    with closing(sqlite3.connect(tmp_path / "l.db")) as db:
        db.execute(f"PRAGMA journal_mode = {journal}")
    teach(Lessons(tmp_path / "l.db"))
    before = files(tmp_path)
    assert texts(Lessons(tmp_path / "l.db", index=flat(2)).list()) == [ZONES]
    assert files(tmp_path) == before


def test_listing_reads_the_log_of_a_crashed_writer_and_leaves_it_there(tmp_path):
    live, crashed = tmp_path / "live", tmp_path / "crashed"
    live.mkdir()
    with closing(sqlite3.connect(live / "l.db")) as db:
        db.executescript("PRAGMA journal_mode = wal; CREATE TABLE users (id)")
        teach(Lessons(live / "l.db"))
        shutil.copytree(live, crashed)
    before = files(crashed)
    assert ZONES.encode() in before["l.db-wal"]
    assert (texts(Lessons(crashed / "l.db").list()), files(crashed)) == ([ZONES], before)


def test_another_programs_table_named_store_is_not_migrated(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        db.execute("CREATE TABLE store (prefix, city)")
    before = files(tmp_path)
    with pytest.raises(InputError, match="belongs to another program"):
        teach(Lessons(tmp_path / "shop.db"))
    assert files(tmp_path) == before


def test_a_set_up_that_stops_midway_leaves_no_table(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(InputError, match="syntax error"):
        patch.setattr(SqliteStore, "MIGRATIONS", [*SqliteStore.MIGRATIONS, "STOP"])
        teach(Lessons(tmp_path / "l.db"))
    assert files(tmp_path) == {"l.db": b""}


def test_lessons_that_format_1_stored_with_no_user_are_listed_and_can_be_shared(tmp_path, run):
    path = tmp_path / "l.db"
    with closing(sqlite3.connect(path)) as db:
        db.executescript((SAMPLES / "format-1.sql").read_text())
    assert [(x.text, x.helped) for x in Lessons(path).list()] == [(ZONES, 1)]
    assert texts(Lessons(path).recall(MORE_DATES)) == [ZONES]
    assert run(learner(Lessons(path), "Other."), MORE_DATES, THREAD)["lessons"] == []
    assert texts(run(learner(Lessons(path, shared=True)), MORE_DATES)["lessons"]) == [ZONES]


def test_a_file_with_the_full_text_index_of_an_earlier_release_opens_and_loses_it(tmp_path):
    path = tmp_path / "l.db"
    with closing(sqlite3.connect(path)) as db:
        db.executescript((SAMPLES / "format-1-indexed.sql").read_text())
    before, lessons = files(tmp_path), Lessons(path)
    assert [lesson.helped for lesson in lessons.list()] == [0, 1]
    assert files(tmp_path) == before
    assert texts(lessons.recall(MORE_DATES)) == [ZONES]
    assert texts(lessons.recall(HAIKU, user_id="ada")) == ["Count the syllables."]
    assert lessons.recall("Write a refill reminder for Tom.") == []  # that lesson names Maria
    assert lessons.clear(user_id="ada") == 1
    assert b"reflexion_words" not in path.read_bytes()
    teach(lessons, "Sort meetings by their start.")
    assert [(x.text, x.helped) for x in lessons.list()[:-1]] == [(ZONES, 1)]
