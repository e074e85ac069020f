"""The process in which math-verify runs. It answers each JSON line on stdin with one on stdout.

It is run as a script, and imports nothing of this package.
"""

import json
import logging
import re
import signal
import sys
from typing import Any

_WORDS = re.compile(r"(?<![\\a-z{])([a-z]{3,}|is|it|so|of|to)\b(?!\s*[({])", re.IGNORECASE)
_MAX_FORM_LENGTH = 200


def read(text: str) -> list[Any]:
    """A SymPy value and its source, or either alone, or nothing."""
    from math_verify import parse  # type: ignore[import-untyped]

    # math-verify looks for LaTeX only between delimiters, and reads words as products of letters.
    delimited = re.search(r"\\[(\[]|\\boxed|(?<!\\)\$.*(?<!\\)\$", text, re.DOTALL)
    if not delimited and not _WORDS.search(re.sub(r"\\text\w*\{.*?\}", "", text)):
        latex = re.sub(r"(?<![\\a-z])pi\b", r"\\pi", re.sub(r"\\?\$", "", text))
        text = f"\\boxed{{{latex}}}"
    found: list[Any] = parse(text, parsing_timeout=None)
    return found


def canonical(value: Any) -> str:
    """The same text for all the usual ways to write one value."""
    import sympy  # type: ignore[import-untyped]

    try:
        if isinstance(value, sympy.Eq) and value.lhs.is_Symbol:
            value = value.rhs
        exact = value.xreplace({f: sympy.Rational(str(f)) for f in value.atoms(sympy.Float)})
        exact = exact.doit()
        return str(sympy.simplify(exact) if isinstance(exact, sympy.Expr) else exact)
    except Exception:  # text, or something that SymPy cannot work out
        return str(value)


def compare(answer: str, accepted: list[str]) -> dict[str, Any]:
    from math_verify import verify

    keys = [read(key) for key in accepted]
    found = read(answer)
    return {
        "correct": any(verify(key, found, timeout_seconds=None) for key in keys),
        "form": canonical(found[0])[:_MAX_FORM_LENGTH] if found else None,
    }


def serve() -> None:
    """SIGALRM keeps its default action, which ends the process even inside a C function."""
    logging.disable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    compare("x + 1", ["1"])  # loading SymPy must not count against the first answer
    print("{}", flush=True)
    alarm = getattr(signal, "alarm", lambda seconds: 0)
    for line in sys.stdin:
        job = json.loads(line)
        alarm(job.pop("seconds"))
        try:
            reply = compare(**job)
        except (ValueError, RecursionError, MemoryError):  # such as a number too long to print
            reply = {"correct": False, "form": None}
        alarm(0)
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    serve()
