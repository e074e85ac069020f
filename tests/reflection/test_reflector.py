import pytest

from reflexion_graph import (
    Budget,
    ComponentError,
    ContextOverflow,
    Draft,
    Reflection,
    create_reflexion,
)
from reflexion_graph.memory import Window
from reflexion_graph.testing import ScriptedModel
from tests.support.parts import Recorder, numbered, scoring


@pytest.mark.parametrize(
    "text",
    [
        "What failed: a\nWhy: b\nNext: c",
        "Here it is.\n\n**What failed:** a\n\n**Why:** b\n\n**Next:** c\n",
        "1. WHAT FAILED: a\n2. why: b\n3. **Next**: c\nWhy: again",
    ],
)
def test_a_reflection_is_read_however_it_is_dressed(text):
    assert Reflection.parse(text) == Reflection(what_failed="a", why="b", next="c")


def first_reflection(actor, reflector):
    graph = create_reflexion(actor, scoring(0, 1), reflector)
    return graph.invoke({"task": "Write it."})["result"]["attempts"][0]["reflection"]


@pytest.mark.parametrize(
    ("reply", "kept"), [("Just add one.", "Just add one."), (" ", "fault in draft 1")]
)
def test_a_reply_without_the_three_parts_is_not_lost(reply, kept):
    assert first_reflection(numbered, ScriptedModel([reply])) == kept


def test_a_reflector_must_return_text():
    with pytest.raises(ComponentError, match="returned None, not text"):
        first_reflection(numbered, lambda task, attempt: None)


def test_the_reflector_sees_every_step_of_a_long_trajectory():
    steps = [{"action": f"open door {n}", "observation": "dark " * 2000} for n in range(1, 31)]
    model = ScriptedModel(["why"])
    first_reflection(lambda brief: Draft(output=numbered(brief), steps=steps), model)
    assert all(f"Step {n}\n  action: open door {n}\n" in model.prompts[0] for n in range(1, 31))
    assert len(model.prompts[0]) < 14_000


def test_the_whole_attempt_is_shown_unless_it_overflows():
    long = "x" * 20_000 + "defect" + "x" * 20_000
    model = ScriptedModel([ContextOverflow("too long"), "why"])
    assert first_reflection(lambda brief: f"{long} {brief.seed}", model) == "why"
    assert long in model.prompts[0]
    assert "characters cut" in model.prompts[1]


def last_brief(window):
    actor = Recorder()
    graph = create_reflexion(
        actor, scoring(), lambda t, a: f"about {a.id}", window=window, budget=Budget(attempts=5)
    )
    result = graph.invoke({"task": "Write it."})["result"]
    return actor.briefs[-1], result


def test_the_window_drops_older_reflections():
    assert last_brief(3)[0].reflections == ["about 2", "about 3", "about 4"]


def test_the_window_can_summarise_older_reflections():
    model = ScriptedModel(["summary of 1", "summary of 1 and 2"])
    brief, result = last_brief(Window(2, summarizer=model))
    assert brief.reflections == ["summary of 1 and 2", "about 3", "about 4"]
    assert model.prompts[1].endswith("summary of 1\n\nabout 2")
    assert result["usage"]["by_role"]["memory"]["calls"] == 2
