"""A retry must not buy a pass from a model's noise."""

import random
from collections import Counter

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from reflexion_graph import Budget, ReflexionMiddleware, Result, Verdict, create_reflexion
from reflexion_graph.evaluators import Chain, Grounded, Judge, Person
from reflexion_graph.models import resolve_model
from reflexion_graph.testing import ScriptedModel
from reflexion_graph.types import CheckResult
from tests.support.grades import grades
from tests.support.openai_server import OpenAIServer
from tests.support.parts import THREAD, Recorder, numbered, using

RUNS = 400
FAIL, PASS = grades(False), grades(True)


def judge(passes):
    return Judge(ScriptedModel(lambda prompt: grades(passes(prompt))), "It is sound.")


def grounded(passes):
    reply = '{{"1": {{"quotes": ["a draft"], "verdict": "{}"}}}}'.format
    model = ScriptedModel(lambda prompt: reply("supported" if passes(prompt) else "unsupported"))
    return Grounded(model, "This is a draft: 1, 2, 3 or 4.")


def declared(passes):
    return lambda task, draft: Verdict(passed=passes(draft.text), basis="judge")


def metered(passes):
    model = ScriptedModel(lambda prompt: str(passes(prompt)))
    return lambda task, draft: model.invoke(draft.text).text == "True"


def openevals(passes):
    return lambda task, draft: {"key": "sound", "score": passes(draft.text), "comment": None}


def chained(passes):
    return Chain(lambda task, draft: True, metered(passes), lambda task, draft: True)


def wrapped(passes):
    inner = Chain(judge(passes))
    return lambda task, draft: inner(task, draft).passed is True


KINDS = [judge, grounded, declared, metered, openevals, chained]


def in_turn(*answers):
    remaining = list(answers)
    return lambda text: remaining.pop(0)


def verdicts(result):
    return [attempt.verdict for attempt in Result.load(result).attempts]


def pass_rate(actor, kind, strategy="auto"):
    """The judge passes 90% of good drafts, and 15% of the others."""
    rng = random.Random(0)
    noisy = kind(lambda text: rng.random() < (0.9 if "GOOD" in text else 0.15))
    graph = create_reflexion(actor, noisy, strategy=strategy).with_config(max_concurrency=1)
    results = (graph.invoke({"task": "Write it."})["result"] for _ in range(RUNS))
    return sum(result["passed"] is True for result in results) / RUNS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("actor", "kind", "strategy"),
    [
        (numbered, judge, "auto"),
        (lambda brief: "the same", judge, "auto"),
        (numbered, chained, "auto"),
        (numbered, declared, "vote"),
    ],
)
def test_an_actor_that_is_always_wrong_passes_at_most_a_quarter_of_runs(actor, kind, strategy):
    assert 0.1 < pass_rate(actor, kind, strategy) <= 0.25


@pytest.mark.slow
@pytest.mark.parametrize("identical", [False, True])
def test_an_actor_that_is_right_from_its_second_try_still_passes(identical):
    def actor(brief):
        return "poor" if brief.seed == 1 else "GOOD" if identical else f"GOOD {brief.seed}"

    assert pass_rate(actor, judge) >= 0.95


