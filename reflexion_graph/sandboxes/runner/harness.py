"""Runs one job in the program's own process, and reports what each step did."""

from __future__ import annotations
import __future__

import atexit
import builtins
import contextlib
import gc
import importlib
import io
import json
import os
import random
import signal
import sys
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any, NoReturn

from . import folders, suites, values
from .protocol import MB, PROGRAM_FILE, Job, JobStep

if sys.platform != "win32":
    import resource

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

_PROCESS_POOLS = ("multiprocessing", "ProcessPool")
_CONTEST_DEPTH = 50_000
_CONTEST_STACK = 100 * MB
_CONTEST_MODULES = """
string re datetime collections heapq bisect copy math random statistics itertools functools
operator io sys json typing
"""
"""The modules that LiveCodeBench's grader imports, in its order. If names clash, the last wins."""

_write, _exit = os.write, os._exit


def preload(settings: dict[str, Any]) -> None:
    """Set the import path, and import the modules that every program should find loaded."""
    sys.path += [path for path in settings.get("readable", ()) if os.path.isdir(path)]
    with contextlib.redirect_stdout(sys.stderr):  # a module's banner is not the program's output
        for name in settings.get("preload", ()):
            try:
                importlib.import_module(name)
            except Exception as error:
                sys.exit(f"cannot preload {name!r}: {error}")
    sys.stderr.flush()
    sys.path.insert(0, settings["folder"])
    sys.argv = [PROGRAM_FILE]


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


def main() -> None:
    """The process of one unconfined program. Its job, input and events lie beside its folder."""
    import threading

    settings = json.loads(sys.argv[1])
    top, binary = os.path.dirname(settings["folder"]), getattr(os, "O_BINARY", 0)
    threading.Thread(target=_die_with_supervisor, args=(os.dup(0), top), daemon=True).start()
    os.dup2(os.open(os.path.join(top, "stdin"), os.O_RDONLY | binary), 0)
    sys.stdin = sys.__stdin__ = open(0, encoding="utf-8", closefd=False)  # type: ignore[misc]  # noqa: SIM115
    preload(settings)
    job = os.open(os.path.join(top, "job"), os.O_RDONLY | binary)
    events = os.open(os.path.join(top, "events"), os.O_WRONLY | os.O_APPEND | binary)
    limits = settings["limits"]
    largest = max(limits["file_mb"], limits["output_mb"] + 1)  # its output goes to files too
    run_job(job, events, resource_limits({**limits, "file_mb": largest}), limits["seconds"])


def _die_with_supervisor(pipe: int, top: str) -> None:
    """The pipe closes when the supervisor is gone."""
    os.read(pipe, 1)
    folders.remove(top)
    if hasattr(os, "killpg"):
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def run_job(job_file: int, events: int, limits: list[tuple[int, int]], seconds: float) -> NoReturn:
    job: Job = json.loads(os.read(job_file, os.fstat(job_file).st_size).decode())
    os.close(job_file)
    for kind, limit in limits:
        resource.setrlimit(kind, (limit, limit))
    random.seed(0)
    run = Harness(job, events, seconds)
    _write(events, b"started\n")
    try:
        run.run_all()
        _flush()
    finally:
        _exit(0)


def warm_up() -> None:
    """Run a small job before any fork, so that every program starts with warm caches."""
    step: JobStep = {"kind": "value", "source": "candidate(1)", "file": "<check>", "local": True}
    step["needs"] = "exact"
    program = "from typing import List, Tuple\ndef f(x: List[int]) -> Tuple[int]: return [x, 'a']"
    sink = os.open(os.devnull, os.O_WRONLY)
    server = sys.modules["__main__"]
    for _ in range(12):
        Harness({"program": program, "steps": [step] * 4, "entry_point": "f"}, sink, 0).run_all()
    os.close(sink)
    del sys.modules["solution"], vars(builtins)["candidate"]
    sys.modules["__main__"] = server


