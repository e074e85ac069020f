"""Confinement on Linux, through ctypes alone.

Landlock limits which files a program can reach. Seccomp filters refuse the system calls that
Landlock does not cover.
"""

from __future__ import annotations

import ctypes
import errno
import os
import site
import struct
import sys
import sysconfig

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _PIDFD_OPEN = 444, 445, 446, 434
_SET_PDEATHSIG, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 1, 36, 38
_EXECUTE, _WRITE, _READ, _LIST, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_MAKE_DEVICE = 1 << 6 | 1 << 11
_CAP_DAC_READ_SEARCH = 1 << 2
_NEW_LISTENER, _SIGKILL = 8, 9

_SYSTEM = """
/lib /lib64 /usr/lib /usr/lib64 /usr/local/lib /nix/store /etc/ld.so.cache /etc/localtime
/etc/mime.types /usr/share/zoneinfo /dev/urandom /dev/random /dev/zero /proc/cpuinfo
/sys/devices/system/cpu
"""

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long
_libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]

# Numbers on x86-64 and on ARM64, where -1 is a call that does not exist.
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
rt_tgsigqueueinfo 297 240  fcntl 72 25  seccomp 317 277  capset 126 91
"""
MACHINES = {"x86_64": (1, 0xC000003E), "aarch64": (2, 0xC00000B7)}

_REFUSED = """
socket connect bind chown fchown lchown fchownat setxattr lsetxattr fsetxattr removexattr
lremovexattr fremovexattr getxattr lgetxattr fallocate ptrace process_vm_readv process_vm_writev
kcmp keyctl add_key request_key bpf perf_event_open userfaultfd unshare setns shmget shmat shmctl
semget semop semctl semtimedop msgget msgsnd msgrcv msgctl mq_open mq_unlink setpriority
sched_setparam sched_setscheduler sched_setaffinity sched_setattr ioprio_set migrate_pages
move_pages inotify_add_watch fanotify_init open_by_handle_at syslog memfd_create seccomp
"""
# These succeed and do nothing, so that `shutil.copy` and `start_new_session=True` still work.
_IGNORED = "chmod fchmod fchmodat utime utimes futimesat utimensat setsid setpgid"
# From 424 on, all architectures share numbers. Those calls, io_uring and clone3 among them, fail
# with ENOSYS, except these: pidfd_open, close_range, faccessat2, epoll_pwait2,
# landlock_restrict_self.
_FIRST_RECENT, _RECENT_ALLOWED = 424, (434, 436, 439, 441, 446)
# TCGETS, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX, FIOCLEX
_IOCTLS = (0x5401, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)
_FICLONE = 0x40049409
_CLONE_THREAD, _CLONE_PARENT, _CLONE_NAMESPACES = 0x10000, 0x8000, 0x7E020000
_F_SETOWN, _F_SETOWN_EX, _F_SETLEASE = 8, 15, 1024

_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x50000
_DENY = _ERRNO | errno.EPERM
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06


def _syscall(*arguments: int | bytes | None) -> int:
    result: int = _libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def landlock_version() -> int:
    """The kernel's version of Landlock, or 0 if programs cannot be confined here."""
    if os.uname().machine not in MACHINES or sys.maxsize < 2**32:
        return 0
    try:
        return _syscall(_CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def open_process(pid: int) -> int:
    """A descriptor that becomes readable when the process ends."""
    return os.pidfd_open(pid) if hasattr(os, "pidfd_open") else _syscall(_PIDFD_OPEN, pid, 0)


class Confinement:
    """Built once in a fork server, so that each fork has little left to do."""

    def __init__(self, folder: str, readable: list[str]) -> None:
        self._version = landlock_version()
        if not self._version:
            raise OSError("Landlock is not available")
        ruleset = _ruleset(self._version, folder, readable)
        self._restrict = tuple(map(ctypes.c_long, (_RESTRICT_SELF, ruleset, 0)))
        for option in (_SET_NO_NEW_PRIVS, _SET_CHILD_SUBREAPER):
            if _libc.prctl(option, 1, 0, 0, 0):
                raise OSError(ctypes.get_errno(), "prctl failed")
        _drop_capabilities()
        self.listener: int | None = None
        """The seccomp listener, on which the supervisor approves each new process."""
        try:
            self.listener = _install(server_filter(self._version, ask=True), _NEW_LISTENER)
        except OSError as error:
            if error.errno != errno.EBUSY:  # a container's runtime holds the only listener
                raise
            _install(server_filter(self._version, ask=False))
        self._needs_filter = bool(self._program_filter())

    def enter(self) -> None:
        """Confine this process. It cannot be undone."""
        _libc.prctl(_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)
        if _libc.syscall(*self._restrict):
            raise OSError(ctypes.get_errno(), "Landlock refused")
        if self._needs_filter:
            _install(self._program_filter())

    def _program_filter(self) -> bytes:
        return program_filter(self._version, asks=self.listener is not None)


def _ruleset(version: int, folder: str, readable: list[str]) -> int:
    rights = (1 << {1: 13, 2: 14, 3: 15, 4: 15}.get(version, 16)) - 1
    tcp, scopes = 3 * (version >= 4), 3 * (version >= 6)
    ruleset = _syscall(_CREATE_RULESET, struct.pack("QQQ", rights, tcp, scopes), 24, 0)
    rules = [(path, _EXECUTE | _READ | _LIST) for path in (*_python_paths(), *readable)]
    rules += [(os.devnull, _READ | _WRITE | _TRUNCATE), (folder, ~(_MAKE_DEVICE | _EXECUTE))]
    for path, allowed in rules:
        try:
            parent = os.open(path, os.O_PATH)
        except OSError:
            continue
        allowed &= rights if os.path.isdir(path) else rights & ~_LIST
        _syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, parent), 0)
        os.close(parent)
    return ruleset


