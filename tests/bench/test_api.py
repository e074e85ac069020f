import json
import shutil
from pathlib import Path

import pytest

from reflexion_graph import Budget, InputError, ModelOutage
from reflexion_graph.bench import bench, load_results
from reflexion_graph.datasets import load_dataset, score
from reflexion_graph.strategies import Move
from reflexion_graph.testing import ScriptedModel
from tests.support.bench import CANARY, OVERFIT, RIGHT, Fates, lines, write_dataset

DOLLAR_A_TOKEN = {"scripted": {"input": 1e6, "output": 1e6}}
STORED = Path(__file__).with_name("format-1")


@pytest.mark.slow
def test_the_figures_of_a_known_benchmark(go, tmp_path):
    model = ScriptedModel(Fates())
    results = go(["easy", "fixable", "overfit", "hopeless", "lucky3", "lucky6"], model)
    once, resample, reflexion = results.rows
    assert [round(row.pass_at_1.value * 6) for row in results.rows] == [1, 2, 2]
    assert [round(share * 6) for share in resample.by_trial] == [1, 1, 2, 2]
    assert [round(share * 6) for share in reflexion.by_trial] == [1, 2, 2, 2]
    assert (reflexion.fixed, reflexion.broken, reflexion.passed_visible_only) == (1, 0, 1)
    assert reflexion.over_once.value == pytest.approx(1 / 6)
    assert once.cost is None

    # Given reflexion's tokens, resampling goes past four draws, and so solves one more task.
    matched = reflexion.resampled
    assert (matched.match, matched.tokens) == ("equal", reflexion.tokens)
    assert matched.pass_at_1.value == pytest.approx(3 / 6)
    assert matched.difference.value == pytest.approx(-1 / 6)
    *_, fewer, more = curve = results.resampling["scripted"]
    assert fewer.tokens < reflexion.tokens <= more.tokens
    between = fewer.tokens + (matched.draws - len(curve) + 1) * (more.tokens - fewer.tokens)
    assert between == pytest.approx(reflexion.tokens)

    out = tmp_path / "out"
    draws = sum(line["paid_tokens"] for line in lines(out / "draws.jsonl"))
    counted = sum(row.tokens for row in results.rows) * 6
    assert results.paid_tokens == pytest.approx(counted - 2 * once.tokens * 6 + draws)
    assert load_results(out) == results
    assert not any(CANARY in prompt for prompt in model.prompts)
    assert not any(CANARY in file.read_text() for file in out.rglob("*.json*"))
    exported = out / "samples" / "scripted_reflexion.jsonl"
    assert score(tmp_path / "data.jsonl", exported).passed == 2
    easy = next(row for row in lines(exported) if row["task_id"] == "t0")
    program = {}
    exec('def f(x):\n    """A stub."""\n' + easy["completion"], program)
    assert program["f"](5) == 10


@pytest.mark.parametrize(("share_first", "calls"), [(True, 1), (False, 3)])
def test_a_shared_draft_is_paid_once_and_counted_everywhere(go, share_first, calls):
    model = ScriptedModel(Fates())
    results = go(["easy"], model, share_first=share_first, prices=DOLLAR_A_TOKEN)
    assert len(model.prompts) == calls
    assert {(row.tokens, row.cost) for row in results.rows} == {(results.paid_tokens / calls,) * 2}


def test_a_shared_draft_counts_against_each_budget(go, tmp_path):
    go(["hopeless"], budget=Budget(tokens=70))  # Enough for one draft.
    runs = lines(tmp_path / "out" / "tasks.jsonl")[0]["runs"]
    assert runs["reflexion"]["result"]["stop_reason"] == "tokens"
    assert len(runs["reflexion"]["result"]["attempts"]) == 1


def test_resampling_with_nothing_left_to_draw_for_says_so(go):
    row = go(["easy"], strategies="vote").row("vote")
    assert row.resampled.match == "settled"
    assert row.resampled.tokens == row.tokens / 4


def test_questions_are_graded_on_a_key_that_the_loop_never_sees(tmp_path):
    data = tmp_path / "sums.jsonl"
    data.write_text(json.dumps({"question": "What is 6 * 7?", "answer": "So.\n#### 42"}) + "\n")
    model = ScriptedModel([f"The answer is {n}." for n in (41, 42, 42)])
    results = bench(data, model, out=tmp_path / "out", strategies="vote", budget=Budget(attempts=3))
    assert [row.by_trial for row in results.rows] == [[0, 0, 0], [0, 0, 0], [0, 0, 1]]
    assert score(data, tmp_path / "out" / "samples" / "scripted_vote.jsonl").passed == 1


