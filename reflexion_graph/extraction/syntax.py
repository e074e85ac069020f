"""Reading Python text that may be broken or hostile, without running it.

The first half works on lines. The second splits a program into its top-level statements, each with
its own text and the names that it uses.
"""

import ast
import builtins
import re
import symtable
import threading
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

T = TypeVar("T")
Function = ast.FunctionDef | ast.AsyncFunctionDef

MAX_PARSED = 100_000
"""The most characters of code that are analysed. Each can take tens of microseconds."""

_FILENAME = "<reflexion reply>"
_parsing = threading.Lock()

_TOKEN = re.compile(
    r"""\#.*|\"\"\"|'''|"(?:[^"\\]|\\.?)*+"?|'(?:[^'\\]|\\.?)*+'?|[][(){}]""",
)
_STRING_END = {quote: re.compile(rf"(?:\\.|(?!{quote}).)*+{quote}") for quote in ('"""', "'''")}

BUILTINS = frozenset(dir(builtins))
_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
IMPORTS = ast.Import | ast.ImportFrom
DEFINITIONS = Function | ast.ClassDef
_SCOPES = DEFINITIONS | ast.Lambda | _COMPREHENSIONS
_EXITS = ast.Return | ast.Yield | ast.YieldFrom
_NAMED = DEFINITIONS | ast.ExceptHandler | ast.MatchAs


def parse(text: str) -> ast.Module | None:
    """The syntax tree, or `None` if the text is not Python, or is too deep or too long."""
    try:
        return must_parse(text) if len(text) <= MAX_PARSED else None
    except SyntaxError:
        return None


def must_parse(text: str) -> ast.Module:
    """Like `ast.parse`, but it gives no warnings, and every failure is a `SyntaxError`."""
    return _run_parser(lambda: ast.parse(text, _FILENAME))


def must_compile(text: str) -> None:
    """Like `must_parse`, but it also refuses code such as `return` outside a function."""
    _run_parser(lambda: compile(text, _FILENAME, "exec", dont_inherit=True))


def _run_parser(parser: Callable[[], T]) -> T:
    with _parsing:
        # Ignore warnings about our own file name only: `catch_warnings` is not safe on threads.
        module = warnings.filters[0][3] if warnings.filters else None
        if getattr(module, "pattern", None) != _FILENAME:
            warnings.filterwarnings("ignore", module=_FILENAME)
        # Before 3.13 the parser's depth counter is shared, and another thread can upset it.
        for _ in range(5):
            try:
                return parser()
            except SystemError:
                continue
            except (ValueError, RecursionError, MemoryError) as error:
                raise SyntaxError(str(error) or "it is nested too deeply") from None
    raise SyntaxError("the parser failed")


class Open(NamedTuple):
    """What is still open at the end of a line."""

    quote: str = ""
    brackets: int = 0


def scan(line: str, state: Open) -> Open:
    """Follow triple quotes and brackets through one more line."""
    quote, brackets = state
    at = 0
    while found := _STRING_END[quote].match(line, at) if quote else _TOKEN.search(line, at):
        at, token = found.end(), found[0]
        if quote:
            quote = ""
        elif token in _STRING_END:
            quote = token
        elif token in "([{":
            brackets += 1
        elif token in ")]}":
            brackets = max(brackets - 1, 0)
    return Open(quote, brackets)


def without_strings(line: str) -> str:
    """A line with each string, comment and bracket turned into a bar."""
    return _TOKEN.sub("|", line)


def margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def first_line(text: str) -> str:
    """The first line that is neither blank nor a comment."""
    return next((line for line in text.split("\n") if line.strip()[:1] not in ("", "#")), "")


def indent(text: str, prefix: str) -> str:
    """Indent code, leaving the contents of its strings as they are."""
    lines, state = [], Open()
    for line in text.split("\n"):
        lines.append(line if state.quote or not line else prefix + line)
        state = scan(line, state)
    return "\n".join(lines)


def dedent(text: str) -> str:
    """Take the first statement's margin off every line that has it."""
    prefix = margin(first_line(text))
    return "\n".join(line.removeprefix(prefix) for line in text.split("\n")) if prefix else text


def trim(text: str) -> str:
    """Remove the blank lines at both ends of a text."""
    start = text.rfind("\n", 0, len(text) - len(text.lstrip())) + 1
    return text[start:].rstrip()


def squeeze(text: str) -> str:
    """Remove all white space, so that code can be compared."""
    return "".join(text.split())