def _python_paths() -> list[str]:
    """What Python must read. Not `sys.path`: an editable install puts a whole project there."""
    prefixes = {sys.prefix, sys.base_prefix, sys.base_exec_prefix}
    return [
        *_SYSTEM.split(),
        sys.executable,
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        os.path.join(sys.prefix, "pyvenv.cfg"),
        *(os.path.join(prefix, name) for prefix in prefixes for name in ("lib", "share/zoneinfo")),
    ]


def _drop_capabilities() -> None:
    """Drop every capability but `CAP_DAC_READ_SEARCH`.

    Root needs that one if its interpreter is in another user's home folder.
    """
    header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0)).raw
    for kept in (_CAP_DAC_READ_SEARCH, 0):
        try:
            _syscall(NUMBERS["capset"], header, struct.pack("6I", kept, kept, 0, 0, 0, 0))
            return
        except PermissionError:
            if not kept:
                raise


def _install(program: bytes, flags: int = 0) -> int:
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    return _syscall(NUMBERS["seccomp"], 1, flags, header)


def group_members(group: int) -> dict[int, int]:
    """The thread count of each process in a process group, by pid, without the leader."""
    members = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            if int(name) != group and os.getpgid(int(name)) == group:
                with open(f"/proc/{name}/stat", "rb") as file:
                    members[int(name)] = int(file.read().rpartition(b")")[2].split()[17])
        except (OSError, IndexError):
            continue
    return members


def _numbers() -> dict[str, int]:
    words, column = _TABLE.split(), MACHINES.get(os.uname().machine, (1,))[0]
    return dict(zip(words[::3], map(int, words[column::3])))


NUMBERS = _numbers()


def _op(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value)


def _answer(action: int) -> bytes:
    return _op(_RETURN, action)


def _if_argument(
    index: int, values: tuple[int, ...], then: int, otherwise: bytes, mask: int = 0xFFFFFFFF
) -> bytes:
    tests = b"".join(_op(_IF_EQUAL, value, 0, 1) + _answer(then) for value in values)
    return _op(_LOAD, 16 + 8 * index) + _op(_AND, mask) + tests + otherwise


def _on(names: str, body: bytes) -> bytes:
    numbers = [NUMBERS[name] for name in names.split() if NUMBERS[name] >= 0]
    return b"".join(_op(_IF_EQUAL, number, 0, len(body) // 8) + body for number in numbers)


def server_filter(landlock: int, *, ask: bool) -> bytes:
    """The filter that a fork server installs once, and that all its forks inherit.

    With `ask`, each new process or thread waits for the supervisor's approval, since
    `RLIMIT_NPROC` does not apply to root.
    """
    allow, deny, absent = _answer(_ALLOW), _answer(_DENY), _answer(_ERRNO | errno.ENOSYS)
    spawn = _NOTIFY if ask else _ALLOW
    # Python 3.14's `Path.copy` tries to clone a file first, and gives up at ENOTTY.
    no_ioctl = _if_argument(
        1, (_FICLONE,), _ERRNO | errno.EOPNOTSUPP, _answer(_ERRNO | errno.ENOTTY)
    )
    # Where `program_filter` is needed, a program's process has to be able to add it.
    refused = _REFUSED if ask and landlock >= 6 else _REFUSED.replace(" seccomp", "")
    rules = [
        _op(_LOAD, 4) + _op(_IF_EQUAL, MACHINES[os.uname().machine][1], 1, 0) + absent,
        _op(_LOAD, 0),
        *(_op(_IF_EQUAL, number, 0, 1) + allow for number in _RECENT_ALLOWED),
        _op(_IF_AT_LEAST, _FIRST_RECENT, 0, 1) + absent,
        _on("ioctl", _if_argument(1, _IOCTLS, _ALLOW, no_ioctl)),
        _on("fcntl", _if_argument(1, (_F_SETOWN, _F_SETOWN_EX, _F_SETLEASE), _DENY, allow)),
        _on("clone", _if_argument(0, (0,), spawn, deny, _CLONE_PARENT | _CLONE_NAMESPACES)),
        _on("fork vfork", _answer(spawn)),
        _on("prlimit64", _if_argument(0, (0,), _ALLOW, deny)),
        # asyncio needs a stream pair. A datagram pair could send to any socket by its path.
        _on("socketpair", _if_argument(1, (1,), _ALLOW, deny, mask=0xF)),
        _on(refused, deny),
        _on(_IGNORED, _answer(_ERRNO)),
    ]
    if landlock < 3:  # older Landlock does not restrict truncation
        mask = os.O_TRUNC | os.O_ACCMODE
        for name, index in (("open", 1), ("openat", 2)):
            rules.append(_on(name, _if_argument(index, (os.O_TRUNC, mask), _DENY, allow, mask)))
        rules.append(_on("truncate", deny))
    return b"".join(rules) + allow


def program_filter(landlock: int, *, asks: bool) -> bytes:
    """What one program's process must add on a kernel that lacks a feature. Usually nothing."""
    deny, rules = _answer(_DENY), b""
    if landlock < 6:  # older Landlock does not restrict signals
        senders = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"
        rules += _on(senders, _if_argument(0, (os.getpid(),), _ALLOW, deny))
    if not asks:  # with no listener to count processes, refuse them; memory limits threads
        rules += _on("clone", _if_argument(0, (_CLONE_THREAD,), _ALLOW, deny, _CLONE_THREAD))
        rules += _on("fork vfork", deny)
    return rules and _op(_LOAD, 0) + rules + _on("seccomp", deny) + _answer(_ALLOW)