@pytest.mark.parametrize("kind", KINDS)
def test_a_first_draft_passes_on_one_look(run, build, kind):
    assert run(build(numbered, kind(in_turn(True))))["passed"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_retry_passes_only_on_two_looks(run, build, kind):
    actor = Recorder()
    looks = in_turn(False, True, False, True, True)
    result = run(build(actor, kind(looks), strategy="self-debug"))
    found = [(each.passed, each.settled, each.looks) for each in verdicts(result)]
    assert found[:2] == [(False, False, 1), (None, False, 2)]
    assert (result["passed"], result["best_id"]) == (True, "3")
    assert actor.briefs[2].feedback == verdicts(result)[1].feedback != ""


def test_a_chain_inside_a_function_is_confirmed_too(run, build):
    looks = in_turn(False, True, False)
    result = run(build(numbered, wrapped(looks), budget=Budget(attempts=2)))
    assert result["passed"] is False


def test_a_doubtful_draft_ranks_above_failures_and_carries_the_dissent(run, build):
    model = ScriptedModel([FAIL, PASS, grades(False, reason="no source"), FAIL])
    result = run(build(numbered, Judge(model, "Sound."), budget=Budget(attempts=3)))
    assert (result["passed"], result["best_id"], result["stop_reason"]) == (None, "2", "attempts")
    doubt = verdicts(result)[1]
    assert (doubt.status, doubt.checks[0].passed) == ("doubtful", False)
    assert "no source" in doubt.feedback


@pytest.mark.parametrize(("again", "stop"), [(None, "unchecked"), (False, "attempts")])
def test_a_models_word_that_a_retry_has_nothing_to_check_is_confirmed(run, build, again, stop):
    evaluator = declared(in_turn(False, None, again))
    result = run(build(numbered, evaluator, budget=Budget(attempts=2)))
    assert (result["passed"], result["stop_reason"]) == (None, stop)


def test_a_rule_in_code_is_asked_once(run, build):
    asked = []
    run(build(numbered, lambda t, d: asked.append(d.text) or len(asked) > 1))
    assert asked == ["draft 1", "draft 2"]


def test_no_two_looks_at_a_draft_are_the_same_request():
    with OpenAIServer([FAIL, PASS, FAIL, PASS, PASS, PASS]) as server:
        evaluator = Judge(resolve_model("vllm:judge", base_url=server.url), "Sound.")
        result = create_reflexion(lambda brief: "same", evaluator).invoke({"task": "Go."})["result"]
    assert [(v.passed, v.looks) for v in verdicts(result)] == [(False, 1), (None, 2), (True, 3)]
    assert [attempt["repeats"] for attempt in result["attempts"]] == [None, "1", None]
    assert len({repr(request["messages"]) for request in server.requests}) == 6
    assert len({request["seed"] for request in server.requests}) == 6
    assert [request["temperature"] > 0 for request in server.requests] == [False] + [True] * 5


def test_a_function_is_told_which_look_it_takes(run, build):
    seen = []

    def evaluator(task, draft):
        seen.append((draft.text, draft.look))
        return Verdict(passed=len(seen) > 1, basis="judge")

    run(build(numbered, evaluator))
    assert seen == [("draft 1", 0), ("draft 2", 0), ("draft 2", 1)]


@pytest.mark.parametrize("strategy", ["vote", "tree"])
def test_of_parallel_drafts_only_the_first_passes_on_one_look(run, build, strategy):
    def lucky_once(task, draft):
        return Verdict(passed=draft.text != "draft 1" and not draft.look, basis="judge")

    result = run(build(numbered, lucky_once, strategy=strategy))
    assert [verdict.passed for verdict in verdicts(result)] == [False, None, None, None]


def test_only_the_models_stage_of_a_chain_is_asked_again(run, build):
    ran = Counter()

    def tests(task, draft):
        ran[draft.text] += 1
        return True

    tests.deterministic = True
    drafts = iter(["one", "two", "two"])
    looks = in_turn(False, False, True, True, True)
    result = run(build(lambda brief: next(drafts), Chain(tests, judge(looks))))
    assert (result["passed"], result["best_id"], ran) == (True, "3", {"one": 1, "two": 1})


def test_a_doubt_in_a_chain_is_not_hidden_by_a_stage_with_nothing_to_check(run, build):
    nothing = Verdict(passed=None, basis="nothing", status="no_checks")
    chain = Chain(lambda task, draft: nothing, judge(in_turn(False, True, False)))
    result = run(build(numbered, chain, budget=Budget(attempts=2)))
    assert (result["stop_reason"], verdicts(result)[1].status) == ("attempts", "doubtful")


def asks_after_a_model(task, draft):
    ScriptedModel(["a summary"]).invoke(draft.text)
    return interrupt("Good?") == "pass"


asks_after_a_model.pauses = True


@pytest.mark.parametrize(
    "evaluator",
    [asks_after_a_model, *(Chain(*s) for s in [(judge(bool), Person()), (Person(), judge(bool))])],
)
def test_a_person_is_asked_once_about_each_draft(run, build, evaluator):
    graph = build(numbered, evaluator, checkpointer=InMemorySaver())
    assert run(graph, config=THREAD) is None
    assert run(graph, Command(resume="fail"), THREAD) is None
    assert run(graph, Command(resume="pass"), THREAD)["passed"]


@pytest.mark.parametrize("kind", ["judge", "function"])
def test_a_pass_that_the_budget_cannot_confirm_is_no_pass(run, build, kind):
    model = ScriptedModel([using(FAIL, 400), using(PASS, 600)])
    evaluator = Judge(model, "Sound.")
    if kind == "function":
        evaluator = lambda task, draft: model.invoke("Grade.").text == PASS  # noqa: E731
    result = run(build(numbered, evaluator, budget=Budget(tokens=1000)))
    assert (result["passed"], result["best_id"], result["stop_reason"]) == (None, "2", "tokens")
    assert not verdicts(result)[1].settled


def test_the_middleware_does_not_deliver_a_doubtful_answer():
    evaluator = judge(in_turn(False, True, False))
    check = ReflexionMiddleware(
        evaluator, lambda task, attempt: "Again.", budget=Budget(attempts=2), on_fail="Sorry."
    )
    agent = create_agent(ScriptedModel(["one", "two"]), middleware=[check])
    assert agent.invoke({"messages": "Go."})["messages"][-1].text == "Sorry."


@pytest.mark.parametrize(
    ("fields", "settled"),
    [
        ({}, True),
        ({"basis": "nothing", "feedback": "There is no key."}, True),
        ({"basis": "nothing", "status": "no_rubric", "feedback": "There is no rubric."}, True),
        ({"basis": "generated_tests", "status": "unchecked", "score": 1}, True),
        ({"basis": "nothing", "status": "unseen"}, False),
        ({"basis": "nothing", "status": "ungraded"}, False),
        ({"basis": "nothing", "status": "pending"}, False),
        ({"status": "grader_was_busy", "score": 1}, False),
        ({"score": 0.5}, False),
        ({"feedback": "Too long."}, False),
        ({"checks": [CheckResult(name="short", passed=False)]}, False),
    ],
)
def test_without_a_pass_only_nothing_to_check_is_settled(fields, settled):
    verdict = Verdict(passed=None, **fields)
    assert verdict.settled is Verdict.load(verdict.compact()).settled is settled
    chain = Chain(lambda task, draft: True, lambda task, draft: verdict)
    assert chain("Task.", "Draft.").settled is settled


def test_feedback_alone_is_a_failure(run, build):
    def evaluator(task, draft):
        return draft.text == "draft 2" or Verdict(feedback="Too long.")

    result = run(build(numbered, evaluator))
    assert [verdict.passed for verdict in verdicts(result)] == [False, True]
