"""The figures of a folder, through `bench` and `load_results`."""

import json
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from reflexion_graph import Budget
from reflexion_graph.bench import bench, load_results
from reflexion_graph.bench.results import paired_difference, pass_at_k, share
from reflexion_graph.testing import ScriptedModel
from tests.support.bench import OVERFIT, RIGHT, Fates, lines, write_dataset

WRONG = "def f(x):\n    return 0"


def test_resampling_ranks_its_draws_as_the_loop_does(tmp_path):
    """All three fail a wrong example. The two that agree outrank the first, which is right."""
    data = tmp_path / "data.jsonl"
    row = {
        "prompt": "Write f(x).\n>>> f(1)\n9",
        "hidden_checks": "assert f(4) == 8",
    }
    data.write_text(json.dumps({"task_id": "t", **row}) + "\n")
    model = ScriptedModel([RIGHT, WRONG, WRONG])
    results = bench(data, model, out=tmp_path / "out", strategies="once", budget=Budget(attempts=3))
    curve = [point.pass_at_1 for point in results.resampling["scripted"]]
    assert curve == results.row("resample").by_trial == [1, 1, 0]


def test_a_retry_that_passes_only_the_visible_checks_is_not_fixed(go):
    model = ScriptedModel([WRONG, OVERFIT])
    row = go(["any"], model, strategies="once").row("resample")
    assert (row.pass_at_1.value, row.fixed, row.broken, row.passed_visible_only) == (0, 0, 0, 1)


@pytest.mark.parametrize(("oracle", "passes"), [(False, 0), (True, 1)])
def test_only_the_oracle_tells_the_loop_of_a_hidden_failure(go, oracle, passes):
    model = ScriptedModel([OVERFIT, RIGHT])
    results = go(["any"], model, strategies="once", oracle=oracle)
    assert (results.row("resample").pass_at_1.value, len(model.prompts)) == (passes, 1 + passes)


def test_progress_is_reported_and_the_folder_can_be_read_meanwhile(go, tmp_path):
    seen = []

    def progress(now):
        seen.append((now.finished, now.planned, load_results(tmp_path / "out").finished))

    go(["easy"] * 2, progress=progress)
    assert seen == [(0, 2, 0), (1, 2, 1), (2, 2, 2)]


def test_an_interrupted_benchmark_pays_only_for_what_is_left(go, tmp_path):
    def interrupt(now):
        if now.finished:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        go(["easy"] * 3, concurrency=1, progress=interrupt)
    model = ScriptedModel(Fates())
    results = go(["easy"] * 3, model)
    assert (results.finished, len(model.prompts)) == (3, 2)
    assert json.loads((tmp_path / "out" / "results.json").read_text()) == results.dump()


KILLED = """
import os, signal, sys
from reflexion_graph.bench import bench
from reflexion_graph.testing import ScriptedModel
from tests.support.bench import Fates

def reply(prompt):
    return os.kill(os.getpid(), signal.SIGKILL) if "number 2" in prompt else Fates()(prompt)

bench(sys.argv[1], ScriptedModel(reply), out=sys.argv[2], strategies="reflexion", concurrency=1)
"""


@pytest.mark.slow
def test_a_killed_benchmark_frees_its_folder_and_has_each_task_once(go, tmp_path):
    data = write_dataset(tmp_path / "data.jsonl", ["easy"] * 4)
    command = [sys.executable, "-c", KILLED, data, tmp_path / "out"]
    assert subprocess.call(command, cwd=Path(__file__).parents[2]) == -signal.SIGKILL
    model = ScriptedModel(Fates())
    go(["easy"] * 4, model)
    assert len(model.prompts) == 2
    saved = sorted(line["task_id"] for line in lines(tmp_path / "out" / "tasks.jsonl"))
    assert saved == ["t0", "t1", "t2", "t3"]


def test_labels_that_differ_only_in_case_or_punctuation_get_their_own_samples(go, tmp_path):
    models = {"../a": ScriptedModel([RIGHT]), "..:A": ScriptedModel([OVERFIT])}
    go(["any"], models, strategies="once")
    files = sorted((tmp_path / "out" / "samples").glob("*once*"))
    assert len({file.name.lower() for file in files}) == 2
    assert {lines(file)[0]["solution"].strip() for file in files} == {RIGHT, OVERFIT}


def test_an_unknown_row_is_named(go):
    with pytest.raises(KeyError, match="no result for 'tree' of 'other'"):
        go(["easy"]).row("tree", "other")


@pytest.mark.parametrize(
    ("passed", "tasks", "low", "high"), [(81, 263, 0.2553, 0.3662), (0, 20, 0, 0.1611)]
)
def test_wilson_intervals(passed, tasks, low, high):
    found = share([1] * passed + [0] * (tasks - passed))
    assert (found.low, found.high) == pytest.approx((low, high), abs=1e-4)


def test_the_paired_interval_covers_the_truth_and_is_narrower_than_an_unpaired_one():
    rng = random.Random(0)
    covered = 0
    for _ in range(500):
        pairs = rng.choices([(1, 1), (1, 0), (0, 1), (0, 0)], [45, 12, 2, 41], k=100)
        found = paired_difference(*zip(*pairs, strict=True))
        covered += found.low <= 0.10 <= found.high
        assert found.high - found.low < 0.25
    assert 0.93 <= covered / 500 <= 0.985


def test_a_few_ties_are_not_certainty():
    found = paired_difference([1, 0, 1], [1, 0, 1])
    assert found.value == 0
    assert found.high == -found.low == pytest.approx(0.554, abs=1e-3)


def test_pass_at_k():
    assert pass_at_k([True, False, False, False], 2) == pytest.approx(0.5)
    assert pass_at_k([True, True, False], 2) == 1
    assert pass_at_k([False] * 3, 3) == 0
