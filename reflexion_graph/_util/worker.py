"""A Python script that runs in a process of its own, and answers requests one at a time.

Requests and replies are marshalled on its stdin and stdout. Its first reply, before any request,
says that it is ready. A script enforces a time limit with `faulthandler.dump_traceback_later`,
which ends the process even inside a C function, and even if the caller has died.
"""

import marshal
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from subprocess import PIPE, Popen
from typing import Any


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
        self._argv, self._env = [sys.executable, *arguments], env
        self._lock = threading.Lock()
        self._process: Any = None
        self._resources = ExitStack()
        weakref.finalize(self, _release, self._resources)

    def ask(self, request: Any) -> Any:
        """Send a request and wait for the reply. Raises `WorkerEnded` if there is none."""
        with self._lock:
            started = False
            try:
                process = self._process
                if process is None or process.poll() is not None:
                    process = self._start()
                started = True
                process.stdin.write(marshal.dumps(request))
                process.stdin.flush()
                return marshal.load(process.stdout)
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

    def _start(self) -> Any:
        self.close()
        self._log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        process: Any = Popen(self._argv, stdin=PIPE, stdout=PIPE, stderr=self._log, env=self._env)
        self._process = self._resources.enter_context(process)
        self._resources.callback(process.kill)
        marshal.load(process.stdout)
        return process

    def _stderr(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace")


def _release(resources: ExitStack) -> None:
    with suppress(OSError):
        resources.close()