class LiveNames(dict[str, Any]):
    """Stands in for the built-ins of a namespace, which then also sees the program's globals."""

    def __init__(self, names: dict[str, Any]) -> None:
        # The interpreter looks these up without calling `__missing__`.
        super().__init__(__import__=__import__, __build_class__=builtins.__build_class__)
        self.update(getattr=getattr, iter=iter)
        self.names = names

    def __missing__(self, name: str) -> Any:
        return self.names[name] if name in self.names else vars(builtins)[name]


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
        self.future = 0  # a `from __future__` in one check holds for the later ones
        self.names = vars(self.module)
        self.local_names: dict[str, Any] = {"__builtins__": LiveNames(self.names)}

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

    def report_test(self, event: dict[str, Any]) -> None:
        """Report from within a test framework, which only the end of the process stops."""
        if not self.report(event) and self.job.get("stop_on_error"):
            _exit(0)

    def attempt(self, action: Any, *arguments: Any) -> dict[str, Any]:
        try:
            return action(*arguments) or {}
        except BaseException as error:
            return values.describe(error)

    def load(self) -> None:
        sys.modules[self.module.__name__] = self.module
        code = compile(self.job["program"], PROGRAM_FILE, "exec", dont_inherit=True)
        if any(word in self.job["program"] for word in _PROCESS_POOLS):
            self.save_program()
        if self.job.get("contest"):
            _set_up_contest(with_names="stdin" not in self.job)
        if "stdin" in self.job:
            _run_script(code, self.names)
        else:
            exec(code, self.names)
            vars(builtins)[values.GUARD] = values.guard
            self.bind_entry_point()

    def save_program(self) -> None:
        """Put the program on disk, for code that imports it by name or reads its source."""
        if not os.path.exists(PROGRAM_FILE):
            with open(PROGRAM_FILE, "w", encoding="utf-8") as file:
                file.write(self.job["program"])
        sys.path.append(os.getcwd())

    def bind_entry_point(self) -> None:
        entry, names, local = self.job.get("entry_point"), self.names, self.local_names
        # In `check(candidate)`, a program's own `abs` or `sorted` does not replace the built-in.
        for name in names.keys() & vars(builtins).keys():
            if name != entry and not name.startswith("__"):
                local[name] = vars(builtins)[name]
        if not entry:
            return
        if entry in names:
            candidate = names[entry]
        elif hasattr(names.get("Solution"), entry):  # LeetCode's layout

            def candidate(*args: Any, **options: Any) -> Any:
                return getattr(names["Solution"](), entry)(*args, **options)

            local[entry] = vars(builtins).setdefault(entry, candidate)
        elif not entry.isidentifier():
            candidate = eval(entry, names)
        else:
            return
        local["candidate"] = vars(builtins)["candidate"] = candidate

    def step(self, step: JobStep) -> dict[str, Any]:
        kind = step["kind"]
        values.allow_any = kind != "value" and "ANY" in step["source"]
        if kind in ("unittest", "pytest") or "getsource" in step["source"]:
            self.save_program()
        if kind in ("unittest", "pytest"):
            self.start_clock(1)  # importing the file is a part of loading
            suites.run(self.module, step, self.job.get("entry_point"), self.report_test)
            return {"done": True}
        # The program was imported, so its main guard did not run. The checks' guard must run.
        self.names["__name__"] = "__main__"
        sys.modules["__main__"] = self.module
        names = self.local_names if "local" in step else self.names
        mode = {"value": "eval", "run": "exec", "doctest": "single"}[kind]
        code = compile(step["source"], step["file"], mode, self.future, dont_inherit=True)
        self.future |= code.co_flags & __future__.annotations.compiler_flag
        if kind == "doctest":
            return self.example(code)
        value = eval(code, names)
        if kind == "run":
            return {}
        if "needs" in step:
            return _asserted(value, step, names)
        if step.get("listed") and isinstance(value, (Iterator, range)):
            value = list(value)
        return {"value": values.encode(value)}

    def example(self, code: CodeType) -> dict[str, Any]:
        event = {"is_repr": False}

        def display(value: Any) -> None:
            event["is_repr"] = not printed.tell() and values.is_plain(value, MB)
            sys.__displayhook__(value)

        sys.displayhook = display
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, self.names)
        return {**event, "printed": printed.getvalue()}


def _asserted(value: Any, step: JobStep, names: dict[str, Any]) -> dict[str, Any]:
    """Report the value that an assert tests. Only plain data is sent to the host to compare."""
    needs = step["needs"]
    if needs != "exact":
        return {"value": values.summary(value, needs == "truth" and bool(value))}
    try:
        return {"value": values.encode(value, exact=True)}
    except (values.NotPlain, RecursionError):
        values.guard_subject(value)
    if "test" not in step:
        return {"object": True}
    test = eval(compile(step["test"], step["file"], "eval", dont_inherit=True), names)
    if test(value):
        return {"holds": True}
    return {"holds": False, "shown": values.text(value, repr)}


def _set_up_contest(*, with_names: bool) -> None:
    sys.setrecursionlimit(_CONTEST_DEPTH)
    if sys.platform != "win32":  # recursion through a cache uses the C stack
        with contextlib.suppress(OSError, ValueError):
            ceiling = resource.getrlimit(resource.RLIMIT_STACK)[1]
            resource.setrlimit(resource.RLIMIT_STACK, (_CONTEST_STACK, ceiling))
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(0)
    if with_names:
        modules = _CONTEST_MODULES.split()
        source = "".join(f"from {name} import *\n" for name in modules)
        names: dict[str, Any] = {}
        exec(f"{source}import {', '.join(modules)}", names)
        for name, value in names.items():
            vars(builtins).setdefault(name, value)


def _run_script(code: CodeType, names: dict[str, Any]) -> None:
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
    _flush()
    names.clear()  # closes the files that it left open
    gc.collect()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        try:  # noqa: SIM105 (this is on every program's path, and `suppress` costs more)
            stream.flush()  # type: ignore[union-attr]
        except Exception:
            pass
