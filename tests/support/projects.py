"""A small Python project with a bug, and actors that edit it."""

import shlex
import sys

from tests.support.folders import fill

PYTHON = shlex.quote(sys.executable)
# Without the plugins that are installed here, pytest starts in a fifth of the time.
PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTHON} -m pytest -q"
BUGGY = "def add(a, b):\n    return a - b\n\ndef double(a):\n    return a * 3\n"
HALF = BUGGY.replace("a - b", "a + b")
FIXED = HALF.replace("* 3", "* 2")
TESTS = """\
from calc import add, double

def test_zero():
    assert add(1, 0) == 1

def test_add():
    assert add(1, 2) == 3

def test_double():
    assert double(2) == 4
"""
PROJECT = {"calc.py": BUGGY, "tests/test_calc.py": TESTS}


class Editor:
    """An actor that makes one set of edits at each turn, and keeps its briefs. `None` deletes."""

    def __init__(self, folder, *turns):
        self.folder, self.turns, self.briefs = folder, list(turns), []

    def __call__(self, brief):
        self.briefs.append(brief)
        for name, text in self.turns.pop(0).items():
            (self.folder / name).unlink() if text is None else fill(self.folder, {name: text})
        return "Done."
