"""What we rely on in the private APIs of LangGraph and LangChain, and what if one has gone."""

import ast
import asyncio
import importlib
import operator
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Annotated, NotRequired, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, AgentState
from langchain.agents.middleware.types import PrivateStateAttr
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config, get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

import reflexion_graph
from reflexion_graph import (
    Budget,
    ReflexionError,
    ReflexionMiddleware,
    create_reflexion,
    dual,
    from_agent,
)
from reflexion_graph._compat import graphs
from reflexion_graph._compat.graphs import has_checkpointer, with_model_wrapper
from reflexion_graph.evaluators import Person
from reflexion_graph.middleware import for_clients
from reflexion_graph.testing import ScriptedModel
from tests.support.drivers import by_hand
from tests.support.parts import THREAD, calling, numbered, outputs, scoring
from tests.support.renaming import renamed


def one_node(state, node, checkpointer=None):
    graph = StateGraph(state).add_node("only", node).add_edge(START, "only")
    return graph.compile(checkpointer=checkpointer)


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
        hidden = graphs.without_streams(get_config(), str.upper)
        with dual.setting(var_child_runnable_config, hidden):
            assert one_node(Notes, inner).invoke({})["title"] == "secret"

    modes = ["messages", "values", "updates", "custom"]
    chunks = str(list(one_node(Notes, node).stream({}, stream_mode=modes, subgraphs=subgraphs)))
    assert ("secret" in chunks, "EVENT" in chunks) == (False, True)


def drafts():
    return ScriptedModel(["draft 1", "draft 2"])


def graph():
    result = create_reflexion(drafts(), scoring(0, 1)).invoke({"task": "Write it."})["result"]
    assert (result["output"], result["passed"]) == ("draft 2", True)


def checkpointed_graph():
    built = create_reflexion(numbered, scoring(0, 1), strategy="tree", checkpointer=InMemorySaver())
    assert built.invoke({"task": "Write it."}, THREAD)["result"]["output"] == "draft 2"


def wired_by_hand():
    graph = by_hand(
        ScriptedModel(["draft 1", "why", "draft 2"]), scoring(0, 1), strategy="reflexion"
    )
    result = graph.invoke({"task": "Write it."})["result"]
    assert result["attempts"][0]["reflection"] == "why"


def person():
    built = create_reflexion(numbered, Person(), checkpointer=InMemorySaver())
    assert "__interrupt__" in built.invoke({"task": "Write it."}, THREAD)


def streamed(wrap=lambda agent: agent):
    agent = wrap(create_agent(drafts(), middleware=[ReflexionMiddleware(scoring(0, 1))]))
    parts = str(list(agent.stream({"messages": "Write it."}, stream_mode=["messages", "custom"])))
    assert ("draft 1" in parts, "draft 2" in parts) == (False, True)


def served():
    streamed(for_clients)


def once():
    sent = []

    def send() -> str:
        """Send the email."""
        sent.append(1)
        return "Sent."

    model = ScriptedModel([calling("send"), "draft 1", calling("send"), "draft 2"])
    middleware = ReflexionMiddleware(scoring(0, 1), once=["send"])
    agent = create_agent(model, [send], middleware=[middleware], checkpointer=InMemorySaver())
    assert agent.invoke({"messages": "Send it."}, THREAD)["result"]["passed"]
    assert sent == [1]


def undone_state():
    class State(AgentState):
        title: str

    def rename(runtime: ToolRuntime) -> Command:
        """Change the title."""
        done = ToolMessage("Done.", tool_call_id=runtime.tool_call_id)
        return Command(update={"title": "new", "messages": [done]})

    model = ScriptedModel(["draft 1", calling("rename"), "draft 2"])
    middleware = ReflexionMiddleware(scoring(0.5, 0.1), budget=Budget(attempts=2))
    agent = create_agent(model, [rename], middleware=[middleware], state_schema=State)
    assert agent.invoke({"messages": "Write it.", "title": "old"})["title"] == "old"


FEATURES = [graph, checkpointed_graph, wired_by_hand, person, streamed, served, once, undone_state]
MIDDLEWARE = {streamed, served, once, undone_state}
CONSTANTS = "langgraph._internal._constants"
NEEDED_BY = {
    f"{CONSTANTS}:CONFIG_KEY_CALL": {wired_by_hand},
    f"{CONSTANTS}:CONFIG_KEY_CHECKPOINTER": {person, served, once},
    f"{CONSTANTS}:CONFIG_KEY_READ": {undone_state},
    f"{CONSTANTS}:CONFIG_KEY_RUNTIME": MIDDLEWARE,
    f"{CONSTANTS}:CONFIG_KEY_STREAM": MIDDLEWARE,
    "langgraph.pregel.protocol:StreamProtocol": MIDDLEWARE,
    "langchain_core.tracers._streaming:_StreamingCallbackHandler": {streamed, served},
}


@pytest.fixture
def fresh_lookups():
    graphs._private.cache_clear()
    yield
    graphs._private.cache_clear()


