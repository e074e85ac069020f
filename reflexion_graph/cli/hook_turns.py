"""What the hook remembers of a tool's conversation, and what it decides at each stop."""

import hashlib
import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reflexion_graph._util.git import ask_git
from reflexion_graph._util.text import paragraphs, reason_to_give_up, shorten
from reflexion_graph.errors import InputError
from reflexion_graph.files.writing import write_atomic
from reflexion_graph.workspace import Workspace

if TYPE_CHECKING:
    from reflexion_graph.types import Verdict

_STOPS = ("Stop", "AfterAgent")
_LONGEST = 4_000


class Conversation:
    """Its memory is a JSON file in the workspace's store, out of the agent's folder.

    `start`, `began` and `settings` are from the conversation's beginning. `state`, `verdict`,
    `judged` and `seen` are from the last stop, and `best` is from the best one. `blocks` counts the
    stops that were refused in a row, and `told` has the problems that the user was last told of.
    `passed` names the tests that have passed at any stop.
    """

    def __init__(self, root: Path, event: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        self._workspace, self._event, self._options = Workspace(root), event, options
        name = hashlib.sha256(ascii(event["session_id"]).encode()).hexdigest()[:32]
        self._file = self._workspace.store / "gate" / f"conversation-{name}.json"
        self._known = json.loads(self._file.read_text()) if self._file.exists() else {}

    def answer(self) -> dict[str, str]:
        """The decision. Its keys are those that all the tools take."""
        kind, known, workspace = self._event["hook_event_name"], self._known, self._workspace
        if kind not in _STOPS and (known or kind != "SessionStart"):
            return {}
        seen = _glance(workspace.path)
        if seen and seen == known.get("seen") and not known.get("blocks"):
            return {}
        remark = "" if known else self._begin(late=kind in _STOPS)
        self._workspace = Workspace(workspace.path, known["settings"].get("protect"))
        with self._workspace.reserved():
            answer = self._stop() if kind in _STOPS else {}
        self._save(seen=seen)
        if remark:
            answer["systemMessage"] = paragraphs(answer.get("systemMessage", ""), remark)
        return answer

    def _begin(self, *, late: bool) -> str:
        from reflexion_graph.cli.settings import Settings

        workspace, began = self._workspace, time.time_ns()
        if workspace.path in (Path.home().resolve(), Path("/")):
            raise InputError(f"{workspace.path} is not a project.")
        settings = Settings.of(workspace.path, self._options, trust=self._options["trust_settings"])
        start = workspace.snapshot(label="", remember=True)
        start = workspace.at_commit(start, "HEAD") if late else start
        workspace.record(start, "start")
        # A variable's value may be a key, so those of the command line are not kept.
        kept = settings.replace(env=[]) if self._options["env"] else settings
        self._save(start=start, state=start, began=began, settings=kept.compact())
        late_start = "reflexion did not see this conversation begin, so it compares with HEAD."
        return late_start if late else ""

    def _stop(self) -> dict[str, str]:
        known, workspace = self._known, self._workspace
        state = workspace.snapshot(known["start"], label="", remember=True)
        if state == known["state"] and not known.get("blocks"):
            return {}

        from reflexion_graph.cli.check import account
        from reflexion_graph.evaluators.command.edits import ignored_edits
        from reflexion_graph.prompts import render
        from reflexion_graph.types import Verdict

        blocks = known.get("blocks", 0)
        # An agent that was sent back may have installed a package, which no snapshot holds.
        if state != known["state"] or ignored_edits(workspace, known["judged"], []):
            workspace.record(state, "attempt")
            killed = known.get("checking") == state
            self._save(blocks=0, seen="", checking=state)
            if killed:
                self._save(state=state)
                raise InputError("The tool ended the last check. Raise its time-out for the hook.")
            self._remember(state, self._judge(state))
        verdict = Verdict.load(known["verdict"])
        reasons: Any = verdict.data.get("review", [])
        problems = [check.name for check in verdict.checks if not check.passed]
        problems += [f"{found['path']} {found['reason']}" for found in reasons]
        problems = [] if verdict.passed else problems or [verdict.feedback]
        reply = self._event.get("last_assistant_message") or self._event.get("prompt_response")
        gave_up = reason_to_give_up(reply or "", offer := render("edit_give_up"))
        # As in a run, what needs review is sent back once. So is nothing that the user knows of.
        asked = verdict.passed is None and known.get("asked")
        is_news = not set(problems) <= set(known.get("told", []))
        if is_news and not (gave_up or asked) and blocks < self._options["blocks"]:
            self._save(blocks=blocks + 1, asked=known.get("asked") or verdict.passed is None)
            request = render("gate_request") if reasons else ""
            reason = paragraphs(shorten(verdict.feedback, _LONGEST), request, offer)
            return {"decision": "block", "reason": reason}

        self._save(blocks=0, asked=False, told=problems)
        why = f"The agent gave up: {shorten(gave_up, 500)}" if gave_up else ""
        better = known.get("best", {"state": state})["state"] != state
        back = "An earlier state did better. To go back to it: reflexion restore best" * better
        said = paragraphs(f"reflexion: {shorten(account(verdict), _LONGEST)}", why, back)
        return {"systemMessage": said}

    def _judge(self, state: str) -> "Verdict":
        from reflexion_graph import dual
        from reflexion_graph.cli.factories import open_sandbox
        from reflexion_graph.cli.settings import Settings

        known, options = self._known, self._options
        settings = Settings.load(
            known["settings"] | ({"env": options["env"]} if options["env"] else {})
        )
        try:
            with open_sandbox(options["sandbox"], ask=False) as place:
                command = settings.command(self._workspace, sandbox=place)
                gate = command.gate(options["tolerate_old"], options["require_test"])
                work = gate.since(known["start"], state, known["began"])
                return dual.run_sync(dual.within(options["seconds"], work, same_thread=True))
        except dual.OutOfTime:
            raise InputError(f"It took over {options['seconds']:g} s. Raise --seconds.") from None
        finally:
            self._save(checking=None)

    def _remember(self, state: str, verdict: "Verdict") -> None:
        from reflexion_graph.evaluators.command.gate import no_worse, with_lost_tests

        known = self._known
        suspects = [check["name"] for check in known.get("verdict", {}).get("checks", [])]
        passed = set(known.get("passed", []))
        verdict = with_lost_tests(verdict, passed.intersection(suspects))
        passed |= {check.name for check in verdict.checks if check.passed}
        rank = [verdict.passed is True, no_worse(verdict), verdict.score or 0]
        best = known.get("best", {"state": known["start"], "rank": [False, False, 1]})
        if rank >= best["rank"]:
            best = {"state": state, "rank": rank}
        self._workspace.record(best["state"], "best")
        failures = [check for check in verdict.checks if not check.passed]
        kept = verdict.replace(checks=failures).compact()
        self._save(state=state, verdict=kept, judged=time.time_ns(), best=best, passed=[*passed])

    def _save(self, **changes: Any) -> None:
        self._known |= changes
        write_atomic(self._file, json.dumps(self._known))


def _glance(root: Path) -> str:
    """A digest that changes when a file does, taken in git's time. Empty if git cannot tell."""
    words = ("status", "--porcelain", "-z", "--branch", "--no-renames", "--untracked-files=all")
    lines = ask_git(root, *words).split("\0")[1:] if (root / ".git").exists() else []
    files = [root / line[3:] for line in lines if line]
    if not lines or any(file.is_dir() for file in files):
        return ""
    times = [file.lstat().st_ctime_ns for file in files if os.path.lexists(file)]
    found = (ask_git(root, "rev-parse", "HEAD"), lines, times)
    return hashlib.sha256(ascii(found).encode()).hexdigest()
