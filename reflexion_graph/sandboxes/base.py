"""The `Sandbox` interface, its limits, and what the built-in sandboxes share.

A sandbox turns a job into a report, both plain JSON. It judges nothing, and never sees an
expected value.
"""

import base64
import functools
import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path, PurePath
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

from pydantic import Field, PositiveInt

from reflexion_graph._util.records import Record
from reflexion_graph.dual import offload
from reflexion_graph.errors import InputError, SandboxOutage, os_errors_as_input
from reflexion_graph.sandboxes.runner.protocol import Job, Report, WorkerSettings

Amount = Annotated[float, Field(gt=0, le=1e6)]


class Limits(Record):
    """The most that a program may use."""

    seconds: Amount = 5
    """CPU time, for loading the program and again for each test."""
    wall_seconds: Amount | None = None
    """Wall-clock time for each of those, not counting waits for a core. Default: 3 x `seconds`."""
    memory_mb: Amount = 2048
    """Address space of each process."""
    output_mb: Amount = 16
    """The size of all that it prints and returns."""
    file_mb: Amount = 64
    """The size of each file, and of its whole folder."""
    processes: PositiveInt = 64
    """Processes and threads at one time."""


class FinalOutage(SandboxOutage):
    """An outage that callers must not retry: the sandbox already has, or no retry could help."""


class Sandbox(ABC):
    """Runs programs. It starts lazily, and serves many threads and tasks at once."""

    @abstractmethod
    def run(self, job: Job) -> Report:
        """Return the runner's report. Raise `SandboxOutage` only if the sandbox itself fails."""

    async def arun(self, job: Job) -> Report:
        """Like `run`. Override it where there is a native async client."""
        return await offload(self.run, job)

    def close(self) -> None:  # noqa: B027
        """Release every resource. A later `run` starts the sandbox again."""

    async def aclose(self) -> None:
        await offload(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()


def runner_script(job: Job, *, limits: Limits | None = None) -> str:
    """A script for any Python 3.9+ that runs `job` and prints the report as one line of JSON.

    It confines the program where the kernel can. Elsewhere, the machine that it runs on is the
    only boundary.
    """
    settings = {"limits": (limits or Limits()).dump(), "allow_unconfined": True}
    return (
        f"{runner_source()}\n"
        "import json\n"
        "from reflexion_runner import watch, workers\n"
        f"job, settings = {job!a}, {settings!a}\n"
        "worker = workers.open_worker(settings)\n"
        "try:\n"
        "    print(json.dumps(worker.run(job, watch.Watch(job, settings))))\n"
        "finally:\n"
        "    worker.close()\n"
    )


@functools.cache
def runner_source() -> str:
    """Code that unpacks the runner on another machine as the package `reflexion_runner`."""
    folder = resources.files("reflexion_graph.sandboxes.runner")
    files = {f.name: f.read_text("utf-8") for f in folder.iterdir() if f.name.endswith(".py")}
    return (
        "import atexit, pathlib, shutil, sys, tempfile\n"
        "_package = pathlib.Path(tempfile.mkdtemp(prefix='reflexion-'), 'reflexion_runner')\n"
        "atexit.register(shutil.rmtree, _package.parent, ignore_errors=True)\n"
        "_package.mkdir()\n"
        f"for _name, _text in {files!a}.items():\n"
        "    (_package / _name).write_text(_text, 'utf-8')\n"
        "sys.path.insert(0, str(_package.parent))\n"
    )


class ScaledTimeouts(Sandbox):
    """Wraps a sandbox and multiplies each test's timeout, for a problem known to be slow."""

    def __init__(self, sandbox: Sandbox, factor: int) -> None:
        self._sandbox = sandbox
        self._factor = factor

    def run(self, job: Job) -> Report:
        return self._sandbox.run(self._scaled(job))

    async def arun(self, job: Job) -> Report:
        return await self._sandbox.arun(self._scaled(job))

    def _scaled(self, job: Job) -> Job:
        return {**job, "time_share": job.get("time_share", 1) * self._factor}


class Pool(ABC):
    """A sandbox's processes or machines. A forked child leaves them to its parent."""

    instances: ClassVar["weakref.WeakSet[Pool]"] = weakref.WeakSet()

    def __init__(self) -> None:
        self.reset()
        self.instances.add(self)

    @abstractmethod
    def reset(self) -> None:
        """Make the pool empty, with new locks, without stopping anything that it held."""

    def after_fork(self) -> None:
        self.reset()

    @abstractmethod
    def close(self) -> None: ...


def _after_fork() -> None:
    for pool in list(Pool.instances):
        pool.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

P = TypeVar("P", bound=Pool)


class PooledSandbox(Sandbox, Generic[P]):
    """A sandbox with a pool. A pickled copy keeps the settings, and opens a pool of its own."""

    _pool: P

    def __init__(
        self, limits: Limits, preload: Iterable[str], files: Mapping[str, str | bytes | Path] | None
    ) -> None:
        self.limits = limits
        self._settings: WorkerSettings = {
            "limits": limits.dump(),
            "preload": as_list(preload),
            "files": {name: _encoded(name, content) for name, content in (files or {}).items()},
        }

    @abstractmethod
    def _new_pool(self) -> P: ...

    def close(self) -> None:
        self._pool.close()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_pool"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._pool = self._new_pool()


def as_list(items: Any) -> list[Any]:
    """Accept one name or path, or several, and return a list."""
    return [items] if isinstance(items, str | os.PathLike) else list(items)


def _encoded(name: str, content: str | bytes | Path) -> str:
    path = PurePath(name)
    if path.anchor or ".." in path.parts or not path.parts:
        raise InputError(f"The file name {name!r} must lie within the program's folder.")
    with os_errors_as_input("read", content):
        data = content.read_bytes() if isinstance(content, Path) else content
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()
