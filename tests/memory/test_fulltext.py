"""Recall by words: after a shared preamble, and through the database's own index."""

import sqlite3

import pytest
from langgraph.store.base import PutOp, SearchOp

from reflexion_graph.memory import Lessons
from tests.support.lessons import DATES, HAIKU, MORE_DATES, ZONES, teach, texts

TABLES = ["revenue", "tickets", "refunds", "shipments", "coupons", "payroll"]
SCHEMA = "You write SQLite.\n" + "\n".join(f"{name}(id, amount, region)" for name in TABLES)
FORMS = {
    "before": f"{SCHEMA}\nQuestion: {{}}",
    "after": f"{{}}\n{SCHEMA}",
    "around, with an id": f"Request {{n}}.\n{SCHEMA}\n{{}}\nReply with the query alone.",
    "on one line": f"We keep {', '.join(TABLES)} by region. {{}}",
    "long": f"{SCHEMA}\n" + "".join(f"Column c{n} holds {'x' * 30}.\n" for n in range(300)) + "{}",
}


def taught(lessons, form):
    for n, name in enumerate(TABLES):
        teach(lessons, form.format(f"Total {name} in Kenya?", n=n), f"Rule {n}.")
    asked = [form.format(f"Show the {name} of Japan.", n=9) for name in TABLES]
    assert [texts(lessons.recall(task)) for task in asked] == [[f"Rule {n}."] for n in range(6)]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_preamble_does_not_hide_what_a_task_is_about(open_lessons, form):
    taught(open_lessons(user_id="ada"), form)


@pytest.mark.slow
def test_nor_does_it_with_embeddings(open_lessons, index):
    taught(open_lessons(index=index), FORMS["before"])


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    pytest.importorskip("orjson")
    return tmp_path / "l.db" if request.param == "sqlite" else request.getfixturevalue("postgres")


def test_among_many_the_right_one_is_found_and_few_are_read(place, monkeypatch):
    monkeypatch.setattr("reflexion_graph.memory.words.MOST_POSTINGS", 50)
    lessons = Lessons(place, user_id="ada")
    teach(lessons, FORMS["before"].format("Total refunds in Kenya?"), "The one.")
    store = lessons.find_store()
    [item] = store.search(("reflexion", "lessons"))
    others = {"text": "Another.", "tasks": [FORMS["before"].format("Total tickets in Peru?")]}
    store.batch([PutOp(item.namespace, str(n), item.value | others) for n in range(100)])
    ops, batch = [], store.batch
    monkeypatch.setattr(store, "batch", lambda given: ops.extend(given) or batch(given))
    assert texts(lessons.recall(FORMS["before"].format("List the refunds."))) == ["The one."]
    assert len(ops) < 60
    assert not any(isinstance(op, SearchOp) and op.limit > 100 for op in ops)


def test_the_index_follows_deletions_and_holds_no_text(tmp_path):
    pytest.importorskip("orjson")
    lessons = Lessons(tmp_path / "l.db")
    teach(lessons)
    teach(lessons, HAIKU, "Count the syllables.")
    lessons.delete(lessons.list()[0].id)
    assert (lessons.recall(HAIKU), texts(lessons.recall(MORE_DATES))) == ([], [ZONES])
    assert b"syllabl" not in (tmp_path / "l.db").read_bytes()


def test_what_another_program_wrote_is_indexed(tmp_path):
    pytest.importorskip("orjson")
    teach(Lessons(tmp_path / "l.db"))
    with sqlite3.connect(tmp_path / "l.db") as other:
        edit = "UPDATE store SET updated_at = '2030-01-01', value = replace(value, ?, ?)"
        other.execute(edit, (DATES, HAIKU))
    other.close()
    assert texts(Lessons(tmp_path / "l.db").recall(HAIKU)) == [ZONES]
