import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from reflexion_graph import ReflexionMiddleware, Verdict
from reflexion_graph.middleware import for_clients
from reflexion_graph.testing import ScriptedModel
from tests.support.agents import Outbox, agent_of
from tests.support.parts import THREAD, calling

MODES = ["messages", "updates", "values", "custom"]


@pytest.fixture(params=["stream", "astream"])
def watch(request):
    def watch(agent, modes=MODES):
        arguments = {"messages": "Write it."}, THREAD

        async def collect():
            return [c async for c in agent.astream(*arguments, stream_mode=modes, subgraphs=True)]

        if request.param == "astream":
            return asyncio.run(collect())
        return list(agent.stream(*arguments, stream_mode=modes, subgraphs=True))

    return watch


def messages_in(value):
    if isinstance(value, BaseMessage):
        return [value]
    items = value.values() if isinstance(value, dict) else value
    return (
        [m for item in items for m in messages_in(item)]
        if isinstance(value, dict | list | tuple)
        else []
    )


def secretive(**options):
    """All that is private has SECRET in it. The judge is an agent, with streams of its own."""
    grader = create_agent(ScriptedModel(lambda prompt: "SECRET reason"))

    def judge(task, draft):
        reason = grader.invoke({"messages": "Grade it."})["messages"][-1].text
        return Verdict(passed="SECRET" not in draft, feedback=reason)

    outbox = Outbox()
    script = [calling("send", to="bob"), "SECRET draft", "SECRET reflection", "The answer."]
    guards = {"send": lambda task, draft: Verdict(passed=False, feedback="SECRET policy")}
    saver = {"checkpointer": InMemorySaver()}
    options["strategy"] = "reflexion"
    return agent_of(
        ScriptedModel(script), judge, None, [outbox.tool], saver, guards=guards, **options
    )


def test_no_stream_has_a_rejected_draft_a_reflection_or_a_judges_reply(watch):
    chunks = watch(secretive())
    assert "SECRET" not in str(messages_in(chunks))
    assert "SECRET" not in str([data for _, mode, data in chunks if mode in ("custom", "messages")])
    said = [data[0].text for _, mode, data in chunks if mode == "messages" and data[0].type == "ai"]
    assert list(filter(None, said)) == ["The answer."]
    events = [data for _, mode, data in chunks if mode == "custom"]
    assert [event["type"] for event in events] == [
        *("drafting", "guarded", "drafted", "evaluated", "reflecting", "reflected"),
        *("drafting", "drafted", "evaluated", "stopped"),
    ]
    assert [e["verdict"]["passed"] for e in events if e["type"] == "evaluated"] == [False, True]
    assert "SECRET draft" in str(chunks[-1][2]["result"])


def test_an_agent_for_clients_shows_nothing_private_anywhere(watch):
    agent = for_clients(secretive())
    assert "SECRET" not in str(watch(agent))
    assert agent.get_state(THREAD).values.keys() == {"messages"}
    assert for_clients(secretive()).invoke({"messages": "Write it."}, THREAD).keys() == {"messages"}


def test_a_rejected_structured_answer_is_in_no_stream(watch):
    class Name(BaseModel):
        name: str

    model = ScriptedModel([calling("Name", name="SECRET"), calling("Name", name="Ada")])
    options = {"response_format": ToolStrategy(Name)}
    chunks = watch(for_clients(agent_of(model, lambda t, d: "Ada" in d, agent=options)))
    assert "SECRET" not in str(chunks)
    assert [data for _, mode, data in chunks if mode == "values"][-1][
        "structured_response"
    ].name == "Ada"


def test_drafts_streams_each_token_after_the_event_that_labels_it(watch):
    model = GenericFakeChatModel(messages=iter(["bad one", "my note", "good one"]))
    check = ReflexionMiddleware(
        lambda task, draft: "good" in draft, strategy="reflexion", stream="drafts"
    )
    chunks = watch(create_agent(model, middleware=[check]), ["messages", "custom", "values"])
    order = [
        data["type"] if mode == "custom" else data[0].text.strip()
        for _, mode, data in chunks
        if mode != "values"
    ]
    assert list(filter(None, order)) == [
        *("drafting", "bad", "one", "drafted", "evaluated"),
        *("reflecting", "my", "note", "reflected"),
        *("drafting", "good", "one", "drafted", "evaluated", "stopped"),
    ]
    assert [message.text for message in chunks[-1][2]["messages"]] == ["Write it.", "good one"]
