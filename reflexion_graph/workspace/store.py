"""Where snapshots are kept: a bare git repository of our own, and a list of what was saved when.

A snapshot is a git tree. Only git's plumbing is used, with no index, no refs and none of the user's
configuration. So bytes are never converted, and a kill leaves no lock behind.
"""

import contextlib
import hashlib
import io
import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import IO, NamedTuple, Self

from reflexion_graph._util.git import git_environment
from reflexion_graph._util.gitignore import parents
from reflexion_graph.errors import InputError
from reflexion_graph.files.writing import write_atomic

MODES = ".reflexion-modes"
"""Git keeps only the executable bit. A tree lists any other modes in a file with this name."""
RULES = ".reflexion-ignore"
"""The name of the ignore rules in a snapshot's top tree."""
LINK = stat.S_IFLNK | 0o777

EMPTY_TREE = hashlib.sha1(b"tree 0\0", usedforsecurity=False).hexdigest()
_CHUNK = 1 << 20
_RESERVE = 16 << 20
_MOST_LOOSE_KB, _MOST_PACKS = 2048, 20
_USUAL_MODES = {
    b"40000": stat.S_IFDIR | 0o755,
    b"100644": stat.S_IFREG | 0o644,
    b"100755": stat.S_IFREG | 0o755,
    b"120000": LINK,
}
_SETTINGS = ("core.bigFileThreshold=4m", "core.compression=1", "core.attributesFile=/dev/null")


class TreeEntry(NamedTuple):
    """A file, link or folder in a snapshot: its whole `st_mode`, and its git object."""

    mode: int
    id: str

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


def subtree(entry: TreeEntry | None) -> str | None:
    """The id of a folder's tree, or `None` if the entry is not a folder."""
    return entry.id if entry and entry.is_folder else None


class Change(NamedTuple):
    path: str
    old: TreeEntry | None
    new: TreeEntry | None


class Saved(NamedTuple):
    """One line of a workspace's history."""

    snapshot: str
    time: str
    label: str


