"""`Workspace`: the folder that attempts change."""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import shutil
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import platformdirs

from reflexion_graph._util.gitignore import Patterns, parents
from reflexion_graph.errors import InputError, os_errors_as_input
from reflexion_graph.workspace.commits import differences_at
from reflexion_graph.workspace.diff import render_diff
from reflexion_graph.workspace.ignore import NEVER_SAVED, IgnoreRules
from reflexion_graph.workspace.lock import FolderLock, busy
from reflexion_graph.workspace.restore import EditedMeanwhile, apply_changes, write_path
from reflexion_graph.workspace.scan import Scan, Scanned
from reflexion_graph.workspace.store import RULES, Objects, Saved, Store, subtree

START, ATTEMPT, REPLACED, RESTORED = "start", "attempt", "replaced", "restored"
_SCAN = "gate/scan"


class Workspace:
    """A folder whose states are saved outside it, and can be compared and brought back.

    Args:
        path: The folder. It need not be a git repository. If it is one, that is never written to.
        protect: Files that attempts must not change, as patterns in the syntax of `.gitignore`.
        store: Where to keep the snapshots. By default, a folder of this workspace's own under
            `REFLEXION_STATE`, or under the user's state folder.

    Paths are relative to the folder, with forward slashes. A snapshot is named by a hash of its
    content, so equal states have equal names.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] = ".",
        protect: str | Iterable[str] | None = None,
        *,
        store: str | os.PathLike[str] | None = None,
    ) -> None:
        if not hasattr(os, "O_DIRECTORY"):
            raise InputError("A workspace needs Linux or macOS. On Windows, run it under WSL.")
        self.path = Path(path).expanduser().resolve()
        if not self.path.is_dir():
            raise InputError(f"The workspace {os.fspath(path)!r} is not a folder.")
        if shutil.which("git") is None:
            raise InputError("A workspace keeps its snapshots with git, which is not installed.")
        given = [protect] if isinstance(protect, str | os.PathLike) else protect
        self.protect = None if given is None else tuple(map(self._pattern, given))
        self.store = Path(store or _default_store(self.path)).expanduser().resolve()
        if self.path.is_relative_to(self.store):
            raise InputError(f"The store {self.store} must not hold the workspace itself.")
        self._protected = Patterns(self.protect or ())
        self._store = Store(self.store)
        self._mutex = threading.RLock()
        self._lock: FolderLock | None = None
        self._owner: str | None = None
        self._reservations = 0
        self._rules, self._scanned = IgnoreRules(), Scanned()

    def __repr__(self) -> str:
        return f"Workspace({str(self.path)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Workspace, store=self.store), (self.path, self.protect)

    def protects(self, path: str) -> bool:
        """Whether `protect` covers this file."""
        return path in self._protected

    def lock(self, owner: str) -> None:
        """Keep other runs out until `unlock`. The same owner may ask again."""
        with self._mutex:
            if self._owner not in (None, owner):
                raise busy(self.path)
            self._acquire()
            if self._owner is None:
                self._store.reserve_room()
            self._owner = owner

    def unlock(self, owner: str | None = None) -> None:
        """Let other runs in, if this owner has the lock. With no owner, unlock it in any case."""
        with self._mutex:
            if self._owner is not None and owner in (None, self._owner):
                self._owner = None
                self._store.free_room()
                self._release_if_unused()

    @contextlib.contextmanager
    def reserved(self) -> Iterator[None]:
        """For the length of the block, only runs that use this very object may work here."""
        with self._mutex:
            self._acquire()
            self._reservations += 1
        try:
            yield
        finally:
            with self._mutex:
                self._reservations -= 1
                self._release_if_unused()

    def snapshot(
        self, start: str | None = None, *, label: str | None = None, remember: bool = False
    ) -> str:
        """Save the folder, and return the snapshot's name.

        `start` is the run's first snapshot, whose ignore rules then hold. Without it the rules are
        read afresh. `label` names the line in the history, and an empty label adds no line.
        With `remember`, a later process need not read the unchanged files again.
        """
        with self._locked():
            if remember and not self._scanned.id:
                with contextlib.suppress(Exception):  # It is only a cache.
                    rules, self._scanned = pickle.loads((self.store / _SCAN).read_bytes())
                    self._rules = IgnoreRules(rules)
            last, snapshot = self._scanned.id, self._scan(start).id
            if remember and snapshot != last:
                (self.store / _SCAN).parent.mkdir(exist_ok=True)
                (self.store / _SCAN).write_bytes(pickle.dumps((self._rules.dump(), self._scanned)))
            if label != "":
                self._store.record(snapshot, label or (ATTEMPT if start else START))
            if snapshot != last:
                with contextlib.suppress(OSError):  # packing only saves room
                    self._store.pack()
            return snapshot

    def current(self) -> str:
        """Save the folder, with no entry in the history. In a run, the run's ignore rules hold."""
        with self._locked():
            in_run = self._owner is not None and self._scanned.id
            return self._scan(self._scanned.id if in_run else None).id

    def restore(self, snapshot: str, paths: Iterable[str] | None = None) -> str:
        """Bring back a snapshot, or only these files and folders of it.

        The state that this replaces is saved first, and its name is returned.
        """
        chosen = None if paths is None else set(paths)
        with self._locked():
            target = self.find(snapshot)
            try:
                return self._restore(target, chosen)
            except OSError:  # the disk may be full, and taking out the new files frees some of it
                self._store.free_room()
                saved = self._scan(target, frugal=True).id
                new = {p for p, kind in self.changed(target, saved).items() if kind == "added"}
                self._restore(target, new if chosen is None else new & chosen, frugal=True)
                self._restore(target, chosen, frugal=True)
                return saved

    def clean_up(self, snapshot: str, ignored: set[str]) -> dict[str, str]:
        """After a command: go back to `snapshot`, and move new ignored files to the store.

        `ignored` is what `ignored()` gave before the command. Returns what the command had changed.
        """
        with self._locked():
            old = {inode for path, inode in self._scanned.ignored_paths() if path in ignored}
            found = self._scan(snapshot)
            for path, inode in found.ignored_paths():
                is_new = path not in ignored and inode not in old  # an old one may have been moved
                if is_new and PurePosixPath(path).name not in NEVER_SAVED:
                    with contextlib.suppress(OSError):  # it may be the user's, so it is not deleted
                        self._store.set_aside(self.path / path)
            if found.id == snapshot:
                return {}
            return self.changed(snapshot, self.restore(snapshot))

    def write(self, path: str, data: bytes) -> None:
        """Replace a file in one step, keeping its mode, or create it. No link is followed."""
        parts = PurePosixPath(path).parts
        if not parts or parts[0] == "/" or ".." in parts or "\0" in path:
            raise InputError(f"{path!r} is not a path inside the workspace.")
        with self._locked(), os_errors_as_input("write", path):
            write_path(self.path, parts, data)

    def revert(self, snapshot: str, source: str, paths: Iterable[str]) -> str:
        """The name of `snapshot` with these paths as they are in `source`. No file is touched."""
        with self._locked(), Objects(self._store) as objects:
            return objects.mixed(self.find(snapshot), self.find(source), set(paths))

    def at_commit(self, snapshot: str, ref: str) -> str:
        """The name of `snapshot` with its files as in a commit of the folder's repository."""
        with self._locked():
            with Objects(self._store) as objects:
                tree, paths = differences_at(objects, self.path, snapshot, ref)
            with Objects(self._store) as objects:  # only now can the new tree be read
                return objects.mixed(snapshot, tree, paths, modes=False) if paths else snapshot

    def changed(self, old: str, new: str) -> dict[str, str]:
        """The files and links that differ, each as "added", "modified" or "deleted"."""
        with self._objects() as objects:
            return {
                path: "modified" if before and after else "added" if after else "deleted"
                for path, before, after in objects.changed_files(self.find(old), self.find(new))
            }

    def diff(self, old: str, new: str) -> str:
        """A unified diff. It names files such as `.env` without showing what they hold."""
        with self._objects() as objects:
            return render_diff(objects, self.find(old), self.find(new))

    def files(self, snapshot: str) -> list[str]:
        """The files and links in a snapshot."""
        with self._objects() as objects:
            return [change.path for change in objects.changed_files(None, self.find(snapshot))]

    def read(self, snapshot: str, path: str) -> bytes | None:
        """What a file held, or where a link pointed. None if the snapshot has no such file."""
        with self._objects() as objects:
            tree: str | None = self.find(snapshot)
            for name in path.split("/"):
                entry = objects.tree(tree).get(name)
                tree = subtree(entry)
            return None if entry is None or entry.is_folder else objects.read(entry.id)

    def entries(self, old: str, new: str) -> dict[str, tuple[int, bytes] | None]:
        """The mode and content in `new` of each file that differs, or `None` if it has gone."""
        with self._objects() as objects:
            changes = list(objects.changed_files(self.find(old), self.find(new)))
            return {path: now and (now.mode, objects.read(now.id)) for path, _, now in changes}

    def ignored(self) -> set[str]:
        """What the latest snapshot or restore left out. A folder stands for all that it holds."""
        return {path for path, _ in self._scanned.ignored_paths()}

    def ignores(self, path: str) -> bool:
        """Whether a file at this path is left out, by the rules of the latest snapshot."""
        rules = self._rules
        return rules.ignores(path, False) or any(rules.ignores(p, True) for p in parents(path))

    def record(self, snapshot: str, label: str) -> None:
        """Add a line to the history."""
        with self._locked():
            self._store.record(snapshot, label)

    def withdraw_start(self, since: int) -> None:
        """Let "start" name an earlier run's again, given how long the history was after it."""
        with self._locked():
            history = self.history()
            if any(saved.label == START for saved in history[:since]):
                later = (s._replace(label="found") if s.label == START else s for s in history)
                self._store.rewrite([*history[:since], *list(later)[since:]])

    def history(self) -> list[Saved]:
        """The saved states, oldest first."""
        with self._explained():
            return self._store.history()

    def find(self, name: str) -> str:
        """The full name of a snapshot, from its first four or more characters.

        "start" names the first state of the latest run, and "best" its best if it was a hook's.
        """
        if re.fullmatch("[0-9a-f]{40}", name):
            return name
        named = [saved for saved in self.history() if saved.label in (START, name)]
        if name in (START, "best") and named and named[-1].label == name:
            return named[-1].snapshot
        known = {saved.snapshot for saved in self.history() if saved.snapshot.startswith(name)}
        if len(known) != 1 or len(name) < 4:
            how_many = "more than one" if len(known) > 1 else "no"
            raise InputError(f"{self.path} has {how_many} saved state named {name!r}.")
        return known.pop()

    def forget(self) -> None:
        """Delete every snapshot of this folder. Its files stay as they are."""
        with self._locked():
            self._scanned = Scanned()
            self._store.clear()

    def _scan(self, start: str | None, *, frugal: bool = False) -> Scanned:
        with Objects(self._store) as objects:
            if start is None:
                rules = IgnoreRules.read(self.path, self.store)
            elif stored := objects.tree(self.find(start)).get(RULES):
                rules = IgnoreRules(objects.read(stored.id))
            else:
                raise InputError(f"{start!r} is not a snapshot.")
            store_was_deleted = self._scanned.id and not objects.has(self._scanned.id)
            if store_was_deleted or rules.dump() != self._rules.dump():
                self._rules, self._scanned = rules, Scanned()
            scan = Scan(objects, self._rules, first=start is None, frugal=frugal)
            scanned = scan.run(self.path, self._scanned)
        self._scanned = scanned  # only now are its objects safely stored
        return scanned

    def _restore(self, snapshot: str, chosen: set[str] | None, *, frugal: bool = False) -> str:
        for _ in range(5):
            saved = self._scan(snapshot, frugal=frugal)
            target = snapshot if chosen is None else self.revert(saved.id, snapshot, chosen)
            with contextlib.suppress(EditedMeanwhile), Objects(self._store) as objects:
                if objects.differences(saved.id, target):
                    self._store.record(saved.id, REPLACED)
                    apply_changes(objects, self.path, saved, target)
                    if chosen is None:
                        self._store.record(target, RESTORED)
                return saved.id
        raise InputError(f"Cannot restore {self.path}: another program keeps changing its files.")

    def _pattern(self, given: str | os.PathLike[str]) -> str:
        """Turn `./tests`, or an absolute path within the folder, into the pattern `/tests`."""
        return re.sub(rf"^(\./|{re.escape(str(self.path))}/)", "/", os.fspath(given))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with self._mutex, self.reserved(), self._explained():
            yield

    def _acquire(self) -> None:
        if self._lock is None:
            with self._explained():
                lock = FolderLock(self.path)
                try:
                    self._store.create()
                except BaseException:
                    lock.release()
                    raise
                self._lock = lock

    def _release_if_unused(self) -> None:
        if self._lock is not None and self._owner is None and not self._reservations:
            self._lock.release()
            self._lock = None

    @contextlib.contextmanager
    def _objects(self) -> Iterator[Objects]:
        with self._explained(), Objects(self._store) as objects:
            yield objects

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"Cannot save or restore {self.path}: {error}. Its snapshots are in {self.store}, "
                "and REFLEXION_STATE moves them."
            ) from error


def _default_store(path: Path) -> Path:
    home = os.environ.get("REFLEXION_STATE") or platformdirs.user_state_dir("reflexion-graph")
    digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
    return Path(home, "workspaces", f"{re.sub(r'[^A-Za-z0-9]+', '_', path.name)[:40]}-{digest}")
