"""Fills, measures and empties a program's folder, which may be deep, locked or hold symlinks."""

from __future__ import annotations

import binascii
import contextlib
import os
import stat
from collections.abc import Iterator

_BLOCK = 4096


def write_files(folder: str, files: dict[str, str]) -> None:
    for name, content in files.items():
        with open(_with_parents(folder, name), "wb") as file:
            file.write(binascii.a2b_base64(content))


def write_texts(folder: str, texts: dict[str, str]) -> None:
    for name, text in texts.items():
        with open(_with_parents(folder, name), "wb") as file:
            file.write(text.encode(errors="replace"))


def link_all(folder: str, targets: dict[str, str]) -> None:
    for name, target in targets.items():
        with contextlib.suppress(FileExistsError):  # another command shares the cache
            os.symlink(target, _with_parents(folder, name))


def unlink_along(folder: str, name: str) -> None:
    """Delete the first part of the path `name` that is a file or a link, and not a folder."""
    for part in name.split("/"):
        folder = os.path.join(folder, part)
        if os.path.islink(folder) or not os.path.isdir(folder):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(folder)
            return


def _with_parents(folder: str, name: str) -> str:
    path = os.path.join(folder, name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return path


def inside(path: str, folder: str) -> bool:
    """Whether the path is the folder or lies within it, going by their names alone."""
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def matching(folder: str, pattern: str) -> Iterator[str]:
    """The regular files that match a glob pattern. No symlink is followed."""
    from fnmatch import fnmatchcase

    first, _, rest = pattern.partition("/")
    if first in ("**", ".", "") and pattern:
        yield from matching(folder, rest or "*")
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError:
        return
    for entry in entries:
        if not fnmatchcase(entry.name, first):
            continue
        if entry.is_dir(follow_symlinks=False) and (rest or first == "**"):
            yield from matching(entry.path, pattern if first == "**" else rest)
        elif entry.is_file(follow_symlinks=False) and not rest and first != "**":
            yield entry.path


def empty(folder: str) -> None:
    """Delete the contents. Subfolders are first moved to the top, so that depth has no limit."""
    os.chmod(folder, 0o700)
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
        delete(folder)


def delete(path: str) -> None:
    """Delete a file, a link or a whole folder."""
    if stat.S_ISDIR(os.lstat(path).st_mode):
        empty(path)
        os.rmdir(path)
    else:
        os.unlink(path)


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
