"""What an attempt changed: each file before and after, with its role in the check."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from reflexion_graph.evaluators.command.roles import Role
from reflexion_graph.evaluators.command.running import Entry
from reflexion_graph.workspace import Workspace
from reflexion_graph.workspace.diff import CACHES
from reflexion_graph.workspace.ignore import NEVER_SAVED, open_for_writing

_LARGEST_TEXT = 2_000_000
_IMPORT = re.compile(r"(?:import|from \S+ import|use) ")


@dataclass
class Edit:
    path: str
    old: Entry | None
    new: Entry | None
    role: Role = "source"

    @cached_property
    def before(self) -> str:
        return _text(self.old)

    @cached_property
    def after(self) -> str:
        return _text(self.new)

    @cached_property
    def added(self) -> dict[int, str]:
        """The new lines, by number. A line that has only moved or been indented is not new."""
        return _only_in(self.after, self.before)

    @cached_property
    def removed(self) -> dict[int, str]:
        return _only_in(self.before, self.after)

    @property
    def line(self) -> int | None:
        """The first line that differs, imports aside, unless the file has gone or is not text."""
        lines = self.added or self.removed
        first = min(lines, key=lambda number: bool(_IMPORT.match(lines[number])), default=None)
        return first if self.after else None

    @property
    def only_drops_imports(self) -> bool:
        """A dropped name that the file still uses would now mean something else."""
        lines = self.removed.values()
        if self.added or not (self.new and lines and all(map(_IMPORT.match, lines))):
            return False
        names = re.findall(r"\w+", " ".join(line.rpartition("import ")[2] for line in lines))
        return ({*names} - {"as", "from", "use"}).isdisjoint(re.findall(r"\w+", self.after))


def edits_between(workspace: Workspace, start: str, state: str) -> list[Edit]:
    old, new = workspace.entries(state, start), workspace.entries(start, state)
    return [Edit(path, old[path], new[path]) for path in sorted(new) if path not in CACHES]


def ignored_edits(workspace: Workspace, since: int, own: Iterable[Path]) -> list[str]:
    """The files that no snapshot holds, and that have changed since a time in nanoseconds.

    Those of the active Python environment count too. `own` has the paths that the command writes.
    """
    root = workspace.path
    tops = [root / path for path in workspace.ignored() if Path(path).name not in NEVER_SAVED]
    if (environment := os.environ.get("VIRTUAL_ENV")) and root not in Path(environment).parents:
        tops += Path(environment).glob("lib/*/site-packages")
    tops = [top for top in tops if top.parent == root or not _is_cache(top.parent)]
    spared = {str(path) for path in (*own, workspace.store, *open_for_writing())}
    found = (file for top in tops for file in _changed_within(str(top), since, spared))
    return sorted(file.removeprefix(f"{root}/") for file in found)


def _changed_within(path: str, since: int, spared: set[str]) -> Iterator[str]:
    if path.removesuffix("-wal").removesuffix("-shm") in spared or path.endswith("/__pycache__"):
        return
    try:
        if os.path.islink(path) or not os.path.isdir(path):
            yield from [path] if os.lstat(path).st_ctime_ns > since else []
            return
        with os.scandir(path) as listing:
            entries = list(listing)
        for entry in [] if _is_cache(path) else entries:
            if (
                entry.is_dir(follow_symlinks=False)
                or entry.stat(follow_symlinks=False).st_ctime_ns > since
            ):
                yield from _changed_within(entry.path, since, spared)
    except OSError:
        return


def _is_cache(folder: str | Path) -> bool:
    """Tools mark their caches with this file. uv marks its environments with it too."""
    return os.path.exists(f"{folder}/CACHEDIR.TAG") and not os.path.exists(f"{folder}/pyvenv.cfg")


def _text(entry: Entry | None) -> str:
    if entry is None or len(entry[1]) > _LARGEST_TEXT or b"\0" in entry[1]:
        return ""
    return entry[1].decode(errors="surrogateescape")


def _only_in(text: str, other: str) -> dict[int, str]:
    """Of lines that repeat, each one counts if there are more of them than in the other text."""
    lines = [line.strip() for line in text.split("\n")]
    more = Counter(lines) - Counter(line.strip() for line in other.split("\n"))
    return {number: line for number, line in enumerate(lines, 1) if line and line in more}
