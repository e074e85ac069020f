"""What a machine is sent for one command: its folder as an archive, and a script to run it."""

import io
import json
import os
import tarfile
from typing import Any

from reflexion_graph._util.gitignore import may_hold_secrets
from reflexion_graph.errors import InputError
from reflexion_graph.sandboxes.base import runner_source
from reflexion_graph.sandboxes.runner.protocol import MB

_LARGEST_MB = 500
_LEFT_OUT = (".git", "__pycache__")

_SCRIPT = """
import os
from reflexion_runner.remote import run_command
os.unlink(__file__)
print({mark!a}, run_command({archive!a}, {job!a}), {mark!a})
"""


def script(request: dict[str, Any], archive: str, mark: str) -> str:
    job = json.dumps({**request, "folder": None, "cache": None})
    return runner_source() + _SCRIPT.format(mark=mark, archive=archive, job=job)


def pack(folder: str) -> bytes:
    """Archive the folder, leaving out `_LEFT_OUT`, secrets and virtual environments."""
    size = 0

    def choose(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        nonlocal size
        name = os.path.basename(member.name)
        if member.isdev() or name in _LEFT_OUT:
            return None
        if not member.isdir() and may_hold_secrets(member.name):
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
