import traceback

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from reflexion_graph import (
    Budget,
    ComponentError,
    ContextOverflow,
    EvaluatorError,
    ModelOutage,
    Outage,
    SandboxOutage,
    Verdict,
    create_reflexion,
)
from reflexion_graph.testing import ScriptedModel
from tests.support.parts import THREAD, Recorder, numbered, outputs, scoring


class Flaky:
    """Wraps a component, and raises in its place while it is down and `when` holds."""

    def __init__(self, component, error, when):
        self.component, self.error, self.when, self.down = component, error, when, True

    def __call__(self, *args):
        if self.down and self.when(args[-1]):
            raise self.error
        return self.component(*args)


@pytest.mark.parametrize("role", ["actor", "evaluator", "reflector"])
def test_an_outage_carries_the_attempts_and_the_run_resumes(run, build, role):
    actor = Recorder()
    parts = {"actor": actor, "evaluator": scoring(0.5, 0.2, 1), "reflector": lambda t, a: "why"}
    when = {
        "actor": lambda brief: brief.seed == 2,
        "evaluator": lambda draft: draft.output == "draft 2",
        "reflector": lambda attempt: attempt.id == "2",
    }[role]
    flaky = parts[role] = Flaky(parts[role], SandboxOutage("it is down"), when)
    graph = build(**parts, checkpointer=InMemorySaver())

    for task in ("Write it.", None):
        with pytest.raises(SandboxOutage, match="it is down") as caught:
            run(graph, task, THREAD)
        assert caught.value.result["output"] == "draft 1"
        assert len(caught.value.attempts) == (1 if role == "actor" else 2)

    flaky.down = False
    result = run(graph, None, THREAD)
    assert outputs(result) == ["draft 1", "draft 2", "draft 3"]
    assert [brief.seed for brief in actor.briefs] == [1, 2, 3]
    assert "down" not in str(actor.briefs) + str(result)


def test_a_passing_fault_in_a_function_is_retried(run, build, no_backoff):
    errors = [ConnectionResetError("reset"), TimeoutError("slow")]

    def evaluator(task, draft):
        if errors:
            raise errors.pop()
        return True

    assert outputs(run(build(numbered, evaluator))) == ["draft 1"]


def test_a_lasting_fault_in_a_function_is_an_outage(run, build, no_backoff):
    evaluator = Flaky(None, ConnectionRefusedError("refused"), bool)
    with pytest.raises(Outage, match="refused"):
        run(build(numbered, evaluator))


@pytest.mark.parametrize("error", [KeyError("oops"), StopIteration("oops")])
def test_a_crash_is_its_own_error_and_never_a_score(run, build, error):
    evaluator = Flaky(scoring(0.5), error, lambda draft: draft.output == "draft 2")
    with pytest.raises(EvaluatorError, match="The evaluator 'Flaky' raised") as caught:
        run(build(numbered, evaluator))
    assert [attempt["verdict"]["score"] for attempt in caught.value.attempts] == [0.5, None]


def test_an_outage_in_one_parallel_draft_does_not_cost_the_others(run, build):
    actor = Flaky(numbered, ModelOutage("down"), lambda brief: brief.seed == 2)
    result = run(build(actor, scoring(0, 0, 1), strategy="tree"))
    assert (result["output"], outputs(result)) == ("draft 3", ["draft 1", "draft 3"])


def test_a_parallel_move_lost_to_an_outage_is_made_again(run, build):
    faults = [ModelOutage("down")]
    actor = Flaky(numbered, faults[0], lambda brief: brief.seed == 2 and faults and faults.pop())
    result = run(build(actor, scoring(0, 1), strategy="tree"))
    assert (result["output"], len(result["attempts"])) == ("draft 2", 3)


def test_a_parallel_draft_whose_check_keeps_failing_is_kept(run, build):
    evaluator = Flaky(scoring(0.4), SandboxOutage("down"), lambda d: d.output == "draft 2")
    with pytest.raises(SandboxOutage) as caught:
        run(build(numbered, evaluator, strategy="tree"))
    assert [a["verdict"]["status"] for a in caught.value.attempts] == [None, "pending", None]


def test_a_request_that_overflows_is_made_again_without_the_old_draft(run, build):
    model = ScriptedModel(["long draft 1", ContextOverflow("too long"), "draft 2"])
    assert run(build(model, scoring(0, 1), strategy="self-debug"))["passed"]
    assert ["previous attempt" in prompt for prompt in model.prompts] == [False, True, False]


def test_a_task_that_overflows_is_named_as_such(run, build):
    with pytest.raises(ContextOverflow):
        run(build(ScriptedModel([ContextOverflow("too long")]), scoring()))


@pytest.mark.parametrize("strategy", [lambda tree: ["go"], lambda tree: 1 / 0, lambda tree: 3])
def test_a_broken_strategy_is_named(strategy):
    with pytest.raises(ComponentError, match="The strategy '<lambda>'"):
        create_reflexion(numbered, scoring(), strategy=strategy).invoke({"task": "Write it."})


def test_a_failure_to_remember_carries_the_whole_result(run, build):
    class Full:
        def recall(self, task):
            return []

        def remember(self, task, result):
            raise OSError("the disk is full")

    with pytest.raises(ComponentError, match="disk is full") as caught:
        run(build(numbered, scoring(1), memory=Full()))
    assert caught.value.result["passed"] is True


@pytest.mark.parametrize("seconds", [None, 600])
def test_an_interrupt_in_an_evaluator_pauses_the_run(run, build, seconds):
    actor = Recorder()
    graph = build(
        actor,
        lambda task, draft: Verdict(passed=True, edited=interrupt(draft.output)),
        budget=Budget(seconds=seconds),
        checkpointer=InMemorySaver(),
    )
    assert run(graph, "Write it.", THREAD) is None
    result = run(graph, Command(resume="edited"), THREAD)
    assert (result["output"], result["attempts"][0]["reply"]) == ("edited", "draft 1")
    assert len(actor.briefs) == 1


def test_a_crash_that_quotes_a_key_does_not_pass_it_on(run, build, monkeypatch):
    monkeypatch.setenv("GRADER_API_KEY", key := "made-up-16180339")

    def evaluator(task, draft):
        raise ValueError(f"refused {key}")

    graph = build(numbered, evaluator, checkpointer=(saver := InMemorySaver()))
    with pytest.raises(EvaluatorError, match=r"refused \[hidden\]") as raised:
        run(graph, config=THREAD)
    assert key not in "".join(traceback.format_exception(raised.value))
    assert key not in repr([saver.storage, saver.writes, saver.blobs])
