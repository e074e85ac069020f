"""Finds, measures and ends all the descendants of this process. Linux only."""

from __future__ import annotations

import contextlib
import os
import signal

_PAGE = os.sysconf("SC_PAGE_SIZE")


class Descendants:
    """This process must be a subreaper, so that orphans stay among its descendants."""

    def __init__(self) -> None:
        self._others: set[int] = set()

    def scan(self) -> dict[int, tuple[int, int]]:
        """The thread count and resident bytes of each one, by pid."""
        pids = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        self._others &= pids
        parents, sizes = {}, {}
        for pid in pids - self._others:
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
                parents[pid], sizes[pid] = (
                    int(fields[1]),
                    (int(fields[17]), int(fields[21]) * _PAGE),
                )
        children: dict[int, list[int]] = {}
        for pid, parent in parents.items():
            children.setdefault(parent, []).append(pid)
        ours = _below([os.getpid()], children)
        # A process whose parent ended during the scan is in neither group, until the next scan.
        self._others.update(_below([0, *self._others], children))
        return {pid: sizes[pid] for pid in ours}

    def end(self) -> None:
        """Kill and reap them all."""
        with contextlib.suppress(ChildProcessError):
            while True:
                if os.waitpid(-1, os.WNOHANG)[0]:
                    continue
                found = self.scan()
                for pid in found:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                if found:
                    os.waitpid(-1, 0)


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
