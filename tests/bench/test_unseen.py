"""Tokens that a benchmark could not see are unknown, and nothing is claimed from them."""

import json
from pathlib import Path

import pytest

from reflexion_graph import Budget, ModelOutage, Verdict
from reflexion_graph.actors import render_brief
from reflexion_graph.bench import bench, compare, load_results
from reflexion_graph.bench.wording import notes, tables
from reflexion_graph.report import render_report
from reflexion_graph.testing import ScriptedModel
from tests.support.bench import lines

PRICES = {"scripted": {"input": 1.0, "output": 1.0}}


def reply(prompt):
    return "Done, sir." if "Say sir" in prompt else "Done."


def unseen(brief):
    """Stands for an actor that calls a provider's own client."""
    return reply(render_brief(brief))


def seen(brief):
    return ScriptedModel(reply).invoke(render_brief(brief))


def polite(task, draft):
    return Verdict(passed="sir" in draft, feedback="Say sir.")


@pytest.fixture
def run(tmp_path):
    def run(actor, tasks=12, out="out", **options):
        options = {"evaluator": polite, "budget": Budget(attempts=2), "prices": PRICES, **options}
        given = [{"prompt": f"Task {n}.", "expected": "sir"} for n in range(tasks)]
        return bench(given, actor, grader=lambda t, d, e: e in d, out=tmp_path / out, **options)

    return run


def test_they_are_unknown_wherever_they_are_shown(run, tmp_path):
    results, out = run(unseen), tmp_path / "out"
    assert "at equal attempts, auto is" in results.answer
    assert "Tokens and cost are unknown" in results.answer
    saved = json.loads((out / "results.json").read_text())
    assert (saved["paid_tokens"], saved["paid_cost"]) == (None, None)
    assert {(row["tokens"], row["cost"]) for row in saved["rows"]} == {(None, None)}
    matched = results.row().resampled
    assert (matched.match, matched.draws, matched.tokens) == ("unknown", 2, None)
    assert matched.pass_at_1 == results.row("resample").pass_at_1
    assert not (out / "draws.jsonl").exists()
    assert lines(out / "tasks.jsonl")[0]["runs"]["auto"]["result"]["usage"]["total_tokens"] is None
    assert {row[-1] for row in tables(results)[0].body} == {"unknown"}
    assert "an unknown number of tokens. Cost: unknown." in next(notes(results))
    page = render_report(out)
    for claim in ("equal tokens", "$0", '"tokens":"0"', "Accuracy against cost"):
        assert claim not in page
    assert '"tokens":"unknown"' in page
    run(seen, 2, "seen")
    found = compare(out, tmp_path / "seen")
    assert (found.old.tokens, found.new.tokens > 0) == (None, True)
    assert "tokens a task against unknown" in found.answer
    assert "tokens" not in compare(out, out).answer


def test_a_judges_tokens_do_not_stand_for_the_whole(run):
    def judged(task, draft):
        ScriptedModel(["Fine."]).invoke(draft.text)
        return polite(task, draft)

    results = run(unseen, 2, evaluator=judged)
    assert (results.paid_tokens, results.row().tokens) == (None, None)


def test_one_unseen_draft_is_enough(run):
    results = run(lambda brief: unseen(brief) if brief.feedback else seen(brief), 2)
    assert [row.tokens is None for row in results.rows] == [False, False, True]


def test_a_reflector_leaves_only_the_strategies_that_use_it_unknown(run):
    results = run(ScriptedModel(reply), reflector=lambda t, a: "Say sir.", strategies="reflexion")
    assert [row.tokens is None for row in results.rows] == [False, False, True]
    assert "unknown for reflexion" in results.answer and "equal tokens" not in results.answer


def test_a_function_that_calls_a_langchain_model_is_counted_even_after_an_outage(run):
    failures = iter([ModelOutage("down")])

    def flaky(brief):
        if failure := next(failures, None):
            raise failure
        return seen(brief)

    assert run(flaky, concurrency=1).stopped == "outage"
    results = run(flaky, resume=True, max_cost=1)
    assert (results.stopped, results.row().resampled.match) == (None, "equal")
    assert results.paid_tokens > 0 and results.paid_cost > 0
    assert "If your code calls a model outside LangChain" in results.answer


def test_drafts_that_a_crash_wasted_are_not_free(run):
    assert run(unseen, 1, evaluator=lambda task, draft: 1 / 0).paid_tokens is None


def test_a_spending_cap_stops_after_the_first_task(run):
    results = run(unseen, max_cost=100)
    assert (results.stopped, results.finished) == ("cost_unknown", 1)
    assert run(unseen, max_cost=100, resume=True).finished == 1
    assert run(unseen, resume=True).finished == 12


@pytest.mark.parametrize("limit", [{"tokens": 1000}, {"cost": 1}])
def test_a_budget_stops_the_run_until_the_user_goes_on_without_it(run, limit):
    options = {"budget": Budget(attempts=2, **limit), "concurrency": 1}
    results = run(unseen, 3, **options)
    assert (results.stopped, results.finished) == ("tokens_unknown", 1)
    results = run(unseen, 3, **options, resume=True)
    assert (results.stopped, results.finished) == (None, 3)
    assert any("did not hold" in note for note in notes(results))


def test_the_zeros_of_format_2_are_read_as_unknown():
    folder = Path(__file__).with_name("half-finished-2-own")
    assert lines(folder / "tasks.jsonl")[0]["paid_tokens"] == 0
    results = load_results(folder)
    assert (results.paid_tokens, results.paid_cost, results.row().tokens) == (None, None, None)
    assert '"tokens":"0"' not in render_report(folder)
