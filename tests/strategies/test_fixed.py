import asyncio
import hashlib
import threading
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver

from reflexion_graph import Budget, InputError, Verdict, create_reflexion
from reflexion_graph.strategies import STRATEGIES, Move, Reflexion, TreeSearch, Vote
from reflexion_graph.testing import ScriptedModel
from tests.support.parts import THREAD, Recorder, numbered, outputs, scoring, using

EVERY = {**STRATEGIES, "wide": Reflexion(width=2)}


def comparable(result):
    return {**result, "usage": {**result["usage"], "seconds": None}}


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY)
@settings(max_examples=12)
@given(
    scores=st.lists(st.sampled_from([0, 0, 0.25, 0.5, 0.75, 1]), min_size=1, max_size=9),
    attempts=st.integers(1, 7),
    seed=st.integers(0, 99),
)
def test_a_run_ends_in_budget_on_its_best_however_it_is_run(name, scores, attempts, seed):
    def actor(brief):
        """The draft depends on all of the brief, so any difference in a run shows."""
        return str(hashlib.sha256(brief.model_dump_json().encode()).digest()[0] % len(scores))

    def evaluator(task, draft):
        number = int(draft.output)
        return Verdict(
            score=scores[number], feedback=f"no {number % 3}", fingerprint=str(number % 4)
        )

    graph = create_reflexion(
        actor,
        evaluator,
        lambda task, attempt: f"about {attempt.id}",
        strategy=EVERY[name],
        budget=Budget(attempts=attempts),
        checkpointer=InMemorySaver(),
    )
    task, context = {"task": "Write it."}, {"seed": seed}
    result = graph.invoke(task, THREAD, context=context)["result"]

    verdicts = [attempt["verdict"] for attempt in result["attempts"]]
    assert 1 <= len(verdicts) <= attempts
    votes = Counter(verdict["fingerprint"] for verdict in verdicts)
    merits = [(verdict["score"], votes[verdict["fingerprint"]]) for verdict in verdicts]
    assert result["best_id"] == result["attempts"][merits.index(max(merits))]["id"]

    other = {"configurable": {"thread_id": "async"}}
    awaited = asyncio.run(graph.ainvoke(task, other, context=context))["result"]
    assert comparable(awaited) == comparable(result)
    for snapshot in list(graph.get_state_history(THREAD)):
        if "run" in snapshot.values:
            assert comparable(graph.invoke(None, snapshot.config)["result"]) == comparable(result)


def briefs(strategy, evaluator, attempts=4, actor=numbered):
    recorder = Recorder(actor)
    graph = create_reflexion(
        recorder,
        evaluator,
        lambda task, attempt: f"about {attempt.id}",
        strategy=strategy,
        budget=Budget(attempts=attempts),
    )
    result = graph.invoke({"task": "Write it."})["result"]
    return sorted(recorder.briefs, key=lambda brief: brief.seed), result


def parents(seen):
    return [brief.previous and brief.previous.id for brief in seen]


def test_once_makes_one_attempt():
    seen, result = briefs("once", scoring())
    assert (len(seen), result["stop_reason"]) == (1, "finished")


def test_resample_shows_nothing_and_warms_up():
    seen, _ = briefs("resample", scoring(), 6)
    assert {(b.previous, b.feedback, *b.reflections) for b in seen} == {(None, "")}
    assert [brief.temperature for brief in seen] == [None, 0.7, 0.8, 0.9, 1.0, 1.0]


def test_self_debug_explains_and_fixes_in_one_call():
    model = ScriptedModel(["draft 1", "draft 2"])
    create_reflexion(model, scoring(0, 1), strategy="self-debug").invoke({"task": "Write it."})
    assert "fault in draft 1" in model.prompts[1]
    assert "what causes this" in model.prompts[1]


def test_self_refine_stops_when_the_score_stops_rising():
    seen, result = briefs("self-refine", scoring(0.2, 0.6, 0.6), 9)
    assert parents(seen) == [None, "1", "2"]
    assert (result["output"], result["stop_reason"]) == ("draft 2", "stalled")


def test_a_falling_score_leads_back_to_the_best_attempt():
    seen, _ = briefs("reflexion", scoring(0.7, 0.3, 0.8))
    assert parents(seen) == [None, "1", "1", "3"]
    assert (seen[2].feedback, seen[2].reflections) == ("fault in draft 1", ["about 1", "about 2"])


