"""What can leave `for_clients(agent)`."""

import asyncio
import random
from collections import Counter
from typing import get_args

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, StreamMode

from reflexion_graph import InputError, Outage, ReflexionError, ReflexionMiddleware, Verdict
from reflexion_graph.evaluators import Person
from reflexion_graph.middleware import for_clients
from reflexion_graph.middleware.public import NOTHING, PublicView
from reflexion_graph.testing import ScriptedModel
from tests.support.agents import Outbox, agent_of, texts
from tests.support.parts import THREAD, calling
from tests.support.random_agents import MARKER, RandomAgent, answer_to

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore:.*(beta|experimental)"
)
MODES = list(get_args(StreamMode))


async def drain(parts, seen):
    async for part in parts:
        seen.append(part)


async def watch(agent, given, way, seen):
    """Run the agent in one of the ways that there are, and add all that comes out to `seen`."""
    everything = {"stream_mode": MODES, "subgraphs": True}
    match way:
        case "invoke":
            seen.append(await asyncio.to_thread(agent.invoke, given, THREAD))
        case "stream":
            await asyncio.to_thread(seen.extend, agent.stream(given, THREAD, **everything))
        case "astream v2":
            await drain(agent.astream(given, THREAD, version="v2", **everything), seen)
        case "private keys":
            keys = ["messages", "result", "reflexion"]
            await drain(agent.astream(given, THREAD, output_keys=keys, **everything), seen)
        case "events v1":
            await drain(agent.astream_events(given, THREAD, version="v1"), seen)
        case "events v2":
            await drain(agent.astream_events(given, THREAD, version="v2", **everything), seen)
        case "events v3":
            await drain(await agent.astream_events(given, THREAD, version="v3"), seen)
        case "log":
            await drain(agent.astream_log(given, THREAD | {"recursion_limit": 500}), seen)


WAYS = [
    *("invoke", "stream", "astream v2", "private keys"),
    *("events v1", "events v2", "events v3", "log"),
]


async def play(seed, serve):
    """Two turns of a random agent, resumed until they end. Returns it, and all that came out."""
    rng, random_agent, seen = random.Random(seed), RandomAgent(seed), []
    agent = serve(random_agent.build(InMemorySaver()))
    for _ in range(2):
        given = {"messages": "Hello."}
        random_agent.new_turn()
        while True:
            try:
                await watch(agent, given, rng.choice(WAYS), seen)
            except ReflexionError as error:
                seen.append((error, vars(error)))
            seen.append(state := await agent.aget_state(THREAD, subgraphs=True))
            if not (state.next or state.interrupts):
                break
            answers = {pause.id: answer_to(pause.value) for pause in state.interrupts}
            random_agent.happened["interrupt"] += len(answers)
            given = Command(resume=answers) if answers else None
        reply = state.values["messages"][-1]
        assert reply.text.strip()
        random_agent.happened["answer" if "fine" in reply.text else "fallback"] += 1
    await drain(agent.aget_state_history(THREAD), seen)
    seen += [agent.get_state(THREAD), *agent.get_state_history(THREAD, limit=5)]
    return random_agent, repr(seen)


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 20])
def test_no_rejected_text_leaves_a_random_agent_and_no_tool_runs_without_a_pass(first):
    happened = Counter()
    for seed in range(first, first + 20):
        random_agent, seen = asyncio.run(play(seed, for_clients))
        place = seen.find(MARKER)
        assert place < 0, (seed, seen[max(0, place - 600) : place + 100])
        assert random_agent.breaches == [], seed
        happened += random_agent.happened
    assert happened.keys() == {
        *("answer", "fallback", "draft rejected", "call rejected", "payment", "direct result"),
        *("interrupt", "model outage", "evaluator error"),
    }


@pytest.mark.slow
def test_the_same_agents_show_the_marker_to_their_developer():
    assert all(MARKER in asyncio.run(play(seed, lambda agent: agent))[1] for seed in range(3))


def test_a_stream_mode_or_a_field_that_is_not_listed_stays_in():
    view = PublicView(["messages"], reviews=False)
    assert view.part("a later mode", {"draft": MARKER}) is NOTHING
    assert view.part("tasks", {"id": "1", "a later field": MARKER}) == {"id": "1"}


def retrying(*first, **options):
    model = ScriptedModel([*first, f"{MARKER} draft", "The answer."])
    return agent_of(model, lambda task, draft: MARKER not in draft, **options)


@pytest.mark.parametrize("subgraphs", [False, True])
@pytest.mark.parametrize("mode", ["values", ["values"], None])
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stream_has_the_shape_of_any_agents(version, mode, subgraphs):
    def shape(agent):
        options = {"stream_mode": mode, "subgraphs": subgraphs, "version": version}
        part = next(iter(agent.stream({"messages": "Hi."}, **options)))
        if version == "v2":
            return sorted(part), part["type"], part["ns"]
        return part[:-1] if isinstance(part, tuple) else type(part)

    assert shape(for_clients(retrying())) == shape(retrying())


