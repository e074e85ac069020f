"""What confined code may do: the paths that it can reach, and the system calls that it can make.

Landlock limits the files. Seccomp refuses the calls that Landlock does not cover. Where the kernel
gives us namespaces, fewer calls need refusing: the network and the processes are private, and the
host's files are hidden or read-only. The code here calls that `private`.

Landlock does not cover modes, owners and times. So without namespaces, the supervisor changes them.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import re
import site
import struct
import sys
import sysconfig
from typing import Any, Callable

from . import folders, kernel, namespaces, toolchains
from .kernel import ALLOW, DENY, ERRNO, NOTIFY, answer, if_argument, on
from .namespaces import Mount
from .protocol import MB

ISOLATION = "landlock+seccomp"
ROOT_KEEPS = kernel.CAP_CHOWN | kernel.CAP_DAC_OVERRIDE | kernel.CAP_FOWNER
"""The capabilities that root keeps, to use the files that it can reach as it normally would."""
_SHARED_TEMPORARY = ("/tmp", "/dev/shm")

_NEVER = """
keyctl add_key request_key bpf perf_event_open userfaultfd unshare setns fanotify_init
open_by_handle_at syslog
"""
_SYSTEM_V = """
shmget shmat shmctl semget semop semctl semtimedop msgget msgsnd msgrcv msgctl mq_open mq_unlink
"""
_SET_ATTRIBUTES = "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"
_ONLY_PRIVATE = """
socket connect bind utime utimes futimesat ptrace process_vm_readv process_vm_writev kcmp ioprio_set
migrate_pages move_pages
"""
_ONLY_ON_ITSELF = "prlimit64 sched_setparam sched_setscheduler sched_setaffinity sched_setattr"
# TCGETS, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX, FIOCLEX
_IOCTLS = (0x5401, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)
_FICLONE = 0x40049409
_CLONE_THREAD, _CLONE_PARENT, _CLONE_NAMESPACES = 0x10000, 0x8000, 0x7E020000
_F_SETOWN, _F_SETOWN_EX, _F_SETLEASE = 8, 15, 1024
# Unix, IPv4, IPv6 and netlink. Some others, such as vsock, reach out of a network namespace.
_FAMILIES = (1, 2, 10, 16)
_STREAM, _SEQUENCED = 1, 5
_OWN_PROCESS_RULES = [
    on(_ONLY_ON_ITSELF, if_argument(0, (0,), ALLOW, answer(DENY))),
    on("setpriority", if_argument(0, (1, 2), DENY, if_argument(1, (0,), ALLOW, answer(DENY)))),
]

_FILE_CALLS = "chmod fchmod fchmodat chown fchown lchown fchownat utimensat"
_SIGNAL_CALLS = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"
_NAMES = {kernel.NUMBERS[name]: name for name in f"{_FILE_CALLS} {_SIGNAL_CALLS}".split()}
_RECEIVE, _RESPOND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_AT_CWD, _AT_NO_FOLLOW, _PATH_MAX = -100, 0x100, 4096


class Confinement:
    """The confinement of programs. A fork server builds it once, so each fork has little to do.

    With `private`, the server must be process 1 of new namespaces.
    """

    def __init__(self, settings: dict[str, Any], *, private: bool) -> None:
        self._version, self._private = kernel.landlock_version(), private
        folder, limits = settings["folder"], settings["limits"]
        readable = [*toolchains.system_paths(), *_python_paths(), *settings.get("readable", ())]
        self._temporary: dict[str, set[str]] = {}
        counted = False
        if private:
            counted = namespaces.limit_processes(limits["processes"])
            self._hide_the_host(folder, readable, int(limits["file_mb"] * MB))
            rules = kernel.ruleset(self._version, ["/"], [folder, "/tmp", "/dev"])
        else:
            readable += ["/proc/cpuinfo", *namespaces.DATA_DEVICES]
            rules = kernel.ruleset(self._version, readable, [folder, os.devnull])
            _use_unnamed_semaphores()
        restrict = kernel.NUMBERS["landlock_restrict_self"]
        self._restrict = tuple(map(ctypes.c_long, (restrict, rules, 0)))
        kernel.prctl(kernel.SET_CHILD_SUBREAPER, 1)
        kernel.drop_capabilities(ROOT_KEEPS)
        self.listener: int | None = None
        """The seccomp listener, on which the supervisor answers the calls that it must see."""
        if not counted:
            self.listener = listen(self._server_filter(ask=True))
        if self.listener is None:
            kernel.install(self._server_filter(ask=False))
        self._counted = counted or self.listener is not None
        self._needs_filter = bool(self._program_filter())

    def _hide_the_host(self, folder: str, readable: list[str], size: int) -> None:
        mounts = [Mount(path, "memory") for path in _SHARED_TEMPORARY]
        mounts += [Mount(folder, "write"), *(Mount(path, "read") for path in readable)]
        namespaces.replace_root(mounts, memory=size, seal=True)
        os.chdir(folder)
        self._temporary = {path: set(os.listdir(path)) for path in _SHARED_TEMPORARY}

    def enter(self) -> None:
        """Confine this process. It cannot be undone."""
        if not self._private:
            kernel.die_with_parent()
        if kernel.libc.syscall(*self._restrict):
            raise OSError(ctypes.get_errno(), "Landlock refused")
        if self._needs_filter:
            kernel.install(self._program_filter())

    def tidy(self) -> None:
        """Delete what the last program left in the temporary folders."""
        for path, kept in self._temporary.items():
            os.chmod(path, 0o1777)
            for name in os.listdir(path):
                if name not in kept:
                    folders.delete(f"{path}/{name}")

    def _server_filter(self, *, ask: bool) -> bytes:
        """The filter that a fork server installs once, and that all its forks inherit.

        With `ask`, each new process or thread waits for the supervisor's approval.
        """
        deny, spawn = answer(DENY), NOTIFY if ask else ALLOW
        rules = [
            on("clone", if_argument(0, (0,), spawn, deny, _CLONE_PARENT | _CLONE_NAMESPACES)),
            on("fork vfork", answer(spawn)),
            # These would pass the limits on memory and files, or outlast the program.
            on(f"memfd_create {_SYSTEM_V}", deny),
            on(f"fallocate {_SET_ATTRIBUTES}", answer(ERRNO | errno.EOPNOTSUPP)),
            *_OWN_PROCESS_RULES,
        ]
        if not self._private:
            # A program stays in the server's process group, which the supervisor can always kill.
            rules += [on("setsid setpgid", answer(ERRNO)), on("inotify_add_watch", deny)]
        return _filter(rules, self._version, private=self._private, ask=ask)

    def _program_filter(self) -> bytes:
        """The filter that each program adds if the kernel lacks a feature. It is usually empty."""
        deny, rules = answer(DENY), []
        if self._version < 6 and not self._private:  # older Landlock does not restrict signals
            rules.append(on(_SIGNAL_CALLS, if_argument(0, (os.getpid(),), ALLOW, deny)))
        if not self._counted:  # refuse new processes, and let the memory limit bound the threads
            rules.append(on("clone", if_argument(0, (_CLONE_THREAD,), ALLOW, deny, _CLONE_THREAD)))
            rules.append(on("fork vfork", deny))
        return kernel.program(rules, scoped_signals=True) if rules else b""


def listen(instructions: bytes) -> int | None:
    """Install a filter and return its listener, unless a container's runtime holds the only one."""
    try:
        return kernel.install(instructions, kernel.NEW_LISTENER)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
    return None


