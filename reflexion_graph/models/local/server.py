"""llama.cpp's server in a child process: one for each model, started when needed."""

import atexit
import json
import mmap
import os
import secrets
import struct
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO

from reflexion_graph.errors import ModelOutage
from reflexion_graph.models.local.source import Source

_KEY = b"tokenizer.chat_template"
_ENTRY = struct.pack("<Q", len(_KEY)) + _KEY + struct.pack("<I", 8)  # 8: the value is a string
_METADATA_BYTES = 64 << 20

# Runs before the model's own template, and folds each message's calls into its text.
_FOLD_CALLS = r"""
{%- set folded = namespace(messages=[], text="") -%}
{%- for message in messages -%}
  {%- if message.tool_calls -%}
    {%- set folded.text = message.content or "" -%}
    {%- for call in message.tool_calls -%}
      {%- set folded.text = folded.text ~ ("\n" if folded.text else "")
          ~ '<tool_call>\n{"name": "' ~ call.function.name ~ '", "arguments": '
          ~ (call.function.arguments | tojson) ~ '}\n</tool_call>' -%}
    {%- endfor -%}
    {%- set folded.messages = folded.messages + [{"role": message.role, "content": folded.text}] -%}
  {%- else -%}
    {%- set folded.messages = folded.messages + [message] -%}
  {%- endif -%}
{%- endfor -%}
{%- set messages = folded.messages -%}"""


@dataclass(frozen=True)
class ServerSettings:
    """Models with equal settings share a server."""

    source: Source
    context_tokens: int
    slots: int
    thinking: bool

    @property
    def name(self) -> str:
        """The model's name in replies."""
        return f"local:{self.source.name.rpartition('/')[2]}"


@dataclass(frozen=True)
class ServerProcess:
    process: subprocess.Popen[bytes]
    gguf: Path
    url: str
    key: str = field(repr=False)


class LlamaServer:
    """Starts the process for one model when it is needed, and again if it has died."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._running: ServerProcess | None = None
        self._owner = os.getpid()
        atexit.register(self.stop)

    def running(self) -> ServerProcess | None:
        """The live server, if there is one. This never waits."""
        running = self._running
        return running if running and running.process.poll() is None else None

    def start(self) -> ServerProcess:
        """The live server, started first if there is none or the weights have changed."""
        from reflexion_graph.models.local.cache import gguf_for

        with self._lock:
            gguf = gguf_for(self._settings.source)
            running = self.running()
            if running is None or running.gguf != gguf:
                self.stop()
                running = self._running = _launch(self._settings, gguf)
            return running

    def stop(self) -> None:
        running, self._running = self._running, None
        if running and os.getpid() == self._owner:
            _end(running.process)


_servers: dict[tuple[int, ServerSettings], LlamaServer] = {}


def server_for(settings: ServerSettings) -> LlamaServer:
    key = (os.getpid(), settings)  # A forked process has to start its own server.
    return _servers.get(key) or _servers.setdefault(key, LlamaServer(settings))


def _launch(settings: ServerSettings, gguf: Path) -> ServerProcess:
    key = secrets.token_urlsafe(32)
    try:
        message = asdict(settings) | {"template": _template_with_tool_calls(gguf), "path": gguf}
    except (OSError, ValueError) as error:
        raise ModelOutage(f"Cannot read {gguf}: {error}.") from error
    message |= {"name": settings.name, "key": key, "threads": _threads(), "parent": os.getpid()}
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("child.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            # By default OpenMP's idle threads spin, which is very slow when cores are shared.
            env={"GOMP_SPINCOUNT": "2000", **os.environ},
            start_new_session=True,  # Ctrl-C in the terminal must not reach the server.
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert process.stdin and process.stdout
        try:
            with suppress(BrokenPipeError):  # The log says why the child has exited.
                process.stdin.write(json.dumps(message, default=str).encode() + b"\n")
                process.stdin.flush()
            address = process.stdout.readline().decode().strip()
            if not address:
                raise _failure(gguf, process.wait(), log, key)
        except BaseException:
            _end(process)
            raise
    return ServerProcess(process, gguf, f"{address}/v1", key)


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with suppress(BrokenPipeError), process:  # Leaving the block closes the pipes and waits.
        pass


def _failure(gguf: Path, code: int, log: IO[bytes], key: str) -> ModelOutage:
    log.seek(0)
    lines = log.read().decode(errors="replace").replace(key, "***").strip().splitlines()
    tail = "".join(f"\n  {line[:300]}" for line in lines[-12:])
    cause = {
        -9: "it was killed, most likely for lack of memory",
        -4: "this processor lacks instructions that it needs",
    }.get(code, f"exit status {code}")
    return ModelOutage(f"llama.cpp's server could not start on {gguf}: {cause}.{tail}")


def _threads() -> int:
    """The physical cores that this process may use, within its container's quota."""
    if (chosen := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(chosen):
        return int(chosen)
    if not hasattr(os, "sched_getaffinity"):
        return -1  # llama.cpp counts the performance cores itself
    usable = os.sched_getaffinity(0)
    count = len(usable)
    with suppress(OSError):
        siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        count = len({Path(siblings.format(cpu)).read_text() for cpu in usable})
    with suppress(OSError, ValueError):  # Without a limit, the quota is "max".
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        count = min(count, max(1, quota // period))
    return count


def _template_with_tool_calls(gguf: Path) -> str:
    """The template to serve a GGUF with, or "" if its own will do.

    Some, such as SmolLM3's, ask for `<tool_call>` but never show one. llama.cpp learns the syntax
    by rendering a sample call, so it would leave calls as text, and drop them from the prompt.
    """
    template = _read_template(gguf)
    if "<tool_call>" in template and "tool_calls" not in template:
        return _FOLD_CALLS + template
    return ""


def _read_template(gguf: Path) -> str:
    """Finds the entry by its bytes: gguf's reader takes many seconds over a large vocabulary."""
    with gguf.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        place = data.find(_ENTRY, 0, _METADATA_BYTES)
        if place < 0:
            return ""
        data.seek(place + len(_ENTRY))
        length = int.from_bytes(data.read(8), "little")
        return data.read(min(length, _METADATA_BYTES)).decode(errors="replace")
