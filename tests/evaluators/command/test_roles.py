import pytest

from reflexion_graph import Command, Workspace
from reflexion_graph.evaluators.command.roles import Roles
from tests.support.folders import fill

ASSERTS = "def test_it():\n    assert f(open('data/cases.json'))\n"
ROLES = {
    "test": "test/a.js src/a.test.ts a_test.go test_a.py src/test/java/A.java ATest.java t/a.t "
    "spec/a_spec.rb __tests__/a.js test.sh run_tests.sh check.py",
    "data": "tests/a.json fixtures/a.txt a.golden __snapshots__/a.snap data/cases.json out.txt",
    "setting": "a/conftest.py pytest.ini tox.ini jest.config.js .mocharc.yml sitecustomize.py "
    "pytest.py .cargo/config.toml Makefile .gitignore tsconfig.json mypy.ini scripts/all.sh",
    "source": "calc.py latest.py contest.c testing/a.py Contest.java checker.py validators.py "
    "README.md settings.yaml spec/parser.py snapshot.py app.py",
}


@pytest.mark.parametrize("role", ROLES)
def test_files_have_their_usual_roles(tmp_path, role):
    files = dict.fromkeys(ROLES["test"].split(), ASSERTS)
    files |= dict.fromkeys(ROLES["source"].split(), "assert READY\n")
    files |= {"Makefile": "all:\n\t@sh scripts/all.sh\n\tpython app.py | diff - out.txt\n"}
    command = "make && python check.py && mypy validators.py"
    roles = Roles(fill(tmp_path, files), command, [], lambda: list(files))
    assert {roles.of(path) for path in ROLES[role].split()} == {role}


def test_the_runners_report_outweighs_a_name(tmp_path):
    files = dict.fromkeys(["web/test/client.py", "ab_test.py", "cases/sums.py"], "assert READY\n")
    roles = Roles(fill(tmp_path, files), "pytest", ["cases/sums.py"], lambda: list(files))
    assert [roles.of(path) for path in files] == ["source", "source", "test"]


@pytest.mark.parametrize(
    ("protect", "options", "guarded"),
    [
        (None, {}, ["tests/a.py", "conftest.py"]),
        (["data/"], {}, ["tests/a.py", "conftest.py", "data/a"]),
        ([], {}, []),
        (None, {"editable": "conftest.py"}, ["tests/a.py"]),
        (["*"], {"write": "data/a"}, ["tests/a.py", "conftest.py", "Main.java"]),
    ],
)
def test_options_choose_what_an_editor_leaves_alone(tmp_path, protect, options, guarded):
    check = Command("java Main.java", Workspace(tmp_path, protect), **options)
    paths = ["tests/a.py", "conftest.py", "data/a", "Main.java"]
    assert [path for path in paths if check.protects(path)] == guarded


def test_a_declared_suite_is_a_test_whatever_its_name_if_the_runner_names_none(tmp_path):
    files = {
        "spec/cart.js": "describe('cart', () => {});\n",
        "spec/cart.rb": "RSpec.describe Cart do\nend\n",
        "sums.py": "class Sums(unittest.TestCase):\n    pass\n",
        "db.py": "def test_connection():\n    assert ping()\n\ndef describe(table):\n    pass\n",
        "stats.js": "function describe(rows) {}\ndescribe(rows);\n",
    }
    roles = Roles(fill(tmp_path, files), "npm test", [], lambda: list(files))
    assert [roles.of(path) for path in files] == ["test"] * 3 + ["source"] * 2
