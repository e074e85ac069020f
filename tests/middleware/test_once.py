import multiprocessing
import os
import random
import signal
import sqlite3
import uuid
from contextlib import closing
from decimal import Decimal

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain.tools import ToolRuntime
from langchain_core.tools import StructuredTool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field, field_validator

from reflexion_graph import ReflexionMiddleware, Verdict
from reflexion_graph.evaluators import Person
from reflexion_graph.middleware.calls import effective_arguments
from reflexion_graph.testing import ScriptedModel
from tests.support.agents import Outbox, agent_of, calls, hint
from tests.support.parts import THREAD, calling, scoring


def send(to, body=""):
    return calling("send", to=to, body=body)


def results(state):
    return [message.text for message in state["messages"] if message.type == "tool"]


@pytest.mark.parametrize(
    ("once", "script", "sent"),
    [
        (["send"], [send("bob"), "draft 1", send("bob")], ["bob"]),
        (["send"], [send("bob"), send("bob"), "draft 1"], ["bob"]),
        (["send"], [send("bob", "Hi"), send("bob", "And more"), "draft 1"], ["bob", "bob"]),
        (["send"], [send("bob"), send("eve"), "draft 1"], ["bob", "eve"]),
        ({"send": []}, [send("bob"), send("eve"), "draft 1"], ["bob"]),
        ({"send": ["body"]}, [send("bob", "a"), "draft 1", send("bob", "b")], ["bob", "bob"]),
        ([], [send("bob"), "draft 1", send("bob")], ["bob", "bob"]),
    ],
)
def test_a_repeated_call_gets_the_first_result(chat, once, script, sent):
    outbox, model = Outbox(), ScriptedModel([*script, "draft 2"])
    state = chat(agent_of(model, scoring(0, 1), tools=[outbox.tool], once=once))
    assert outbox.sent == sent
    assert results(state)[1].endswith(f"receipt {len(sent)}")


def test_the_same_call_twice_in_one_message_runs_once(chat):
    outbox, bob = Outbox(), ("send", {"to": "bob"})
    model = ScriptedModel([calls(bob, bob), calls(bob), "draft 1"])
    state = chat(agent_of(model, scoring(1), tools=[outbox.tool], once=[outbox.tool]))
    assert (outbox.sent, results(state)) == (["bob"], ["receipt 1"] * 3)


def test_a_call_that_failed_may_be_made_again_and_so_may_one_in_the_next_turn(chat):
    outbox = Outbox()
    script = [calling("send", to="bob", body=3), "draft 1", send("bob"), "draft 2"]
    model, saver = ScriptedModel([*script, send("bob"), "draft 2"]), InMemorySaver()
    options = {"tools": [outbox.tool], "once": ["send"], "agent": {"checkpointer": saver}}
    agent = agent_of(model, scoring(0, 1), **options)
    chat(agent, "First.", THREAD)
    assert outbox.sent == ["bob"]
    chat(agent, "Again.", THREAD)
    assert outbox.sent == ["bob", "bob"]


@pytest.mark.parametrize("crash", ["model", "after the tool"])
def test_once_holds_across_a_crash_and_a_resume_on_a_rebuilt_agent(tmp_path, crash):
    outbox = Outbox()

    @wrap_tool_call
    def dies(request, handler):
        handler(request)
        raise KeyboardInterrupt

    def invoke(given, script, *others):
        with closing(sqlite3.connect(tmp_path / "threads.db", check_same_thread=False)) as database:
            middleware = [*others, ReflexionMiddleware(scoring(0, 1), hint, once=["send"])]
            model, saver = ScriptedModel(script), SqliteSaver(database)
            agent = create_agent(model, [outbox.tool], middleware=middleware, checkpointer=saver)
            return agent.invoke(given, THREAD)

    with pytest.raises(KeyboardInterrupt):
        others = [] if crash == "model" else [dies]
        invoke({"messages": "Go."}, [send("bob"), KeyboardInterrupt()], *others)
    state = invoke(None, ["draft 1", send("bob"), "draft 2"])
    assert (outbox.sent, results(state)) == (["bob"], ["receipt 1"] * 2)


