"""The script that runs math-verify in a `WorkerProcess`. It imports nothing of this package."""

import contextlib
import faulthandler
import logging
import marshal
import signal
import sys
from decimal import Decimal
from typing import Any

_MAX_FORM_LENGTH = 200
_PRECISION = 300
"""Two exact values are equal if they agree to this many decimal places."""


def read(latex: str | None) -> list[Any]:
    """The SymPy value of some LaTeX and then its text. Either may be missing."""
    from math_verify import parse  # type: ignore[import-untyped]

    # math-verify looks for LaTeX only between delimiters.
    found: list[Any] = [] if latex is None else parse(f"\\boxed{{{latex}}}", parsing_timeout=None)
    return found


def _decimal_places(*values: Any) -> int:
    """How many places math-verify must compare, so that each decimal keeps six digits.

    By default it compares six places, and then all tiny values equal each other and 0.
    """
    import sympy  # type: ignore[import-untyped]

    parsed = (value for value in values if isinstance(value, sympy.Basic | sympy.MatrixBase))
    decimals = (f for value in parsed for f in value.atoms(sympy.Float))
    return max([6, *(5 - Decimal(str(f)).adjusted() if f else _PRECISION for f in decimals)])


def canonical(value: Any) -> str:
    """The same text for all the usual ways to write one value."""
    import sympy

    try:
        if isinstance(value, sympy.Eq) and value.lhs.is_Symbol:
            value = value.rhs
        exact = value.xreplace({f: sympy.Rational(str(f)) for f in value.atoms(sympy.Float)})
        exact = exact.doit()
        return str(sympy.simplify(exact) if isinstance(exact, sympy.Expr) else exact)
    except Exception:  # text, or something that SymPy cannot work out
        return str(value)


def compare(answer: str | None, accepted: list[str | None]) -> tuple[str, bool]:
    """The answer's canonical form, and whether it equals one of the accepted answers."""
    from math_verify import verify

    found = read(answer)
    correct = any(
        verify(
            key,
            found,
            float_rounding=_decimal_places(*key, *found),
            numeric_precision=_PRECISION,
            timeout_seconds=None,
        )
        for key in map(read, accepted)
    )
    return canonical(found[0])[:_MAX_FORM_LENGTH] if found else "", correct


def serve() -> None:
    logging.disable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies, sys.stdout = sys.stdout.buffer, sys.stderr  # keep prints out of the replies
    reply = compare("x + 1", ["1"])  # loading SymPy must not count against the first answer
    with contextlib.suppress(EOFError):
        while True:
            replies.write(marshal.dumps(reply))
            replies.flush()
            answer, accepted, seconds = marshal.load(sys.stdin.buffer)
            faulthandler.dump_traceback_later(seconds, exit=True)
            try:
                reply = compare(answer, accepted)
            except (ValueError, RecursionError, MemoryError):  # such as a number too long to print
                reply = "", False
            faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    serve()
