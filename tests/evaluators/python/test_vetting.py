import pytest

from tests.support.generated import PROMPT, SOUND
from tests.support.grading import prepare


def kept(tests, prompt=PROMPT, **task):
    return prepare(prompt, generated_checks=tests, **task).generated_checks


@pytest.mark.parametrize(
    "test",
    [
        "",
        "assert double(",
        "double(2) == 5",
        "assert True",
        "assert (double(1), 2)",
        "assert double(1) == double(1)",
        "assert triple(1) == 3",
        "assert double(numbers) == expected",
        "assert double(1) == 2; assert double(7) == 14",
        "assert double(1) == (yield)",
        "assert double('\0') == 1",
        "assert double('\ud800') == 1",
        f"assert double({'[' * 400}{']' * 400})",
        f"assert double({'1' * 5000})",
        "assert double( 2 )==4, 'again'  # the same",
    ],
    ids=lambda test: ascii(test[:40]),
)
def test_what_is_not_a_test_of_the_function_is_dropped(test):
    assert kept([*SOUND, test]) == SOUND


def test_a_forgotten_import_is_added():
    test = "assert math.isclose(double(1), 2)"
    assert kept([test]) == [f"import math\n{test}"]


def test_of_two_tests_that_clash_neither_is_kept():
    assert kept([*SOUND, "assert double(3) == 7"]) == SOUND[:1]


def test_the_tests_name_the_function_if_nothing_else_does():
    task = prepare("Double a number.", generated_checks=SOUND)
    assert (task.entry_point, task.generated_checks) == ("double", SOUND)


def test_a_method_of_solution_may_be_called_through_its_class():
    prompt = "class Solution:\n    def double(self, x):\n"
    tests = ["assert Solution().double(1) == 2", *SOUND]
    assert kept(tests, prompt) == tests


def test_there_are_at_most_twenty():
    assert len(kept([f"assert double({n}) == {2 * n}" for n in range(99)])) == 20
