"""What `FileEditor` shows a model, and what it makes of the reply."""

import asyncio

import pytest

from reflexion_graph import Brief, ContextOverflow, FileEditor, Workspace
from reflexion_graph.testing import ScriptedModel
from tests.support.folders import contents, fill
from tests.support.parts import calling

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


@pytest.fixture
def root(tmp_path):
    return fill(tmp_path / "project", FILES)


def edit(root, *script, brief=BRIEF, **options):
    model = ScriptedModel(script)
    [draft] = FileEditor(model, Workspace(root, protect="tests/**"), **options)(brief)
    return draft, model


def block(text, info="python"):
    return f"```{info}\n{text}```\n"


def pair(search, replacement):
    return f"<<<<<<< SEARCH\n{search}\n=======\n{replacement}\n>>>>>>> REPLACE\n"


@pytest.mark.parametrize(
    "reply",
    [
        "src/calc.py\n" + block(MENDED),
        "It subtracts.\n\n### **`./src/calc.py`:**\n\n" + block(MENDED),
        "File: calc.py\n" + block(MENDED) + "Run:\n" + block("pytest -q\n", "sh"),
        block(MENDED, "python:src/calc.py"),
        block("src/calc.py\n", "") + block(MENDED),
        block(f"# src/calc.py\n{MENDED}"),
        "Here is the corrected code:\n" + block(MENDED),
        "tests/test_it.py\n" + block("pass\n") + "src/calc.py\n" + block(MENDED),
        "It was:\n" + block(CALC) + "It should be:\n" + block(ADD),
        "src/calc.py\n" + block(f"{ADD}\n# ... the rest is unchanged\n"),
        "src/calc.py\n" + block(pair("    return a - b", "    return a + b")),
        "src/calc.py\n" + pair("return a - b", "return a + b"),
        block("src/calc.py\n" + pair("    return a - b", "    return a + b"), ""),
    ],
)
def test_the_usual_forms_of_reply_make_the_same_edit(root, reply):
    expected = contents(root) | {"src/calc.py": (0o100644, MENDED.encode())}
    draft, _ = edit(root, reply)
    assert (draft.invalid, draft.reply, contents(root)) == (None, reply, expected)


@pytest.mark.parametrize(
    ("given", "old", "new"),
    [
        ("def area(self):\n    return 0\n", "math.pi", "0"),
        ("class Circle:\n    def area(self):\n        return 0\n", "math.pi", "0"),
        ("RATE = 3\n", "RATE = 2", "RATE = 3"),
        ("import os\nRATE = 2\n", "import math", "import os\nimport math"),
        (
            "def b():\n    pass\ndef add(a, b):\n    return a - b\n",
            "def add",
            "def b():\n    pass\n\ndef add",
        ),
    ],
)
def test_part_of_a_file_replaces_only_that_part(root, given, old, new):
    edit(root, "src/calc.py\n" + block(given))
    assert (root / "src/calc.py").read_text() == CALC.replace(old, new)


def test_a_lone_function_keeps_the_imports_and_exports_around_it(root):
    old = "import { a } from './a.js';\nfunction f(x) {\n  return a(x);\n}\n"
    fill(root, {"f.js": old})
    edit(root, block("function f(x) {\n  return -a(x);\n}\n", "js"))
    assert (root / "f.js").read_text() == old.replace("a(x)", "-a(x)")


