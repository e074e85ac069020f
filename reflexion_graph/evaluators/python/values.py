"""Values on the host: read from a check or a report, compared with what is expected, and shown.

An expected value is held in an `Expectation`, and is never sent to the sandbox.
"""

import ast
import contextlib
import functools
import hashlib
import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from typing import Any

from reflexion_graph.evaluators.python.source import called_name
from reflexion_graph.extraction.syntax import must_parse

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+| id='\d+'")
NUMBER = re.compile(r"(?<!\S)([-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d{1,4})?)(?!\S)", re.ASCII)
_LARGEST_BITS = 4096


@dataclass(frozen=True, eq=False)
class Opaque:
    """An object that is not data. It equals nothing."""

    text: str
    truth: bool

    def __repr__(self) -> str:
        return self.text

    def __bool__(self) -> bool:
        return self.truth


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "int": lambda digits: int(digits, 16),
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": lambda pairs: {_hashable(key): value for key, value in pairs},
    "bytes": bytes.fromhex,
    "complex": lambda parts: complex(*parts),
    "fraction": lambda parts: Fraction(*map(operator.index, parts)),
    "decimal": Decimal,
    "object": lambda parts: Opaque(str(parts[0]), bool(parts[1])),
}


def decode(data: Any) -> Any:
    """The reverse of the runner's `encode`. Malformed data may raise any `Exception`."""
    if isinstance(data, list):
        return [decode(item) if isinstance(item, list | dict) else item for item in data]
    if not isinstance(data, dict):
        return data
    ((tag, content),) = data.items()
    content = decode(content)
    return _DECODERS[tag](map(_hashable, content) if tag.endswith("set") else content)


def _hashable(value: Any) -> Any:
    """Make a key or set member hashable. An object may have arrived as the list that it equals."""
    try:
        hash(value)
    except TypeError:
        return Opaque(show(value), bool(value))
    return value


class NotLiteral(Exception):
    """The expression has to be run to know its value."""


_BUILDERS: dict[str, Callable[..., Any]] = {
    kind.__name__: kind for kind in (set, frozenset, tuple, list, dict, float, sorted)
}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}


def literal(node: ast.AST | None) -> Any:
    """Like `ast.literal_eval`, but it also reads small arithmetic and calls such as `set([1])`."""
    if isinstance(node, ast.Constant):
        return node.value
    try:
        match node:
            case ast.List(items):
                return [literal(item) for item in items]
            case ast.Tuple(items):
                return tuple([literal(item) for item in items])
            case ast.Set(items):
                return {literal(item) for item in items}
            case ast.Dict(keys, items):
                return dict(zip(map(literal, keys), map(literal, items), strict=True))
            case ast.UnaryOp(ast.USub(), operand):
                return -literal(operand)
            case ast.UnaryOp(ast.UAdd(), operand):
                return +literal(operand)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _calculate(literal(left), op, literal(right))
            case ast.Call(ast.Name(name), arguments, []) if name in _BUILDERS:
                return _BUILDERS[name](*map(literal, arguments))
    except (TypeError, ValueError, ArithmeticError, RecursionError):
        pass
    raise NotLiteral


def _calculate(left: Any, op: ast.operator, right: Any) -> Any:
    numbers = all(isinstance(side, int | float | complex) for side in (left, right))
    if not numbers and not isinstance(op, ast.Add):
        raise NotLiteral
    power = isinstance(op, ast.Pow) and isinstance(left, int)
    if power and left.bit_length() * abs(right) > _LARGEST_BITS:
        raise NotLiteral
    return _ARITHMETIC[type(op)](left, right)


def has_literal_arguments(call: ast.Call) -> bool:
    try:
        for argument in [*call.args, *(keyword.value for keyword in call.keywords)]:
            literal(argument)
    except NotLiteral:
        return False
    return True


