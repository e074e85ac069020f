import runpy
import sys
from pathlib import Path

import pytest

from reflexion_graph import Budget, Draft, ModelOutage, create_reflexion
from tests.support.openai_server import Fail, OpenAIServer, Say
from tests.support.parts import scoring

FOLDER = Path(__file__).parents[1] / "examples" / "other_agents"
LIBRARIES = {
    "with_openai": "openai",
    "with_openai_agents": "agents",
    "with_pydantic_ai": "pydantic_ai",
}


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
def test_a_retry_sends_no_second_email(example):
    script = [email("Shipped."), "Done.", email("It has shipped."), "Done: M-1."]
    with OpenAIServer(script) as server:
        result = example(server)
    assert result.passed and sys.modules["mail"].outbox == [("ada@example.com", "Shipped.")]
    assert "really ran" in server.prompts[2] and "M-1" in server.prompts[2]


@pytest.mark.slow
def test_an_outage_after_the_email_does_not_send_it_again(example):
    down = Fail(503, headers={"x-should-retry": "false"})
    script = [email("Shipped."), down, email("Shipped."), "M-1"]
    with OpenAIServer(script) as server, pytest.raises(ModelOutage, match="503"):
        example(server)
    assert len(sys.modules["mail"].outbox) == 1 and len(server.requests) == 2


def test_an_actor_that_takes_turns_knows_every_earlier_call_even_in_a_vote(run):
    known = []

    def actor(brief):
        known.append(len(brief.calls))
        return Draft(output=str(brief.seed), steps=[{"action": "look()", "observation": "ok"}])

    actor.takes_turns = True
    run(create_reflexion(actor, scoring(0), strategy="vote", budget=Budget(attempts=3)))
    assert known == [0, 1, 2]
