"""A small project, and replies that edit it."""

from reflexion_graph import Brief, FileEditor, Workspace
from reflexion_graph.testing import ScriptedModel

CALC = """\
import math

RATE = 2


def add(a, b):
    return a - b


class Circle:
    def area(self):
        return math.pi

    def name(self):
        return "circle"
"""
MENDED = CALC.replace("a - b", "a + b")
ADD = "def add(a, b):\n    return a + b\n"
TEST = "from src.calc import add\n\ndef test_add():\n    assert add(1, 2) == 3\n"
FILES = {
    "src/calc.py": CALC,
    "tests/test_it.py": TEST,
    ".gitignore": "*.local\n",
    "db.local": "hunter2",
    ".env": "KEY=hunter2",
}
BRIEF = Brief(task="Mend it.", guidance="tests/test_it.py:4: AssertionError")


def edit(root, *script, brief=BRIEF, **options):
    model = ScriptedModel(script)
    [draft] = FileEditor(model, Workspace(root, protect="tests/**"), **options)(brief)
    return draft, model


def block(text, info="python"):
    return f"```{info}\n{text}```\n"


def pair(search, replacement):
    return f"<<<<<<< SEARCH\n{search}\n=======\n{replacement}\n>>>>>>> REPLACE\n"
