"""Dropping the demos from a program: example calls, its own tests and the main guard."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from reflexion_graph.extraction.syntax import (
    BUILTINS,
    DEFINITIONS,
    IMPORTS,
    Statement,
    is_docstring,
    is_inert,
)

_CONSOLE = {"print", "pprint", "input", "exit", "quit", "help", "display", "breakpoint"}
_RUNNERS = {"unittest", "pytest", "doctest", "timeit"}
_CONSOLE_ATTRIBUTES = {"stdin", "stdout", "argv", "exit", "testmod", "show"}
_TEST_NAME = re.compile(r"_?(?:run_)?(?:tests?(?:_|$)|Test[A-Z_]|main$|check$|demo$)|.*Tests?$")
_ASSIGNMENTS = ast.Assign | ast.AnnAssign | ast.AugAssign


def is_test(statement: Statement, entry: str | None) -> bool:
    """A function or class that exercises the program."""
    node = statement.node
    if not isinstance(node, DEFINITIONS) or node.name == entry:
        return False
    if not _TEST_NAME.match(node.name):
        return False
    asserts = any(isinstance(inner, ast.Assert) for inner in ast.walk(node))
    tests = asserts or bool(statement.reads & _RUNNERS)
    return tests or entry in statement.reads if entry else tests and "test" in node.name.lower()


def without_demos(statements: list[Statement], entry: str | None) -> list[Statement]:
    """The definitions, and every other statement that they depend on."""
    definitions = [s for s in statements if isinstance(s.node, DEFINITIONS)]
    defined = _bound(definitions)
    imported = _bound(s for s in statements if isinstance(s.node, IMPORTS)) - defined
    variables = _bound(statements) - defined - imported
    readers = _index(definitions, lambda s: s.reads)
    callers = _closure(readers.get(entry or "", []), readers, lambda s: s.binds)
    aliases = [s for s in statements if entry in s.binds and _is_assignment(s)]
    running = {entry or ""} | _bound(callers) | {n for s in aliases for n in s.reads & defined}
    stateful = _bound(s for s in definitions if s.reads & variables or _sets_globals(s))
    called = {name for s in definitions for name in _called(s)}
    quiet = [s for s in statements if not (is_demo(s) or (_is_data(s) and s.binds & called))]
    setup = [s for s in quiet if _is_action(s) and not (s.reads & running and _calls(s))]
    late = set(_from_first_demo(statements, running)) if definitions else set()

    roots = [s for s in definitions if not is_test(s, entry)]
    roots += [s for s in quiet if entry in s.binds or _imports_inside(s)]
    roots += [s for s in statements[:1] if is_docstring(s.node)]
    roots += [s for s in setup if s not in late and _configures(s, imported, stateful, defined)]
    needs = _index(quiet, lambda s: s.binds)
    for name, changes in _index(setup, lambda s: s.reads & (variables | defined)).items():
        needs[name] += [s for s in changes if name in variables or _is_assignment(s)]
    provided = set(needs)
    needs.update(_index([s for s in statements if _asks(s)], lambda s: s.binds - provided))
    kept = _closure(roots, needs, lambda s: s.reads)

    # Keep unused values, since checks may need them. Drop those that only the demos use.
    spare = {s for s in quiet if s not in kept and _is_spare(s, entry, defined)}
    dropped = [s for s in statements if s not in kept and s not in spare]
    spare -= _closure(dropped, _index(spare, lambda s: s.reads), lambda s: s.binds)
    if defined:
        dropped = [s for s in statements if s not in kept and s not in spare]
        spare -= _closure(dropped, _index(spare, lambda s: s.binds), lambda s: s.reads)
    kept = _closure([*kept, *spare], needs, lambda s: s.reads)
    return [s for s in statements if s in kept and not _imports_itself(s, entry, defined)]


def is_main_guard(statement: Statement) -> bool:
    return isinstance(statement.node, ast.If) and "__name__" in statement.reads


def is_demo(statement: Statement) -> bool:
    """A main guard, or a top-level statement that uses the console or asserts."""
    node = statement.node
    if isinstance(node, DEFINITIONS | IMPORTS) or _imports_inside(statement):
        return False
    if is_main_guard(statement):
        return True
    return bool(statement.reads & (_CONSOLE | _RUNNERS)) or any(
        isinstance(inner, ast.Assert)
        or (isinstance(inner, ast.Attribute) and inner.attr in _CONSOLE_ATTRIBUTES)
        for inner in ast.walk(node)
    )


def _from_first_demo(statements: list[Statement], running: set[str]) -> list[Statement]:
    """All that follows once the definitions are over and the program has been called."""
    start = len(statements)
    for at in reversed(range(start)):
        if isinstance(statements[at].node, DEFINITIONS):
            break
        if statements[at].reads & running and not statements[at].binds & running:
            start = at
    return statements[start:]


def _asks(statement: Statement) -> bool:
    """An assignment such as `read = sys.stdin.readline`, which a function may rely on."""
    return _is_assignment(statement) and is_demo(statement)


def _is_data(statement: Statement) -> bool:
    """Such as a demo's `list = [1, 2]`, which is not the `list` that the program calls."""
    literals = ast.List | ast.Tuple | ast.Dict | ast.Set | ast.Constant
    value = statement.node.value if isinstance(statement.node, ast.Assign) else None
    return isinstance(value, literals) and statement.binds <= BUILTINS


