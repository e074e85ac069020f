import pytest
from langgraph.store.memory import InMemoryStore

from reflexion_graph.memory import Lessons
from tests.support.lessons import teach, texts


@pytest.mark.parametrize(
    ("task", "other", "related"),
    [
        ("Merge overlapping intervals.", "Write mergeIntervals(spans).", True),
        ("Sort the parsed dates.", "def sorting_by_date(rows): ...", True),
        ("把日期字符串解析成时间戳", "解析日志里的日期字符串", True),
        ("Разбери строку даты", "разбери строку журнала", True),
        ("तारीख़ को पढ़ें", "किताब का नाम", False),
        ("Write a Python function that returns a list.", "Write a Python function to add.", False),
        ("Reverse a list of words.", "Find the median of a list.", False),
        ("???", "!!!", False),
    ],
)
def test_tasks_are_related_by_their_subject(task, other, related):
    lessons = Lessons(InMemoryStore())
    teach(lessons, other)
    assert bool(lessons.recall(task)) is related


def test_words_that_every_task_has_weigh_less():
    lessons = Lessons(InMemoryStore(), per_task=1)
    teach(lessons, "Late refund", "Apologise.")
    for number, subject in enumerate(("address", "tax", "coupon", "invoice", "parcel")):
        teach(lessons, f"Acme billing ticket: {subject}", f"Lesson {number}.")
    assert texts(lessons.recall("Acme billing ticket: late refund")) == ["Apologise."]