def same_data(actual: Any, expected: Any, same_number: Callable[[Any, int | float], bool]) -> bool:
    """Compare a result with a value from JSON, which has no tuples and only text keys."""
    same = functools.partial(same_data, same_number=same_number)
    if isinstance(expected, list):
        fits = isinstance(actual, list | tuple) and len(actual) == len(expected)
        return fits and all(map(same, actual, expected))
    if isinstance(expected, dict):
        if not isinstance(actual, dict) or len(actual) != len(expected):
            return False
        named = {str(k) if isinstance(k, int | float) else k: v for k, v in actual.items()}
        return named.keys() == expected.keys() and all(same(named[k], expected[k]) for k in named)
    if actual == expected:
        return True
    if isinstance(actual, Decimal):  # as a fraction, 1e999999999 would fill the host's memory
        actual = float(actual)
    are_numbers = isinstance(actual, int | float | Fraction) and type(expected) in (int, float)
    return are_numbers and same_number(actual, expected)


def near(actual: float | Fraction, expected: float, tolerance: float) -> bool:
    try:
        error = abs(Fraction(actual) - Fraction(expected))
        return error <= Fraction(tolerance) * Fraction(max(1, abs(expected)))
    except (ValueError, OverflowError):  # an infinity, or not a number
        return False


def show(value: Any, *, sort_keys: bool = False) -> str:
    """A `repr` that is the same in every process."""
    if isinstance(value, list | tuple | set | frozenset):
        items = [show(item, sort_keys=sort_keys) for item in value]
        if isinstance(value, list):
            return f"[{', '.join(items)}]"
        if isinstance(value, tuple):
            return f"({', '.join(items)}{',' * (len(items) == 1)})"
        return f"{{{', '.join(sorted(items, key=lambda s: (len(s), s)))}}}" if items else "set()"
    if isinstance(value, dict):
        pairs = [f"{show(key)}: {show(item, sort_keys=sort_keys)}" for key, item in value.items()]
        return f"{{{', '.join(sorted(pairs) if sort_keys else pairs)}}}"
    try:
        return sanitize(value.text) if isinstance(value, Opaque) else repr(value)
    except ValueError:  # too many digits
        return hex(value) if isinstance(value, int) else f"<a huge {type(value).__name__}>"


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def sanitize(text: str) -> str:
    """A program's text without memory addresses, or characters that cannot be stored."""
    return _ADDRESS.sub("", text).encode(errors="replace").decode().replace("\0", "\\x00")


def clip(text: str, limit: int = 300) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit * 2 // 3]} ... {text[-(limit // 3) :]}"


@dataclass(frozen=True, slots=True)
class Expectation:
    test: Callable[[Any, Any], Any]
    """This is called with the actual value and `value`."""
    value: Any = None
    wording: str = "{}"
    needs: str = "exact"
    """What the test needs to know of the actual value. See `JobStep.needs`."""

    def holds(self, actual: Any) -> bool:
        try:
            return bool(self.test(actual, self.value))
        except (TypeError, ValueError, ArithmeticError):
            return False

    def __str__(self) -> str:
        return self.wording.replace("{}", show(self.value))


_TRUE = Expectation(lambda actual, _: actual, wording="a true value", needs="truth")
_FALSE = Expectation(lambda actual, _: not actual, wording="a false value", needs="truth")
_RELATIONS: dict[type, Expectation] = {
    ast.Eq: Expectation(operator.eq),
    ast.NotEq: Expectation(operator.ne, wording="anything but {}"),
    ast.Is: Expectation(operator.is_, needs="identity"),
    ast.IsNot: Expectation(operator.is_not, wording="anything but {}", needs="identity"),
    ast.Lt: Expectation(operator.lt, wording="less than {}"),
    ast.LtE: Expectation(operator.le, wording="at most {}"),
    ast.Gt: Expectation(operator.gt, wording="more than {}"),
    ast.GtE: Expectation(operator.ge, wording="at least {}"),
    ast.In: Expectation(lambda actual, values: actual in values, wording="one of {}"),
    ast.NotIn: Expectation(lambda actual, values: actual not in values, wording="none of {}"),
}


