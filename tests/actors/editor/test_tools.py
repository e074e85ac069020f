"""Editing with file tools."""

import asyncio

import pytest

from reflexion_graph import (
    Brief,
    Budget,
    Command,
    FileEditor,
    Workspace,
    create_reflexion,
)
from reflexion_graph.testing import ScriptedModel
from tests.support.editing import BRIEF, CALC, MENDED, block, edit
from tests.support.folders import contents, fill
from tests.support.parts import calling
from tests.support.projects import PYTEST

pytest.importorskip("deepagents")


@pytest.mark.slow
@pytest.mark.parametrize("asynchronous", [False, True])
def test_the_tools_reach_only_files_that_are_saved_and_not_guarded(root, asynchronous):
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
    edit(root, block(MENDED), tools=True)
    assert (root / "src/calc.py").read_text() == MENDED


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["write_file", "edit_file"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1"])
def test_a_tool_keeps_the_encoding_and_each_line_end(root, tool, encoding):
    data = f"# café\n{CALC}".replace("\n", "\r\n", 4).encode(encoding)
    (root / "src/calc.py").write_bytes(data)
    whole, part = {"content": f"# café\n{MENDED}"}, {"old_string": "a - b", "new_string": "a + b"}
    change = calling(tool, file_path="/src/calc.py", **whole if tool == "write_file" else part)
    read = calling("read_file", file_path="/src/calc.py")
    _, model = edit(root, change, read, "Done.", brief=Brief(task="Go."), tools=True, room=1)
    assert (root / "src/calc.py").read_bytes() == data.replace(b"a - b", b"a + b")
    assert "café" in model.prompts[-1]


@pytest.mark.slow
def test_ignored_files_do_not_use_up_the_matches_of_a_search(root):
    fill(root, {"a.local": "RATE\n" * 1500, "z.local": "RATE\n" * 1500})
    search = calling("grep", pattern="RATE")
    _, model = edit(root, search, "Done.", brief=Brief(task="Go."), tools=True, room=1)
    assert "/src/calc.py" in model.prompts[-1] and "a.local" not in model.prompts[-1]


@pytest.mark.slow
@pytest.mark.parametrize("asynchronous", [False, True])
def test_the_model_can_run_the_check_on_its_edits(root, asynchronous):
    change = calling("edit_file", file_path="/src/calc.py", old_string="a - b", new_string="41 + 1")
    model = ScriptedModel([change, calling("run_check"), "Done."])
    workspace = Workspace(root)
    check = Command(PYTEST, workspace)
    editor = FileEditor(model, workspace, tools=True)
    graph, task = create_reflexion(editor, check, budget=Budget(attempts=1)), {"task": "Mend it."}
    asyncio.run(graph.ainvoke(task)) if asynchronous else graph.invoke(task)
    assert ["42 == 3" in prompt for prompt in model.prompts] == [False, False, True]