@pytest.mark.parametrize("serve", [for_clients, lambda agent: agent])
def test_a_front_end_that_listens_to_chat_models_gets_the_answer_alone(serve):
    outbox, events = Outbox(), []
    asking = calling("send", to="bob")
    asking.content = MARKER
    agent = serve(retrying(asking, tools=[outbox.tool]))
    asyncio.run(drain(agent.astream_events({"messages": "Hi."}), events))
    tokens = [e["data"]["chunk"].text for e in events if e["event"] == "on_chat_model_stream"]
    assert "".join(tokens) == "The answer."
    assert MARKER not in repr([e for e in events if not e["event"].startswith("on_chain")])
    assert [e["data"]["output"].text for e in events if e["event"] == "on_tool_end"] == [
        "receipt 1"
    ]
    assert [e["data"]["input"] for e in events if e["event"] == "on_tool_start"] == [{"to": "bob"}]
    assert texts(events[-1]["data"]["output"]) == ["Hi.", "", "receipt 1", "The answer."]


def test_the_developers_own_callbacks_still_see_every_draft():
    class Tracer(BaseCallbackHandler):
        replies = []

        def on_llm_end(self, response, **about):
            self.replies.append(response.generations[0][0].text)

    for_clients(retrying()).invoke({"messages": "Hi."}, {"callbacks": [Tracer()]})
    assert Tracer.replies == [f"{MARKER} draft", "The answer."]


@pytest.mark.parametrize("way", WAYS)
def test_it_shows_no_more_as_a_node_of_another_graph(way):
    builder = StateGraph(MessagesState).add_node("agent", for_clients(retrying()))
    parent, seen = builder.add_edge(START, "agent").compile(InMemorySaver()), []
    way = "stream" if way == "private keys" else way
    asyncio.run(watch(parent, {"messages": "Hi."}, way, seen))
    assert ("The answer." in repr(seen), MARKER in repr(seen)) == (True, False)


def test_a_guarded_calls_arguments_are_shown_once_they_have_passed():
    calls = [calling("send", to=MARKER), calling("send", to="bob")]
    guards = {"send": lambda task, draft: draft.output["to"] == "bob"}
    state = for_clients(retrying(*calls, tools=[Outbox().tool], guards=guards)).invoke(
        {"messages": "Hi."}
    )
    made = [call["args"] for m in state["messages"] if m.type == "ai" for call in m.tool_calls]
    assert made == [{}, {"to": "bob"}]


def test_a_direct_result_is_streamed_once_it_has_passed():
    results = iter([MARKER, "In the van."])

    @tool(return_direct=True)
    def parcel() -> str:
        """Say where the parcel is."""
        return next(results)

    agent = for_clients(retrying(calling("parcel"), calling("parcel"), tools=[parcel]))
    parts = agent.stream({"messages": "Hi."}, stream_mode="messages")
    assert [message.text for message, _ in parts if message.text] == ["In the van."]


@pytest.mark.parametrize("reviews", [False, True])
def test_a_draft_under_review_is_shown_only_to_reviewers(reviews):
    agent = agent_of(ScriptedModel(["A draft."]), Person(), agent={"checkpointer": InMemorySaver()})
    served = for_clients(agent, reviews=reviews)
    (pause,) = served.invoke({"messages": "Hi."}, THREAD)["__interrupt__"]
    assert ("A draft." in repr(pause), "passed" in pause.response_schema["properties"]) == (
        reviews,
        True,
    )
    assert agent.get_state(THREAD).interrupts[0].value["draft"] == "A draft."
    assert texts(served.invoke(Command(resume="pass"), THREAD)) == ["Hi.", "A draft."]


def test_a_client_who_guards_a_call_sees_that_call():
    options = {"guards": {"send": Person()}, "agent": {"checkpointer": InMemorySaver()}}
    agent = for_clients(retrying(calling("send", to="bob"), tools=[Outbox().tool], **options))
    (pause,) = agent.invoke({"messages": "Hi."}, THREAD)["__interrupt__"]
    assert (pause.value["tool"], pause.value["draft"]) == ("send", {"to": "bob", "body": ""})


def test_an_error_keeps_its_kind_and_its_cause():
    def down(task, draft):
        raise Outage(f"No verdict on {draft.text}")

    with pytest.raises(Outage) as caught:
        for_clients(agent_of(ScriptedModel([MARKER]), down)).invoke({"messages": "Hi."})
    assert (MARKER in str(caught.value), caught.value.result) == (False, None)
    assert caught.value.__cause__.result["output"] == MARKER


def test_the_state_of_a_subgraph_is_refused():
    agent = for_clients(retrying(agent={"checkpointer": InMemorySaver()}))
    with pytest.raises(InputError, match="subgraphs"):
        agent.get_state({"configurable": {"thread_id": "t", "checkpoint_ns": "tools:1"}})


def test_drafts_are_streamed_if_the_developer_asks_for_that():
    model = GenericFakeChatModel(messages=iter([AIMessage("bad one"), AIMessage("good one")]))
    check = ReflexionMiddleware(
        lambda task, draft: Verdict(passed="good" in draft), strategy="resample", stream="drafts"
    )
    agent = for_clients(create_agent(model, middleware=[check]))
    parts = agent.stream({"messages": "Hi."}, stream_mode="messages")
    assert "".join(message.text for message, _ in parts) == "bad onegood one"
