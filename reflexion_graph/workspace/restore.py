"""Changing a folder from one saved state to another.

Every step is relative to an open folder, and none follows a link. Each file is replaced by a
rename, so a kill leaves it whole, and a hard link to it elsewhere keeps its content.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from reflexion_graph.workspace.ignore import NEVER_SAVED, PARTIAL
from reflexion_graph.workspace.scan import OPEN_FOLDER, Scanned, closing, permitted
from reflexion_graph.workspace.store import Change, Entry, Objects, Store, by_folder


class EditedMeanwhile(Exception):
    """A file is no longer as it was saved a moment ago, so replacing it would lose an edit."""


def apply_changes(objects: Objects, root: Path, saved: Scanned, changes: list[Change]) -> None:
    """`saved` is the scan that gave the old side of the changes."""
    grouped = by_folder(changes)

    def update(folder: int, path: str, scanned: Scanned) -> None:
        # Deletions come first, for file systems on which `a` and `A` are one name.
        for inner, old, new in sorted(grouped.get(path, []), key=lambda c: c.new is not None):
            name = inner.rpartition("/")[2]
            was_folder = old is not None and old.is_folder
            if old is not None and was_folder:
                with _entered(folder, name) as descriptor:
                    update(descriptor, inner, scanned.folders[name])
                if new is None or not new.is_folder:
                    _remove_if_empty(folder, name)
            elif old is not None:
                _check_unchanged(folder, name, scanned)
                if new is None or new.is_folder:
                    os.unlink(name, dir_fd=folder)
            if new is None:
                continue
            if (old is None or was_folder != new.is_folder) and _exists(folder, name):
                if old is None and name not in scanned.ignored:
                    raise EditedMeanwhile(inner)
                objects.store.set_aside(root / inner)  # something ignored is in the way
            if not new.is_folder:
                _write(objects, folder, name, new)
                continue
            if not was_folder:
                os.mkdir(name, 0o700, dir_fd=folder)
                with _entered(folder, name) as descriptor:
                    _inherit_owner(descriptor, os.fstat(folder))
                    update(descriptor, inner, Scanned())
            if old is None or old.mode != new.mode:
                os.chmod(name, stat.S_IMODE(new.mode), dir_fd=folder)

    with closing(os.open(root, OPEN_FOLDER)) as top, permitted(top, ".", stat.S_IRWXU):
        update(top, "", saved)


def write_path(root: Path, parts: Sequence[str], data: bytes) -> None:
    """Write one file, making its folders. A link in its place is replaced."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(closing(os.open(root, OPEN_FOLDER)))
        for name in parts[:-1]:
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
            folder = stack.enter_context(closing(os.open(name, OPEN_FOLDER, dir_fd=folder)))
        mode = os.lstat(parts[-1], dir_fd=folder).st_mode if _exists(folder, parts[-1]) else 0
        _write_file(folder, parts[-1], [data], mode if stat.S_ISREG(mode) else None)


def remove_litter(store: Store, path: Path) -> None:
    """Move away something ignored that appeared while a command ran. It may be the user's."""
    with contextlib.suppress(OSError):
        if path.name not in NEVER_SAVED:
            store.set_aside(path)


def _write_file(folder: int, name: str, chunks: Iterable[bytes], mode: int | None) -> None:
    """The file gets the present time, so that build tools see that it has changed."""
    owner = os.lstat(name, dir_fd=folder) if _exists(folder, name) else os.fstat(folder)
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


def _write(objects: Objects, folder: int, name: str, entry: Entry) -> None:
    if stat.S_ISLNK(entry.mode):
        os.symlink(objects.read(entry.id), PARTIAL, dir_fd=folder)
        os.rename(PARTIAL, name, src_dir_fd=folder, dst_dir_fd=folder)
    else:
        _write_file(folder, name, objects.chunks(entry.id), entry.mode)


def _inherit_owner(descriptor: int, owner: os.stat_result) -> None:
    """When root restores a user's files, as in a container, they stay the user's."""
    with contextlib.suppress(OSError):
        os.fchown(descriptor, owner.st_uid, owner.st_gid)


@contextlib.contextmanager
def _entered(folder: int, name: str) -> Iterator[int]:
    with (
        permitted(folder, name, stat.S_IRWXU),
        closing(os.open(name, OPEN_FOLDER, dir_fd=folder)) as descriptor,
    ):
        yield descriptor


def _check_unchanged(folder: int, name: str, scanned: Scanned) -> None:
    if not _exists(folder, name):
        raise EditedMeanwhile(name)
    info = os.lstat(name, dir_fd=folder)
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


def _exists(folder: int, name: str) -> bool:
    try:
        os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return False
    return True
