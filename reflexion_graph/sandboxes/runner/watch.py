"""What the supervisors share: how a process is started, watched, ended and reported."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from typing import Any

from . import folders
from .protocol import MB, Job, Report, RunnerFault, WorkerSettings

_STARTED = b"started\n"
_START_SECONDS = 120
CANNOT_START = (1, 2)
"""Python's exit codes for an error and for a bad command line."""
_TESTS_IN_FILE = 40
"""A whole test file gets as much wall time as this many tests."""
_CPU_SIGNALS = {-getattr(signal, name, 0) for name in ("SIGPROF", "SIGXCPU")} - {0}

_BOOT = """
import sys, types
sys.path[:] = [path for path in sys.path if path]
package = sys.modules["_runner"] = types.ModuleType("_runner")
package.__path__ = [sys.argv.pop()]
from _runner.{} import main
main()
"""


def boot(module: str, *arguments: str) -> list[str]:
    """Python's arguments for calling `main` in one of the runner's modules."""
    return ["-c", _BOOT.format(module), *arguments, os.path.abspath(os.path.dirname(__file__))]


def startup_variables() -> dict[str, str]:
    """The host's variables that an interpreter may need to start."""
    return {key: os.environ[key] for key in ("SYSTEMROOT", "LD_LIBRARY_PATH") if key in os.environ}


def kill_group(process: subprocess.Popen[bytes]) -> int:
    """Kill a process that leads a session, with its process group, and return its exit code."""
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    elif process.poll() is None:
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
    process.kill()
    return process.wait()


def in_thread(work: Any, *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def job_texts(job: Job) -> tuple[str, str]:
    """The job as JSON, and separately the program's standard input."""
    stdin = job.get("stdin", "")
    return json.dumps({**job, "stdin": ""} if stdin else job), stdin


def wall_seconds(job: Job, limits: dict[str, Any]) -> tuple[float, float]:
    """The wall-clock timeouts for loading a program, and for its whole job."""
    wall = limits["wall_seconds"] or 3 * limits["seconds"]
    steps = sum(_TESTS_IN_FILE if "skip" in step else 1 for step in job.get("steps", ()))
    return wall, wall * (1 + steps) * max(job.get("time_share", 1), 1)


class Watch:
    """Gathers one program's output, and says when it has broken a limit."""

    def __init__(
        self, job: Job, settings: WorkerSettings, stop: threading.Event | None = None
    ) -> None:
        limits = settings["limits"]
        self.stop = stop or threading.Event()
        """Another thread sets this to end the job with a `RunnerFault`."""
        self.stdout, self.stderr, self.events = bytearray(), bytearray(), bytearray()
        self.limit_hit: str | None = None
        self._output_left = limits["output_mb"] * MB
        self._disk = limits["file_mb"] * MB + sum(map(len, settings.get("files", {}).values()))
        self._step_limit, self._time_left = wall_seconds(job, limits)
        self._share = job.get("time_share", 1)
        self._loading = 0 if "stdin" in job else 1 + sum("skip" in s for s in job.get("steps", ()))
        """How many of the events are for loading, whose timeout `time_share` does not scale."""
        self._lines = self._counted = 0
        self._last_check = time.monotonic()
        self._step_time = self._waited = 0.0

    def add(self, stream: bytearray, data: bytes) -> None:
        self._output_left -= len(data)
        if self._output_left < 0:
            self.limit_hit = self.limit_hit or "output_limit"
        else:
            stream += data

    def check(self, pid: int | None, folder: str) -> None:
        """Call this several times a second, for as long as the program runs."""
        if self.stop.is_set():
            raise RunnerFault("the job was stopped")
        now, waited = time.monotonic(), max(_waited(pid), self._waited)
        # A long gap between checks means that the supervisor stalled or the machine slept.
        spent = min(now - self._last_check, 1) - (waited - self._waited)
        self._last_check, self._waited = now, waited
        lines = self.events.count(b"\n", self._counted)
        self._counted, self._lines = len(self.events), self._lines + lines
        self._step_time = 0 if lines else self._step_time + spent
        if not self._lines:
            if self._step_time > _START_SECONDS:
                raise RunnerFault("the program's process did not start")
            return
        self._time_left -= spent
        share = self._share if self._lines > self._loading else 1
        if self._step_time > self._step_limit * share or self._time_left < 0:
            self.limit_hit = self.limit_hit or "timeout"
        elif folders.exceeds(folder, self._disk):
            self.limit_hit = self.limit_hit or "file_limit"

    def report(self, code: int, isolation: str) -> Report:
        stderr = self.stderr[-4000:].decode(errors="replace")
        if not self.events.startswith(_STARTED) and self.limit_hit != "output_limit":
            raise RunnerFault(f"the runner ended with {code} before the program began. {stderr}")
        end = "timeout" if code in _CPU_SIGNALS else "exit" if 0 <= code < 256 else "crash"
        return {
            "isolation": isolation,
            "events": self.events[len(_STARTED) :].decode(errors="replace"),
            "stdout": self.stdout.decode(errors="replace"),
            "stderr": stderr,
            "end": self.limit_hit or end,
            "code": code,
        }


class Worker:
    """Runs one job at a time. A fault is a `RunnerFault` or an `OSError`; close it after one."""

    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, job: Job, monitor: Watch) -> Report:
        raise NotImplementedError

    def close(self) -> None:
        """End whatever outlives a job."""

    def abandon(self) -> None:
        """Close this process's descriptors without stopping the worker, as a forked child must."""
        if self._process and (pipe := self._process.stdin or self._process.stdout):
            pipe.close()

    def _start(
        self, module: str, folder: str, more: dict[str, Any], **io: Any
    ) -> subprocess.Popen[bytes]:
        """Start the process in a clean environment. Its settings are one JSON argument."""
        python = self._settings.get("python") or sys.executable
        argument = json.dumps({**self._settings, "files": {}, "folder": folder, **more})
        env = {
            **startup_variables(),
            **dict.fromkeys(("HOME", "TMPDIR", "TEMP"), folder),
            **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
            "LD_BIND_NOW": "1",  # or each fork would resolve the same symbols again
            "MALLOC_ARENA_MAX": "1",
            "MPLBACKEND": "Agg",
            "PATH": os.pathsep.join((os.path.dirname(python), os.defpath)),
            "PYTHONHASHSEED": "0",
            "PYTHONUTF8": "1",
        }
        command = [python, "-s", "-B", *boot(module, argument)]
        self._process = subprocess.Popen(command, env=env, cwd=folder, start_new_session=True, **io)
        return self._process


def _waited(pid: int | None) -> float:
    """How long a process has waited for a core, where the system reports that."""
    try:
        with open(f"/proc/{pid}/schedstat") as file:
            return int(file.read().split()[1]) / 1e9
    except (OSError, IndexError, ValueError):
        return 0
