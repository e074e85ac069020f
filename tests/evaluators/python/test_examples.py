import gzip
import json

import pytest

from reflexion_graph.errors import InputError
from tests.support.grading import grade, prepare


def docstring(text):
    return f'def f(x):\n    """Double it.\n    {text}\n    """\n'


@pytest.mark.parametrize(
    "example",
    [
        ">>> f(1)\n    2",
        ">>> f(1) == 2",
        ">>> f(1)  # returns 2",
        "f(1) == 2",
        "assert f(1) == 2",
        "* f(1) => 2",
        "f(1) ➞ 2  # as 1 + 1",
        "f(1) -> 2.",
        "f(1) should return 2, since it doubles",
        "`f(1)` returns `2`.",
        "Input: x = 1\n    Output: 2",
        "For x = 1 the output should be 2.",
    ],
)
def test_forms_of_example(example):
    task = prepare(docstring(example))
    assert (task.entry_point, task.checks) == ("f", ["assert f(1) == 2"])
    assert prepare(**task.dump()) == task


@pytest.mark.parametrize(
    "text", ["f(n) = 2 * n", "f(3) = f(2) + 2", "f(1) + f(2) = 6", "f(a) => 2", "f(1) is 2 more"]
)
def test_what_is_not_an_example(text):
    assert prepare(docstring(text)).checks == []


def test_examples_that_share_state_or_raise():
    prompt = docstring(
        ">>> a = f(1)\n    >>> a + 1\n    3\n    >>> f(None)\n"
        "    Traceback (most recent call last):\n    ...\n    TypeError: no"
    )
    assert grade("f = lambda x: 2 * x", prompt=prompt).passed
    assert grade("f = lambda x: 2", prompt=prompt).score == 0.5


def test_a_float_in_a_prompt_has_a_tolerance():
    assert grade("f = lambda x: x + 0.2", prompt=docstring("f(0.1) == 0.3")).passed


@pytest.mark.parametrize(
    ("shown", "right", "wrong"),
    [
        ("3.313e-19", "3.313035e-19", "0.0"),
        ("0.333333", "1 / 3", "0.3333"),
        ("2000000.5", "2000000.5000000002", "2000000.49"),
        ("0.0", "1e-17", "1e-9"),
        ("[4000000, 0.5]", "[4000000, 0.5]", "[4000001, 0.5]"),
    ],
)
def test_that_tolerance_fits_the_size_of_the_number(shown, right, wrong):
    prompt = docstring(f"f(1) == {shown}")
    assert [grade(f"f = lambda x: {v}", prompt=prompt).passed for v in (right, wrong)] == [
        True,
        False,
    ]


def test_printed_examples_keep_their_indentation():
    prompt = docstring(">>> f(2)\n     *\n    ***")
    assert grade("f = lambda x: print(' *\\n***')", prompt=prompt).passed
    assert not grade("f = lambda x: print('*\\n***')", prompt=prompt).passed


def test_an_assert_in_the_prompt_is_an_example():
    task = prepare("Write f(x).\nassert math.isclose(f(1), 2)\nassert f(n) == 2")
    assert task.checks == ["import math\nassert math.isclose(f(1), 2)"]


@pytest.mark.parametrize(
    ("prompt", "check", "name"),
    [
        ("Sort them.", "assert sorted(mine([2, 1])) == [1, 2]", "mine"),
        ("Add them.", "assert sum(1, 2) == 3", "sum"),
        ("Make a table.", "assert len(TABLE) == len(range(3))", None),
        ("def main(x): ...\ndef helper(): ...", "assert main(1)", "main"),
        ("Write `twice(x)` in O(1).", {"args": [1], "expected": 2}, "twice"),
        ("A stack.", "from math import sqrt\ns = Stack()\nassert s.size() == sqrt(0)", "Stack"),
        ("Print max(a, b) or gcd(a, b).", {"stdout": "1"}, None),
    ],
)
def test_the_entry_point(prompt, check, name):
    assert prepare(prompt, checks=[check]).entry_point == name


def test_arguments_need_an_entry_point():
    with pytest.raises(InputError, match="entry_point"):
        prepare("Double it.", checks={"args": [1], "expected": 2})


@pytest.mark.slow
def test_humanevals_examples_hold_but_where_its_prompts_are_wrong(shared_data):
    with gzip.open(shared_data / "tasks" / "HumanEval.jsonl.gz") as file:
        rows = [json.loads(line) for line in file]
    passed = [grade(r["prompt"] + r["canonical_solution"], prompt=r["prompt"]).passed for r in rows]
    assert [number for number, each in enumerate(passed) if each is False] == [47, 116, 130, 148]
    assert passed.count(None) <= 14
