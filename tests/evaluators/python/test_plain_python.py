"""`PythonTests` against plain Python, which runs the program and then its checks as one script."""

import itertools
import json
import subprocess
import sys

import pytest

from reflexion_graph import PythonTests
from tests.support.grading import shared_sandbox

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="it forks")]

PLAIN_PYTHON = """
import collections, dataclasses, decimal, enum, fractions, json, os, sys, types, unittest
verdicts = []
for script in json.load(sys.stdin):
    if not (pid := os.fork()):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(1, 2)
        sys.modules["__main__"], ours = types.ModuleType("__main__"), sys.modules["__main__"]
        try:
            exec(script, vars(sys.modules["__main__"]))
        except BaseException as error:
            os._exit(bool(error.code) if isinstance(error, SystemExit) else 1)
        os._exit(0)
    verdicts.append(os.waitpid(pid, 0)[1] == 0)
print(json.dumps(verdicts))
"""


def plain_python(scripts):
    command = [sys.executable, "-I", "-S", "-c", PLAIN_PYTHON]
    return json.loads(subprocess.check_output(command, input=json.dumps(scripts), text=True))


def differences(cases, as_script=lambda program, checks: "\n".join([program, *checks])):
    """The cases on which the verdicts differ, each with plain Python's."""
    expected = plain_python([as_script(*case) for case in cases])
    assert 0.15 < sum(expected) / len(expected) < 0.85
    tests, found = PythonTests(shared_sandbox()), []
    for (program, checks), passes in zip(cases, expected, strict=True):
        verdict = tests({"prompt": "Write f.", "checks": checks}, f"```python\n{program}\n```")
        if verdict.passed is not passes:
            found.append((program, checks, passes, verdict.feedback))
    return found


def returning(value):
    head, _, value = value.rpartition("\n")
    return f"{head}\ndef f():\n    return {value}"


VALUES = [
    *["2", "2.0", "True", "None", "'2'", "[1, 2]", "(1, 2)", "{1, 2}", "{1: 2}", "[]", "10**30"],
    *["float('nan')", "range(1, 3)", "iter([1, 2])", "{1: 0, 2: 0}.keys()", "bytearray(b'a')"],
    "import collections\ncollections.Counter([1, 1])",
    "import collections\ncollections.deque([1, 2])",
    "import collections\ncollections.namedtuple('P', 'x y')(1, 2)",
    "import decimal\ndecimal.Decimal(2)",
    "import fractions\nfractions.Fraction(4, 2)",
    "import enum\nenum.IntEnum('E', 'a b').b",
    "ring = []\nring.append(ring)\nring",
    "class Reversed(int):\n    def __lt__(a, b): return int(a) > b\nReversed(2)",
    "class Half:\n    def __eq__(a, b): return b == 4 / 2\nHalf()",
    "class Stack:\n    def __eq__(a, b): return b == []\nStack()",
    "class Unequal(list):\n    def __ne__(a, b): return True\nUnequal([1, 2])",
    "class Neither:\n    def __bool__(a): raise ValueError\nNeither()",
    "class Two:\n    def __eq__(a, b): return type(b) is int and b == 2\n[1, Two()]",
]
ASSERTS = [
    *["f() == 2", "[1, 2] == f()", "f() != [1, 2]", "f() < 3", "f()", "not f()"],
    *["f() is not None", "f() in (2, (1, 2), {1: 2})", "abs(f() - 2) < 1e-9", "2 in f()"],
]


def test_values_and_operators():
    cases = [(returning(v), [f"assert {a}"]) for v, a in itertools.product(VALUES, ASSERTS)]
    assert differences(cases) == []