def test_line_endings_the_mark_and_the_mode_are_kept_and_new_files_are_made(root):
    fill(root, {"src/calc.py": "\ufeff" + CALC.replace("\n", "\r\n")})
    (root / "src/calc.py").chmod(0o755)
    edit(root, "src/calc.py\n" + block(MENDED) + "docs/new.md\n````\n```\nx\n```\n````")
    expected = ("\ufeff" + MENDED.replace("\n", "\r\n")).encode()
    assert contents(root)["src/calc.py"] == (0o100755, expected)
    assert (root / "docs/new.md").read_text() == "```\nx\n```\n"


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ("The tests pass now.", "changed no file"),
        (f"src/calc.py\n```python\n{MENDED}", "changed no file"),
        ("src/calc.py\n" + block("# your code here\n"), "leaves out much"),
        ("src/calc.py\n" + block(pair("return a * b", "")), "occur 0 times"),
        ("tests/test_it.py\n" + block("pass\n"), "may not be changed"),
        ("src/calc.py\n" + block(MENDED) + "db.local\n" + block("x\n"), "off limits"),
        ("../outside.py\n" + block("x\n"), "off limits"),
        (".git/hooks/post.sh\n" + block("x\n"), "off limits"),
        (".env\n" + block("x\n"), "changed no file"),
    ],
)
def test_a_reply_that_cannot_be_applied_changes_nothing_and_is_told_why(root, reply, why):
    before = contents(root.parent)
    draft, _ = edit(root, reply)
    assert why in draft.invalid and contents(root.parent) == before


def test_in_a_large_project_the_failure_leads_to_the_files(root):
    fill(root, {f"other/part{n}.py": f"UNRELATED = {n}\n" for n in range(40)})
    draft, model = edit(root, "other/part1.py\n" + block("x = 1\n"))
    read_only, editable = model.prompts[0].split("may be changed")
    assert TEST in read_only and CALC in editable
    assert "UNRELATED" not in model.prompts[0] and "hunter2" not in model.prompts[0]
    assert "was not shown" in draft.invalid
    assert "UNRELATED = 7" in edit(root, "", files=["other/part7.py"])[1].prompts[0]


def test_a_long_file_is_shown_around_the_failure_and_less_of_it_after_an_overflow(root):
    fill(root, {"long.py": "".join(f"value{n} = {n}\n" for n in range(1, 1001))})
    brief = Brief(task="Mend it.", guidance='File "/project/long.py", line 700')
    reply = "long.py\n" + block(pair("value700 = 700", "value700 = 0"))
    _, model = edit(root, ContextOverflow("too long"), reply, brief=brief, room=40_000)
    assert ["value1 = 1\n" in prompt for prompt in model.prompts] == [True, False]
    assert "value700 = 700" in model.prompts[1] and "SEARCH" in model.prompts[1]
    assert "value699 = 699\nvalue700 = 0\nvalue701" in (root / "long.py").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("asynchronous", [False, True])
def test_the_tools_reach_only_files_that_are_saved_and_not_guarded(root, asynchronous):
    pytest.importorskip("deepagents")
    (root / "link").symlink_to(fill(root.parent / "outside", {"a": "hunter2"}))
    fill(root, {"src/calc.py": CALC.replace("\n", "\r\n")})
    mended = (0o100644, MENDED.replace("\n", "\r\n").encode())
    expected = contents(root.parent) | {"project/src/calc.py": mended}
    hidden = ["/.env", "/db.local", "/link/a", "/../outside/a"]
    script = [
        *(calling("read_file", file_path=path) for path in hidden),
        calling("grep", pattern="hunter", output_mode="content"),
        *(calling("write_file", file_path=p, content="") for p in [*hidden, "/tests/test_it.py"]),
        calling("delete", file_path="/"),
        calling("edit_file", file_path="/src/calc.py", old_string="a - b", new_string="a + b"),
        "Done.",
    ]
    model = ScriptedModel(script)
    actor = FileEditor(model, Workspace(root, protect="tests/**"), tools=True)
    [draft] = asyncio.run(actor.act(BRIEF)) if asynchronous else actor(BRIEF)
    assert (draft.output, contents(root.parent)) == ("Done.", expected)
    assert "hunter2" not in model.prompts[-1]


@pytest.mark.slow
def test_a_model_that_ignores_its_tools_still_edits_by_reply(root):
    pytest.importorskip("deepagents")
    edit(root, block(MENDED), tools=True)
    assert (root / "src/calc.py").read_text() == MENDED


@pytest.mark.parametrize("heading", ["", "**Bug Cause:**\n\n", "## Cause\n", "**Cause**:\n"])
def test_the_output_is_the_first_line_of_explanation_and_no_heading(root, heading):
    draft, _ = edit(root, f"{heading}It subtracts.\n\nsrc/calc.py\n{block(MENDED)}")
    assert draft.output == "It subtracts."
