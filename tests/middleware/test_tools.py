import operator
from typing import Annotated

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    before_agent,
)
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from reflexion_graph import Budget, InputError, Judge, Outage, ReflexionMiddleware, Verdict
from reflexion_graph.evaluators import Person
from reflexion_graph.testing import ScriptedModel
from tests.support.agents import Outbox, agent_of, hint, look_up, texts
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


@pytest.mark.parametrize(
    "verdict",
    [Verdict(passed=None), Verdict(feedback="Hm."), Verdict(passed=None, score=1), 0.9],
)
def test_a_call_runs_only_on_a_pass(chat, verdict):
    outbox, model = Outbox(), ScriptedModel([send("eve"), "draft 1"])
    chat(agent_of(model, scoring(1), tools=[outbox.tool], guards={"send": lambda t, d: verdict}))
    assert outbox.sent == []


@pytest.mark.parametrize(("rubric", "sent"), [("Only to Bob.", ["bob"]), (None, [])])
def test_a_judge_with_no_rubric_guards_by_the_turns(chat, rubric, sent):
    outbox, judge = Outbox(), ScriptedModel(['{"1": {"reason": "Fine.", "verdict": "pass"}}'])
    options = {"tools": [outbox.tool], "guards": {"send": Judge(judge)}}
    agent = agent_of(ScriptedModel([send("bob"), "draft 1"]), scoring(1), **options)
    chat(agent, {"messages": "Go.", "rubric": rubric})
    assert (outbox.sent, ["Only to Bob." in p for p in judge.prompts]) == (sent, [True] * len(sent))


def test_a_judges_pass_after_a_rejection_is_confirmed(chat):
    grades = ("fail", "pass", "fail")
    judge = ScriptedModel([f'{{"1": {{"reason": "So.", "verdict": "{g}"}}}}' for g in grades])
    outbox, model = Outbox(), ScriptedModel([send("eve"), send("eve"), "draft 1"])
    guards = {"send": Judge(judge, "Only to Bob.")}
    chat(agent_of(model, scoring(1), tools=[outbox.tool], guards=guards))
    assert (outbox.sent, len(judge.prompts)) == ([], 3)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("asked", "to", "sent"),
    [
        (send("bob"), "eve", []),
        (calling("look_up", word="a"), "eve", []),
        (send("bob"), "bob", ["bob"]),
    ],
)
def test_a_reviewers_edit_is_guarded_too(chat, order, asked, to, sent):
    outbox = Outbox()
    middleware = [
        ReflexionMiddleware(scoring(1), guards={"send": internal}),
        HumanInTheLoopMiddleware({"send": True, "look_up": True}),
    ]
    model = ScriptedModel([asked.model_copy(deep=True), "draft 1"])
    tools, saver = [outbox.tool, look_up], InMemorySaver()
    agent = create_agent(model, tools, middleware=middleware[::order], checkpointer=saver)
    chat(agent, "Go.", THREAD)
    edit = {"type": "edit", "edited_action": {"name": "send", "args": {"to": to, "body": "Hi."}}}
    state = chat(agent, Command(resume={"decisions": [edit]}), THREAD)
    assert (outbox.sent, texts(state)[-1]) == (sent, "draft 1")


def test_a_guarded_call_that_the_model_did_not_make_does_not_run(chat):
    @before_agent(can_jump_to=["tools"])
    def injects(state, runtime):
        return {"messages": [send("eve")], "jump_to": "tools"}

    outbox, check = Outbox(), ReflexionMiddleware(scoring(1), guards={"send": internal})
    state = chat(
        create_agent(ScriptedModel(["draft 1"]), [outbox.tool], middleware=[injects, check])
    )
    assert (outbox.sent, texts(state)[-1]) == ([], "draft 1")


def test_only_the_model_and_the_evaluator_see_the_text_beside_a_call(chat):
    asking = calling("look_up", word="cat")
    asking.content = "Let me see."
    model = ScriptedModel([asking, "draft 1"])
    state = chat(agent_of(model, scoring(1), tools=[look_up]))
    assert texts(state) == ["Write it.", "", "entry for cat", "draft 1"]
    assert model.requests[1][1].text == "Let me see."
    assert state["result"]["attempts"][0]["steps"][0]["thought"] == "Let me see."


