"""Unified diffs. git applies each file's hunks to a temporary copy."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from reflexion_graph.actors.editor.blocks import places
from reflexion_graph.actors.editor.changes import BadEdit, Changes, with_end_of

_NAME = r'"?(?:[ab]/)?(.+?)"?(?:\t.*)?$'


def apply_diff(changes: Changes, diff: str, label: str) -> None:
    """`label` names the file of a diff that has no header."""
    diff = diff if re.search(r"^(@@|diff --git |\+\+\+ )", diff, re.M) else f"@@\n{diff}"
    start = r"^(?=diff --git )" if "diff --git " in diff else r"^(?=--- .*\n\+\+\+ .*\n@@)"
    for section in filter(str.strip, re.split(start, diff, flags=re.M)):
        header, *hunks = re.split(r"^(?=@@)", section, flags=re.M)
        same = _path(r'^diff --git "?a/(.+?)"? "?b/\1"?$', header) or label
        source = _path(r'^rename from "?(.+?)"?$', header) or _path(f"^--- {_NAME}", header) or same
        path = _path(r'^rename to "?(.+?)"?$', header) or _path(rf"^\+\+\+ {_NAME}", header) or same
        deleted = path == "/dev/null" or "\ndeleted file" in header
        created = source == "/dev/null" or "\nnew file" in header
        odd = re.search(r"^(Binary|GIT binary|copy |old mode|.* 1[26]0000$)", header, re.M)
        if odd or not (source and path and (hunks or created or deleted or source != path)):
            raise BadEdit("edit_bad_diff", path=path or "a file")
        if created and changes.read(path) is not None:
            raise BadEdit("edit_exists", path=path)
        if deleted or (source != path and not created):
            changes.move(source, None if deleted else path)
        if not deleted and (hunks or created):
            changes.write(path, _patched(path, changes.read(path) or "", hunks) if hunks else "")
        if "new file mode 100755" in header:
            changes.modes[path] = 0o755


def _path(pattern: str, header: str) -> str:
    """git writes the bytes of an unusual name as escapes."""
    found = "".join(re.findall(pattern, header, re.M)[:1])
    name = found.encode(errors="replace").decode("unicode_escape", "replace")
    return os.fsdecode(name.encode("latin-1", "replace")).removeprefix("./")


def _patched(path: str, old: str, hunks: list[str]) -> str:
    """Where a hunk fits in several places git would pick one, so its `@@` line must say which."""
    lines, patch, shift = old.split("\n"), "--- a/file\n+++ b/file\n", 0
    for hunk in hunks:
        header, *body = hunk.rstrip("\n").split("\n")
        before = [line[1:] for line in body if line[:1] in " -"]
        starts = places(lines, before) if before or old else [0]
        starts = [n for n in starts if before and re.match(rf"@@ -{n + 1}\b", header)] or starts
        if before and starts[1:] and (scope := header.rpartition("@@")[2].strip()):
            heads = {n: [line for line in lines[:n] if line[:1].isalpha()] for n in starts}
            starts = [n for n in starts if "".join(heads[n][-1:]).startswith(scope)]
        if len(starts) != 1 or any(line[:1] not in " +-\\" for line in body):
            raise BadEdit("edit_bad_diff", path=path)
        patch += "\n".join([f"@@ -{starts[0] + 1} +{starts[0] + 1 + shift} @@", *body, ""])
        shift += sum(line[:1] in " +" for line in body) - len(before)
    says_end = "\n\\ " in patch
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "file")
        file.write_bytes((old if says_end else with_end_of("\n", old)).encode())
        done = subprocess.run(
            ["git", "apply", "--recount", "--unidiff-zero", "--whitespace=nowarn"],
            input=patch.encode(errors="replace"),
            cwd=folder,
            env={"PATH": os.environ["PATH"], "GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"},
            capture_output=True,
        )
        if done.returncode:
            raise BadEdit("edit_bad_diff", path=path)
        new = file.read_bytes().decode()
    return new if says_end else with_end_of(old, new)
