import pytest

from reflexion_graph.errors import InputError
from tests.support.grading import grade, prepare


@pytest.mark.parametrize(
    ("name", "program"),
    [
        ("eval", "def f(s): return eval(s)"),
        ("eval", "run = eval"),
        ("eval", "eval = eval"),
        ("eval", "import builtins as b; b.eval('1')"),
        ("eval", "from builtins import eval as run"),
        ("eval", "import builtins; getattr(builtins, 'ev' + 'al')"),
        ("eval", "__builtins__['eval']"),
        ("eval", "__import__('builtins').eval"),
        ("eval", "exec('x = eval(s)')"),
        ("eval", "def g(eval): return eval\ndef f(s): return eval(s)"),
        ("eval", "def f(s): return eval(s)\nif False: eval = None"),
        ("re", "from re import match"),
        ("os.system", "import os as o; o.system"),
        ("os.system", "from os import *; system('')"),
        ("sort", "def f(x): x.sort()"),
    ],
)
def test_a_use_is_found(name, program):
    verdict = grade(program, forbid=[name])
    assert verdict.status == "forbidden" and f"`{name}`" in verdict.feedback


@pytest.mark.parametrize(
    ("name", "program"),
    [
        ("eval", "import ast; ast.literal_eval('1')  # not eval"),
        ("eval", "def f(s):\n    eval = 'eval'\n    return eval"),
        ("eval", "def f(s): return eval(s)\ndef eval(node): return node.eval()"),
        ("eval", "import builtins; builtins.len"),
        ("compile", "import re; re.compile('')"),
        ("re", "import requests"),
        ("os.system", "import os; os.getcwd()"),
        ("eval", "def ("),
    ],
)
def test_a_lookalike_is_fine(name, program):
    assert grade(program, forbid=[name]).status == "no_checks"


def test_a_forbidden_name_fails_a_correct_program():
    verdict = grade("def f(s):\n    return eval(s)", "assert f('1+1') == 2", forbid=["eval"])
    assert (verdict.passed, verdict.status) == (False, "forbidden")
    assert verdict.feedback.startswith("Line 2 uses `eval`")
    with pytest.raises(InputError, match="'eval, exec'"):
        prepare(forbid="eval, exec")
