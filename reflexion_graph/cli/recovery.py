"""Recover a folder after `reflexion fix` was killed."""

import json
import os
import subprocess
from typing import Self

from reflexion_graph._util.gitignore import parents
from reflexion_graph._util.text import listed
from reflexion_graph.cli.terminal import note
from reflexion_graph.files.writing import write_atomic
from reflexion_graph.workspace import Workspace


class RunMarker:
    """A file in the workspace's store that exists while a run is under way.

    If the run is killed, a watchdog process records when. That time tells the run's half-made
    changes from those that the user has made since.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._file, self._death = workspace.store / "unfinished.json", workspace.store / "killed"
        self.keep = False
        """Whether the marker outlives the run, so that the next run recovers the folder."""

    def __enter__(self) -> Self:
        if self._file.exists():
            self._recover()
        self.clear()
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", 'read _; : > "$0"', self._death],  # `read` ends when we exit
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        return self

    def __exit__(self, *error: object) -> None:
        self._watchdog.communicate()
        if not self.keep:
            self.clear()

    def write(self, start: str, best: str) -> None:
        write_atomic(self._file, json.dumps({"start": start, "best": best}))

    def clear(self) -> None:
        self._file.unlink(missing_ok=True)
        self._death.unlink(missing_ok=True)

    def _recover(self) -> None:
        """Restore a killed run's best state, except for the files that have changed since."""
        workspace, run = self.workspace, json.loads(self._file.read_text())
        died = self._death.stat().st_mtime_ns if self._death.exists() else 0
        changed = workspace.changed(run["best"], workspace.snapshot(run["best"], label="killed"))
        kept = [path for path in changed if self._change_time(path) > died]
        # Restoring a path also replaces all that is below it, as when a file became a folder.
        spared = {above for path in kept for above in (path, *parents(path))}
        workspace.restore(run["best"], changed.keys() - spared if kept else None)
        note("The last run here did not finish. This one goes on from its best state.")
        if kept:
            note(f"Kept, since you may have changed them: {listed(kept, 10)}.")
        note(f"To undo both runs: reflexion restore {run['start'][:12]}\n")

    def _change_time(self, path: str) -> int:
        """Find when a path last changed. A deleted file takes the time of its folder."""
        places = (self.workspace.path / name for name in (path, *parents(path), ""))
        return next(filter(os.path.lexists, places)).lstat().st_ctime_ns
