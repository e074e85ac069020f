"""Comparing rows as Spider's execution match does."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from pydantic import JsonValue

Grid = Sequence[Sequence[Any]]

_DIGITS = 12
"""The same sum of floats, added in another order, differs after about this many digits."""
_MAX_TRIES = 10_000


def as_json(cell: Any) -> JsonValue:
    """A cell as JSON. A value that JSON has no type for becomes text."""
    if isinstance(cell, float | Decimal):
        if not math.isfinite(cell):
            return str(float(cell))
        return int(cell) if isinstance(cell, Decimal) and cell == int(cell) else float(cell)
    if isinstance(cell, bytes | memoryview):
        return "\\x" + cell.hex()
    if isinstance(cell, list | tuple):
        return [as_json(each) for each in cell]
    if isinstance(cell, dict):
        return {str(key): as_json(value) for key, value in cell.items()}
    if hasattr(cell, "dtype"):  # NumPy's
        return as_json(cell.tolist())
    return cell if cell is None or isinstance(cell, int | str) else str(cell)


def _key(cell: Any) -> str:
    """A key that is the same for 2, 2.0 and Decimal("2.00"), but not for "2"."""
    value = as_json(cell)
    if isinstance(value, float) and not value.is_integer():
        value = float(f"{value:.{_DIGITS}g}") if abs(value) < 1e8 else round(value, 4)
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        value = int(value)
    return json.dumps(value, sort_keys=True) if isinstance(value, list | dict) else ascii(value)


def _columns(rows: Grid) -> list[tuple[str, ...]]:
    return [tuple(map(_key, column)) for column in zip(*rows, strict=True)]


def same_rows(found: Grid, expected: Grid, *, ordered: bool) -> bool:
    """Whether some order of the columns gives the same rows, each the same number of times."""
    if len(found) != len(expected):
        return False
    ours, theirs = _columns(found), _columns(expected)
    if ordered or len(ours) != len(theirs):
        return sorted(ours) == sorted(theirs)
    # Match one column at a time. Rows share a label if they agree in the columns matched so far.
    start = [0] * len(found)
    waiting = [(Counter(ours), start, start)]
    for _ in range(_MAX_TRIES):
        if not waiting:
            break
        unused, our_labels, their_labels = waiting.pop()
        if not unused:
            return True
        labels: dict[tuple[int, str], int] = {}
        pairs = zip(their_labels, theirs[-unused.total()], strict=True)
        wanted = [labels.setdefault(pair, len(labels)) for pair in pairs]
        counts = Counter(wanted)
        for column in reversed(unused):
            got = [labels.get(pair, -1) for pair in zip(our_labels, column, strict=True)]
            if Counter(got) == counts:
                waiting.append((unused - Counter([column]), got, wanted))
    return False


def fingerprint(rows: Grid, *, ordered: bool) -> str:
    """A hash that is the same for equal rows, whatever the columns' names and order."""
    columns = sorted(_columns(rows), key=None if ordered else sorted)
    lines = list(zip(*columns, strict=True))
    return hashlib.sha256(repr(lines if ordered else sorted(lines)).encode()).hexdigest()[:16]
