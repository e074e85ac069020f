"""Keeps a command from leaving hooks or settings that the user's own git would later run."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Iterator

from . import folders

_SETTINGS = ("config", "config.worktree", "commondir", "hooks", "info")
_NESTED = ("modules", "worktrees")


def git_paths(folder: str) -> list[str]:
    """The `.git` of the folder and of each submodule, unless it is a link that leads elsewhere."""
    folder = os.path.realpath(folder)
    return [path for path in _candidates(folder) if folders.inside(os.path.realpath(path), folder)]


@contextlib.contextmanager
def not_replaced(folder: str) -> Iterator[None]:
    """Afterwards, delete a `.git` that is new, and put back one that was a file or a link."""
    saved = {path: _entry(path) for path in _candidates(os.path.realpath(folder))}
    try:
        yield
    finally:
        for path, entry in saved.items():
            if not entry or not stat.S_ISDIR(entry[0]):
                _put_back(path, entry)


@contextlib.contextmanager
def settings_restored(folder: str) -> Iterator[None]:
    """Where `.git` cannot be made read-only: afterwards, undo changes to its hooks and settings.

    The rest is left alone, since the user may have committed in the meantime.
    """
    roots = [path for path in git_paths(folder) if os.path.isdir(path)]
    saved = {path: _entry(path) for root in roots for path in (root, *_settings_in(root))}
    with not_replaced(folder):
        try:
            yield
        finally:
            for path, entry in saved.items():  # parents come first
                _put_back(path, entry)
            for path in [path for root in roots for path in _settings_in(root)]:
                if path not in saved:
                    _put_back(path, None)


def _candidates(folder: str) -> Iterator[str]:
    """Where a `.git` may be. Submodules count, because `git status` reads their settings too."""
    yield os.path.join(folder, ".git")
    modules = os.path.join(folder, ".gitmodules")
    if not os.path.isfile(modules):
        return
    with open(modules, errors="surrogateescape") as file:
        names = re.findall(r'^\s*path\s*=\s*"?(.+?)"?\s*$', file.read(), re.MULTILINE)
    for name in names:
        path = os.path.normpath(os.path.join(folder, name))
        if path != folder and folders.inside(path, folder) and os.path.realpath(path) == path:
            yield from _candidates(path)


def _settings_in(git: str) -> Iterator[str]:
    if _is_folder(git):
        for name in _SETTINGS:
            yield from _tree(os.path.join(git, name))
        for name in _NESTED:
            yield from _nested_settings(os.path.join(git, name))


def _nested_settings(path: str) -> Iterator[str]:
    if os.path.exists(os.path.join(path, "HEAD")):
        yield from _settings_in(path)
    elif _is_folder(path):
        for name in os.listdir(path):
            yield from _nested_settings(os.path.join(path, name))


def _tree(path: str) -> Iterator[str]:
    if os.path.lexists(path):
        yield path
    if _is_folder(path):
        for name in os.listdir(path):
            yield from _tree(os.path.join(path, name))


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _entry(path: str) -> tuple[int, bytes] | None:
    """A path's mode, and its contents or its link's target."""
    if not os.path.lexists(path):
        return None
    mode = os.lstat(path).st_mode
    if stat.S_ISREG(mode) and os.access(path, os.R_OK):
        with open(path, "rb") as file:
            return mode, file.read()
    return mode, os.fsencode(os.readlink(path)) if stat.S_ISLNK(mode) else b""


def _put_back(path: str, entry: tuple[int, bytes] | None) -> None:
    parent = os.path.dirname(path)
    if os.path.realpath(parent) != parent or not os.path.isdir(parent) or _entry(path) == entry:
        return
    if entry and stat.S_ISDIR(entry[0]) and _is_folder(path):
        os.chmod(path, stat.S_IMODE(entry[0]))
        return
    if os.path.lexists(path):
        folders.delete(path)
    if entry is None:
        return
    mode, data = entry
    if stat.S_ISLNK(mode):
        os.symlink(os.fsdecode(data), path)
        return
    if stat.S_ISDIR(mode):
        os.mkdir(path)
    else:
        with open(path, "xb") as file:
            file.write(data)
    os.chmod(path, stat.S_IMODE(mode))
