"""`open_worker` chooses how programs run here: by a confined fork server, or unconfined."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import BinaryIO

from . import folders, watch
from .protocol import BadSettings, CannotConfine, Job, Report, WorkerSettings

UNCONFINED = "unconfined"
_TICK = 0.02


def open_worker(settings: WorkerSettings) -> watch.Worker:
    """Start a confined worker, or else a portable one if the settings allow that."""
    if settings.get("portable"):
        return PortableWorker(settings)
    try:
        if sys.platform != "linux":
            raise CannotConfine("this is not Linux")
        from .forked import ForkWorker

        with contextlib.suppress(CannotConfine):
            return ForkWorker(settings, namespaces=True)
        return ForkWorker(settings, namespaces=False)
    except CannotConfine:
        if not settings.get("allow_unconfined"):
            raise
    return PortableWorker(settings)


class PortableWorker(watch.Worker):
    """A fresh, unconfined process for each job. Output goes to files: Windows cannot poll pipes."""

    def run(self, job: Job, monitor: watch.Watch) -> Report:
        with contextlib.ExitStack() as stack:
            top = tempfile.mkdtemp(prefix="reflexion_")
            stack.callback(folders.remove, top)
            folder = os.path.join(top, "program")
            os.mkdir(folder)
            folders.write_files(folder, self._settings.get("files", {}))
            folders.write_texts(top, dict(zip(("job", "stdin"), watch.job_texts(job))))
            paths = [os.path.join(top, name) for name in ("events", "stdout", "stderr")]
            writers = [stack.enter_context(open(path, "wb")) for path in paths]
            readers = [stack.enter_context(open(path, "rb", buffering=0)) for path in paths]
            streams = {"stdin": subprocess.PIPE, "stdout": writers[1], "stderr": writers[2]}
            process = self._start("harness", folder, {}, **streams)
            stack.callback(self.abandon)
            stack.callback(watch.kill_group, process)
            while process.returncode is None and not monitor.limit_hit:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_TICK)
                _gather(readers, monitor)
                if process.returncode is None:
                    monitor.check(process.pid, folder)
        at = monitor.events.find(b"File too large")
        if monitor.limit_hit == "output_limit" and at >= 0:
            # Its output filled the file between two reads. Drop the events from that step on.
            del monitor.events[monitor.events.rfind(b"\n", 0, at) + 1 :]
        if process.returncode in watch.CANNOT_START and not monitor.events:
            raise BadSettings(monitor.stderr[-2000:].decode(errors="replace").strip())
        return monitor.report(process.returncode, UNCONFINED)


def _gather(readers: Sequence[BinaryIO], monitor: watch.Watch) -> None:
    """Read the events before the output, so that a flood is blamed on the right step."""
    ends = {reader: os.fstat(reader.fileno()).st_size for reader in reversed(readers)}
    for reader, buffer in zip(readers, (monitor.events, monitor.stdout, monitor.stderr)):
        while not monitor.limit_hit and reader.tell() < ends[reader]:
            if not (data := reader.read(min(ends[reader] - reader.tell(), 1 << 16))):
                break
            monitor.add(buffer, data)
