import pytest
from langgraph.store.memory import InMemoryStore

from reflexion_graph import Budget, Verdict, create_reflexion
from reflexion_graph.memory import Lessons
from tests.support.lessons import DATES, attempt, outcome, teach, texts
from tests.support.parts import numbered, scoring


def kept(evaluator, reflector=lambda task, attempt: f"note {attempt.id}", **options):
    lessons = Lessons(InMemoryStore())
    graph = create_reflexion(numbered, evaluator, reflector, memory=lessons, **options)
    graph.invoke({"task": "Write it."})
    return sorted(texts(lessons.list()))


def learned(result):
    lessons = Lessons(InMemoryStore())
    lessons.remember(DATES, result)
    return texts(lessons.list())


@pytest.mark.parametrize(
    ("scores", "notes"),
    [
        ((1,), []),
        ((0.1, 0.5, 0.9), []),
        ((0, 1), ["note 1"]),
        ((0.5, 0.2, 1), ["note 1", "note 2"]),  # it revises 1, with the reflection on 2
        ((0.1, 0.2, 0.3, 0.4, 1), ["note 2", "note 3", "note 4"]),
    ],
)
def test_only_a_success_proves_a_reflection(scores, notes):
    assert kept(scoring(*scores), budget=Budget(attempts=len(scores))) == notes


def test_reflections_that_led_to_a_fresh_start_are_kept():
    def same_fault_twice(task, draft):
        return Verdict(passed=draft.output == "draft 3", feedback="the same")

    assert kept(same_fault_twice) == ["note 1", "note 2"]


@pytest.mark.parametrize(("passed", "basis"), [(None, "checks"), (True, "generated_tests")])
def test_a_success_that_nothing_certifies_teaches_nothing(passed, basis):
    def evaluator(task, draft):
        if draft.output == "draft 1":
            return Verdict(passed=False, feedback="wrong")
        return Verdict(passed=passed, score=1, basis=basis)

    assert kept(evaluator) == []


def test_with_no_reflector_feedback_is_the_lesson_if_there_is_any():
    assert kept(scoring(0, 1), None) == ["fault in draft 1"]
    assert kept(lambda task, draft: draft.output == "draft 2", None) == []


def test_other_branches_of_a_tree_are_not_kept():
    tree = [
        attempt("1", False, reflection="on the path"),
        attempt("2", False, reflection="a dead end"),
        attempt("3", False, parent="2", round=1),
    ]
    revised = outcome(*tree, attempt("4", True, parent="1", round=1))
    assert learned(revised) == ["on the path"]
    fresh = outcome(*tree, attempt("5", False, parent="1", round=1), attempt("6", True, round=1))
    assert learned(fresh) == []


def test_in_a_chain_only_the_reflection_on_a_failure_is_kept():
    chain = outcome(
        attempt("1", False, reflection="a bug"),
        attempt("1.1", True, parent="1", reflection="looks fine"),
    )
    assert learned(chain) == ["a bug"]


@pytest.mark.parametrize(
    ("answer", "lesson"),
    [
        ("[shop] Fix the basket's total", "Add the tag, as in `...`."),
        ("a", "Add the tag, as in `a`."),
    ],
)
def test_a_lesson_does_not_hand_on_the_answer(answer, lesson):
    fixed = outcome(
        attempt("1", False, reflection=f"Add the tag, as in `{answer}`."),
        attempt("2", True, parent="1", round=1, output=f'\n"{answer}"'),
    )
    assert learned(fixed) == [lesson]


@pytest.mark.parametrize(
    ("attempts", "helped"),
    [
        ([attempt("1", True)], True),
        ([attempt("1", False), attempt("2", True)], True),
        ([attempt("1", False), attempt("2", True, round=1)], False),
        ([attempt("1", None)], None),
        ([attempt("1", False, verdict={"basis": "nothing", "status": "cut_off"})], None),
    ],
)
def test_lessons_helped_if_no_retry_was_needed(attempts, helped):
    lessons = Lessons(InMemoryStore())
    teach(lessons)
    lessons.remember(DATES, outcome(*attempts, recalled=lessons.recall(DATES)))
    (lesson,) = lessons.list()
    assert (lesson.recalled, lesson.helped, lesson.failed) == (1, helped is True, helped is False)
