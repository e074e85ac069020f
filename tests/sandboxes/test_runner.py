import ast
import graphlib
import sys
from pathlib import Path

import pytest

from reflexion_graph import LocalSandbox, PythonTests
from reflexion_graph.sandboxes import runner

MODULES = {
    path.stem: list(ast.walk(ast.parse(path.read_text("utf-8"), feature_version=(3, 9))))
    for path in Path(runner.__file__).parent.glob("*.py")
}


def test_the_runner_needs_only_the_standard_library_of_python_39():
    imported = set()
    for node in (node for nodes in MODULES.values() for node in nodes):
        if isinstance(node, ast.Import):
            imported |= {alias.name.split(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported.add(node.module.split(".")[0])
    assert imported - sys.stdlib_module_names == {"pytest"}  # only for a test file that uses it


def test_the_runners_modules_have_no_import_cycle():
    imports = {
        name: {
            node.module or alias.name
            for node in nodes
            if isinstance(node, ast.ImportFrom) and node.level
            for alias in node.names
        }
        for name, nodes in MODULES.items()
    }
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("suites") < order.index("harness")


@pytest.mark.parametrize("portable", [False, True], ids=["confined", "portable"])
def test_cpythons_private_shutdown_functions_still_end_a_script_as_python_does(tmp_path, portable):
    (tmp_path / "preloaded.py").write_text("import atexit\natexit.register(print, 'not its own')")
    script = (
        "import atexit, sys, threading\n"
        "atexit.register(print, 'exit handler')\n"
        "print('main')\n"
        "threading.Timer(0.1, print, ['thread']).start()\n"
        "sys.exit(0)"
    )
    with LocalSandbox(
        preload="preloaded", readable=tmp_path, portable=portable, allow_unconfined=True
    ) as sandbox:
        report = sandbox.run({"program": script, "stdin": ""})
    assert (report["stdout"], report["code"]) == ("main\nthread\nexit handler\n", 0)


def test_touch_makes_a_file():
    program = """
import os, pathlib, shutil
def made():
    pathlib.Path("a").touch()
    pathlib.Path("a").touch()
    shutil.copy2("a", "b")
    return [os.path.isfile(name) for name in "ab"]
"""
    task = {"prompt": "Make two files.", "checks": "assert made() == [True, True]"}
    assert PythonTests()(task, program).feedback == "Passed 1 of 1 checks."
