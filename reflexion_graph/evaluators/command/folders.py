"""Putting files where a command runs, and clearing away what it leaves there."""

import contextlib
import glob
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reflexion_graph.workspace import Workspace

_KEPT_BYTES = 1 << 20


@contextlib.contextmanager
def temporary_folder(files: Mapping[str, bytes]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="reflexion_", ignore_cleanup_errors=True) as name:
        for path, data in files.items():
            file = Path(name, path)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
            if data.startswith(b"#!"):
                file.chmod(0o755)
        yield Path(name).resolve()


def outdate_bytecode(folder: Path, names: Iterable[str]) -> None:
    """Python trusts a `.pyc` if its source has the same size and was saved in the same second."""
    for path in (folder / name for name in names if name.endswith(".py")):
        for cached in (path.parent / "__pycache__").glob(f"{glob.escape(path.stem)}.*.pyc"):
            with contextlib.suppress(OSError):
                saved, compiled = path.lstat().st_mtime, cached.stat().st_mtime
                if int(saved) <= compiled <= saved:
                    os.utime(path, (saved + 1, saved + 1), follow_symlinks=False)


class Cleanup:
    """Made just before a command runs in a workspace, and called after it."""

    def __init__(self, workspace: "Workspace", snapshot: str) -> None:
        self._workspace, self._snapshot = workspace, snapshot
        self._ignored = workspace.ignored()
        self._began = time.time() - 2  # a file system's clock may be that coarse

    def __call__(self) -> dict[str, str]:
        """Bring the snapshot back, and return what differed from it."""
        workspace = self._workspace
        left = workspace.snapshot(self._snapshot, label="")
        for name in workspace.ignored() - self._ignored:
            with contextlib.suppress(OSError):
                self._remove(name)
        if left == self._snapshot:
            return {}
        workspace.restore(self._snapshot)
        return workspace.changed(self._snapshot, left)

    def _remove(self, name: str) -> None:
        """No snapshot holds an ignored file. A small one may be the user's, so it is kept aside."""
        path = self._workspace.path / name
        status = path.lstat()
        if status.st_ctime < self._began or path.name == ".git":
            return
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.is_file() and not path.is_symlink() and status.st_size <= _KEPT_BYTES:
            kept = self._workspace.store / "removed" / name
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, kept)
        else:
            path.unlink()
