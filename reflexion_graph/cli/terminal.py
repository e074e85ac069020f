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
    """Whether a person at a terminal can answer a question."""
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def exit_code(error: BaseException) -> int:
    """A crashed component counts as an outage, since it gave no verdict."""
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    return BAD_INPUT if isinstance(error, InputError) else OUTAGE


@contextmanager
def reporting() -> Iterator[None]:
    """Turn errors into a message and an exit code. SIGTERM acts as Ctrl-C, so work is saved."""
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
        # A bug. Python would exit with 1, which here means that the task did not pass.
        import traceback

        from reflexion_graph._util.redaction import redact

        note(redact(traceback.format_exc().rstrip()))
        raise SystemExit(OUTAGE) from None
    finally:
        if before is not None:
            signal.signal(signal.SIGTERM, before)


def _drop_unwritten() -> None:
    """Discard stdout's buffer. Otherwise the flush at exit fails and changes the exit code."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Call the current SIGINT handler, which an event loop may have replaced."""
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)
