"""Changing a folder from one saved state to another.

Every step is relative to an open folder, and none follows a link. Each file is replaced by a
rename, so a kill leaves it whole, and a hard link to it elsewhere keeps its content.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from reflexion_graph.workspace.ignore import PARTIAL
from reflexion_graph.workspace.scan import Scanned, open_folder
from reflexion_graph.workspace.store import Objects, TreeEntry, subtree


class EditedMeanwhile(Exception):
    """A file is no longer as it was saved a moment ago, so replacing it would lose an edit."""


def apply_changes(objects: Objects, root: Path, saved: Scanned, target: str) -> None:
    """Change the folder from the state that `saved` found to the tree `target`."""

    def update(folder: int, path: Path, scanned: Scanned, tree: str | None) -> None:
        changes = objects.differences(scanned.id or None, tree)
        # Deletions come first, for file systems on which `a` and `A` are one name.
        for name, old, new in sorted(changes, key=lambda change: change.new is not None):
            was_folder = name in scanned.folders
            if was_folder:
                with open_folder(name, folder, stat.S_IRWXU) as inner:
                    update(inner, path / name, scanned.folders[name], subtree(new))
                if not subtree(new):
                    _remove_if_empty(folder, name)
            elif old is not None:
                _check_unchanged(folder, name, scanned)
                if new is None or new.is_folder:
                    os.unlink(name, dir_fd=folder)
            if new is None:
                continue
            if (old is None or was_folder != new.is_folder) and _lstat(folder, name):
                if old is None and name not in scanned.ignored:
                    raise EditedMeanwhile(name)
                objects.store.set_aside(path / name)  # something ignored is in the way
            if not new.is_folder:
                _write(objects, folder, name, new)
                continue
            if not was_folder:
                os.mkdir(name, 0o700, dir_fd=folder)
                with open_folder(name, folder, stat.S_IRWXU) as inner:
                    _inherit_owner(inner, os.fstat(folder))
                    update(inner, path / name, Scanned(), new.id)
            if old is None or old.mode != new.mode:
                os.chmod(name, stat.S_IMODE(new.mode), dir_fd=folder)

    with open_folder(root, bits=stat.S_IRWXU) as top:
        update(top, root, saved, target)


def write_path(root: Path, parts: Sequence[str], data: bytes) -> None:
    """Write one file, making its folders. A link in its place is replaced."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(open_folder(root))
        for name in parts[:-1]:
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
            folder = stack.enter_context(open_folder(name, folder))
        old = _lstat(folder, parts[-1])
        mode = old.st_mode if old and stat.S_ISREG(old.st_mode) else None
        _write_file(folder, parts[-1], [data], mode)


def _write_file(folder: int, name: str, chunks: Iterable[bytes], mode: int | None) -> None:
    """The file gets the present time, so that build tools see that it has changed."""
    owner = _lstat(folder, name) or os.fstat(folder)
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    created = os.open(PARTIAL, flags, 0o666 if mode is None else 0o600, dir_fd=folder)
    try:
        with open(created, "wb") as file:
            file.writelines(chunks)
            file.flush()
            _inherit_owner(created, owner)
            if mode is not None:
                os.fchmod(created, stat.S_IMODE(mode))
        os.rename(PARTIAL, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(PARTIAL, dir_fd=folder)


def _write(objects: Objects, folder: int, name: str, entry: TreeEntry) -> None:
    if stat.S_ISLNK(entry.mode):
        os.symlink(objects.read(entry.id), PARTIAL, dir_fd=folder)
        os.rename(PARTIAL, name, src_dir_fd=folder, dst_dir_fd=folder)
    else:
        _write_file(folder, name, objects.chunks(entry.id), entry.mode)


def _inherit_owner(descriptor: int, owner: os.stat_result) -> None:
    """When root restores a user's files, as in a container, they stay the user's."""
    with contextlib.suppress(OSError):
        os.fchown(descriptor, owner.st_uid, owner.st_gid)


def _check_unchanged(folder: int, name: str, scanned: Scanned) -> None:
    if not (info := _lstat(folder, name)):
        raise EditedMeanwhile(name)
    mode, changed, size, inode = scanned.signatures[name]
    # Reading an unreadable file of our own moves its change time, and so does replacing another
    # hard link to it. The time of the last write moves only with its content.
    if (info.st_mode, info.st_size, info.st_ino) != (mode, size, inode) or (
        info.st_ctime_ns != changed and info.st_mtime_ns > changed
    ):
        raise EditedMeanwhile(name)


def _remove_if_empty(folder: int, name: str) -> None:
    """A folder that holds ignored files stays."""
    try:
        os.rmdir(name, dir_fd=folder)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise


def _lstat(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None