def split_assertion(test: ast.expr) -> tuple[ast.expr, Expectation] | None:
    """Split an assertion into what to run and what to expect, if it expects a literal."""
    with contextlib.suppress(NotLiteral):
        match test:
            case ast.Compare(
                ast.Call(ast.Name("abs") | ast.Attribute(_, "fabs"), [ast.BinOp(a, ast.Sub(), b)]),
                [ast.Lt() | ast.LtE() as op],
                [bound],
            ):
                within, most = _RELATIONS[type(op)].test, literal(bound)
                run, value = _sides(a, b)
                wording = f"{{}} (within {most})"
                return run, Expectation(lambda x, y: within(abs(x - y), most), value, wording)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as op], [right]):
                run, value = _sides(left, right)
                return run, replace(_RELATIONS[type(op)], value=value)
            case ast.Compare(left, [op], [right]):
                expects = replace(_RELATIONS[type(op)], value=literal(right))
                if expects.needs != "identity" or isinstance(expects.value, bool | None):
                    return left, expects
            case ast.Call(ast.Attribute(ast.Name("math"), "isclose"), [a, b], keywords):
                options = {str(keyword.arg): literal(keyword.value) for keyword in keywords}
                run, value = _sides(a, b)
                is_close = functools.partial(math.isclose, **options)
                return run, Expectation(is_close, value, "about {}")
            case ast.UnaryOp(ast.Not(), call) if _is_plain_call(call):
                return call, _FALSE
            case ast.Call() if _is_plain_call(test):
                return test, _TRUE
    return None


def _sides(a: ast.expr, b: ast.expr) -> tuple[ast.expr, Any]:
    """Return the side to run, and the literal. A call is preferred: it may be the program's."""
    if isinstance(b, ast.Call) and not isinstance(a, ast.Call):
        a, b = b, a
    try:
        return a, literal(b)
    except NotLiteral:
        return b, literal(a)


def _is_plain_call(node: ast.expr) -> bool:
    """Whether this is a call with literal arguments, so that no comparison can hide in it."""
    return isinstance(node, ast.Call) and bool(called_name(node)) and has_literal_arguments(node)


def call_expectation(expected: Any, tolerance: float) -> Expectation:
    wording = f"{{}} (within {tolerance:g})" if tolerance else "{}"
    same_number = functools.partial(near, tolerance=tolerance)
    return Expectation(functools.partial(same_data, same_number=same_number), expected, wording)


def same_output(actual: str, expected: str, tolerance: float) -> bool:
    """Compare output line by line. Only trailing white space does not count."""
    ours, theirs = _without_trailing_space(actual), _without_trailing_space(expected)
    if ours == theirs or not tolerance:
        return ours == theirs
    # Splitting leaves text at the even places, and numbers at the odd ones.
    found, wanted = NUMBER.split(ours), NUMBER.split(theirs)
    return found[::2] == wanted[::2] and all(
        a == b or (math.isfinite(float(b)) and near(float(a), float(b), tolerance))
        for a, b in zip(found[1::2], wanted[1::2], strict=True)
    )


def _without_trailing_space(text: str) -> str:
    return "\n".join(line.rstrip() for line in text.split("\n")).rstrip()


def expected_exception(want: str) -> str | None:
    """The name of the exception that a doctest example expects."""
    if not want.startswith("Traceback ("):
        return None
    found = re.search(r"^(?:\w+\.)*(\w+)", want.partition("\n")[2], re.MULTILINE)
    return found[1] if found else "Exception"


def doctest_matches(want: str, flags: int, printed: str, *, is_repr: bool) -> bool:
    """As in `doctest`, but plain data may be spelt another way, such as `"a"` for `'a'`."""
    import doctest

    if expected_exception(want):
        return False
    want, printed = (_without_trailing_space(text) + "\n" for text in (want, printed))
    if doctest.OutputChecker().check_output(want, printed, flags):
        return True
    spelling = _standard_spelling(want) if is_repr else None
    return spelling is not None and spelling == _standard_spelling(printed)


def _standard_spelling(text: str) -> str | None:
    with contextlib.suppress(SyntaxError, NotLiteral):
        match must_parse(text.strip() or "None").body:
            case [ast.Expr(node)]:
                return show(literal(node), sort_keys=True)
    return None
