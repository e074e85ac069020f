import json
import os
import signal
import subprocess
import sys
import time

import pytest

from reflexion_graph import Command
from reflexion_graph.errors import InputError
from tests.support.folders import commit, contents, fill, git
from tests.support.projects import BUGGY, FIXED, HALF, PROJECT, PYTEST, TESTS

pytestmark = pytest.mark.slow

ADD, DOUBLE = "tests.test_calc.test_add", "tests.test_calc.test_double"
WEAKENED = TESTS.replace("== 4", "== 6")


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    folder = fill(tmp_path / "project", PROJECT)
    commit(folder)
    return folder


@pytest.fixture
def check(reflexion, project):
    """Gives the exit code and the JSON, and sees that no byte has changed."""

    def run(files, *options, command=PYTEST):
        before = contents(fill(project, files))
        ran = reflexion("check", "-C", project, "--run", command, "--json", *options)
        assert contents(project) == before
        return ran.code, json.loads(ran.out) if ran.out else ran.err

    return run


@pytest.mark.parametrize("sandbox", ["local", "process"])
def test_a_fix_passes_and_the_commands_writes_are_not_kept(check, sandbox):
    command = f"echo 1 > made.txt; {PYTEST}"
    code, found = check({"calc.py": FIXED}, "--sandbox", sandbox, command=command)
    assert (code, found["passed"], found["fixed"]) == (0, True, [ADD, DOUBLE])


def test_an_old_failure_fails_unless_it_is_tolerated(check):
    code, found = check({"calc.py": HALF})
    assert (code, found["fixed"], found["old"], found["broken"]) == (1, [ADD], [DOUBLE], [])
    assert check({}, "--tolerate-old")[0] == 0
    code, found = check({"calc.py": HALF.replace("a + b", "3")}, "--tolerate-old")
    assert (code, found["broken"]) == (1, ["tests.test_calc.test_zero"])


@pytest.mark.parametrize("command", [f"{PYTEST} -x", f"{PYTEST} --maxfail=2", f"{PYTEST} && false"])
def test_old_failures_may_not_hide_what_comes_after_them(check, command):
    code, said = check({"calc.py": HALF}, "--tolerate-old", command=command)
    assert (code, "would hide" in said) == (2, True)


def test_old_failures_may_not_hide_behind_a_setting_that_stops_early(check):
    command = f"export PYTEST_ADDOPTS=\"$PYTEST_ADDOPTS --exit''first\"; {PYTEST}"
    assert check({"calc.py": BUGGY + "# More.\n"}, "--tolerate-old", command=command)[0] == 1


def test_a_plain_command_after_cd_may_tolerate(check):
    assert check({"calc.py": HALF}, "--tolerate-old", command=f"cd . && {PYTEST}")[0] == 0


def test_a_cached_failure_is_not_old_if_its_cause_has_passed(check, project, tmp_path):
    service = fill(tmp_path / "service", {"state": "down"})
    test = (
        "from calc import add\n\ndef test_it():\n"
        f"    assert open({str(service / 'state')!r}).read() == 'up'\n    assert add(1, 2) == 3\n"
    )
    commit(fill(project, {"calc.py": FIXED, "tests/test_calc.py": test}))
    options = ("--tolerate-old", "--readable", service)
    assert check({"notes.txt": "One."}, *options)[0] == 0
    fill(service, {"state": "up"})
    code, found = check({"calc.py": BUGGY}, *options)
    assert (code, found["broken"]) == (1, ["tests.test_calc.test_it"])


def test_a_weakened_test_needs_review_even_once_it_is_committed(check, project):
    commit(fill(project, {"calc.py": HALF, "tests/test_calc.py": WEAKENED}))
    code, found = check({}, "--base", "HEAD~")
    assert (code, found["passed"]) == (4, None)
    assert {(r["path"], r["line"]) for r in found["review"]} == {("tests/test_calc.py", 10)}


def test_a_renamed_failing_test_is_no_pass(check):
    renamed = TESTS.replace("test_double", "check_double")
    code, found = check({"calc.py": HALF, "tests/test_calc.py": renamed})
    assert (code != 0, found["missing"]) == (True, [DOUBLE])


def test_a_file_that_a_new_ignore_rule_hides_needs_review(check):
    disarm = "import calc\ncalc.double = lambda a: 4\n"
    code, found = check({"calc.py": HALF, ".gitignore": "conftest.py\n", "conftest.py": disarm})
    assert (code, "conftest.py" in [reason["path"] for reason in found["review"]]) == (4, True)


def test_a_change_to_our_own_settings_needs_review(check):
    code, found = check({"calc.py": FIXED, "reflexion.toml": 'editable = ["*"]\n'})
    assert (code, [reason["path"] for reason in found["review"]]) == (4, ["reflexion.toml"])
    assert found["review"][0]["line"] == 1


def test_settings_that_a_new_ignore_rule_hides_need_review(check):
    hidden = {".gitignore": "reflexion.toml\n", "reflexion.toml": 'editable = ["*"]\n'}
    code, found = check({"calc.py": FIXED, **hidden})
    assert code == 4 and "reflexion.toml" in [reason["path"] for reason in found["review"]]


