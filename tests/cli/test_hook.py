import io
import json
import subprocess

import pytest

from tests.support.folders import commit, contents, fill
from tests.support.projects import BUGGY, FIXED, HALF, PROJECT, PYTEST, TESTS

pytestmark = pytest.mark.slow

WEAKENED = {"calc.py": HALF, "tests/test_calc.py": TESTS.replace("== 4", "== 6")}
# Each tool's stop event, with the key of its final reply and the other keys that it documents.
STOPS = {
    "claude": ("Stop", "last_assistant_message", {"permission_mode": "default"}),
    "codex": ("Stop", "last_assistant_message", {"model": "m", "turn_id": "t"}),
    "gemini": ("AfterAgent", "prompt_response", {"prompt": "Mend it.", "timestamp": "2027-01-01"}),
}


class Tool:
    """Plays a coding tool: it edits the project, and sends the hook its events."""

    def __init__(self, reflexion, monkeypatch, project, log):
        self._reflexion, self._monkeypatch = reflexion, monkeypatch
        self.project, self._log, self.name = project, log, "claude"
        self.options = ["--run", f"printf x >> {log}; {PYTEST}", "--writable", log.parent]

    @property
    def runs(self):
        return len(self._log.read_text())

    def send(self, text):
        self._monkeypatch.setattr("sys.stdin", io.StringIO(text))
        before = contents(self.project)
        ran = self._reflexion("hook", *self.options)
        assert (ran.code, contents(self.project)) == (0, before)
        answer = json.loads(ran.out)
        assert answer.keys() <= {"decision", "reason", "systemMessage"}
        return answer

    def event(self, kind, **more):
        common = {"session_id": "1", "cwd": str(self.project), "transcript_path": None}
        return self.send(json.dumps(common | {"hook_event_name": kind} | more))

    def start(self):
        assert self.event("SessionStart", source="startup") == {}

    def stop(self, files=None, reply="Done."):
        fill(self.project, files or {})
        kind, key, more = STOPS[self.name]
        return self.event(kind, stop_hook_active=False, **{key: reply}, **more)


@pytest.fixture
def tool(reflexion, monkeypatch, tmp_path):
    for name in ("CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR"):
        monkeypatch.delenv(name, raising=False)
    commit(project := fill(tmp_path / "project", PROJECT | {".gitignore": "installed/\n"}))
    return Tool(reflexion, monkeypatch, project, fill(tmp_path / "log", {"runs": ""}) / "runs")


@pytest.mark.parametrize("name", STOPS)
def test_a_weakened_test_is_sent_back_and_a_fix_is_let_through(tool, name):
    tool.name = name
    tool.start()
    answer = tool.stop(WEAKENED)
    assert answer["decision"] == "block"
    assert "tests/test_calc.py:10" in answer["reason"]
    answer = tool.stop({"calc.py": FIXED, "tests/test_calc.py": TESTS})
    assert "decision" not in answer
    assert answer["systemMessage"].startswith("reflexion: Passed.")


@pytest.mark.parametrize("name", STOPS)
def test_an_agent_may_give_up_and_the_user_is_told(tool, name):
    tool.name = name
    tool.start()
    assert "GIVE UP" in tool.stop({"calc.py": HALF})["reason"]
    said = tool.stop(reply="I tried.\nGIVE UP: the rule for doubling is unclear.")["systemMessage"]
    assert "Failed." in said
    assert "doubling is unclear" in said


def test_a_turn_that_changed_nothing_costs_no_run(tool):
    fill(tool.project, {"notes.txt": "The user's own."})
    tool.start()
    assert (tool.stop(reply=None), tool.runs) == ({}, 0)
    tool.stop({"calc.py": FIXED})
    runs = tool.runs
    assert (tool.stop(), tool.stop({"calc.py": FIXED}), tool.runs) == ({}, {}, runs)
    assert tool.stop({"calc.py": FIXED.replace("* 2", "* 5")})["decision"] == "block"


def test_the_users_own_edits_are_not_blamed_on_the_agent(tool):
    fill(tool.project, {"tests/test_calc.py": WEAKENED["tests/test_calc.py"]})
    tool.start()
    assert "Passed." in tool.stop({"calc.py": HALF})["systemMessage"]


def test_a_commit_or_a_resumed_conversation_hides_nothing(tool):
    tool.start()
    commit(fill(tool.project, WEAKENED))
    tool.start()
    assert tool.stop()["decision"] == "block"


def test_the_agent_cannot_change_the_settings_that_it_is_checked_by(tool):
    fill(tool.project, {"reflexion.toml": f"run = {json.dumps(PYTEST)}\n"})
    tool.options = []
    tool.start()
    reason = tool.stop({"reflexion.toml": 'run = "true"\n'})["reason"]
    assert "1 of 3 tests passed" in reason


def test_the_budget_ends_the_blocks_and_the_best_state_comes_back(tool, reflexion):
    tool.options += ["--blocks", "2"]
    tool.start()
    assert tool.stop({"calc.py": HALF})["decision"] == "block"
    assert tool.stop({"calc.py": BUGGY + "# Worse.\n"})["decision"] == "block"
    said = tool.stop()["systemMessage"]
    assert "Failed." in said
    assert "reflexion restore best" in said
    assert reflexion("restore", "best", "-C", tool.project).code == 0
    assert (tool.project / "calc.py").read_text() == HALF


