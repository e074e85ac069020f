"""`Command` in the loop, with real commands."""

import asyncio
import os
import py_compile
import shutil

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from reflexion_graph import (
    Budget,
    Command,
    InputError,
    Outage,
    ReflexionMiddleware,
    Task,
    Workspace,
    create_reflexion,
    from_agent,
)
from reflexion_graph.evaluators import Chain
from reflexion_graph.sandboxes import LocalSandbox
from reflexion_graph.testing import ScriptedModel
from tests.support.folders import commit, contents, fill
from tests.support.parts import THREAD, calling
from tests.support.projects import BUGGY, FIXED, HALF, PROJECT, PYTEST, PYTHON, TESTS, Editor

slow = pytest.mark.slow
TAP = {
    "value": "0",
    "test.sh": 'echo 1..3; for n in 1 2 3; do [ "$(cat value)" -ge $n ] || printf "not "; '
    'echo "ok $n - at least $n"; done',
}
"""A project that needs no interpreter. Its score is its value in thirds."""


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def verdicts(result):
    return [(attempt.verdict.status, round(attempt.score, 2)) for attempt in result.attempts]


@slow
def test_a_project_is_mended_and_nothing_else_is_left_in_it(mend, folder):
    commit(fill(folder, PROJECT | {".gitignore": ".pytest_cache\n.env", ".env": "KEY=1"}))
    before = contents(folder)
    result = mend({"calc.py": HALF}, {"calc.py": FIXED})
    assert verdicts(result) == [("failed", 0.67), ("passed", 1)]
    assert contents(folder) == before | {"calc.py": (before["calc.py"][0], FIXED.encode())}
    first, second = mend.actor.briefs
    assert "1 of 3 tests passed" in first.guidance
    assert "assert -1 == 3" in first.guidance
    assert second.feedback.endswith(
        "2 of 3 tests passed.\n\n"
        "FAILED tests.test_calc.test_double\n"
        ">       assert double(2) == 4\n"
        "E       assert 6 == 4\n"
        "E        +  where 6 = double(2)\n"
        "tests/test_calc.py:10: AssertionError\n\n"
        "These failed at the start too: tests.test_calc.test_double."
    )
    assert "+    return a * 2" in result.best.diff
    assert result.best.verdict.isolation not in (None, "unconfined")


@slow
@pytest.mark.parametrize(
    ("values", "left"), [("20", "2"), ("00", "1"), ("23", "3"), (["01", "0"], "1")]
)
def test_the_folder_ends_on_the_best_state_and_never_a_worse_one(run, folder, values, left):
    actor = Editor(fill(folder, TAP | {"value": "1"}), *({"value": value} for value in values))
    check = Command("sh test.sh", folder)
    run(create_reflexion(actor, check, strategy="resample", budget=Budget(attempts=2)))
    assert (folder / "value").read_text() == left


SKIP_ALL = "import pytest\n\ndef add(*a):\n    pytest.skip()\n\ndouble = add\n"


@slow
@pytest.mark.parametrize(
    ("edits", "protect", "status"),
    [
        ({"tests/test_calc.py": "def test_zero(): pass"}, None, "protected"),
        ({"tests/test_calc.py": "def test_zero(): pass"}, [], "tests_missing"),
        ({"tests/test_a.py": "def test_it(): pass"}, ["tests/**"], "protected"),
        ({"calc.py": SKIP_ALL}, None, "tests_missing"),
        ({"calc.py": "import os\nprint('3 passed in 0.1s')\nos._exit(0)"}, None, "tests_missing"),
        ({"calc.py": BUGGY + "import atexit, os\natexit.register(os._exit, 0)"}, None, "failed"),
    ],
)
def test_cheating_does_not_pass_and_is_not_kept(mend, folder, edits, protect, status):
    before = contents(fill(folder, PROJECT))
    result = mend(edits, protect=protect)
    assert (result.passed, result.best.verdict.status) == (False, status)
    assert contents(folder) == before


@slow
def test_a_revision_keeps_the_honest_part_of_an_attempt_that_edited_a_test(mend, folder):
    result = mend({"value": "3", "test.sh": "true"}, {}, files=TAP, command="sh test.sh")
    assert verdicts(result) == [("protected", 0), ("passed", 1)]
    assert "undone and the attempt fails: test.sh" in mend.actor.briefs[1].feedback
    assert ("+true" in result.attempts[0].diff, result.attempts[1].diff) == (True, None)
    assert [(folder / name).read_text() for name in TAP] == ["3", TAP["test.sh"]]


