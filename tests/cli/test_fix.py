"""`reflexion fix` and `reflexion restore`, on a real folder with a real command."""

import asyncio
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from reflexion_graph import LocalSandbox, Workspace
from tests.support.folders import commit, contents, fill
from tests.support.openai_server import Fail, OpenAIServer, Say

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not LocalSandbox.can_confine(), reason="this kernel cannot confine programs"
    ),
]

ROOT = Path(__file__).parents[2]
CHECK = """\
echo 1..3
for n in 1 2 3; do
  [ "$(cat level.txt)" -ge $n ] || { printf 'not '; bad=1; }
  echo "ok $n - level.txt reaches $n"
done
exit ${bad:-0}
"""
FIX = ["fix", "--run", "sh tests/check.sh"]


@pytest.fixture
def project(reflexion, tmp_path, monkeypatch):
    files = {"level.txt": "1\n", "tests/check.sh": CHECK, ".env": "KEY=hunter2\n"}
    monkeypatch.chdir(fill(tmp_path / "project", files))
    return tmp_path / "project"


def agent(*turns):
    """A program that runs one of these shell commands at each turn, and keeps what it is told."""
    cases = "".join(f"{number}) {turn};; " for number, turn in enumerate(turns, 1))
    script = (
        "echo >> ../turns; turn=$(wc -l < ../turns); cat > ../stdin$turn; "
        f'printf %s "$REFLEXION_PROMPT" > ../variable$turn; case $turn in {cases}esac'
    )
    return ["--agent", script, "--attempts", str(len(turns))]


def level(number):
    return f"echo {number} > level.txt"


def test_an_agent_mends_the_folder_and_the_printed_command_undoes_it(reflexion, project):
    before = contents(project)
    ran = reflexion(*FIX, "Raise it.", *agent(level(2), level(3)))
    assert (ran.code, (project / "level.txt").read_text()) == (0, "3\n")
    assert re.findall(r"(?m)^  [-+]\d", ran.out) == [
        f"  {x}" for x in ["-1", "+2", "-2", "+3", "-1", "+3"]
    ]
    told = (project / "../stdin2").read_text()
    assert told == (project / "../variable2").read_text()
    assert "Raise it." in told and "2 of 3" in told and "+2" in told
    undone = reflexion(*shlex.split(re.search("To undo: reflexion (.*)", ran.out)[1]))
    assert contents(project) == before
    reflexion("restore", re.search(r"saved as (\w+)", undone.out)[1])
    assert (project / "level.txt").read_text() == "3\n"


@pytest.mark.parametrize(
    ("turns", "left", "said"),
    [
        ((level(2), level(0)), "2\n", "Kept attempt 1"),
        ((level(0), "echo true > tests/check.sh"), "1\n", "the files are as they were"),
    ],
)
def test_the_folder_ends_on_the_best_state(reflexion, project, turns, left, said):
    ran = reflexion(*FIX, *agent(*turns))
    assert (ran.code, (project / "level.txt").read_text()) == (1, left)
    assert said in ran.out and (project / "tests/check.sh").read_text() == CHECK


def test_states_are_listed_compared_restored_in_part_and_forgotten(reflexion, project):
    reflexion(*FIX, *agent(f"{level(0)}; echo idea > idea.txt"))
    [state] = re.findall(r"(?m)^(\w+) .* attempt +idea.txt, level.txt$", reflexion("restore").out)
    assert "+idea" in reflexion("restore", state, "--diff").out
    assert reflexion("restore", state, "typo.txt").code == 2
    assert not (project / "idea.txt").exists()
    reflexion("restore", state, "./idea.txt")
    assert [(project / name).read_text() for name in ("idea.txt", "level.txt")] == ["idea\n", "1\n"]
    assert reflexion("restore", "--forget").code == 0
    assert "no saved states" in reflexion("restore", state).err


def test_a_secret_reaches_neither_the_terminal_nor_the_report(reflexion, project):
    ran = reflexion(*FIX, *agent(f"{level(3)}; echo B=2 >> .env"), "--out", "../run.json")
    page = Path(reflexion("report", "../run.json").out.strip()).read_text()
    assert r"\n+3\n" in page and "a/.env" in page
    assert "hunter2" not in ran.out + page + (project / "../run.json").read_text()


def test_an_agents_tokens_are_unknown_and_no_limit_is_claimed(reflexion, project):
    ran = reflexion(*FIX, *agent(level(3)), "--cost", 1)
    assert "1 attempt, tokens unknown, cost unknown" in ran.out
    assert "--tokens and --cost do not limit --agent" in ran.err


