import runpy
import sys
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage
from openai.types import CompletionUsage

from reflexion_graph import Budget, Draft, ModelOutage, create_reflexion
from reflexion_graph.testing import ScriptedModel
from tests.support.openai_server import Fail, OpenAIServer, Say
from tests.support.parts import scoring, using

FOLDER = Path(__file__).parents[1] / "examples" / "other_agents"
LIBRARIES = {
    "with_openai": "openai",
    "with_openai_agents": "agents",
    "with_pydantic_ai": "pydantic_ai",
}
USED = {"input_tokens": 400, "output_tokens": 200}


def email(body):
    return Say(None, tool_calls=[("send_email", {"to": "ada@example.com", "body": body})])


@pytest.fixture(params=LIBRARIES)
def example(request, monkeypatch):
    pytest.importorskip(LIBRARIES[request.param])
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.delenv("OPENAI_MODEL", raising=False)

    def run(server):
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        names = runpy.run_path(str(FOLDER / f"{request.param}.py"))
        return names["run"](names["actor"])

    yield run
    del sys.modules["mail"]


@pytest.mark.slow
def test_a_retry_sends_no_second_email_and_all_tokens_are_priced(example):
    script = [email("Shipped."), "Done.", email("It has shipped."), "Done: M-1."]
    with OpenAIServer(script) as server:
        result = example(server)
    assert result.passed and sys.modules["mail"].outbox == [("ada@example.com", "Shipped.")]
    assert "really ran" in server.prompts[2] and "M-1" in server.prompts[2]
    assert result.usage.input_tokens == sum(len(prompt.split()) for prompt in server.prompts)
    assert result.usage.output_tokens == 3 and result.usage.cost > 0


@pytest.mark.slow
def test_an_outage_after_the_email_does_not_send_it_again(example):
    down = Fail(503, headers={"x-should-retry": "false"})
    script = [email("Shipped."), down, email("Shipped."), "M-1"]
    with OpenAIServer(script) as server, pytest.raises(ModelOutage, match="503"):
        example(server)
    assert len(sys.modules["mail"].outbox) == 1 and len(server.requests) == 2


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        (USED, None),
        (CompletionUsage(prompt_tokens=400, completion_tokens=200, total_tokens=600), None),
        (USED | {"model": "mine"}, 0.0008),
        (USED | {"model": "mine", "cost": 0.5}, 0.5),
    ],
)
def test_reported_usage_is_counted_and_an_unknown_price_is_not_zero(run, usage, cost):
    prices = {"mine": {"input": 1, "output": 2}}
    graph = create_reflexion(lambda brief: Draft(output="a", usage=usage), prices=prices)
    result = run(graph)
    assert (result["usage"]["total_tokens"], result["usage"]["cost"]) == (600, cost)
    assert result["attempts"][0]["usage"]["total_tokens"] == 600


def test_reported_usage_holds_a_budget(run):
    def actor(brief):
        return Draft(output=str(brief.seed), usage=USED)

    result = run(create_reflexion(actor, scoring(0), budget=Budget(attempts=9, tokens=1300)))
    assert (len(result["attempts"]), result["stop_reason"]) == (2, "tokens")


def test_a_call_that_was_seen_and_is_reported_too_counts_once(run):
    model = ScriptedModel([using("a", 30)])

    def actor(brief):
        reply: AIMessage = model.invoke("Go.")
        return Draft(output=reply.text, usage=reply.usage_metadata)

    assert run(create_reflexion(actor))["usage"]["calls"] == 1


def test_an_actor_that_takes_turns_knows_every_earlier_call_even_in_a_vote(run):
    known = []

    def actor(brief):
        known.append(len(brief.calls))
        return Draft(output=str(brief.seed), steps=[{"action": "look()", "observation": "ok"}])

    actor.takes_turns = True
    run(create_reflexion(actor, scoring(0), strategy="vote", budget=Budget(attempts=3)))
    assert known == [0, 1, 2]
