"""The JSON that goes to the runner and comes back."""

from __future__ import annotations

from typing import Any, TypedDict

PROGRAM_FILE = "solution.py"
MB = 1 << 20


class JobStep(TypedDict, total=False):
    """One thing to do once the program has loaded."""

    kind: str
    """`run` statements, report an expression's `value`, show a `doctest` example's output, or run
    a test file with `unittest` or `pytest`."""
    source: str
    file: str
    """The name that tracebacks give to `source`."""
    local: bool
    """Run it as a part of `check(candidate)`, so that the names it binds are not the program's."""
    needs: str
    """What an assert needs: the `exact` value, its `truth` or its `identity`.
    Without this, an object is reported as the plain value that it equals."""
    test: str
    """A function that makes the assert's comparison, for a value that is not plain data."""
    listed: bool
    """Report an iterator's items in place of the iterator."""
    skip: int
    """How many of a file's tests have run already."""
    given: str
    """The prompt's helpers, which replace the program's before a test file is loaded."""
    modules: list[str]
    """Names under which a test file imports the program."""
    maybe_modules: dict[str, list[str]]
    """Imported modules that may be the program or a library, with the names taken from each."""


class Job(TypedDict, total=False):
    """One program, to be run in one fresh process."""

    program: str
    entry_point: str | None
    """The function that the steps call as `candidate`."""
    steps: list[JobStep]
    stdin: str
    """If present, the program runs as `__main__` on this input."""
    contest: bool
    """Lift the interpreter's limits as contest judges do, and give a function LeetCode's names."""
    token: str
    """Starts each line of `Report.events`."""
    stop_on_error: bool
    time_share: float
    """A multiplier for each step's timeouts."""


class Report(TypedDict):
    """What happened. The program could write to `events`, `stdout` and `stderr`."""

    isolation: str
    events: str
    """A line for the program's loading, then one for each step or test that ended."""
    stdout: str
    stderr: str
    end: str
    """`exit`, `crash`, `timeout`, `output_limit` or `file_limit`."""
    code: int
    """The exit code, or minus the signal."""


class WorkerSettings(TypedDict, total=False):
    """The settings that apply to all of a worker's jobs."""

    limits: dict[str, Any]
    python: str
    preload: list[str]
    readable: list[str]
    files: dict[str, str]
    """Base64 contents by relative path, written to each program's folder."""
    allow_unconfined: bool
    portable: bool


class RunnerFault(Exception):
    """The runner failed, which says nothing about the program."""


class BadSettings(RunnerFault):
    """The runner cannot start with these settings, however often it is tried."""


class CannotConfine(BadSettings):
    """The kernel lacks what confinement needs."""
