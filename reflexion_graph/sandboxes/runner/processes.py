"""Finds, measures and ends all the descendants of a process. Linux only."""

from __future__ import annotations

import contextlib
import os
import signal

_PAGE = os.sysconf("SC_PAGE_SIZE")


class Descendants:
    """The root, by default this process, must be a subreaper, so that orphans stay below it."""

    def __init__(self, root: int | None = None) -> None:
        self._root = root or os.getpid()
        self._others: set[int] = set()

    def scan(self) -> dict[int, tuple[int, int]]:
        """The thread count and resident bytes of each one, by pid, parents first."""
        pids = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        self._others &= pids
        children: dict[int, list[int]] = {}
        sizes = {}
        for pid in pids - self._others:
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
                sizes[pid] = int(fields[17]), int(fields[21]) * _PAGE
                children.setdefault(int(fields[1]), []).append(pid)
        ours = _below([self._root], children)
        # A process whose parent ended during the scan is in neither group, until the next scan.
        self._others.update(_below([0, *self._others], children))
        return {pid: sizes[pid] for pid in ours}


def end_descendants() -> None:
    """Kill and reap all the descendants of this process."""
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            found = Descendants().scan()
            for pid in found:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            if found:
                os.waitpid(-1, 0)
    except ChildProcessError:
        return


def wait_for(child: int, keep: int = -1) -> int:
    """Close every descriptor but `keep`, reap children until this one ends, and give its code."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if keep > 0:
        os.closerange(0, keep)
    os.closerange(keep + 1, os.sysconf("SC_OPEN_MAX"))
    while True:
        pid, status = os.wait()
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def _below(roots: list[int], children: dict[int, list[int]]) -> list[int]:
    found = [child for root in roots for child in children.pop(root, ())]
    for pid in found:
        found.extend(children.pop(pid, ()))
    return found


def own_share(pid: int, resident: int) -> int:
    """A process's memory, with each shared page divided among its users. This is slow to read."""
    try:
        with open(f"/proc/{pid}/smaps_rollup") as file:
            return sum(int(line.split()[1]) * 1024 for line in file if line.startswith("Pss:"))
    except (FileNotFoundError, ProcessLookupError):
        return 0
    except OSError:
        return resident
