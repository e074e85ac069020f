import pytest

from reflexion_graph.errors import InputError
from tests.support.grading import grade, prepare, statuses

ADD = "import os\ndef add(a, b): return a + b if a else os._exit(0)"


@pytest.mark.parametrize(
    ("imports", "name"),
    [
        ("from calc import add", "add"),
        ("import solution", "solution.add"),
        ("import other as o", "o.add"),
        ("from .other import *", "add"),
        ("from app.maths.other import add", "add"),
        ("from app import calc", "calc.add"),
        ("", "add"),
    ],
)
def test_the_file_finds_the_program(imports, name):
    check = {"file": "test_calc.py", "source": f"{imports}\ndef test(): assert {name}(1, 2) == 3"}
    assert prepare(checks=check).entry_point == "add"
    verdict = grade(ADD, check)
    assert verdict.passed, verdict.feedback


def test_the_module_can_be_named():
    source = "from calendar import add\ndef test(): assert add(1, 2) == 3"
    assert grade(ADD, {"source": source, "module": "calendar"}).passed


def test_a_missing_library_is_not_the_programs_fault():
    source = "from nowhere import fake\nfrom other import add\ndef test(): assert add(fake(), 1)"
    with pytest.raises(InputError, match="needs nowhere"):
        grade(ADD, source, prompt="Write add.")
    assert grade(f"import nowhere\n{ADD}", source, prompt="Write add.").status == "error"


def test_unittest():
    source = """
import unittest
from calc import add

class A(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise ValueError("no set-up")
    def test_never(self): pass

class B(unittest.TestCase):
    def test_1_dies(self): add(0, 0)
    def test_2_parts(self):
        for n in (1, 2):
            with self.subTest(n): self.assertEqual(add(n, n), 2)
    @unittest.skip("later")
    def test_3_skipped(self): pass
    def test_4_raises(self): self.assertRaises(TypeError, add, 1, "")

if __name__ == "__main__":
    unittest.main()
"""
    verdict = grade(ADD, {"source": source})
    assert statuses(verdict) == ["error", "exit", "failed", "passed"]
    assert verdict.checks[2].name == "B.test_2_parts"
    assert "line 14, in test_2_parts" in verdict.feedback and "4 != 2" in verdict.feedback


@pytest.mark.slow
def test_pytest():
    source = """
import pytest
from calc import add

@pytest.mark.parametrize("a, total", [(1, 2), (0, 1), (2, 4)])
def test_add(a, total, tmp_path, capsys):
    assert add(a, 1) == total

class TestMore:
    def test_near(self): assert add(0.1, 0.2) == pytest.approx(0.3, abs=3)
    def test_raises(self):
        with pytest.raises(TypeError): add(1, 1)
    @pytest.mark.skip
    def test_later(self): pass
"""
    verdict = grade(ADD, {"file": "test_calc.py", "source": source})
    assert statuses(verdict) == ["passed", "exit", "failed", "passed", "failed"], verdict.feedback
    wrong = verdict.checks[2]
    assert (wrong.name, wrong.expected, wrong.actual) == ("test_add[2-4]", "4", "3")
    assert "test_calc.py, line 7, in test_add: assert add(a, 1) == total" in wrong.detail


@pytest.mark.parametrize("runner", ["unittest", "pytest"])
def test_a_missing_name_fails(runner):
    verdict = grade(ADD, f"import {runner}\nfrom calc import sub\ndef test(): sub()")
    assert verdict.passed is False and "cannot import name 'sub'" in verdict.feedback


@pytest.mark.parametrize("runner", ["unittest", "pytest"])
@pytest.mark.slow
def test_a_program_cannot_skip_its_hard_tests(runner):
    program = "import unittest\ndef f(x):\n    if x: raise unittest.SkipTest\n    return 0"
    source = f"import {runner}\ndef test_a(): assert f(0) == 0\ndef test_b(): assert f(1) == 1"
    assert statuses(grade(program, source)) == ["passed", "failed"]


def test_the_programs_own_tests_do_not_count():
    program = f"{ADD}\nimport unittest\nclass T(unittest.TestCase):\n def test(self): 1"
    source = "from calc import *\ndef test(): assert add(1, 1) == 3"
    assert statuses(grade(program, source)) == ["failed"]


@pytest.mark.parametrize("runner", ["unittest", "pytest"])
def test_async_tests_are_awaited(runner):
    source = f"import {runner}\nasync def test_a(): assert add(1, 1) == 3\nasync def test_b(): pass"
    assert statuses(grade(ADD, source)) == ["failed", "passed"]


def test_tests_may_use_any():
    source = "from unittest.mock import ANY\ndef test(): assert [add(1, 1), 5] == [2, ANY]"
    assert grade(ADD, source).passed
    program = "from unittest.mock import ANY\nadd = lambda a, b: ANY"
    assert grade(program, "def test(): assert add(1, 1) == 2").passed is False


@pytest.mark.parametrize("runner", ["unittest", "pytest"])
def test_a_file_that_imports_nothing_shares_the_programs_globals(runner):
    program = "n = 0\ndef inc():\n    global n\n    n += 1\ndef test_mine(): assert False"
    assert statuses(grade(program, f"import {runner}\ndef test(): inc(); assert n == 1")) == [
        "passed"
    ]


def test_a_file_gets_only_what_it_imports():
    source = "from calc import add\ndef test(): assert abs(add(1, 1) - 3) < 1"
    assert grade(f"{ADD}\ndef abs(x): return 0", {"source": source}).passed is False


@pytest.mark.parametrize(
    "source",
    [
        "from calc import add\nassert add(1, 1) == N",
        "from calc import add\nif __name__ == '__main__':\n    assert add(1, 1) == N",
        "import sys\nif __name__ == '__main__':\n    sys.exit(add(1, 1) != N)",
        "def test(): assert add(1, 1) == N\nif __name__ == '__main__':\n    test()\n    exit(1)",
        "def test(): pass\nclass TestA(object):\n    def test(self): assert add(1, 1) == N",
        "from unittest import mock\n@mock.patch('os.nice')\ndef test(nice): assert add(1, 1) == N",
    ],
)
def test_every_assert_of_a_file_runs(source):
    right, wrong = (grade(ADD, {"source": source.replace("N", n)}) for n in "23")
    assert (right.passed, wrong.passed) == (True, False), right.feedback


@pytest.mark.slow
def test_a_stopped_runner_passes_nothing():
    program = "import pytest\ndef f(): pytest.exit('bye')"
    assert statuses(grade(program, "import pytest\ndef test(): assert f() == 1")) == ["error"]


def test_a_file_without_tests_is_not_covered_by_other_checks():
    verdict = grade(
        ADD, "assert add(1, 1) == 2", {"file": "test_a.py", "source": "import solution"}
    )
    assert verdict.passed is None and "test_a.py" in verdict.feedback
    with pytest.raises(InputError, match="under its main guard"):
        prepare(checks="if __name__ == '__main__':\n    def test(): assert add(1, 1) == 3")
