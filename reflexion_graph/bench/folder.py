"""A benchmark's folder: its settings, its append-only logs, and the exported sample files."""

import json
import os
import re
import shutil
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from reflexion_graph._util.records import Record
from reflexion_graph.bench.records import (
    FORMAT,
    ExtraDraw,
    FinishedTask,
    LearnedTask,
    LogRecord,
    Settings,
    SkippedTask,
    UsedPrompts,
)
from reflexion_graph.errors import InputError, os_errors_as_input
from reflexion_graph.files.errors import StrPath, located
from reflexion_graph.files.text import read_text
from reflexion_graph.files.writing import check_output, write_atomic
from reflexion_graph.types import Attempt, check_format

L = TypeVar("L", bound=LogRecord)

RESULTS = "results.json"
_SETTINGS, _PROMPTS, _LOCK = "settings.json", "prompts-used.json", ".lock"
_LINE_START = b'{"model":"'
_KEY = re.compile(rb'^\{"model":".*?","sample":\d+|^.+')
"""A line starts with its key, so the key can be read without parsing the line."""
_FILES: dict[type[LogRecord], str] = {
    FinishedTask: "tasks.jsonl",
    LearnedTask: "learning.jsonl",
    ExtraDraw: "draws.jsonl",
    SkippedTask: "setbacks.jsonl",
}
_FUTURE = re.compile(r"^from __future__ import .*\n", re.MULTILINE)


