"""When two equal drafts are the same work, and when they only look it."""

import pytest
from langchain.agents import create_agent

from reflexion_graph import Budget, Draft, PythonTests, ReflexionMiddleware, create_reflexion
from reflexion_graph.evaluators import Chain
from reflexion_graph.testing import ScriptedModel
from tests.support.parts import calling, scoring


def counting(verdict, deterministic=False):
    def evaluator(task, draft):
        evaluator.calls += 1
        return verdict

    evaluator.calls, evaluator.deterministic = 0, deterministic
    return evaluator


@pytest.mark.parametrize("fixed_at", [2, 7])
def test_an_actor_that_fixes_a_file_and_says_done_each_time_passes(run, build, tmp_path, fixed_at):
    file = tmp_path / "setting"

    def actor(brief):
        file.write_text(str(brief.seed))
        return "Done."

    def evaluator(task, draft):
        return file.read_text() == str(fixed_at)

    result = run(build(actor, evaluator, budget=Budget(attempts=9)))
    assert (result["passed"], result["best_id"]) == (True, str(fixed_at))
    assert not any(attempt["repeats"] for attempt in result["attempts"])


@pytest.mark.parametrize("wrapped", [False, True])
def test_an_agent_that_makes_the_same_call_again_is_judged_again(wrapped):
    restarts = []

    def restart() -> str:
        """Restart the service."""
        restarts.append(1)
        return "ok"

    def healthy(task, draft):
        return len(restarts) == 3

    model = ScriptedModel([line for _ in range(3) for line in (calling("restart"), "Done.")])
    if wrapped:
        graph = create_reflexion(create_agent(model, [restart]), healthy)
        state = graph.invoke({"task": "Bring it up."})
    else:
        check = ReflexionMiddleware(healthy, lambda task, attempt: "Again.")
        state = create_agent(model, [restart], middleware=[check]).invoke({"messages": "Go."})
    assert (state["result"]["passed"], len(restarts)) == (True, 3)


@pytest.mark.parametrize(("deterministic", "calls"), [(True, 1), (False, 4)])
def test_a_model_that_repeats_itself_stalls_and_each_request_differs(
    run, build, deterministic, calls
):
    model, evaluator = ScriptedModel(["same"] * 4), counting(False, deterministic)
    graph = build(model, evaluator, lambda task, attempt: "Try harder.", budget=Budget(attempts=20))
    result = run(graph)
    assert (evaluator.calls, len(set(model.prompts))) == (calls, 4)
    assert [attempt["repeats"] for attempt in result["attempts"]] == [None, "1", "1", "1"]
    assert result["stop_reason"] == "stalled"


@pytest.mark.parametrize(("deterministic", "repeats"), [(True, "1"), (False, None)])
def test_equal_drafts_of_one_round_all_get_a_verdict(run, build, deterministic, repeats):
    evaluator = counting(True, deterministic)
    result = run(build(lambda brief: [Draft(output="same")] * 2, evaluator))
    found = [(attempt["repeats"], attempt["verdict"]["passed"]) for attempt in result["attempts"]]
    assert found == [(None, True), (repeats, True)]
    assert evaluator.calls == 2 - deterministic


def test_a_declaration_covers_only_the_evaluate_that_it_was_made_for():
    class Named(PythonTests):
        name = "mine"

    class Extended(PythonTests):
        async def evaluate(self, task, draft):
            return await super().evaluate(task, draft)

    assert (Named().deterministic, Extended().deterministic) == (True, False)
    assert Chain(PythonTests(), counting(True, deterministic=True)).deterministic
    assert not Chain(PythonTests(), scoring()).deterministic
