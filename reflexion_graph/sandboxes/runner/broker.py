"""Answers the system calls that a seccomp filter hands to the supervisor. Linux only.

Landlock does not cover modes, owners and times. So without namespaces, the supervisor changes them
on the caller's behalf, once it has seen that the file is one of the caller's own.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import re
import struct
from collections.abc import Sequence
from typing import Callable

from . import kernel
from .folders import inside

FILE_CALLS = "chmod fchmod fchmodat chown fchown lchown fchownat utimensat"
SIGNAL_CALLS = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"
_NAMES = {kernel.NUMBERS[name]: name for name in f"{FILE_CALLS} {SIGNAL_CALLS}".split()}
_RECEIVE, _RESPOND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_AT_CWD, _AT_NO_FOLLOW, _PATH_MAX = -100, 0x100, 4096


def answer(
    listener: int,
    writable: Sequence[str],
    *,
    may_spawn: Callable[[int], bool] = lambda pid: False,
    may_signal: Callable[[int], bool] = lambda target: False,
) -> None:
    """Answer one call. If it is not about a file or a signal, it asks to start a process."""
    request = bytearray(80)
    with contextlib.suppress(FileNotFoundError):  # the process that asked has died
        fcntl.ioctl(listener, _RECEIVE, request)
        ticket, pid, number, *arguments = struct.unpack("QI4xi12x6Q", request)
        name, error, flags = _NAMES.get(number), 0, 0
        if name is None:
            error, flags = (0, _CONTINUE) if may_spawn(pid) else (errno.EAGAIN, 0)
        elif name in SIGNAL_CALLS.split():
            error, flags = (0, _CONTINUE) if may_signal(_int(arguments[0])) else (errno.EPERM, 0)
        else:
            try:
                _change(name, pid, arguments, writable)
            except OSError as failure:
                error = failure.errno or errno.EPERM
            except OverflowError:
                error = errno.EFAULT
        fcntl.ioctl(listener, _RESPOND, struct.pack("QqiI", ticket, 0, -error, flags))


def _change(name: str, pid: int, arguments: list[int], writable: Sequence[str]) -> None:
    no_follow = {"lchown": _AT_NO_FOLLOW, "fchownat": arguments[4], "utimensat": arguments[3]}
    if name in ("chmod", "chown", "lchown"):  # put them in the order of the `at` calls
        arguments = [_AT_CWD, *arguments]
    elif name in ("fchmod", "fchown"):
        arguments = [arguments[0], 0, *arguments[1:]]
    start, address, value = _int(arguments[0]), arguments[1], arguments[2]
    path = f"/proc/{pid}/cwd" if start == _AT_CWD else f"/proc/{pid}/fd/{start}"
    flags = os.O_PATH
    if address:
        given = os.fsdecode(_read(pid, address, _PATH_MAX).partition(b"\0")[0])
        if not given:
            raise FileNotFoundError(errno.ENOENT, "empty path")
        path = os.path.join(path, re.sub("^/proc/self/", f"/proc/{pid}/", given))
        if no_follow.get(name, 0) & _AT_NO_FOLLOW:
            flags |= os.O_NOFOLLOW
    handle = os.open(path, flags)  # the caller could repoint the path, but not this descriptor
    try:
        pinned = f"/proc/self/fd/{handle}"
        if not any(inside(os.readlink(pinned), os.path.realpath(each)) for each in writable):
            raise PermissionError(errno.EPERM, "not its own file")
        if name == "utimensat":
            times = _read(pid, value, 32).ljust(32, b"\xff") if value else None
            kernel.call("utimensat", _AT_CWD, pinned.encode(), times, 0)
        elif "chown" in name:
            os.chown(pinned, _int(value), _int(arguments[3]))
        else:
            os.chmod(pinned, value & 0o7777)
    finally:
        os.close(handle)


def _read(pid: int, address: int, size: int) -> bytes:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)


def _int(register: int) -> int:
    return ctypes.c_int(register).value
