"""A slice of each published file. benchmarks/reference_agreement.py runs all of it."""

from itertools import islice

import pytest

from reflexion_graph.datasets import load_dataset, score
from reflexion_graph.files.rows import read_rows

pytestmark = pytest.mark.slow


def rows(path, step, count=8):
    return [row.values for row in islice(read_rows(path, keys=()), step, step * (count + 1), step)]


@pytest.mark.parametrize(
    ("file", "step"),
    [
        ("HumanEvalPlus-Mini.jsonl.gz", 16),
        ("MbppPlus.jsonl.gz", 20),
        ("mbpp.jsonl", 100),
        ("sanitized-mbpp.json", 50),
        ("BigCodeBench.jsonl.gz", 1),
    ],
)
def test_canonical_solutions_pass_and_wrong_ones_fail(shared_data, file, step):
    path = shared_data / "tasks" / file
    problems = {problem.task_id: problem for problem in load_dataset(path)}
    right, wrong = [], []
    for row in rows(path, step):
        problem = problems[str(row["task_id"])]
        code = row.get("code") or row["canonical_solution"]
        right.append({"task_id": problem.task_id, "completion": code})
        wrong.append({**right[-1], "solution": f"def {problem.task.entry_point}(*a, **k): pass"})
    grades = score(problems.values(), right + wrong, workers=1).grades
    assert [grade.passed for grade in grades] == [True] * 8 + [False] * 8


@pytest.mark.parametrize(
    ("file", "programs", "step"),
    [
        ("apps_sample150.jsonl", "apps_human.jsonl", 29),
        ("livecodebench_sample100.jsonl", "livecodebench_qwen3_8b.jsonl", 7),
    ],
)
def test_recorded_verdicts(shared_data, file, programs, step):
    samples = rows(shared_data / "programs" / programs, step)
    samples = [sample for sample in samples if sample["result"] != "timeout"]
    grades = score(shared_data / "tasks" / file, samples, workers=1).grades
    assert [grade.passed for grade in grades] == [sample["passed"] for sample in samples]


def test_real_private_tests(shared_data):
    [problem] = load_dataset(shared_data / "tasks" / "livecodebench_full_record.jsonl")
    assert (len(problem.task.checks), len(problem.graded_task().checks)) == (1, 5)


def test_gsm8k(shared_data):
    pytest.importorskip("math_verify")
    recorded = rows(shared_data / "replies" / "gsm8k_solutions.jsonl.gz", 1, 20)
    samples = [{"question": row["question"], **row["175b_verification"]} for row in recorded]
    grades = score(shared_data / "tasks" / "gsm8k_test.jsonl", samples).grades
    assert [grade.passed for grade in grades] == [sample["is_correct"] for sample in samples]
