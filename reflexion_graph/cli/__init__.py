"""The `reflexion` command.

Each subcommand is a function that `app.py` registers. It imports whatever is heavy in its body, so
that `--help` stays quick. It reports a problem by raising a `ReflexionError`, which `terminal.py`
turns into a message and an exit code.
"""

import atexit
import gc
import os
import re
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command, and exit with its code."""
    from reflexion_graph.cli.terminal import reporting

    code: list[object] = []
    words = list(sys.argv[1:] if arguments is None else arguments)
    if arguments is None:  # we were started from a shell, so the process is ours to end
        atexit.register(_exit_despite_threads, code)
    if arguments is None and words[:1] in (["check"], ["hook"]):
        # These are brief, and most of their objects are imports, which are never garbage.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    try:
        with reporting():
            from reflexion_graph.cli.app import app

            app(arguments, prog_name="reflexion")
        raise SystemExit(0)
    except SystemExit as ending:
        if (
            ending.code == 2
            and words[:1] == ["hook"]
            and not re.search("--(install|remove)", str(words))
        ):
            ending.code = 1  # A coding tool takes 2 for an order to send its agent back.
        code.append(ending.code or 0)
        raise


def _exit_despite_threads(code: list[object]) -> None:
    """At exit, end the process at once if abandoned work is still running.

    Python would otherwise stop those threads as it shuts down, which aborts the process if one of
    them is inside a native library.
    """
    if code and isinstance(code[0], int) and threading.active_count() > 1:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(code[0])
