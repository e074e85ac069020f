"""Linux namespaces: a private network, and a file tree that holds only the paths it is given."""

from __future__ import annotations

import contextlib
import fcntl
import os
import struct
from collections.abc import Sequence
from typing import NamedTuple

from .folders import inside
from .kernel import call

_MOUNTS, _IPC, _USERS, _PIDS, _NETWORK = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
_READ_ONLY, _NO_SETUID, _NO_DEVICES, _BIND, _RECURSIVE, _PRIVATE = (
    1,
    2,
    4,
    1 << 12,
    1 << 14,
    1 << 18,
)
_AT_CWD, _AT_RECURSIVE, _DETACH = -100, 0x8000, 2
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_HOST, _VIEW = "/host", "/view"

DEVICES = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"]
_DEVICE_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
}


class Mount(NamedTuple):
    """One path of the new file tree."""

    path: str
    kind: str
    """`read` or `write`; `locked`, which is read-only even within a writable folder; `overlay`,
    whose changes are thrown away; or `memory`, an empty folder."""
    source: str | None = None
    """The host's folder to show at `path`, if it is another."""


def enter(*, pids: bool) -> None:
    """Move this process to new namespaces. With `pids`, its next child is process 1 of another."""
    flags = _MOUNTS | _IPC | _NETWORK | _PIDS * pids
    user, group = os.geteuid(), os.getegid()
    try:
        call("unshare", flags)  # root would lose its access to others' files in a user namespace
    except PermissionError:
        call("unshare", flags | _USERS)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _mount("none", "/", flags=_RECURSIVE | _PRIVATE)
    handle = call("socket", 2, 2, 0)
    fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    os.close(handle)


def replace_root(mounts: Sequence[Mount], *, memory: int, own_proc: bool) -> None:
    """Hide every file but those of `mounts`. Each `memory` folder may hold that many bytes.

    With `own_proc`, this process is in a new process namespace, and `/proc` shows only that.
    """
    links = dict(_DEVICE_LINKS)
    planned = _plan([*mounts, *(Mount(path, "read") for path in DEVICES)], links)
    _mount("tmpfs", "/dev", "tmpfs")  # any folder would do: the next step takes the mount off it
    os.mkdir("/dev" + _HOST)
    call("pivot_root", b"/dev", os.fsencode("/dev" + _HOST))
    os.chdir("/")
    os.mkdir(_VIEW)
    _mount("tmpfs", _VIEW, "tmpfs", _NO_SETUID | _NO_DEVICES, "mode=755")
    for number, mount in enumerate(planned):
        _attach(mount, f"/layer{number}", memory)
    for path, target in links.items():
        if not os.path.lexists(_VIEW + path):
            os.makedirs(os.path.dirname(_VIEW + path), exist_ok=True)
            os.symlink(target, _VIEW + path)
    os.makedirs(_VIEW + "/dev/pts", exist_ok=True)
    _mount("devpts", _VIEW + "/dev/pts", "devpts", _NO_SETUID, "newinstance,ptmxmode=0666")
    os.makedirs(_VIEW + "/proc", exist_ok=True)
    if own_proc:
        _mount("proc", _VIEW + "/proc", "proc", _NO_SETUID | _NO_DEVICES)
    else:
        _mount(_HOST + "/proc", _VIEW + "/proc", flags=_BIND | _RECURSIVE)
    _make_read_only(_VIEW + "/proc")
    _make_read_only(_VIEW, recursive=False)
    os.chdir(_VIEW)
    call("pivot_root", b".", b".")
    call("umount2", b".", _DETACH)
    os.chdir("/")


def seal(path: str) -> None:
    """Make a `memory` folder read-only, but not the mounts within it."""
    _make_read_only(path, recursive=False)


def _plan(mounts: Sequence[Mount], links: dict[str, str]) -> list[Mount]:
    """The mounts by real path, parents first, less those that are missing or already covered."""
    real = []
    for mount in mounts:
        if mount.source or mount.kind == "memory":
            source = mount.source and os.path.realpath(mount.source)
            real.append(Mount(_resolve(mount.path, links), mount.kind, source))
        elif os.path.exists(mount.path):
            real.append(Mount(_resolve(mount.path, links), mount.kind))
    planned: list[Mount] = []
    parents: list[Mount] = []
    for mount in sorted(real, key=lambda mount: (mount.path.split("/"), mount.kind == "read")):
        while parents and not inside(mount.path, parents[-1].path):
            parents.pop()
        shown = parents and not parents[-1].source and parents[-1].kind != "memory"
        if shown and (mount.kind == "read" or (mount.kind, parents[-1].kind) == _NEEDLESS):
            continue
        if parents and mount.kind == "read" and mount.path == parents[-1].path:
            continue
        planned.append(mount)
        parents.append(mount)
    return planned


_NEEDLESS = ("overlay", "write")


def _resolve(path: str, links: dict[str, str]) -> str:
    """The real path. Each symlink on the way is added to `links`, to be made again."""
    real, parts, hops = "/", path.split("/"), 0
    while parts:
        step = os.path.normpath(os.path.join(real, parts.pop(0)))
        if os.path.islink(step) and (hops := hops + 1) < 40:
            target = links[step] = os.readlink(step)
            real, parts = "/" if target.startswith("/") else real, target.split("/") + parts
        else:
            real = step
    return real


def _attach(mount: Mount, layer: str, memory: int) -> None:
    source, target = _HOST + (mount.source or mount.path), _VIEW + mount.path
    if mount.kind == "memory" or os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
    elif not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.close(os.open(target, os.O_CREAT))
    if mount.kind == "memory":
        options = f"size={max(memory, 1)},nr_inodes={memory // 4096 + 1000}"
        _mount("tmpfs", target, "tmpfs", _NO_SETUID | _NO_DEVICES, options)
        return
    if mount.kind == "overlay" and not set(source) & set(",:\\"):
        with contextlib.suppress(OSError):  # without overlays, the folder is read-only
            os.makedirs(f"{layer}/upper")
            os.mkdir(f"{layer}/work")
            options = f"lowerdir={source},upperdir={layer}/upper,workdir={layer}/work,userxattr"
            _mount("overlay", target, "overlay", _NO_SETUID | _NO_DEVICES, options)
            return
    _mount(source, target, flags=_BIND | _RECURSIVE)
    if mount.kind != "write":
        _make_read_only(target)


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    try:
        call("mount", *map(os.fsencode, (source, target, kind)), flags, os.fsencode(options))
    except OSError as error:
        raise OSError(error.errno, f"cannot mount {target}: {error.strerror}") from None


def _make_read_only(path: str, *, recursive: bool = True) -> None:
    change = struct.pack("4Q", _READ_ONLY | _NO_SETUID, 0, 0, 0)
    call("mount_setattr", _AT_CWD, os.fsencode(path), _AT_RECURSIVE * recursive, change, 32)
