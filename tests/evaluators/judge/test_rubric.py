import pytest

from reflexion_graph import InputError
from reflexion_graph.evaluators import Judge
from reflexion_graph.testing import ScriptedModel
from tests.support.grades import grades


def judged(rubric, *replies):
    return Judge(ScriptedModel(replies), rubric)("Write.", "Text.")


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
    verdict = judged(rubric, grades(*[True] * len(criteria)))
    assert [check.name for check in verdict.checks] == criteria


@pytest.mark.parametrize(
    "rubric", ["", " \n", [], {}, 3, [""], [3], {"a": 0}, {"a": "2"}, {"a": float("inf")}]
)
def test_an_unusable_rubric_is_refused(rubric):
    with pytest.raises(InputError, match=r"rubric|criterion|weight"):
        Judge(ScriptedModel([]), rubric)


def test_a_lone_criterion_needs_no_number():
    (check,) = judged("Short.", '{"reason": "Too long.", "verdict": "FAIL"}').checks
    assert (check.detail, check.passed) == ("Too long.", False)


def test_the_form_in_the_prompt_is_no_verdict():
    form = '{"1": {"reason": "...", "verdict": "pass or fail"}}'
    model = ScriptedModel([form, f"As in {form}: {grades(True)}"])
    assert Judge(model, "Short.")("Write.", "Text.").passed
    assert form in model.prompts[0] and len(model.prompts) == 2


def test_a_list_item_may_map_a_criterion_to_its_weight():
    verdict = judged([{"Is polite": 2}, "Is short"], grades(True, False))
    assert (verdict.checks[0].name, verdict.score) == ("Is polite", pytest.approx(2 / 3))
