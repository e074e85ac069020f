"""`LocalSandbox`: runs programs and commands on this machine, confined."""

import asyncio
import functools
import os
import shutil
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from reflexion_graph import dual
from reflexion_graph.errors import InputError, check_count
from reflexion_graph.sandboxes.base import Limits, PooledSandbox, as_list
from reflexion_graph.sandboxes.commands import CommandJob, CommandReport
from reflexion_graph.sandboxes.local_pool import LocalPool, explaining_errors
from reflexion_graph.sandboxes.runner.protocol import CannotConfine, Job, Report
from reflexion_graph.sandboxes.runner.workers import open_worker

T = TypeVar("T")
StrPath = str | os.PathLike[str]


class LocalSandbox(PooledSandbox[LocalPool]):
    """A pool of warm fork servers, confined by namespaces, Landlock and seccomp.

    Args:
        limits: What a program may use: `Limits`, or a mapping of its fields.
        workers: The most programs at one time. By default, one for each core.
        python: Another interpreter, 3.9 or later, or the folder of a virtual environment.
        preload: Modules to import once, instead of once for each program.
        files: Files to put in each program's folder, by name: text, bytes, or a `Path` to copy.
        readable: More files and folders that programs may read, and import from.
        allow_unconfined: Where the kernel cannot confine, use the portable runner, which gives a
            program all of your permissions.
        portable: Always use the portable runner. This needs `allow_unconfined` too.

    A pickled sandbox carries its settings, and starts its own pool.
    """

    def __init__(
        self,
        *,
        limits: Limits | Mapping[str, Any] | None = None,
        workers: int | None = None,
        python: StrPath | None = None,
        preload: Iterable[str] = (),
        files: Mapping[str, str | bytes | Path] | None = None,
        readable: Iterable[StrPath] = (),
        allow_unconfined: bool = False,
        portable: bool = False,
    ) -> None:
        if workers is not None:
            check_count("workers", workers)
        if portable and not allow_unconfined:
            raise InputError("The portable runner confines nothing: pass allow_unconfined=True.")
        super().__init__(Limits.load(limits or {}), preload, files)
        for path in (paths := as_list(readable)):
            if not os.path.exists(path):
                raise InputError(f"The readable path {path} does not exist.")
        self._settings["readable"] = [os.path.abspath(path) for path in paths]
        if python is not None:
            self._settings["python"] = _interpreter(python)
        self._settings["allow_unconfined"] = allow_unconfined
        self._settings["portable"] = portable
        self._workers = workers
        self._pool = self._new_pool()

    def _new_pool(self) -> LocalPool:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
        pool = LocalPool(self._workers or cores or 1, self._settings)
        weakref.finalize(self, pool.close)  # this also runs at exit
        return pool

    @staticmethod
    @functools.cache
    def can_confine() -> bool:
        """Whether programs can be confined here. It finds out by trying, once."""
        with explaining_errors({}):
            try:
                open_worker({"limits": Limits().dump()}).close()
            except CannotConfine:
                return False
        return True

    def run(self, job: Job) -> Report:
        return self._pool.run_program(job, threading.Event())

    async def arun(self, job: Job) -> Report:
        if type(self).run is not LocalSandbox.run:  # a subclass's own `run` must see every job
            return await super().arun(job)
        return await _cancellable(self._pool.run_program, job)

    def run_command(self, job: CommandJob) -> CommandReport:
        """Run a shell command in a folder. The job has limits of its own."""
        return self._pool.run_command(job, threading.Event())

    async def arun_command(self, job: CommandJob) -> CommandReport:
        # A cancelled call waits for its command to end, so that the folder no longer changes.
        return await dual.joined(_cancellable(self._pool.run_command, job))


@functools.cache
def default_sandbox() -> LocalSandbox:
    """The sandbox that all evaluators share unless they are given one."""
    return LocalSandbox()


async def _cancellable(run: Callable[[Any, threading.Event], T], job: Job | CommandJob) -> T:
    """Run the job on a thread, and set its `stop` event if this call is cancelled."""
    stop = threading.Event()
    try:
        return await dual.offload(run, job, stop)
    except asyncio.CancelledError:
        stop.set()
        raise


def _interpreter(python: StrPath) -> str:
    """The interpreter's path. Symlinks are kept, or a virtual environment would be bypassed."""
    for path in (python, Path(python, "bin", "python"), Path(python, "Scripts", "python.exe")):
        if found := shutil.which(path):
            return os.path.abspath(found)
    raise InputError(f"There is no Python interpreter at {python}.")
