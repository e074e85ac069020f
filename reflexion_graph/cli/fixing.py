"""The folder during `reflexion fix`: it ends on the best state, however the run ends."""

import contextlib
import json
import shlex
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from reflexion_graph.cli.recovery import Unfinished
from reflexion_graph.cli.terminal import note
from reflexion_graph.cli.view import View, outcome
from reflexion_graph.dual import run_sync
from reflexion_graph.evaluators.command import Command
from reflexion_graph.types import Draft, Result, Task, Usage, Verdict
from reflexion_graph.workspace import Workspace


class TrackedCommand(Command):
    """A `Command` for one run, which notes the best state as soon as it is known."""

    def __init__(self, command: str, workspace: Workspace, **options: Any) -> None:
        super().__init__(command, workspace, **options)
        self.unfinished = Unfinished(workspace)
        self.best: str | None = None
        self._rank = (False, -1.0)

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        verdict = await super().evaluate(task, draft)
        rank = bool(verdict.passed), verdict.score or 0.0
        if draft.snapshot and self.improves(task, verdict) and rank > self._rank:
            self.best, self._rank = draft.snapshot, rank
            self.unfinished.note(self.start(task), draft.snapshot)
        return verdict


class Fixing:
    """What comes before the first attempt and after the last."""

    def __init__(self, check: TrackedCommand, workspace: Workspace, *, as_json: bool) -> None:
        self._check, self._workspace, self._as_json = check, workspace, as_json
        self._view = View(sys.stderr if as_json else sys.stdout)
        self._task: Task | None = None
        self._lines_before = 0
        self._unsettled = False

    def __enter__(self) -> Self:
        if message := self._check.unfinished.recover():
            note(f"{message}\n")
        self._lines_before = len(self._workspace.history())
        return self

    def __exit__(self, *error: object) -> None:
        self._check.unfinished.close(finished=not self._unsettled)

    def begin(self, task: Task) -> Task:
        """Run the command on the folder as it is, and show how it went."""
        start = self._workspace.snapshot()
        self._check.unfinished.note(start, start)
        with self._view:
            self._task = run_sync(self._check.prepare(task))
        self._view.start(self._check.command, self._check.baseline(self._task))
        return self._task

    def nothing_to_do(self) -> None:
        assert self._task
        self._view.say("There is nothing to fix.")
        if self._as_json:
            result = Result(
                output=None,
                passed=True,
                score=1.0,
                stop_reason="passed",
                best_id=None,
                usage=Usage(),
                attempts=[],
                snapshot=self._check.start(self._task),
            )
            print(json.dumps(result.dump()))

    def settle(self, result: Result) -> Result:
        """The engine restores the best state itself, unless it was interrupted or crashed."""
        assert self._task
        if result.snapshot is not None:
            return result
        best, self._unsettled = self._check.best or self._check.start(self._task), True
        with _not_interrupted():
            run_sync(self._check.restore(self._task, best))
        self._unsettled = False
        return result.replace(snapshot=best)

    def show(self, result: Result) -> None:
        assert self._task and result.snapshot
        workspace, start = self._workspace, self._check.start(self._task)
        workspace.record(result.snapshot, "end")
        kept = next((a for a in result.attempts if a.snapshot == result.snapshot), None)
        if kept is None or result.snapshot == start:
            self._view.say("No attempt did better than the start, so the files are as they were.\n")
        else:
            title = f"Kept attempt {kept.id}, {outcome(kept.verdict)}"
            self._view.changes(title, workspace.diff(start, result.snapshot))
            self._view.say(f"To undo: {self._restore_command(start)}\n")
        for state, paths in self._undone_edits(result).items():
            self._view.say(
                f"Changed outside any attempt, and put back: {', '.join(paths[:10])}. If that was "
                f"you: {self._restore_command(state, *paths[:10])}\n"
            )

    def _undone_edits(self, result: Result) -> dict[str, list[str]]:
        """Edits to existing files that a restore took back, and that no attempt's diff shows."""
        assert self._task and result.snapshot
        workspace, start = self._workspace, self._check.start(self._task)
        states = {start, *(attempt.snapshot for attempt in result.attempts if attempt.snapshot)}
        history = workspace.history()[self._lines_before :]
        replaced = [saved.snapshot for saved in history if saved.label == "replaced"]
        undone, named = {}, set[str]()
        for state in reversed(dict.fromkeys(s for s in replaced if s not in states)):
            changes = [workspace.changed(known, state) for known in states]
            paths = [p for p in changes[0] if all(c.get(p) == "modified" for c in changes)]
            if new := [path for path in paths if path not in named]:
                undone[state] = new
                named.update(new)
        return undone

    def _restore_command(self, state: str, *paths: str) -> str:
        here = self._workspace.path == Path.cwd().resolve()
        elsewhere = [] if here else ["--folder", str(self._workspace.path)]
        return shlex.join(["reflexion", "restore", *elsewhere, state[:12], *paths])


@contextlib.contextmanager
def _not_interrupted() -> Iterator[None]:
    """A second Ctrl-C must not stop a restore half-way."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
