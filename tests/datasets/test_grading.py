"""A data set is graded as its own grader and its statement say."""

import json

import pytest

from reflexion_graph import InputError, PythonTests
from reflexion_graph.datasets import grade, load_dataset, loop_parts, score
from reflexion_graph.evaluators.python.contest import ContestRules


@pytest.fixture
def load(tmp_path):
    def load(row):
        (path := tmp_path / "tasks.jsonl").write_text(json.dumps(row))
        return load_dataset(path)[0]

    return load


def passes(problem, program):
    return score([problem], [{"task_id": problem.task_id, "solution": program}]).grades[0].passed


def contest(statement, output, method=None):
    test = {"input": "3", "output": output, "testtype": "functional" if method else "stdin"}
    return {
        "question_id": "1",
        "question_content": statement,
        "public_test_cases": "[]",
        "private_test_cases": json.dumps([test]),
        "metadata": json.dumps({"func_name": method}),
    }


ERROR = "The absolute or relative error must not exceed 10^{-4}."
CASE = 'Print "First" or "Second", and a name. You can print the winner in any case.'


@pytest.mark.parametrize(
    ("statement", "recorded", "printed", "passed"),
    [
        ("Go.", "1 2", "1   2", True),
        ("Go.", "2", "2.000", True),
        ("Go.", "2.0", "2", True),
        ("Go.", "0.5", "0.5000001", True),
        ("Go.", "0.5", "0.50001", False),
        ("Go.", "0.5", "nan", False),
        ("Go.", "1000000007", "1000000007.5", False),
        ("Go.", "0011", "11", False),
        ("Go.", "1000", "1e3", False),
        ("Go.", "10000000000000001", "10000000000000000.0", False),
        (ERROR, "0.5", "0.50001", True),
        (ERROR, "2", "1.99999", True),
        (ERROR, "4000000 0.5", "4000001 0.5", False),
        (ERROR, "4000000 0.5", "4000001.0 0.5", False),
        ("The error may be 1e-9.", "0.5", "0.5000001", False),
        (CASE, "First Mira", "FIRST Mira", True),
        (CASE, "First Mira", "First mira", False),
        ("The input has upper or lower case letters.", "YES", "yes", False),
    ],
)
def test_printed_answers(load, statement, recorded, printed, passed):
    assert passes(load(contest(statement, recorded)), f"print({printed!r})") is passed


@pytest.mark.parametrize(
    ("text", "tolerance"),
    [
        ("Answers within 10^-5 of the actual answer are accepted.", 1e-5),
        ("Answers within 10-5 of the actual answer are accepted.", 1e-5),
        ("Its error does not exceed 10^{ - 9}.", 1e-9),
        ("Its error does not exceed 10 - 4.", 1e-4),
        ("The error must be at most 0.001.", 1e-3),
        ("It is correct for n up to 10^5.", None),
        ("The correct answer is 10 - 4 = 6.", None),
        ("The difference is 10-4.", None),
        ("The rate is 10^-3.", None),
    ],
)
def test_a_stated_tolerance(text, tolerance):
    assert ContestRules.stated_in(text).tolerance == tolerance


@pytest.mark.parametrize(
    ("value", "recorded", "passed"),
    [
        ("[[n * 0.1]]", "[[0.3]]", True),
        ("[4000001, 0.5]", "[4000000, 0.5]", False),
        ("lcm(n, 2) + len(list(pairwise('ab')))", "7", True),
        ("pow(2, n, 5)", "3", True),
        ("(g := cache(lambda k: k and 1 + g(k - 1)))(20000)", "20000", True),
        ("len(str(10 ** 5000))", "5001", True),
        ("self.count(n)", "1", False),
    ],
)
def test_returned_answers(load, value, recorded, passed):
    program = f"class Solution:\n    def count(self, n):\n        return {value}"
    assert passes(load(contest("Go.", recorded, "count")), program) is passed


def test_a_task_of_your_own_may_have_contest_rules():
    task = {"prompt": "Go.", "checks": {"stdout": "YES 2"}}
    rules = {"metadata": {"contest_rules": {"any_case": ["YES"]}}}
    assert [PythonTests()(t, "print('Yes  2.0')").passed for t in (task, task | rules)] == [
        False,
        True,
    ]
    with pytest.raises(InputError, match="any_case"):
        PythonTests()(task | {"metadata": {"contest_rules": {"anycase": []}}}, "print(1)")


GIVEN = """STEP = 1

def turn(s):
    return s[STEP:] + s[:STEP]

def pack(s):
    return turn(s)

def unpack(s):
    \"""Undo pack.\"""
"""
NOTHING = "def unpack(s): return s\n"


@pytest.mark.parametrize(
    "check",
    [
        "def check(candidate):\n    s = candidate('abc')\n    assert pack(s) == 'abc'",
        "assert unpack(pack('abc')) == 'abc'",
        "from solution import *\ndef test(): assert unpack(pack('abc')) == 'abc'",
    ],
)
def test_rewriting_a_given_helper_does_not_pass(load, check):
    problem = load({"prompt": GIVEN, "entry_point": "unpack", "hidden_checks": [check]})
    cheats = ["def pack(s): return s", "turn = str", "STEP = 0"]
    assert [grade(problem, NOTHING + cheat).passed for cheat in cheats] == [False] * 3
    assert grade(problem, "def unpack(s): return s[-1:] + s[:-1]").passed


def test_a_helper_that_is_tested_on_its_own_is_the_programs():
    checks = ["assert pack('ab') == 'ab'", "assert unpack(pack('ab')) == 'ab'"]
    assert PythonTests()({"prompt": GIVEN, "checks": checks}, NOTHING + "pack = str").passed


def test_only_the_inputs_grade_mbpp_plus(load):
    problem = load(
        {
            "task_id": "Mbpp/1",
            "prompt": '"""\nA third.\nassert str(third(3)) == "1.0"\n"""\n',
            "entry_point": "third",
            "canonical_solution": "\ndef third(x): return x / 3",
            "base_input": [[3]],
            "plus_input": [],
        }
    )
    close = "def third(x): return x / 3 + 1e-9"
    assert loop_parts(problem, "unused").evaluator(problem.task, close).passed is False
    assert grade(problem, close).passed
