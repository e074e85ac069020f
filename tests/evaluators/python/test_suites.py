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
