"""Runs one job in the program's own process, and reports what each step did."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import gc
import io
import json
import os
import random
import signal
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NoReturn

from . import suites, values
from .protocol import MB, PROGRAM_FILE, Job, JobStep

if sys.platform != "win32":
    import resource

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_RUNNER = os.path.dirname(__file__)

_write, _exit, _utime = os.write, os._exit, os.utime


def resource_limits(limits: dict[str, Any]) -> list[tuple[int, int]]:
    """The rlimits to set. `memory_mb` is on top of what the interpreter already uses."""
    if sys.platform == "win32":
        return []
    used = 0
    with contextlib.suppress(OSError), open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * resource.getpagesize()
    wanted = [
        (resource.RLIMIT_AS, used + int(limits["memory_mb"] * MB)),
        (resource.RLIMIT_FSIZE, int(limits["file_mb"] * MB)),
        (resource.RLIMIT_NOFILE, 256),
        (resource.RLIMIT_CORE, 0),
    ]
    ceilings = {kind: resource.getrlimit(kind)[1] for kind, _ in wanted}
    return [
        (kind, limit if ceilings[kind] == resource.RLIM_INFINITY else min(limit, ceilings[kind]))
        for kind, limit in wanted
        if sys.platform != "darwin" or kind != resource.RLIMIT_AS  # macOS refuses it
    ]


def main(
    job_file: int, events: int, limits: list[tuple[int, int]], settings: dict[str, Any]
) -> NoReturn:
    job: Job = json.loads(os.read(job_file, os.fstat(job_file).st_size).decode())
    os.close(job_file)
    for kind, limit in limits:
        resource.setrlimit(kind, (limit, limit))
    random.seed(0)
    os.utime = _utime_of_existing
    run = Harness(job, events, settings["limits"]["seconds"])
    _write(events, b"started\n")
    try:
        run.run_all()
        _flush()
    finally:
        _exit(0)


def _utime_of_existing(path: Any, *args: Any, **options: Any) -> None:
    """Raise for a missing file. Seccomp fakes success, so `Path.touch` would create nothing."""
    os.stat(path, **{key: value for key, value in options.items() if key not in ("times", "ns")})
    _utime(path, *args, **options)


def warm_up() -> None:
    """Run a small job before any fork, so that every program starts with warm caches."""
    steps: list[JobStep] = [{"kind": "value", "source": "f(1)", "file": "<check>"}] * 4
    program = "from typing import List, Tuple\ndef f(x: List[int]) -> Tuple[int]: return [x, 'a']"
    sink = os.open(os.devnull, os.O_WRONLY)
    for _ in range(12):
        Harness({"program": program, "steps": steps}, sink, 0).run_all()
    os.close(sink)
    del sys.modules["solution"]


class Harness:
    def __init__(self, job: Job, events: int, seconds: float) -> None:
        self.job = job
        self.events = events
        self.seconds = seconds
        self.share = job.get("time_share", 1)
        self.pid = os.getpid()
        self.token = job.get("token", "")
        self.module = ModuleType("__main__" if "stdin" in job else "solution")
        self.module.__file__ = PROGRAM_FILE
        self.names: dict[str, Any] = {}

    def run_all(self) -> None:
        self.start_clock(self.share if "stdin" in self.job else 1)
        if not self.report(self.attempt(self.load)):
            return
        for step in self.job.get("steps", ()):
            if not self.report(self.attempt(self.step, step)) and self.job.get("stop_on_error"):
                return

    def start_clock(self, share: float) -> None:
        """SIGPROF ends the process at once: no handler runs that could swallow it."""
        if sys.platform != "win32":
            signal.setitimer(signal.ITIMER_PROF, self.seconds * share)

    def report(self, event: dict[str, Any]) -> bool:
        """Send an event and restart the CPU timer. Returns whether the step succeeded."""
        if os.getpid() != self.pid:  # the program forked, and its child came back here
            _exit(0)
        data = f"{self.token}{_to_json(event)}\n".encode()
        while data:
            data = data[_write(self.events, data) :]
        self.start_clock(self.share)
        values.operands.clear()
        return "error" not in event

    def attempt(self, action: Any, *arguments: Any) -> dict[str, Any]:
        try:
            return action(*arguments) or {}
        except BaseException as error:
            return self.describe(error)

    def describe(self, error: BaseException) -> dict[str, Any]:
        """An error as data. The host has the sources, and writes the traceback."""
        frames, trace = [], error.__traceback__
        while trace:
            code = trace.tb_frame.f_code
            if not code.co_filename.startswith(_RUNNER):
                frames.append([os.path.basename(code.co_filename), trace.tb_lineno, code.co_name])
            trace = trace.tb_next
        message = values.text(error, str)
        if isinstance(error, SyntaxError) and error.filename == PROGRAM_FILE:
            frames.append([PROGRAM_FILE, error.lineno or 0, "<module>"])
            message = error.msg
        event = {
            "error": [kind.__name__ for kind in type(error).__mro__],
            "message": message.replace(os.environ.get("HOME", "."), "."),
            "frames": frames[-40:],
        }
        if isinstance(error, AssertionError) and len(values.operands) == 2:
            shown = [values.text(operand, repr) for operand in values.operands.values()]
            event["operands"] = shown
        return event

    def load(self) -> dict[str, Any]:
        sys.modules[self.module.__name__] = self.module
        code = compile(self.job["program"], PROGRAM_FILE, "exec", dont_inherit=True)
        if "stdin" in self.job:
            self.run_script(code)
            return {}
        exec(code, self.module.__dict__)
        self.names = dict(self.module.__dict__)  # what the checks define stays out of the program
        builtins.__dict__[values.GUARD] = values.guard
        self.bind_entry_point()
        return {}

    def bind_entry_point(self) -> None:
        entry, names = self.job.get("entry_point"), self.names
        if not entry:
            return
        if entry not in names and hasattr(names.get("Solution"), entry):  # LeetCode's layout
            names[entry] = lambda *a, **k: getattr(names["Solution"](), entry)(*a, **k)
        if entry in names:
            names["candidate"] = names[entry]
        elif not entry.isidentifier():
            names["candidate"] = eval(entry, names)

    def run_script(self, code: Any) -> None:
        _exec_then_shut_down(code, self.module.__dict__)
        _flush()
        self.module.__dict__.clear()  # closes the files that it left open
        gc.collect()

    def step(self, step: JobStep) -> dict[str, Any]:
        kind = step["kind"]
        values.allow_any = kind != "value" and "ANY" in step["source"]
        if kind in ("unittest", "pytest"):
            suites.run(self, step)
            return {}
        mode = {"value": "eval", "run": "exec", "doctest": "single"}[kind]
        code = compile(step["source"], step["file"], mode, dont_inherit=True)
        if kind == "doctest":
            return self.example(code)
        value = eval(code, self.names)
        if kind == "run":
            return {}
        if step.get("listed") and isinstance(value, (Iterator, range)):
            value = list(value)
        return {"value": values.encode(value)}

    def example(self, code: Any) -> dict[str, Any]:
        shown: list[Any] = []
        sys.displayhook = shown.append
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, self.names)
        value = shown[-1] if shown else None
        if value is not None:
            self.names["_"] = value
        return {
            "value": values.encode(value),
            "printed": printed.getvalue(),
            "shown": "".join(f"{item!r}\n" for item in shown if item is not None),
        }


def _exec_then_shut_down(code: Any, names: dict[str, Any]) -> None:
    """Run a script, then join its threads and run its exit handlers, as the interpreter would.

    The process ends by `os._exit`, which skips both, and CPython has no public way to ask for
    them. These are the runner's only private calls; tests/sandboxes/test_runner.py checks them.
    """
    atexit._clear()  # the handlers of preloaded modules are not the script's
    try:
        exec(code, names)
    except SystemExit as error:
        if error.code:
            raise
    if "threading" in sys.modules:
        sys.modules["threading"]._shutdown()
    atexit._run_exitfuncs()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        try:  # noqa: SIM105 (this is on every program's path, and `suppress` costs more)
            stream.flush()  # type: ignore[union-attr]
        except Exception:
            pass
