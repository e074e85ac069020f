"""Linux namespaces: a private network, and a file tree that holds only the paths it is given."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import resource
import struct
from collections.abc import Sequence
from typing import NamedTuple

from .folders import inside
from .kernel import call

_MOUNTS, _IPC, _USERS, _PIDS, _NETWORK = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
_READ_ONLY, _NO_SETUID, _NO_DEVICES = 1, 2, 4
_BIND, _RECURSIVE, _PRIVATE = 1 << 12, 1 << 14, 1 << 18
_AT_CWD, _AT_RECURSIVE, _DETACH = -100, 0x8000, 2
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_HOST, _VIEW = "/host", "/view"

_FIRST_REUSED_PID = 300

DATA_DEVICES = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"]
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
    """`read`, `write`, or one of these:

    - `locked`: read-only even within a writable folder.
    - `memory`: an empty folder.
    - `overlay`: writable, with the changes going to `layer`.
    - `store`: an overlay whose changes stay in memory, or read-only where there can be none.
    """
    source: str | None = None
    """The host's folder to show at `path`, if it is another."""
    layer: str | None = None


def enter(*, offline: bool = True) -> None:
    """Move this process to new namespaces. Its next child is process 1 of a new PID namespace."""
    flags = _MOUNTS | _IPC | _PIDS | _NETWORK * offline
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
    if offline:
        handle = call("socket", 2, 2, 0)
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        os.close(handle)


def limit_processes(most: int) -> bool:
    """In process 1: have the kernel refuse more descendants than `most`, and say whether it can."""
    version = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if os.getpid() == 1 and version >= (6, 14):  # before that, pid_max is the whole machine's
        values = {"ns_last_pid": _FIRST_REUSED_PID, "pid_max": _FIRST_REUSED_PID + max(most, 2)}
        with contextlib.suppress(OSError):
            for name, value in values.items():
                with open(f"/proc/sys/kernel/{name}", "w") as file:
                    file.write(str(value))
            return True
    if os.getuid() == 0 or version < (5, 14):  # root is exempt, and older kernels count per user
        return False
    ceiling = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    limit = most + 2 if ceiling == resource.RLIM_INFINITY else min(most + 2, ceiling)
    resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit))
    return True


def holds_mounts(folder: str) -> bool:
    """Whether another file system is mounted somewhere within the folder."""
    escaped = re.sub(r"[ \t\n\\]", lambda found: f"\\{ord(found[0]):03o}", os.path.realpath(folder))
    with open("/proc/self/mounts", errors="surrogateescape") as mounts:
        return any(line.split(" ")[1].startswith(escaped + "/") for line in mounts)


def replace_root(mounts: Sequence[Mount], *, memory: int, seal: bool = False) -> None:
    """In process 1: hide every file but those of `mounts`.

    Each folder of the kind "memory" may hold `memory` bytes. With `seal`, its subfolders that only
    lead to other mounts are read-only. Then it is cleaned by deleting the new names at its top.
    """
    links = dict(_DEVICE_LINKS)
    devices = [Mount(path, "read") for path in (*DATA_DEVICES, "/dev/tty")]
    planned = _plan([*mounts, *devices], links)
    sealed = _holders(planned, links) if seal else []
    planned = sorted([*planned, *sealed], key=lambda mount: mount.path.split("/"))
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
    _mount("proc", _VIEW + "/proc", "proc", _READ_ONLY | _NO_SETUID | _NO_DEVICES)
    for path in ("", *(mount.path for mount in sealed)):
        _make_read_only(_VIEW + path, recursive=False)
    os.chdir(_VIEW)
    call("pivot_root", b".", b".")
    call("umount2", b".", _DETACH)
    os.chdir("/")


def _plan(mounts: Sequence[Mount], links: dict[str, str]) -> list[Mount]:
    """Sort the mounts by real path, and drop those that are missing or already visible."""
    real = [
        mount._replace(path=_resolve(mount.path, links))
        for mount in mounts
        if _is_private(mount) or os.path.exists(mount.path)
    ]
    private = {mount.path for mount in real if _is_private(mount)}
    for mount in [m for m in real if m.kind == "read" and m.path in private]:
        real.remove(mount)  # show what it holds, and keep the private folder
        inner = [f"{mount.path}/{name}" for name in os.listdir(mount.path)]
        real += [Mount(p, "read") for p in inner if p not in private and not os.path.islink(p)]
    planned: list[Mount] = []
    parents: list[Mount] = []
    for mount in sorted(real, key=lambda mount: (mount.path.split("/"), mount.kind == "read")):
        while parents and not inside(mount.path, parents[-1].path):
            parents.pop()
        if parents and not _is_private(parents[-1]):
            is_writable = parents[-1].kind in ("write", "overlay")
            if mount.kind == "read" or (mount.kind == "store" and is_writable):
                continue
        source, layer = (path and os.path.realpath(path) for path in (mount.source, mount.layer))
        planned.append(mount._replace(source=source, layer=layer))
        parents.append(mount)
    return planned


def _is_private(mount: Mount) -> bool:
    return bool(mount.source) or mount.kind == "memory"


def _holders(planned: list[Mount], links: dict[str, str]) -> list[Mount]:
    """A `memory` mount for each subfolder of a `memory` mount that leads to another mount."""
    paths = {*(mount.path for mount in planned), *links}
    holders = {
        f"{mount.path}/{path[len(mount.path) + 1 :].partition('/')[0]}"
        for mount in planned
        if mount.kind == "memory"
        for path in paths
        if path.startswith(mount.path + "/")
    }
    return [Mount(path, "memory") for path in holders - paths]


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
    if mount.layer:
        _overlay(source, target, _HOST + mount.layer)
        return
    if mount.kind == "store":
        with contextlib.suppress(OSError):
            _overlay(source, target, layer)
            return
    _mount(source, target, flags=_BIND | _RECURSIVE)
    if mount.kind != "write":
        _make_read_only(target)


def _overlay(source: str, target: str, layer: str) -> None:
    os.makedirs(f"{layer}/upper")
    os.mkdir(f"{layer}/work")
    os.chmod(f"{layer}/upper", os.stat(source).st_mode & 0o7777)
    lower, layer = (re.sub(r"[,:\\]", r"\\\g<0>", path) for path in (source, layer))
    # Without `volatile`, unmounting would wait for the whole disk to be flushed.
    options = f"lowerdir={lower},upperdir={layer}/upper,workdir={layer}/work,volatile"
    try:  # `redirect_dir` lets the lower layer's folders be renamed, but only root may use it
        _mount("overlay", target, "overlay", _NO_SETUID, f"{options},redirect_dir=on")
    except OSError:
        _mount("overlay", target, "overlay", _NO_SETUID, f"{options},userxattr")


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    try:
        call("mount", *map(os.fsencode, (source, target, kind)), flags, os.fsencode(options))
    except OSError as error:
        raise OSError(error.errno, f"cannot mount {target}: {error.strerror}") from None


def _make_read_only(path: str, *, recursive: bool = True) -> None:
    change = struct.pack("4Q", _READ_ONLY | _NO_SETUID, 0, 0, 0)
    call("mount_setattr", _AT_CWD, os.fsencode(path), _AT_RECURSIVE * recursive, change, 32)
