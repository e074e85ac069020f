import gzip
import json
import threading

import pytest

from reflexion_graph.checks import Stdio, TestFile
from reflexion_graph.datasets import Problem, load_dataset, score
from reflexion_graph.errors import InputError, SandboxOutage
from reflexion_graph.sandboxes import LocalSandbox, Sandbox
from reflexion_graph.types import Task

STUB = 'import math\n\ndef root(x):\n    """The whole square root."""\n'
PROBLEMS = [
    Problem(
        task_id="root",
        task=Task(prompt=STUB, checks=["assert root(4) == 2"]),
        hidden_checks=["assert root(10) == 3"],
    ),
    Problem(task_id="echo", task=Task(prompt="Echo.", checks=[Stdio(stdin="a", stdout="a")])),
    Problem(task_id="bare", task=Task(prompt="No checks.")),
    Problem(task_id="typo", task=Task(prompt="Bad checks.", checks=["assert f("])),
]
RIGHT = {"task_id": "root", "completion": "    return math.isqrt(x)"}
MESSY = """Sure:
```python
def root(x):
    def go():
        return math.isqrt(x)
    return go()

print(root(-5))
assert root(4) == 3
if __name__ == "__main__":
    root(int(input()))
```"""


class Through(Sandbox):
    """The real sandbox, with a step before each job."""

    def __init__(self, inner, before):
        self.inner, self.before = inner, before

    def run(self, job):
        self.before(job)
        return self.inner.run(job)


@pytest.fixture(scope="module")
def sandbox():
    with LocalSandbox(workers=2, allow_unconfined=True) as local:
        yield local


@pytest.mark.parametrize(
    ("sample", "passed", "status"),
    [
        (RIGHT, True, "passed"),
        ({"solution": "def root(x):\n    return math.isqrt(x)"}, True, "passed"),
        ({"reply": MESSY}, True, "passed"),
        ({"solution": "", "reply": MESSY}, True, "passed"),
        ({"task_id": "echo", "reply": "Easy:\n```\nprint(input())\n```"}, True, "passed"),
        ({"completion": "    return 2"}, False, "failed"),
        ({"completion": "    return 3"}, False, "failed"),
        ({"completion": "    return ("}, False, "syntax_error"),
        ({"reply": "I cannot."}, False, "no_code"),
        ({"reply": None, "finish_reason": "length"}, False, "cut_off"),
        ({"completion": "    import absent_library"}, None, "missing_library"),
        ({"solution": "from absent_library.part import root"}, None, "missing_library"),
        ({"task_id": "echo", "solution": "import absent_library"}, None, "missing_library"),
    ],
)
def test_grades(sandbox, sample, passed, status):
    [grade] = score(PROBLEMS, [{"task_id": "root", **sample}], sandbox=sandbox).grades
    assert (grade.passed, grade.status) == (passed, status)
    assert passed is not None or "absent_library" in grade.feedback


def test_half_a_character_fails_only_its_sample(sandbox):
    samples = [{"task_id": "root", "completion": "    return '\ud800'"}, RIGHT]
    assert [g.passed for g in score(PROBLEMS, samples, sandbox=sandbox).grades] == [False, True]


@pytest.mark.parametrize("form", ["reply", "solution", "completion"])
def test_too_long_an_answer_fails_only_its_sample_and_is_not_run(sandbox, form):
    jobs = []
    samples = [{"task_id": "root", form: RIGHT["completion"].ljust(1_000_001)}, RIGHT]
    long, right = score(PROBLEMS, samples, sandbox=Through(sandbox, jobs.append)).grades
    assert (long.passed, long.status, right.passed, len(jobs)) == (False, "too_long", True, 1)
    assert long.feedback == f"The {form} has 1,000,001 characters; the limit is 1,000,000."


def test_a_question_that_two_tasks_ask_needs_an_id():
    problems = [Problem(task_id=n, task=Task(prompt="Who?"), answers=[n]) for n in ("Ann", "Bo")]
    sample = {"question": "Who?", "reply": "Ann"}
    assert score(problems[:1], [sample]).passed == 1
    with pytest.raises(InputError, match="Sample 1: 2 tasks ask this 'question'"):
        score(problems, [sample])


