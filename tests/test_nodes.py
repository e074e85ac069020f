"""Nodes that are wired by hand behave as `create_reflexion` does."""

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from reflexion_graph import (
    Budget,
    InputError,
    Lessons,
    Outage,
    Verdict,
    create_reflexion,
    nodes,
)
from reflexion_graph.episodes import ReAct
from reflexion_graph.evaluators import Evaluator
from reflexion_graph.testing import ScriptedModel
from tests.support.drivers import by_hand
from tests.support.parts import THREAD, calling, numbered, scoring


def critique(task, draft):
    return "good" in draft.text or Verdict(passed=False, feedback="Be good.")


def learner():
    """It gets the task right once it has reflected, and writes lessons too."""

    def reply(prompt):
        if "Find the cause" in prompt:
            return "I was careless."
        if "What rule" in prompt:
            return "Always read the whole request first."
        return "good" if "careless" in prompt else "poor"

    return ScriptedModel(reply)


def mailer(sent):
    def send() -> str:
        """Send the email."""
        sent.append(1)
        return "DELIVERED"

    model = ScriptedModel(lambda prompt: "Done." if "DELIVERED" in prompt else calling("send"))
    return create_agent(model, [send])


class Game:
    takes_answer = False

    def reset(self):
        return "Guess."

    def step(self, action):
        return "No.", 0.0, False


class Counted(Evaluator):
    """It tells the actor the form, cuts the draft down, and keeps outside state."""

    def __init__(self):
        self.state = "start"

    def guidance(self, task):
        return "One word."

    def extract(self, task, draft):
        return draft.replace(output=draft.text.split()[-1])

    async def apply(self, task, draft):
        self.state = draft.text

    async def snapshot(self, task):
        return self.state

    async def restore(self, task, snapshot):
        self.state = snapshot

    async def evaluate(self, task, draft):
        return Verdict(score=0.5 if self.state == "2" else 0.1)


def twice(model):
    return {"actor": model, "evaluator": critique, "reflector": model}


SCENARIOS = {
    "an agent takes turns": lambda: {
        "actor": mailer([]),
        "evaluator": critique,
        "strategy": "vote",
    },
    "a model drafts in parallel": lambda: {"actor": learner(), "strategy": "vote"},
    "the actor's model reflects": lambda: {"actor": learner(), "evaluator": critique},
    "the actor's model is named again": lambda: twice(learner()),
    "another reflector": lambda: {
        "actor": numbered,
        "evaluator": lambda task, draft: False,
        "reflector": learner(),
    },
    "a model repeats itself": lambda: {
        "actor": ScriptedModel(lambda prompt: "same"),
        "evaluator": lambda task, draft: False,
        "budget": Budget(attempts=9),
    },
    "the actor's model writes the lesson": lambda: {
        "actor": learner(),
        "evaluator": critique,
        "memory": Lessons(),
    },
    "auto counts a function's moves": lambda: {"actor": numbered, "evaluator": scoring(0, 0, 1)},
    "an episode has its own evaluator": lambda: {
        "actor": ReAct(ScriptedModel(lambda prompt: "Action: 3"), Game, max_steps=2)
    },
    "outside state": lambda: {"actor": numbered, "evaluator": Counted(), "strategy": "tree"},
}


def observed(run, build, scenario):
    store = InMemoryStore()
    result = run(build(**SCENARIOS[scenario](), store=store))
    del result["usage"]["seconds"]
    kept = [item.value for item in store.search((), limit=100)]
    return (
        result,
        sorted(repr(value.get("text", value.get("counts"))) for value in kept),
        [value["about"] for value in kept if "about" in value],
    )


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_graph_wired_by_hand_gives_the_same_run(run, scenario):
    assert observed(run, by_hand, scenario) == observed(run, create_reflexion, scenario)


@pytest.mark.parametrize(
    "wrap", [lambda node: node.with_retry(), lambda node: lambda state: node.invoke(state)]
)
def test_an_agent_behind_a_wrapper_still_takes_turns(run, wrap):
    sent = []
    run(by_hand(mailer(sent), critique, strategy="vote", wrap=wrap))
    assert sent == [1]


def test_an_episode_that_runs_out_of_steps_fails_by_default_and_is_tried_again(run):
    result = run(create_reflexion(**SCENARIOS["an episode has its own evaluator"]()))
    assert (result["passed"], len(result["attempts"])) == (False, 4)


def test_a_new_process_resumes_with_the_actors_model_as_its_reflector(run):
    saver = InMemorySaver()
    down = ScriptedModel(["poor", Outage("It is down.")])
    with pytest.raises(Outage):
        run(by_hand(down, critique, checkpointer=saver, strategy="reflexion"), config=THREAD)
    result = run(
        by_hand(learner(), critique, checkpointer=saver, strategy="reflexion"), None, THREAD
    )
    assert (result["passed"], result["attempts"][0]["reflection"]) == (True, "I was careless.")


def test_a_node_in_two_graphs_takes_the_parts_of_the_one_that_is_running(run):
    shared = nodes.act_node(numbered)
    cut, whole = (by_hand(numbered, e, wrap=lambda _: shared) for e in (Counted(), None))
    assert [run(graph)["output"] for graph in (cut, whole, cut)] == ["2", "draft 1", "2"]


def test_a_bad_setting_is_refused_when_the_node_is_made():
    with pytest.raises(InputError, match="reflexion"):
        nodes.plan_node("reflection")