DOUBLES = ["def f(x): return 2 * x", "def f(x): return 4", "def f(x): return 2 * x if x > 1 else 0"]
MAIN = "if __name__ == '__main__':\n    "
CASE = "import unittest\nclass T(unittest.TestCase):\n    def test(self): "
LAYOUTS = [
    [f"{MAIN}assert f(1) == 2"],
    ["assert f(2) == 4", f"def run():\n    assert f(1) == 2\n{MAIN}run()"],
    ["assert f(2) == 4\nif __name__ in ('__main__', 'x'):\n    assert f(1) == 2"],
    [f"def test_a(): assert f(1) == 2\ndef main(): test_a()\n{MAIN}main()"],
    [f"def test_a(): assert f(2) == 4\n{MAIN}n = 1\n    for m in [n]:\n        assert f(m) == 2"],
    [f"def test(n): assert f(n) == 2 * n\n{MAIN}test(1)\n    test(2)"],
    ["def test_a(): assert f(1) == 2\nfor each in [test_a]: each()"],
    ["def check(n):\n    assert f(n) == 2 * n\ncheck(1)\ncheck(2)"],
    ["def check(n):\n    assert f(n) == 2 * n\ncheck(1)"],
    ["def check(n):\n    assert f(n) == 2 * n", "check(2)", "check(1)"],
    ["def check(g):\n    assert g(n) == 2 * n\nn = 1\ncheck(f)\nn = 2"],
    [f"def check(g):\n    assert g(2) == 4\n{MAIN}assert f(1) == 2\n    check(f)"],
    [
        "def check(g):\n    assert g(2) == 4\n"
        "def test():\n    assert f(1) == 2\n    check(f)\ntest()"
    ],
    ["def check(g):\n    if g(2) != 4: return\n    assert g(1) == 2\ncheck(f)"],
    [
        "def check(g):\n    f = 2\n    class C: n = f\n"
        "    assert [g(1) for _ in 'a'] == [C.n]\ncheck(f)"
    ],
    ["def same(a, b):\n    assert a == b", "same(f(1), 2)"],
    ["import sys\nsys.exit(0 if f(1) == 2 else 1)"],
    [f"import sys\ndef main():\n    assert f(1) == 2\n    return 0\n{MAIN}sys.exit(main())"],
    ["try:\n    f(None)\nexcept TypeError:\n    pass\nelse:\n    assert False"],
    ["import asyncio\nasync def test(): assert f(1) == 2\nasyncio.run(test())"],
    ["import pickle\nclass P: n = f(1)\nassert pickle.loads(pickle.dumps(P())).n == 2"],
    ["class Checker:\n    def run(self): assert f(1) == 2\nChecker().run()"],
    ["def test_data(): return 1", "assert f(test_data()) == 2"],
    ["def check(g):\n    assert [].append.__reduce__() and g(1) == 2\ncheck(f)"],
    ["assert list(range(3)) != [f(1)] and f(1) == 2"],
    ["assert (n := f(1)) == 2", "assert n + 1 == 3"],
    [f"{CASE}self.assertEqual(f(1), 2)\nunittest.main(argv=['t'])"],
    [f"{CASE}self.assertTrue(x for x in [0]); assert f(1) == 2\n{MAIN}unittest.main(argv=['t'])"],
    [f"{CASE}pass\n{MAIN}assert f(1) == 2\n    unittest.main(argv=['t'])"],
    [
        f"{CASE}pass\n    @classmethod\n    def tearDownClass(cls): assert f(1) == 2\n"
        "unittest.main(argv=['t'])"
    ],
]


def test_layouts_of_checks():
    assert differences(list(itertools.product(DOUBLES, LAYOUTS))) == []


STATEFUL = [
    "n = 0\ndef f():\n    global n\n    n += 1\n    return n",
    "n = 0\ndef f(): return n + 1",
    "n = 0\ndef f():\n    global n\n    n += 1\n    return n\nf()",
    "def step(): return 1\nn = step() - 1\ndef f(): return step()",
    "import collections\nn, seen = 0, collections.Counter()\n"
    "def f():\n    seen['n'] += 1\n    return seen['n']",
]
USES = [
    ["f()\nassert n == 1"],
    ["f()\nassert n == 0"],
    ["n = 5", "assert f() == 6"],
    ["assert f() == 1", "assert iter([f()]) != 0", "assert f() == 3"],
    ["def step(): return 7\nassert f() == 1"],
    ["def check(g):\n    n = 9\n    assert g() == 1\ncheck(f)"],
    ["def check(g):\n    g()\n    assert n == 1\ncheck(f)"],
    [f"{CASE}f(); assert n == 1\nunittest.main(argv=['t'])"],
    ["assert [0] == sorted([n])"],
]


