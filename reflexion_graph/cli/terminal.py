"""How a command talks to the user: safe text on a terminal, errors and exit codes."""

import errno
import io
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from reflexion_graph.errors import InputError, ReflexionError

# Control characters but for tab and newline, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

NOT_PASSED = 1
BAD_INPUT = 2
OUTAGE = 3
INTERRUPTED = 130

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def printable(text: str) -> str:
    """The text with each control character spelled out, such as `\\x1b`."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def note(message: str) -> None:
    """Tell the user something, on stderr."""
    print(printable(message), file=sys.stderr, flush=True)


def can_ask() -> bool:
    """There is a person to answer a question."""
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def exit_code(error: BaseException) -> int:
    """A component that crashed has said nothing about the work, so it counts as an outage."""
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    return BAD_INPUT if isinstance(error, InputError) else OUTAGE


@contextmanager
def reporting() -> Iterator[None]:
    """Run a command. Being terminated counts as Ctrl-C, so that it cleans up and keeps its work."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    own_signals = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, _interrupt) if own_signals else None
    try:
        yield
    except ReflexionError as error:
        note(f"Error: {error}")
        raise SystemExit(exit_code(error)) from None
    except KeyboardInterrupt:
        raise SystemExit(INTERRUPTED) from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            note(f"Error: Cannot write {error.filename or 'the output'}: {error.strerror}.")
            _drop_unwritten()
            raise SystemExit(BAD_INPUT) from None
        # A bug, which Python would report with the code for a failed task.
        import traceback

        from reflexion_graph.models.keys import redact

        note(redact(traceback.format_exc().rstrip()))
        raise SystemExit(OUTAGE) from None
    finally:
        if before is not None:
            signal.signal(signal.SIGTERM, before)


def _drop_unwritten() -> None:
    """Python would otherwise fail at exit on what stdout still holds, and change the code."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Do what Ctrl-C would do now: an event loop has a handler of its own for it."""
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)