def test_pass_at_1_weighs_each_task_alike(sandbox):
    wrong = {"task_id": "root", "completion": ""}
    echo = {"task_id": "echo", "solution": "print(input())"}
    scores = score(PROBLEMS, [wrong, echo, RIGHT, wrong, wrong], sandbox=sandbox)
    assert (scores.passed, scores.pass_at_1) == (2, (1 / 4 + 1) / 2)


def test_samples_run_side_by_side_and_come_back_in_order(sandbox):
    third_began = threading.Event()

    def hold_the_first(job):
        if "# first" in job["program"]:
            assert third_began.wait(120)
        if "# third" in job["program"]:
            third_began.set()

    bodies = ["    return math.isqrt(x) # first", "    return 0", "    return 1 / 0 # third"]
    samples = [{"task_id": "root", "completion": body} for body in bodies]
    scores = score(PROBLEMS, samples, sandbox=Through(sandbox, hold_the_first), workers=2)
    assert [grade.status for grade in scores.grades] == ["passed", "failed", "error"]


def test_a_test_file_that_lacks_a_library_names_its_task(sandbox):
    tests = TestFile(source="import absent_library\ndef test_it():\n    assert root(4) == 2")
    problem = PROBLEMS[0].replace(hidden_checks=[tests.replace(module="solution")])
    with pytest.raises(InputError, match=r"Task root: .* needs absent_library"):
        score([problem], [RIGHT], sandbox=sandbox)


def test_an_outage_is_raised(sandbox):
    def fail(job):
        raise SandboxOutage("gone")

    with pytest.raises(SandboxOutage, match="gone"):
        score(PROBLEMS, [RIGHT] * 5, sandbox=Through(sandbox, fail))


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"task_id": "Root", "reply": "x"}, "Sample 2: .* no task 'Root'. Did you mean 'root'"),
        ({"task_id": 5, "reply": "x"}, "no task '5'. Its first is 'root'"),
        ({"task_id": "root", "completions": "x"}, "Did you mean 'completion'"),
        ({"task_id": "root"}, "needs a 'completion'"),
        ({"reply": "x"}, "'task_id' is missing"),
        ({"task_id": "root", "reply": ["x"]}, "must be text"),
        ({"task_id": "bare", "reply": "x"}, "Task bare: It has no 'checks'"),
        ({"task_id": "typo", "reply": "x"}, "Task typo: Check 1 is not valid"),
        ("text", "must be a mapping"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(sandbox, sample, message):
    jobs = []
    with pytest.raises(InputError, match=message):
        score(PROBLEMS, [RIGHT, sample], sandbox=Through(sandbox, jobs.append))
    assert jobs == []


def rows(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def published(shared_data, name):
    return shared_data / "tasks" / ("mbpp-typed.jsonl" if "mbpp" in name else "HumanEval.jsonl.gz")


@pytest.mark.slow
def test_canonical_humaneval(shared_data, sandbox):
    path = published(shared_data, "humaneval")
    samples = [{**row, "completion": row["canonical_solution"]} for row in rows(path)]
    assert score(path, samples, sandbox=sandbox).passed == 164


@pytest.mark.parametrize(
    ("name", "passes"),
    [
        ("humaneval_gpt4", 134),
        ("humaneval_gpt4_reflexion", 150),
        ("mbpp-typed_gpt4", 324),
        ("mbpp-typed_gpt4_reflexion", 311),
    ],
)
@pytest.mark.slow
def test_agrees_with_recorded_verdicts(shared_data, sandbox, name, passes):
    path = shared_data / "programs" / f"{name}.jsonl"
    scores = score(published(shared_data, name), path, sandbox=sandbox)
    assert [grade.passed for grade in scores.grades] == [row["passed"] for row in rows(path)]
    assert scores.passed == passes


@pytest.mark.parametrize(
    "name",
    [
        "humaneval_gemini_cot",
        "humaneval_gpt35_analogical",
        "humaneval_gpt35_cot",
        "humaneval_gpt4turbo_cot",
        "mbpp-typed_gpt4turbo_cot",
    ],
)
@pytest.mark.slow
def test_recovers_every_recoverable_reply(shared_data, sandbox, name):
    samples = [row for row in rows(shared_data / f"replies/{name}.jsonl") if row["recoverable"]]
    grades = score(load_dataset(published(shared_data, name)), samples, sandbox=sandbox).grades
    assert [grade for grade in grades if not grade.passed] == []
