"""What the runner asks of Linux: system calls, processes, Landlock rules and seccomp programs."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import signal
import struct
import sys
from collections.abc import Iterable

# Each system call's number on x86-64 and on ARM64. A call that does not exist has -1.
_TABLE = """
socket 41 198  socketpair 53 199  connect 42 203  bind 49 200  clone 56 220  fork 57 -1
vfork 58 -1  setsid 112 157  setpgid 109 154  chmod 90 -1  fchmod 91 52  fchmodat 268 53
chown 92 -1  fchown 93 55  lchown 94 -1  fchownat 260 54  utime 132 -1  utimes 235 -1
futimesat 261 -1  utimensat 280 88  setxattr 188 5  lsetxattr 189 6  fsetxattr 190 7
removexattr 197 14  lremovexattr 198 15  fremovexattr 199 16  getxattr 191 8  lgetxattr 192 9
truncate 76 45  fallocate 285 47  ptrace 101 117  process_vm_readv 310 270
process_vm_writev 311 271  kcmp 312 272  keyctl 250 219  add_key 248 217  request_key 249 218
bpf 321 280  perf_event_open 298 241  userfaultfd 323 282  unshare 272 97  setns 308 268
shmget 29 194  shmat 30 196  shmctl 31 195  semget 64 190  semop 65 193  semctl 66 191
semtimedop 220 192  msgget 68 186  msgsnd 69 189  msgrcv 70 188  msgctl 71 187  mq_open 240 180
mq_unlink 241 181  prlimit64 302 261  setpriority 141 140  sched_setparam 142 118
sched_setscheduler 144 119  sched_setaffinity 203 122  sched_setattr 314 274  ioprio_set 251 30
migrate_pages 256 238  move_pages 279 239  inotify_add_watch 254 27  fanotify_init 300 262
open_by_handle_at 304 265  syslog 103 116  memfd_create 319 279  ioctl 16 29  open 2 -1
openat 257 56  kill 62 129  tkill 200 130  tgkill 234 131  rt_sigqueueinfo 129 138
rt_tgsigqueueinfo 297 240  fcntl 72 25  seccomp 317 277  capset 126 91  capget 125 90
mount 165 40  umount2 166 39  pivot_root 155 41  pidfd_open 434 434  mount_setattr 442 442
landlock_create_ruleset 444 444  landlock_add_rule 445 445  landlock_restrict_self 446 446
"""
_MACHINES = {"x86_64": (1, 0xC000003E), "aarch64": (2, 0xC00000B7)}
_COLUMN, _ARCHITECTURE = _MACHINES.get(os.uname().machine, (1, 0))
NUMBERS = dict(zip(_TABLE.split()[::3], map(int, _TABLE.split()[_COLUMN::3])))

_PAGE = os.sysconf("SC_PAGE_SIZE")
SET_PDEATHSIG, SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVS = 1, 36, 38
CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, CAP_FOWNER = 1, 2, 4, 8

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long
libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


def call(name: str, *arguments: object) -> int:
    values = (ctypes.c_long(a) if isinstance(a, int) else a for a in (NUMBERS[name], *arguments))
    result: int = libc.syscall(*values)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def prctl(option: int, value: int) -> None:
    if libc.prctl(option, value, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl failed")


# Processes


def die_with_parent() -> None:
    prctl(SET_PDEATHSIG, signal.SIGKILL)


def open_process(pid: int) -> int:
    """A descriptor that becomes readable when the process ends."""
    return os.pidfd_open(pid) if hasattr(os, "pidfd_open") else call("pidfd_open", pid, 0)


def drop_capabilities(root_keeps: int) -> None:
    """Drop every capability permanently, except that root keeps those in `root_keeps`."""
    header, held = struct.pack("Ii", 0x20080522, 0), ctypes.create_string_buffer(24)
    call("capget", header, held)
    kept = struct.unpack("6I", held.raw)[1] & root_keeps if os.geteuid() == 0 else 0
    call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))
    prctl(SET_NO_NEW_PRIVS, 1)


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


# Landlock

_EXECUTE, _WRITE, _READ, _LIST, _TRUNCATE, _IOCTL = 1, 2, 4, 8, 1 << 14, 1 << 15
_MAKE_DEVICE = 1 << 6 | 1 << 11
_OF_FILES = _EXECUTE | _WRITE | _READ | _TRUNCATE | _IOCTL


def landlock_version() -> int:
    """The kernel's version of Landlock. Raises `OSError` if nothing can be confined here."""
    if _ARCHITECTURE and sys.maxsize >= 2**32:
        with contextlib.suppress(OSError):
            if version := call("landlock_create_ruleset", None, 0, 1):
                return version
    raise OSError("Landlock is not available")


