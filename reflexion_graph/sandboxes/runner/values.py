"""Encodes values and errors as plain data for the host, and guards the comparisons made here."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Set
from typing import Any, Callable

from .protocol import PROGRAM_FILE

GUARD = "_operand_"
"""The name of `guard` in a check that runs in the program's process."""

operands: dict[int, Any] = {}
"""The two sides of the comparison that is being asserted."""
allow_any = False
"""Whether the check names `mock.ANY`, which may then equal anything."""

_RUNNER = os.path.dirname(__file__)
_SCALARS = frozenset((type(None), bool, float, str))
_ATOMS = _SCALARS | {int, bytes, complex}
_CONTAINERS = (list, tuple, set, frozenset, deque)
_PLAIN_CONTAINERS = (list, tuple, set, frozenset, dict)
_ODD = -918273645546372819
_DECOYS = (object(), _ODD, _ODD / 7e9, str(_ODD), [_ODD], (_ODD,), {_ODD}, {_ODD: _ODD})
_PAIRS: Any = ((1, 2), (0.5, 1.5), ("a", "b"), ([], [0]), ((), (0,)), (True, False))
_DEPTH = 150
_SHORT = 1000


class NotPlain(Exception):
    """A value holds an object that may compare in its own way."""


def text(value: Any, convert: Callable[[Any], str]) -> str:
    try:
        shown = str.__str__(convert(value))
    except Exception:
        return f"<{type(value).__name__} object>"
    return shown if len(shown) <= 2000 else f"{shown[:1000]} ... {shown[-1000:]}"


def describe(error: BaseException) -> dict[str, Any]:
    """Describe an error as plain data. The host has the sources, and writes the traceback."""
    frames, trace = [], error.__traceback__
    while trace:
        code = trace.tb_frame.f_code
        if not code.co_filename.startswith(_RUNNER):
            frames.append([os.path.basename(code.co_filename), trace.tb_lineno, code.co_name])
        trace = trace.tb_next
    message = text(error, str)
    if isinstance(error, SyntaxError) and error.filename == PROGRAM_FILE:
        frames.append([PROGRAM_FILE, error.lineno or 0, "<module>"])
        message = error.msg
    event = {
        "error": [kind.__name__ for kind in type(error).__mro__],
        "message": message.replace(os.environ.get("HOME", "."), "."),
        "frames": frames[-40:],
    }
    if isinstance(error, AssertionError) and len(operands) == 2:
        event["operands"] = [text(operand, repr) for operand in operands.values()]
    return event


def summary(value: Any, truth: bool) -> Any:
    """Encode a value whose truth or identity is all that counts. It may be huge, or hold itself."""
    if is_plain(value, _SHORT):
        return encode(value)
    return {"object": [f"<{type(value).__name__} object>", truth]}


def is_plain(value: Any, size: int) -> bool:
    """Whether it is made of built-in data alone, with at most so many items and characters."""
    pending = [(value, 0)]
    while pending:
        item, depth = pending.pop()
        kind = type(item)
        if kind not in _ATOMS and kind not in _PLAIN_CONTAINERS:
            return False
        size -= len(item) if hasattr(kind, "__len__") else 0
        if size < 0 or depth > _DEPTH:
            return False
        if kind in _PLAIN_CONTAINERS:
            parts = [*item, *item.values()] if kind is dict else item
            pending += [(part, depth + 1) for part in parts]
    return True


