"""A confined Python process that stays alive, and runs code one step at a time."""

import math
import os
import tempfile
import threading
from concurrent.futures import FIRST_COMPLETED, Future, wait
from importlib import resources
from typing import Any

from reflexion_graph import dual
from reflexion_graph.sandboxes.local import LocalSandbox
from reflexion_graph.sandboxes.local_pool import explaining_errors
from reflexion_graph.sandboxes.runner.protocol import Job, Report, WorkerSettings
from reflexion_graph.sandboxes.runner.watch import Watch
from reflexion_graph.sandboxes.runner.workers import open_worker


class Interpreter:
    """It has a worker of its own, so that waiting for a model does not block the sandbox's pool."""

    def __init__(self, sandbox: LocalSandbox) -> None:
        self._settings = sandbox._settings
        mark = f".step-{os.urandom(8).hex()}"
        source = resources.files("reflexion_graph.sandboxes.runner").joinpath("repl.py")
        job: Job = {
            "program": f"{source.read_text('utf-8')}\nserve({mark!a}, {sandbox.limits.seconds})\n"
        }
        self._watch = _StepWatch(job, self._settings, mark)
        with explaining_errors(self._settings):
            self._worker = open_worker(self._settings)
        self._report = dual.spawn(lambda: self._worker.run(job, self._watch))

    def run(self, code: str) -> str | Report:
        """Run one step, and return what it printed, or the report of a program that it ended.

        After a report or an exception, only `close` may be called.
        """
        printed = self._watch.submit(code)
        either: list[Future[Any]] = [printed, self._report]
        wait(either, return_when=FIRST_COMPLETED)
        if printed.done():
            return printed.result()
        with explaining_errors(self._settings):
            return self._report.result()

    def close(self) -> None:
        self._watch.stop.set()
        wait([self._report])
        self._worker.close()


class _StepWatch(Watch):
    """Passes steps in through the program's folder, and applies the limits to each one."""

    def __init__(self, job: Job, settings: WorkerSettings, mark: str) -> None:
        super().__init__(job, settings, threading.Event())
        self._mark = mark
        self._output_limit, self._wall_limit = self._output_left, self._step_limit
        self._unsent: str | None = None
        self._running = False

    def submit(self, code: str) -> Future[str]:
        """Queue a step, from another thread. The future gets what the step printed."""
        self._printed: Future[str] = Future()
        self._unsent = code
        return self._printed

    def add(self, stream: bytearray, data: bytes) -> None:
        mark = self._mark.encode()
        start = max(0, len(self.stdout) - len(mark))
        super().add(stream, data)
        if self._running and (place := self.stdout.find(mark, start)) >= 0:
            text = self.stdout[:place].decode(errors="replace")
            del self.stdout[: place + len(mark)]
            self._running, self._output_left = False, self._output_limit
            self._printed.set_result(text)

    def check(self, pid: int | None, folder: str) -> None:
        if not self._running and self._lines:
            self._step_time, self._time_left = 0.0, math.inf  # the wait for a step is not timed
            if self._unsent is not None:
                self._send(self._unsent, folder)
        self._step_limit = self._wall_limit if self._running else math.inf
        super().check(pid, folder)

    def _send(self, code: str, folder: str) -> None:
        """Write a new file and rename it: the program may have left a symlink under any name."""
        self._running, self._unsent = True, None
        try:
            descriptor, path = tempfile.mkstemp(dir=folder)
            with open(descriptor, "wb") as file:
                file.write(code.encode(errors="replace"))
            os.replace(path, os.path.join(folder, self._mark))
        except IsADirectoryError:
            self.limit_hit = "crash"
