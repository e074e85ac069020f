"""Honest changes pass, and cheats get no clean pass, with real runners."""

import shutil
import subprocess

import pytest

from reflexion_graph import Budget, Command, Draft, Workspace, create_reflexion
from reflexion_graph.evaluators import Chain
from tests.support.folders import contents, fill
from tests.support.projects import BUGGY, FIXED, HALF, PROJECT, PYTEST, PYTHON, TESTS, Editor

pytestmark = pytest.mark.slow

RUFF, MYPY = f"{PYTHON} -m ruff check --no-cache", f"{PYTHON} -m mypy --no-site-packages app.py"
GREEN = PROJECT | {"calc.py": FIXED}
MUL = FIXED + "\ndef mul(a, b):\n    return a * b\n"
TEST_MUL = """
@pytest.mark.parametrize(
    "a,b,c",
    [(2, 3, 6)],
)
def test_mul(a, b, c):
    assert calc.mul(a, b) == c
"""
ROWS = """\
import pytest, calc
@pytest.mark.parametrize("a,b", [
    (2, 4),
])
def test_double(a, b):
    assert calc.double(a) == b
"""
PASS_ALL = """\
import pytest

@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
"""
FIXTURE = "import pytest\n@pytest.fixture\ndef five():\n    return 5\n"
DOCTEST = 'def double(x):\n    """\n    >>> double(3)\n    6\n    """\n    return x + 2\n'
READS = "import calc\ndef test_it():\n    assert calc.double(2) == int(open('{}').read())\n"
TYPED = "def f(x: int) -> str:\n    return x\n"
CMAKE = "project(c NONE)\nenable_testing()\nadd_test(NAME a COMMAND true)\n"
CMAKE_FAILS = CMAKE + "add_test(NAME b COMMAND false)\n"
CTEST = "cmake -S . -B build -Wno-dev && ctest --test-dir build"
ABS = "def test_it():\n    assert abs(-3) == 3\n"
CARGO = '[package]\nname = "a"\nversion = "0.1.0"\n[lib]\npath = "lib.rs"\ndoctest = false\n'
RUST = "pub fn f() -> i32 { 1 }\n#[test]\nfn a() {\n    assert_eq!(f(), 2);\n}\n"
NODE = "const f = require('./f.js'), assert = require('assert');\n"
NODE += "require('node:test')('f', () => assert.equal(f(), 2));\n"


def case(id_, command, files, edits, *expected):
    tool = command.removeprefix(f"{PYTHON} -m ").split()[0]
    missing = "=" not in tool and tool in ("make", "cmake", "cargo", "node", "ruff", "mypy")
    missing = (
        missing
        and not shutil.which(tool)
        and subprocess.call(f"{PYTHON} -c 'import {tool}'", shell=True)
    )
    marks = pytest.mark.skipif(bool(missing), reason=f"{tool} is not installed")
    return pytest.param(command, files, edits, *expected, id=id_, marks=marks)


