import pytest

from reflexion_graph.errors import InputError
from tests.support.grading import grade, prepare, statuses

DOUBLE = "def f(x): return 2 * x"


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ("assert f(2) = 4", r"Check 2 is not valid Python: .*assert f\(2\) = 4"),
        ("return f(2) == 4", "Check 2 is not valid Python: 'return' outside"),
        ("assert f(a=1, a=2) == 4", "Check 2 is not valid Python"),
        ("assert f('\0')", "Check 2 is not valid Python"),
        (" ", "Check 2 is empty"),
        ("f(2)", "Check 2 can never fail"),
        ("assert (f(2), 4)", "Check 2 can never fail"),
        ("assert (f(x) == x for x in [1])", "Check 2 can never fail"),
        ("f(2) = 4", "Check 2 is not valid Python"),
        ({"call": "f(", "expected": 1}, "Check 2 is not valid Python"),
        ({"file": "test_a.py"}, "TestFile.read"),
        ({"file": "test_a.py", "source": "\ndef ("}, r"Check 2 \(test_a.py\).*line 2"),
        (">>>f(2)", "Check 2 is not a valid doctest"),
    ],
)
def test_an_invalid_check_is_refused(check, cause):
    with pytest.raises(InputError, match=cause):
        prepare(checks=["assert f(1) == 2", check])


@pytest.mark.parametrize("check", ["assert True", "x = f(2)", "def check(candidate): pass", "# a"])
def test_checks_that_test_nothing_are_refused(check):
    with pytest.raises(InputError, match="can never fail"):
        prepare(checks=[check])


@pytest.mark.parametrize(
    "form",
    [
        "f(2) == N",
        "assert (f(2) == N, 'as it was meant')",
        "assert N == f(2)",
        "  assert f(2) == (\n    N)",
        "assert f(2) == 2 ** 3 - 8 + N",
        "assert abs(f(2) - N) < 0.1",
        "import math\nassert math.isclose(f(2), N)",
        "assert f(2) in (N, 9)",
        "assert N - 1 < f(2) <= N",
        "assert all(f(x) == N for x in [2])",
        "assert 'é' and f(2) == N and f'{f(2) == N}'",
        "for x in [2]:\n\tif f(x) != N:\n\t\traise ValueError",
        "for x in [2]:\n    f(x) == N",
        "all(f(x) == N for x in [2])",
        "def test():\n    f(2) == N",
        "def test_case(x):\n    assert f(x) == N\ntest_case(2)",
        ">>> f(2)\nN",
        ">>> x = f(2)\n>>> print(x)\nN",
        ">>> f(2) == N",
        ">>> f(2) == N\nTrue",
        "def check(g):\n    def near(a):\n        assert a == N\n    near(g(2))",
        "def check(candidate):\n    assert candidate(2) == N\n    return\ncheck(f)",
    ],
)
def test_each_form_passes_when_right_and_fails_when_wrong(form):
    right, wrong = (grade(DOUBLE, form.replace("N", n), entry_point="f") for n in "45")
    assert (right.passed, wrong.passed) == (True, False), right.feedback


def test_a_check_function_gives_a_result_for_each_statement():
    check = """
def check(candidate):
    import math
    assert True, "ignored"
    assert candidate(1) == 2
    for x in range(3):
        assert candidate(x) == x

def test_check():
    check(f)

test_check()
"""
    verdict = grade(DOUBLE, check)
    assert [(c.name, c.expected, c.actual) for c in verdict.checks] == [
        ("assert f(1) == 2", None, None),
        ("for x in range(3): assert f(x) == x", "1", "2"),
    ]


def test_a_missing_function_is_named():
    verdict = grade("g = 1", "assert candidate(1)", entry_point="f")
    assert "name 'f' is not defined" in verdict.feedback


@pytest.mark.parametrize("wrong", ["def power(a, b): 0", "class Solution:\n def pow(s, a, b): 0"])
def test_a_built_in_does_not_stand_in_for_a_missing_function(wrong):
    verdict = grade(wrong, "assert pow(2, 3) == 8")
    assert (verdict.passed, verdict.feedback) == (False, "It must define `pow`.")
    assert grade("def pow(a, b): return a**b", "assert pow(2, 3) == 8").passed


def test_a_program_may_be_called_check():
    check = "def check(candidate):\n    assert candidate(1) == 2\ncheck(check)"
    assert grade("def check(x): return 2 * x", check, entry_point="check").passed


