"""The ways to start a command, from the strongest confinement to none."""

from __future__ import annotations

import contextlib
import itertools
import os
import select
import socket
import sys
from typing import Any

from . import folders, git_guard
from .protocol import MB, CannotConfine
from .toolchains import Toolchains
from .watch import in_thread

if sys.platform == "linux":
    from . import confine, kernel, namespaces
    from .namespaces import Mount

_LOOPBACK = {"127.0.0.1": socket.AF_INET, "::1": socket.AF_INET6}


class Jail:
    """The base of the other jails. By itself it confines nothing."""

    isolation = "unconfined"
    discards = False

    def __init__(self, job: dict[str, Any], tools: Toolchains, scratch: str) -> None:
        self._job = job
        self.temporary = os.path.join(scratch, "tmp")
        """The temporary folder, by the name that the command knows it by."""
        self.written: str = job["folder"]
        """Where the supervisor finds the files that the command writes in its folder."""
        self.env = {**tools.env, "TEMP": self.temporary, "TMP": self.temporary}

    def guard(self) -> contextlib.AbstractContextManager[object]:
        """Wraps the whole run, until the last process has ended."""
        return git_guard.settings_restored(self._job["folder"])

    def enter(self) -> None:
        """Called in the new process, before it becomes the shell."""

    def serve(self) -> None:
        """Called on a thread of the supervisor, once the command has started."""


class NamespaceJail(Jail):
    """The command sees its folder, the toolchains, and private home and temporary folders."""

    isolation = "namespaces+landlock+seccomp"

    def __init__(self, job: dict[str, Any], tools: Toolchains, scratch: str) -> None:
        super().__init__(job, tools, scratch)
        home = tools.home
        if home in ("/", "/tmp") or any(folders.inside(home, p) for p in _writable(job)):
            home = "/sandbox-home"
        self.temporary = "/tmp"
        installs = job["installs"]
        self.env = tools.set_up_home(f"{scratch}/home", job["cache"], seen_as=home, online=installs)
        self._ports = set() if installs else set(job["ports"])
        self._ours, self._theirs = socket.socketpair()
        layer = f"{scratch}/layer" if self.discards else None
        # uv and Vite write to the installed packages of a whole repository, from any subfolder.
        shared = [p for p in job["readable"] if p.endswith(("/.venv", "/node_modules"))]
        self._mounts = [
            Mount("/tmp", "write", f"{scratch}/tmp"),
            Mount("/var/tmp", "memory"),
            Mount("/dev/shm", "memory"),
            Mount(home, "write", f"{scratch}/home"),
            Mount(f"{home}/.cache", "write", job["cache"]),
            Mount(job["folder"], "overlay" if layer else "write", layer=layer),
            *(Mount(path, "write") for path in job["writable"]),
            *(Mount(path, "locked") for path in git_guard.git_paths(job["folder"])),
            *(Mount(path, "write" if installs else "store") for path in tools.stores.values()),
            *(Mount(path, "store") for path in shared if not installs),
            *(Mount(path, "read") for path in ["/etc/resolv.conf"] if installs),
            *(Mount(path, "read") for path in (*tools.readable(), *job["readable"])),
        ]

    def guard(self) -> contextlib.AbstractContextManager[object]:
        return git_guard.not_replaced(self._job["folder"])

    def enter(self) -> None:
        """Return in a confined grandchild. The processes in between pass on its exit code."""
        version = kernel.landlock_version()
        kernel.die_with_parent()
        namespaces.enter(offline=not self._job["installs"])
        for port, (address, family) in itertools.product(self._ports, _LOOPBACK.items()):
            with contextlib.suppress(OSError):  # the kernel may have no IPv6
                listener = socket.create_server((address, port), family=family)
                socket.send_fds(self._theirs, [b"."], [listener.detach()])
        _continue_in_child()
        kernel.die_with_parent()
        # The supervisor reports the limit. This only holds a fork bomb until its next check.
        namespaces.limit_processes(2 * self._job["processes"] + 100)
        namespaces.replace_root(self._mounts, memory=int(self._job["memory_mb"] * MB))
        os.chdir(self._job["folder"])
        kernel.drop_capabilities(confine.ROOT_KEEPS)
        _continue_in_child()  # when process 1 ends, the kernel kills all the others
        os.setsid()
        writable = [mount.path for mount in self._mounts if mount.kind not in ("read", "locked")]
        rules = kernel.ruleset(version, ["/"], [*writable, "/dev"])
        kernel.call("landlock_restrict_self", rules, 0)
        kernel.install(confine.command_filter(version, private=True))

    def serve(self) -> None:
        """Relay each port that `enter` listens on to the same port of the host's loopback."""
        while descriptors := socket.recv_fds(self._ours, 1, 1)[1]:
            in_thread(_accept, socket.socket(fileno=descriptors[0]))


