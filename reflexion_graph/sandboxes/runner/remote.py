"""Runs a command on a machine of its own, in a copy of the folder that came as an archive."""

from __future__ import annotations

import base64
import json
import os
import tarfile
import tempfile
import zlib
from typing import Any

from . import folders, toolchains
from .command import Supervisor


def run_uploaded(archive: str, job: dict[str, Any]) -> str:
    """The report, compressed and in base64. The machine runs one command at a time."""
    top = os.path.join(tempfile.gettempdir(), "reflexion")
    folder = os.path.join(top, "project")  # always the same, since build caches go by path
    os.makedirs(folder)
    try:
        with tarfile.open(archive) as files:
            files.extraction_filter = lambda member, _: member  # the host made it
            files.extractall(folder)
        os.unlink(archive)
        here = {
            "folder": folder,
            "cache": os.path.join(top, "cache"),
            "host_env": toolchains.passed_on(os.environ),
            "remote": True,
        }
        report = Supervisor({**job, **here}).run()
    finally:
        folders.remove(folder)
    return base64.b64encode(zlib.compress(json.dumps({"report": report}).encode(), 1)).decode()
