"""The cheapest ladder, from the runs that a benchmark already has."""

import html
import random
import re
from collections import Counter
from statistics import fmean

import pytest

from reflexion_graph import Budget, Draft, Result, create_reflexion
from reflexion_graph.bench import bench, load_results
from reflexion_graph.bench.ladder import Candidate, choose
from reflexion_graph.bench.wording import answers
from reflexion_graph.report import render_report
from reflexion_graph.testing import ScriptedModel

pytestmark = pytest.mark.slow

PRICES = {"cheap": {"input": 1, "output": 1}, "strong": {"input": 50, "output": 50}}
RIGHT, WRONG, SLY, SHY = "1.0 right", "0.0 wrong", "1.0 wrong", "0.5 right"
"""A draft is its visible score, and then its hidden grade."""


def model(name, tasks):
    """It gives each task's drafts in turn, and then repeats the last one."""
    asked = Counter()

    def reply(prompt):
        task = int(re.search(r"Task (\d+)", prompt)[1])
        asked[task] += 1
        return f"{tasks[task][: asked[task]][-1]} {name} {asked[task]}"

    return ScriptedModel(reply, model_name=name)


def evaluator(task, draft):
    return float(draft.text.split()[0])


@pytest.fixture
def go(tmp_path):
    def go(cheap, strong=None, *, labels=("cheap", "strong"), **options):
        models = model("cheap", cheap), model("strong", strong or [[RIGHT]] * len(cheap))
        return bench(
            [f"Task {n}" for n in range(len(cheap))],
            options.pop("models", None) or dict(zip(labels[::-1], models[::-1], strict=True)),
            out=tmp_path / "out",
            evaluator=evaluator,
            grader=lambda task, draft, expected: "right" in draft.text,
            budget=Budget(attempts=3),
            **{"strategies": "once", "prices": PRICES, "concurrency": 1, **options},
        )

    return go


def test_the_pasted_line_does_what_was_worked_out(go, tmp_path):
    """On the last tasks no draft passes, and the loop returns the cheap model's better one."""
    cheap = [[RIGHT]] * 2 + [[WRONG, RIGHT]] * 3 + [[WRONG]] * 5 + [[SHY, WRONG]] * 2
    strong = [[RIGHT]] * 10 + [[WRONG]] * 2
    results = go(cheap, strong)
    ladder = results.ladder
    assert results.answer.splitlines()[-1] == (
        'create_reflexion([cheap, cheap, strong], evaluator, strategy="resample", '
        "budget=Budget(attempts=3))"
    )
    names = {"cheap": model("cheap", cheap), "strong": model("strong", strong), "Budget": Budget}
    priced = lambda *args, **options: create_reflexion(*args, prices=PRICES, **options)  # noqa: E731
    graph = eval(ladder.line, names | {"create_reflexion": priced, "evaluator": evaluator})
    runs = [Result.load(graph.invoke({"task": f"Task {n}"})["result"]) for n in range(len(cheap))]
    assert ladder.pass_at_1 == fmean("right" in run.output for run in runs) == 1
    assert ladder.cost == pytest.approx(fmean(run.usage.cost for run in runs))
    assert (ladder.strongest, ladder.strongest_strategy) == ("strong", "once")
    assert ladder.difference.value == pytest.approx(2 / 12)
    share = ladder.cost_share
    assert share.value == pytest.approx(ladder.cost / results.row("once", "strong").cost)
    assert 0 < share.low < share.value < share.high < 1
    assert load_results(tmp_path / "out") == results
    page = html.unescape(render_report(tmp_path / "out"))
    assert ladder.line in page and "against strong with once" in page


def test_a_false_pass_does_not_escalate(go):
    results = go([[RIGHT]] * 8 + [[SLY]] * 4)
    assert (results.ladder, results.no_ladder) == (None, "none_pays")
    assert results.answer.splitlines()[-1].startswith("No ladder pays")
    assert "within a point of strong for less" in results.answer


def test_a_cheap_model_that_is_as_strong_is_used_alone(go):
    assert "of cheap for less, so use that alone" in go([[RIGHT]] * 10).answer


def test_a_ladder_that_always_escalates_does_not_pay(go):
    assert go([[WRONG]] * 10).no_ladder == "none_pays"


def test_an_actor_that_gives_up_does_not_escalate(go):
    cheap = model("cheap", [[RIGHT]] * 6 + [[WRONG]] * 4)

    def agent(brief):
        text = cheap.invoke(brief.task.prompt).text
        return Draft(output=text, gave_up="It cannot be done." if "wrong" in text else None)

    models = {"agent": agent, "strong": model("strong", [[RIGHT]] * 10)}
    assert go([[]] * 10, models=models).no_ladder == "none_pays"


def test_a_choice_is_scored_on_tasks_that_it_has_not_seen(go):
    """Only one task shows that a second rung is needed, so the choice made without it fails."""
    results = go([[RIGHT]] * 11 + [[WRONG]])
    assert (results.ladder.actors, results.ladder.pass_at_1) == (["cheap", "strong"], 1)
    assert results.ladder.difference.value == pytest.approx(-1 / 12)
    assert "No ladder is shown to pay" in results.answer


def test_a_tie_on_few_tasks_is_not_certainty(go):
    results = go([[RIGHT]] * 7 + [[WRONG]] * 3, labels=("openai:small", "my app"), samples=2)
    assert results.ladder.line.startswith('create_reflexion(["openai:small", my_app], evaluator,')
    assert "the tasks are too few to be sure" in results.answer
    sure = results.ladder.replace(difference=results.ladder.difference.replace(low=-0.005))
    assert "is within a point" in [*answers(results.replace(ladder=sure))][-1][0]


def test_an_object_is_named_by_a_variable(go):
    models = [model("4b:q4", [[RIGHT]] * 7 + [[WRONG]] * 3), model("strong", [[RIGHT]] * 10)]
    results = go([[]] * 10, models=models, prices=PRICES | {"4b:q4": PRICES["cheap"]})
    assert results.ladder.line.startswith("create_reflexion([_4b_q4, strong], ")


def test_only_the_tasks_that_every_model_finished_count(go, tmp_path):
    go([[RIGHT]] * 10)
    log = tmp_path / "out" / "tasks.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[1:]))
    assert "too few to choose a ladder" in load_results(tmp_path / "out").answer


def test_an_unknown_price_is_not_zero(go):
    results = go([[RIGHT]] * 10, prices={"strong": PRICES["strong"]})
    assert (results.ladder, results.no_ladder) == (None, "unpriced")
    assert re.search("No ladder can be priced.*--price MODEL=IN,OUT", results.answer)


def test_unseen_tokens_are_not_zero(go):
    models = {"own": lambda brief: RIGHT, "strong": model("strong", [[RIGHT]] * 10)}
    assert go([[]] * 10, models=models).no_ladder == "unpriced"


def test_one_model_has_no_ladder(go):
    results = go([[]] * 10, models=[model("cheap", [[RIGHT]] * 10)])
    assert (results.ladder, results.no_ladder, "ladder" in results.answer) == (None, None, False)


def test_a_ladder_that_is_level_by_luck_loses_to_one_that_is_safely_close():
    solved = [1.0] * 80 + [0.0] * 20
    best = Candidate(("strong",), solved, [10.0] * 100, "once")
    lucky = Candidate(("tiny",), random.Random(0).sample(solved, 100), [1.0] * 100)
    safe = Candidate(("small", "strong"), solved, [3.0] * 100)
    assert choose([best, lucky, safe], range(100)) is safe
