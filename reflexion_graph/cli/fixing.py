"""What `reflexion fix` does before the first attempt and after the last."""

import shlex
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reflexion_graph._util.git import ask_git
from reflexion_graph._util.text import listed
from reflexion_graph.cli.recovery import RunMarker
from reflexion_graph.cli.view import RunDisplay, outcome
from reflexion_graph.dual import run_sync, uninterrupted
from reflexion_graph.engine.outside import OutsideState
from reflexion_graph.engine.state import result_of
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.command import Command
from reflexion_graph.types import REVIEW, Attempt, Json, Result, Task, Verdict
from reflexion_graph.workspace.diff import CACHES

_MOST_NAMED = 10


class Fixing:
    def __init__(self, check: Command, task: Task, marker: RunMarker, display: RunDisplay) -> None:
        """Run the command on the folder as it is, and show how that went."""
        self._marker, self._display = marker, display
        self._workspace = workspace = marker.workspace
        self._earlier_history = len(workspace.history())
        start = workspace.snapshot()
        marker.write(start, start)
        try:
            with display.animated(), warnings.catch_warnings(action="ignore"):  # hints come below
                self.task = run_sync(check.prepare(task))
        except InputError:
            workspace.withdraw_start(self._earlier_history)
            raise
        self._head = self._git_head()
        self._files = OutsideState(check, self.task, check.start(self.task))
        verdict = check.baseline(self.task)
        word = "passes" if verdict.passed else "fails"
        display.verdict(f"At the start, `{check.command}` {word}", verdict)
        for hint in _listed(verdict, "hints"):
            display.say(f"{hint}\n")

    def nothing_to_do(self) -> None:
        self._workspace.withdraw_start(self._earlier_history)
        self._display.say("There is nothing to fix.")
        result = result_of({}, "passed").replace(passed=True, score=1.0, snapshot=self._files.found)
        self._display.json(result)

    def mark_best(self, attempts: Sequence[Attempt]) -> None:
        """Record the state that the next run goes on from, should this one be killed."""
        self._marker.write(self._files.found, self._files.best(attempts))

    def restore_best(self, result: Result) -> Result:
        """A run that was cut short names no state, and a second Ctrl-C may have hit its restore."""
        if result.snapshot is not None:
            return result
        self._marker.keep = True
        best = run_sync(uninterrupted(self._files.leave_best(result.attempts)))
        self._marker.keep = False
        return result.replace(snapshot=best)

    def whole_change(self, result: Result) -> str:
        return self._workspace.diff(self._files.found, str(result.snapshot))

    def review(self, result: Result) -> list[Json]:
        """The reasons why a person must look at the work that was kept."""
        kept = self._kept(result)
        return _listed(kept.verdict, "review") if kept and kept.verdict.status == REVIEW else []

    def show(self, result: Result) -> None:
        assert result.snapshot
        workspace, start, say = self._workspace, self._files.found, self._display.say
        workspace.record(result.snapshot, "end")
        ignored = sorted({p for a in result.attempts for p in _listed(a.verdict, "ignored")})
        if (kept := self._kept(result)) is None or result.snapshot == start:
            files = "saved files" if ignored else "files"
            say(f"No attempt did better than the start, so the {files} are as they were.\n")
        else:
            title = f"Kept attempt {kept.id}, {outcome(kept.verdict)}"
            self._display.changes(title, self.whole_change(result))
            say(f"To undo: {self._restore_command(start)}\n")
        self._name_what_was_put_back(result)
        if ignored:
            names = listed(ignored, _MOST_NAMED)
            say(f"Changed for good, since no restore holds an ignored file: {names}.\n")
        if (head := self._git_head()) != self._head:
            say(f"Git's HEAD moved from {self._head} to {head}. No restore undoes a commit.\n")
        for attempt in (a for a in result.attempts if a.gave_up is not None):
            say(f"Attempt {attempt.id} gave up: {attempt.gave_up}\n")
        if reasons := self.review(result):
            say("The command passes, but review how:")
            for each in reasons:
                place = ":".join(str(each[key]) for key in ("path", "line") if each.get(key))
                say(f"  {place}: {each['reason']}" if place else f"  {each['reason']}")
            say("")

    def _kept(self, result: Result) -> Attempt | None:
        equal = [a for a in (result.best, *result.attempts) if a and a.snapshot == result.snapshot]
        return equal[0] if equal else None

    def _name_what_was_put_back(self, result: Result) -> None:
        """Name each version of a file that the run met and did not keep, whoever wrote it."""
        workspace, by_id = self._workspace, {attempt.id: attempt for attempt in result.attempts}
        known = [self._files.found, str(result.snapshot)]
        ancestor = self._kept(result) if result.snapshot != self._files.found else None
        while ancestor and (ancestor := by_id.get(ancestor.parent or "")):
            known.append(str(ancestor.snapshot))  # the work that was kept builds on it
        attempts = {a.snapshot: a for a in reversed(result.attempts) if a.snapshot}
        history = workspace.history()[self._earlier_history :]
        replaced = [saved.snapshot for saved in history if saved.label == "replaced"]
        for state in dict.fromkeys([*reversed(attempts), *replaced]):
            new = set.intersection(*(set(workspace.changed(other, state)) for other in known))
            known.append(state)
            if not (paths := sorted(path for path in new if path not in CACHES)):
                continue
            names = listed(paths, _MOST_NAMED)
            if attempt := attempts.get(state):
                what = f"Attempt {attempt.id}, {outcome(attempt.verdict)}, was put back: {names}"
            else:
                what = f"Changed outside any finished attempt, and put back: {names}"
            chosen = [] if attempt or len(paths) > _MOST_NAMED else paths
            self._display.say(f"{what}. To get it back: {self._restore_command(state, *chosen)}\n")

    def _git_head(self) -> str:
        return ask_git(self._workspace.path, "rev-parse", "--verify", "HEAD")[:12] or "nothing"

    def _restore_command(self, state: str, *paths: str) -> str:
        here = self._workspace.path == Path.cwd().resolve()
        elsewhere = [] if here else ["--folder", str(self._workspace.path)]
        return shlex.join(["reflexion", "restore", *elsewhere, state[:12], *paths])


def _listed(verdict: Verdict, key: str) -> list[Any]:
    return found if isinstance(found := verdict.data.get(key), list) else []
