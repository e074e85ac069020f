"""Fills, measures and empties a program's folder, which may be deep, locked or hold symlinks."""

from __future__ import annotations

import binascii
import contextlib
import os
import stat

_BLOCK = 4096


def write_files(folder: str, files: dict[str, str]) -> None:
    for name, content in files.items():
        path = os.path.join(folder, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(binascii.a2b_base64(content))


def empty(folder: str) -> None:
    """Delete the contents. Subfolders are first moved to the top, so that depth has no limit."""
    while names := os.listdir(folder):
        for name in names:
            path = os.path.join(folder, name)
            if not _unlock_folder(path):
                os.unlink(path)
                continue
            for inner in os.listdir(path):
                inner = os.path.join(path, inner)
                if _unlock_folder(inner):
                    os.rename(inner, os.path.join(folder, os.urandom(8).hex()))
                else:
                    os.unlink(inner)
            os.rmdir(path)


def _unlock_folder(path: str) -> bool:
    if not stat.S_ISDIR(os.lstat(path).st_mode):
        return False
    os.chmod(path, 0o700)
    return True


def remove(folder: str) -> None:
    with contextlib.suppress(OSError):
        empty(folder)
        os.rmdir(folder)


def exceeds(folder: str, size: float) -> bool:
    """Whether it holds more than `size` bytes. Even an empty file takes a block."""
    pending = [folder]
    while pending and size >= 0:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                size -= max(entry.stat(follow_symlinks=False).st_size, _BLOCK)
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
    return size < 0
