"""What a machine is sent for one command: its folder as an archive, and a script to run it."""

import fnmatch
import io
import json
import os
import tarfile
from typing import Any

from reflexion_graph.errors import InputError
from reflexion_graph.sandboxes.base import runner_source
from reflexion_graph.sandboxes.runner.protocol import MB

_LARGEST_MB = 500
_LEFT_OUT = (".git", ".env", ".env.local", ".env.*.local", ".env.production", "__pycache__")
"""History and caches are large, and the others may hold keys."""

_SCRIPT = """
import json, os
from reflexion_runner.remote import run_uploaded
os.unlink(__file__)
print({mark!a}, run_uploaded({archive!a}, json.loads({job!a})), {mark!a})
"""


def script(request: dict[str, Any], archive: str, mark: str) -> str:
    job = json.dumps({**request, "folder": None, "cache": None})
    return runner_source() + _SCRIPT.format(mark=mark, archive=archive, job=job)


def pack(folder: str) -> bytes:
    """The folder with its modes and symlinks, less `_LEFT_OUT` and virtual environments."""
    size = 0

    def choose(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        nonlocal size
        name = os.path.basename(member.name)
        if member.isdev() or any(fnmatch.fnmatchcase(name, each) for each in _LEFT_OUT):
            return None
        if member.isdir() and os.path.exists(os.path.join(folder, member.name, "pyvenv.cfg")):
            return None
        if (size := size + member.size) > _LARGEST_MB * MB:
            raise InputError(f"{folder} is too large to send to E2B: the most is {_LARGEST_MB} MB.")
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member

    packed = io.BytesIO()
    try:
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
            for name in os.listdir(folder):
                archive.add(os.path.join(folder, name), name, filter=choose)
    except OSError as error:
        raise InputError(f"Cannot send {error.filename} to E2B: {error.strerror}.") from None
    return packed.getvalue()
