"""Writing a file so that nobody ever reads half of it."""

import errno
import os
import secrets
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from reflexion_graph.errors import InputError, os_errors_as_input


def write_atomic(path: str | os.PathLike[str], text: str) -> None:
    """Write UTF-8 text, making the folder if need be. After a fault the old file is intact."""
    data = text.encode("utf-8", "backslashreplace")
    with os_errors_as_input("write", path):
        target = Path(path)
        if target.exists() and not target.is_file():  # a pipe or a device cannot be replaced
            target.write_bytes(data)
        else:
            _replace(Path(os.path.realpath(target)), data)


def _replace(target: Path, data: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def check_output(path: Path, kind: str, is_ours: Callable[[Path], bool]) -> None:
    """Refuse a path that cannot be written, or that holds anything but an earlier `kind`.

    An empty file, as `mktemp` makes, a pipe and a terminal have nothing to lose, and are accepted.
    """
    with os_errors_as_input("write", path):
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
        replaceable = not target.exists()
        with suppress(ValueError, RecursionError):  # a file that does not parse is not ours
            replaceable |= target.is_file() and (target.stat().st_size == 0 or is_ours(target))
        if not replaceable:
            raise InputError(
                f"The output would overwrite {path}, which is not a {kind}. "
                "Name another file, or delete that one first."
            )
        folder = next(p for p in Path(os.path.realpath(path)).parents if p.exists())
        tempfile.TemporaryFile(dir=folder).close()
