"""A commit of the user's repository, as a snapshot of the folder. The repository is only read."""

import os
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from reflexion_graph._util.git import ask_git, git_environment
from reflexion_graph.errors import InputError
from reflexion_graph.workspace.ignore import IgnoreRules
from reflexion_graph.workspace.scan import Scan, Scanned
from reflexion_graph.workspace.store import EMPTY_TREE, Objects


def differences_at(objects: Objects, root: Path, state: str, ref: str) -> tuple[str, set[str]]:
    """A tree of what differed from the snapshot `state` where HEAD left `ref`, and those paths.

    A path that the tree lacks did not exist then. Submodules are not compared.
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
    added = {path for path in now.keys() - then.keys() if not path.startswith(modules)}
    differing = [p for p, (_, kind, id_) in then.items() if kind == "blob" and now.get(p) != id_]
    tree = _checked_out(objects, root, commit, differing) if differing else EMPTY_TREE
    return tree, {*added, *differing}


def changed_outside(root: Path, ref: str) -> list[str]:
    """The paths of the repository above a folder that have changed since HEAD left `ref`."""
    if (root / ".git").exists():
        return []
    outside = ("-z", "--no-renames", "--", ":/", ":!.")
    committed = ask_git(root, "diff", "--name-only", f"{ref}...HEAD", *outside).split("\0")
    pending = ask_git(root, "status", "--porcelain", *outside).split("\0")
    return sorted({*committed, *(line[3:] for line in pending)} - {""})


def _checked_out(objects: Objects, root: Path, commit: str, paths: Iterable[str]) -> str:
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
                cause = done.stderr.decode(errors="replace")
                raise InputError(f"Cannot read {commit[:12]}: {cause}")
        top = Path(place, "files", ask_git(root, "rev-parse", "--show-prefix")[:-1])
        return Scan(objects, IgnoreRules(), first=True, frugal=False).run(top, Scanned()).id