def ruleset(version: int, readable: Iterable[str], writable: Iterable[str]) -> int:
    """Make Landlock rules that allow only these paths, and no signal to a process outside."""
    rights = (1 << {1: 13, 2: 14, 3: 15, 4: 15}.get(version, 16)) - 1
    scopes = 3 * (version >= 6)
    rules = call("landlock_create_ruleset", struct.pack("QQQ", rights, 0, scopes), 24, 0)
    for paths, allowed in ((readable, _EXECUTE | _READ | _LIST), (writable, ~_MAKE_DEVICE)):
        for path in paths:
            try:
                parent = os.open(path, os.O_PATH)
            except OSError:
                continue
            granted = allowed & (rights if os.path.isdir(path) else rights & _OF_FILES)
            call("landlock_add_rule", rules, 1, struct.pack("=Qi", granted, parent), 0)
            os.close(parent)
    return rules


# Seccomp

ALLOW, NOTIFY, ERRNO = 0x7FFF0000, 0x7FC00000, 0x50000
DENY, ABSENT = ERRNO | errno.EPERM, ERRNO | errno.ENOSYS
NEW_LISTENER = 8
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
# From 424 on, all architectures share numbers. Those calls, io_uring and clone3 among them, fail
# with ENOSYS, except these: pidfd_send_signal, pidfd_open, close_range, faccessat2, epoll_pwait2
# and Landlock's own.
_FIRST_RECENT, _RECENT_ALLOWED = 424, (434, 436, 439, 441, 444, 445, 446)
_PIDFD_SEND_SIGNAL = 424


def _op(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value)


def answer(action: int) -> bytes:
    return _op(_RETURN, action)


def if_argument(
    index: int, values: tuple[int, ...], then: int, otherwise: bytes, mask: int = 0xFFFFFFFF
) -> bytes:
    tests = b"".join(_op(_IF_EQUAL, value, 0, 1) + answer(then) for value in values)
    return _op(_LOAD, 16 + 8 * index) + _op(_AND, mask) + tests + otherwise


def on(names: str, body: bytes) -> bytes:
    """Apply `body`, which must end in an answer, to each of the named calls."""
    numbers = [NUMBERS[name] for name in names.split() if NUMBERS[name] >= 0]
    return b"".join(_op(_IF_EQUAL, number, 0, len(body) // 8) + body for number in numbers)


def program(rules: Iterable[bytes], *, scoped_signals: bool) -> bytes:
    """A filter in which the first rule for a call decides, and other old calls are allowed."""
    allow, absent = answer(ALLOW), answer(ABSENT)
    recent = (*_RECENT_ALLOWED, _PIDFD_SEND_SIGNAL) if scoped_signals else _RECENT_ALLOWED
    start = [
        _op(_LOAD, 4) + _op(_IF_EQUAL, _ARCHITECTURE, 1, 0) + absent,
        _op(_LOAD, 0),
        *(_op(_IF_EQUAL, number, 0, 1) + allow for number in recent),
        _op(_IF_AT_LEAST, _FIRST_RECENT, 0, 1) + absent,
    ]
    return b"".join((*start, *rules, allow))


def install(instructions: bytes, flags: int = 0) -> int:
    code = ctypes.create_string_buffer(instructions)
    header = struct.pack("HP", len(instructions) // 8, ctypes.addressof(code))
    return call("seccomp", 1, flags, header)