@pytest.mark.parametrize(
    ("retry", "sent"),
    [
        ([send("bob", "Hello")], ["bob"]),
        ([send("bob", "Hello"), send("bob", "Hello there")], ["bob"]),
        ([calls(*[("send", {"to": "eve"})] * 2)], ["bob"]),
        ([send("eve"), send("eve")], ["bob", "eve"]),
        (
            [send("bob", "And more"), send("bob", "And more"), send("bob", "And more")],
            ["bob", "bob"],
        ),
    ],
)
def test_a_retrys_other_call_runs_when_the_model_confirms_it(chat, retry, sent):
    script = [send("bob", "Hi"), "draft 1", *(m.model_copy(deep=True) for m in retry), "draft 2"]
    outbox, model = Outbox(), ScriptedModel(script)
    state = chat(agent_of(model, scoring(0, 1), tools=[outbox.tool], once=["send"]))
    assert outbox.sent == sent
    assert results(state)[1] == "Not run yet."
    assert "With {'to': 'bob', 'body': 'Hi'}. The result: receipt 1" in model.prompts[3]


class Charge(BaseModel):
    card: str
    amount: Decimal
    currency: str = "usd"
    request: str = Field(default_factory=lambda: uuid.uuid4().hex)

    @field_validator("card")
    @classmethod
    def upper(cls, card):
        return card.upper()


@tool
def injected(amount: int, runtime: ToolRuntime, currency: str = "usd"):
    """Charge."""


TYPED = StructuredTool(name="charge", args_schema=Charge, func=print)
PROPERTIES = {"amount": {"type": "number"}, "currency": {"type": "string", "default": "usd"}}
REMOTE = StructuredTool(name="charge", args_schema={"properties": PROPERTIES}, func=print)


@pytest.mark.parametrize(
    ("charge", "one", "other", "same"),
    [
        (
            TYPED,
            {"card": "a", "amount": "5.0"},
            {"card": "A", "amount": 5, "currency": "usd"},
            True,
        ),
        (TYPED, {"card": "a", "amount": 5}, {"card": "a", "amount": 5, "currency": "eur"}, False),
        (injected, {"amount": "5"}, {"amount": 5, "currency": "usd"}, True),
        (injected, {"amount": 5}, {"amount": 6}, False),
        (REMOTE, {"amount": 5.0}, {"amount": 5, "currency": "usd"}, True),
        (REMOTE, {"amount": 5}, {"amount": 5, "currency": "eur"}, False),
    ],
)
def test_arguments_are_compared_as_the_tool_reads_them(charge, one, other, same):
    assert (effective_arguments(charge, one) == effective_arguments(charge, other)) is same


@pytest.mark.parametrize("seed", range(20))
def test_no_action_runs_twice_and_each_that_the_model_insists_on_runs(seed):
    rng, outbox, script, wanted = random.Random(seed), Outbox(), [], set()
    for attempt in range(1, 4):
        for _ in range(rng.randrange(3)):
            names = rng.choices(["ann", "ANN", "bob", "eve", "EVE"], k=rng.randint(1, 3))
            made = [("send", {"to": name} | rng.choice([{}, {"body": ""}])) for name in names]
            script += [calls(*made), calls(*made)]
            wanted.update(name.lower() for name in names)
        script.append(f"draft {attempt}")

    def lowers(task, draft):
        return Verdict(passed=True, edited=draft.output | {"to": draft.output["to"].lower()})

    saver = {"checkpointer": rng.choice([None, InMemorySaver()])}
    options = {"once": ["send"], "guards": {"send": lowers}, "agent": saver}
    agent = agent_of(ScriptedModel(script), scoring(0, 0, 1), tools=[outbox.tool], **options)
    agent.invoke({"messages": "Go."}, THREAD)
    assert sorted(outbox.sent) == sorted(wanted)