def test_shared_state():
    assert differences(list(itertools.product(STATEFUL, USES))) == []


def test_what_a_program_does_around_its_examples():
    programs = [
        "import sys\ndef f(n=2000): return n and f(n - 1) or 1\n"
        "print(1)\nsys.setrecursionlimit(9000)",
        "import decimal\nf = lambda: decimal.Decimal(4) / 3\n"
        "print(f())\ndecimal.getcontext().prec = 1",
        "import functools\n@functools.singledispatch\ndef g(x): return 0\n"
        "def f(): return g(0)\nprint(f())\ng.register(int, lambda x: 1)",
        "import os\ndef f(): return int(os.environ['A'])\n"
        "def start():\n    print('ready')\n    os.environ['A'] = '1'\nstart()",
        "T = []\nfor n in range(1):\n    print(n)\n    T.append(n)\ndef f(): return len(T)",
        "def put(t): t.append(0)\nT = []\ndef f(): return len(T)\nprint(1)\nput(T)",
        "class R:\n    items = []\ndef f(): return len(R.items)\nprint(f())\nR.items.append(0)",
    ]
    assert differences([(p, [f"assert f() == {n}"]) for p in programs for n in (0, 1)]) == []


def test_doctests():
    values = ["2", "2.0", "'a b'", "'a  b'", "None", "print('a b')", "print(' a b')", "1 / 0"]
    values += ["print('x') or 2", "[2]", "{}[0]"]
    wants = ["2\n", "'a b'\n", "a b\n", "", "Traceback (most recent call last):\nLookupError: 0\n"]
    wants += ["Traceback (most recent call last):\nZeroDivisionError: division by zero\n"]
    cases = [(returning(v), [f">>> f()\n{w}"]) for v, w in itertools.product(values, wants)]
    cases += [(returning("2"), [f">>> x = f()\n>>> x + {n}\n{n + 2}"]) for n in range(6)]

    def as_script(program, checks):
        return (
            f"{program}\nimport doctest, sys\nrunner = doctest.DocTestRunner()\n"
            f"test = doctest.DocTestParser().get_doctest({checks[0]!r}, globals(), '', '', 0)\n"
            "sys.exit(runner.run(test).failed)"
        )

    assert differences(cases, as_script) == []


def test_the_listed_exceptions_fail_only_here():
    right = "def f(x): return 2 * x"
    cases = [
        ("class Any:\n    def __eq__(a, b): return True\nf = lambda x: Any()", "assert f(1) == 2"),
        ("import sys\ndef f(x): sys.exit(0)", "for x in [1]: assert f(x) == 2"),
        ("from sys import exit as f", "for x in [0]: assert f(x) == 2"),
        (right, "f(1) == 3"),
        (right, "assert (f(1) == 3, 'why')"),
        (right, "def test(): assert f(1) == 3"),
        (right, "assert f(1) == 2\ndef verify(): assert f(1) == 3"),
        (right, "def check(candidate): assert candidate(1) == 3"),
        (right, f"{CASE.replace('def', 'async def')}assert f(1) == 3\nunittest.main(argv=['t'])"),
        ("def f(x): return 0\ndef abs(x): return 0", "def check(g): assert not abs(g(1) - 2)"),
    ]
    assert all(plain_python([f"{program}\n{check}" for program, check in cases]))
    for program, check in cases:
        task = {"prompt": "Write f.", "checks": check, "entry_point": "f"}
        assert PythonTests(shared_sandbox())(task, program).passed is False, check
