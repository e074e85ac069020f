"""What we rely on inside an agent from `create_agent`, and what happens once that has changed."""

import asyncio
import subprocess
import sys
import warnings

import pytest
from langchain.agents import create_agent
from langgraph.graph import START, MessagesState, StateGraph

from reflexion_graph import create_reflexion, from_agent
from reflexion_graph._compat.agents import with_model_wrapper
from reflexion_graph.testing import ScriptedModel
from tests.support.parts import outputs, scoring
from tests.support.renaming import renamed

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
        "import langgraph.pregel, langgraph._internal._runnable as private\n"
        "del private.RunnableCallable\n"
        "import reflexion_graph._compat.agents"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