def _is_placeholder(node: ast.AST) -> bool:
    """Whether it is a docstring, an import, `...`, `pass` or `raise NotImplementedError`."""
    match node:
        case ast.Pass() | ast.Import() | ast.ImportFrom() | ast.Expr(value=ast.Constant()):
            return True
        case ast.Raise(exc=ast.Name(id=name) | ast.Call(func=ast.Name(id=name))):
            return name == "NotImplementedError"
    return False


def is_docstring(node: ast.stmt) -> bool:
    value = node.value if isinstance(node, ast.Expr) else None
    return isinstance(value, ast.Constant) and isinstance(value.value, str)


def is_stub(node: ast.AST) -> bool:
    """Whether it is a function that is still to be written."""
    return isinstance(node, Function) and all(map(_is_placeholder, node.body))


def is_inert(node: ast.stmt) -> bool:
    """Whether it is output or prose that happens to parse, such as `[1, 2]` or `Answer: yes`."""
    if isinstance(node, ast.Expr):
        return not isinstance(node.value, ast.Call | ast.ListComp | ast.Await | ast.Yield)
    return isinstance(node, ast.AnnAssign) and node.value is None


def is_code(tree: ast.Module | None) -> bool:
    return tree is not None and not all(map(is_inert, tree.body))


@dataclass(frozen=True, eq=False)
class Statement:
    node: ast.stmt
    text: str
    """Its source, with the blank lines and comments above it."""
    binds: frozenset[str]
    reads: frozenset[str]
    """The global names that it reads, at once or when its functions are called."""
    returns: bool
    """It has a `return` or `yield` outside any function, so it is part of a bare body."""


def split(text: str, tree: ast.Module | None) -> list[Statement]:
    """The statements of a text, if it parsed. Joined by line breaks, they give the text back."""
    lines = text.split("\n")
    groups: list[list[ast.stmt]] = []
    for node in tree.body if tree else ():
        if groups and groups[-1][-1].end_lineno == node.lineno:  # joined by a semicolon
            groups[-1].append(node)
        else:
            groups.append([node])
    statements, start = [], 0
    for group in groups:
        end = len(lines) if group is groups[-1] else group[-1].end_lineno or start
        while end < len(lines) and lines[end][:1].isspace() and lines[end].strip()[:1] == "#":
            end += 1
        statements.append(_statement(group, "\n".join(lines[start:end])))
        start = end
    return statements


def names_bound(statements: Iterable[Statement]) -> set[str]:
    return {name for statement in statements for name in statement.binds}


def names_read(statements: Iterable[Statement]) -> set[str]:
    return {name for statement in statements for name in statement.reads}


def undefined_names(statements: list[Statement]) -> set[str]:
    """The global names that some statements read and do not bind. Built-ins are among them."""
    return names_read(statements) - names_bound(statements)


def global_symbols(text: str) -> list[symtable.Symbol]:
    """Each scope's symbols that stand for a global or a built-in. It may raise `SyntaxError`."""
    tables = [_run_parser(lambda: symtable.symtable(text, _FILENAME, "exec"))]
    for table in tables:
        tables += table.get_children()
    return [symbol for table in tables for symbol in table.get_symbols() if symbol.is_global()]


def _statement(nodes: list[ast.stmt], text: str) -> Statement:
    outer: list[ast.AST] = list(nodes)  # the nodes that are in no inner scope
    for node in outer:
        if not isinstance(node, _SCOPES):
            outer += ast.iter_child_nodes(node)
    binds = frozenset(filter(None, map(_name_bound, outer)))
    reads = {_name_bound(node.target) for node in outer if isinstance(node, ast.AugAssign)} & binds
    with suppress(SyntaxError):  # such as a misplaced `nonlocal`, which running the code reports
        for symbol in global_symbols(text):
            # From Python 3.12, a comprehension's variable is listed in the scope around it.
            is_inner = symbol.is_local() and symbol.get_name() not in binds
            if symbol.is_declared_global() or (symbol.is_referenced() and not is_inner):
                reads.add(symbol.get_name())
    if isinstance(nodes[0], ast.For | ast.While | ast.With):  # it reads its own loop variables
        reads -= binds
    returns = any(isinstance(node, _EXITS) for node in outer)
    return Statement(nodes[0], text, binds, frozenset(reads), returns)


def _name_bound(node: ast.AST) -> str:
    if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        return node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    return (node.name or "") if isinstance(node, _NAMED) else ""