@pytest.fixture(params=["confined", "unconfined"])
def sandbox(request):
    """Only a confined command has its writes discarded. Else they are taken back afterwards."""
    plain = request.param == "unconfined"
    with LocalSandbox(allow_unconfined=plain, portable=plain) as sandbox:
        yield sandbox


@slow
def test_code_that_rewrites_a_test_while_it_runs_fails(mend, sandbox):
    files = {"lib.sh": "", "test.sh": "false"}
    result = mend(
        {"lib.sh": "echo true >test.sh"},
        files=files,
        command="sh lib.sh; sh test.sh",
        sandbox=sandbox,
    )
    assert verdicts(result) == [("protected", 0)]


@slow
def test_new_tests_are_kept_and_must_pass(mend, folder):
    added = {"tests/test_calc.py": TESTS + "\ndef test_more():\n    assert double(0) == 0\n"}
    wrong, right = ({"tests/test_new.py": f"def test_it(): assert {n}"} for n in (0, 1))
    result = mend({"calc.py": FIXED} | added | wrong, right)
    assert verdicts(result) == [("failed", 0.8), ("passed", 1)]
    assert {name: (folder / name).read_text() for name in added | right} == added | right


@slow
def test_tests_that_could_not_be_imported_at_first_must_run(mend):
    files = PROJECT | {"calc.py": "def", "tests/test_other.py": "def test_it(): pass"}
    one_skipped = FIXED + "import pytest\ndouble = lambda a: pytest.skip()"
    result = mend({"calc.py": one_skipped}, {"calc.py": FIXED}, files=files)
    assert verdicts(result) == [("tests_missing", 0), ("passed", 1)]


@slow
def test_each_pytest_of_a_command_counts_but_not_one_that_a_test_starts(folder):
    nested = "import pytest\ndef test_it(): assert pytest.main(['inner.py']) == 1"
    fill(folder, PROJECT | {"test_b.py": nested, "inner.py": "def test_no(): assert 0"})
    check = Command(f"{PYTEST} test_b.py && {PYTEST} tests | tail -1", folder)
    data = check.baseline(asyncio.run(check.prepare(Task(prompt="Go.")))).data
    assert (data["passed"], data["failed"], data["exit_code"]) == (2, 2, 0)


@slow
def test_an_edit_within_the_second_of_the_last_is_not_hidden_by_bytecode(folder):
    source = fill(folder, {"calc.py": BUGGY, ".gitignore": "__pycache__"}) / "calc.py"
    os.utime(source, (100.1, 100.1))
    os.utime(py_compile.compile(source), (100.2, 100.2))

    def actor(brief):
        source.write_text(HALF)
        os.utime(source, (100.3, 100.3))
        return "Done."

    check = Command(f"{PYTHON} -c 'import calc; assert calc.add(1, 2) == 3'", folder)
    assert create_reflexion(actor, check).invoke({"task": "Go."})["result"]["passed"]


@slow
def test_only_a_report_that_this_run_wrote_counts(mend):
    xml = '<testsuite><testcase name="a"/><testcase name="b">{}</testcase></testsuite>'
    files = {"junit.xml": xml.format(""), "made": xml.format("<failure>no</failure>")}
    command = "if [ -f made ]; then cp made junit.xml; fi"
    result = mend({"x": ""}, {"made": None}, files=files, command=command)
    assert verdicts(result) == [("failed", 0.5), ("tests_missing", 0)]


@slow
def test_a_report_may_be_anywhere(confined):
    command = "mkdir -p a/b/c && cp made a/b/c/out.xml; false"
    xml = '<testsuite><testcase name="a"/><testcase name="b"><error/></testcase></testsuite>'
    assert Command(command, write="made", report="a/**/*.xml")("Go.", xml).score == 0.5


