"""The supervisor of one shell command. It outlives a host that is killed, to clean up.

It reads a job as one line of JSON, and prints the report as another. Anything more on standard
input, or its end, stops the command.
"""

from __future__ import annotations

import binascii
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from typing import IO, Any

from . import folders, watch
from .jail import Jail, jails
from .protocol import MB, CannotConfine, RunnerFault
from .toolchains import Toolchains

if sys.platform == "linux":
    from . import kernel

_TEMPORARY = "$TMPDIR"
_TICK = 0.1
_COLLECTED = 64 * MB


class Supervisor:
    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        self._printed, self._kept = 0, bytearray()
        self._half = int(job["keep_kb"] * 1024) // 2
        """How many bytes are kept from each end of the output."""
        self._stopped = self.host_is_gone = False
        if sys.platform == "linux":
            kernel.prctl(kernel.SET_CHILD_SUBREAPER, 1)
            self._descendants = kernel.Descendants()

    def run(self) -> dict[str, Any]:
        """Run the command in the strongest jail that this machine allows."""
        job, reason = self._job, "this is not Linux"
        os.makedirs(job["cache"], exist_ok=True)
        tools = Toolchains(job["command"], job["folder"], job["host_env"], job["env"])
        for kind in jails(job):
            scratch = tempfile.mkdtemp(prefix="reflexion_")
            try:
                return self._run_in(kind, tools, scratch)
            except CannotConfine as error:
                reason = str(error)
            finally:
                folders.remove(scratch)
        return {"unconfined": reason}

    def _run_in(self, kind: type[Jail], tools: Toolchains, scratch: str) -> dict[str, Any]:
        job, temporary = self._job, os.path.join(scratch, "tmp")
        os.mkdir(temporary)
        os.mkdir(os.path.join(scratch, "home"))
        folders.write_texts(temporary, job["temp_files"])
        folders.write_texts(scratch, {"stdin": job["stdin"]})
        jail = kind(job, tools, scratch)
        with jail.guard():
            try:
                began = time.monotonic()
                process = self._start(jail, os.path.join(scratch, "stdin"))
                reader = watch.in_thread(self._read, process.stdout)
                watch.in_thread(jail.serve)
                try:
                    end = self._watch(process, began + job["seconds"])
                finally:
                    code = watch.kill_group(process)
                seconds = time.monotonic() - began
            finally:
                if sys.platform == "linux":
                    kernel.end_descendants()
        reader.join(None if sys.platform == "linux" else 1)  # elsewhere, a daemon may hold the pipe
        omitted = self._printed - len(self._kept)
        gap = f"\n[{omitted:,} bytes left out]\n".encode() if omitted else b""
        output = self._kept[: self._half] + gap + self._kept[self._half :]
        return {
            "code": code if code >= 0 else 128 - code,
            "output": output.decode(errors="replace"),
            "end": "output_limit" if self._flooded() else end,
            "isolation": jail.isolation,
            "seconds": seconds,
            "omitted": omitted,
            "files": _collect(job["collect"], jail.written, temporary),
            "discarded": jail.discards,
        }

    def _start(self, jail: Jail, stdin: str) -> subprocess.Popen[bytes]:
        job = self._job
        given = {key: text.replace(_TEMPORARY, jail.temporary) for key, text in job["env"].items()}
        complaints, complain = os.pipe()

        def confine() -> None:
            try:
                _set_limits(job)
                jail.enter()
            except BaseException as error:
                os.write(complain, (str(error) or repr(error)).encode(errors="replace"))
                raise

        try:
            with open(stdin, "rb") as source:
                return subprocess.Popen(
                    job["command"],
                    shell=True,
                    cwd=job["folder"],
                    env={**jail.env, "TMPDIR": jail.temporary, **given},
                    stdin=source,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                    preexec_fn=None if sys.platform == "win32" else confine,
                )
        except subprocess.SubprocessError:
            raise CannotConfine(os.read(complaints, 1000).decode(errors="replace")) from None
        finally:
            os.close(complaints)
            os.close(complain)

    def _watch(self, process: subprocess.Popen[bytes], deadline: float) -> str:
        """Wait until the command ends or breaks a limit, and say which."""
        waiter = watch.in_thread(process.wait)  # `wait` with a timeout would poll, and so be late
        while True:
            waiter.join(max(min(_TICK, deadline - time.monotonic()), 0))
            if self._stopped:
                raise RunnerFault("the command was stopped")
            if process.returncode is not None:
                return "exit"
            if self._flooded():
                return "output_limit"
            if time.monotonic() >= deadline:
                return "timeout"
            if sys.platform == "linux" and (limit := self._limit_hit()):
                return limit

    def _limit_hit(self) -> str | None:
        found, memory = self._descendants.scan(), self._job["memory_mb"] * MB
        if sum(threads for threads, _ in found.values()) > self._job["processes"] + 2:
            return "process_limit"  # two of them are the jail's own
        if sum(size for _, size in found.values()) <= memory:
            return None
        shares = (kernel.own_share(pid, size) for pid, (_, size) in found.items())
        return "memory_limit" if sum(shares) > memory else None

    def _flooded(self) -> bool:
        return bool(self._printed > self._job["output_mb"] * MB)

    def _read(self, stream: IO[bytes]) -> None:
        while not self._flooded() and (data := os.read(stream.fileno(), 1 << 16)):
            self._printed += len(data)
            self._kept += data
            del self._kept[self._half : max(len(self._kept) - self._half, 0)]

    def await_host(self, host: IO[bytes]) -> None:
        self.host_is_gone = not host.read(1)
        self._stopped = True


def _set_limits(job: dict[str, Any]) -> None:
    import resource

    for kind, limit in ((resource.RLIMIT_FSIZE, job["file_mb"] * MB), (resource.RLIMIT_CORE, 0)):
        ceiling = resource.getrlimit(kind)[1]
        limit = int(limit if ceiling == resource.RLIM_INFINITY else min(limit, ceiling))
        resource.setrlimit(kind, (limit, limit))


def _collect(patterns: list[str], folder: str, temporary: str) -> dict[str, str]:
    """Read the regular files that match, in base64. No link is followed."""
    files, room = {}, _COLLECTED
    for pattern in patterns:
        prefix = f"{_TEMPORARY}/" if pattern.startswith(f"{_TEMPORARY}/") else ""
        root = os.path.realpath(temporary if prefix else folder)
        for path in folders.matching(root, pattern[len(prefix) :]):
            name = prefix + os.path.relpath(path, root).replace(os.sep, "/")
            with contextlib.suppress(OSError), open(path, "rb") as file:
                if name not in files and os.path.getsize(path) <= room:
                    data = file.read()
                    room -= len(data)
                    files[name] = binascii.b2a_base64(data, newline=False).decode()
    return files


def main() -> None:
    # This is not `sys.stdin`, since Python aborts if a thread is still reading that at exit.
    host = open(0, "rb", closefd=False)  # noqa: SIM115
    job = json.loads(host.readline())
    supervisor = Supervisor(job)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("the command was stopped"))
    watch.in_thread(supervisor.await_host, host)
    try:
        print(json.dumps(supervisor.run()), flush=True)
    except RunnerFault as error:
        sys.exit(str(error))
    finally:
        if supervisor.host_is_gone and job.get("temporary_cache"):
            folders.remove(job["cache"])