class OverlayJail(NamespaceJail):
    """Like its base, but what the command changes in its folder goes to a scratch layer."""

    discards = True

    def __init__(self, job: dict[str, Any], tools: Toolchains, scratch: str) -> None:
        if namespaces.holds_mounts(job["folder"]):
            raise CannotConfine("an overlay would hide the mounts within the folder")
        super().__init__(job, tools, scratch)
        self.written = f"{scratch}/layer/upper"
        self.env["REFLEXION_DISCARDS"] = "1"

    def guard(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()


class LandlockJail(Jail):
    """For a kernel or a container that allows no namespaces. The command has no sockets."""

    isolation = "landlock+seccomp"

    def __init__(self, job: dict[str, Any], tools: Toolchains, scratch: str) -> None:
        super().__init__(job, tools, scratch)
        home = f"{scratch}/home"
        os.symlink(job["cache"], f"{home}/.cache")
        tools.stores.pop(".cache/uv", None)  # uv cannot work with a cache that is read-only
        self.env = tools.set_up_home(home, job["cache"], seen_as=home)
        if tools.has("java"):  # it ignores HOME and TMPDIR
            self.env["JAVA_TOOL_OPTIONS"] = (
                f"-Duser.home='{home}' -Djava.io.tmpdir='{self.temporary}' -XX:-UsePerfData"
            )
        self._writable = [*_writable(job), job["cache"], home, self.temporary]
        self._readable = [*tools.readable(), *tools.stores.values(), *job["readable"]]
        self._ours, self._theirs = socket.socketpair()

    def enter(self) -> None:
        version = kernel.landlock_version()
        kernel.die_with_parent()
        kernel.drop_capabilities(confine.ROOT_KEEPS)
        writable = [*self._writable, *namespaces.DATA_DEVICES]
        rules = kernel.ruleset(version, [*self._readable, "/proc"], writable)
        kernel.call("landlock_restrict_self", rules, 0)
        listener = confine.listen(confine.command_filter(version, private=False))
        if listener is None:
            raise OSError("there are no namespaces, and the container holds the seccomp listener")
        socket.send_fds(self._theirs, [b"listener"], [listener])

    def serve(self) -> None:
        listener = socket.recv_fds(self._ours, 16, 1)[1][0]
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        while waiting.poll()[0][1] & select.POLLIN:
            confine.decide(listener, self._writable, may_signal=_is_ours)


def jails(job: dict[str, Any]) -> list[type[Jail]]:
    """The jails that the job allows, in the order in which to try them."""
    private: list[type[Jail]] = [OverlayJail, NamespaceJail] if job["discard"] else [NamespaceJail]
    if job.get("remote"):  # the machine confines, and `LandlockJail` would take away its sockets
        return [*private, Jail] if sys.platform == "linux" else [Jail]
    kinds = [*private, LandlockJail] if sys.platform == "linux" and not job["portable"] else []
    return [*kinds, Jail] if job["allow_unconfined"] else kinds


def _writable(job: dict[str, Any]) -> list[str]:
    return [os.path.realpath(path) for path in (job["folder"], *job["writable"])]


def _is_ours(target: int) -> bool:
    """Whether a signal's target, a process or minus a group, is part of the command."""
    return target == 0 or abs(target) in kernel.Descendants().scan()


def _continue_in_child() -> None:
    if child := os.fork():
        os._exit(kernel.wait_for(child))


def _accept(listener: socket.socket) -> None:
    while True:
        in_thread(_relay, listener.accept()[0])


def _relay(inner: socket.socket) -> None:
    port = inner.getsockname()[1]
    with inner:
        for address in _LOOPBACK:
            with contextlib.suppress(OSError), socket.create_connection((address, port)) as outer:
                replies = in_thread(_copy, outer, inner)
                _copy(inner, outer)
                replies.join()
                return


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)
