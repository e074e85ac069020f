"""A folder resumes unless a prompt that it used has changed."""

import shutil
from pathlib import Path

import pytest

from reflexion_graph import Budget, InputError, ModelOutage
from reflexion_graph.bench import load_results
from reflexion_graph.prompts import default_prompts, loop
from reflexion_graph.testing import ScriptedModel
from tests.support.bench import Fates

HALF_FINISHED = Path(__file__).with_name("half-finished-2")
FATES = ["fixable", "easy", "fixable"]
TWO = Budget(attempts=2)


@pytest.fixture
def later_release(monkeypatch):
    """Changes the package's own templates, as a later release would."""

    def change(**templates):
        for name, text in templates.items():
            monkeypatch.setitem(loop.TEMPLATES, name, text)
        default_prompts.cache_clear()

    yield change
    monkeypatch.undo()
    default_prompts.cache_clear()


@pytest.fixture(params=["this release", "format 2"])
def half_finished(request, go, tmp_path):
    if request.param == "format 2":
        shutil.copytree(HALF_FINISHED, tmp_path / "out")
    else:
        go(FATES, budget=TWO, limit=1)
    assert load_results(tmp_path / "out").finished == 1


def test_it_finishes_after_unused_templates_are_added_or_reworded(go, half_finished, later_release):
    later_release(sql="Write a query.", judge_empty="Empty.", episode_restart="Again.")
    model = ScriptedModel(Fates())
    results = go(FATES, model, budget=TWO, prompts={"answer_missing": "No answer."})
    assert (results.finished, results.outages, results.stopped) == (3, {}, None)
    assert [round(row.pass_at_1.value * 3) for row in results.rows] == [1, 1, 3]
    assert not any("number 0" in prompt and "Why:" in prompt for prompt in model.prompts)
    later_release(another="One more.")
    assert go(FATES, ScriptedModel([]), budget=TWO).rows == results.rows


@pytest.mark.parametrize("name", ["task", "revise", "reflect", "code_format"])
def test_a_used_template_may_not_change(go, half_finished, later_release, tmp_path, name):
    before = {path: path.read_bytes() for path in (tmp_path / "out").glob("*.json*")}
    reworded = {name: default_prompts()[name] + " Be brief."}
    with pytest.raises(InputError, match=f"another text of the prompt '{name}'"):
        go(FATES, ScriptedModel([]), budget=TWO, prompts=reworded)
    later_release(**reworded)
    with pytest.raises(InputError, match=f"another text of the prompt '{name}'"):
        go(FATES, ScriptedModel([]), budget=TWO)
    assert {path: path.read_bytes() for path in before} == before


def test_the_old_text_as_a_replacement_lets_it_resume(go, half_finished, later_release):
    old = default_prompts()["revise"]
    later_release(revise="Try again.")
    assert go(FATES, budget=TWO, prompts={"revise": old}).finished == 3


def test_a_template_is_fixed_from_its_first_use(go):
    fates = ["easy", "fixable"]
    go(fates, limit=1)
    go(fates, prompts={"revise": "Try again."})
    with pytest.raises(InputError, match="'revise'"):
        go(fates)


def test_a_task_lost_to_an_outage_fixes_no_template(go):
    go(["easy"], ScriptedModel(lambda prompt: ModelOutage("down")))
    assert go(["easy"], prompts={"code_format": "Only code."}).finished == 1


def test_a_user_who_asks_to_resume_accepts_our_rewording_but_not_their_own(
    go, half_finished, later_release, caplog
):
    with pytest.raises(InputError, match="another text of the prompt 'revise'"):
        go(FATES, budget=TWO, prompts={"revise": "Try again."}, resume=True)
    later_release(revise="Try again.")
    assert go(FATES, budget=TWO, resume=True).finished == 3
    assert "another text of the prompt 'revise'" in caplog.text