def test_a_command_that_passes_already_starts_no_agent(reflexion, project):
    fill(project, {"level.txt": "3"})
    ran = reflexion(*FIX, *agent(level(0)), "--json")
    assert (ran.code, json.loads(ran.out)["attempts"]) == (0, [])
    assert "nothing to fix" in ran.err and not (project / "../turns").exists()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--run", "no-such-tool", *agent(level(3))], 2, "cannot start"),
        (["--agent", "no-such-agent"], 2, "The agent cannot start"),
        (["--agent", "echo Please log in; exit 1"], 3, "Please log in"),
        (["--agent", "true", "--model", "local"], 2, "takes the place of"),
        (["--edit", "tool"], 2, "Did you mean 'tools'"),
        (["--strategy", "refexion", "--run", "no-such-tool"], 2, "Did you mean 'reflexion'"),
        (["--refactor"], 2, "needs a TASK"),
        (["--port", "0"], 2, "ports"),
        (["--env", "NOT_SET_HERE"], 2, "NAME=VALUE"),
        (["--folder", "missing"], 2, "not a folder"),
        (["--model", "vllm:m", "--file", "missing.py"], 2, "not a file"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(reflexion, project, arguments, code, message):
    before, ran = contents(project), reflexion(*FIX, *arguments)
    assert (ran.code, contents(project)) == (code, before)
    assert message in ran.err


def test_a_second_run_is_refused(reflexion, project):
    with Workspace(project).reserved():
        ran = reflexion(*FIX, *agent(level(3)))
    assert ran.code == 2 and "Another run" in ran.err


def test_a_model_edits_by_reply_and_an_outage_ends_on_the_best_state(reflexion, project):
    script = ["level.txt\n```\n2\n```", "Too low.", Fail(401)]
    with OpenAIServer(script) as server:
        ran = reflexion(*FIX, "--model", "vllm:m", "--base-url", server.url)
    assert (ran.code, (project / "level.txt").read_text()) == (3, "2\n")
    assert "level.txt\n```\n1\n```" in server.prompts[0] and "tools" not in server.requests[0]
    assert "hunter2" not in "".join(server.prompts)


def test_a_hosted_model_gets_file_tools(reflexion, project, monkeypatch):
    pytest.importorskip("deepagents")
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    write = Say("", tool_calls=[("write_file", {"file_path": "/level.txt", "content": "3"})])
    with OpenAIServer([Fail(503), write, "Done."]) as server:
        ran = reflexion(*FIX, "--model", "openai:gpt-4o-mini", "--base-url", server.url)
    assert (ran.code, (project / "level.txt").read_text()) == (0, "3\n")


def test_an_edit_that_the_user_makes_between_attempts_is_pointed_out(reflexion, project):
    fill(project, {"notes.txt": "old"})

    def reflect(prompt):
        fill(project, {"notes.txt": "typed meanwhile"})
        return "Too low."

    with OpenAIServer(reflect) as server:
        reflector = ["--reflector", "vllm:m", "--base-url", server.url]
        ran = reflexion(*FIX, *agent(level(2), level(3)), *reflector)
    reflexion(
        *shlex.split(re.search("put back: notes.txt. To get it back: reflexion (.*)", ran.out)[1])
    )
    found = [(project / name).read_text() for name in ("notes.txt", "level.txt")]
    assert found == ["typed meanwhile", "3\n"]


def test_every_command_must_pass_whether_given_or_set(reflexion, project):
    assert reflexion("fix", "--run", "false", "--run", "true", *agent("true")).code == 1
    fill(project, {"reflexion.toml": 'run = ["true", "sh tests/check.sh"]'})
    assert reflexion("fix", "--agent", level(3)).code == 0
    assert (project / "level.txt").read_text() == "3\n"


def test_work_that_was_put_back_is_named_and_comes_back(reflexion, project):
    ran = reflexion(*FIX, *agent(level(2), f"{level(0)}; echo idea > idea.txt"))
    [line] = re.findall("Attempt (.*) was put back: (.*). To get it back: reflexion (.*)", ran.out)
    assert line[0].startswith("2, failed") and line[1] == "idea.txt, level.txt"
    assert "Reflection" not in ran.out
    reflexion(*shlex.split(line[2]))
    assert (project / "idea.txt").read_text() == "idea\n"


def test_an_edit_that_the_deadline_cut_off_is_named(reflexion, project, monkeypatch):
    monkeypatch.setattr("reflexion_graph.dual.sleep", asyncio.sleep)  # the agent is polled
    ran = reflexion(*FIX, *agent(f"{level(3)}; sleep 600"), "--seconds", 3)
    assert (project / "level.txt").read_text() == "1\n" and "tokens unknown" in ran.out
    reflexion(*shlex.split(re.search("To get it back: reflexion (.*)", ran.out)[1]))
    assert (project / "level.txt").read_text() == "3\n"


def test_a_run_with_nothing_to_fix_leaves_the_start_of_the_one_before(reflexion, project):
    reflexion(*FIX, *agent(level(3)))
    assert "nothing to fix" in reflexion(*FIX, "--agent", "true").out
    assert reflexion("fix", "--run", "no-such-tool", "--agent", "true").code == 2
    reflexion("restore", "start")
    assert (project / "level.txt").read_text() == "1\n"


def test_a_commit_and_a_changed_ignored_file_are_named(reflexion, project):
    commit(fill(project, {".gitignore": "local.cfg\n", "local.cfg": "mine"}))
    commits = "git -c user.name=A -c user.email=a@example.com commit -qam wrong"
    ran = reflexion(*FIX, *agent(f"{level(0)}; echo x > local.cfg; {commits}"))
    assert re.search(r"HEAD moved from \w{12} to \w{12}", ran.out)
    assert "an ignored file: local.cfg" in ran.out


def test_a_pass_that_needs_review_is_kept_with_its_reasons(reflexion, project):
    ran = reflexion(*FIX, *agent("sed -i 's/-ge $n/-ge 1/' tests/check.sh"))
    assert ran.code == 4 and "-ge 1" in (project / "tests/check.sh").read_text()
    assert "Kept attempt 1, needs review" in ran.out
    assert re.search(r"review how:\n  tests/check.sh:3: \w", ran.out)


def test_a_refactoring_needs_no_new_test(reflexion, project):
    fill(project, {"level.txt": "3"})
    assert reflexion(*FIX, "Tidy up.", "--refactor", *agent(level(4))).code == 0


def test_an_agent_that_gives_up_is_quoted(reflexion, project):
    ran = reflexion(*FIX, *agent("echo 'GIVE UP: The check is wrong.'", level(3)))
    assert ran.code == 1 and "Attempt 1 gave up: The check is wrong." in ran.out
    assert "Stop reason: gave_up" in ran.out


def stopped(project, number):
    """The exit code and output of a run that gets a signal half-way through attempt 2."""
    second = f"{level(0)}; rm tests/check.sh; echo $$ > ../pid; sleep 200"
    command = [sys.executable, "-m", "reflexion_graph", *FIX, *agent(level(2), second)]
    with (project / "log.txt").open("w") as log:
        run = subprocess.Popen(command, stdout=log, env=os.environ | {"PYTHONPATH": str(ROOT)})
    while not ((pid := project / "../pid").exists() and pid.read_text()):
        assert run.poll() is None
        time.sleep(0.02)
    run.send_signal(number)
    run.wait()
    psutil = pytest.importorskip("psutil")
    while any(
        process.pid == int(pid.read_text()) and process.info["status"] != psutil.STATUS_ZOMBIE
        for process in psutil.process_iter(["status"])
    ):
        time.sleep(0.02)  # the agent must end too, or the test times out
    return run.returncode, (project / "log.txt").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_ctrl_c_or_a_closed_terminal_ends_on_the_best_state(project, number):
    code, log = stopped(project, number)
    assert (code, (project / "level.txt").read_text()) == (130, "2\n")
    assert (project / "tests/check.sh").exists()
    assert "Kept attempt 1" in log and "Stop reason: interrupted" in log
    assert "put back: level.txt, tests/check.sh. To get it back" in log


def test_after_a_kill_the_next_run_goes_on_from_the_best_state(reflexion, project):
    stopped(project, signal.SIGKILL)
    death = Workspace(project).store / "killed"
    while not death.exists():
        time.sleep(0.02)
    while (fill(project, {"mine.txt": ""}) / "mine.txt").stat().st_ctime <= death.stat().st_mtime:
        time.sleep(0.02)
    ran = reflexion(*FIX, "--agent", level(3))
    assert ran.code == 0 and "2 of 3" in ran.out and "changed them: mine.txt" in ran.err
    assert (project / "mine.txt").exists()
    reflexion(*shlex.split(re.search("To undo both runs: reflexion (.*)", ran.err)[1]))
    assert (project / "level.txt").read_text() == "1\n"


def test_kills_at_random_moments_lose_no_file():
    pytest.importorskip("psutil")
    script = [sys.executable, ROOT / "benchmarks/workspace_kills.py", "--kills", "2"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    assert subprocess.check_output(script, env=environment, text=True).startswith("2 kills")
