"""The process of one unconfined program. Its standard input closes when the supervisor is gone."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading

from . import folders, harness


def main() -> None:
    settings = json.loads(sys.argv[1])
    top, binary = settings["top"], getattr(os, "O_BINARY", 0)
    threading.Thread(target=_die_with_supervisor, args=(os.dup(0), top), daemon=True).start()
    os.dup2(os.open(os.path.join(top, "stdin"), os.O_RDONLY | binary), 0)
    sys.stdin = sys.__stdin__ = open(0, encoding="utf-8", closefd=False)  # type: ignore[misc]  # noqa: SIM115
    harness.preload(settings)
    job = os.open(os.path.join(top, "job"), os.O_RDONLY | binary)
    events = os.open(os.path.join(top, "events"), os.O_WRONLY | os.O_APPEND | binary)
    limits = settings["limits"]
    largest = max(limits["file_mb"], limits["output_mb"] + 1)  # its output goes to files too
    harness.main(job, events, harness.resource_limits({**limits, "file_mb": largest}), settings)


def _die_with_supervisor(pipe: int, top: str) -> None:
    os.read(pipe, 1)
    folders.remove(top)
    if hasattr(os, "killpg"):
        os.killpg(0, signal.SIGKILL)
    os._exit(1)
