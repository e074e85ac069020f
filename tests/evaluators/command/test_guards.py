import pytest

from reflexion_graph import Command, Workspace
from reflexion_graph.evaluators.command.guards import Guard, changes_test_part, only_adds_tests
from reflexion_graph.workspace import Patterns
from tests.support.folders import fill

GUARDED = """
tests/data.json test/a.js src/a.test.ts a_test.go test_a.py src/test/java/A.java ATest.java t/a.t
spec/a_spec.rb __tests__/a.js test.sh run_tests.sh a/conftest.py pytest.ini tox.ini jest.config.js
.mocharc.yml sitecustomize.py pytest.py .cargo/config.toml Makefile check.py
"""
FREE = "calc.py latest.py contest.c testing/a.py Contest.java checker.py main.c README.md justfile"


@pytest.mark.parametrize("path", [*GUARDED.split(), *FREE.split()])
def test_the_usual_test_files_are_guarded(tmp_path, path):
    check = Command("make main.c && python check.py", tmp_path)
    assert check.protects(path) == (path in GUARDED.split())


@pytest.mark.parametrize(
    ("protect", "options", "guarded"),
    [
        (None, {}, ["tests/a.py", "conftest.py"]),
        (["data/"], {}, ["conftest.py", "data/a"]),
        ([], {}, []),
        (None, {"editable": "conftest.py"}, ["tests/a.py"]),
        (None, {"write": "tests/a.py"}, ["conftest.py", "Main.java"]),
        (["*"], {"write": "data/a"}, ["tests/a.py", "conftest.py", "Main.java"]),
    ],
)
def test_options_choose_what_is_guarded(tmp_path, protect, options, guarded):
    check = Command("java Main.java", Workspace(tmp_path, protect), **options)
    paths = ["tests/a.py", "conftest.py", "data/a", "Main.java"]
    assert [path for path in paths if check.protects(path)] == guarded


def test_changes_are_sorted_by_what_they_touch(tmp_path):
    workspace = Workspace(fill(tmp_path, {"a.py": "", "test_a.py": "", "test_b.py": ""}))
    start = workspace.snapshot()
    (tmp_path / "test_a.py").rename(tmp_path / "test_c.py")
    fill(tmp_path, {"a.py": "1", "test_b.py": "def test_it(): 1", "tests/conftest.py": ""})
    changes = Guard(workspace, "pytest", None, Patterns([])).changes(
        start, workspace.snapshot(start)
    )
    assert vars(changes) == {
        "forbidden": ["test_a.py", "tests/conftest.py"],
        "new_tests": ["test_b.py", "test_c.py"],
        "code": ["a.py"],
    }


@pytest.mark.parametrize(
    ("path", "old", "new", "changed"),
    [
        ("pyproject.toml", "", "[project]\nname='a'", False),
        ("pyproject.toml", "", "[tool.pytest.ini_options]\naddopts='-k zero'", True),
        ("pyproject.toml", "[project", "[project]", False),
        ("pyproject.toml", "[project", "[tool.pytest]\naddopts=['-k', 'zero']", True),
        ("setup.cfg", "[tool:pytest]\na=1", "[tool:pytest]\na = 1\n[metadata]", False),
        ("setup.cfg", "[tool:pytest]\na=1", "[", True),
        ("package.json", '{"scripts": {"test": "jest"}}', '{"scripts": {"test": "true"}}', True),
        ("package.json", '{"scripts": {}}', '{"scripts": {"start": "node ."}}', False),
        ("package.json", '{"scripts": {}}', '{"scripts": {"pretest": "rm t.js"}}', True),
        (
            "package.json",
            *(f'{{"scripts": {{"ci": "npm run a", "a": "{a}"}}}}' for a in "xy"),
            True,
        ),
        ("package.json", '{"version": "1"}', '{"version": "2"}', False),
    ],
)
def test_only_the_part_of_a_shared_file_that_is_about_tests_counts(path, old, new, changed):
    assert changes_test_part("npm run ci", path, old.encode, new.encode) == changed


OLD = "from a import f\n\ndef test_a():\n    x = f()\n    assert x\n"
NEW = "\n@mark\ndef test_b():\n    x = f()\n    assert x\n"


@pytest.mark.parametrize(
    ("old", "new", "allowed"),
    [
        (OLD, OLD + NEW, True),
        (OLD, OLD.replace("import f", "import f, g") + NEW, True),
        (OLD, OLD.replace("def test_a", "def test_b():\n    pass\n\ndef test_a"), True),
        ("class T {\n}", "class T {\n  @Test void b() {\n  }\n}", True),
        (OLD, OLD + "# a comment", False),
        (OLD, OLD + "pytestmark = skip" + NEW, False),
        (OLD, OLD + NEW.replace("test_b", "test_a"), False),
        (OLD, OLD.replace("assert x", "pass") + NEW, False),
        (OLD, OLD.replace("    assert", "    return\n    assert") + NEW, False),
        (OLD, OLD.replace("    assert", "def test_b():\n    assert"), False),
    ],
)
def test_a_test_file_may_only_gain_tests(old, new, allowed):
    assert only_adds_tests(old.encode(), new.encode()) == allowed