def _called(statement: Statement) -> set[str]:
    calls = (node.func for node in ast.walk(statement.node) if isinstance(node, ast.Call))
    return {function.id for function in calls if isinstance(function, ast.Name)}


def _is_action(statement: Statement) -> bool:
    """Whether it may change something other than the plain names that it binds."""
    node = statement.node
    if isinstance(node, ast.Assign):
        return not all(isinstance(target, ast.Name | ast.Tuple) for target in node.targets)
    return not (isinstance(node, DEFINITIONS | IMPORTS | ast.AnnAssign) or is_inert(node))


def _configures(action: Statement, imported: set[str], stateful: set[str], own: set[str]) -> bool:
    """Such as `sys.setrecursionlimit(9999)`, or `fill_table()`."""
    called = action.reads & own
    return called <= stateful if called else bool(action.reads & imported or not own)


def _is_spare(statement: Statement, entry: str | None, defined: set[str]) -> bool:
    if isinstance(statement.node, IMPORTS):
        return True
    if entry:
        reads = statement.reads
        return _is_assignment(statement) and entry not in reads and not reads & defined
    return _is_assignment(statement) if defined else not is_inert(statement.node)


def _calls(statement: Statement) -> bool:
    return any(isinstance(node, ast.Call) for node in ast.walk(statement.node))


def _is_assignment(statement: Statement) -> bool:
    return isinstance(statement.node, _ASSIGNMENTS) and not is_inert(statement.node)


def _sets_globals(statement: Statement) -> bool:
    return any(isinstance(node, ast.Global) for node in ast.walk(statement.node))


def _imports_inside(statement: Statement) -> bool:
    """An import with a fallback."""
    node = statement.node
    return isinstance(node, ast.Try) and all(isinstance(line, IMPORTS) for line in node.body)


def _imports_itself(statement: Statement, entry: str | None, defined: set[str]) -> bool:
    """`from solution import f`, above the tests of `f`."""
    imports = isinstance(statement.node, ast.ImportFrom)
    return imports and entry in statement.binds and statement.binds <= defined


Names = Callable[[Statement], Iterable[str]]


def _bound(statements: Iterable[Statement]) -> set[str]:
    return {name for statement in statements for name in statement.binds}


def _index(statements: Iterable[Statement], names: Names) -> dict[str, list[Statement]]:
    index = defaultdict(list)
    for statement in statements:
        for name in names(statement):
            index[name].append(statement)
    return index


def _closure(
    start: Iterable[Statement], index: dict[str, list[Statement]], names: Names
) -> set[Statement]:
    """`start`, and every statement that `index` leads to from the `names` of one already found."""
    found = set(start)
    stack, seen = list(found), set[str]()
    while stack:
        for name in set(names(stack.pop())) - seen:
            seen.add(name)
            new = [statement for statement in index.get(name, ()) if statement not in found]
            found.update(new)
            stack += new
    return found
