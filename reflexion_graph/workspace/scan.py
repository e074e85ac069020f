"""Saving a folder. A file is read again only if `lstat` says that it may have changed.

The walk is ours, not `git add`'s, which converts line endings, runs filters, forgets modes and
empty folders, and stops at a nested repository.
"""

import contextlib
import hashlib
import os
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from reflexion_graph.errors import InputError
from reflexion_graph.workspace.ignore import PARTIAL, IgnoreRules
from reflexion_graph.workspace.store import LINK, RULES, Objects, TreeEntry, blob_hash

MAX_FILES = 1_000_000
MAX_FILE_BYTES = 2 << 30
MAX_BYTES = 10 << 30
MAX_DEPTH = 200
SMALL_FILE_BYTES = 256 << 10

Signature = tuple[int, int, int, int]
"""A file's mode, change time, size and inode. No program can set the change time back."""


@dataclass
class Scanned:
    """One folder as a scan found it."""

    id: str = ""
    signatures: dict[str, Signature] = field(default_factory=dict)
    entries: dict[str, TreeEntry] = field(default_factory=dict)
    folders: dict[str, "Scanned"] = field(default_factory=dict)
    ignored: set[str] = field(default_factory=set)
    recent: set[str] = field(default_factory=set)
    """Files so new that another edit could still get the same change time."""

    def ignored_paths(self, prefix: str = "") -> Iterator[tuple[str, int]]:
        """Each ignored path, with its inode."""
        yield from ((prefix + name, self.signatures[name][3]) for name in self.ignored)
        for name, folder in self.folders.items():
            yield from folder.ignored_paths(f"{prefix}{name}/")


class Scan:
    """One pass over a folder, which writes what is new to the store.

    A run's `first` scan refuses a folder that is past a limit. A later one must not fail, so it
    treats what is too large as ignored. So does a `frugal` one, with all but small new files.
    """

    def __init__(self, objects: Objects, rules: IgnoreRules, *, first: bool, frugal: bool) -> None:
        self._objects, self._rules, self._first, self._frugal = objects, rules, first, frugal
        self._started = time.time_ns()
        self._files = self._bytes = 0

    def run(self, root: Path, last: Scanned) -> Scanned:
        """`last` is the previous scan under the same rules, or an empty one."""
        with open_folder(root) as descriptor:
            return self._folder(descriptor, "", last)

    def _folder(self, descriptor: int, prefix: str, last: Scanned) -> Scanned:
        signatures = _signatures(descriptor)
        if last.id and signatures == last.signatures and not last.recent:
            now = Scanned(last.id, last.signatures, last.entries.copy(), {}, last.ignored)
            names = list(last.folders)
        else:
            now = Scanned(last.id, signatures)
            names = list(signatures)
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # deleted since it was listed
                self._add(descriptor, prefix, name, last, now)
        self._files += len(now.entries)
        if self._first and self._files > MAX_FILES:
            raise InputError(
                f"A workspace holds at most {MAX_FILES:,} files. List folders of dependencies and "
                "data in .gitignore, and they are left alone."
            )
        if not last.id or now.entries != last.entries:
            entries = now.entries
            if not prefix:
                rules = self._objects.write_bytes(self._rules.dump())
                entries = entries | {RULES: TreeEntry(stat.S_IFREG | 0o644, rules)}
            now.id = self._objects.write_tree(entries)
        return now

    def _add(self, folder: int, prefix: str, name: str, last: Scanned, now: Scanned) -> None:
        signature, path = now.signatures[name], prefix + name
        mode, changed, size, _ = signature
        same = signature == last.signatures.get(name) and name not in last.recent
        if same and name in last.entries and name not in last.folders:
            now.entries[name] = last.entries[name]
        elif name == PARTIAL:
            with _permitted(folder, ".", stat.S_IRWXU):
                os.unlink(name, dir_fd=folder)  # a restore that was killed left it behind
        elif self._rules.ignores(path, stat.S_ISDIR(mode)) or not _can_save(folder, name, mode):
            now.ignored.add(name)
        elif problem := self._limit_passed(path, mode, size):
            if self._first:
                raise InputError(f"{problem}. List it in .gitignore, and it is left alone.")
            now.ignored.add(name)
        elif stat.S_ISDIR(mode):
            with open_folder(name, folder, stat.S_IRUSR | stat.S_IXUSR) as inner:
                found = self._folder(inner, f"{path}/", last.folders.get(name) or Scanned())
            now.folders[name], now.entries[name] = found, TreeEntry(mode, found.id)
        elif (entry := self._file(folder, name, mode, size)) is None:
            now.ignored.add(name)
        else:
            now.entries[name] = entry
            # Clocks of file systems tick every few milliseconds, or every second or two.
            tick = 20_000_000 if changed % 1_000_000_000 else 2_100_000_000
            if changed > self._started - tick:
                now.recent.add(name)

    def _limit_passed(self, path: str, mode: int, size: int) -> str | None:
        if stat.S_ISDIR(mode) and path.count("/") >= MAX_DEPTH:
            return f"{path.partition('/')[0]} is over {MAX_DEPTH} folders deep"
        if stat.S_ISDIR(mode):
            return None
        if size > MAX_FILE_BYTES:
            return f"{path} is over {MAX_FILE_BYTES >> 30} GB, too large to save"
        if self._bytes + size > MAX_BYTES:
            return f"With {path}, there are over {MAX_BYTES >> 30} GB to save"
        self._bytes += size
        return None

    def _file(self, folder: int, name: str, mode: int, size: int) -> TreeEntry | None:
        if stat.S_ISLNK(mode):
            target = os.readlink(name, dir_fd=folder)
            return TreeEntry(LINK, self._objects.write_bytes(os.fsencode(target)))
        with _permitted(folder, name, stat.S_IRUSR):
            opened = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        with open(opened, "rb", buffering=0) as file:
            if self._frugal and size > SMALL_FILE_BYTES:
                id_ = hashlib.file_digest(file, lambda: blob_hash(size)).hexdigest()
                return TreeEntry(mode, id_) if self._objects.has(id_) else None
            for _ in range(3):  # a file that shrinks while it is read is read again
                size = os.fstat(opened).st_size
                file.seek(0)
                id_ = self._objects.write_blob(file, size)
                if file.tell() == size:
                    break
        return TreeEntry(mode, id_)


