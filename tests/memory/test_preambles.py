"""Recall by words, where tasks share a preamble."""

import pytest

from tests.support.lessons import teach, texts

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
@pytest.mark.parametrize("user", [None, "ada"])
def test_a_preamble_does_not_hide_what_a_task_is_about(open_lessons, form, user):
    taught(open_lessons(user_id=user), form)


@pytest.mark.slow
def test_nor_does_it_with_embeddings(open_lessons, index):
    taught(open_lessons(index=index), FORMS["before"])


def test_among_many_the_right_one_is_found(open_lessons):
    lessons = open_lessons(user_id="ada", per_task=1)
    teach(lessons, FORMS["before"].format("Total refunds in Kenya?"), "The one.")
    for n in range(20):
        teach(lessons, FORMS["before"].format("Total tickets in Peru?"), f"Rule {n}.")
    assert texts(lessons.recall(FORMS["before"].format("List the refunds."))) == ["The one."]