class Store:
    """The store of one folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._history = path / "history.jsonl"

    def create(self) -> None:
        """Make the store if it is missing, and clear what a killed run left. Needs the lock."""
        self.path.mkdir(parents=True, exist_ok=True, mode=0o700)
        for name in ("objects/pack", "refs"):
            (self.path / name).mkdir(parents=True, exist_ok=True)
        if not (self.path / "HEAD").exists():
            (self.path / "HEAD.new").write_text("ref: refs/heads/main\n")
            (self.path / "HEAD.new").replace(self.path / "HEAD")
        self.free_room()

    def reserve_room(self) -> None:
        """Keep some of the disk for a restore, in case an attempt fills the rest."""
        if sys.platform == "linux":
            with contextlib.suppress(OSError), (self.path / "reserve").open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, _RESERVE)

    def free_room(self) -> None:
        """Delete the reserve, and what a failed writer left."""
        for pattern in ("reserve", "objects/pack/tmp_*", "objects/pack/*.keep", "fast_import_cr*"):
            for leftover in self.path.glob(pattern):
                leftover.unlink(missing_ok=True)

    def pack(self) -> None:
        """Store the objects as differences from each other, once enough have piled up."""
        counts = dict(line.split(b": ") for line in self.ask("count-objects", "-v").splitlines())
        loose, packed, packs = (int(counts[key]) for key in (b"size", b"size-pack", b"packs"))
        if loose <= max(_MOST_LOOSE_KB, packed) and packs <= _MOST_PACKS:
            return
        # `git repack` goes by refs, and there are none.
        ids = self.ask("cat-file", "--batch-all-objects", "--batch-check=%(objectname)")
        command = ("-c", "core.bigFileThreshold=64m", "pack-objects", "-q", "objects/pack/pack")
        new = self.ask(*command, given=ids).decode().strip()
        for file in sorted(self.path.glob("objects/pack/pack-*")):  # an index goes before its pack
            if new not in file.name:
                file.unlink()
        self.ask("prune-packed")

    def clear(self) -> None:
        self._history.unlink(missing_ok=True)
        for name in ("objects", "displaced", "gate"):
            shutil.rmtree(self.path / name, ignore_errors=True)
        (self.path / "objects/pack").mkdir(parents=True)

    def record(self, snapshot: str, label: str) -> None:
        now = datetime.now().astimezone().isoformat(timespec="seconds")
        with self._history.open("a") as file:
            # The newline comes first, so that a line that a kill cut short spoils no other.
            file.write("\n" + json.dumps(Saved(snapshot, now, label)._asdict()))

    def rewrite(self, history: list[Saved]) -> None:
        write_atomic(self._history, "\n".join(json.dumps(saved._asdict()) for saved in history))

    def history(self) -> list[Saved]:
        saved = []
        for line in self._history.read_text().split("\n") if self._history.exists() else []:
            with contextlib.suppress(ValueError):
                saved.append(Saved(**json.loads(line)))
        return saved

    def set_aside(self, path: Path) -> None:
        """Move a file or folder that no snapshot holds into the store."""
        (self.path / "displaced").mkdir(exist_ok=True)
        target = Path(tempfile.mkdtemp(dir=self.path / "displaced"), path.name)
        if stat.S_IFMT(path.lstat().st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            shutil.move(path, target)
        else:
            path.unlink()  # a pipe or a socket holds no data

    def ask(self, *arguments: str, given: bytes = b"") -> bytes:
        git = self.git(*arguments)
        output, said = git.communicate(given)
        if git.returncode:
            raise OSError(said.decode(errors="replace").strip())
        return output

    def git(self, *arguments: str) -> "subprocess.Popen[bytes]":
        settings = [part for setting in _SETTINGS for part in ("-c", setting)]
        isolated = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"}
        return subprocess.Popen(
            ["git", "--bare", *settings, *arguments],
            cwd=self.path,
            env=git_environment() | isolated,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            process_group=0,  # Ctrl-C is for the caller to handle
        )


class Objects:
    """Reads and writes a store's objects. What was written is stored when the block has ended."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._running: dict[tuple[str, ...], subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        ended = [(git, git.communicate()[1]) for git in self._running.values()]
        causes = [said.decode(errors="replace").strip() for git, said in ended if git.returncode]
        if causes and (error is None or isinstance(error, OSError)):
            raise OSError(f"git failed in {self.store.path}: {causes[0]}") from error

    def write_blob(self, file: IO[bytes], size: int) -> str:
        """Store exactly `size` bytes of a file. If it has shrunk, zeros make up the rest."""
        pipe, _ = self._pipes("fast-import", "--quiet", "--depth=0")
        pipe.write(b"blob\ndata %d\n" % size)
        digest = blob_hash(size)
        while size:
            chunk = file.read(min(size, _CHUNK)) or bytes(min(size, _CHUNK))
            pipe.write(chunk)
            digest.update(chunk)
            size -= len(chunk)
        return digest.hexdigest()

    def write_bytes(self, data: bytes) -> str:
        return self.write_blob(io.BytesIO(data), len(data))

    def write_tree(self, entries: dict[str, TreeEntry]) -> str:
        unusual = {n: e.mode for n, e in entries.items() if e.mode not in _USUAL_MODES.values()}
        if unusual:
            modes = self.write_bytes(json.dumps(unusual, sort_keys=True).encode())
            entries = entries | {MODES: TreeEntry(_USUAL_MODES[b"100644"], modes)}
        lines = (f"{_git_kind(entry.mode)} {entry.id}\t{name}\0" for name, entry in entries.items())
        request = os.fsencode("".join(lines) + "\0")
        return self._ask(request, "mktree", "-z", "--missing", "--batch")[0].decode()

    def chunks(self, id_: str) -> Iterator[bytes]:
        """An object's content, which must be read to its end before the next one is asked for."""
        answer = self._ask(f"{id_}\n".encode(), "cat-file", "--batch")
        if len(answer) != 3:
            raise InputError(f"The object {id_[:12]} is missing from {self.store.path}.")
        _, pipe = self._pipes("cat-file", "--batch")
        left = int(answer[2])
        while left:
            if not (chunk := pipe.read(min(left, _CHUNK))):
                raise OSError("git stopped early")
            left -= len(chunk)
            yield chunk
        pipe.read(1)

    def has(self, id_: str) -> bool:
        return len(self._ask(f"{id_}\n".encode(), "cat-file", "--batch-check")) == 3

    def read(self, id_: str) -> bytes:
        return b"".join(self.chunks(id_))

    def tree(self, id_: str | None) -> dict[str, TreeEntry]:
        """A tree's entries by name. `None` stands for an empty tree."""
        data, start, entries = self.read(id_) if id_ else b"", 0, {}
        while start < len(data):
            end = data.index(b"\0", start)
            mode, _, name = data[start:end].partition(b" ")
            start = end + 21
            entries[os.fsdecode(name)] = TreeEntry(_USUAL_MODES[mode], data[end + 1 : start].hex())
        if modes := entries.pop(MODES, None):
            for path, whole in json.loads(self.read(modes.id)).items():
                entries[path] = entries[path]._replace(mode=whole)
        return entries

    def differences(self, old: str | None, new: str | None) -> list[Change]:
        """The entries that differ at the top of two trees."""
        if old == new:
            return []
        before, after = self.tree(old), self.tree(new)
        names = {name for name, _ in before.items() ^ after.items()} - {RULES}
        return [Change(name, before.get(name), after.get(name)) for name in sorted(names)]

    def changed_files(self, old: str | None, new: str | None, prefix: str = "") -> Iterator[Change]:
        """The files and links that differ between two trees, at any depth."""
        for name, before, after in self.differences(old, new):
            files = [None if subtree(entry) else entry for entry in (before, after)]
            if any(files):
                yield Change(prefix + name, *files)
            yield from self.changed_files(subtree(before), subtree(after), f"{prefix}{name}/")

    def mixed(self, base: str, source: str, paths: set[str], *, modes: bool = True) -> str:
        """Write the tree `base`, with these paths as they are in the tree `source`.

        With `modes`, the folders that hold them get their modes from `source` too.
        """
        folders = {parent for path in paths for parent in parents(path)}

        def mix(base: str | None, source: str | None, prefix: str) -> str:
            entries: dict[str, TreeEntry | None] = {**self.tree(base)}
            for name, old, new in self.differences(base, source):
                if prefix + name in paths:
                    entries[name] = new
                elif prefix + name in folders:
                    inner = mix(subtree(old), subtree(new), f"{prefix}{name}/")
                    folder = new if subtree(new) and (modes or not subtree(old)) else old
                    if folder and inner != (subtree(old) or EMPTY_TREE):
                        is_gone = new is None and inner == EMPTY_TREE
                        entries[name] = None if is_gone else TreeEntry(folder.mode, inner)
            return self.write_tree({name: entry for name, entry in entries.items() if entry})

        return mix(base, source, "")

    def _pipes(self, *command: str) -> tuple[IO[bytes], IO[bytes]]:
        if command not in self._running:
            self._running[command] = self.store.git(*command)
        git = self._running[command]
        assert git.stdin and git.stdout
        return git.stdin, git.stdout

    def _ask(self, request: bytes, *command: str) -> list[bytes]:
        requests, answers = self._pipes(*command)
        requests.write(request)
        requests.flush()
        if not (answer := answers.readline().split()):
            raise OSError("git stopped early")
        return answer


def blob_hash(size: int) -> "hashlib._Hash":
    """The hash that names a file of this size, once it has been given the content."""
    return hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)


def _git_kind(mode: int) -> str:
    if stat.S_ISDIR(mode):
        return "040000 tree"
    if stat.S_ISLNK(mode):
        return "120000 blob"
    return "100755 blob" if mode & stat.S_IXUSR else "100644 blob"
