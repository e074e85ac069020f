"""The difference between two snapshots, as text that is fit for a model, a terminal or a report."""

import json
import stat
from collections.abc import Sequence

from reflexion_graph.models.keys import redact
from reflexion_graph.text import shorten
from reflexion_graph.workspace.patterns import Patterns
from reflexion_graph.workspace.store import EMPTY, Change, Entry, Objects

MAX_FILES = 200
MAX_FILE_CHARACTERS = 50_000

_SECRETS = Patterns(
    [
        *(".env", ".env.*", "*.env", ".envrc", ".dev.vars", "!.env/", "!.env.example"),
        *(
            "*.pem",
            "*.key",
            "*.p12",
            "*.pfx",
            "*.jks",
            "id_rsa",
            "id_dsa",
            "id_ecdsa",
            "id_ed25519",
        ),
        *(".ssh/", ".aws/", ".gnupg/", ".kube/", ".netrc", ".npmrc", ".pypirc", ".pgpass"),
        *(".git-credentials", ".htpasswd", "credentials", "!credentials/", "*credentials*.json"),
        *("secrets.json", "secrets.toml", "secrets.y*ml", "service[-_]account*.json"),
        *("*.tfvars", "*.tfstate"),
    ]
)

CACHES = Patterns(["__pycache__/", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/"])
"""They are saved and restored like any file, but nobody wants to read about them."""


def may_hold_secrets(path: str) -> bool:
    """Whether a file's name says that its content must not be shown."""
    return path in _SECRETS


def render_diff(objects: Objects, changes: Sequence[Change]) -> str:
    """A unified diff of changes to files and links."""
    secret = {
        entry.id for path, *entries in changes if path in _SECRETS for entry in entries if entry
    }
    changes = [change for change in changes if change.path not in CACHES]
    parts = [_file_diff(objects, change, secret) for change in changes[:MAX_FILES]]
    if len(changes) > MAX_FILES:
        parts.append(f"[... and {len(changes) - MAX_FILES:,} more files]\n")
    return redact("".join(parts))


def _file_diff(objects: Objects, change: Change, secret: set[str]) -> str:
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
    if any(entry and entry.id in secret for entry in (old, new)):  # also if it was renamed
        return f"{header}The content is not shown, because it may hold secrets.\n"
    ids = [entry.id if entry else EMPTY for entry in (old, new)]
    output, _ = objects.store.git("diff", "--no-ext-diff", "--no-color", *ids).communicate()
    _, found, hunks = output.decode(errors="replace").partition("\n@@")
    if not found:
        return f"{header}Binary files {before} and {after} differ\n" if output else header
    return f"{header}--- {before}\n+++ {after}\n@@{shorten(hunks, MAX_FILE_CHARACTERS)}"


def _mode(entry: Entry) -> str:
    return "120000" if stat.S_ISLNK(entry.mode) else f"{entry.mode:o}"


def _quoted(path: str) -> str:
    return path if path.isprintable() else json.dumps(path)
