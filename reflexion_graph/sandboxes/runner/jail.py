"""Confines one command, in the process that is about to become its shell. Linux only."""

from __future__ import annotations

import os
import signal
from typing import Any

from . import confine, folders, kernel, namespaces
from .namespaces import Mount
from .protocol import MB
from .toolchains import Toolchains

_ROOT_KEEPS = kernel.CAP_CHOWN | kernel.CAP_DAC_OVERRIDE | kernel.CAP_FOWNER
"""So that root can work in a folder that another user owns."""


class NamespaceJail:
    """The command sees its folder, the toolchains, and private home and temporary folders."""

    isolation = confine.WITH_NAMESPACES
    temporary = "/tmp"

    def __init__(self, job: dict[str, Any], tools: Toolchains, scratch: str) -> None:
        self._folder, self._memory = job["folder"], int(job["memory_mb"] * MB)
        writable = [job["folder"], *job["writable"]]
        home = tools.home
        if home in ("/", "/tmp") or any(folders.inside(home, path) for path in writable):
            home = "/sandbox-home"
        self.env = {**tools.confined_env(), "HOME": home}
        self._mounts = [
            Mount("/tmp", "write", f"{scratch}/tmp"),
            Mount("/var/tmp", "memory"),
            Mount("/dev/shm", "memory"),
            Mount(home, "write", f"{scratch}/home"),
            Mount(f"{home}/.cache", "write", job["cache"]),
            *(Mount(path, "write") for path in writable),
            *(Mount(path, "locked") for path in job["locked"]),
            *(Mount(path, "overlay") for path in tools.stores.values()),
            *(Mount(path, "read") for path in (*tools.readable(), *job["readable"])),
        ]
        usual = {**tools.installed, **tools.stores}
        moved = {name: path for name, path in usual.items() if path != f"{home}/{name}"}
        folders.link_all(f"{scratch}/home", moved)

    def enter(self) -> None:
        """Return in a confined grandchild. The processes in between pass on its exit code."""
        version = confine.landlock_version()
        kernel.prctl(kernel.SET_PDEATHSIG, signal.SIGKILL)
        namespaces.enter(pids=True)
        _continue_in_child()
        kernel.prctl(kernel.SET_PDEATHSIG, signal.SIGKILL)
        namespaces.replace_root(self._mounts, memory=self._memory, own_proc=True)
        os.chdir(self._folder)
        kernel.drop_capabilities(_ROOT_KEEPS)
        _continue_in_child()  # when process 1 ends, the kernel kills all the others
        os.setsid()
        writable = [mount.path for mount in self._mounts if mount.kind not in ("read", "locked")]
        rules = kernel.ruleset(version, ["/"], [*writable, "/dev"])
        kernel.call("landlock_restrict_self", rules, 0)
        kernel.install(confine.command_filter(version, private=True))


def _continue_in_child() -> None:
    child = os.fork()
    if not child:
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.closerange(0, os.sysconf("SC_OPEN_MAX"))
    while True:
        pid, status = os.wait()
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            os._exit(code if code >= 0 else 128 - code)
