"""`E2BSandbox`: sends each job to a pooled machine's Jupyter kernel, as a cell.

The kernel only supervises the runner, which applies the limits. The SDK's own timeout merely
interrupts a kernel, and a fresh kernel for each program would be slow.

A command does not use the kernel: its folder is uploaded, and the runner is started by a shell.
"""

import base64
import functools
import io
import json
import os
import tarfile
import weakref
import zlib
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from reflexion_graph import dual
from reflexion_graph._util.gitignore import SECRETS
from reflexion_graph.errors import InputError
from reflexion_graph.sandboxes.base import FinalOutage, Limits, PooledSandbox, runner_source
from reflexion_graph.sandboxes.commands import CommandJob, CommandReport, read_report
from reflexion_graph.sandboxes.e2b.pool import MachinePool, Quota
from reflexion_graph.sandboxes.e2b.sdk import Machine, RequestError, read_key
from reflexion_graph.sandboxes.neighbours import private_paths
from reflexion_graph.sandboxes.runner.protocol import MB, Job, Report
from reflexion_graph.sandboxes.runner.watch import wall_seconds
from reflexion_graph.sandboxes.runner.workers import UNCONFINED

_MEMORY_MB = 1024
"""E2B's own template has 2048 MB, which a program must share with Jupyter."""
_PAUSES = (0.5, 2.0)
"""Seconds before each retry of a job."""
_SLACK_SECONDS = 120
_LARGEST_MB = 500
_Send = Callable[[Machine, str], Awaitable[str]]
"""Sends a job to a machine and returns the output, in which a given mark encloses the answer."""

_SETUP_CELL = """
from reflexion_runner.remote import ProgramServer
_reflexion_server = ProgramServer({settings!a})
"""
_JOB_CELL = "print({mark!a}, _reflexion_server.run({job!a}), {mark!a})"
_COMMAND_SCRIPT = """
from reflexion_runner.remote import run_command
print({mark!a}, run_command(__file__, {job!a}), {mark!a})
"""


