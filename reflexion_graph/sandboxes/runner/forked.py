"""The supervisor of one fork server. Linux only."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import socket
import subprocess
import tempfile
import time

from . import confine, folders, kernel, watch
from .protocol import BadSettings, CannotConfine, Job, Report, RunnerFault, WorkerSettings

_FIRST_TICK, _TICK = 0.02, 0.1
_CLOSE_ON_EXEC = 1
_SERVER_TIMEOUT = 120
"""Seconds for which a server may be silent while it starts, or ends a program."""


class ForkWorker(watch.Worker):
    """Has a warm server fork a confined process for each job."""

    def __init__(self, settings: WorkerSettings, *, namespaces: bool) -> None:
        super().__init__(settings)
        self._namespaces = namespaces
        self._listener: int | None = None
        self._tasks = self._forker = 0
        self._folder = tempfile.mkdtemp(prefix="reflexion_")
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._control.settimeout(None)
        try:
            with theirs:
                self._launch(theirs.fileno())
            self._await_ready()
        except BaseException:
            self.close()
            raise

    def _launch(self, theirs: int) -> None:
        # Python records at start-up whether each standard stream can seek, and forks inherit
        # that. So the server gets the same kinds of stream as a program will.
        control = fcntl.fcntl(theirs, fcntl.F_DUPFD_CLOEXEC, 5)
        try:
            self._start(
                "server",
                self._folder,
                {"control": control, "namespaces": self._namespaces},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[control],
            )
        finally:
            os.close(control)

    def _await_ready(self) -> None:
        server = self._process
        assert server and server.stdout
        output, printed = server.stdout.fileno(), b""
        deadline = time.monotonic() + _SERVER_TIMEOUT
        while time.monotonic() < deadline:
            ready = self._wait(_TICK, output)
            if self._control.fileno() in ready:
                message, listeners, _, _ = socket.recv_fds(self._control, 1000, 1)
                for listener in listeners:
                    os.set_inheritable(listener, False)
                    self._listener = listener
                if message == b"ready":
                    server.stdout.close()
                    folders.empty(self._folder)
                    # With namespaces, the process that forks is the child of the one we started.
                    below = kernel.Descendants(server.pid).scan() if self._namespaces else ()
                    self._forker = next(iter(below), server.pid)
                    return
                if message.startswith(b"unconfined"):
                    raise CannotConfine(message.decode().partition(" ")[2])
            if output in ready:
                data = os.read(output, 1 << 16)
                printed = (printed + data)[-2000:]
                if not data:
                    kind = BadSettings if server.wait() in watch.CANNOT_START else RunnerFault
                    raise kind(printed.decode(errors="replace").strip() or "the fork server ended")
        raise RunnerFault("the fork server did not start in time")

    def run(self, job: Job, monitor: watch.Watch) -> Report:
        folders.write_files(self._folder, self._settings.get("files", {}))
        streams: dict[int, bytearray] = {}
        try:
            self._send(job, monitor, streams)
            code = self._supervise(monitor, streams)
            for stream in reversed(list(streams)):  # every writer is gone
                while self._read(stream, monitor, streams):
                    pass
        finally:
            for stream in streams:
                os.close(stream)
        folders.empty(self._folder)
        return monitor.report(code, confine.ISOLATION)

    def _send(self, job: Job, monitor: watch.Watch, streams: dict[int, bytearray]) -> None:
        text, stdin = watch.job_texts(job)
        theirs = [_file_of(stdin)]
        try:
            for buffer in (monitor.stdout, monitor.stderr, monitor.events):
                reader, writer = os.pipe()
                streams[reader] = buffer
                theirs.append(writer)
                os.set_blocking(reader, False)
            theirs.append(_file_of(text))
            self._tasks = 0
            socket.send_fds(self._control, [b"run"], theirs)
        finally:
            for descriptor in theirs:
                os.close(descriptor)

    def _supervise(self, monitor: watch.Watch, streams: dict[int, bytearray]) -> int:
        """Wait for the exit code. The first tick reads no pipes: most programs end within it."""
        control, pid = self._control.fileno(), None
        next_check, give_up, looking = time.monotonic() + _FIRST_TICK, None, False
        while True:
            reading = streams if looking and not give_up else ()
            ready = self._wait(max(next_check - time.monotonic(), 0), *reading)
            if control in ready:
                answer = self._control.recv(16)
                if not answer:
                    raise RunnerFault("the fork server was lost")
                return int(answer)
            for stream in reversed(list(streams)):  # events first: they tell which step printed
                if stream in ready:
                    self._read(stream, monitor, streams)
            if time.monotonic() >= next_check:
                if looking:
                    pid = pid or next(iter(kernel.Descendants(self._forker).scan()), None)
                    monitor.check(pid, self._folder)
                looking, next_check = True, time.monotonic() + _TICK
            if monitor.limit_hit and not give_up:
                self._control.send(b"kill")
                give_up = time.monotonic() + _SERVER_TIMEOUT
            if give_up and time.monotonic() > give_up:
                raise RunnerFault("the fork server does not answer")

    def _read(self, stream: int, monitor: watch.Watch, streams: dict[int, bytearray]) -> bool:
        try:
            data = os.read(stream, 1 << 16)
        except BlockingIOError:
            return False
        monitor.add(streams[stream], data)
        if not data:
            del streams[stream]
            os.close(stream)
        return bool(data)

    def _wait(self, seconds: float, *streams: int) -> set[int]:
        """Return the descriptors that can be read, and answer any call that seccomp hands over."""
        waiting = select.poll()
        for descriptor in (self._control.fileno(), self._listener, *streams):
            if descriptor is not None:
                waiting.register(descriptor, select.POLLIN)
        ready = dict(waiting.poll(seconds * 1000))
        if self._listener is not None and ready.get(self._listener, 0) & select.POLLIN:
            confine.decide(self._listener, [self._folder], may_spawn=self._may_spawn)
        return set(ready)

    def _may_spawn(self, pid: int) -> bool:
        limit = self._settings["limits"]["processes"]
        if self._tasks >= limit:  # the count may be too high, since some may have ended
            found = kernel.Descendants(self._forker).scan()
            self._tasks = sum(threads for threads, _ in found.values())
        allowed = self._tasks < limit or pid == self._forker
        self._tasks += allowed
        return allowed

    def close(self) -> None:
        with contextlib.suppress(OSError):  # a fork of the host may still hold the socket open
            self._control.shutdown(socket.SHUT_RDWR)
        self.abandon()
        server, self._process = self._process, None
        if server:
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(5)  # it ends and reaps all that it started
            if server.returncode != 0:
                watch.kill_group(server)
        folders.remove(self._folder)

    def abandon(self) -> None:
        super().abandon()
        self._control.close()
        listener, self._listener = self._listener, None
        if listener is not None:
            os.close(listener)


def _file_of(text: str) -> int:
    """A descriptor of a file in memory that holds the text."""
    descriptor = kernel.call("memfd_create", b"job", _CLOSE_ON_EXEC)  # some builds of `os` lack it
    with open(descriptor, "wb", closefd=False) as file:
        file.write(text.encode(errors="replace"))
        file.seek(0)
    return descriptor
