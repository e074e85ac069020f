"""What confined code may do: the paths that it can reach, and the system calls that it can make.

Landlock limits the files. Seccomp refuses the calls that Landlock does not cover. Where the kernel
gives us namespaces, fewer calls need refusing: the network is private, and the host's files are
hidden or read-only. The filters call that `private`.
"""

from __future__ import annotations

import ctypes
import errno
import os
import site
import sys
import sysconfig

from . import kernel
from .kernel import ALLOW, DENY, ERRNO, NOTIFY, answer, if_argument, on

WITH_NAMESPACES, WITHOUT_NAMESPACES = "namespaces+landlock+seccomp", "landlock+seccomp"
_SIGKILL = 9

_SYSTEM = """
/lib /lib64 /usr/lib /usr/lib64 /usr/local/lib /nix/store /etc/ld.so.cache /etc/localtime
/etc/mime.types /usr/share/zoneinfo /dev/urandom /dev/random /dev/zero /proc/cpuinfo
/sys/devices/system/cpu
"""

_NEVER = """
keyctl add_key request_key bpf perf_event_open userfaultfd unshare setns fanotify_init
open_by_handle_at syslog
"""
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
# TCGETS, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX, FIOCLEX
_IOCTLS = (0x5401, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)
_FICLONE = 0x40049409
_CLONE_THREAD, _CLONE_PARENT, _CLONE_NAMESPACES = 0x10000, 0x8000, 0x7E020000
_F_SETOWN, _F_SETOWN_EX, _F_SETLEASE = 8, 15, 1024
# Unix, IPv4, IPv6 and netlink. Some others, such as vsock, reach out of a network namespace.
_FAMILIES = (1, 2, 10, 16)


def landlock_version() -> int:
    if version := kernel.landlock_version():
        return version
    raise OSError("Landlock is not available")


class Confinement:
    """Built once in a fork server, so that each fork has little left to do."""

    def __init__(self, folder: str, readable: list[str]) -> None:
        self._version = landlock_version()
        rules = kernel.ruleset(self._version, [*_python_paths(), *readable], [os.devnull, folder])
        restrict = kernel.NUMBERS["landlock_restrict_self"]
        self._restrict = tuple(map(ctypes.c_long, (restrict, rules, 0)))
        kernel.prctl(kernel.SET_CHILD_SUBREAPER, 1)
        # Root needs this one if its interpreter is in another user's home folder.
        kernel.drop_capabilities(kernel.CAP_DAC_READ_SEARCH)
        self.listener: int | None = None
        """The seccomp listener, on which the supervisor approves each new process."""
        try:
            self.listener = kernel.install(
                server_filter(self._version, ask=True), kernel.NEW_LISTENER
            )
        except OSError as error:
            if error.errno != errno.EBUSY:  # a container's runtime holds the only listener
                raise
            kernel.install(server_filter(self._version, ask=False))
        self._needs_filter = bool(self._program_filter())

    def enter(self) -> None:
        """Confine this process. It cannot be undone."""
        kernel.libc.prctl(kernel.SET_PDEATHSIG, _SIGKILL, 0, 0, 0)
        if kernel.libc.syscall(*self._restrict):
            raise OSError(ctypes.get_errno(), "Landlock refused")
        if self._needs_filter:
            kernel.install(self._program_filter())

    def _program_filter(self) -> bytes:
        return program_filter(self._version, asks=self.listener is not None)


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


def command_filter(landlock: int, *, private: bool) -> bytes:
    allow, deny = answer(ALLOW), answer(DENY)
    rules = [
        on(_NEVER, deny),
        on("clone", if_argument(0, (0,), ALLOW, deny, _CLONE_NAMESPACES)),
        on("socket", if_argument(0, _FAMILIES, ALLOW, answer(ERRNO | errno.EAFNOSUPPORT))),
    ]
    return kernel.program([*rules, allow], scoped_signals=True)


def server_filter(landlock: int, *, ask: bool) -> bytes:
    """The filter that a fork server installs once, and that all its forks inherit.

    With `ask`, each new process or thread waits for the supervisor's approval, since
    `RLIMIT_NPROC` does not apply to root.
    """
    allow, deny = answer(ALLOW), answer(DENY)
    spawn = NOTIFY if ask else ALLOW
    # Python 3.14's `Path.copy` tries to clone a file first, and gives up at ENOTTY.
    no_ioctl = if_argument(1, (_FICLONE,), ERRNO | errno.EOPNOTSUPP, answer(ERRNO | errno.ENOTTY))
    # Where `program_filter` is needed, a program's process has to be able to add it.
    refused = _REFUSED if ask and landlock >= 6 else _REFUSED.replace(" seccomp", "")
    rules = [
        on("ioctl", if_argument(1, _IOCTLS, ALLOW, no_ioctl)),
        on("fcntl", if_argument(1, (_F_SETOWN, _F_SETOWN_EX, _F_SETLEASE), DENY, allow)),
        on("clone", if_argument(0, (0,), spawn, deny, _CLONE_PARENT | _CLONE_NAMESPACES)),
        on("fork vfork", answer(spawn)),
        on("prlimit64", if_argument(0, (0,), ALLOW, deny)),
        # asyncio needs a stream pair. A datagram pair could send to any socket by its path.
        on("socketpair", if_argument(1, (1,), ALLOW, deny, mask=0xF)),
        on(refused, deny),
        on(_IGNORED, answer(ERRNO)),
    ]
    if landlock < 3:  # older Landlock does not restrict truncation
        mask = os.O_TRUNC | os.O_ACCMODE
        for name, index in (("open", 1), ("openat", 2)):
            rules.append(on(name, if_argument(index, (os.O_TRUNC, mask), DENY, allow, mask)))
        rules.append(on("truncate", deny))
    return kernel.program(rules, scoped_signals=landlock >= 6)


def program_filter(landlock: int, *, asks: bool) -> bytes:
    """What one program's process must add on a kernel that lacks a feature. Usually nothing."""
    deny, rules = answer(DENY), b""
    if landlock < 6:  # older Landlock does not restrict signals
        senders = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"
        rules += on(senders, if_argument(0, (os.getpid(),), ALLOW, deny))
    if not asks:  # with no listener to count processes, refuse them; memory limits threads
        rules += on("clone", if_argument(0, (_CLONE_THREAD,), ALLOW, deny, _CLONE_THREAD))
        rules += on("fork vfork", deny)
    return rules and kernel.program([rules, on("seccomp", deny)], scoped_signals=True)