def test_set_up_is_repeated_after_a_crash():
    program = "import os\nf = lambda x: x or os._exit(0)"
    verdict = grade(program, "a = 1", "assert f(0) == 0", "assert f(a) == 1")
    assert statuses(verdict) == ["exit", "passed"]


@pytest.mark.parametrize("fail_fast", [False, True])
@pytest.mark.parametrize("fault", ["1 / 0", "__import__('os')._exit(0)"])
def test_failed_set_up_is_never_a_pass(fault, fail_fast):
    program = f"def f(x): return x or {fault}"
    for checks in (["a = f(0)", "assert f(1) == 1"], ["assert f(1) == 1", "a = f(0)"]):
        assert grade(program, *checks, fail_fast=fail_fast).passed is False


def test_doctests():
    session = """
    >>> f("a")
    "aa"
    >>> f(None)
    Traceback (most recent call last):
    TypeError: any wording
    >>> f([0] * 9)  # doctest: +ELLIPSIS
    [0, ..., 0]
    >>> f(1)
    Traceback (most recent call last):
    ValueError
    >>> f(1)
    >>> f(1)  # doctest: +SKIP
    3
    """
    assert statuses(grade(DOUBLE, session)) == [*["passed"] * 3, "failed", "failed"]


def test_an_expected_error_does_not_stop_a_fail_fast_run():
    session = ">>> f(None)\nTraceback (most recent call last):\nTypeError\n>>> f(1)\n2"
    assert grade(DOUBLE, session, fail_fast=True).passed


@pytest.mark.parametrize(
    ("value", "want", "passed"),
    [
        ("[1, 2]", "[1,2]", True),
        ("{'b': {2, 1}, 'a': 0}", '{"a": 0, "b": {1, 2}}', True),
        ("None", "None", True),
        ("print('a ')", "a", True),
        ("print([1, 2])", "[1,2]", False),
        ("print({'a': 1})", '{"a": 1}', False),
        ("[1.0]", "[1]", False),
    ],
)
def test_a_doctest_forgives_only_the_spelling_of_a_value(value, want, passed):
    assert grade(f"def f(): return {value}", f">>> f()\n{want}").passed is passed


def test_a_future_import_holds_for_the_later_statements():
    check = "from __future__ import annotations\ndef g(x: Unknown): return f(x)\nassert g(1) == 2"
    assert grade(DOUBLE, check).passed


def test_a_command_check_is_refused():
    with pytest.raises(InputError, match="Use CommandChecks"):
        prepare(checks=[{"command": "true", "write": "a.c"}])


def test_a_method_of_leetcodes_class():
    prompt = "class Solution:\n    def twice(self, x: int) -> int:\n"
    check = {"args": [2], "expected": 4}
    assert grade(prompt + "        return 2 * x", check, prompt=prompt).passed


@pytest.mark.parametrize(
    ("program", "passed"),
    [
        ("print(input(), '2.0000001 ')\nprint()", True),
        ("print('a  2')", False),
        ("print(' a 2')", False),
        ("print('\\na 2')", False),
        ("import sys; print(open(0).read(), 2); sys.exit(0)", True),
        ("out = open(1, 'w'); out.write('a 2')", True),
        ("import atexit; atexit.register(print, 'a 2')", True),
        ("import threading; threading.Timer(0.05, print, ['a 2']).start()", True),
        ("print('a 2'); raise SystemExit(1)", False),
        ("print('a 2'); 1 / 0", False),
        ("print('a\\n2')", False),
        ("print('a nan')", False),
        ("print('a 2.1')", False),
    ],
)
def test_scripts(program, passed):
    assert grade(program, {"stdin": "a", "stdout": "a 2\n", "tolerance": 1e-6}).passed is passed


@pytest.mark.slow
def test_a_spawned_process_can_import_the_program():
    program = """
        import multiprocessing
        def double(x): return 2 * x
        def f(x):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.apply(double, [x])
        if __name__ == "__main__":
            print(f(2))
    """
    verdict = grade(program, "assert f(2) == 4", {"stdout": "4"})
    assert verdict.passed, verdict.feedback


def test_a_check_can_read_the_programs_source():
    assert grade(DOUBLE, "import inspect\nassert '2 * x' in inspect.getsource(f)").passed