def encode(value: Any, exact: bool = False, depth: int = 0) -> Any:
    """Encode a value as JSON, in which each mapping tags a type: `{"tuple": [1, 2]}`.

    An object becomes the plain value that it equals. With `exact`, it raises `NotPlain`.
    """
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is int:
        return value if value.bit_length() < 64 else {"int": hex(value)}
    if depth > _DEPTH:
        raise RecursionError("the value holds itself, or is nested too deeply to compare")
    depth += 1
    if kind is list:
        return [encode(item, exact, depth) for item in value]
    if kind is tuple or kind is set or kind is frozenset:
        return {kind.__name__: [encode(item, exact, depth) for item in value]}
    if kind is dict:
        pairs = [[encode(k, exact, depth), encode(v, exact, depth)] for k, v in value.items()]
        return {"dict": pairs}
    if kind is bytes:
        return {"bytes": value.hex()}
    if kind is complex:
        return {"complex": [value.real, value.imag]}
    if kind is getattr(sys.modules.get("fractions"), "Fraction", None):
        return {"fraction": [encode(value.numerator), encode(value.denominator)]}
    if kind is getattr(sys.modules.get("decimal"), "Decimal", None):
        return {"decimal": str(value)}
    if exact:
        raise NotPlain
    for plain in _plain_forms(value):
        return encode(plain, exact, depth)
    truth = _holds(lambda: value) and not _equals_anything(value)
    return {"object": [text(value, repr), truth]}


def _plain_forms(value: Any) -> Any:
    """The plain values that an object equals. They come from the object, never from a check."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, (numpy.ndarray, numpy.generic)):
        plain = value.tolist()
        if not isinstance(plain, numpy.generic):
            yield plain
    if isinstance(value, type) or _equals_anything(value):
        return
    makers: list[Callable[[Any], Any]] = []
    if isinstance(value, Mapping):
        makers.append(dict)
    if isinstance(value, Set):
        makers.append(set)
    if _defines_equality(value):
        if hasattr(value, "__iter__") and not isinstance(value, (str, range, Iterator)):
            makers += [list, tuple, set]
        makers += [str.__str__, int, float, complex, str, _fields, _only_field]
    if isinstance(value, (bytes, bytearray)):
        makers.append(bytes)
    for make in makers:
        try:
            plain = make(value)
        except Exception:
            continue
        if type(plain) is not type(value) and _holds(lambda: value == plain):  # noqa: B023
            yield plain


def _fields(value: Any) -> tuple[Any, ...]:
    return tuple(vars(value).values())


def _only_field(value: Any) -> Any:
    (field,) = _fields(value)
    return field


def _holds(test: Callable[[], Any]) -> bool:
    try:
        return bool(test())
    except Exception:
        return False


def _defines_equality(value: Any) -> bool:
    kind: Any = type(value)
    return kind.__eq__ is not object.__eq__


def _equals_anything(value: Any) -> bool:
    if not _defines_equality(value):
        return False

    def equals(other: Any) -> bool:
        return _holds(lambda: value == other)

    if any(map(equals, _DECOYS)):
        return True
    wide = type(value).__module__.startswith("_pytest.")  # approx(1.5, abs=1)
    return not wide and any(equals(a) and equals(b) for a, b in _PAIRS)


def guard_subject(value: Any) -> None:
    """Like `guard`, and also raise for a value that claims to be close to any number."""
    guard(value)
    if _holds(lambda: abs(value - _ODD) < 1 and abs(value - 1) < 1):
        raise AssertionError(f"a {type(value).__name__} object claims to equal anything")


def guard(value: Any, side: int | None = None) -> Any:
    """Return an operand of a comparison. Fail if any part of it claims to equal anything."""
    if side is not None:
        if side == 0:
            operands.clear()
        operands[side] = value
    wildcard = getattr(sys.modules.get("unittest.mock"), "ANY", None) if allow_any else None
    pending, seen = [value], set()
    while pending:
        item = pending.pop()
        kind = type(item)
        if kind in _ATOMS or id(item) in seen:
            continue
        seen.add(id(item))
        if kind not in _CONTAINERS and kind is not dict:
            if not _defines_equality(item) or item is wildcard:
                continue
            if _equals_anything(item):
                raise AssertionError(f"a {kind.__name__} object claims to equal anything")
            if not kind.__module__.startswith("unittest."):
                pending += getattr(item, "__dict__", {}).values()
            if getattr(getattr(item, "dtype", None), "kind", None) == "O":
                pending += getattr(item, "flat", ())
        if isinstance(item, dict):
            pending += [*dict.keys(item), *dict.values(item)]
        elif isinstance(item, _CONTAINERS):
            pending += item
    return value
