"""The processes that the supervisor starts: a fork server, or one portable run."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import struct
import sys
from typing import TYPE_CHECKING, Any

from . import folders, harness
from .protocol import BAD_SETTINGS, PROGRAM_FILE

if TYPE_CHECKING:
    import socket

    from .confine import Confinement

_COMMON_MODULES = (
    "bisect cmath collections copy functools heapq itertools math operator re string typing"
)
_EVENTS, _JOB = 3, 4
_DESCRIPTORS = struct.Struct("5i")
"""What a request carries: the three standard streams, the events and the job."""
_KILL = 9


def serve(settings: dict[str, Any]) -> None:
    """Fork a confined process for each request, until the supervisor is gone.

    A request is only descriptors. The server never reads a job, so no fork can see an earlier one.
    """
    import socket

    from . import confine, processes

    control = socket.socket(fileno=settings["control"])
    private = settings["namespaces"]
    try:
        try:
            confine.landlock_version()
            if private:
                _become_process_one(settings["folder"])
            _import(_COMMON_MODULES.split())
            _prepare(settings)  # first, since a preloaded module may lie where programs cannot read
            confinement = confine.Confinement(settings, private=private)
        except OSError as error:
            control.send(f"unconfined {error}".encode())
            return
        listeners = [] if confinement.listener is None else [confinement.listener]
        socket.send_fds(control, [b"confined"], listeners)
        for listener in listeners:
            os.close(listener)
        harness.warm_up()
        gc.collect()
        gc.freeze()  # or a fork's first collection would copy every page
        control.send(b"ready")
        _answer_requests(
            control, confinement, harness.resource_limits(settings["limits"]), settings
        )
    except ConnectionError:
        pass
    finally:
        processes.end_descendants()
        if os.getpid() != 1:
            folders.remove(settings["folder"])


def _become_process_one(folder: str) -> None:
    """Go on as process 1 of new namespaces. The parent waits, and then deletes the folder."""
    from . import kernel, namespaces, processes

    outside = os.open(os.path.dirname(folder), os.O_PATH)
    namespaces.enter()
    if child := os.fork():
        os.chdir("/")
        code = processes.wait_for(child, keep=outside)
        os.fchdir(outside)
        folders.remove(os.path.basename(folder))
        os._exit(code)
    os.close(outside)
    kernel.prctl(kernel.SET_PDEATHSIG, _KILL)


def _answer_requests(
    control: socket.socket,
    confinement: Confinement,
    limits: list[tuple[int, int]],
    settings: dict[str, Any],
) -> None:
    """Keep this loop small: each memory page that it touches is copied after every fork."""
    import select
    import socket

    from .kernel import open_process
    from .processes import end_descendants

    room = socket.CMSG_LEN(_DESCRIPTORS.size)
    waiting = select.poll()
    waiting.register(control, select.POLLIN)
    while True:
        request, attached, _, _ = control.recvmsg(16, room)
        if not request:
            return
        if not attached:  # a "kill" that came too late
            continue
        descriptors = _DESCRIPTORS.unpack(attached[0][2])
        pid = os.fork()
        if pid == 0:
            try:
                confinement.enter()
                for number, descriptor in enumerate(descriptors):
                    os.dup2(descriptor, number)
                os.closerange(_JOB + 1, 1 << 16)
                harness.main(_JOB, _EVENTS, limits, settings)
            finally:
                os._exit(1)
        process = open_process(pid)
        waiting.register(process, select.POLLIN)
        waiting.poll()
        os.kill(pid, _KILL)
        status = os.waitpid(pid, 0)[1]
        waiting.unregister(process)
        for descriptor in (process, *descriptors):
            os.close(descriptor)
        end_descendants()
        control.send(b"%d" % os.waitstatus_to_exitcode(status))
        confinement.tidy()


def run_once(settings: dict[str, Any]) -> None:
    """The portable runner. Standard input is a pipe that closes when the supervisor is gone."""
    import threading

    top, binary = settings["top"], getattr(os, "O_BINARY", 0)
    threading.Thread(target=_die_with_supervisor, args=(os.dup(0), top), daemon=True).start()
    os.dup2(os.open(os.path.join(top, "stdin"), os.O_RDONLY | binary), 0)
    sys.stdin = sys.__stdin__ = open(0, encoding="utf-8", closefd=False)  # type: ignore[misc]  # noqa: SIM115
    _prepare(settings)
    job = os.open(os.path.join(top, "job"), os.O_RDONLY | binary)
    events = os.open(os.path.join(top, "events"), os.O_WRONLY | os.O_APPEND | binary)
    limits = settings["limits"]
    largest = max(limits["file_mb"], limits["output_mb"] + 1)  # its output goes to files too
    harness.main(job, events, harness.resource_limits({**limits, "file_mb": largest}), settings)


def _die_with_supervisor(pipe: int, top: str) -> None:
    os.read(pipe, 1)
    folders.remove(top)
    if hasattr(os, "killpg"):
        os.killpg(0, _KILL)
    os._exit(1)


def _prepare(settings: dict[str, Any]) -> None:
    sys.path += [path for path in settings["readable"] if os.path.isdir(path)]
    with contextlib.redirect_stdout(sys.stderr):  # a module's banner is not the program's output
        _import(settings["preload"])
    sys.stderr.flush()
    sys.path.insert(0, settings["folder"])
    sys.argv = [PROGRAM_FILE]


def _import(names: list[str]) -> None:
    for name in names:
        try:
            importlib.import_module(name)
        except Exception as error:
            print(f"cannot preload {name!r}: {error}", file=sys.stderr, flush=True)
            raise SystemExit(BAD_SETTINGS) from None


def main() -> None:
    settings = json.loads(sys.argv[1])
    (serve if "control" in settings else run_once)(settings)
