"""What `reflexion fix` does before the first attempt and after the last."""

import contextlib
import shlex
import signal
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from reflexion_graph.cli.recovery import RunMarker
from reflexion_graph.cli.view import RunDisplay, outcome
from reflexion_graph.dual import run_sync
from reflexion_graph.engine.outside import OutsideState
from reflexion_graph.engine.state import result_of
from reflexion_graph.evaluators.command import Command
from reflexion_graph.types import Attempt, Result, Task
from reflexion_graph.workspace import Workspace


class Fixing:
    def __init__(
        self,
        check: Command,
        workspace: Workspace,
        task: Task,
        marker: RunMarker,
        display: RunDisplay,
    ) -> None:
        """Run the command on the folder as it is, and show how that went."""
        self._workspace, self._marker, self._display = workspace, marker, display
        self._earlier_history = len(workspace.history())
        start = workspace.snapshot()
        marker.write(start, start)
        with display.animated():
            self.task = run_sync(check.prepare(task))
        self._files = OutsideState(check, self.task, check.start(self.task))
        verdict = check.baseline(self.task)
        word = "passes" if verdict.passed else "fails"
        display.verdict(f"At the start, `{check.command}` {word}", verdict)

    def nothing_to_do(self) -> None:
        self._display.say("There is nothing to fix.")
        result = result_of({}, "passed").replace(passed=True, score=1.0, snapshot=self._files.found)
        self._display.json(result)

    def mark_best(self, attempts: Sequence[Attempt]) -> None:
        """Record the state that the next run goes on from, should this one be killed."""
        self._marker.write(self._files.found, self._files.best(attempts))

    def restore_best(self, result: Result) -> Result:
        """The engine restores the best state itself, unless it was interrupted or crashed."""
        if result.snapshot is not None:
            return result
        self._marker.keep = True
        with _not_interrupted():
            best = run_sync(self._files.leave_best(result.attempts))
        self._marker.keep = False
        return result.replace(snapshot=best)

    def show(self, result: Result) -> None:
        assert result.snapshot
        workspace, start = self._workspace, self._files.found
        workspace.record(result.snapshot, "end")
        kept = next((a for a in result.attempts if a.snapshot == result.snapshot), None)
        if kept is None or result.snapshot == start:
            self._display.say(
                "No attempt did better than the start, so the files are as they were.\n"
            )
        else:
            title = f"Kept attempt {kept.id}, {outcome(kept.verdict)}"
            self._display.changes(title, workspace.diff(start, result.snapshot))
            self._display.say(f"To undo: {self._restore_command(start)}\n")
        for state, paths in self._undone_edits(result).items():
            self._display.say(
                f"Changed outside any attempt, and put back: {', '.join(paths[:10])}. If that was "
                f"you: {self._restore_command(state, *paths[:10])}\n"
            )

    def _undone_edits(self, result: Result) -> dict[str, list[str]]:
        """Find edits to existing files that a restore took back, and that no attempt made."""
        workspace, start = self._workspace, self._files.found
        states = {start, *(attempt.snapshot for attempt in result.attempts if attempt.snapshot)}
        history = workspace.history()[self._earlier_history :]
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
