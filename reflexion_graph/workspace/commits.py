"""A commit of the user's repository, as a snapshot of the folder. The repository is only read."""

import os
import stat
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from reflexion_graph._util.git import ask_git, git_environment
from reflexion_graph.errors import InputError
from reflexion_graph.workspace.store import EMPTY_TREE, LINK, Objects, TreeEntry, subtree


def at_commit(objects: Objects, root: Path, state: str, ref: str) -> str:
    """The snapshot `state`, with its files as they were where HEAD left `ref`.

    Submodules stay as they are in `state`.
    """
    commit = ask_git(root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").strip()
    if not commit:
        raise InputError(f"{ref!r} is not a commit of a git repository that holds {root}.")
    commit = ask_git(root, "merge-base", commit, "HEAD").strip() or commit
    lines = (
        line.split("\t", 1) for line in ask_git(root, "ls-tree", "-rz", commit).split("\0")[:-1]
    )
    then = {path: about.split() for about, path in lines}
    modules = tuple(f"{path}/" for path, (_, kind, _) in then.items() if kind == "commit")
    now = {path: entry.id for path, _, entry in objects.changed_files(None, state) if entry}
    changes: dict[str, TreeEntry | None]
    changes = {path: None for path in now.keys() - then.keys() if not path.startswith(modules)}
    differing = [p for p, (_, kind, id_) in then.items() if kind == "blob" and now.get(p) != id_]
    if differing:
        changes |= _checked_out(objects, root, commit, differing)
    return _with(objects, state, changes) if changes else state


def changed_outside(root: Path, ref: str) -> list[str]:
    """The paths of the repository above a folder that have changed since HEAD left `ref`."""
    if (root / ".git").exists():
        return []
    outside = ("-z", "--no-renames", "--", ":/", ":!.")
    committed = ask_git(root, "diff", "--name-only", f"{ref}...HEAD", *outside).split("\0")
    pending = ask_git(root, "status", "--porcelain", *outside).split("\0")
    return sorted({*committed, *(line[3:] for line in pending)} - {""})


def _checked_out(
    objects: Objects, root: Path, commit: str, paths: Iterable[str]
) -> dict[str, TreeEntry]:
    """Git writes the files through an index of our own, so they get their usual line endings."""
    with tempfile.TemporaryDirectory() as place:
        git = ["git", "-C", str(root), "-c", "core.splitIndex=false", "-c", "safe.directory=*"]
        git += ["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"]
        env = git_environment() | {"GIT_INDEX_FILE": f"{place}/index"}
        given = os.fsencode("\0".join(paths))
        for words in (
            ["read-tree", commit],
            ["checkout-index", f"--prefix={place}/files/", "-z", "--stdin"],
        ):
            done = subprocess.run([*git, *words], input=given, capture_output=True, env=env)
            if done.returncode:
                raise InputError(
                    f"Cannot read {commit[:12]}: {done.stderr.decode(errors='replace')}"
                )
        top, entries = Path(place, "files", ask_git(root, "rev-parse", "--show-prefix")[:-1]), {}
        for path in paths:
            if (file := top / path).is_symlink():
                entries[path] = TreeEntry(LINK, objects.write_bytes(os.fsencode(file.readlink())))
            else:
                entries[path] = TreeEntry(
                    file.stat().st_mode, objects.write_bytes(file.read_bytes())
                )
        return entries


def _with(objects: Objects, tree: str | None, changes: dict[str, TreeEntry | None]) -> str:
    entries: dict[str, TreeEntry | None] = {**objects.tree(tree)}
    deeper: dict[str, dict[str, TreeEntry | None]] = {}
    for path, entry in changes.items():
        name, _, rest = path.partition("/")
        if rest:
            deeper.setdefault(name, {})[rest] = entry
        else:
            entries[name] = entry
    for name, inner in deeper.items():
        if changes.get(name) is None:  # Otherwise a file stood where the folder is now.
            old = entries.get(name)
            mode = old.mode if old and old.is_folder else stat.S_IFDIR | 0o755
            inside = _with(objects, subtree(old), inner)
            entries[name] = None if inside == EMPTY_TREE else TreeEntry(mode, inside)
    return objects.write_tree({name: entry for name, entry in entries.items() if entry})
