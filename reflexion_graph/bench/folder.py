"""A benchmark's folder: its settings, its append-only logs, and the exported sample files."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, TypeVar, cast

from filelock import FileLock, Timeout

from reflexion_graph.bench.records import (
    FORMAT,
    ExtraDraw,
    FinishedTask,
    LearnedTask,
    LogRecord,
    Settings,
    SkippedTask,
    TaskKey,
    UsedPrompts,
)
from reflexion_graph.errors import InputError, os_errors_as_input
from reflexion_graph.files.errors import StrPath, located
from reflexion_graph.files.text import read_text
from reflexion_graph.files.writing import write_atomic
from reflexion_graph.types import Attempt, check_format

L = TypeVar("L", bound=LogRecord)

RESULTS = "results.json"
_SETTINGS, _PROMPTS, _LOCK = "settings.json", "prompts-used.json", ".lock"
_LINE_START = b'{"model":"'
_KEY = re.compile(rb'\{"model":"[^"\\]*","task_id":"[^"\\]*","sample":\d+')
"""Matches the key at the start of most lines, so that they need not be parsed whole."""
_FILES: dict[type[LogRecord], str] = {
    FinishedTask: "tasks.jsonl",
    LearnedTask: "learning.jsonl",
    ExtraDraw: "draws.jsonl",
    SkippedTask: "setbacks.jsonl",
}
_BLOCK = 1 << 16

_FUTURE = re.compile(r"^from __future__ import .*\n", re.MULTILINE)


class Folder:
    """Any process may read the folder at any time. Only the one that holds the lock writes."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self._used: dict[str, str] = {}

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
        return (self._line(kind, number, text) for number, _, text in self._lines(kind))

    def tasks(self) -> Iterator[FinishedTask]:
        """The latest line of each finished task."""
        return (load() for load in self.task_index().values())

    def task_index(self) -> dict[TaskKey, Callable[[], FinishedTask]]:
        """For each finished task, a function that reads its latest line."""

        def load(number: int, start: int) -> FinishedTask:
            file = self.path / _FILES[FinishedTask]
            with os_errors_as_input("read", file), file.open("rb") as lines:
                lines.seek(start)
                return self._line(FinishedTask, number, lines.readline())

        index = {}
        for number, start, text in self._lines(FinishedTask):
            head = _KEY.match(text)
            fields = head and json.loads(head[0] + b"}")
            key = tuple(fields.values()) if fields else self._line(FinishedTask, number, text).key
            index[cast(TaskKey, key)] = cast(Any, partial(load, number, start))
        return index

    def _lines(self, kind: type[LogRecord]) -> Iterator[tuple[int, int, bytes]]:
        """Each line with its number and offset. A last line with no newline was cut short."""
        file, start = self.path / _FILES[kind], 0
        if not file.exists():
            return
        with os_errors_as_input("read", file), file.open("rb") as lines:
            for number, text in enumerate(lines, 1):
                if text.endswith(b"\n") and text.strip():
                    yield number, start, text
                start += len(text)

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

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock a new or a benchmark's folder. The system frees the lock when its process ends."""
        lock = FileLock(self.path / _LOCK, timeout=0)
        with os_errors_as_input("write", self.path):
            real = Path(os.path.realpath(self.path))  # `new/..` exists only once `new` is made
            if (real / _SETTINGS).exists():
                Folder(self.path if self.path.exists() else real).settings()
            elif real.exists() and any(not name.startswith(".") for name in os.listdir(real)):
                raise InputError(f"{self.path} holds other files. Name a new or empty folder.")
            check_replaceable(real / _LOCK, lambda file: not file.read(1))  # locking empties it
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise InputError(f"Another benchmark is running in {self.path}.") from None
        try:
            yield
        finally:
            lock.release()

    def set_aside(self) -> Path:
        """Move a locked folder's results to `earlier/N`, which is itself a benchmark's folder."""
        check_samples(self, settings := self.settings())
        samples = [f"samples/{name}" for name in _file_names(settings).values()]
        # The whole copy is made first. In this order, a kill leaves a valid folder here too.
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
        """Get a locked folder ready for appending, once its logs were read without error."""
        logs = [self.path / name for name in _FILES.values()]
        for log in logs:
            check_replaceable(log, _ends_as_a_log)
        self._used = self.used_prompts()
        write_atomic(self.path / _SETTINGS, json.dumps(settings.dump(), indent=2) + "\n")
        for log in filter(Path.exists, logs):
            # Drop a last line that a kill cut short, so that the next one does not join it.
            with os_errors_as_input("write", log), log.open("r+b") as file:
                file.truncate(_end_of_last_line(file))

    def add_used_prompts(self, used: Mapping[str, str]) -> None:
        if not used.keys() <= self._used.keys():
            self._used = dict(sorted({**used, **self._used}.items()))
            record = UsedPrompts(format=FORMAT, used=self._used)
            write_atomic(self.path / _PROMPTS, json.dumps(record.dump(), indent=2) + "\n")

    def append(self, line: LogRecord) -> None:
        path = self.path / _FILES[type(line)]
        with os_errors_as_input("write", path), path.open("ab") as file:
            file.write(json.dumps(line.dump(), separators=(",", ":")).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())