class Folder:
    """Any process may read the folder at any time. Only the one that holds the lock writes."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)

    def settings(self) -> Settings:
        file = self.path / _SETTINGS
        if not file.is_file():
            raise InputError(f"{self.path} is not a benchmark's folder: it has no {_SETTINGS}.")
        text = read_text(file)
        with located(str(file)):
            data = _parsed(text)
            if isinstance(data, dict):
                check_format("benchmark folder", data.get("format"), FORMAT)
            return Settings.load(data)

    def read(self, kind: type[L]) -> Iterator[L]:
        """Read a log line by line."""
        return (self._line(kind, number, text) for number, text in self._lines(kind))

    def tasks(self) -> Iterator[FinishedTask]:
        """The latest line of each finished task. Lines that are added meanwhile are left out."""
        last = {_KEY.findall(text)[0]: n for n, text in self._lines(FinishedTask)}
        wanted = set(last.values())
        lines = self._lines(FinishedTask)
        return (self._line(FinishedTask, n, text) for n, text in lines if n in wanted)

    def _lines(self, kind: type[LogRecord]) -> Iterator[tuple[int, bytes]]:
        """Yield each line's number and text. Skip a last line that was cut short."""
        if (file := self.path / _FILES[kind]).exists():
            with os_errors_as_input("read", file), file.open("rb") as lines:
                for number, text in enumerate(lines, 1):
                    if text.endswith(b"\n") and text.strip():
                        yield number, text

    def _line(self, kind: type[L], number: int, text: bytes) -> L:
        with located(f"{self.path / _FILES[kind]}, line {number}"):
            return kind.load(_parsed(text))

    def has_settings(self) -> bool:
        return (self.path / _SETTINGS).exists()

    def used_prompts(self) -> dict[str, str]:
        """A digest of each template that the saved tasks used."""
        file = self.path / _PROMPTS
        if not file.exists():
            return {}
        with os_errors_as_input("read", file), located(str(file)):
            return UsedPrompts.load(_parsed(file.read_bytes())).used

    def locked(self) -> AbstractContextManager[object]:
        """Lock a new folder or a benchmark's. The lock is freed when its process ends."""
        with os_errors_as_input("write", self.path):
            real = Path(os.path.realpath(self.path))  # `new/..` exists only once `new` is made
            if (real / _SETTINGS).exists():
                Folder(self.path if self.path.exists() else real).settings()
            elif real.exists() and any(not name.startswith(".") for name in os.listdir(real)):
                raise InputError(f"{self.path} holds other files. Name a new or empty folder.")
            _check_replaceable(real / _LOCK, lambda file: False)  # locking would empty it
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                return FileLock(self.path / _LOCK, timeout=0).acquire()
            except Timeout:
                raise InputError(f"Another benchmark is running in {self.path}.") from None

    def set_aside(self) -> Path:
        """Move a locked folder's results to `earlier/N`, which is itself a benchmark's folder."""
        self.check_exports(settings := self.settings())
        samples = [f"samples/{name}" for name in _file_names(settings).values()]
        # Copy everything, then delete in this order, so that a kill leaves two valid folders.
        logs = [_FILES[kind] for kind in (ExtraDraw, SkippedTask, FinishedTask, LearnedTask)]
        names = [*samples, RESULTS, *logs, _PROMPTS]
        names = [name for name in names if (self.path / name).exists()]
        place = self.path / "earlier"
        with os_errors_as_input("write", place):
            place.mkdir(exist_ok=True)
            kept = next(path for n in count(1) if not os.path.lexists(path := place / str(n)))
            with TemporaryDirectory(prefix=".", dir=place) as work:
                (copy := Path(work, "copy")).joinpath("samples").mkdir(parents=True)
                for name in (*names, _SETTINGS):
                    shutil.copy2(self.path / name, copy / name)
                copy.rename(kept)
            for name in names:
                (self.path / name).unlink()
        return kept

    def begin(self, settings: Settings) -> None:
        """Save the settings, and cut off each log's torn last line so that none is joined to it."""
        logs = (self.path / name for name in _FILES.values())
        torn = {log: _torn_end(log) for log in logs if log.exists()}
        for log, end in torn.items():
            # A kill leaves the start of a record, and a power cut may leave zeros.
            if not _LINE_START.startswith(end[: len(_LINE_START)].strip(b"\0 \t\r")):
                _check_replaceable(log, lambda file: False)
        self.used_prompts()  # A file of the user's with this name is refused here.
        self.write(_SETTINGS, settings)
        for log, end in torn.items():
            with os_errors_as_input("write", log):
                os.truncate(log, log.stat().st_size - len(end))

    def write(self, name: str, record: Record) -> None:
        write_atomic(self.path / name, json.dumps(record.dump(), indent=2) + "\n")

    def add_used_prompts(self, used: Mapping[str, str]) -> None:
        if not used.keys() <= (known := self.used_prompts()).keys():
            self.write(_PROMPTS, UsedPrompts(format=FORMAT, used={**used, **known}))

    def append(self, line: LogRecord) -> None:
        path = self.path / _FILES[type(line)]
        with os_errors_as_input("write", path), path.open("ab") as file:
            file.write(json.dumps(line.dump(), separators=(",", ":")).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def check_exports(self, settings: Settings) -> None:
        """Refuse to go on if the results or the samples would replace a file of the user's."""
        _check_replaceable(self.path / RESULTS, _holds_results)
        for name in _file_names(settings).values():
            _check_replaceable(self.path / "samples" / name, _holds_samples)

    def export_samples(self, settings: Settings) -> None:
        """Write each strategy's answers as a file that human-eval, evalplus and `score` read."""
        place, names = self.path / "samples", _file_names(settings)
        with os_errors_as_input("write", place):
            place.mkdir(exist_ok=True)
            with TemporaryDirectory(prefix=".", dir=place) as drafts:
                with ExitStack() as stack:
                    files = {
                        key: stack.enter_context(Path(drafts, name).open("w", encoding="ascii"))
                        for key, name in names.items()
                    }
                    for line in self.tasks():
                        for strategy, run in line.runs.items():
                            row = {"task_id": line.task_id, **_answer(line, run.result.best)}
                            print(json.dumps(row), file=files[line.model, strategy])
                for name in names.values():
                    Path(drafts, name).replace(place / name)


def _parsed(text: str | bytes) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise InputError("This is not JSON.") from None


def _torn_end(log: Path) -> bytes:
    """Return the bytes after a log's last newline."""
    with os_errors_as_input("read", log), log.open("rb") as lines:
        last = b"".join(deque(lines, maxlen=1))
    return b"" if last.endswith(b"\n") else last


def _check_replaceable(path: Path, is_ours: Callable[[Path], bool]) -> None:
    check_output(path, "file that this benchmark made", is_ours)


def _holds_results(file: Path) -> bool:
    data = json.loads(file.read_bytes())
    return isinstance(data, dict) and data.keys() >= {"settings", "rows", "resampling"}


def _holds_samples(file: Path) -> bool:
    layouts = (["task_id", "reply"], ["task_id", "solution", "completion"])
    with file.open("rb") as lines:
        return all(isinstance(row, dict) and list(row) in layouts for row in map(json.loads, lines))


def _file_names(settings: Settings) -> dict[tuple[str, str], str]:
    """A file name for each model and strategy, distinct even if letter case is ignored."""
    names: dict[tuple[str, str], str] = {}
    for model in settings.models:
        for strategy in settings.strategies:
            name = re.sub(r"[^\w-]+", "-", f"{model[-100:]}_{strategy[:50]}", flags=re.ASCII)
            while name.lower() in map(str.lower, names.values()):
                name += "_"
            names[model, strategy] = name
    return {key: f"{name}.jsonl" for key, name in names.items()}


def _answer(line: FinishedTask, best: Attempt | None) -> dict[str, Any]:
    if line.kind != "code":
        return {"reply": (best.reply or best.text) if best else ""}
    program = best.text if best else ""
    # human-eval appends `completion` to the prompt's stub. A whole program works there, since it
    # defines the function again, but a `__future__` import would be a syntax error.
    return {"solution": program, "completion": "\n" + _FUTURE.sub("", program)}