def command_filter(landlock: int, *, private: bool) -> bytes:
    """The seccomp filter for a command. Without `private`, it needs a listener."""
    rules = [on("clone", if_argument(0, (0,), ALLOW, answer(DENY), _CLONE_NAMESPACES))]
    if not private:
        rules += _OWN_PROCESS_RULES
        if landlock < 6:  # older Landlock does not restrict signals
            rules.append(on(_SIGNAL_CALLS, answer(NOTIFY)))
    return _filter(rules, landlock, private=private, ask=True)


def _filter(first: list[bytes], landlock: int, *, private: bool, ask: bool) -> bytes:
    """Build a filter from the rules in `first`, and then those for both programs and commands."""
    allow, deny = answer(ALLOW), answer(DENY)
    rules = [*first, on(_NEVER, deny)]
    if private:
        no_family = answer(ERRNO | errno.EAFNOSUPPORT)
        rules.append(on("socket", if_argument(0, _FAMILIES, ALLOW, no_family)))
        return kernel.program(rules, scoped_signals=True)
    # Python 3.14's `Path.copy` tries to clone a file first, and gives up at ENOTTY.
    no_ioctl = if_argument(1, (_FICLONE,), ERRNO | errno.EOPNOTSUPP, answer(ERRNO | errno.ENOTTY))
    rules += [
        on("ioctl", if_argument(1, _IOCTLS, ALLOW, no_ioctl)),
        on("fcntl", if_argument(1, (_F_SETOWN, _F_SETOWN_EX, _F_SETLEASE), DENY, allow)),
        # A datagram pair could send to any socket by its path.
        on("socketpair", if_argument(1, (_STREAM, _SEQUENCED), ALLOW, deny, mask=0xF)),
        on(f"{_ONLY_PRIVATE} {_SYSTEM_V}", deny),
        on(f"{_SET_ATTRIBUTES} getxattr lgetxattr", answer(ERRNO | errno.EOPNOTSUPP)),
        on(_FILE_CALLS, answer(NOTIFY if ask else DENY)),
    ]
    if landlock < 3:  # older Landlock does not restrict truncation
        mask = os.O_TRUNC | os.O_ACCMODE
        for name, index in (("open", 1), ("openat", 2)):
            rules.append(on(name, if_argument(index, (os.O_TRUNC, mask), DENY, allow, mask)))
        rules.append(on("truncate", deny))
    return kernel.program(rules, scoped_signals=landlock >= 6)