def _parsed(text: str | bytes) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise InputError("This is not JSON.") from None


def _end_of_last_line(file: BinaryIO) -> int:
    end = file.seek(0, os.SEEK_END)
    while end:
        start = file.seek(max(0, end - _BLOCK))
        if whole := file.read(end - start).rfind(b"\n") + 1:
            return start + whole
        end = start
    return 0


def _ends_as_a_log(file: BinaryIO) -> bool:
    """Whether the bytes after the last newline start a record, or are zeros from a power cut."""
    file.seek(_end_of_last_line(file))
    return _LINE_START.startswith(file.read(len(_LINE_START)).strip(b"\0 \t\r"))


def check_replaceable(path: Path, is_ours: Callable[[BinaryIO], bool]) -> None:
    """Refuse to go on if a file that a benchmark did not write stands where it would write one."""
    if not os.path.lexists(path):
        return
    if path.is_file():
        with (
            os_errors_as_input("read", path),
            path.open("rb") as file,
            suppress(InputError, ValueError, RecursionError),
        ):
            if is_ours(file):
                return
    raise InputError(f"The benchmark would overwrite {path}, which it did not make. Move it away.")


def check_samples(folder: Folder, settings: Settings) -> None:
    """Refuse a folder in which `export_samples` would replace a file of the user's."""
    place = folder.path / "samples"
    if not place.is_dir():
        check_replaceable(place, lambda file: False)
    for name in _file_names(settings).values():
        check_replaceable(place / name, lambda file: all(map(_is_exported, file)))


def export_samples(folder: Folder, settings: Settings) -> None:
    """Write each strategy's answers as a file that human-eval, evalplus and `score` all read."""
    place, names = folder.path / "samples", _file_names(settings)
    with os_errors_as_input("write", place):
        place.mkdir(exist_ok=True)
        with TemporaryDirectory(prefix=".", dir=place) as drafts:
            with ExitStack() as stack:
                files = {
                    key: stack.enter_context(Path(drafts, name).open("w", encoding="ascii"))
                    for key, name in names.items()
                }
                for line in folder.tasks():
                    for strategy, run in line.runs.items():
                        row = {"task_id": line.task_id, **_answer(line, run.result.best)}
                        print(json.dumps(row), file=files[line.model, strategy])
            for name in names.values():
                Path(drafts, name).replace(place / name)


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


def _is_exported(line: bytes) -> bool:
    row = json.loads(line)
    layouts = (["task_id", "reply"], ["task_id", "solution", "completion"])
    return isinstance(row, dict) and list(row) in layouts


def _answer(line: FinishedTask, best: Attempt | None) -> dict[str, Any]:
    if line.kind != "code":
        return {"reply": (best.reply or best.text) if best else ""}
    program = best.text if best else ""
    # human-eval appends `completion` to the prompt's stub. A whole program works there, since it
    # defines the function again, but a `__future__` import would be a syntax error.
    return {"solution": program, "completion": "\n" + _FUTURE.sub("", program)}