def test_samples_models_and_a_strategy_of_ones_own(go):
    models = {"a": ScriptedModel([RIGHT, OVERFIT]), "b": ScriptedModel([OVERFIT, OVERFIT])}
    mine = {"mine": lambda tree: [] if tree else [Move()]}
    results = go(["any"], models, samples=2, strategies=mine)
    assert results.row("mine", "a").pass_at_1.value == 0.5
    assert results.row("mine", "a").pass_at_k == {2: 1.0}
    assert results.row("mine", "b").pass_at_k == {2: 0.0}


def test_an_outage_is_no_failure_and_is_tried_again(go):
    fates = Fates()
    flaky = ScriptedModel(lambda p: ModelOutage("down") if "number 1" in p else fates(p))
    results = go(["easy"] * 2, flaky)
    assert (results.stopped, results.outages, results.finished) == ("outage", {"down": 1}, 1)
    assert results.row("once").pass_at_1.value == 1
    model = ScriptedModel(fates)
    results = go(["easy"] * 2, model)
    assert (results.stopped, results.outages, results.finished) == (None, {}, 2)
    assert len(model.prompts) == 1


def test_a_dead_service_ends_the_run_and_untried_tasks_go_first(go):
    dead = ScriptedModel(lambda prompt: ModelOutage("down"))
    assert go(["easy"] * 7, dead, concurrency=1).outages == {"down": 5}
    go(["easy"] * 7, dead, concurrency=1)
    assert "number 5" in dead.prompts[5]


def test_a_missing_library_is_found_before_paying(tmp_path):
    (problem,) = load_dataset(write_dataset(tmp_path / "data.jsonl", ["easy"]))
    needy = problem.replace(libraries=["no_such_module"])
    results = bench([needy], ScriptedModel([]), out=tmp_path / "out")
    assert (results.missing_libraries, results.rows) == ({"no_such_module": 1}, [])


@pytest.mark.slow
def test_the_cap_holds_across_runs_and_can_be_raised(go):
    each = go(["easy"] * 5, limit=1, prices=DOLLAR_A_TOKEN).paid_cost
    for _ in range(2):
        results = go(["easy"] * 5, prices=DOLLAR_A_TOKEN, max_cost=3.5 * each)
        assert (results.stopped, results.finished, results.paid_cost) == ("max_cost", 3, 3 * each)
    assert go(["easy"] * 5, prices=DOLLAR_A_TOKEN, max_cost=5 * each).stopped is None


def test_a_cap_without_a_price_stops_after_one_task(go):
    results = go(["easy"] * 3, max_cost=1)
    assert (results.stopped, results.finished) == ("cost_unknown", 1)


@pytest.mark.parametrize(
    ("fates", "options", "message"),
    [
        (["easy"], {"budget": Budget(attempts=2)}, "budget.attempts was 4, not 2"),
        (["easy"], {"strategies": "tree"}, "strategies was"),
        (["easy"], {"oracle": True}, "oracle was false"),
        (["overfit"], {}, "other contents"),
    ],
)
def test_other_settings_are_refused(go, tmp_path, fates, options, message):
    before = go(["easy"])
    with pytest.raises(InputError, match=message):
        go(fates, **options)
    assert load_results(tmp_path / "out") == before


@pytest.mark.parametrize(
    "options",
    [{"limit": 0}, {"samples": 0}, {"concurrency": -1}, {"max_cost": float("nan")}]
    + [{"strategies": bad} for bad in ("reflection", {"once": "vote"}, [len])],
)
def test_bad_input_leaves_no_folder(go, tmp_path, options):
    with pytest.raises(InputError):
        go(["easy"], **options)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_files_is_left_alone(go, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "results.json").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        go(["easy"])


def test_a_torn_line_is_run_again_and_a_damaged_one_is_named(go, tmp_path):
    go(["easy"] * 2)
    file = tmp_path / "out" / "tasks.jsonl"
    file.write_bytes(file.read_bytes()[:-40] + b" " * 70_000)
    assert load_results(file.parent).finished == 1
    go(["easy"] * 2)
    assert sorted(line["task_id"] for line in lines(file)) == ["t0", "t1"]
    file.write_text("{oops\n" + file.read_text())
    with pytest.raises(InputError, match=r"tasks\.jsonl, line 1: This is not JSON"):
        load_results(file.parent)


def test_format_1_is_still_read_and_a_later_one_is_refused(tmp_path):
    results = load_results(STORED)
    assert [row.pass_at_1.value for row in results.rows] == [0, 0, 1]
    assert results.row("reflexion").resampled.match == "equal"
    settings = Path(shutil.copytree(STORED, tmp_path / "later"), "settings.json")
    settings.write_text(json.dumps({"format": 4}))
    with pytest.raises(InputError, match="format 4"):
        load_results(settings.parent)
