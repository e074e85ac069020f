import pytest

from reflexion_graph import InputError
from reflexion_graph.evaluators.judge.form import Unreadable
from reflexion_graph.evaluators.judge.rubric import Rubric
from tests.support.grades import grades


@pytest.mark.parametrize(
    ("rubric", "criteria"),
    [
        ("It cites a source.", ["It cites a source."]),
        ("- Short.\n\n- Kind,\n  always.\n", ["Short.", "Kind,\n  always."]),
        ("1. Short.\r\n2) Kind.", ["Short.", "Kind."]),
        ("-\xa0Short.\n- Kind.", ["Short.", "Kind."]),
        ("It avoids:\n- prices\n- names", ["It avoids:\n- prices\n- names"]),
        (("Short.", "Kind."), ["Short.", "Kind."]),
        ([("Short.", 2), "Kind."], ["Short.", "Kind."]),
        ({"Short.": 0.5, "Kind.": 3}, ["Short.", "Kind."]),
    ],
)
def test_the_forms_of_a_rubric(rubric, criteria):
    assert Rubric(rubric).criteria == criteria


@pytest.mark.parametrize(
    "rubric", ["", " \n", [], {}, None, [""], [3], {"a": 0}, {"a": "2"}, {"a": float("inf")}]
)
def test_an_unusable_rubric_is_refused(rubric):
    with pytest.raises(InputError, match=r"rubric|criterion|weight"):
        Rubric(rubric)


def test_a_lone_criterion_needs_no_number():
    (grade,) = Rubric("Short.").form.read('{"reason": "Too long.", "verdict": "FAIL"}', "")
    assert (grade.reason, grade.met) == ("Too long.", False)


def test_the_form_in_the_prompt_is_no_verdict():
    rubric = Rubric("Short.")
    with pytest.raises(Unreadable):
        rubric.form.read(str(rubric.form), "")
    assert rubric.form.read(f"As in {rubric.form}: {grades(True)}", "")[0].met


def test_a_list_item_may_map_a_criterion_to_its_weight():
    rubric = Rubric([{"Is polite": 2}, "Is short"])
    assert (rubric.criteria, rubric.weights) == (["Is polite", "Is short"], [2, 1])
