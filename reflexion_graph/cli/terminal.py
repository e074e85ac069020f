"""How a command talks to the user: safe text, progress, errors and exit codes."""

import errno
import io
import os
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from types import FrameType

from reflexion_graph._util.redaction import redact
from reflexion_graph.errors import InputError, ReflexionError

# Control characters other than tab and newline, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

NOT_PASSED = 1
BAD_INPUT = 2
OUTAGE = 3
NEEDS_REVIEW = 4
INTERRUPTED = 130

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LOG_SECONDS = 30


def printable(text: str) -> str:
    """The text with each control character spelled out, such as `\\x1b`."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def note(message: str) -> None:
    """Tell the user something, on stderr."""
    print(printable(message), file=sys.stderr, flush=True)


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def agrees(question: str) -> bool:
    """Whether there is a person at a terminal, who says yes."""
    if can_ask():
        print(printable(f"{question} [y/N] "), end="", file=sys.stderr, flush=True)
    return can_ask() and sys.stdin.readline().strip().lower() in ("y", "yes")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextmanager
def showing_progress(*, hidden: bool = False) -> Iterator[Callable[[int, int, str], None]]:
    """Yield a function of `(done, total, status)` that moves a bar, or else logs now and then.

    Meanwhile stdout goes to stderr, because Ray prints its own messages there.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = BarColumn(20), "{task.description}", TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("Starting", total=None)
    logged = time.monotonic()

    def show(done: int, total: int, status: str) -> None:
        nonlocal logged
        bar.update(task, completed=done, total=total, description=status)
        if not sys.stderr.isatty() and time.monotonic() - logged >= _LOG_SECONDS:
            logged = time.monotonic()
            note(status)

    with bar if sys.stderr.isatty() and not hidden else nullcontext(), redirect_stdout(sys.stderr):
        yield show


@contextmanager
def reporting() -> Iterator[None]:
    """Turn errors into a message and an exit code. SIGTERM and SIGHUP act as Ctrl-C does."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    numbers = [signal.SIGTERM] if sys.platform == "win32" else [signal.SIGTERM, signal.SIGHUP]
    own_signals = threading.current_thread() is threading.main_thread()
    heeded = [n for n in numbers if own_signals and signal.getsignal(n) is not signal.SIG_IGN]
    before = {number: signal.signal(number, _interrupt) for number in heeded}
    try:
        yield
    except ReflexionError as error:
        note(f"Error: {error}")
        # A component that crashed gave no verdict, so it counts as an outage.
        raise SystemExit(BAD_INPUT if isinstance(error, InputError) else OUTAGE) from None
    except KeyboardInterrupt:
        raise SystemExit(INTERRUPTED) from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            note(f"Error: Cannot write {error.filename or 'the output'}: {error.strerror}.")
            _drop_unwritten()
            raise SystemExit(BAD_INPUT) from None
        # This is a bug. Python would exit with 1, which here means that the task did not pass.
        note(redact(traceback.format_exc().rstrip()))
        raise SystemExit(OUTAGE) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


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
