"""Starts and stops the processes that supervise commands on this machine."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import weakref
from typing import Any

from reflexion_graph.sandboxes.base import Cancellation
from reflexion_graph.sandboxes.commands import CommandReport, read_report
from reflexion_graph.sandboxes.runner import folders, toolchains, watch
from reflexion_graph.sandboxes.runner.protocol import CannotConfine, RunnerFault


class CommandPool:
    """The commands of one sandbox, and the build cache that they share.

    Each has a supervisor of its own, which stops it at a new line on standard input, or at the
    end of that input, which means that the host has died.
    """

    def __init__(self) -> None:
        self._running: set[subprocess.Popen[bytes]] = set()
        self._cache: str | None = None
        self._lock = threading.Lock()

    def run(self, request: dict[str, Any], cancellation: Cancellation) -> CommandReport:
        if not request["cache"]:
            request = {**request, "cache": self._shared_cache(), "temporary_cache": True}
        request = {**request, "host_env": toolchains.passed_on(os.environ)}
        with subprocess.Popen(
            [sys.executable, "-I", "-S", *watch.boot("command")],
            env={**watch.startup_variables(), "TMPDIR": tempfile.gettempdir()},
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as supervisor:
            assert supervisor.stdin and supervisor.stdout
            try:
                with contextlib.suppress(BrokenPipeError):  # its output says why it has ended
                    unsent = memoryview(json.dumps(request).encode() + b"\n")
                    while unsent:
                        unsent = unsent[supervisor.stdin.write(unsent) :]
                self._running.add(supervisor)
                with cancellation.calling(lambda: _stop(supervisor)):
                    printed = supervisor.stdout.read()
            except BaseException:
                _stop(supervisor)
                supervisor.stdout.read()
                raise
            finally:
                self._running.discard(supervisor)
        if supervisor.returncode:
            raise RunnerFault(printed[-2000:].decode(errors="replace") or "the supervisor was lost")
        answer = json.loads(printed.splitlines()[-1])
        if "unconfined" in answer:
            raise CannotConfine(answer["unconfined"])
        return read_report(answer)

    def _shared_cache(self) -> str:
        with self._lock:
            if self._cache is None:
                self._cache = tempfile.mkdtemp(prefix="reflexion_cache_")
                self._remove_cache = weakref.finalize(self, folders.remove, self._cache)
            return self._cache

    def close(self) -> None:
        running = list(self._running)
        for supervisor in running:
            _stop(supervisor)
        for supervisor in running:
            supervisor.wait()
        with self._lock:
            if self._cache:
                self._remove_cache()
                self._cache = None

    def abandon(self) -> None:
        """In a forked child: leave the commands and the cache to the parent."""
        for supervisor in self._running:
            assert supervisor.stdin
            supervisor.stdin.close()
        if self._cache:
            self._remove_cache.detach()


def _stop(supervisor: "subprocess.Popen[bytes]") -> None:
    assert supervisor.stdin
    with contextlib.suppress(OSError, ValueError):  # it has ended already
        supervisor.stdin.write(b"\n")
