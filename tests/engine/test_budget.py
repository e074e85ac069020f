import itertools
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel

from reflexion_graph import Budget, PythonTests, ReflexionMiddleware, create_reflexion
from reflexion_graph.evaluators import Chain
from reflexion_graph.models.meter import tokens_left
from reflexion_graph.nodes import result_of
from reflexion_graph.testing import ScriptedModel
from tests.support.parts import Recorder, numbered, outputs, scoring, using


def spender(tokens=100):
    numbers = itertools.count(1)
    return ScriptedModel(lambda prompt: using(f"draft {next(numbers)}", tokens))


@pytest.mark.parametrize("strategy", ["resample", "reflexion", "vote", "tree"])
@pytest.mark.parametrize("tokens", [100, 250, 300, 799])
def test_the_token_budget_is_used_and_not_broken(run, build, strategy, tokens):
    budget = Budget(attempts=50, tokens=tokens)
    result = run(build(spender(), scoring(), strategy=strategy, budget=budget))
    assert result["stop_reason"] == "tokens"
    assert result["usage"]["total_tokens"] == tokens // 100 * 100


def test_no_reflection_is_paid_for_that_no_attempt_can_follow(run, build):
    result = run(build(spender(), scoring(), budget=Budget(tokens=400), strategy="reflexion"))
    assert [bool(attempt["reflection"]) for attempt in result["attempts"]] == [True, False, False]


def test_a_reflection_that_spends_the_budget_ends_the_run(run, build):
    graph = build(spender(), scoring(), spender(900), budget=Budget(tokens=1000))
    result = run(graph)
    assert (result["stop_reason"], len(result["attempts"])) == ("tokens", 1)


@pytest.mark.slow
def test_preparing_a_task_is_held_to_the_budget(run, build):
    released, allowed = threading.Event(), []

    def write_tests(task):
        allowed.append(tokens_left())
        released.wait(120)

    actor, budget = Recorder(), Budget(tokens=1000, seconds=1)
    try:
        result = run(build(actor, PythonTests(generate=write_tests), budget=budget))
    finally:
        released.set()
    assert (result["stop_reason"], actor.briefs) == ("seconds", [])
    assert set(allowed) <= {500}


def test_the_cost_budget_holds(run, build):
    prices = {"scripted": {"input": 1000, "output": 1000}}
    budget = Budget(attempts=50, cost=0.3)
    graph = build(spender(), scoring(), strategy="resample", budget=budget, prices=prices)
    result = run(graph)
    assert (result["stop_reason"], result["usage"]["cost"]) == ("cost", pytest.approx(0.3))


def test_a_cost_budget_with_no_known_price_stops_the_run(run, build):
    result = run(build(spender(), scoring(), budget=Budget(cost=5)))
    assert (result["stop_reason"], result["usage"]["cost"]) == ("cost_unknown", None)
    assert outputs(result) == ["draft 1"]


def test_calls_inside_functions_are_counted_by_role_and_by_attempt(run, build):
    judge, helper = spender(10), spender(100)

    def actor(brief):
        helper.invoke("think")
        return numbered(brief)

    def evaluator(task, draft):
        judge.invoke("grade")
        return draft.output == "draft 2"

    result = run(build(actor, evaluator, spender(1000)))
    by_role = {role: used["total_tokens"] for role, used in result["usage"]["by_role"].items()}
    assert by_role == {"actor": 200, "evaluator": 30, "reflector": 1000}
    assert [attempt["usage"]["total_tokens"] for attempt in result["attempts"]] == [1110, 120]


def test_unreported_usage_is_unknown_and_still_ends_the_run(run, build):
    model = GenericFakeChatModel(messages=(f"{'word ' * 50}{n}" for n in itertools.count(1)))
    budget = Budget(attempts=50, tokens=400)
    result = run(build(model, scoring(), strategy="resample", budget=budget))
    assert (result["stop_reason"], result["usage"]["total_tokens"]) == ("tokens", None)


@pytest.mark.slow
@pytest.mark.parametrize("slow", ["actor", "evaluator", "reflector"])
def test_the_deadline_ends_a_stuck_step_and_keeps_the_work(run, build, slow):
    release = threading.Event()

    def step(role, number, value):
        if role == slow and number == 2:
            release.wait(120)
        return value

    graph = build(
        lambda brief: step("actor", brief.seed, str(brief.seed)),
        lambda task, draft: step("evaluator", int(draft.output), 0.5),
        lambda task, attempt: step("reflector", int(attempt.id), "why"),
        budget=Budget(seconds=1.5),
    )
    result = run(graph)
    release.set()
    assert (result["stop_reason"], result["output"]) == ("seconds", "1")
    statuses = [attempt["verdict"]["status"] for attempt in result["attempts"]]
    assert statuses == {"actor": [None], "evaluator": [None, "pending"]}.get(slow, [None, None])


def test_parallel_steps_count_once_towards_the_time():
    ledger = [
        {"wave": 1, "role": "actor", "seconds": 2.0},
        {"wave": 1, "role": "actor", "seconds": 3.0},
        {"wave": 2, "role": "evaluator", "seconds": 1.0},
    ]
    assert result_of({"ledger": ledger}).usage.seconds == 4.0


def test_patience_stops_a_run_whose_score_does_not_rise(run, build):
    budget = Budget(attempts=9, patience=2)
    result = run(build(numbered, scoring(0.1, 0.1, 0.5, 0.5, 0.2), budget=budget))
    assert (result["stop_reason"], len(result["attempts"])) == ("stalled", 5)


@pytest.mark.parametrize("limit", range(6, 16))
def test_a_low_recursion_limit_still_gives_the_best_attempt(run, build, limit):
    actor = Recorder()
    graph = build(actor, scoring(0.5), budget=Budget(attempts=50))
    result = run(graph, config={"recursion_limit": limit})
    assert (result["stop_reason"], result["output"]) == ("recursion_limit", "draft 1")
    assert len(result["attempts"]) == len(actor.briefs)


@pytest.mark.parametrize("budget", [Budget(), Budget(seconds=600), Budget(tokens=999, seconds=600)])
@pytest.mark.parametrize("on_main_thread", [True, False])
def test_an_evaluator_that_holds_a_sqlite_connection_works_under_any_budget(budget, on_main_thread):
    def solve():
        with closing(sqlite3.connect(":memory:")) as connection:

            def evaluator(task, draft):
                return connection.execute("select ? = 'draft 2'", [draft.text]).fetchone()[0]

            graph = create_reflexion(numbered, Chain(evaluator), budget=budget)
            check = ReflexionMiddleware(evaluator, lambda task, attempt: "Again.", budget=budget)
            agent = create_agent(spender(), middleware=[check])
            states = graph.invoke({"task": "Write it."}), agent.invoke({"messages": "Write it."})
            return [state["result"]["output"] for state in states]

    with ThreadPoolExecutor(1) as pool:
        assert (solve() if on_main_thread else pool.submit(solve).result()) == ["draft 2"] * 2


def test_an_evaluator_cannot_catch_the_deadline_and_call_it_a_verdict():
    def evaluator(task, draft):
        try:
            time.sleep(120)
        except Exception:
            return True

    handler = signal.getsignal(signal.SIGURG)
    graph = create_reflexion(numbered, evaluator, budget=Budget(seconds=0.2))
    result = graph.invoke({"task": "Write it."})["result"]
    assert (result["stop_reason"], result["passed"]) == ("seconds", None)
    assert signal.getsignal(signal.SIGURG) == handler
