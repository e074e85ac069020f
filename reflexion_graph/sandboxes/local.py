"""Code on this machine: confined programs and commands, and sessions that run step by step."""

import atexit
import functools
import math
import os
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from reflexion_graph.errors import InputError, SandboxOutage, check_count
from reflexion_graph.sandboxes.base import Cancellation, Limits, PooledSandbox, as_list, cancellable
from reflexion_graph.sandboxes.commands import CommandJob, CommandReport
from reflexion_graph.sandboxes.local_commands import CommandPool
from reflexion_graph.sandboxes.runner.protocol import (
    BadSettings,
    CannotConfine,
    Job,
    Report,
    RunnerFault,
    WorkerSettings,
)
from reflexion_graph.sandboxes.runner.watch import Watch

if TYPE_CHECKING:
    from reflexion_graph.sandboxes.runner.workers import Worker

StrPath = str | os.PathLike[str]


class LocalSandbox(PooledSandbox["_WorkerPool"]):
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
        self._settings["readable"] = [_existing(path) for path in as_list(readable)]
        if python is not None:
            self._settings["python"] = _interpreter(python)
        self._workers = workers
        self._allow_unconfined = allow_unconfined
        self._portable = portable
        self._pool = self._new_pool()

    def _new_pool(self) -> "_WorkerPool":
        return _WorkerPool(self._workers or _cores())

    @staticmethod
    @functools.cache
    def can_confine() -> bool:
        """Whether programs can be confined here. It finds out by trying, once."""
        from reflexion_graph.sandboxes.runner.workers import open_worker

        try:
            open_worker({"limits": Limits().dump()}, unconfined=False).close()
        except CannotConfine:
            return False
        except (RunnerFault, OSError) as error:
            raise SandboxOutage(f"The local sandbox failed: {error}") from error
        return True

    def run(self, job: Job) -> Report:
        return self._run(job, Cancellation())

    async def arun(self, job: Job) -> Report:
        if type(self).run is not LocalSandbox.run:  # a subclass's own `run` must see every job
            return await super().arun(job)
        return await cancellable(functools.partial(self._run, job), wait=False)

    def _run(self, job: Job, cancellation: Cancellation) -> Report:
        with self._translate_errors():
            return self._pool.run(job, self._open_worker, cancellation)

    def run_command(self, job: CommandJob) -> CommandReport:
        """Run a shell command in a folder. The job has limits of its own."""
        return self._run_command(job, Cancellation())

    async def arun_command(self, job: CommandJob) -> CommandReport:
        return await cancellable(functools.partial(self._run_command, job), wait=True)

    def _run_command(self, job: CommandJob, cancellation: Cancellation) -> CommandReport:
        request = job.request()
        request["readable"] += self._settings["readable"]
        request.update(allow_unconfined=self._allow_unconfined, portable=self._portable)
        with self._translate_errors():
            return self._pool.commands.run(request, cancellation)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except CannotConfine as error:
            raise InputError(
                f"Programs cannot be confined on this machine ({error}). Use E2BSandbox "
                "(--sandbox e2b), or let them run with all your rights: "
                "LocalSandbox(allow_unconfined=True)."
            ) from None
        except BadSettings as error:
            python = self._settings.get("python", sys.executable)
            raise InputError(f"The sandbox cannot start {python}: {error}") from None
        except (RunnerFault, OSError) as error:
            raise SandboxOutage(f"The local sandbox failed: {error}") from error

    def _open_worker(self) -> "Worker":
        from reflexion_graph.sandboxes.runner.workers import PortableWorker, open_worker

        if self._portable:
            return PortableWorker(self._settings)
        return open_worker(self._settings, unconfined=self._allow_unconfined)


@functools.cache
def default_sandbox() -> LocalSandbox:
    """The pool that all evaluators share unless they are given one."""
    return LocalSandbox()


class _WorkerPool:
    def __init__(self, size: int) -> None:
        self.commands = CommandPool()
        self._size = size
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()
        self._slots = threading.Semaphore(size)
        self._lock = threading.Lock()
        weakref.finalize(self, _close_all, self._idle)
        _install_hooks()
        _pools.add(self)

    def run(
        self, job: Job, open_worker: Callable[[], "Worker"], cancellation: Cancellation
    ) -> Report:
        with self._slots:
            if cancellation.requested:
                raise RunnerFault("the job was cancelled")
            with self._lock:
                worker = self._idle.pop() if self._idle else None
            worker = worker or open_worker()
            self._busy.add(worker)
            healthy = False
            try:
                with cancellation.calling(worker.interrupt):
                    report = worker.run(job)
                healthy = not cancellation.requested
                return report
            except (RunnerFault, OSError):
                if not cancellation.requested:
                    with self._lock:  # the idle workers may have died too, so retry on a new one
                        _close_all(self._idle)
                raise
            finally:
                with self._lock:
                    healthy = healthy and worker in self._busy
                    self._busy.discard(worker)
                    if healthy:
                        self._idle.append(worker)
                if not healthy:
                    worker.close()

    def close(self) -> None:
        self.commands.close()
        with self._lock:
            while self._busy:
                self._busy.pop().interrupt()
            _close_all(self._idle)

    def reset_after_fork(self) -> None:
        """Reset in a forked child: the workers are the parent's, and a lock may be held."""
        for worker in (*self._idle, *self._busy):
            worker.abandon()
        self.commands.abandon()
        self.commands = CommandPool()
        self._idle.clear()
        self._busy.clear()
        self._slots = threading.Semaphore(self._size)
        self._lock = threading.Lock()


