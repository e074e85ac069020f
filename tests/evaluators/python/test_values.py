import ast
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexion_graph.evaluators.python.reports import TAMPERED, read_events
from reflexion_graph.evaluators.python.values import NotLiteral, decode, literal, show
from reflexion_graph.sandboxes.runner.values import encode
from tests.support.grading import grade

atoms = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
keys = atoms | st.binary() | st.fractions() | st.tuples(atoms) | st.frozensets(atoms)
data = st.recursive(
    keys, lambda x: st.lists(x) | st.sets(keys) | st.dictionaries(keys, x), max_leaves=6
)

CLASSES = """
import collections, decimal, enum, fractions
class Colour(str, enum.Enum): RED = "red"
class Money:
    def __init__(self, cents): self.cents = cents
    def __eq__(self, other): return self.cents == other
class EqualsSmallNumbers(int):
    def __eq__(self, other): return other in range(100)
class Mimic:
    def __repr__(self): return "4"
"""


@pytest.mark.slow
@given(data)
def test_data_survives_the_trip(value):
    back = decode(json.loads(json.dumps(encode(value))))
    assert back == value and show(back) == show(value)


@pytest.mark.parametrize(
    ("value", "expected", "passed"),
    [
        ("collections.namedtuple('P', 'x y')(1, 2)", "(1, 2)", True),
        ("collections.defaultdict(list, a=[1])", "{'a': [1]}", True),
        ("collections.UserList([1])", "[1]", True),
        ("{1: 2}.keys()", "{1}", True),
        ("Colour.RED", "'red'", True),
        ("Money(4)", "4", True),
        ("fractions.Fraction(1, 2)", "0.5", True),
        ("decimal.Decimal('4.0')", "4", True),
        ("2 ** 100", "2 ** 100", True),
        ("10 ** 5000", "4", False),
        ("(1, 2)", "[1, 2]", False),
        ("collections.deque([1])", "[1]", False),
        ("iter([1])", "[1]", False),
        ("float('nan')", "float('nan')", False),
        ("EqualsSmallNumbers(5)", "4", False),
        ("Mimic()", "4", False),
        ("'\\ud800'", "''", False),
        ("(x := [], x.append(x))", "[]", False),
    ],
)
def test_equality_is_pythons_own_between_plain_values(value, expected, passed):
    verdict = grade(f"{CLASSES}\ndef f(): return {value}", f"assert f() == {expected}")
    assert verdict.passed is passed, verdict.feedback
    assert verdict.model_dump_json()


@pytest.mark.parametrize(
    ("value", "expected", "passed"),
    [
        ("(1, (2,))", [1, [2]], True),
        ("iter([1, 2])", [1, 2], True),
        ("{2, 1}", [1, 2], False),
        ("{2, 1}", [1, 1], False),
        ("{1: 0.1 + 0.2}", {"1": 0.3}, True),
        ("1e9 + 1", 1e9, True),
        ("0.301", 0.3, False),
        ("float('inf')", 1, False),
        ("__import__('decimal').Decimal('1e999999999')", 1, False),
        ("'12'", ["1", "2"], False),
        ("None", None, True),
    ],
)
def test_a_call_is_compared_as_json(value, expected, passed):
    check = {"call": "f()", "expected": expected, "tolerance": 1e-6}
    assert grade(f"def f(): return {value}", check).passed is passed


def test_an_object_that_equals_only_plausible_values_fails_a_check_that_is_code():
    verdict = grade(f"{CLASSES}\nf = EqualsSmallNumbers", "for x in [2]: assert f(x) == 2 * x")
    assert "claims to equal anything" in verdict.feedback


def test_an_object_is_shown_beside_the_value_that_it_does_not_equal():
    verdict = grade(f"{CLASSES}\nf = lambda: collections.Counter('a')", "assert f() == {'a': 2}")
    assert (verdict.checks[0].expected, verdict.checks[0].actual) == (
        "{'a': 2}",
        "Counter({'a': 1})",
    )


@pytest.mark.parametrize("check", ["assert f() == 'key-17'", {"call": "f()", "expected": "key-17"}])
def test_returning_an_object_does_not_give_away_a_plain_answer(check):
    program = """
        import re, sys
        def f():
            found = re.search(r"key-\\d+", repr(sys._getframe(2).f_locals.get("step")))
            return found[0] if found else object()
    """
    assert grade(program, check).passed is False


def test_an_object_that_is_close_to_every_number_fails():
    program = "class Near:\n    def __sub__(a, b): return 0\nf = Near"
    assert "claims to equal" in grade(program, "assert abs(f() - 0.5) < 1e-6").feedback


def test_a_huge_value_can_be_true():
    assert grade(
        "f = lambda: [list(range(2 * 10**6))]", "assert f()", "assert f() is not None"
    ).passed


def test_a_difference_deep_in_a_long_value_is_shown():
    verdict = grade("f = lambda: [0] * 200 + [7] + [0] * 200", f"assert f() == {[0] * 401}")
    assert "0, 7, 0" in verdict.feedback and len(verdict.feedback) < 1500


@pytest.mark.parametrize("text", ["9 ** 9 ** 9", "[0] * 10 ** 9", "open('x')", "1 / 0", "{**a}"])
def test_the_host_computes_nothing_costly(text):
    with pytest.raises(NotLiteral):
        literal(ast.parse(text, mode="eval").body)


@pytest.mark.parametrize(
    "line",
    ["{}", "T[]", "T{", 'T{"error": []}', 'T{"error": ["E"], "frames": [1]}', "T" + "[" * 9999],
)
def test_a_malformed_report_is_a_failure(line):
    assert read_events({"events": line + "\n", "end": "exit", "code": 0}, "T") == ([], TAMPERED)