def _signatures(folder: int) -> dict[str, Signature]:
    """Nearly all the time of a snapshot is spent in this loop."""
    found = {}
    for name in os.listdir(folder):
        try:
            info = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            continue
        found[name] = (info.st_mode, info.st_ctime_ns, info.st_size, info.st_ino)
    return found


def _can_save(folder: int, name: str, mode: int) -> bool:
    """Pipes, sockets, devices and other users' private files are left alone."""
    if stat.S_ISLNK(mode):
        return True
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        return False
    needed = os.R_OK | os.X_OK if stat.S_ISDIR(mode) else os.R_OK
    return (
        os.access(name, needed, dir_fd=folder)
        or os.lstat(name, dir_fd=folder).st_uid == os.geteuid()
    )


@contextlib.contextmanager
def _permitted(folder: int | None, name: str | Path, bits: int) -> Iterator[None]:
    """Give ourselves the permissions that a file of ours lacks, for the length of the block."""
    info = os.lstat(name, dir_fd=folder)
    if info.st_mode & bits == bits or info.st_uid != os.geteuid() or os.geteuid() == 0:
        yield
        return
    os.chmod(name, stat.S_IMODE(info.st_mode) | bits, dir_fd=folder)
    try:
        yield
    finally:
        os.chmod(name, stat.S_IMODE(info.st_mode), dir_fd=folder)


@contextlib.contextmanager
def open_folder(name: str | Path, parent: int | None = None, bits: int = 0) -> Iterator[int]:
    """Open a folder without following a link, and have the permission `bits` on it meanwhile."""
    with _permitted(parent, name, bits):
        descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        try:
            yield descriptor
        finally:
            os.close(descriptor)