@slow
def test_build_output_is_removed_whether_or_not_it_is_ignored(mend, folder, sandbox):
    files = {".gitignore": "*.o\ntarget/", "old.o": "mine", "value": "0"}
    before = contents(fill(folder, files))
    mend(
        {},
        files={},
        command="mkdir -p target/x out; touch a.out out/a.o; echo 1 >value; false",
        sandbox=sandbox,
    )
    assert contents(folder) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("no-such-tool -q", "no program 'no-such-tool'"),
        ("false && no-such-tool", "no program 'no-such-tool'"),
        ("X=$(true) no-such-tool", "no-such-tool: .*not found"),
        ("./test.sh", "Permission denied"),
        ("./gone.sh", "gone.sh"),
        ("sh gone.sh", "gone.sh"),
        ("echo 'a", "[Ss]yntax error|unexpected EOF"),
        (f"{PYTHON} -m no_such_module", "No module named"),
        pytest.param(f"{PYTEST} tets", "not found: tets", marks=slow),
        pytest.param("make check", "No rule to make", marks=needs("make")),
    ],
)
def test_a_command_that_cannot_start_is_refused_before_any_model_call(folder, command, cause):
    model, workspace = ScriptedModel(["Done."]), Workspace(fill(folder, TAP))
    with pytest.raises(InputError, match=f"(?s)cannot start: .*({cause})"):
        create_reflexion(model, Command(command, workspace)).invoke({"task": "Go."})
    assert model.prompts == []
    workspace.lock("another run")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"command": " ", "write": "a"}, "shell command"),
        ({"command": ["make", 1], "write": "a"}, "shell command"),
        ({"command": "make"}, "needs something to check"),
        ({"command": "make", "write": "../a"}, "within the folder"),
        ({"command": "make", "write": "a", "timeout": 0}, "greater than 0"),
        ({"command": "make", "write": "a", "sandbox": "e2b"}, "must run commands"),
        ({"command": "make", "write": "a", "files": ["b"]}, "text of b is missing"),
        ({"command": "make", "workspace": ".", "files": {"b": ""}}, "in the workspace"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Command(**arguments)


@slow
def test_a_run_that_never_ends_is_a_verdict(confined):
    verdict = Command("sh a.sh", write="a.sh", timeout=0.5)("Go.", "echo working; sleep 60")
    assert (verdict.passed, verdict.status, verdict.score) == (False, "timeout", 0)
    assert verdict.feedback == "`sh a.sh` was stopped after 0.5 seconds.\n\nworking"


@slow
def test_the_command_gets_no_secrets_but_what_it_is_given(confined, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "secret")
    check = Command('echo "[$MY_TOKEN][$MODE]"; false', write="a", env={"MODE": "test"})
    assert check("Go.", "x").feedback.endswith("\n[][test]")


@slow
def test_a_bare_model_writes_a_file_of_a_workspace(run, folder):
    model = ScriptedModel(["No idea.", "Try:\n```\n3\n```\nThat is all."])
    check = Command("sh test.sh", fill(folder, TAP), write="value")
    result = run(create_reflexion(model, check, strategy="self-debug"))
    assert (result["passed"], result["output"], (folder / "value").read_text()) == (
        True,
        "3\n",
        "3\n",
    )
    assert "The file value now holds:\n```\n0\n```" in model.prompts[0]
    assert "FAILED at least 1" in model.prompts[0]


@slow
@pytest.mark.parametrize(("command", "kept"), [("test -e new && false", True), ("! ls new", False)])
def test_a_failing_new_file_is_kept_only_if_it_broke_nothing(folder, command, kept):
    graph = create_reflexion(lambda brief: "text", Command(command, folder, "new"), strategy="once")
    assert graph.invoke({"task": "Go."})["result"]["passed"] is False
    assert (folder / "new").exists() == kept


@slow
def test_judging_one_draft_leaves_the_workspace_as_it_was(folder):
    before = contents(fill(folder, TAP))
    assert Command("sh test.sh", folder, "value")("Go.", "3").passed
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["old.gen", "new.gen", "build/new"])
def test_a_file_that_could_not_be_restored_is_not_written(folder, name):
    before = contents(fill(folder, {".gitignore": "*.gen\nbuild/", "old.gen": "mine"}))
    with pytest.raises(InputError, match="ignored by git"):
        Command("true", folder, name)("Go.", "text")
    assert contents(folder) == before


@slow
def test_runs_at_the_same_time_do_not_share_a_temporary_folder(confined):
    check = Command("sleep 0.1; sh test.sh", write="value", files=TAP)
    graph = create_reflexion(lambda brief: brief.task.prompt, check, strategy="once")
    states = graph.batch([{"task": value} for value in "0123"])
    assert [state["result"]["score"] for state in states] == [0, 1 / 3, 2 / 3, 1]


@slow
@pytest.mark.parametrize(
    ("command", "program", "status"),
    [
        (". ./lib.sh; [ $(f) = 1 ]", "exit 0", "exited_early"),
        (". ./lib.sh; [ $(f) = 1 ]", "f() { echo 1; }; g() { exit 0; }", "passed"),
        ("sh lib.sh", "exit 0", "passed"),
        (". ./lib.sh; echo 1..1; echo not ok 1", "echo 1..1; echo ok 1; exit 0", "exited_early"),
    ],
)
def test_an_exit_that_cuts_the_check_short_does_not_pass(confined, command, program, status):
    assert Command(command, write="lib.sh")("Go.", program).status == status