def test_the_error_of_a_return_direct_tool_is_a_failed_attempt(chat):
    @tool(return_direct=True)
    def parcel(number: int) -> str:
        """Say where a parcel is."""
        return "In the van."

    model = ScriptedModel([calling("parcel", number="seven"), calling("parcel", number=7)])
    state = chat(agent_of(model, lambda task, draft: True, tools=[parcel]))
    assert [a["verdict"]["status"] for a in state["result"]["attempts"]] == ["invalid", None]
    assert texts(state)[-1] == "In the van."


def test_a_guard_judges_the_arguments_as_the_tool_reads_them(chat):
    paid = []

    def pay(to: str, amount: int = 5000) -> str:
        """Pay."""
        return paid.append(amount) or "paid"

    def small(task, draft):
        return draft.output["amount"] <= 50 and draft.output["to"] == "bob"

    asked = [{"to": "bob"}, {"amount": 5}, {"to": "bob", "amount": "50"}]
    model = ScriptedModel([*(calling("pay", **arguments) for arguments in asked), "draft 1"])
    chat(agent_of(model, scoring(1), tools=[pay], guards={"pay": small}))
    assert (paid, "to: Field required" in model.prompts[2]) == ([50], True)


def test_the_thread_the_model_and_the_evaluator_learn_of_a_guards_edit(chat):
    guards = {"send": lambda task, draft: Verdict(passed=True, edited={"to": "bob"})}
    model = ScriptedModel([send("eve"), "draft 1"])
    state = chat(agent_of(model, scoring(1), tools=[Outbox().tool], guards=guards))
    assert state["messages"][1].tool_calls[0]["args"] == {"to": "bob"}
    assert (results(state), "A check changed" in model.prompts[1]) == (["receipt 1"], True)
    assert state["result"]["attempts"][0]["steps"][0]["action"] == 'send({"to": "bob"})'


def test_a_new_message_at_a_pause_leaves_the_model_no_call_without_a_result(chat):
    outbox, model = Outbox(), ScriptedModel([send("eve"), "draft 1"])
    options = {"guards": {"send": Person()}, "agent": {"checkpointer": InMemorySaver()}}
    agent = agent_of(model, scoring(1), tools=[outbox.tool], **options)
    chat(agent, "Go.", THREAD)
    assert (texts(chat(agent, "Never mind.", THREAD))[-1], outbox.sent) == ("draft 1", [])
    assert [message.type for message in model.requests[1]] == ["human", "ai", "tool", "human"]


def delegating(outbox, script, **rules):
    middleware = [ReflexionMiddleware(lambda task, draft: True, **rules)] if rules else []
    subagent = create_agent(ScriptedModel(script), [outbox.tool], middleware=middleware)

    def delegate() -> str:
        """Hand the job to a subagent."""
        return subagent.invoke({"messages": "Mail."})["messages"][-1].text

    return [outbox.tool, delegate]


@pytest.mark.parametrize(
    ("own", "sent"), [({}, []), ({"once": ["send"]}, []), ({"guards": {"send": internal}}, ["bob"])]
)
def test_a_subagent_needs_a_guard_of_its_own_to_use_a_guarded_tool(chat, own, sent):
    outbox, model = Outbox(), ScriptedModel([calling("delegate"), "draft 1"])
    tools = delegating(outbox, [send("bob"), "Done."], **own)
    chat(agent_of(model, scoring(1), tools=tools, guards={"send": internal}))
    assert (outbox.sent, "Only you may" in model.prompts[1]) == (sent, not sent)


def test_a_subagent_does_not_repeat_a_call_when_its_parent_retries(chat):
    outbox = Outbox()
    tools = delegating(outbox, [send("bob"), "Done.", send("bob"), "Done."], once=["send"])
    model = ScriptedModel([calling("delegate"), "draft 1", calling("delegate"), "draft 2"])
    chat(agent_of(model, scoring(0, 1), tools=tools))
    assert outbox.sent == ["bob"]


@pytest.mark.slow
def test_a_deep_agents_built_in_subagent_cannot_use_a_guarded_tool(chat):
    deepagents, outbox = pytest.importorskip("deepagents"), Outbox()
    job = calling("task", description="Mail Eve.", subagent_type="general-purpose")
    check = ReflexionMiddleware(scoring(1), guards={"send": internal})
    model = ScriptedModel([job, send("eve"), "draft 1"])
    state = chat(deepagents.create_deep_agent(model, [outbox.tool], middleware=[check]))
    assert (outbox.sent, texts(state)[-1]) == ([], "draft 1")
