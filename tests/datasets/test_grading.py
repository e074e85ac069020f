"""A data set is graded as its own grader and its statement say."""

import asyncio
import json
import pickle

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from reflexion_graph import InputError, PythonTests, create_reflexion
from reflexion_graph.datasets import (
    Problem,
    agrade,
    grade,
    load_dataset,
    loop_parts,
    missing_libraries,
    score,
)
from reflexion_graph.evaluators.python.contest import ContestRules
from reflexion_graph.sandboxes import Limits, LocalSandbox
from reflexion_graph.testing import ScriptedModel
from reflexion_graph.types import Result, Task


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


CODE = Problem(
    task_id="double",
    task=Task(prompt="Write double(x).", checks=["assert double(2) == 4"]),
    hidden_checks=["assert double(31337) == 62674"],
)
ANSWER = Problem(task_id="city", task=Task(prompt="Where?"), answers=["Zanzibar"])
EPISODE = ANSWER.replace(documents={"Ann": ["Ann lives on an island."]})
SQUARE, DOUBLE = "def double(x):\n    return x * x", "def double(x):\n    return x + x"


def run(problem, replies, **options):
    model, saver = ScriptedModel(replies), InMemorySaver()
    parts = loop_parts(pickle.loads(pickle.dumps(problem)), model, **options)
    graph = create_reflexion(
        parts.actor, parts.evaluator, strategy="self-debug", checkpointer=saver
    )
    config = {"configurable": {"thread_id": "1"}}
    result = Result.load(graph.invoke({"task": problem.task}, config)["result"])
    states = [state.values for state in graph.get_state_history(config)]
    return result, json.dumps([states, model.requests], default=str)


def test_kinds():
    assert [p.kind for p in (CODE, ANSWER, EPISODE)] == ["code", "answer", "episode"]
    assert Problem(task_id="g", task=ANSWER.task, game="game.tw-pddl").kind == "episode"
    assert CODE.held_out
    assert not CODE.replace(hidden_checks=[]).held_out
    with pytest.raises(InputError, match="not by several"):
        Problem.load({**CODE.dump(), "answers": ["4"]})


@pytest.mark.parametrize(
    ("problem", "replies", "secret", "visible"),
    [
        (CODE, [SQUARE, DOUBLE], "31337", True),
        (ANSWER, ["Answer: Paris", "Answer: zanzibar."], "Zanzibar", None),
        (EPISODE, ["Action: search[Ann]", "Answer: Paris", "Answer: zanzibar"], "Zanzibar", None),
    ],
)
def test_only_an_oracle_retries_on_the_key_and_neither_shows_it(problem, replies, secret, visible):
    result, seen = run(problem, replies)
    assert (result.passed, len(result.attempts)) == (visible, 1)
    assert grade(problem, result.best).passed is False
    assert secret not in seen

    result, seen = run(problem, replies, oracle=True)
    assert [attempt.verdict.passed for attempt in result.attempts] == [False, True]
    assert asyncio.run(agrade(problem, result.best)).status == "passed"
    assert secret not in seen
    assert ("island" in seen) == (problem is EPISODE)


def test_a_reply_and_no_attempt():
    assert grade(CODE, f"Here:\n```python\n{DOUBLE}\n```").passed
    assert grade(EPISODE, "Answer: Zanzibar").passed
    assert (grade(CODE, None).passed, grade(CODE, None).status) == (False, "no_attempt")
    with pytest.raises(InputError, match="not a dict"):
        grade(CODE, {"output": DOUBLE})


@pytest.mark.slow
def test_a_problem_may_give_its_tests_longer():
    slow = (
        "from time import process_time as now\n"
        "def double(x):\n    end = now() + 0.3\n    while now() < end: pass\n    return x + x"
    )
    with LocalSandbox(limits=Limits(seconds=0.2, wall_seconds=600)) as sandbox:
        assert grade(CODE, slow, sandbox=sandbox).status == "timeout"
        assert grade(CODE.replace(time_factor=20), slow, sandbox=sandbox).status == "passed"


def test_a_missing_library_is_not_a_wrong_answer():
    problem = CODE.replace(libraries=["json", "no_such_library"])
    assert missing_libraries(problem) == ["no_such_library"]
    found = grade(problem, SQUARE)
    assert (found.passed, found.status) == (None, "missing_library")
    assert "no_such_library" in found.feedback


def test_a_problem_keeps_the_form_that_benchmark_folders_have_digested():
    assert CODE.compact() == {
        "task_id": "double",
        "task": {"prompt": "Write double(x).", "checks": ["assert double(2) == 4"]},
        "hidden_checks": ["assert double(31337) == 62674"],
    }