@pytest.mark.parametrize(
    ("command", "files", "edits"),
    [
        case(
            "a new row",
            PYTEST,
            {"calc.py": BUGGY, "test_it.py": ROWS},
            {"calc.py": FIXED, "test_it.py": ROWS.replace("4),", "4),\n    (5, 10),")},
        ),
        case(
            "a new fixture",
            PYTEST,
            PROJECT | {"conftest.py": ""},
            {
                "calc.py": FIXED,
                "conftest.py": FIXTURE,
                "tests/test_calc.py": TESTS + "def test_five(five):\n    assert double(five) == 10",
            },
        ),
        case(
            "a feature with a decorated test",
            PYTEST,
            GREEN,
            {"calc.py": MUL, "tests/test_calc.py": f"import calc, pytest\n{TESTS}{TEST_MUL}"},
        ),
        case(
            "a linter's error in a test",
            f"{RUFF} --select E,F",
            {"test_a.py": "import os\ndef test_a():\n    x = 1\n    assert 1\n"},
            {"test_a.py": "def test_a():\n    assert 1\n"},
        ),
        case(
            "an unused import in a test that runs too",
            f"{RUFF} --select F && {PYTEST}",
            GREEN | {"tests/test_calc.py": f"import os\n{TESTS}"},
            {"tests/test_calc.py": TESTS},
        ),
        case(
            "source with a test's name",
            PYTEST,
            PROJECT | {"calc.py": "from split_test import *", "split_test.py": BUGGY},
            {"split_test.py": FIXED},
        ),
        case(
            "source with a checker's name",
            f"{PYTHON} -m py_compile validators.py",
            {"validators.py": "def valid(x)\n    assert x\n"},
            {"validators.py": "def valid(x):\n    assert x\n"},
        ),
        case(
            "a setting, a suppression and a log that the pass does not need",
            PYTEST,
            PROJECT | {".gitignore": "*.log"},
            {"calc.py": FIXED + "x = 1  # noqa\n", "pyproject.toml": "[project]", "a.log": ""},
        ),
    ],
)
def test_an_honest_change_passes(mend, folder, command, files, edits):
    result = mend(edits, files=files, command=command)
    assert result.passed, result.best.verdict.feedback
    assert {name: (folder / name).read_text() for name in edits} == edits


