import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from reflexion_graph import ReflexionMiddleware, create_reflexion
from reflexion_graph.testing import ScriptedModel
from tests.support.parts import scoring


def descendants(run):
    for child in run.child_runs:
        yield child
        yield from descendants(child)


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
@pytest.mark.parametrize("driver", ["graph", "middleware"])
def test_each_attempt_evaluation_and_reflection_is_a_named_run(way, driver):
    model, evaluator = ScriptedModel(["draft 1", "why", "draft 2"]), scoring(0.25, 1)
    graph = create_reflexion(model, evaluator, strategy="reflexion")
    if driver == "middleware":
        graph = create_agent(
            model, middleware=[ReflexionMiddleware(evaluator, strategy="reflexion")]
        )
    tracer = RunCollectorCallbackHandler()
    done = getattr(graph, way)({"task": "Go.", "messages": "Go."}, {"callbacks": [tracer]})
    if way == "ainvoke":
        asyncio.run(done)
    (root,) = tracer.traced_runs
    ours = [run for run in descendants(root) if run.name[-1].isdigit()]
    found = [
        (
            run.name,
            *(run.metadata[f"reflexion_{key}"] for key in ("role", "attempt")),
            run.outputs.get("score"),
        )
        for run in ours
    ]
    assert found == [
        ("attempt 1", "actor", "1", None),
        ("evaluation 1", "evaluator", "1", 0.25),
        ("reflection 1", "reflector", "1", 0.25),
        ("attempt 2", "actor", "2", None),
        ("evaluation 2", "evaluator", "2", 1.0),
    ]
    calls = [[call.metadata["reflexion_role"] for call in run.child_runs] for run in ours]
    assert calls == [["actor"], [], ["reflector"], ["actor"], []]
