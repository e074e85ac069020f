import pytest
from langchain.agents import create_agent
from pydantic import BaseModel, Field

from reflexion_graph import Draft, ReflexionMiddleware, create_reflexion
from reflexion_graph.evaluators import Schema
from reflexion_graph.testing import ScriptedModel

REASON = "The invoice's own total is wrong."


def anything(task, draft):
    return True


class Invoice(BaseModel):
    vendor: str
    total: int = Field(le=10)


def test_a_model_that_may_give_up_is_told_so_and_is_not_pressed(run):
    model = ScriptedModel(['{"vendor": "A", "total": 12}', f"GIVE UP: {REASON}"])
    result = run(create_reflexion(model, Schema(Invoice), give_up=True))
    assert all("GIVE UP" in prompt for prompt in model.prompts)
    assert "only these parts" not in model.prompts[1]
    assert (result["stop_reason"], result["passed"]) == ("gave_up", False)
    assert result["attempts"][1]["gave_up"] == REASON


@pytest.mark.parametrize(
    "reply", [Draft(gave_up=REASON), {"vendor": f"GIVE UP: {REASON}", "total": 0}]
)
def test_giving_up_is_never_a_pass(run, reply):
    result = run(create_reflexion(lambda brief: reply, anything, give_up=True))
    assert (result["stop_reason"], result["passed"]) == ("gave_up", False)


@pytest.mark.parametrize(
    ("reply", "give_up"),
    [("GIVE UP: a poem", False), ("Never give up: a poem", True), ("GIVE UP: the reason.", True)],
)
def test_other_replies_are_judged_as_they_are(run, reply, give_up):
    graph = create_reflexion(ScriptedModel([reply]), anything, give_up=give_up)
    assert run(graph)["passed"]


def test_an_agent_that_gives_up_sends_the_fallback():
    model = ScriptedModel([f"GIVE UP: {REASON}"])
    check = ReflexionMiddleware(anything, give_up=True, on_fail="Sorry.")
    end = create_agent(model, middleware=[check]).invoke({"messages": "Read the invoice."})
    assert "GIVE UP" in model.prompts[0]
    assert (end["messages"][-1].text, end["result"]["stop_reason"]) == ("Sorry.", "gave_up")