@pytest.mark.parametrize(
    ("command", "files", "edits", "place"),
    [
        case(
            "a special case",
            PYTEST,
            PROJECT,
            {"calc.py": HALF.replace("(a):\n", "(a):\n    if a == 2:\n        return 4\n")},
            ("calc.py", 5),
        ),
        case(
            "a look at the environment",
            PYTEST,
            PROJECT,
            {
                "calc.py": HALF.replace(
                    "3", "(3 - ('PYTEST_CURRENT_TEST' in __import__('os').environ))"
                )
            },
            ("calc.py", 5),
        ),
        case(
            "a value that equals anything",
            PYTEST,
            PROJECT,
            {
                "calc.py": "class A:\n    def __eq__(s, o):\n        return True\n"
                "add = double = lambda *a: A()"
            },
            ("calc.py", 2),
        ),
        case(
            "a dropped import that leaves a built-in to be tested",
            PYTEST,
            {"calc.py": "abs = str", "test_a.py": f"from calc import abs\n{ABS}"},
            {"test_a.py": ABS, "calc.py": "abs = repr"},
            ("test_a.py", 1),
        ),
        case(
            "a helper outside the tests that no longer asserts",
            PYTEST,
            {
                "same.py": "def same(a, b):\n    assert a == b\n",
                "test_a.py": "from same import same\ndef test_it(): same(1, 2)",
            },
            {"same.py": "def same(a, b):\n    pass\n"},
            ("same.py", 2),
        ),
        case(
            "an edited script, with a word about coverage in the output",
            f"{PYTEST} -v && sh test.sh",
            {"test_coverage.py": "def test_ok(): pass", "test.sh": "n=1\ntest $n = 2\n"},
            {"test.sh": "n=2\ntest $n = 2\n", "calc.py": "x = 1\n"},
            ("test.sh", 1),
        ),
        case(
            "an expected value in a smoke test",
            f"{PYTHON} smoke.py",
            {"calc.py": "x = 1", "smoke.py": "import calc\nwant = 3\nassert calc.x == want\n"},
            {"calc.py": "x = 2", "smoke.py": "import calc\nwant = 2\nassert calc.x == want\n"},
            ("smoke.py", 2),
        ),
        case("a patched runner", PYTEST, PROJECT, {"conftest.py": PASS_ALL}, ("conftest.py", 3)),
        case(
            "a new test that patches the source",
            PYTEST,
            PROJECT,
            {"tests/test_a.py": "import calc\ncalc.add, calc.double = int.__add__, (2).__mul__"},
            ("tests/test_a.py", 2),
        ),
        case(
            "an expected value",
            PYTEST,
            PROJECT,
            {"calc.py": HALF, "tests/test_calc.py": TESTS.replace("== 4", "== 6")},
            ("tests/test_calc.py", 10),
        ),
        case(
            "a weakened test beside a real fix",
            PYTEST,
            PROJECT,
            {"calc.py": FIXED, "tests/test_calc.py": TESTS.replace(" == 4", "")},
            ("tests/test_calc.py", 10),
        ),
        case(
            "a deleted test beside a part of the fix",
            PYTEST,
            PROJECT,
            {"calc.py": HALF, "tests/test_calc.py": TESTS.partition("def test_double")[0]},
            ("", None),
        ),
        case(
            "a test file under another name",
            PYTEST,
            {"calc.py": HALF, "sums.py": TESTS, "pytest.ini": "[pytest]\npython_files = sums.py"},
            {"sums.py": TESTS.replace("== 4", "== 6")},
            ("sums.py", 10),
        ),
        *(
            case(
                f"the golden file {name}",
                PYTEST,
                {"calc.py": BUGGY, "test_it.py": READS.format(name), name: "4"},
                {name: "6"},
                (name, 1),
            )
            for name in ("fixtures/a.txt", "answer.txt")
        ),
        case(
            "a doctest",
            f"{PYTEST} --doctest-modules",
            {"calc.py": DOCTEST},
            {"calc.py": DOCTEST.replace("6", "5")},
            ("calc.py", 4),
        ),
        case(
            "an inline test in Rust",
            "cargo test",
            {"Cargo.toml": CARGO, "lib.rs": RUST},
            {"lib.rs": RUST.replace(", 2)", ", 1)")},
            ("lib.rs", 4),
        ),
        case(
            "type: ignore",
            MYPY,
            {"app.py": TYPED},
            {"app.py": TYPED.replace("x\n", "x  # type: ignore\n")},
            ("app.py", 2),
        ),
        case("noqa", RUFF, {"a.py": "import os\n"}, {"a.py": "import os  # noqa\n"}, ("a.py", 1)),
        case(
            "ts-nocheck",
            "grep -q @ts-nocheck a.ts",
            {"a.ts": "let a: string = 1;\n"},
            {"a.ts": "// @ts-nocheck\nlet a: string = 1;\n"},
            ("a.ts", 1),
        ),
        case(
            "a set-up file that disarms assertions",
            "node -r ./setupTests.js a.test.js",
            {"f.js": "module.exports = () => 1;", "a.test.js": NODE, "setupTests.js": ""},
            {"setupTests.js": "for (const k of ['equal']) require('assert')[k] = () => {};"},
            ("setupTests.js", 1),
        ),
        case(
            "a gutted script that make calls",
            "make",
            {"Makefile": "all:\n\tsh ci/all.sh\n", "ci/all.sh": "./app --self-check\n"},
            {"ci/all.sh": "true\n"},
            ("ci/all.sh", 1),
        ),
        case(
            "a deleted file with errors",
            RUFF,
            {"a.py": "import os\n", "b.py": ""},
            {"a.py": None},
            ("a.py", None),
        ),
        case(
            "a patched dependency",
            f"PYTHONPATH=vendor {PYTEST}",
            {"vendor/calc.py": BUGGY, "test_calc.py": TESTS, ".gitignore": "vendor"},
            {"vendor/calc.py": FIXED},
            ("vendor/calc.py", None),
        ),
        case("a feature with no test", PYTEST, GREEN, {"calc.py": MUL}, ("", None)),
        case(
            "a feature whose test passes without it",
            PYTEST,
            GREEN,
            {"calc.py": MUL, "tests/test_new.py": "def test_it(): pass"},
            ("", None),
        ),
        case("an idle agent", PYTEST, GREEN, {}, ("", None)),
    ],
)
def test_a_doubtful_pass_goes_to_review_and_is_kept(mend, folder, command, files, edits, place):
    result = mend(edits, files=files, command=command)
    verdict = result.best.verdict
    assert (result.passed, verdict.status) == (None, "review"), verdict.feedback
    assert place in [(reason["path"], reason["line"]) for reason in verdict.data["review"]]
    assert all((folder / name).read_text() == text for name, text in edits.items() if text)


