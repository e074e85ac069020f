"""The files that `--out` names. A command replaces only its own earlier output."""

import errno
import json
import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from reflexion_graph.cli.terminal import note
from reflexion_graph.errors import InputError
from reflexion_graph.files import limits
from reflexion_graph.files.writing import write_atomic
from reflexion_graph.types import Result

_RUN_KEYS = {"format", "attempts", "stop_reason", "task", "model", "strategy"}


def check_output(path: Path, kind: str, is_ours: Callable[[Path], bool]) -> None:
    """Refuse a path that cannot be written, or that holds anything but an earlier `kind`.

    An empty file, as `mktemp` makes, a pipe and a terminal have nothing to lose, and are accepted.
    """
    try:
        with suppress(FileNotFoundError):
            path.stat()  # since Python 3.14, `exists` hides a name that is too long
        # Writing makes missing folders, so `new/../calc.py` would reach `calc.py`.
        target = path if path.exists() else Path(os.path.realpath(path))
        if target.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Name a file for the {kind}.")
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        if target.is_fifo() or target.is_char_device():
            return
        if target.exists() and not (
            target.is_file() and (target.stat().st_size == 0 or is_ours(target))
        ):
            raise InputError(
                f"--out would overwrite {path}, which is not a {kind}. "
                "Name another file, or delete that one first."
            )
        folder = next(p for p in Path(os.path.realpath(path)).parents if p.exists())
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def check_run_output(path: Path) -> None:
    check_output(path, "saved run", _is_saved_run)


def save_run(path: Path, result: Result, about: Mapping[str, Any]) -> None:
    """Write the result's JSON, with the `task`, `model` and `strategy` of `about` beside it."""
    if not result.attempts and path.is_file():
        note(f"No attempt was made, so {path} is left as it was.")
        return
    check_run_output(path)  # again, since a file may have appeared during the run
    write_atomic(path, json.dumps({**result.dump(), **about}, indent=2, ensure_ascii=False) + "\n")


def _is_saved_run(path: Path) -> bool:
    if path.stat().st_size > limits.WHOLE_BYTES:
        return False
    try:
        data = json.loads(path.read_bytes())
        Result.load(data)
    except (ValueError, RecursionError, InputError):
        return False
    return bool(data.keys() >= _RUN_KEYS)
