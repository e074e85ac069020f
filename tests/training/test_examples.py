import json

import pytest

from reflexion_graph.datasets import Problem, load_dataset
from reflexion_graph.files.rows import read_rows
from reflexion_graph.reflexicoder import RewardFunction
from reflexion_graph.training.rows import row_of
from tests.support.trajectories import trajectory


def problem(*hidden):
    return Problem.load({"task_id": "t", "task": "Write it.", "hidden_checks": hidden})


def test_hidden_checks_reach_the_reward_and_not_the_prompt():
    row = row_of(problem("assert secret(1) == 4711"), {}, None)
    assert "4711" in row["task"] and "4711" not in json.dumps(row["prompt"])


def test_a_row_carries_its_problems_time_factor():
    assert row_of(problem("assert f()").replace(time_factor=7), {}, None)["time_factor"] == 7


def test_the_longest_checks_are_kept_in_their_order():
    checks = [{"stdin": "1" * size, "stdout": "1"} for size in (3, 1, 4, 2)]
    kept = json.loads(row_of(problem(*checks), {}, 2)["task"])["checks"]
    assert [check["stdin"] for check in kept] == ["111", "1111"]


def test_a_contest_problem_with_no_visible_check_still_asks_for_a_script():
    row = row_of(problem({"stdin": "4711", "stdout": "1"}), {}, None)
    assert "reads standard input" in row["prompt"][1]["content"]
    assert "4711" not in json.dumps(row["prompt"])


def test_a_contest_problems_own_solution_is_rewarded_on_its_longest_tests(shared_data):
    path = shared_data / "tasks" / "apps_sample150.jsonl"
    original = next(read_rows(path, keys=())).values
    row = row_of(load_dataset(path)[0], {}, 3)
    text = trajectory("print(0)", json.loads(original["solutions"])[0])
    assert len(json.loads(row["task"])["checks"]) <= 3
    assert RewardFunction()([row["prompt"]], [text], task=[row["task"]]) == [pytest.approx(3.75)]


def test_a_data_sets_own_solutions_earn_the_reward_for_right_answers(shared_data):
    path = shared_data / "tasks" / "HumanEval.jsonl.gz"
    rows = [row_of(each, {}, 10) for each in load_dataset(path)[::20]]
    originals = [row.values for row in read_rows(path, keys=())][::20]
    texts = [trajectory(*[row["prompt"] + row["canonical_solution"]] * 2) for row in originals]
    found = RewardFunction()([r["prompt"] for r in rows], texts, task=[r["task"] for r in rows])
    assert found == [2.5125] * 9
