import operator
import sqlite3
from contextlib import closing
from typing import Annotated

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware, wrap_tool_call
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from reflexion_graph import Budget, InputError, Judge, Outage, ReflexionMiddleware, Verdict
from reflexion_graph.evaluators import Person
from reflexion_graph.testing import ScriptedModel
from tests.support.agents import Outbox, agent_of, calls, hint, look_up, texts
from tests.support.parts import THREAD, calling, scoring, using


def send(to, body=""):
    return calling("send", to=to, body=body)


def results(state):
    return [message.text for message in state["messages"] if message.type == "tool"]


@pytest.mark.parametrize("strategy", ["reflexion", "resample", "vote", "tree"])
def test_a_model_that_repeats_no_call_that_it_sees_acts_once(chat, strategy):
    outbox = Outbox()
    model = ScriptedModel(lambda prompt: "draft 9" if "receipt" in prompt else send("bob"))
    state = chat(agent_of(model, scoring(), tools=[outbox.tool], strategy=strategy))
    assert (outbox.sent, results(state), len(state["result"]["attempts"])) == (
        ["bob"],
        ["receipt 1"],
        4,
    )


@pytest.mark.parametrize(
    ("once", "script", "sent"),
    [
        (["send"], [send("bob"), "draft 1", send("bob")], ["bob"]),
        (["send"], [send("bob"), send("bob"), "draft 1"], ["bob"]),
        (["send"], [send("bob", "Hi"), "draft 1", send("bob", "Hello")], ["bob"]),
        (["send"], [send("bob", "Hi"), send("bob", "And more"), "draft 1"], ["bob", "bob"]),
        (["send"], [send("bob"), "draft 1", send("eve")], ["bob", "eve"]),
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


def internal(task, draft):
    return draft.output["to"] == "bob" or Verdict(passed=False, feedback="Write only to Bob.")


def test_a_rejected_call_does_not_run_and_only_the_model_gets_the_feedback(chat):
    outbox, model = Outbox(), ScriptedModel([send("eve"), send("bob"), "draft 1"])
    options = {"tools": [outbox.tool], "guards": {"send": internal}, "once": {"send": []}}
    state = chat(agent_of(model, scoring(1), **options))
    assert outbox.sent == ["bob"]
    assert all("Write only to Bob." in prompt for prompt in model.prompts[1:])
    assert "Write only" not in str(state["messages"])
    assert [m.status for m in state["messages"] if m.type == "tool"] == ["error", "success"]
    assert "Write only" in state["result"]["attempts"][0]["steps"][0]["observation"]


def test_a_judge_guards_a_call_with_the_conversation_in_view_and_is_counted(chat):
    judge = ScriptedModel([using('{"1": {"reason": "Not asked for.", "verdict": "fail"}}', 1000)])
    outbox, model = Outbox(), ScriptedModel([calling("look_up", word="a"), send("eve"), "draft 1"])
    guards = {"send": Judge(judge, "The user asked for it.")}
    agent = agent_of(model, scoring(1), tools=[outbox.tool, look_up], guards=guards)
    result = chat(agent, {"messages": "Write it.", "rubric": "It rhymes."})["result"]
    assert all(part in judge.prompts[0] for part in ("Write it.", "entry for a", "`send`", "eve"))
    assert "rhymes" not in judge.prompts[0]
    assert (outbox.sent, result["usage"]["by_role"]["evaluator"]["total_tokens"]) == ([], 1000)


def test_a_person_may_guard_a_call_and_edit_it(chat):
    outbox, saver = Outbox(), {"checkpointer": InMemorySaver()}
    options = {"tools": [outbox.tool], "guards": {"send": Person()}, "agent": saver}
    agent = agent_of(ScriptedModel([send("eve"), "draft 1"]), scoring(1), **options)
    assert chat(agent, "Go.", THREAD)["__interrupt__"][0].value["draft"]["to"] == "eve"
    chat(agent, Command(resume={"edited": {"to": "bob"}}), THREAD)
    assert outbox.sent == ["bob"]


def test_a_guard_that_is_down_lets_nothing_through(chat):
    def down(task, draft):
        raise Outage("the policy service is down")

    outbox, model = Outbox(), ScriptedModel(["draft 1", send("bob")])
    with pytest.raises(Outage) as caught:
        chat(agent_of(model, scoring(), tools=[outbox.tool], guards={"send": down}))
    assert (outbox.sent, caught.value.result["output"]) == ([], "draft 1")


def test_a_model_that_insists_on_a_rejected_call_is_stopped(chat):
    outbox, model = Outbox(), ScriptedModel(lambda prompt: send("eve"))
    options = {"guards": {"send": internal}, "budget": Budget(attempts=2), "on_fail": "No."}
    state = chat(agent_of(model, scoring(), tools=[outbox.tool], **options))
    assert (len(model.prompts), texts(state)[-1], outbox.sent) == (3, "No.", [])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"guards": {"sned": internal}}, "Did you mean 'send'"),
        ({"once": ["sned"]}, "Did you mean 'send'"),
        ({"once": {"send": ["too"]}}, "Did you mean 'to'"),
    ],
)
def test_no_tool_runs_while_a_rule_is_misspelt(chat, rule, message):
    outbox = Outbox()
    with pytest.raises(InputError, match=message):
        chat(agent_of(ScriptedModel([send("eve")]), scoring(), tools=[outbox.tool], **rule))
    assert outbox.sent == []


class Notes(AgentState):
    title: str
    lines: Annotated[list, operator.add]


@tool
def note(text: str, runtime: ToolRuntime):
    """Keep a note."""
    done = ToolMessage("kept", tool_call_id=runtime.tool_call_id)
    return Command(update={"title": text, "lines": [text], "messages": [done]})


@pytest.mark.parametrize(
    ("scores", "kept"), [((0.5, 0, 0), "a"), ((0, 0.5, 0), "ab"), ((0, 0, 1), "abc")]
)
def test_state_that_tools_wrote_ends_as_the_winner_left_it(chat, scores, kept):
    script = [
        line for n, c in enumerate("abc", 1) for line in (calling("note", text=c), f"draft {n}")
    ]
    check = ReflexionMiddleware(scoring(*scores), hint, budget=Budget(attempts=3))
    agent = create_agent(
        ScriptedModel(script),
        [note],
        middleware=[check, ModelCallLimitMiddleware(thread_limit=99)],
        state_schema=Notes,
        checkpointer=InMemorySaver(),
    )
    chat(agent, "Go.", THREAD)
    state = agent.get_state(THREAD).values
    assert (state["title"], state["lines"]) == (kept[-1], list(kept))
    assert state["thread_model_call_count"] == 6  # what other middleware counts is not undone


@pytest.mark.slow
def test_a_deep_agents_files_end_as_the_winner_left_them(chat):
    deepagents = pytest.importorskip("deepagents")
    script = [
        calling("write_file", file_path="/a.txt", content="good"),
        "draft 1",
        calling("edit_file", file_path="/a.txt", old_string="good", new_string="bad"),
        calling("write_file", file_path="/b.txt", content="litter"),
        "draft 2",
    ]
    check = ReflexionMiddleware(scoring(0.7, 0.1), hint, budget=Budget(attempts=2))
    saver = InMemorySaver()
    agent = deepagents.create_deep_agent(
        ScriptedModel(script), middleware=[check], checkpointer=saver
    )
    chat(agent, "Go.", THREAD)
    files = agent.get_state(THREAD).values["files"]
    assert {path: file["content"] for path, file in files.items()} == {"/a.txt": "good"}
