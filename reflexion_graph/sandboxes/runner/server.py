"""The fork server, which forks a confined process for each program. Linux only.

A request holds only descriptors. The server never reads a job, so no fork can see an earlier one.
"""

from __future__ import annotations

import gc
import json
import os
import select
import signal
import socket
import struct
import sys
from typing import Any

from . import confine, folders, harness, kernel, namespaces

_COMMON_MODULES = (
    "bisect cmath collections copy functools heapq itertools math operator re string typing"
)
_EVENTS, _JOB = 3, 4
_DESCRIPTORS = struct.Struct("5i")
"""What a request carries: the three standard streams, the events and the job."""


def main() -> None:
    settings = json.loads(sys.argv[1])
    control = socket.socket(fileno=settings["control"])
    try:
        try:
            kernel.landlock_version()
            if settings["namespaces"]:
                _become_process_one(settings["folder"])
            settings["preload"] = [*_COMMON_MODULES.split(), *settings.get("preload", ())]
            harness.preload(settings)  # first, since a module may lie where programs cannot read
            confinement = confine.Confinement(settings, private=settings["namespaces"])
        except OSError as error:
            control.send(f"unconfined {error}".encode())
            return
        listeners = [] if confinement.listener is None else [confinement.listener]
        socket.send_fds(control, [b"ready"], listeners)
        for listener in listeners:
            os.close(listener)
        harness.warm_up()
        gc.collect()
        gc.freeze()  # or a fork's first collection would copy every page
        _answer_requests(control, confinement, settings)
    except ConnectionError:
        pass
    finally:
        kernel.end_descendants()
        if os.getpid() != 1:
            folders.remove(settings["folder"])


def _become_process_one(folder: str) -> None:
    """Continue as process 1 of new namespaces. The parent waits, and then deletes the folder."""
    outside = os.open(os.path.dirname(folder), os.O_PATH)
    namespaces.enter()
    if child := os.fork():
        os.chdir("/")
        code = kernel.wait_for(child, keep=outside)
        os.fchdir(outside)
        folders.remove(os.path.basename(folder))
        os._exit(code)
    os.close(outside)
    kernel.die_with_parent()


def _answer_requests(
    control: socket.socket, confinement: confine.Confinement, settings: dict[str, Any]
) -> None:
    """Keep this loop small: each memory page that it touches is copied after every fork."""
    limits = harness.resource_limits(settings["limits"])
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
                harness.run_job(_JOB, _EVENTS, limits, settings["limits"]["seconds"])
            finally:
                os._exit(1)
        process = kernel.open_process(pid)
        waiting.register(process, select.POLLIN)
        waiting.poll()
        os.kill(pid, signal.SIGKILL)
        status = os.waitpid(pid, 0)[1]
        waiting.unregister(process)
        for descriptor in (process, *descriptors):
            os.close(descriptor)
        kernel.end_descendants()
        control.send(b"%d" % os.waitstatus_to_exitcode(status))
        confinement.tidy()
