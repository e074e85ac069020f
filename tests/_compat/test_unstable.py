"""What we rely on in our dependencies' private and unstable APIs. Read a failure here first."""

import asyncio
import inspect
import operator
import subprocess
import sys
from typing import Annotated, NotRequired, TypedDict

import openai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, AgentState
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config, get_stream_writer
from langgraph.graph import START, StateGraph

from reflexion_graph._compat import agents, graphs
from reflexion_graph._compat.graphs import has_checkpointer
from reflexion_graph._compat.providers import (
    ChatOpenAIHooks,
    client_has_retried,
    uses_responses_api,
    with_client_options,
)
from reflexion_graph.testing import ScriptedModel
from tests.support.openai_server import Fail, OpenAIServer, Say

THREAD = {"configurable": {"thread_id": "1"}}


def one_node(state, node, checkpointer=None):
    graph = StateGraph(state).add_node("only", node).add_edge(START, "only")
    return graph.compile(checkpointer=checkpointer)


def chat(server, cls=ChatOpenAI, **settings):
    return cls(model="m", base_url=server.url, api_key="made-up", **settings)


@pytest.mark.slow
def test_importing_it_imports_nothing_heavy():
    code = "import sys, reflexion_graph._compat.providers; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "reflexion_graph._compat.providers" in imported
    assert {"openai", "langchain_openai", "langchain.agents"}.isdisjoint(imported)


def test_a_delta_channel_stores_each_write_once_and_reads_all_of_them_back():
    def extend(items, writes):
        return [*items, *(item for write in writes for item in write)]

    class State(TypedDict):
        items: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=100)]

    saver = InMemorySaver()
    words = iter(["first", "second", "third"])
    for _ in range(3):
        one_node(State, lambda state: {"items": [next(words)]}, saver).invoke({"items": []}, THREAD)
    reopened = one_node(State, lambda state: {}, saver).get_state(THREAD)
    assert reopened.values == {"items": ["first", "second", "third"]}
    assert repr([saver.storage, saver.writes, saver.blobs]).count("first") == 1


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("saved", [False, True])
def test_a_node_can_tell_whether_there_is_a_checkpointer(saved, nested):
    class State(TypedDict):
        found: bool | None

    def look(state):
        return {"found": has_checkpointer()}

    node = one_node(State, look) if nested else look
    graph = one_node(State, node, InMemorySaver() if saved else None)
    assert graph.invoke({"found": None}, THREAD) == {"found": saved}
    assert has_checkpointer() is False


def test_private_state_is_checkpointed_but_is_neither_input_nor_output():
    class State(AgentState):
        turns: NotRequired[Annotated[int, PrivateStateAttr]]

    class Counter(AgentMiddleware):
        state_schema = State

        def before_agent(self, state, runtime):
            return {"turns": state.get("turns", 0) + 1}

    agent = create_agent(
        ScriptedModel(["hi"]), middleware=[Counter()], checkpointer=InMemorySaver()
    )
    assert "turns" not in agent.invoke({"messages": ["hi"], "turns": 40}, THREAD)
    assert agent.get_state(THREAD).values["turns"] == 1


@pytest.mark.parametrize("retries", [0, 1])
def test_the_sdk_marks_a_request_that_is_a_retry(retries):
    with (
        OpenAIServer(lambda text: Fail(500, headers={"Retry-After-Ms": 1})) as server,
        pytest.raises(openai.InternalServerError) as caught,
    ):
        chat(server, max_retries=retries).invoke("hi")
    assert client_has_retried(caught.value.request.headers) is bool(retries)


@pytest.mark.parametrize(
    ("settings", "asked", "responses"),
    [({}, {}, False), ({"use_responses_api": True}, {}, True), ({}, {"truncation": "auto"}, True)],
)
def test_the_api_that_a_request_goes_to_is_known_beforehand(settings, asked, responses):
    with OpenAIServer(["hello"]) as server:  # It has no Responses API.
        model = chat(server, **settings)
        assert uses_responses_api(model, asked) is responses
        if responses:
            with pytest.raises(openai.NotFoundError):
                model.invoke("hi", **asked)
        else:
            assert model.invoke("hi", **asked).text == "hello"


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_a_copy_with_other_client_options_uses_them(way):
    with OpenAIServer(lambda text: Fail(500)) as server:
        model = chat(server)
        copy = with_client_options(model, timeout=7, async_headers={"X-Try": "1"}, fields={"n": 1})
        with pytest.raises(openai.InternalServerError):
            asyncio.run(copy.ainvoke("hi")) if way == "ainvoke" else copy.invoke("hi")
    [headers] = server.headers
    assert float(headers["x-stainless-read-timeout"]) == 7
    assert ("x-try" in headers, server.requests[0]["n"]) == (way == "ainvoke", 1)
    assert (model.root_client.max_retries, model.root_client.timeout, model.n) == (2, None, None)