def test_parallel_calls_that_a_person_makes_equal_run_once(chat):
    outbox, saver = Outbox(), {"checkpointer": InMemorySaver()}
    model = ScriptedModel([calls(("send", {"to": "bob"}), ("send", {"to": "bbo"})), "draft 1"])
    options = {"once": ["send"], "guards": {"send": Person()}, "agent": saver}
    agent = agent_of(model, scoring(1), tools=[outbox.tool], **options)
    for pause in chat(agent, "Go.", THREAD)["__interrupt__"]:
        chat(agent, Command(resume={pause.id: {"edited": {"to": "bob"}}}), THREAD)
    assert outbox.sent == ["bob"]


def test_a_tool_that_pauses_or_raises_is_run_again(chat):
    runs = []

    @tool
    def send(to: str) -> str:
        """Send an email."""
        runs.append(interrupt("Sure?"))
        if len(runs) == 1:
            raise ConnectionError
        return "sent"

    middleware = [
        ToolRetryMiddleware(initial_delay=0, jitter=False),
        ReflexionMiddleware(scoring(1), once=["send"]),
    ]
    model = ScriptedModel([calling("send", to="bob"), "draft 1"])
    agent = create_agent(model, [send], middleware=middleware, checkpointer=InMemorySaver())
    state = chat(agent, "Go.", THREAD)
    while "__interrupt__" in state:
        state = chat(agent, Command(resume="yes"), THREAD)
    assert results(state) == ["sent"]


def mailing(folder, given, script, *, dies=False):
    def send(to: str, body: str = "") -> str:
        """Send an email."""
        with (folder / "outbox").open("a") as outbox:
            print(to, file=outbox)
        if dies:
            os.kill(os.getpid(), signal.SIGKILL)
        return "sent"

    with SqliteSaver.from_conn_string(str(folder / "threads.db")) as saver:
        options = {"tools": [send], "once": ["send"], "agent": {"checkpointer": saver}}
        agent = agent_of(ScriptedModel(script), scoring(1), **options)
        state = agent.invoke(given, THREAD, durability="sync")
        return state, list(agent.get_state_history(THREAD))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_after_a_kill_inside_the_tool_its_outcome_is_unknown(tmp_path):
    arguments = tmp_path, {"messages": "Go."}, [send("bob")]
    child = multiprocessing.get_context("fork").Process(
        target=mailing, args=arguments, kwargs={"dies": True}
    )
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    state, history = mailing(tmp_path, None, [send("bob"), send("bob", "Again"), "draft 1"])
    assert (tmp_path / "outbox").read_text().split() == ["bob"]
    assert [text[:22] for text in results(state)[:2]] == ["The outcome is unknown"] * 2
    assert results(state)[2].startswith("Not run yet")
    assert {saved.config["configurable"]["checkpoint_ns"] for saved in history} == {""}

    mailing(tmp_path, {"messages": "It did not come. Send it again."}, [send("bob"), "draft 1"])
    assert (tmp_path / "outbox").read_text().split() == ["bob", "bob"]


def test_only_the_model_is_told_that_a_result_is_an_earlier_calls(chat):
    model = ScriptedModel([send("bob"), send("bob"), "draft 1"])
    state = chat(agent_of(model, scoring(1), tools=[Outbox().tool], once=["send"]))
    assert (results(state), "not run again" in model.prompts[2]) == (["receipt 1"] * 2, True)


@pytest.mark.parametrize(
    ("error", "runs"), [(TimeoutError, 1), (ConnectionResetError, 1), (ValueError, 2)]
)
def test_a_call_whose_answer_was_lost_is_not_run_again(error, runs):
    paid = []

    @tool
    def pay(order: str) -> str:
        """Pay for an order."""
        paid.append(order)
        if len(paid) == 1:
            raise error("It broke.")
        return "paid"

    model = ScriptedModel([calling("pay", order="A"), "Done."])
    check = ReflexionMiddleware(lambda task, draft: True, once={"pay": ["order"]})
    agent = create_agent(model, [pay], middleware=[check], checkpointer=InMemorySaver())
    with pytest.raises(error):
        agent.invoke({"messages": "Pay."}, THREAD)
    told = results(agent.invoke(None, THREAD))
    assert (len(paid), "unknown" in told[0]) == (runs, runs == 1)
