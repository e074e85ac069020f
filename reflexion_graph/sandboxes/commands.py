"""A shell command in a folder: the job, the report, and the interface of what runs it."""

import base64
import os
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, Protocol, runtime_checkable

from pydantic import Field, PositiveInt, field_validator

from reflexion_graph._util.records import Record
from reflexion_graph.errors import InputError
from reflexion_graph.sandboxes.base import Amount

MEMORY_MB = 8192
_LONGEST = 130_000


class CommandJob(Record):
    """One shell command, and the most that it may use."""

    command: str
    folder: Path
    """Its working folder. It may change everything there but `.git`."""
    discard: bool = False
    """Throw its changes to the folder away, where the sandbox can. Then `collect` finds only the
    files that it wrote, and the variable `REFLEXION_DISCARDS` is set."""
    env: dict[str, str] = {}
    """Laid over a clean environment. `$TMPDIR` in a value is its private temporary folder."""
    stdin: str = ""
    seconds: Amount = 600
    """Wall-clock time."""
    memory_mb: Amount = MEMORY_MB
    """Resident memory of all its processes together."""
    processes: PositiveInt = 4096
    """Processes and threads at one time."""
    file_mb: Amount = 4096
    """For each file that it writes."""
    output_mb: Amount = 256
    """It is stopped once it has printed this much."""
    keep_kb: Amount = 1024
    """How much of the output the report keeps: half from the start and half from the end."""
    readable: list[Path] = []
    writable: list[Path] = []
    ports: list[Annotated[int, Field(ge=1, le=65535)]] = []
    """TCP ports of the host's loopback that it may connect to."""
    installs: bool = False
    """Give it the host's network, and keep what it downloads to the host's package caches."""
    temp_files: dict[str, str] = {}
    """Text files to put in the temporary folder, by name."""
    collect: list[str] = []
    """Glob patterns of files to return: relative to the folder, or starting with `$TMPDIR/`."""
    cache: Path | None = None
    """Where build caches are kept. By default, they last until the sandbox is closed."""

    @field_validator("temp_files", "collect")
    @classmethod
    def _inside(cls, names: Any) -> Any:
        for name in names:
            path = PurePath(name)
            if path.anchor or ".." in path.parts or not path.parts:
                raise ValueError(f"{name!r} must be a relative path without '..'")
        return names

    @field_validator("command", "env")
    @classmethod
    def _passable(cls, value: Any) -> Any:
        texts = [value] if isinstance(value, str) else [*value, *value.values()]
        if any("\0" in text for text in texts):
            raise ValueError("it cannot hold a NUL character")
        if any(len(text.encode(errors="replace")) > _LONGEST for text in texts):
            raise ValueError(f"a process cannot be given a text of over {_LONGEST:,} bytes")
        if isinstance(value, dict) and any("=" in name or not name for name in value):
            raise ValueError("a variable's name cannot be empty or hold '='")
        return value

    def request(self) -> dict[str, Any]:
        """The job as the runner takes it, with absolute paths that are known to exist."""
        if not self.folder.is_dir():
            raise InputError(f"The command's folder {self.folder} does not exist.")
        for path in (*self.readable, *self.writable):
            if not path.exists():
                raise InputError(f"The path {path}, which the command is given, does not exist.")
        return {
            **self.model_dump(),
            "folder": os.path.abspath(self.folder),
            "readable": [os.path.abspath(path) for path in self.readable],
            "writable": [os.path.abspath(path) for path in self.writable],
            "cache": self.cache and os.path.abspath(self.cache),
        }


@dataclass(frozen=True)
class CommandReport:
    """What happened. A command that fails has a report like any other."""

    code: int
    """The exit code. As in a shell, signal N gives 128 + N."""
    output: str
    """Standard output and error together, in the order written."""
    end: Literal["exit", "timeout", "memory_limit", "output_limit", "process_limit"]
    isolation: str
    seconds: float = 0.0
    omitted: int = 0
    """How many bytes were left out of the middle of `output`."""
    files: dict[str, bytes] = field(default_factory=dict)
    """The files that matched `collect`, named as its patterns name them."""
    discarded: bool = False
    """Whether its changes to the folder were thrown away, so that the folder is as it was."""


def read_report(answer: dict[str, Any]) -> CommandReport:
    """The report in a runner's answer."""
    files = {name: base64.b64decode(data) for name, data in answer["files"].items()}
    return CommandReport(**{**answer, "files": files})


@runtime_checkable
class CommandRunner(Protocol):
    """Runs commands, for many threads and tasks at once.

    It raises `SandboxOutage` if it fails itself. A call that is cancelled stops its command.
    """

    def run_command(self, job: CommandJob) -> CommandReport: ...

    async def arun_command(self, job: CommandJob) -> CommandReport: ...