@pytest.mark.parametrize("name", [name for name in vars(ChatOpenAIHooks) if name[:2] != "__"])
def test_each_override_has_chat_openais_parameters_and_no_hook_shadows_a_method(name):
    if name in ("_provider_name", "_edit_request", "_edit_reply"):
        assert not hasattr(ChatOpenAI, name)
    else:
        ours, theirs = (inspect.signature(getattr(c, name)) for c in (ChatOpenAIHooks, ChatOpenAI))
        assert list(ours.parameters) == list(theirs.parameters)


@pytest.mark.parametrize("streaming", [False, True])
def test_chat_openai_calls_every_hook(streaming):
    class Hooked(ChatOpenAIHooks, ChatOpenAI):
        def _provider_name(self):
            return "ours"

        def _edit_request(self, payload):
            payload["user"] = "edited"

        def _edit_reply(self, message, raw):
            message.additional_kwargs["seen"] = raw.get("reasoning") or ""

    class Listener(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, messages, *, metadata, **kwargs):
            self.provider = metadata["ls_provider"]

    listener = Listener()
    with OpenAIServer([Say("hello", reasoning="be kind", reasoning_key="reasoning")]) as server:
        reply = chat(server, Hooked, streaming=streaming).invoke("hi", {"callbacks": [listener]})
    assert (listener.provider, server.requests[0]["user"]) == ("ours", "edited")
    assert (reply.text, reply.additional_kwargs["seen"]) == ("hello", "be kind")


class Notes(TypedDict, total=False):
    title: str
    lines: Annotated[list, operator.add]


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_a_node_can_reach_the_nodes_of_its_graph(way):
    found = []
    node = RunnableLambda(lambda state: found.extend(graphs.running_nodes()))
    state = getattr(one_node(Notes, node), way)({})
    if way == "ainvoke":
        asyncio.run(state)
    assert any(each is node for each in found)


def test_a_node_can_tell_which_keys_it_has_written_and_which_have_reducers():
    def node(state):
        get_config()["configurable"]["__pregel_send"]([("lines", ["b"])])  # as deepagents writes
        assert graphs.written_keys() == {"lines"}
        return {"title": str([graphs.has_reducer(key) for key in ("lines", "title")])}

    assert one_node(Notes, node).invoke({"lines": ["a"]}) == {
        "lines": ["a", "b"],
        "title": "[True, False]",
    }


@pytest.mark.parametrize("subgraphs", [False, True])
def test_a_node_can_keep_its_models_and_subgraphs_out_of_the_streams(subgraphs):
    def inner(state):
        get_stream_writer()("event")
        return {"title": ScriptedModel(["secret"]).invoke("Hi.").text}

    def node(state):
        with graphs.using_config(graphs.without_streams(get_config(), str.upper)):
            assert one_node(Notes, inner).invoke({})["title"] == "secret"

    modes = ["messages", "values", "updates", "custom"]
    chunks = str(list(one_node(Notes, node).stream({}, stream_mode=modes, subgraphs=subgraphs)))
    assert ("secret" in chunks, "EVENT" in chunks) == (False, True)


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_a_built_agent_can_be_given_one_more_model_wrapper(way):
    def wrap(request, handler):
        return handler(request.override(model=ScriptedModel(["wrapped"])))

    agent = create_agent(ScriptedModel(["own"]))
    state = getattr(agents.with_model_wrapper(agent, wrap, wrap), way)({"messages": "Hi."})
    assert (asyncio.run(state) if way == "ainvoke" else state)["messages"][-1].text == "wrapped"
    assert agent.invoke({"messages": "Hi."})["messages"][-1].text == "own"
    assert agents.with_model_wrapper(one_node(Notes, print), wrap, wrap) is None
