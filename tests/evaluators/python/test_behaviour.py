import pytest

from reflexion_graph import PythonTests
from tests.support.generated import PROMPT, SOUND, WRONG, program, solve
from tests.support.grading import shared_sandbox


def verdict(code, tests, sandbox=None, **task):
    evaluator = PythonTests(sandbox or shared_sandbox())
    return evaluator({"prompt": PROMPT, "generated_checks": tests, **task}, code)


@pytest.mark.parametrize("test", [WRONG, "assert double(5) == double(777)"])
@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (program("maths.twice(x)"), "'maths' is not defined"),
        ("import no_such_thing\n" + program("no_such_thing.x"), "no_such_thing"),
    ],
)
def test_a_program_that_cannot_run_fails_without_a_test_being_quoted(code, cause, test):
    found = verdict(code, [test])
    assert found.passed is False
    assert cause in found.feedback and "777" not in found.feedback


def test_such_a_failure_is_reflected_on():
    result, briefs, read = solve(["twice(x)", "2 * x"], SOUND)
    assert "'twice' is not defined" in read[0]
    assert (briefs[1].previous.id, result.best_id) == ("1", "2")


def test_the_last_bits_of_a_float_do_not_count():
    tests = ["assert double(0.1) == [0.3]", "assert double(0.2) == [0.6001]"]
    rows = verdict(program("[x + 2 * x]"), tests).checks
    assert [row.passed for row in rows[:2]] == [True, False]


def test_a_generated_test_cannot_disturb_the_users_checks():
    tests = ["import os\nassert double(os._exit(0)) == 1", *SOUND]
    found = verdict(program("2 * x"), tests, checks=SOUND)
    assert (found.passed, found.score, found.feedback) == (True, 1, "Passed 2 of 2 checks.")


def test_a_class_is_tested_after_its_set_up():
    code = (
        "class Box:\n    n = 0\n    def add(self, k):\n        self.n += k\n        return self.n"
    )
    tests = ["b = Box(); b.add(1); assert b.add(2) == 3", "b = Box(); assert b.add(2) == 2"]
    found = verdict(code, tests, prompt="Write Box.", entry_point="Box")
    assert ([row.passed for row in found.checks[:2]], found.score) == ([True, True], 1)
