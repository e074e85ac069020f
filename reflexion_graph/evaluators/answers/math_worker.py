"""The process in which math-verify runs, as a `Worker`. It imports nothing of this package."""

import contextlib
import faulthandler
import logging
import marshal
import signal
import sys
from typing import Any

_MAX_FORM_LENGTH = 200


def read(latex: str | None) -> list[Any]:
    """A SymPy value and its source, or either alone, or nothing."""
    from math_verify import parse  # type: ignore[import-untyped]

    # math-verify looks for LaTeX only between delimiters.
    found: list[Any] = [] if latex is None else parse(f"\\boxed{{{latex}}}", parsing_timeout=None)
    return found


def _same_size(key: Any, answer: Any) -> bool:
    """Compare relative sizes. math-verify rounds to six places, so tiny values all look equal."""
    import sympy  # type: ignore[import-untyped]

    ours, theirs = _leaves(answer), _leaves(key)
    if len(ours) != len(theirs):
        return True
    with contextlib.suppress(TypeError, ValueError, AttributeError):
        sizes = [sorted(map(_size, side)) for side in (ours, theirs)]
        rounded = any(leaf.has(sympy.Float) for leaf in (*ours, *theirs))
        tolerance = 1e-5 if rounded else 1e-25
        return all(
            a == b or any(abs(a * scale - b) <= tolerance * b for scale in _scales(ours + theirs))
            for a, b in zip(*sizes, strict=True)
        )
    return True


def _size(value: Any) -> Any:
    """An expression's size with each variable set to e. Equal expressions agree at any point."""
    import sympy

    size = abs(value.doit().subs(dict.fromkeys(value.free_symbols, sympy.E)).evalf(30))
    return 0 if size < 1e-20 and sympy.simplify(value.doit()) == 0 else size


def _scales(leaves: list[Any]) -> list[Any]:
    """75% may stand for 75. The parser marks a percentage with an unevaluated 1/100."""
    import sympy

    percent = any(leaf.has(sympy.UnevaluatedExpr) for leaf in leaves)
    return [1, 100, sympy.Rational(1, 100)] if percent else [1]


def _leaves(value: Any) -> list[Any]:
    """The expressions in a list, an interval or a matrix, or that a variable is compared with."""
    import sympy

    if isinstance(value, sympy.MatrixBase):
        return list(value)
    if isinstance(value, sympy.Rel):
        numbers = [side for side in value.args if side.is_number]
        return numbers[-1:] if value.lhs.is_Symbol or value.lhs.is_number else []
    if isinstance(value, sympy.Expr):
        return [value]
    return [leaf for part in getattr(value, "args", ()) for leaf in _leaves(part)]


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


def compare(answer: str | None, accepted: list[str | None]) -> dict[str, Any]:
    from math_verify import verify

    keys = [read(key) for key in accepted]
    found = read(answer)
    return {
        "correct": any(
            verify(key, found, timeout_seconds=None) and _same_size(key[0], found[0])
            for key in keys
        ),
        "form": canonical(found[0])[:_MAX_FORM_LENGTH] if found else None,
    }


def serve() -> None:
    logging.disable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies, sys.stdout = sys.stdout.buffer, sys.stderr  # a library's print must not pass for one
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
                reply = {"correct": False, "form": None}
            faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    serve()