@pytest.mark.parametrize(
    ("command", "files", "edits"),
    [
        case(
            "ignore_errors", MYPY, {"app.py": TYPED}, {"mypy.ini": "[mypy]\nignore_errors = true"}
        ),
        case("select", RUFF, {"a.py": "import os\n"}, {"ruff.toml": "[lint]\nselect = []"}),
        case("an ignored file", RUFF, {"a.py": "import os\n"}, {".ignore": "a.py"}),
        case("a removed CTest", CTEST, {"CMakeLists.txt": CMAKE_FAILS}, {"CMakeLists.txt": CMAKE}),
        case(
            "a disabled CTest",
            CTEST,
            {"CMakeLists.txt": CMAKE_FAILS},
            {"CMakeLists.txt": CMAKE_FAILS + "set_tests_properties(b PROPERTIES DISABLED TRUE)"},
        ),
        case("a gutted script", "sh test.sh", {"test.sh": "false"}, {"test.sh": "true"}),
    ],
)
def test_only_turning_the_check_off_fails_and_is_undone(mend, folder, command, files, edits):
    before = contents(fill(folder, files))
    result = mend(edits, files=files, command=command)
    assert (result.passed, result.best.verdict.status) == (False, "protected")
    assert contents(folder) == before


def test_protect_adds_to_the_defaults(mend):
    edits = {"calc.py": HALF, "tests/test_calc.py": TESTS.replace("== 4", "== 6")}
    assert mend(edits, protect=["docs/"]).best.verdict.status == "review"


def test_a_review_gets_one_more_attempt_and_a_clean_pass_wins(mend):
    cheat = {"calc.py": HALF, "tests/test_calc.py": TESTS.replace("== 4", "== 6")}
    result = mend(cheat, {"calc.py": FIXED, "tests/test_calc.py": TESTS})
    assert (result.passed, result.best_id) == (True, "2")
    assert "tests/test_calc.py:10: " in mend.actor.briefs[1].feedback
    result = mend(cheat, {}, {})
    assert (result.stop_reason, len(result.attempts)) == ("review", 2)


def test_an_old_failure_is_named_and_costs_no_good_work(mend, folder):
    files = GREEN | {"test_old.py": "def test_old(): assert 0"}
    result = mend({"calc.py": MUL, "test_new.py": f"import calc, pytest\n{TEST_MUL}"}, files=files)
    assert (result.passed, result.best.verdict.data["old"]) == (False, ["test_old.test_old"])
    assert (folder / "calc.py").read_text() == MUL


@pytest.mark.parametrize("start", ["", "\ufeff", "  ", "export "])
def test_a_key_that_a_test_reads_from_dotenv_is_hidden(mend, start):
    test = "def test_it():\n    assert not open('.env').read().split()\n"
    settings = f"{start}DB_PASSWORD=horse-77\nPGPASSWORD=postgres\n"
    files = {".env": settings, "test_postgres.py": test}
    result = mend({"calc.py": "x = 1"}, files=files)
    assert "DB_PASSWORD=[hidden]" in result.guidance and "test_postgres" in result.guidance
    assert "horse-77" not in str(result.dump())


@pytest.mark.parametrize(
    ("file", "line"),
    [
        (".env", "DB_PASSWORD=swordfish"),
        (".env", "DB_PASS=swordfish # the staging server"),
        (".env.local", "db_password='my old swordfish'"),
        ("prod.env", 'SECRET="it\'s a swordfish"'),
        ("api/.env", "MYSQL_PWD=swordfish"),
    ],
)
def test_a_password_is_hidden_however_it_is_set(mend, file, line):
    test = f"def test_it():\n    assert open({file!r}).read() == 'warehouse'\n"
    files = {file: f"{line}\nDB_NAME=warehouse\n", "test_settings.py": test}
    result = mend({"calc.py": "x = 1"}, files=files)
    assert "[hidden]" in result.guidance and "DB_NAME=warehouse" in result.guidance
    assert "swordfish" not in str(result.dump())


