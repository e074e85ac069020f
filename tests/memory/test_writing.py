"""Lessons that are written by contrasting a failure with a success."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware
from langgraph.store.memory import InMemoryStore

from reflexion_graph import (
    Budget,
    ComponentError,
    ModelOutage,
    ReflexionMiddleware,
    Verdict,
    create_reflexion,
)
from reflexion_graph.memory import Lessons
from reflexion_graph.testing import ScriptedModel
from tests.support.lessons import DATES, ZONES, teach, texts
from tests.support.parts import scoring, using

FIXED = ["draft 1", "why", "draft 2"]


def learn(run, model, budget=None, check=None, strategy="reflexion", **options):
    lessons = Lessons(InMemoryStore(), user_id="ada", **options)
    graph = create_reflexion(
        model, check or scoring(0, 1), memory=lessons, budget=budget, strategy=strategy
    )
    return run(graph, DATES), texts(lessons.list())


def test_the_runs_model_is_shown_both_attempts_and_its_tokens_count(run):
    model = ScriptedModel([*FIXED, using(ZONES, 50)])
    result, kept = learn(run, model)
    assert kept == [ZONES]
    parts = [DATES, "failed:\n```\ndraft 1", "fault in draft 1", "passed:\n```\ndraft 2"]
    assert all(part in model.prompts[3] for part in parts)
    assert result["usage"]["by_role"]["memory"]["total_tokens"] == 50


def test_the_writer_sees_no_more_than_a_wrapped_agents_model_did():
    agent = create_agent(ScriptedModel(["draft 1", "draft 2"]), middleware=[PIIMiddleware("email")])
    reflector, lessons = ScriptedModel(["why", ZONES]), Lessons(InMemoryStore(), user_id="ada")
    graph = create_reflexion(agent, scoring(0, 1), reflector, memory=lessons)
    graph.invoke({"task": "Write to bob@example.com."})
    assert texts(lessons.list()) == [ZONES]
    assert not any("bob@" in prompt for prompt in reflector.prompts)


def test_a_new_draft_that_passes_is_contrasted_too(run):
    def check(task, draft):
        return Verdict(passed=draft == "draft 2", feedback="no", basis="checks", stated=True)

    result, kept = learn(
        run, ScriptedModel(["draft 1", "draft 2", ZONES]), check=check, strategy="auto"
    )
    assert (result["attempts"][1]["parent"], kept) == (None, [ZONES])


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        ("**Lesson:** Use UTC, e.g. Z. Say so. A third.\n\nMore.", ["Use UTC, e.g. Z. Say so."]),
        ("Here is the rule:\n\nUse UTC.", ["Use UTC."]),
        ("None.", []),
        ("```python\nx = 1\n```", []),
        ("word " * 200, []),
    ],
)
def test_a_lesson_is_a_sentence_or_two(run, reply, kept):
    assert learn(run, ScriptedModel([*FIXED, reply]))[1] == kept


@pytest.mark.parametrize(
    ("writer", "kept"),
    [
        (ScriptedModel(lambda prompt: ZONES), ZONES),
        (lambda task, failed, passed: f"Not {failed.text}.", "Not draft 1."),
        (False, "why"),
    ],
)
def test_another_writer(run, writer, kept):
    assert learn(run, ScriptedModel(FIXED), writer=writer)[1] == [kept]


def test_a_writer_that_returns_no_text_is_named_and_the_result_is_kept(run):
    with pytest.raises(ComponentError, match="The writer") as raised:
        learn(run, ScriptedModel(FIXED), writer=lambda *_: 3)
    assert raised.value.result["passed"]


def test_a_writers_outage_costs_the_lesson_and_not_the_answer(run, caplog):
    result, kept = learn(run, ScriptedModel([*FIXED, ModelOutage("It is down.")]))
    assert (result["output"], result["passed"], kept) == ("draft 2", True, [])
    assert "No lesson was written. It is down." in caplog.text

    lessons = Lessons(InMemoryStore(), user_id="ada")
    model = ScriptedModel(["draft 1", "draft 2", ModelOutage("It is down.")])
    agent = create_agent(model, middleware=[ReflexionMiddleware(scoring(0, 1), memory=lessons)])
    assert agent.invoke({"messages": DATES})["messages"][-1].text == "draft 2"


@pytest.mark.parametrize("left", [0, 20])
def test_no_lesson_is_written_past_the_budget(run, left):
    model = ScriptedModel([using("draft 1", 100), using("why", 100), using("draft 2", 400 - left)])
    result, kept = learn(run, model, Budget(tokens=600))
    assert (result["passed"], kept, len(model.prompts)) == (True, [], 3)


def test_a_lesson_that_repeats_a_better_one_is_recalled_last():
    lessons, again = Lessons(InMemoryStore()), "Where the time zone is missing, a date is in UTC."
    for text in ("Strip the line.", again, ZONES):
        teach(lessons, DATES, text)
    assert texts(lessons.recall(DATES)) == [ZONES, "Strip the line.", again]


RULE = "Every date must be in UTC."


@pytest.mark.parametrize(
    ("name", "feedback", "basis", "kept"),
    [
        ("SmolLM3-3B", RULE, "custom", RULE),
        ("SmolLM3-3B", RULE, "judge", RULE),
        ("Llama-3.1-8B", RULE, "custom", ZONES),
        ("SmolLM3-3B", RULE, "checks", ZONES),
        ("SmolLM3-3B", "That is wrong.", "custom", ZONES),
        ("SmolLM3-3B", "It is not hour 17 there.", "custom", ZONES),
        ("SmolLM3-3B", "It should say at noon instead.", "custom", ZONES),
        ("SmolLM3-3B", f"{RULE} Be brief. Be kind.", "custom", ZONES),
    ],
)
def test_a_small_model_does_not_reword_a_rule_that_the_check_stated(
    run, name, feedback, basis, kept
):
    def check(task, draft):
        return Verdict(passed=draft == "at noon", feedback=feedback, basis=basis)

    def reply(prompt):
        return ZONES if "What rule" in prompt else "at noon" if feedback in prompt else "at 17"

    assert learn(run, ScriptedModel(reply, model_name=name), check=check)[1] == [kept]


def test_a_lesson_that_is_far_less_related_than_the_nearest_is_not_recalled():
    shop = "The database has tables of orders, customers and tickets, by region.\n"
    lessons = Lessons(InMemoryStore(), user_id="ada")
    teach(lessons, f"{shop}Count the cancelled orders in the northern region.", "Skip state 9.")
    teach(lessons, f"{shop}Count the customers who are older than most.", "Skip kind qa.")
    assert texts(lessons.recall(f"{shop}Count the customers who are older.")) == ["Skip kind qa."]
    assert len(lessons.recall(f"{shop}Count them.")) == 2
