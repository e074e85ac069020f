"""Stand-ins for other kernels, and a way to find the processes that a sandbox started."""

import functools
import os
import shlex
import sys
import tempfile
from pathlib import Path

from reflexion_graph.sandboxes import CommandJob, LocalSandbox

_PYTHON = sys.executable
_START = """
import ctypes, os, struct, sys
libc = ctypes.CDLL(None, use_errno=True)
{code}
_, command, *sys.argv[1:] = sys.argv[sys.argv.index("-c") :]
exec(command)
"""
LANDLOCK_VERSION = """
real = libc.syscall
real.restype = ctypes.c_long
libc.syscall = lambda *a: {} if a[0].value == 444 and a[1] is None else real(*a)
ctypes.CDLL = lambda *a, **k: libc
"""
TAKE_THE_SECCOMP_LISTENER = """
allow_all = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
seccomp = dict(x86_64=317, aarch64=277)[os.uname().machine]
assert libc.prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
assert libc.syscall(seccomp, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow_all))) > 0
"""
# As in a Docker container: a seccomp filter refuses `unshare`.
NO_NAMESPACES = """
unshare, seccomp = dict(x86_64=(272, 317), aarch64=(97, 277))[os.uname().machine]
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, unshare), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
rules = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
assert libc.prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
assert libc.syscall(seccomp, 1, 0, struct.pack("HP", 4, ctypes.addressof(rules))) == 0
"""


def python_on(kernel, folder):
    """The path of a Python that first runs the code given."""
    start, python = folder / "start.py", folder / "python"
    start.write_text(_START.format(code=kernel))
    python.write_text(f'#!/bin/sh\nexec {shlex.join([_PYTHON, "-sBP", str(start)])} "$@"')
    python.chmod(0o755)
    return str(python)


@functools.cache
def has_namespaces():
    with tempfile.TemporaryDirectory() as folder, LocalSandbox(allow_unconfined=True) as sandbox:
        return "namespaces" in sandbox.run_command(CommandJob(command=":", folder=folder)).isolation


def processes(folder):
    """The pids of those that work within the folder. A confined program's own pid means nothing
    outside its namespace, so never send a signal to one that it reports."""
    found = []
    for link in Path("/proc").glob("[0-9]*"):
        try:
            if (os.readlink(link / "cwd") + "/").startswith(f"{folder}/"):
                found.append(int(link.name))
        except OSError:
            continue
    return found
