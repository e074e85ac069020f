"""The processes of one `LocalSandbox`: warm workers for programs, and a supervisor per command."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

from reflexion_graph import dual
from reflexion_graph.errors import InputError, SandboxOutage
from reflexion_graph.sandboxes.base import Pool
from reflexion_graph.sandboxes.commands import CommandJob, CommandReport, read_report
from reflexion_graph.sandboxes.neighbours import neighbours
from reflexion_graph.sandboxes.runner import folders, toolchains, watch
from reflexion_graph.sandboxes.runner.protocol import (
    BadSettings,
    CannotConfine,
    Job,
    Report,
    RunnerFault,
    WorkerSettings,
)
from reflexion_graph.sandboxes.runner.workers import open_worker


class LocalPool(Pool):
    """Each job comes with a `stop` event. Another thread sets it to end the job with a fault."""

    def __init__(self, size: int, settings: WorkerSettings) -> None:
        self._size = size
        self._settings = settings
        super().__init__()

    def reset(self) -> None:
        self._idle: list[watch.Worker] = []
        self._busy: dict[watch.Worker, threading.Event] = {}
        self._commands: dict[subprocess.Popen[bytes], threading.Event] = {}
        self._cache: str | None = None
        self._slots = threading.Semaphore(self._size)
        self._lock = threading.RLock()

    def after_fork(self) -> None:
        for worker in (*self._idle, *self._busy):
            worker.abandon()
        for supervisor in self._commands:
            assert supervisor.stdin
            supervisor.stdin.close()
        self.reset()

    def run_program(self, job: Job, stop: threading.Event) -> Report:
        with self._slots, explaining_errors(self._settings):
            if stop.is_set():
                raise RunnerFault("the job was stopped")
            with self._lock:
                worker = self._idle.pop() if self._idle else None
            worker = worker or open_worker(self._settings)
            self._busy[worker] = stop
            try:
                return worker.run(job, watch.Watch(job, self._settings, stop))
            except BaseException:
                if not stop.is_set():  # the idle workers may have died too, so a retry starts anew
                    self._close_idle()
                stop.set()
                raise
            finally:
                with self._lock:
                    del self._busy[worker]
                    if reusable := not stop.is_set():
                        self._idle.append(worker)
                if not reusable:
                    worker.close()

    def run_command(self, job: CommandJob, stop: threading.Event) -> CommandReport:
        request, host = job.request(), toolchains.passed_on(os.environ)
        around = neighbours(request["folder"], {**host, **job.env}, request["writable"])
        request["readable"] += [*self._settings["readable"], *around]
        request["allow_unconfined"] = self._settings["allow_unconfined"]
        request["portable"] = self._settings["portable"]
        request["host_env"] = host
        with explaining_errors(self._settings):
            if not job.cache:
                with self._lock:
                    self._cache = self._cache or tempfile.mkdtemp(prefix="reflexion_cache_")
                    request.update(cache=self._cache, temporary_cache=True)
            answer = json.loads(self._supervise(request, stop).splitlines()[-1])
            if "unconfined" in answer:
                raise CannotConfine(answer["unconfined"])
        return read_report(answer)

    def _supervise(self, request: dict[str, Any], stop: threading.Event) -> bytes:
        """Start `runner/command.py` on the request, and return what it prints."""
        with subprocess.Popen(
            [sys.executable, "-I", "-S", *watch.boot("command")],
            env={**watch.startup_variables(), "TMPDIR": tempfile.gettempdir()},
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as supervisor:
            assert supervisor.stdout
            sender = dual.spawn(lambda: _send_until_stopped(supervisor, request, stop))
            self._commands[supervisor] = stop
            try:
                printed = supervisor.stdout.read()
            finally:
                stop.set()
                supervisor.stdout.read()  # after Ctrl-C, this waits until the command has ended
                sender.result()
                del self._commands[supervisor]
        if supervisor.returncode:
            raise RunnerFault(printed[-2000:].decode(errors="replace") or "the supervisor was lost")
        return printed

    def close(self) -> None:
        with self._lock:
            commands = self._commands.copy()
            for stop in (*self._busy.values(), *commands.values()):
                stop.set()
            for supervisor in commands:
                supervisor.wait()
            self._close_idle()
            if self._cache:
                folders.remove(self._cache)
                self._cache = None

    def _close_idle(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()


def _send_until_stopped(
    supervisor: "subprocess.Popen[bytes]", request: dict[str, Any], stop: threading.Event
) -> None:
    """Send the request as one line. Once `stop` is set, send the empty line that stops it."""
    assert supervisor.stdin
    with contextlib.suppress(OSError):  # the supervisor has ended, and its output says why
        unsent = memoryview(json.dumps(request).encode() + b"\n")
        while unsent:
            unsent = unsent[supervisor.stdin.write(unsent) :]
        stop.wait()
        supervisor.stdin.write(b"\n")


@contextlib.contextmanager
def explaining_errors(settings: WorkerSettings) -> Iterator[None]:
    """Turn the runner's errors into the ones that users see."""
    try:
        yield
    except CannotConfine as error:
        raise InputError(
            f"Programs cannot be confined on this machine ({error}). Use E2BSandbox "
            "(--sandbox e2b), or let them run with all your rights: "
            "LocalSandbox(allow_unconfined=True) (--sandbox process)."
        ) from None
    except BadSettings as error:
        python = settings.get("python", sys.executable)
        raise InputError(f"The sandbox cannot start {python}: {error}") from None
    except (RunnerFault, OSError) as error:
        raise SandboxOutage(f"The local sandbox failed: {error}") from error