@pytest.mark.filterwarnings("ignore:langgraph .* has changed a private API")
@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize("hidden", NEEDED_BY)
def test_without_a_private_name_a_feature_works_or_names_the_cause(
    hidden, feature, monkeypatch, fresh_lookups
):
    module, name = hidden.split(":")
    monkeypatch.delattr(importlib.import_module(module), name)
    if feature in NEEDED_BY[hidden]:
        package = "langgraph" if module.startswith("langgraph") else "langchain-core"
        with pytest.raises(ReflexionError, match=rf"does not work with {package} \d.*{name}"):
            feature()
    else:
        feature()


def test_the_table_has_every_private_name_that_the_features_look_up(monkeypatch):
    looked_up, look_up = set(), graphs._private

    def noting(module, name, feature):
        looked_up.add(f"{module}:{name.partition('.')[0]}")
        return look_up(module, name, feature)

    monkeypatch.setattr(graphs, "_private", noting)
    for feature in FEATURES:
        feature()
    assert looked_up == set(NEEDED_BY)


@pytest.mark.parametrize("key", ["__pregel_call", "__pregel_read"])
def test_a_private_object_of_another_shape_is_an_error_or_a_warning(key):
    def node(state):
        config = get_config()
        changed = config | {"configurable": config["configurable"] | {key: lambda *_: None}}
        with dual.setting(var_child_runnable_config, changed):
            if key == "__pregel_call":
                graphs.running_nodes()
            with pytest.warns(RuntimeWarning, match="is not taken back"):
                assert graphs.written_keys() == set()
            graphs.has_reducer("title")

    with pytest.raises(ReflexionError, match="does not work with langgraph"):
        one_node(Notes, node).invoke({})


def test_no_module_imports_a_dependencys_private_name_as_it_loads():
    private = []
    for file in Path(reflexion_graph.__file__).parent.rglob("*.py"):
        for line in ast.parse(file.read_text("utf-8")).body:
            if isinstance(line, ast.ImportFrom) and (line.module or "").startswith("lang"):
                parts = [*line.module.split("."), *(alias.name for alias in line.names)]
                private += [f"{file.name}: {part}" for part in parts if part.startswith("_")]
    assert private == []


@pytest.mark.slow
def test_a_run_with_a_model_and_a_function_looks_no_private_name_up():
    code = """
import sys
from reflexion_graph import create_reflexion
from reflexion_graph._compat import graphs
from reflexion_graph.testing import ScriptedModel

graph = create_reflexion(ScriptedModel(["a", "b"]), lambda task, draft: draft.text == "b")
assert graph.invoke({"task": "Write it."})["result"]["passed"]
print(graphs._private.cache_info().misses)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "0"


LOSS = r"langchain \d+\.\d+.*from_agent cannot .*temperature.*cap.*retry"


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_a_built_agent_can_be_given_one_more_model_wrapper(way):
    def wrap(request, handler):
        return handler(request.override(model=ScriptedModel(["wrapped"])))

    agent = create_agent(ScriptedModel(["own"]))
    state = getattr(with_model_wrapper(agent, wrap, wrap), way)({"messages": "Hi."})
    assert (asyncio.run(state) if way == "ainvoke" else state)["messages"][-1].text == "wrapped"
    assert agent.invoke({"messages": "Hi."})["messages"][-1].text == "own"


@pytest.mark.parametrize("name", ["_execute_model_sync", "_execute_model_async"])
def test_a_renamed_function_gives_a_warning_and_the_agent_still_runs(monkeypatch, run, name):
    factory = renamed(monkeypatch, "langchain.agents.factory", name)
    agent = factory.create_agent(ScriptedModel(["draft 1", "draft 2"]))
    with pytest.warns(RuntimeWarning, match=LOSS):
        actor = from_agent(agent)
    assert outputs(run(create_reflexion(actor, scoring(0, 1)))) == ["draft 1", "draft 2"]


@pytest.mark.parametrize("name", ["func", "afunc"])
def test_a_node_of_another_shape_gives_a_warning(name):
    agent = create_agent(ScriptedModel([]))
    delattr(agent.nodes["model"].bound, name)
    with pytest.warns(RuntimeWarning, match=LOSS):
        from_agent(agent)


def test_a_renamed_node_gives_a_warning():
    agent = create_agent(ScriptedModel([]))
    agent.nodes["llm"] = agent.nodes.pop("model")
    agent = agent.copy({"auto_validate": False})
    with pytest.warns(RuntimeWarning, match=LOSS):
        assert with_model_wrapper(agent, print, print) is None


@pytest.mark.parametrize("node", ["model", "write"])
def test_a_graph_that_create_agent_did_not_build_gives_no_warning(run, node):
    builder = StateGraph(MessagesState).add_node(node, lambda state: {"messages": [("ai", "Hi.")]})
    with warnings.catch_warnings(action="error"):
        actor = from_agent(builder.add_edge(START, node).compile())
    assert run(create_reflexion(actor))["output"] == "Hi."


@pytest.mark.slow
def test_importing_it_needs_no_private_name():
    code = (
        "import langgraph.graph, langgraph._internal._runnable as private\n"
        "del private.RunnableCallable\n"
        "import reflexion_graph._compat.graphs"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