class E2BSandbox(PooledSandbox[MachinePool]):
    """A pool of E2B sandboxes, cut off from the internet, that run `LocalSandbox`'s runner.

    Args:
        limits: What a program may use: `Limits`, or a mapping of its fields. Unless it is given,
            `memory_mb` is 1024 here.
        template: A template of your own, built on E2B's code interpreter.
        preload: Modules to import once, instead of once for each program.
        files: Files to put in each program's folder, by name: text, bytes, or a `Path` to copy.
        api_key: By default, the value of `E2B_API_KEY`.
        workers: The most E2B sandboxes at one time. Each runs one program at a time.
        starts_per_second: How fast new ones may be started.
        max_age_seconds: How long the plan lets one live. It is replaced before then.
        idle_seconds: The longest that an unused one is kept, and paid for.

    The defaults fit E2B's free plan. Its limits are for the whole account, so the ranks of a
    distributed job (`WORLD_SIZE`) divide `workers` and `starts_per_second` among them.

    A pickled sandbox carries its settings but not the key: it reads `E2B_API_KEY` where it is
    used, and starts its own pool.
    """

    def __init__(
        self,
        *,
        limits: Limits | Mapping[str, Any] | None = None,
        template: str | None = None,
        preload: Iterable[str] = (),
        files: Mapping[str, str | bytes | Path] | None = None,
        api_key: str | None = None,
        workers: int = 20,
        starts_per_second: float = 1,
        max_age_seconds: float = 3600,
        idle_seconds: float = 120,
    ) -> None:
        given = Limits.load(limits or {})
        if "memory_mb" not in given.model_fields_set:
            given = given.replace(memory_mb=_MEMORY_MB)
        super().__init__(given, preload, files)
        self._settings["allow_unconfined"] = True
        self._template, self.command_memory_mb = template, given.memory_mb
        quota = Quota.load(
            {
                "workers": workers,
                "starts_per_second": starts_per_second,
                "max_age_seconds": max_age_seconds,
                "idle_seconds": idle_seconds,
            }
        )
        size = os.environ.get("WORLD_SIZE", "")  # set by torchrun and accelerate
        ranks = max(int(size), 1) if size.isdecimal() else 1
        self._quota = quota.replace(
            workers=max(quota.workers // ranks, 1),
            starts_per_second=quota.starts_per_second / ranks,
        )
        self._pool = self._new_pool(read_key(api_key))

    def _new_pool(self, key: str | None = None) -> MachinePool:
        pool = MachinePool(self._quota, functools.partial(Machine, key, self._template))
        weakref.finalize(self, pool.kill_all).atexit = False
        return pool

    def run(self, job: Job) -> Report:
        return dual.run_sync(self.arun(job))

    async def arun(self, job: Job) -> Report:
        _, allowed = wall_seconds(job, self._settings["limits"])
        # This is far longer than the runner allows, so that a slow program is never an outage.
        seconds = _SLACK_SECONDS + min(2 * allowed, self._quota.max_age_seconds)

        async def send(machine: Machine, mark: str) -> str:
            cell = _JOB_CELL.format(job=json.dumps(job), mark=mark)
            if not machine.traffic:  # A new machine's kernel must first load the runner.
                setup = _SETUP_CELL.format(settings=json.dumps(self._settings))
                cell = await dual.offload(runner_source) + setup + cell
            return await machine.execute(cell, seconds)

        report: Report = await self._with_retries(send)
        return report

    def run_command(self, job: CommandJob) -> CommandReport:
        """Run a shell command in a copy of a folder. Only the files in `collect` come back."""
        return dual.run_sync(self.arun_command(job))

    async def arun_command(self, job: CommandJob) -> CommandReport:
        if job.readable or job.writable:
            raise InputError("A command on E2B sees only its folder, and no readable or writable.")
        if job.ports or job.installs:
            raise InputError("A command on E2B cannot reach this machine's ports, or set it up.")
        if "memory_mb" not in job.model_fields_set:
            job = job.replace(memory_mb=self.command_memory_mb)
        request = await dual.offload(job.request)
        archive = await dual.offload(_pack, request["folder"])
        runner = await dual.offload(runner_source)
        text = json.dumps({**request, "folder": None, "cache": None})
        seconds = _SLACK_SECONDS + min(job.seconds, self._quota.max_age_seconds)

        async def send(machine: Machine, mark: str) -> str:
            script = _COMMAND_SCRIPT.format(mark=mark, job=text)
            files = {f"{mark}.tar.gz": archive, f"{mark}.py": (runner + script).encode()}
            return await machine.shell(f"python3 -I {mark}.py", files, seconds)

        return read_report({**await self._with_retries(send), "discarded": True})

    async def _with_retries(self, send: _Send) -> Any:
        """A job has no side effects, so it is run again if its answer does not arrive whole."""
        try:
            return await dual.retry(lambda: self._run_once(send), on=RequestError, pauses=_PAUSES)
        except RequestError as fault:
            raise fault.outage() from None

    async def _run_once(self, send: _Send) -> Any:
        mark = os.urandom(8).hex()
        member = await self._pool.acquire()
        try:
            report = _read_answer(await send(member.machine, mark), mark)
        except RequestError as fault:
            if fault.status == 429:
                self._pool.release(member)
            else:
                self._pool.retire(member, lost=True)
            if member.pool_closed:
                raise FinalOutage("The E2B sandbox was closed.") from None
            raise
        except BaseException:  # the program may still be running
            self._pool.retire(member)
            raise
        if report["isolation"] == UNCONFINED:  # the program had the whole machine to itself
            self._pool.retire(member)
            return {**report, "isolation": "e2b"}
        self._pool.release(member)
        return {**report, "isolation": f"e2b+{report['isolation']}"}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy of an evaluator shares the key and the plan's limits."""
        return self


def _pack(folder: str) -> bytes:
    """Archive the folder, leaving out `.git`, bytecode, secrets, environments and private files."""
    size, private = 0, private_paths(Path(folder))

    def choose(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        nonlocal size
        path = Path(folder, member.name)
        if member.isdev() or path.name in (".git", "__pycache__") or str(path) in private:
            return None
        if (path / "pyvenv.cfg").exists() if member.isdir() else member.name in SECRETS:
            return None
        if (size := size + member.size) > _LARGEST_MB * MB:
            raise InputError(f"{folder} is too large to send to E2B: the most is {_LARGEST_MB} MB.")
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member

    packed = io.BytesIO()
    try:
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
            for name in os.listdir(folder):
                archive.add(os.path.join(folder, name), name, filter=choose)
    except OSError as error:
        raise InputError(f"Cannot send {error.filename} to E2B: {error.strerror}.") from None
    return packed.getvalue()


def _read_answer(printed: str, mark: str) -> Any:
    """The report. The marks and zlib's checksum detect one that is cut, damaged or stale."""
    parts = printed.split(mark)
    if len(parts) != 3:
        raise RequestError("its answer was cut short")
    try:
        answer = json.loads(zlib.decompress(base64.b64decode(parts[1])))
    except (ValueError, zlib.error):
        raise RequestError("its answer was damaged") from None
    if "refusal" in answer:
        raise InputError(f"The E2B sandbox cannot start its Python: {answer['refusal']}")
    return answer["report"]