def decide(
    listener: int,
    writable: list[str],
    *,
    may_spawn: Callable[[int], bool] = lambda pid: False,
    may_signal: Callable[[int], bool] = lambda target: False,
) -> None:
    """Answer one call that a filter hands over: about a file, a signal or a new process."""
    request = bytearray(80)
    with contextlib.suppress(FileNotFoundError):  # the process that asked has died
        fcntl.ioctl(listener, _RECEIVE, request)
        ticket, pid, number, *arguments = struct.unpack("QI4xi12x6Q", request)
        name, error, flags = _NAMES.get(number), 0, 0
        if name is None:
            error, flags = (0, _CONTINUE) if may_spawn(pid) else (errno.EAGAIN, 0)
        elif name in _SIGNAL_CALLS.split():
            error, flags = (0, _CONTINUE) if may_signal(_int(arguments[0])) else (errno.EPERM, 0)
        else:
            try:
                _change(name, pid, arguments, writable)
            except OSError as failure:
                error = failure.errno or errno.EPERM
            except OverflowError:
                error = errno.EFAULT
        fcntl.ioctl(listener, _RESPOND, struct.pack("QqiI", ticket, 0, -error, flags))


def _change(name: str, pid: int, arguments: list[int], writable: list[str]) -> None:
    """Change a mode, an owner or a time on the caller's behalf, if the file is one of its own."""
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
        if not any(folders.inside(os.readlink(pinned), os.path.realpath(p)) for p in writable):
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


def _python_paths() -> list[str]:
    """What Python must read. `sys.path` is too much: an editable install puts a project there."""
    prefixes = {sys.prefix, sys.base_prefix, sys.base_exec_prefix}
    return [
        sys.executable,
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        os.path.join(sys.prefix, "pyvenv.cfg"),
        *(f"{prefix}/{name}" for prefix in prefixes for name in ("bin", "lib", "share/zoneinfo")),
    ]


def _use_unnamed_semaphores() -> None:
    """Give `multiprocessing` locks that need no `/dev/shm`, which other processes use too.

    They lie in shared memory, which a fork inherits. CPython has no public way to supply them.
    """
    import mmap

    try:
        import _multiprocessing  # type: ignore[import-not-found]
    except ImportError:
        return
    named: Any = _multiprocessing.SemLock
    pages = []

    class SemLock:
        SEM_VALUE_MAX = named.SEM_VALUE_MAX

        def __new__(cls, kind: int, value: int, most: int, *_: object) -> Any:
            pages.append(mmap.mmap(-1, mmap.PAGESIZE))
            address = ctypes.addressof(ctypes.c_char.from_buffer(pages[-1]))
            kernel.libc.sem_init(ctypes.c_void_p(address), 1, value)
            return named._rebuild(address, kind, most, None)

    vars(_multiprocessing)["SemLock"] = SemLock
