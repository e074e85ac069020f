"""The program of an interactive session. It is sent as a job's source, so it stands alone."""

from __future__ import annotations

import ast
import contextlib
import itertools
import linecache
import os
import signal
import sys
import time
import traceback
from types import ModuleType
from typing import Any

_POLL = 0.02
_GRACE = 1.0
"""Extra CPU seconds, after which a step that ignores the interruption has its process killed."""


class TimeLimit(BaseException):
    """Not an `Exception`, so that a step's own handlers let it through."""


def serve(mark: str, seconds: float) -> None:
    """Run each file that appears under the name `mark`, and print `mark` after its output."""
    inbox, out, pid = os.path.abspath(mark), os.dup(1), os.getpid()
    os.dup2(1, 2)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    module = sys.modules["__main__"] = ModuleType("__main__")
    for number in itertools.count(1):
        _allow(seconds, interrupt=False)  # for threads that a step left running
        while not os.path.exists(inbox):
            time.sleep(_POLL)
        with open(inbox, encoding="utf-8") as file:
            source = file.read()
        os.unlink(inbox)
        try:
            try:
                _allow(seconds, interrupt=True)
                _run(source, f"<step {number}>", vars(module))
            finally:
                _allow(seconds, interrupt=False)
        except BaseException as error:
            _flush()
            os.write(out, _describe(error).encode(errors="replace"))
        _flush()
        if os.getpid() != pid:  # the step forked, and its child came back here
            os._exit(0)
        os.write(out, mark.encode())


def _run(source: str, name: str, names: dict[str, Any]) -> None:
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    tree = compile(source, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    assert isinstance(tree, ast.Module)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, name, "exec", dont_inherit=True), names)
    if last:
        exec(compile(ast.Interactive([last]), name, "single", dont_inherit=True), names)


def _allow(seconds: float, *, interrupt: bool) -> None:
    """Restart the CPU timers: SIGVTALRM raises in the step, and SIGPROF kills the process."""

    def expire(*_: object) -> None:
        raise TimeLimit(f"the step was stopped after {seconds:g} s of CPU time")

    if sys.platform != "win32":
        signal.signal(signal.SIGVTALRM, expire)
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds if interrupt else 0)
        signal.setitimer(signal.ITIMER_PROF, seconds + _GRACE)


def _describe(error: BaseException) -> str:
    """A traceback with only the steps' own frames."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename[:6] == "<step "]
    lines = traceback.format_list(frames[-5:]) + traceback.format_exception_only(type(error), error)
    return "".join(lines).replace(f"{__name__}.TimeLimit", "TimeLimit")


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
