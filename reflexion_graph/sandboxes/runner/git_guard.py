"""Keeps a command from leaving hooks or settings that the user's own git would later run."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator

from . import folders


@contextlib.contextmanager
def guarded(folder: str) -> Iterator[list[str]]:
    """Gives the `.git` paths to make read-only. One that is made or replaced is then put right."""
    folder = os.path.realpath(folder)
    paths = [os.path.join(root, ".git") for root in _repositories(folder)]
    absent = [path for path in paths if not os.path.lexists(path)]
    links = {path: os.readlink(path) for path in paths if os.path.islink(path)}
    try:
        yield [path for path in paths if folders.inside(os.path.realpath(path), folder)]
    finally:
        for path in absent:
            _discard(path)
        for path, target in links.items():
            if not (os.path.islink(path) and os.readlink(path) == target) and _discard(path):
                os.symlink(target, path)


def _repositories(folder: str) -> Iterator[str]:
    """The folder and its submodules, whose settings `git status` reads too."""
    yield folder
    modules = os.path.join(folder, ".gitmodules")
    if not os.path.isfile(modules):
        return
    with open(modules, errors="surrogateescape") as file:
        names = re.findall(r'^\s*path\s*=\s*"?(.+?)"?\s*$', file.read(), re.MULTILINE)
    for name in names:
        path = os.path.normpath(os.path.join(folder, name))
        if path != folder and folders.inside(path, folder) and os.path.realpath(path) == path:
            yield from _repositories(path)


def _discard(path: str) -> bool:
    """Delete it, unless its folder has been replaced by a link."""
    parent = os.path.dirname(path)
    if os.path.realpath(parent) != parent or not os.path.isdir(parent):
        return False
    if os.path.isdir(path) and not os.path.islink(path):
        folders.remove(path)
    elif os.path.lexists(path):
        os.unlink(path)
    return True
