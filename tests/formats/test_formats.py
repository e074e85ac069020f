"""What earlier releases stored still opens. Add a sample for a new format, and change none.

Lessons and benchmarks have their samples in tests/memory and tests/bench.
"""

import json
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from reflexion_graph import InputError, ReflexionMiddleware, Result, create_reflexion
from reflexion_graph.evaluators import Chain, Person
from reflexion_graph.report import render_report
from reflexion_graph.testing import ScriptedModel
from tests.support.agents import Outbox
from tests.support.parts import THREAD, Recorder, calling, numbered, outputs, scoring

HERE = Path(__file__).parent


@contextmanager
def stored(name):
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        connection.executescript((HERE / f"{name}.sql").read_text("utf-8"))
        yield SqliteSaver(connection)


def holds(now, then):
    """All that was stored is still there. A later release may add keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_a_run_of_format_1_opens_whole():
    saved = json.loads((HERE / "run-1.json").read_text("utf-8"))
    result = Result.load(saved)
    beside = {key: saved[key] for key in ("task", "model", "strategy")}
    assert holds(result.dump() | beside, saved)
    assert (result.best_id, result.passed, len(result.best.verdict.stages)) == ("2", True, 2)
    assert "multiply by two" in render_report(HERE / "run-1.json")


def test_a_run_from_a_later_release_is_refused():
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        Result.load({"format": 2, "new": 1})


def test_a_checkpoint_of_format_1_resumes():
    """It was left by an outage at the third of at most five attempts."""
    actor = Recorder()
    with stored("checkpoint-1") as saver:
        graph = create_reflexion(actor, scoring(), checkpointer=saver)
        result = graph.invoke(None, THREAD)["result"]
    assert outputs(result) == [f"draft {n}" for n in range(1, 6)]
    assert (result["best_id"], result["score"], result["stop_reason"]) == ("2", 0.5, "attempts")
    assert result["usage"]["by_role"]["reflector"]["total_tokens"] == 200
    first = actor.briefs[0]
    assert (first.seed, first.task.prompt, first.previous.id) == (3, "Write it.", "2")
    assert first.reflections == ["note 1", "note 2"]


def test_parallel_moves_that_format_1_had_sent_are_made():
    with stored("parallel-1") as saver:
        graph = create_reflexion(numbered, scoring(0, 0, 1), strategy="tree", checkpointer=saver)
        result = graph.invoke(None, THREAD)["result"]
    assert (outputs(result), result["best_id"]) == (["draft 1", "draft 2", "draft 3"], "3")


def test_a_chain_of_format_1_that_waits_for_a_person_keeps_its_first_verdict():
    with stored("chain-person-1") as saver:
        graph = create_reflexion(numbered, Chain(scoring(0), Person()), checkpointer=saver)
        result = graph.invoke(Command(resume="pass"), THREAD)["result"]
    assert (outputs(result), result["passed"]) == (["draft 1"], True)


def look_up(word: str) -> str:
    """Look a word up."""
    return f"entry for {word}"


def test_a_middleware_turn_of_format_1_that_waits_for_approval_goes_on():
    """It was paused at a tool call of its second attempt."""
    model = ScriptedModel(["draft 2", "note 2", "draft 3", "draft 3"])
    middleware = [
        ReflexionMiddleware(scoring(0.2, 0.5, 1), strategy="reflexion"),
        HumanInTheLoopMiddleware({"look_up": True}),
    ]
    with stored("middleware-approval-1") as saver:
        agent = create_agent(model, [look_up], middleware=middleware, checkpointer=saver)
        state = agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
        assert agent.get_state(THREAD).values["result"] == state["result"]
        later = agent.invoke({"messages": [("user", "Again.")]}, THREAD)
    assert [m.text for m in state["messages"]] == ["Write it.", "", "entry for cat", "draft 3"]
    attempts = state["result"]["attempts"]
    assert [(a["output"], a["reflection"]) for a in attempts] == [
        ("draft 1", "note 1"),
        ("draft 2", "note 2"),
        ("draft 3", None),
    ]
    assert attempts[0]["usage"]["total_tokens"] == 110
    assert [m.type for m in model.requests[0]] == ["human", "ai", "human", "ai", "tool"]
    assert "note 1" in model.prompts[0]
    assert outputs(later["result"]) == ["draft 3"]


def test_a_middleware_turn_of_format_1_that_waits_for_a_person_goes_on():
    """It was paused at the verdict on its second attempt."""
    check = ReflexionMiddleware(Chain(scoring(0.2, 1, 1), Person()), strategy="reflexion")
    with stored("middleware-person-1") as saver:
        model = ScriptedModel(["note 2", "draft 3"])
        agent = create_agent(model, middleware=[check], checkpointer=saver)
        paused = agent.invoke(Command(resume={"passed": False, "feedback": "Shorter."}), THREAD)
        assert paused["__interrupt__"][0].value["draft"] == "draft 3"
        state = agent.invoke(Command(resume="pass"), THREAD)
    assert [m.text for m in state["messages"]] == ["Write it.", "draft 3"]
    assert outputs(state["result"]) == ["draft 1", "draft 2", "draft 3"]
    assert "Shorter." in model.prompts[1]


@pytest.mark.parametrize(
    ("thread", "given", "script", "sent"),
    [
        ("person", Command(resume="pass"), [], []),
        ("judge outage", None, [], []),
        ("model outage", None, ["note 1", calling("send", to="bob"), "draft 2"], []),
        (
            "guard",
            Command(resume="pass"),
            [calling("send", to="bob"), calling("send", to="eve"), "draft 2"],
            ["eve"],
        ),
    ],
)
def test_a_turn_that_was_judged_inside_the_model_node_goes_on(thread, given, script, sent):
    """Each had mailed Bob in its first attempt, and stopped in its second."""
    outbox, config = Outbox(), {"configurable": {"thread_id": thread}}
    check = ReflexionMiddleware(
        Person() if thread == "person" else scoring(0, 1),
        strategy="reflexion",
        once=["send"],
        guards={"send": Person()} if thread == "guard" else {},
    )
    with stored("middleware-turns-1") as saver:
        model = ScriptedModel(script)
        agent = create_agent(model, [outbox.tool], middleware=[check], checkpointer=saver)
        state = agent.invoke(given, config)
        while "__interrupt__" in state:
            state = agent.invoke(Command(resume="pass"), config)
    assert (outputs(state["result"]), outbox.sent) == (["draft 1", "draft 2"], sent)
    assert [m.text for m in state["messages"] if m.type == "ai" and m.text] == ["draft 2"]