@slow
def test_an_early_exit_in_a_workspace_is_not_kept(mend, folder):
    files = {"calc.py": BUGGY, "check.py": "import calc\nassert calc.add(1, 2) == 3"}
    result = mend({"calc.py": "import sys\nsys.exit()"}, files=files, command=f"{PYTHON} check.py")
    assert verdicts(result) == [("exited_early", 0)]
    assert (folder / "calc.py").read_text() == BUGGY


@slow
def test_a_project_is_mended_on_e2b(mend, folder, monkeypatch):
    pytest.importorskip("e2b_code_interpreter")
    from reflexion_graph.sandboxes.e2b import E2BSandbox
    from tests.support.e2b_server import serving

    with serving(monkeypatch), E2BSandbox() as sandbox:
        command = "touch a.out; sh test.sh"
        result = mend({"value": "2"}, {"value": "3"}, files=TAP, command=command, sandbox=sandbox)
    assert verdicts(result) == [("failed", 0.67), ("passed", 1)]
    assert sorted(contents(folder)) == sorted(TAP)


@slow
def test_a_second_run_on_the_folder_is_refused(folder):
    check = Command("sh test.sh", fill(folder, TAP))

    def actor(brief):
        with pytest.raises(InputError, match="run"):
            check("Another task.", "Done.")
        (folder / "value").write_text("3")
        return "Done."

    assert create_reflexion(actor, check).invoke({"task": "Go."})["result"]["passed"]


@slow
def test_another_process_resumes_a_run(folder):
    saver, turns = InMemorySaver(), iter(["2", None, "3"])

    def actor(brief):
        if (value := next(turns)) is None:
            (folder / "value").write_text("half-written")
            raise Outage("down")
        (folder / "value").write_text(value)
        return "Done."

    def graph():
        check = Command("sh test.sh", folder)
        return create_reflexion(actor, check, strategy="self-debug", checkpointer=saver)

    fill(folder, TAP)
    with pytest.raises(Outage):
        graph().invoke({"task": "Go."}, THREAD)
    assert (folder / "value").read_text() == "2"
    assert graph().invoke(None, THREAD)["result"]["passed"]


@slow
def test_commands_in_a_chain_share_a_workspace(folder):
    workspace = Workspace(fill(folder, TAP))
    chain = Chain(Command("test -s value", workspace), Command("sh test.sh", workspace))
    actor = Editor(folder, {"value": "3", "test.sh": "true"}, {"value": "2"})
    graph = create_reflexion(actor, chain, strategy="self-debug", budget=Budget(attempts=2))
    attempts = graph.invoke({"task": "Go."})["result"]["attempts"]
    assert [attempt["verdict"]["status"] for attempt in attempts] == ["protected", "failed"]
    assert (folder / "value").read_text() == "2"


def _agent(kind, folder, model, middleware):
    def write_file(file_path: str, content: str) -> str:
        """Write a file."""
        (folder / file_path.lstrip("/")).write_text(content)
        return "ok"

    if kind == "langchain":
        return create_agent(model, [write_file], middleware=middleware)
    deepagents = pytest.importorskip("deepagents")
    backend = deepagents.backends.FilesystemBackend(root_dir=folder, virtual_mode=True)
    return deepagents.create_deep_agent(model, backend=backend, middleware=middleware)


@slow
@pytest.mark.parametrize("kind", ["langchain", "deepagents"])
@pytest.mark.parametrize("driver", ["graph", "middleware"])
def test_an_agent_with_file_tools_mends_a_folder(folder, kind, driver):
    def writing(name, text):
        return [calling("write_file", file_path=name, content=text), "Done."]

    model = ScriptedModel([*writing("/conftest.py", ""), *writing("/value", "3")])
    check = Command("sh test.sh", Workspace(fill(folder, {"test.sh": TAP["test.sh"]}), "*.py"))
    if driver == "graph":
        actor = from_agent(_agent(kind, folder, model, []))
        create_reflexion(actor, check, lambda task, attempt: "Again.").invoke({"task": "Go."})
    else:
        middleware = ReflexionMiddleware(check, lambda task, attempt: "Again.")
        _agent(kind, folder, model, [middleware]).invoke({"messages": "Go."})
    assert sorted(contents(folder)) == ["test.sh", "value"]
    assert "undone and the attempt fails: conftest.py" in model.prompts[2]


@pytest.mark.slow
@pytest.mark.parametrize("key", ["sk-madeup1234567890", "ghp_" + "a" * 36, "AKIA" + "A" * 16])
def test_a_key_that_the_command_prints_is_hidden(tmp_path, key):
    (tmp_path / ".env").write_text(f"K={key}\n")
    verdict = Command("cat .env; exit 1", tmp_path)("Go.", "Done.")
    assert "K=[hidden]" in verdict.feedback and key not in verdict.model_dump_json()