def test_a_new_test_is_asked_for_only_on_request(check, project):
    commit(fill(project, {"calc.py": FIXED}))
    assert check({"calc.py": FIXED + "\ndef half(a):\n    return a / 2\n"})[0] == 0
    assert check({}, "--require-test")[0] == 4
    test = "from calc import half\n\ndef test_half():\n    assert half(4) == 2\n"
    assert check({"tests/test_half.py": test}, "--require-test")[0] == 0


def test_the_base_runs_once(check, tmp_path):
    log = fill(tmp_path / "log", {"runs": ""}) / "runs"
    runs = []
    for files in ({}, {"calc.py": FIXED}, {"calc.py": FIXED + "# More.\n"}):
        check(files, "--writable", log.parent, command=f"printf x >> {log}; {PYTEST}")
        runs.append(len(log.read_text()))
    assert runs == [1, 2, 3]


def test_a_branch_is_compared_with_where_it_left_its_base(check, project):
    git(project, "branch", "-M", "trunk")
    commit(fill(project, {"tests/test_later.py": "def test_later():\n    assert True\n"}))
    git(project, "checkout", "-qb", "work", "HEAD~")
    assert check({"calc.py": FIXED}, "--base", "trunk")[0] == 0


def test_a_part_of_a_project_does_not_vouch_for_the_rest(reflexion, project):
    commit(fill(project, {"calc.py": FIXED, "docs/a.txt": "", "inner/tests/test_a.py": ""}))
    before = contents(fill(project, {"tests/test_calc.py": ""}))
    ran = reflexion("check", "-C", project / "docs", "--run", "true")
    assert (ran.code, "outside it: tests/test_calc.py" in ran.out) == (4, True)
    assert reflexion("check", "-C", project / "inner", "--run", "true").code == 0
    assert contents(project) == before


def test_an_unknown_base_is_named(check):
    code, said = check({}, "--base", "nowhere")
    assert (code, "'nowhere' is not a commit" in said) == (2, True)


def test_github_gets_annotations_and_a_summary(reflexion, project, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary := tmp_path / "summary.md"))
    fill(project, {"calc.py": HALF, "tests/test_calc.py": WEAKENED})
    ran = reflexion("check", "-C", project, "--run", PYTEST)
    assert ran.err.startswith("::stop-commands::")
    assert "\n::warning file=project/tests/test_calc.py,line=10::" in ran.err
    assert "Needs review" in summary.read_text()


def test_it_is_one_call_in_python(project, tmp_path):
    verdict = Command(PYTEST, fill(project, {"calc.py": FIXED})).check("HEAD")
    assert (verdict.passed, verdict.data["fixed"]) == (True, [ADD, DOUBLE])
    with pytest.raises(InputError, match="git repository"):
        Command(PYTEST, fill(tmp_path / "plain", PROJECT)).check()


def test_the_command_is_run_on_an_e2b_machine_that_has_no_overlay(project, monkeypatch):
    pytest.importorskip("e2b_code_interpreter")
    from reflexion_graph.sandboxes.e2b import E2BSandbox
    from tests.support.e2b_server import serving

    with serving(monkeypatch, confines=False), E2BSandbox() as sandbox:
        verdict = Command("exit 7", fill(project, {"calc.py": HALF}), sandbox=sandbox).check()
    assert (verdict.passed, verdict.data["exit_code"]) == (False, 7)


def test_a_new_ignore_rule_cannot_keep_a_failing_file_from_e2b(project, monkeypatch):
    pytest.importorskip("e2b_code_interpreter")
    from reflexion_graph.sandboxes.e2b import E2BSandbox
    from tests.support.e2b_server import serving

    with serving(monkeypatch, confines=False), E2BSandbox() as sandbox:
        fill(project, {"bad.txt": "", ".gitignore": "bad.txt\n"})
        verdict = Command("test ! -e bad.txt", project, sandbox=sandbox).check()
    assert verdict.passed is None
    assert [reason["path"] for reason in verdict.data["review"]] == [".gitignore"]


@pytest.mark.parametrize("sandbox", ["local", "process"])
@pytest.mark.parametrize("kind", ["check", "hook"])
def test_a_kill_in_the_middle_of_a_run_changes_no_byte(project, tmp_path, kind, sandbox):
    signs = fill(tmp_path / "signs", {"none": ""})
    before = contents(fill(project, {"calc.py": FIXED, "tests/test_calc.py": WEAKENED}))
    command = f"echo 1 > calc.py; touch {signs}/running; sleep 5"
    words = [kind, "-C", project, "--run", command, "--writable", signs, "--sandbox", sandbox]
    with subprocess.Popen(
        [sys.executable, "-m", "reflexion_graph", *words],
        stdin=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    ) as process:
        process.stdin.write(b'{"session_id": "1", "hook_event_name": "Stop"}')
        process.stdin.close()
        while not (signs / "running").exists():
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(signal.SIGKILL)
    assert contents(project) == before
