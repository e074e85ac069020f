"""The difference between two snapshots, as text that is fit for a model, a terminal or a report."""

import re

from reflexion_graph._util.gitignore import SECRETS, Patterns
from reflexion_graph._util.redaction import redact
from reflexion_graph._util.text import shorten
from reflexion_graph.workspace.store import MODES, Objects

MAX_FILES = 200
MAX_FILE_CHARACTERS = 50_000
_DIFF = ("-c", "core.quotePath=false", "diff-tree", "--patch", "--full-index")

CACHES = Patterns(["__pycache__/", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/"])
"""Diffs leave these folders out, though they are saved and restored like any other."""


def render_diff(objects: Objects, old: str, new: str) -> str:
    """A unified diff of the files and links of two snapshots."""
    changes = list(objects.changed_files(old, new))
    secret = {
        entry.id for path, *entries in changes if path in SECRETS for entry in entries if entry
    }
    if not (changes := [change for change in changes if change.path not in CACHES]):
        return ""
    shown = changes[:MAX_FILES]
    paths = [f":(literal){change.path}" for change in shown]
    output = objects.store.ask(*_DIFF, old, new, "--", f":(exclude,glob)**/{MODES}", *paths)
    patches = re.split(r"(?m)^(?=diff --git )", output.decode(errors="replace"))
    parts = [_without_secrets(patch, secret) for patch in patches[1:][:MAX_FILES]]
    for path, before, after in shown:  # Of a mode, git shows only the executable bit.
        if before and after and (before.mode ^ after.mode) & 0o7666:
            parts.append(f"[{path!r} went from mode {before.mode:o} to {after.mode:o}]\n")
    if len(changes) > MAX_FILES:
        parts.append(f"[... and {len(changes) - MAX_FILES:,} more files]\n")
    return redact("".join(parts))


def _without_secrets(patch: str, secret: set[str]) -> str:
    """A secret is known by the id of its content, which catches a renamed file too."""
    if not (ids := re.search(r"(?m)^index (\w+)\.\.(\w+).*\n", patch)):
        return patch
    header, hunks = patch[: ids.start()], patch[ids.end() :]
    if secret.intersection(ids.groups()):
        return f"{header}The content is not shown, because it may hold secrets.\n"
    return header + shorten(hunks, MAX_FILE_CHARACTERS)
