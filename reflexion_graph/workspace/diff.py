"""The difference between two snapshots, as text that is fit for a model, a terminal or a report."""

import json
import re
import stat
from collections.abc import Sequence

from reflexion_graph._util.gitignore import Patterns, may_hold_secrets
from reflexion_graph._util.redaction import redact
from reflexion_graph._util.text import shorten
from reflexion_graph.workspace.store import Change, Objects, TreeEntry

MAX_FILES = 200
MAX_FILE_CHARACTERS = 50_000
_PLAIN = stat.S_IFREG | 0o644

CACHES = Patterns(["__pycache__/", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/"])
"""Diffs leave these folders out, though they are saved and restored like any other."""


def render_diff(objects: Objects, changes: Sequence[Change]) -> str:
    """A unified diff of changes to files and links."""
    secret = {
        entry.id
        for path, *entries in changes
        if may_hold_secrets(path)
        for entry in entries
        if entry
    }
    changes = [change for change in changes if change.path not in CACHES]
    shown = changes[:MAX_FILES]
    patches = _patches(objects, shown)
    parts = [_file_diff(change, patches.get(n, ""), secret) for n, change in enumerate(shown)]
    if len(changes) > MAX_FILES:
        parts.append(f"[... and {len(changes) - MAX_FILES:,} more files]\n")
    return redact("".join(parts))


def _patches(objects: Objects, changes: Sequence[Change]) -> dict[int, str]:
    """Git's patch for each change, by position. One call compares two trees of numbered files."""
    if not changes:
        return {}
    trees = [
        objects.write_tree({str(n): TreeEntry(_PLAIN, e.id) for n, e in enumerate(side) if e})
        for side in ([change.old for change in changes], [change.new for change in changes])
    ]
    output = objects.store.ask("diff-tree", "--patch", *trees)
    _, *pieces = re.split(r"(?m)^diff --git a/(\d+) .*", output.decode(errors="replace"))
    return dict(zip(map(int, pieces[::2]), pieces[1::2], strict=True))


def _file_diff(change: Change, patch: str, secret: set[str]) -> str:
    path, old, new = change
    before, after = (_quoted(f"{side}/{path}") for side in "ab")
    header = f"diff --git {before} {after}\n"
    if old and new:
        if old.mode != new.mode:
            header += f"old mode {_mode(old)}\nnew mode {_mode(new)}\n"
        if old.id == new.id:
            return header
    elif new:
        header, before = f"{header}new file mode {_mode(new)}\n", "/dev/null"
    elif old:
        header, after = f"{header}deleted file mode {_mode(old)}\n", "/dev/null"
    if any(entry and entry.id in secret for entry in (old, new)):  # this catches a renamed file too
        return f"{header}The content is not shown, because it may hold secrets.\n"
    _, found, hunks = patch.partition("\n@@")
    if not found:
        return (
            f"{header}Binary files {before} and {after} differ\n" if "Binary" in patch else header
        )
    return f"{header}--- {before}\n+++ {after}\n@@{shorten(hunks, MAX_FILE_CHARACTERS)}"


def _mode(entry: TreeEntry) -> str:
    return "120000" if stat.S_ISLNK(entry.mode) else f"{entry.mode:o}"


def _quoted(path: str) -> str:
    return path if path.isprintable() else json.dumps(path)
