"""A Python script that runs in a process of its own, and answers requests one at a time.

Requests and replies are marshalled on its stdin and stdout. Its first reply, before any request,
says that it is ready. A script enforces a time limit with `faulthandler.dump_traceback_later`,
which ends the process even inside a C function, and even if the caller has died.
"""

import marshal
import os
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import IO, Any, cast


class WorkerEnded(Exception):
    """The process ended without a reply. The message is the last line that it wrote to stderr."""

    def __init__(self, stderr: str, *, started: bool) -> None:
        super().__init__(stderr.strip().rpartition("\n")[2] or "it gave no reason")
        self.started = started
        self.timed_out = "Timeout (" in stderr


class WorkerProcess:
    """The process starts on first use, and again after it has ended. Do not use it after a fork."""

    def __init__(self, *arguments: str | os.PathLike[str], env: Mapping[str, str] | None = None):
        """`arguments` are those of `python`: its flags, the script, and the script's own."""
        self._command, self._env = [sys.executable, *arguments], env
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = ExitStack()
        weakref.finalize(self, _release, self._resources)

    def ask(self, request: Any) -> Any:
        """Send a request and wait for the reply. Raises `WorkerEnded` if there is none."""
        with self._lock:
            started = False
            try:
                running = self._process and self._process.poll() is None
                process = self._process if self._process and running else self._start()
                started = True
                stdin, stdout = cast(list[IO[bytes]], [process.stdin, process.stdout])
                stdin.write(marshal.dumps(request))
                stdin.flush()
                return marshal.load(stdout)
            except (EOFError, OSError, ValueError) as error:
                stderr = self._stderr() if self._process else str(error)
                self.close()
                raise WorkerEnded(stderr, started=started) from None
            except BaseException:  # after Ctrl-C, a late reply would answer the wrong request
                self.close()
                raise

    def close(self) -> None:
        self._process = None
        _release(self._resources)

    def _start(self) -> subprocess.Popen[bytes]:
        self.close()
        self._log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        pipe = subprocess.PIPE
        self._process = self._resources.enter_context(
            subprocess.Popen(
                self._command, stdin=pipe, stdout=pipe, stderr=self._log, env=self._env
            )
        )
        self._resources.callback(self._process.kill)
        marshal.load(cast(IO[bytes], self._process.stdout))
        return self._process

    def _stderr(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace")


def _release(resources: ExitStack) -> None:
    with suppress(OSError):
        resources.close()