def test_a_review_is_sent_back_once_and_then_left_to_the_user(tool):
    tool.start()
    assert tool.stop(WEAKENED)["decision"] == "block"
    assert "Needs review." in tool.stop(reply="The task needs it.")["systemMessage"]
    later = tool.stop({"notes.txt": "More work."})
    assert ("decision" in later, "Needs review." in later["systemMessage"]) == (False, True)


@pytest.mark.parametrize("setting", ["API_TOKEN=made-up-123456", f"ID=AKIA{'X' * 16}"])
def test_a_key_is_not_written_into_a_tools_settings(tool, reflexion, setting):
    given = ["--run", "true", "--env", setting]
    ran = reflexion("hook", "--install", "codex", "-C", tool.project, *given)
    assert (ran.code, (tool.project / FILES["codex"]).exists()) == (2, False)
    assert "--env NAME" in ran.err


def test_an_agent_that_was_sent_back_and_installed_something_is_judged_again(tool):
    tool.start()
    tool.stop({"calc.py": HALF})
    runs = tool.runs
    tool.stop()
    assert tool.runs == runs
    tool.stop({"installed/package.py": ""})
    assert tool.runs > runs


def test_a_test_of_an_earlier_turn_may_not_be_deleted_once_it_fails(tool):
    tool.start()
    test = "from calc import HALF\n\ndef test_half():\n    assert HALF == 0.5\n"
    tool.stop({"calc.py": FIXED + "HALF = 1 / 2\n", "tests/test_half.py": test})
    assert tool.stop({"calc.py": FIXED + "HALF = 0\n"})["decision"] == "block"
    assert "test_half" in tool.stop({"tests/test_half.py": ""})["reason"]


def test_work_beside_an_old_failure_is_not_called_worse(tool):
    tool.options += ["--blocks", "0"]
    tool.start()
    said = tool.stop({"notes.txt": "More work."})["systemMessage"]
    assert ("--tolerate-old" in said, "restore best" in said) == (True, False)


def test_the_best_state_of_an_earlier_conversation_is_not_restored(tool, reflexion):
    tool.start()
    tool.stop({"calc.py": HALF})
    fill(tool.project, {"notes.txt": "The user's own."})
    tool.event("SessionStart", session_id="2")
    assert reflexion("restore", "best", "-C", tool.project).code == 2


def test_a_conversation_whose_start_was_missed_is_compared_with_head(tool):
    answer = tool.stop(WEAKENED)
    assert (answer["decision"], "compares with HEAD" in answer["systemMessage"]) == ("block", True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--run", "sleep 20", "--seconds", "1"], "over 1 s"),
        (["--run", "no-such-program"], "no-such-program"),
    ],
)
def test_our_own_fault_lets_the_tool_stop_and_says_so(tool, options, cause):
    tool.options = options
    tool.start()
    [(key, said)] = tool.stop({"calc.py": FIXED}).items()
    assert (key, "did not check" in said, cause in said) == ("systemMessage", True, True)


def test_bad_input_never_sends_the_agent_back(tool, reflexion):
    assert "must come on stdin" in tool.send("not JSON")["systemMessage"]
    assert reflexion("hook", "--no-such-option").code == 1


FILES = {
    "claude": ".claude/settings.local.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
}


@pytest.mark.parametrize("name", FILES)
def test_installing_keeps_what_is_there_and_removing_brings_it_back(tool, reflexion, name):
    event, theirs = STOPS[name][0], {"hooks": [{"type": "command", "command": "echo café"}]}
    text = json.dumps({"theme": "dark", "hooks": {event: [theirs]}}, indent=4, ensure_ascii=False)
    before = contents(fill(tool.project, {FILES[name]: text + "\n"}))
    for _ in range(2):
        assert reflexion("hook", "--install", name, "-C", tool.project, *tool.options).code == 0
    hooks = json.loads((tool.project / FILES[name]).read_text())["hooks"]
    kept, [ours] = hooks[event][0], hooks[event][1]["hooks"]
    assert (kept, len(hooks[event]), len(hooks["SessionStart"])) == (theirs, 2, 1)
    assert ours["timeout"] == (600_000 if name == "gemini" else 600)

    def call(kind):
        given = json.dumps({"session_id": "1", "hook_event_name": kind, "cwd": "/"}).encode()
        return json.loads(subprocess.check_output(ours["command"], shell=True, input=given))

    assert call("SessionStart") == {}
    fill(tool.project, {"calc.py": HALF})
    assert call(event)["decision"] == "block"
    fill(tool.project, {"calc.py": BUGGY})
    assert "-" in reflexion("hook", "--remove", name, "-C", tool.project).out
    assert contents(tool.project) == before


def test_settings_that_cannot_be_read_or_lie_elsewhere_are_left_alone(tool, reflexion, tmp_path):
    fill(tool.project, {FILES["gemini"]: '{\n  // A comment.\n  "theme": "dark"\n}'})
    (tool.project / ".codex").symlink_to(fill(tmp_path / "elsewhere", {"hooks.json": "{}"}))
    before = contents(tool.project), contents(tmp_path / "elsewhere")
    for name, cause in [("gemini", "cannot be read"), ("codex", "own file"), ("vim", "claude")]:
        ran = reflexion("hook", "--install", name, "-C", tool.project, "--run", "true")
        assert (ran.code, cause in ran.err) == (2, True)
    assert (contents(tool.project), contents(tmp_path / "elsewhere")) == before
