"""The process in which math-verify runs. It answers each JSON line on stdin with one on stdout.

It is run as a script, and imports nothing of this package.
"""

import contextlib
import json
import logging
import re
import signal
import sys
from typing import Any

_WORDS = re.compile(
    r"(?<![\\a-z\d{+/^=])(?:(?:and|or)(?![a-z])|(?:[a-z]{3,}|is|it|so|of|to|in|at|we|he|be|by|on|as|[ckm]m|kg|ft)"
    r"(?:'[a-z]+|\^\{[23]\}|\^[23])?(?![a-z])(?!\s*\{|[(+^/]))",
    re.IGNORECASE,
)
_TEXT = re.compile(
    r"\\(?:text|textrm|mbox)\s*\{\s*(and|or|[ckm]m|ft|in|[a-z]{3,}(?: [a-z]+)*)\s*\}"
)
_STRAY = re.compile(r"^(?:[.!?] +|[aAI] (?=\d))|(?:[.?] *[aAI]?| a)$")
"""What is left of a sentence at the ends of an expression."""
_QUALIFIER = re.compile(
    r"n't\b|\b(?:not|never|than|least|most|over|under|minus|negative|plus|half|twice|squared|cubed"
    r"|root|factorial|except)\b",
    re.IGNORECASE,
)
_MAX_FORM_LENGTH = 200


def read(text: str) -> list[Any]:
    """A SymPy value and its source, or either alone, or nothing."""
    from math_verify import parse  # type: ignore[import-untyped]

    # math-verify looks for LaTeX only between delimiters, and reads words as products of letters.
    # Given prose, it picks one number, so prose is first cut down to all of its mathematics.
    latex = _mathematics(text)
    if latex is None:
        return []
    found: list[Any] = parse(f"\\boxed{{{latex}}}", parsing_timeout=None)
    return found


def _mathematics(text: str) -> str | None:
    """The text's expressions as a list, without its words. `None` if a word alters one."""
    text = re.sub(r"\\?\$|(?<!\\)\\[()\[\]]", "", text).strip().removesuffix(".")
    text = _TEXT.sub(lambda words: f" {words[1]}" if re.search(r"\d", text) else words[0], text)
    text = re.sub(r"(?<![\\a-z])(?:pi|sin|cos|tan|log|ln)\b", r"\\\g<0>", text)
    if not _WORDS.search(_TEXT.sub("", text)):
        return text
    if _QUALIFIER.search(text) or not re.search(r"[\d\\=]", text):
        return None
    parts = [part.strip(" ,;:") for part in _WORDS.sub("\0", text).split("\0")]
    parts = [_STRAY.sub("", part) for part in parts if re.search(r"[\d\\=]", part)]
    # In "3 boxes hold 3 * 4 = 12 eggs", the sum's result is the answer.
    if parts and re.fullmatch(r"[^a-z=]+=[^=]+", re.sub(r"\\[a-z]+", "", parts[-1])):
        return parts[-1]
    return ", ".join(parts)


def _same_size(key: Any, answer: Any) -> bool:
    """math-verify rounds to six places, so that all small values are equal. This is relative."""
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
    """Any point will do for an expression's variables, since it is to be equal everywhere."""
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


def compare(answer: str, accepted: list[str]) -> dict[str, Any]:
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
