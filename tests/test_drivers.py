"""The loop's contract, which holds whichever driver runs it.

The two graphs also share the tests in `tests/engine`, through the `build` fixture.
"""

import asyncio
import json

import pytest
from langchain.agents import create_agent
from langgraph.graph import START, StateGraph

from reflexion_graph import (
    Budget,
    EvaluatorError,
    ModelOutage,
    ReflexionMiddleware,
    Verdict,
    create_reflexion,
    nodes,
)
from reflexion_graph.bench import bench
from reflexion_graph.testing import ScriptedModel
from tests.support.drivers import by_hand
from tests.support.parts import outputs, scoring, using

TASK = "Write it."


def as_subgraph(*arguments, **options):
    class State(nodes.ReflexionInput, nodes.ReflexionOutput):
        pass

    parent = StateGraph(State).add_node("loop", create_reflexion(*arguments, **options))
    return parent.add_edge(START, "loop").compile()


def as_agent(model, evaluator, **options):
    return create_agent(model, middleware=[ReflexionMiddleware(evaluator, **options)])


BUILDERS = {
    "graph": (create_reflexion, "task"),
    "by_hand": (by_hand, "task"),
    "subgraph": (as_subgraph, "task"),
    "middleware": (as_agent, "messages"),
}
LIVE = [f"{driver}.{way}" for driver in BUILDERS for way in ("invoke", "ainvoke")]
live = pytest.mark.parametrize("solve", LIVE, indirect=True)
"""For the drivers that raise an error. A benchmark records it, and goes on to the next task."""


@pytest.fixture(params=[*LIVE, "bench"])
def solve(request, tmp_path):
    """Runs a model and an evaluator on the task, and gives the result."""

    def through_bench(model, evaluator, strategy, **options):
        options |= {"strategies": [strategy], "share_first": False, "concurrency": 1}
        bench([TASK], model, out=tmp_path, evaluator=evaluator, **options)
        lines = map(json.loads, (tmp_path / "tasks.jsonl").read_text().splitlines())
        return next(line["runs"][strategy]["result"] for line in lines if "runs" in line)

    def solve(model, evaluator, strategy="reflexion", **options):
        if request.param == "bench":
            return through_bench(model, evaluator, strategy, **options)
        driver, way = request.param.split(".")
        builder, key = BUILDERS[driver]
        state = getattr(builder(model, evaluator, strategy=strategy, **options), way)({key: TASK})
        return (asyncio.run(state) if way == "ainvoke" else state)["result"]

    return solve


def reviser(shown=None):
    """Writes "draft 1", and "draft N+1" after reflecting on N. Each call uses 100 tokens."""

    def reply(prompt):
        if shown is not None:
            shown.append(prompt)
        if "Find the cause" in prompt:
            return using(f"insight {prompt.split('fault in draft ')[1][0]}", 100)
        learnt = max((n for n in range(9) if f"insight {n}" in prompt), default=0)
        return using(f"draft {learnt + 1}", 100)

    return ScriptedModel(reply)


def test_a_pass_ends_the_run_without_a_reflection(solve):
    result = solve(reviser(), scoring(1))
    assert (result["passed"], result["stop_reason"]) == (True, "passed")
    assert (outputs(result), result["usage"]["calls"]) == (["draft 1"], 1)


def test_a_retry_is_shown_the_feedback_and_the_reflection(solve):
    shown = []
    result = solve(reviser(shown), scoring(0, 1))
    first, second = result["attempts"]
    assert (first["reflection"], second["parent"]) == ("insight 1", "1")
    assert (result["output"], result["passed"]) == ("draft 2", True)
    retry = next(prompt for prompt in shown if "insight 1" in prompt)
    assert TASK in retry and "fault in draft 1" in retry


def test_the_best_attempt_is_returned_and_the_last_is_not_reflected_on(solve):
    result = solve(reviser(), scoring(0.2, 0.7, 0.4), budget=Budget(attempts=3))
    assert (result["output"], result["passed"], result["score"]) == ("draft 2", False, 0.7)
    assert (result["stop_reason"], result["attempts"][-1]["reflection"]) == ("attempts", None)


def test_every_call_is_counted_under_its_role(solve):
    usage = solve(reviser(), scoring(0, 0, 1))["usage"]
    by_role = {role: used["total_tokens"] for role, used in usage["by_role"].items()}
    assert (usage["total_tokens"], by_role) == (500, {"actor": 300, "reflector": 200})


def test_the_token_budget_is_not_broken(solve):
    result = solve(reviser(), scoring(), budget=Budget(attempts=8, tokens=650))
    assert result["stop_reason"] == "tokens"
    assert 400 <= result["usage"]["total_tokens"] <= 650


def test_a_doubt_is_never_a_pass(solve):
    doubt = Verdict(passed=None, feedback="fault in draft 1 cannot be ruled out")
    result = solve(reviser(), lambda task, draft: doubt, budget=Budget(attempts=2))
    assert (result["passed"], result["stop_reason"]) == (None, "attempts")


def test_a_model_that_repeats_itself_stalls_under_a_deterministic_check(solve):
    evaluator = scoring()
    evaluator.deterministic = True
    result = solve(ScriptedModel(lambda prompt: "draft 1"), evaluator, budget=Budget(attempts=9))
    assert (result["passed"], result["stop_reason"]) == (False, "stalled")


def test_a_replaced_prompt_reaches_the_model(solve):
    shown = []
    solve(reviser(shown), scoring(0, 1), prompts={"revise": "Once more, with care."})
    assert any("Once more, with care." in prompt for prompt in shown)


@live
def test_an_outage_is_no_wrong_answer_and_carries_the_attempts(solve):
    with pytest.raises(ModelOutage, match="It is down") as caught:
        solve(ScriptedModel(["draft 1", "why", ModelOutage("It is down.")]), scoring(0.5))
    assert outputs(caught.value.result) == ["draft 1"]
    assert caught.value.result["stop_reason"] == "error"


@live
def test_an_evaluator_that_crashes_gives_no_score(solve):
    with pytest.raises(EvaluatorError, match="ZeroDivisionError") as caught:
        solve(reviser(), lambda task, draft: 1 / 0)
    assert [attempt["verdict"]["status"] for attempt in caught.value.attempts] == ["pending"]


@live
def test_a_memory_is_asked_before_the_first_draft_and_told_the_result(solve):
    shown, told = [], []

    class Notebook:
        def recall(self, task):
            return ["Mind the gap."]

        def remember(self, task, result):
            told.append((task.prompt, result.output))

    solve(reviser(shown), scoring(0, 1), memory=Notebook())
    assert "Mind the gap." in shown[0]
    assert told == [(TASK, "draft 2")]
