"""What runs on an E2B machine. Each answer is compressed JSON in base64."""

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
from .protocol import BadSettings
from .watch import Watch, Worker
from .workers import open_worker


class ProgramServer:
    """Lives in the machine's Jupyter kernel, and runs programs one at a time."""

    def __init__(self, settings: str) -> None:
        self._settings = json.loads(settings)
        self._worker: Worker | None = None

    def run(self, text: str) -> str:
        """Answer with the `report`, or with a `refusal` if the settings cannot work."""
        job = json.loads(text)
        try:
            self._worker = self._worker or open_worker(self._settings)
            return _packed(report=self._worker.run(job, Watch(job, self._settings)))
        except BadSettings as error:
            return _packed(refusal=str(error))


def run_command(script: str, text: str) -> str:
    """Run a command in the folder that came as an archive beside the script. Both are deleted."""
    os.unlink(script)
    archive = script.removesuffix(".py") + ".tar.gz"
    top = os.path.join(tempfile.gettempdir(), "reflexion")
    folder = os.path.join(top, "project")  # always the same, since build caches go by path
    os.makedirs(folder)
    try:
        with tarfile.open(archive) as files:
            files.extraction_filter = lambda member, _: member  # the host made the archive
            files.extractall(folder)
        os.unlink(archive)
        here = {
            "folder": folder,
            "cache": os.path.join(top, "cache"),
            "host_env": toolchains.passed_on(os.environ),
            "remote": True,
        }
        return _packed(report=Supervisor({**json.loads(text), **here}).run())
    finally:
        folders.remove(folder)


def _packed(**answer: Any) -> str:
    return base64.b64encode(zlib.compress(json.dumps(answer).encode(), 1)).decode()
