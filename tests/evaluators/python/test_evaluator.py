import asyncio
import gzip
import json
import pickle

import pytest

from reflexion_graph import Draft, InputError, PythonTests, SandboxOutage
from reflexion_graph.sandboxes import LocalSandbox, Sandbox
from tests.support.grading import grade, prepare, shared_sandbox, statuses

DOUBLE, CHECK = "def f(x): return 2 * x", "assert f(2) == 4"


class Spy(Sandbox):
    def __init__(self, inner=None, outages=0):
        self.inner, self.outages, self.jobs = inner or shared_sandbox(), outages, []

    def run(self, job):
        self.jobs.append(job)
        if len(self.jobs) <= self.outages:
            raise SandboxOutage("down")
        return self.inner.run(job)


def test_a_reply_is_extracted_and_judged_with_or_without_a_loop():
    tests, task = PythonTests(shared_sandbox()), {"prompt": "Double it.", "checks": CHECK}
    reply = f"Here:\n```python\n{DOUBLE}\n```\nDone."
    verdict = tests(task, reply)
    assert (verdict.passed, verdict.basis, verdict.status) == (True, "checks", "passed")
    assert asyncio.run(tests.acall(task, reply)) == verdict
    draft = tests.extract(prepare(**task), Draft(output=reply))
    assert (draft.output.strip(), draft.reply) == (DOUBLE, reply)


def test_feedback_gives_call_expected_actual_and_traceback():
    program = "def inverse(x):\n    return 1 / x\n\ndef f(x):\n    return inverse(x)"
    verdict = grade(program, "assert f(1) == 1", "assert f(2) == 4, 'doubles'", "assert f(0) == 0")
    assert verdict.feedback == (
        "Passed 1 of 3 checks.\n\n"
        "Failed: assert f(2) == 4\n  expected: 4\n  actual: 0.5\n  doubles\n\n"
        "Failed: assert f(0) == 0\n  expected: 0\n"
        "  solution.py, line 5, in f: return inverse(x)\n"
        "  solution.py, line 2, in inverse: return 1 / x\n"
        "  ZeroDivisionError: division by zero"
    )


def test_a_verdict_is_the_same_in_any_sandbox():
    program = """
        import os, random
        path = os.path.abspath("no")
        def f(x):
            return [object(), {"a", "b", "c"}, random.random()] if x else open(path)
    """
    with LocalSandbox(allow_unconfined=True) as other:
        first, second = (grade(program, CHECK, "f(0) == 0", sandbox=s) for s in (None, other))
    assert first == second
    assert "0x" not in first.feedback and "'./no'" in first.feedback


def test_the_fingerprint_follows_the_outputs():
    bodies = ["{1: x, 2: 0}", "{2: 0, 1: 2}", "{1: 3, 2: 0}"]
    a, b, c = (grade(f"f = lambda x: {body}", CHECK).fingerprint for body in bodies)
    assert a == b != c


def test_a_program_that_does_not_load_is_run_and_reported_once():
    spy = Spy()
    verdict = grade("def f(x):\n    return (", CHECK, "assert f(3) == 6", sandbox=spy)
    assert (statuses(verdict), len(spy.jobs)) == (["syntax_error"] * 2, 1)
    assert verdict.feedback.count("solution.py, line 2: return (") == 1


def test_an_endless_loop_costs_its_limit_once():
    program = "def f(x):\n    while x: pass\n    return 0"
    with LocalSandbox(limits={"seconds": 0.3}, allow_unconfined=True) as sandbox:
        spy = Spy(sandbox)
        verdict = grade(
            program, *(f"assert f({x}) == 0" for x in (1, 0, *range(2, 9))), sandbox=spy
        )
    assert statuses(verdict) == ["timeout", "passed", *["timeout"] * 4, *["not_run"] * 3]
    assert [job.get("time_share", 1) for job in spy.jobs] == [1, 0.1, 0.1, 0.1, 0.1]


def test_fail_fast():
    checks = [CHECK, "assert f(1) == 1", CHECK, {"stdout": ""}]
    verdict = grade(DOUBLE, *checks, fail_fast=True)
    assert statuses(verdict) == ["passed", "failed", "not_run", "not_run"]


def test_a_fault_is_retried_and_is_never_a_verdict():
    assert grade(DOUBLE, CHECK, sandbox=Spy(outages=1)).passed
    with pytest.raises(SandboxOutage):
        grade(DOUBLE, CHECK, sandbox=Spy(outages=3))


def test_expected_values_stay_on_the_host():
    spy = Spy()
    checks = [
        "assert f(1) == 9871",
        "assert [9872] == f(1), 'is 9872'",
        "assert abs(f(1) - 9873.5) < 1e-6",
        "assert set(f(1)) == set((9874,))",
        "assert math.isclose(f(1), 9875, rel_tol=0.1)",
        "def check(candidate):\n    assert candidate(1) == 9876",
        ">>> f(1)\n9877",
        {"args": [1], "expected": 9878},
        {"stdin": "1", "stdout": "9879"},
    ]
    assert grade(DOUBLE, *checks, sandbox=spy).score == 0
    assert "987" not in json.dumps([{**job, "token": ""} for job in spy.jobs])


@pytest.mark.parametrize(
    "checks",
    [[], [{"source": "import solution"}], ["import unittest\n@unittest.skip('')\ndef test(): 1"]],
)
def test_nothing_to_check_is_not_a_pass(checks):
    verdict = grade(DOUBLE, *checks)
    assert (verdict.passed, verdict.basis) == (None, "nothing")


@pytest.mark.parametrize(("cut_off", "status"), [(False, "no_code"), (True, "cut_off")])
def test_a_reply_without_code(cut_off, status):
    draft = Draft(output="I would rather not.", cut_off=cut_off)
    verdict = PythonTests()({"prompt": "Double it.", "checks": CHECK}, draft)
    assert (verdict.passed, verdict.status) == (False, status)


def test_guidance_shows_the_name_the_rules_and_three_new_checks():
    checks = [f"assert candidate({x}) == {2 * x}" for x in range(5)]
    task = prepare("Double it: f(0) is 0.", checks=checks, forbid="eval")
    assert PythonTests().guidance(task).splitlines()[:-1] == [
        "It must define `f`.",
        "It must not use `eval`.",
        "It must pass checks such as:",
        *(f"assert f({x}) == {2 * x}" for x in (1, 2, 3)),
    ]
    script = PythonTests().guidance(prepare(checks={"stdin": "1", "stdout": "2"}))
    assert "standard input" in script and "stdin '1' -> stdout '2'" in script


def test_the_default_pool_is_shared_and_the_evaluator_pickles():
    assert pickle.loads(pickle.dumps(PythonTests())).sandbox is PythonTests().sandbox
    with pytest.raises(InputError, match="LocalSandbox"):
        PythonTests("local")


@pytest.mark.slow
def test_all_canonical_humaneval_solutions_pass(shared_data):
    with gzip.open(shared_data / "tasks" / "HumanEval.jsonl.gz") as file:
        rows = [json.loads(line) for line in file]
    for row in rows:
        program = row["prompt"] + row["canonical_solution"]
        assert grade(program, row["test"], prompt=row["prompt"]).passed, row["task_id"]
