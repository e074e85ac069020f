"""Going on after `reflexion fix` was killed."""

import json
import os
import subprocess

from reflexion_graph._util.gitignore import parents
from reflexion_graph.files.writing import write_atomic
from reflexion_graph.workspace import Workspace


class Unfinished:
    """A note in the store of the run under way, and of the moment when it died if it does.

    That moment tells the run's half-made changes from what the user has done since.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._note, self._death = workspace.store / "unfinished.json", workspace.store / "killed"
        self._watchdog: subprocess.Popen[bytes] | None = None

    def note(self, start: str, best: str) -> None:
        if self._watchdog is None:
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", 'read _; : > "$0"', self._death],  # it reads until we are gone
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        write_atomic(self._note, json.dumps({"start": start, "best": best}))

    def close(self, *, finished: bool = True) -> None:
        if finished:
            self._note.unlink(missing_ok=True)
        if self._watchdog is not None:
            self._watchdog.communicate()
        if finished:
            self._death.unlink(missing_ok=True)

    def recover(self) -> str | None:
        """Go back to a killed run's best state, but for files changed since. Say what was done."""
        if not self._note.exists():
            self.close()
            return None
        workspace, run = self._workspace, json.loads(self._note.read_text())
        died = self._death.stat().st_mtime_ns if self._death.exists() else 0
        changed = workspace.changed(run["best"], workspace.snapshot(run["best"], label="killed"))
        kept = [path for path in changed if self._change_time(path) > died]
        # Restoring a path also replaces all that is below it, as when a file became a folder.
        spared = {above for path in kept for above in (path, *parents(path))}
        workspace.restore(run["best"], changed.keys() - spared if kept else None)
        self.close()
        lines = ["The last run here did not finish. This one goes on from its best state."]
        if kept:
            more = f" and {len(kept) - 10:,} more" if len(kept) > 10 else ""
            lines.append(f"Kept, since you may have changed them: {', '.join(kept[:10])}{more}.")
        return "\n".join([*lines, f"To undo both runs: reflexion restore {run['start'][:12]}"])

    def _change_time(self, path: str) -> int:
        """When a path last changed. For a deleted file, when its folder did."""
        places = (self._workspace.path / name for name in (path, *parents(path), ""))
        return next(filter(os.path.lexists, places)).lstat().st_ctime_ns