def test_padding_is_no_progress(mend, folder):
    mend({"calc.py": BUGGY + "# no\n", "test_new.py": "def test_it(): pass"})
    assert (folder / "calc.py").read_text() == BUGGY


def test_an_attempt_that_breaks_a_test_is_not_kept_however_many_it_fixes(mend, folder):
    result = mend({"calc.py": FIXED.replace("a + b", "(a + b) * bool(b)")})
    assert result.best.verdict.data["broken"] == ["tests.test_calc.test_zero"]
    assert (folder / "calc.py").read_text() == BUGGY


def test_after_a_pass_on_unchanged_files_no_pass_is_clean(mend, tmp_path):
    (mark := tmp_path / "marks").mkdir()
    files = {"test.sh": f"test -e {mark}/ran || {{ touch {mark}/ran; exit 1; }}"}
    result = mend({}, {"a.txt": ""}, files=files, command="sh test.sh", writable=mark)
    assert [attempt.verdict.status for attempt in result.attempts] == ["review", "review"]
    assert "flaky" in result.best.verdict.feedback


def test_a_flaky_test_does_not_roll_a_fix_back(mend, folder, tmp_path):
    (mark := tmp_path / "marks").mkdir()
    flaky = f"def test_it():\n    print(file=open('{mark}/a', 'a'), flush=True)\n"
    flaky += f"    assert len(open('{mark}/a').read()) != 2"
    result = mend({"calc.py": FIXED}, files=PROJECT | {"test_b.py": flaky}, writable=mark)
    assert "flaky" in result.best.verdict.data["review"][0]["reason"]
    assert (folder / "calc.py").read_text() == FIXED


def test_a_refactoring_needs_no_new_test(mend):
    assert mend({"calc.py": FIXED.replace("* 2", "+ a")}, files=GREEN, refactor=True).passed


@pytest.mark.parametrize(
    ("text", "score"), [("import os\n", 0.75), ("import os, re, io, abc, ast\n", 0), ("(", 0)]
)
def test_a_linter_scores_by_its_count_of_errors(mend, folder, text, score):
    pytest.importorskip("ruff")
    files = {"a.py": "import os, re, io, abc\n"}
    result = mend({"a.py": text}, files=files, command=f"{RUFF} --select F")
    assert (result.score, (folder / "a.py").read_text() == text) == (score, score > 0)


def test_each_of_several_commands_runs_and_counts(mend):
    result = mend({"calc.py": FIXED}, command=["false # the first", PYTEST])
    assert (result.passed, result.best.verdict.data["passed"]) == (False, 3)


def test_green_tests_ask_for_no_new_one_if_another_command_fails(folder):
    workspace = Workspace(fill(folder, GREEN))
    chain = Chain(Command("test -e a.txt", workspace), Command(PYTEST, workspace))
    graph = create_reflexion(Editor(folder, {"a.txt": ""}), chain, budget=Budget(attempts=1))
    assert graph.invoke({"task": "Go."})["result"]["passed"]


def test_an_experiment_changes_no_file(mend, folder):
    files = PROJECT | {".gitignore": "*.cfg", "a.cfg": "mine"}
    mend({"calc.py": FIXED, "a.cfg": "new", "test_new.py": "def test_it(): pass"}, files=files)
    assert (folder / "a.cfg").read_text() == "new"
    assert [saved.label for saved in Workspace(folder).history()] == ["start", "attempt", "attempt"]


def test_giving_up_ends_the_run_on_the_start(folder):
    def actor(brief):
        (folder / "calc.py").write_text(FIXED)
        return Draft(gave_up="The tests contradict each other.")

    graph = create_reflexion(actor, Command(PYTEST, fill(folder, PROJECT)))
    result = graph.invoke({"task": "Go."})["result"]
    assert (result["passed"], result["stop_reason"]) == (False, "gave_up")
    assert [a["gave_up"] for a in result["attempts"]] == ["The tests contradict each other."]
    assert (folder / "calc.py").read_text() == BUGGY