_pools: "weakref.WeakSet[_WorkerPool]" = weakref.WeakSet()


@functools.cache
def _install_hooks() -> None:
    def on_all(action: Callable[[_WorkerPool], None]) -> None:
        for pool in list(_pools):
            action(pool)

    atexit.register(on_all, _WorkerPool.close)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: on_all(_WorkerPool.reset_after_fork))


def _close_all(workers: list["Worker"]) -> None:
    while workers:
        workers.pop().close()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _existing(path: StrPath) -> str:
    if not os.path.exists(path):
        raise InputError(f"The readable path {path} does not exist.")
    return os.path.abspath(path)


def _interpreter(python: StrPath) -> str:
    """The interpreter's path. Symlinks are kept, or a virtual environment would be bypassed."""
    for path in (python, Path(python, "bin", "python"), Path(python, "Scripts", "python.exe")):
        if found := shutil.which(path):
            return os.path.abspath(found)
    raise InputError(f"There is no Python interpreter at {python}.")


@dataclass(frozen=True)
class StepOutput:
    """What one step printed."""

    text: str
    end: str | None = None
    """How the program ended, as in a `Report`, if it did not survive the step."""
    code: int = 0


class Interpreter:
    """One long-lived program that runs code step by step.

    It has a worker of its own, so that waiting for a model does not block the sandbox's pool.
    """

    def __init__(self, sandbox: LocalSandbox) -> None:
        self._sandbox = sandbox
        self._mark = f".step-{os.urandom(8).hex()}"
        self._requests: SimpleQueue[str] = SimpleQueue()
        self._replies: SimpleQueue[StepOutput | Exception] = SimpleQueue()
        source = resources.files("reflexion_graph.sandboxes.runner").joinpath("repl.py")
        program = f"{source.read_text('utf-8')}\nserve({self._mark!a}, {sandbox.limits.seconds})\n"
        with sandbox._translate_errors():
            self._worker = sandbox._open_worker()
        self._supervisor = threading.Thread(
            target=self._supervise, args=({"program": program},), daemon=True
        )
        self._supervisor.start()

    def run(self, code: str) -> StepOutput:
        """Run one step. After an exception, or a step with an `end`, only `close` may be called."""
        self._requests.put(code)
        with self._sandbox._translate_errors():
            if isinstance(reply := self._replies.get(), Exception):
                raise reply
        return reply

    def close(self) -> None:
        self._worker.interrupt()
        self._supervisor.join()
        self._worker.close()

    def _supervise(self, job: Job) -> None:
        def watch(job: Job, settings: WorkerSettings, folder: str) -> Watch:
            return _StepWatch(job, settings, folder, self._mark, self._requests, self._replies)

        try:
            report = self._worker.run(job, watch)
        except Exception as error:
            self._replies.put(error)
        else:
            self._replies.put(StepOutput(report["stdout"], report["end"], report["code"]))


class _StepWatch(Watch):
    """Passes steps in through the program's folder, and applies the limits to each one."""

    def __init__(
        self,
        job: Job,
        settings: WorkerSettings,
        folder: str,
        mark: str,
        requests: SimpleQueue[str],
        replies: SimpleQueue[StepOutput | Exception],
    ) -> None:
        super().__init__(job, settings, folder)
        self._mark, self._requests, self._replies = mark, requests, replies
        self._output_limit, self._wall_limit = self._output, self._wall
        self._running = False

    def add(self, stream: bytearray, data: bytes) -> None:
        mark = self._mark.encode()
        start = max(0, len(self.stdout) - len(mark))
        super().add(stream, data)
        if self._running and (place := self.stdout.find(mark, start)) >= 0:
            text = self.stdout[:place].decode(errors="replace")
            del self.stdout[: place + len(mark)]
            self._running, self._output = False, self._output_limit
            self._replies.put(StepOutput(text))

    def check(self, pid: int | None) -> None:
        if not self._running and self._lines:
            self._step, self._total = 0.0, math.inf  # the wait for a step is not timed
            if not self._requests.empty():
                self._send(self._requests.get())
        self._wall = self._wall_limit if self._running else math.inf
        super().check(pid)

    def _send(self, code: str) -> None:
        """Write a new file and rename it: the program may have left a symlink under any name."""
        self._running = True
        try:
            descriptor, path = tempfile.mkstemp(dir=self._folder)
            with open(descriptor, "wb") as file:
                file.write(code.encode(errors="replace"))
            os.replace(path, os.path.join(self._folder, self._mark))
        except IsADirectoryError:
            self.limit_hit = "crash"
