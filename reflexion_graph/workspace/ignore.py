"""Which paths a snapshot leaves out.

The rules are read once, when a run starts, and stored in each of its snapshots. So an attempt that
edits `.gitignore` can neither hide a file from a restore nor expose an ignored one to it.
"""

import contextlib
import json
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from reflexion_graph._util.git import ask_git
from reflexion_graph._util.gitignore import Patterns, parents
from reflexion_graph.workspace.store import MODES, RULES

PARTIAL = ".reflexion-partial"
"""A restore writes each file under this name first, and then renames it."""

NEVER_SAVED = frozenset({".git", ".hg", ".svn", ".jj", MODES, RULES, PARTIAL})


class IgnoreRules:
    """The ignore rules of a folder as they were at one moment."""

    def __init__(self, text: bytes = b"{}") -> None:
        stored = json.loads(text)
        # For each folder, this lists the ignore files that apply, from the lowest priority up. Each
        # has the path from the ignore file's own folder to this one, and its patterns.
        self._files: dict[str, list[tuple[str, list[str]]]] = stored.get("files", {})
        self._repositories: list[str] = stored.get("repositories", [])
        self._skipped: list[str] = stored.get("skipped", [])
        self._tracked: set[str] = set(stored.get("tracked", []))
        self._compiled: dict[str, list[tuple[str, Patterns]]] = {}

    @classmethod
    def read(cls, root: Path, store: Path) -> "IgnoreRules":
        """The rules that hold in the folder now."""
        rules = cls()
        if store.is_relative_to(root):
            rules._skipped.append(store.relative_to(root).as_posix())
        for file in open_for_writing():
            if file.is_relative_to(root):
                name = re.sub("-(wal|shm|journal)$", "", file.relative_to(root).as_posix())
                rules._skipped += [name + end for end in ("", "-wal", "-shm", "-journal")]
        for place, folders, files in os.walk(root):
            folder = place[len(str(root)) :].lstrip("/")
            if folder and "pyvenv.cfg" in files:
                rules._skipped.append(folder)
                folders.clear()
                continue
            if not folder or ".git" in folders or ".git" in files:
                rules._read_repository(Path(place), folder)
            if ".gitignore" in files and not os.path.islink(own := Path(place, ".gitignore")):
                rules._files.setdefault(folder, []).append(("", _lines(own)))
            prefix = f"{folder}/" if folder else ""
            folders[:] = sorted(name for name in folders if not rules.ignores(prefix + name, True))
        return rules

    def dump(self) -> bytes:
        stored = {
            "files": self._files,
            "repositories": self._repositories,
            "skipped": sorted(set(self._skipped)),
            "tracked": sorted(self._tracked),
        }
        return json.dumps(stored, sort_keys=True).encode()

    def ignores(self, path: str, is_folder: bool) -> bool:
        """Whether to leave out a path, given that its parent folder is saved."""
        if path.rpartition("/")[2] in NEVER_SAVED:
            return True
        return path not in self._tracked and self._excluded(path, is_folder)

    def _excluded(self, path: str, is_folder: bool) -> bool:
        parent = path.rpartition("/")[0]
        if path in self._skipped or (parent in self._tracked and self._excluded(parent, True)):
            return True
        for folder in (*parents(path), ""):
            for prefix, patterns in reversed(self._patterns_in(folder)):
                inner = path[len(folder) + 1 :] if folder else path
                if (answer := patterns.decide(prefix + inner, is_folder)) is not None:
                    return answer
            if folder in self._repositories:
                break
        return False

    def _patterns_in(self, folder: str) -> list[tuple[str, Patterns]]:
        if folder not in self._compiled:
            files = self._files.get(folder, [])
            self._compiled[folder] = [(prefix, Patterns(lines)) for prefix, lines in files]
        return self._compiled[folder]

    def _read_repository(self, place: Path, folder: str) -> None:
        """Add the rules of the repository that holds a folder, except its own `.gitignore`."""
        if not (found := ask_git(place, "rev-parse", "--show-toplevel").removesuffix("\n")):
            return
        top = Path(found)
        if not place.is_relative_to(top):
            return
        if top != place and ask_git(top, "check-ignore", "--no-index", "--", str(place)):
            return  # the repository ignores this whole folder, so its rules are not meant for it
        config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        personal = ask_git(top, "config", "--path", "core.excludesFile") or f"{config}/git/ignore"
        local = ask_git(top, "rev-parse", "--git-path", "info/exclude")
        sources = [(top, top / name.removesuffix("\n")) for name in (personal, local)]
        sources += [(p, p / ".gitignore") for p in reversed(place.parents) if p.is_relative_to(top)]
        self._files[folder] = [
            ("".join(f"{part}/" for part in place.relative_to(start).parts), lines)
            for start, file in sources
            if (lines := _lines(file))
        ]
        self._repositories.append(folder)
        tracked = ask_git(place, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
        for name in tracked.split("\0")[:-1]:
            path = f"{folder}/{name}" if folder else name
            self._tracked.update([path, *parents(path)])


def open_for_writing() -> Iterator[Path]:
    """The files that this program, or a `tee` that it is piped to, has open for writing.

    A restore must not roll back such a log or database. Only Linux says which files they are.
    """
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (pid := int(process.name)) != os.getpid() and (
                os.getpgid(pid) != os.getpgrp() or (process / "comm").read_text() != "tee\n"
            ):
                continue
            for link in (process / "fd").iterdir():
                with contextlib.suppress(OSError):
                    if link.lstat().st_mode & stat.S_IWUSR:
                        yield link.readlink()


def _lines(file: Path) -> list[str]:
    with contextlib.suppress(OSError):
        if file.is_file():
            lines = os.fsdecode(file.read_bytes()).removeprefix("\ufeff").split("\n")
            return [line for line in lines if line and not line.startswith("#")]
    return []