@pytest.mark.parametrize(
    ("actor", "feedback"), [(numbered, "unchanged"), (lambda brief: "repeated", "")]
)
def test_a_rut_leads_to_a_fresh_start_with_the_reflections(actor, feedback):
    seen, _ = briefs("reflexion", lambda t, d: Verdict(passed=False, feedback=feedback), 3, actor)
    assert parents(seen) == [None, "1", None]
    assert seen[2].reflections == ["about 1", "about 2"]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ((0.1, 0.2, 0.3), [None, "1", "2", "3"]),
        ((0.1, 0.1, 0.3), [None, "1", "2", "3"]),
        ((0.7, 0.3, 0.8), [None, "1", "1", "3"]),
    ],
)
def test_reflexion_repairs_the_latest_attempt_unless_the_score_fell(scores, expected):
    assert parents(briefs("reflexion", scoring(*scores))[0]) == expected


def test_reflexion_reflects_after_each_failure():
    seen, _ = briefs("reflexion", scoring())
    assert seen[3].reflections == ["about 1", "about 2", "about 3"]


def test_a_wide_reflexion_revises_the_best_of_each_trial():
    seen, _ = briefs(Reflexion(width=2), scoring(0.1, 0.5, 0.6, 0.2), 5)
    assert parents(seen) == [None, None, "2", "2", "3"]


def test_tree_goes_on_from_the_best_failure():
    seen, result = briefs("tree", scoring(0.1, 0.6, 0.2, 0, 0.9, 0), 7)
    assert parents(seen) == [None, None, None, "2", "2", "2", "5"]
    assert [a["id"] for a in result["attempts"] if a["reflection"]] == ["2", "5"]


def test_thompson_favours_high_scores_and_tires_of_failed_repairs():
    seen, _ = briefs("thompson", scoring(0.3), 40)
    assert parents(seen)[:8].count("1") >= 6
    assert parents(seen)[-10:].count("1") < 6


def test_vote_returns_the_commonest_answer():
    answers = ["Lyon", "Paris", "Nice", " paris.", "Metz"]
    _, result = briefs("vote", None, 5, lambda brief: answers[brief.seed - 1])
    assert (result["output"], result["passed"], len(result["attempts"])) == ("Paris", None, 5)


def test_parallel_drafts_run_at_once_with_their_own_seeds(run):
    together = threading.Barrier(24, timeout=60)

    def actor(brief):
        together.wait()
        return numbered(brief)

    graph = create_reflexion(actor, scoring(), strategy=Vote(drafts=99), budget=Budget(attempts=24))
    assert len(set(outputs(run(graph)))) == 24


def test_a_strategy_that_never_stops_is_stopped_by_a_pass():
    _, result = briefs(lambda tree: [Move()], scoring(0, 1))
    assert (outputs(result), result["stop_reason"]) == (["draft 1", "draft 2"], "passed")


@pytest.mark.parametrize("make", [Reflexion, TreeSearch])
def test_a_width_is_at_least_one(make):
    with pytest.raises(InputError, match="width"):
        make(width=0)


def test_a_strategy_sees_each_move_and_what_it_cost():
    trees = []

    def strategy(tree):
        trees.append(tree)
        if not tree:
            return [Move()]
        return [Move(parent=tree.attempts[0], reflect=True, temperature=len(tree) / 10)]

    actor = ScriptedModel([using(f"draft {n}", 10 * n) for n in (1, 2, 3)])
    reflector = ScriptedModel([using("why", 100)])
    prices = {"scripted": {"input": 1e6, "output": 1e6}}
    graph = create_reflexion(
        actor, scoring(), reflector, strategy=strategy, budget=Budget(attempts=3), prices=prices
    )
    result = graph.invoke({"task": "Write it."})["result"]
    moves = [attempt.move for attempt in trees[-1]]
    assert [(m.reflect, m.temperature) for m in moves] == [(None, None), ("1", 0.1), ("1", 0.2)]
    # The one reflection is paid for by the move that first asked for it.
    assert [(m.tokens, m.cost) for m in moves] == [(10, 10), (120, 120), (30, 30)]
    assert [attempt.usage.total_tokens for attempt in trees[-1]] == [110, 20, 30]
    assert [attempt["move"] for attempt in result["attempts"]] == [m.dump() for m in moves]


@pytest.mark.parametrize("doubt", [Verdict(passed=None), Verdict(passed=None, score=0.2)])
def test_a_draft_known_to_fail_never_beats_one_that_is_not_certified(doubt):
    def check(task, draft):
        return Verdict(passed=False, score=0.9) if draft.text == "1" else doubt

    result = create_reflexion(lambda b: str(b.seed), check).invoke({"task": "Write."})["result"]
    assert (result["output"], result["passed"]) == ("2", None)
    assert len(result["attempts"]) == (2 if doubt.settled else 4)
