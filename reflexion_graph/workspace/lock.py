"""One run at a time in a folder."""

import os
import weakref
from contextlib import suppress
from pathlib import Path

from reflexion_graph.errors import InputError

with suppress(ImportError):  # Windows lacks it, and there `Workspace` refuses to start.
    import fcntl


class FolderLock:
    """An exclusive lock on a folder, and a shared one on each folder above it.

    So runs in a parent and a child exclude each other, and runs in siblings do not. The folders
    themselves are locked: no file can go stale, and the system frees a dead process's locks.
    """

    def __init__(self, path: Path) -> None:
        held: list[int] = []
        self.release = weakref.finalize(self, _release, held, os.getpid())
        try:
            for folder in (*reversed(path.parents), path):
                try:
                    held.append(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
                except PermissionError:
                    continue  # no run of ours can work in a folder that we cannot list
                kind = fcntl.LOCK_EX if folder == path else fcntl.LOCK_SH
                fcntl.flock(held[-1], kind | fcntl.LOCK_NB)
        except BaseException as error:
            self.release()
            if isinstance(error, BlockingIOError):
                raise busy(folder) from None
            raise


def busy(path: Path) -> InputError:
    return InputError(
        f"Another run is already working in {path}. Wait for it to end, or use a copy."
    )


def _release(descriptors: list[int], pid: int) -> None:
    for descriptor in descriptors:
        if os.getpid() == pid:  # a forked child shares the lock, and must not end or prolong it
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
