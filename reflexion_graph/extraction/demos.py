"""Finding a program's demos: the top-level statements that only try it out."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property

from reflexion_graph.extraction.syntax import (
    BUILTINS,
    DEFINITIONS,
    IMPORTS,
    Function,
    Statement,
    is_docstring,
)

_INPUT = {"input", "exit", "quit", "breakpoint", "stdin", "argv", "parse_args"}
_CONSOLE = _INPUT | {"print", "pprint", "help", "display", "show", "testmod"}
_RUNNERS = {"unittest", "pytest", "doctest", "timeit"}
_SETTER = re.compile(r"^set|^seed|[Cc]onfig|filter|register")
_TEST_NAME = re.compile(r"_?(?:run_)?(?:tests?(?:_|$)|Test[A-Z_]|main$|check$|demo$)|.*Tests?$")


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


def without_demos(
    statements: list[Statement], entry: str | None, keep: Collection[str] = ()
) -> list[Statement]:
    """What a block offers to a program in another block: no examples, tests or main guard."""
    offered = [s for s in statements if not is_main_guard(s)]
    used = {*keep, *(name for s in offered if not _is_action(s) for name in s.reads)}
    offered = [s for s in offered if s.binds & used or not is_test(s, entry)]
    demos = examples(offered, entry, keep)
    return [statement for statement in offered if statement not in demos]


def examples(
    statements: list[Statement], entry: str | None, keep: Collection[str]
) -> set[Statement]:
    """The top-level statements that try the program out, and what only they need.

    None of them defines or changes a name that is in `keep`, or that the rest of the program uses.
    """
    actions = [statement for statement in statements if _is_action(statement)]
    definitions = _Definitions(statements)
    found = {s for s in actions if is_demo(s) or definitions.are_tried_by(s, entry)}
    itself = {s for s in statements if _imports_itself(s, entry, definitions.names)}
    if not found:
        return itself
    last = max((n for n, s in enumerate(statements) if isinstance(s.node, DEFINITIONS)), default=-1)
    trailing = [statement for statement in statements[last + 1 :] if _is_action(statement)]
    first = next((n for n, statement in enumerate(trailing) if statement in found), len(trailing))
    found.update(s for s in trailing[first:] if _calls(s) and not _is_setting(s))

    writes = {s: definitions.changed_by(s) for s in actions}
    writers = _index(actions, writes.__getitem__)
    found = _closure(found, _index(actions, lambda s: s.reads), lambda s: s.binds)
    # What only feeds the examples goes with them, apart from a constant at the top.
    inputs = _closure(found, writers, lambda s: s.reads)
    found |= inputs & {*trailing, *filter(_calls, actions)}

    # A demo's `sum = 5` is not the `sum` that the program calls.
    for name in BUILTINS & _bound(trailing):
        if name != entry and name not in keep:
            writers.pop(name, None)
    rest = [s for s in statements if s not in found]
    rest += [writer for name in (entry or "", *keep) for writer in writers.get(name, ())]
    kept = _closure(rest, writers, _free_names)
    found -= kept
    unused = {name for s in found for name in s.reads} - {n for s in kept for n in s.reads}
    unused -= {*keep, entry or ""}
    imports = {s for s in statements if isinstance(s.node, IMPORTS) and s.binds <= unused}
    return found | imports | itself


def are_only_examples(
    demos: list[Statement], statements: list[Statement], entry: str | None
) -> bool:
    """Whether they do nothing but call the entry point, print and assert."""
    tests = [s for s in statements if is_test(s, entry) and "main" not in s.binds]
    allowed = (BUILTINS - _INPUT - {"open"}) | _RUNNERS | {entry} | _bound([*demos, *tests])
    return all(statement.reads <= allowed for statement in demos)


class _Definitions:
    """A program's functions and classes, and what calling them may do."""

    def __init__(self, statements: list[Statement]) -> None:
        self._all = [s for s in statements if isinstance(s.node, DEFINITIONS)]
        self._readers = _index(self._all, lambda s: s.reads)
        self._by_name = _index(self._all, lambda s: s.binds)
        self._modules = _bound(s for s in statements if isinstance(s.node, IMPORTS))
        self.names = set(self._by_name)
        self._callers: dict[str | None, set[str]] = {}

    @cached_property
    def _asking(self) -> set[str]:
        return self._with_callers(s for s in self._all if _mentions(ast.walk(s.node), _INPUT))

    @cached_property
    def _printing(self) -> set[str]:
        return self._with_callers(s for s in self._all if s.reads & _CONSOLE)

    @cached_property
    def _changes(self) -> dict[str, set[str]]:
        """The globals that a call of each definition may change."""
        changes: dict[str, set[str]] = defaultdict(set)
        writers = _index(self._all, lambda s: _changed(ast.walk(s.node), self._modules) & s.reads)
        for changed, found in writers.items():
            for name in self._with_callers(found):
                changes[name].add(changed)
        return changes

    def are_tried_by(self, action: Statement, entry: str | None) -> bool:
        """Whether it asks for input through a function, or calls one only to see it run."""
        if entry not in self._callers:
            seeds = [s for s in self._all if entry in s.binds or is_test(s, entry)]
            # A call that changes the program's globals sets it up.
            trying = (self._with_callers(seeds) | {entry or ""}) - self._changes.keys()
            self._callers[entry] = trying | self._printing
        called = {_root(n.func) for n in _on_import(action.node) if isinstance(n, ast.Call)}
        bare = {getattr(function, "id", "") for function in _bare_calls(action)} - {""}
        return bool(called & self._asking or bare & self._callers[entry])

    def changed_by(self, action: Statement) -> set[str]:
        """The globals that a top-level statement binds or may change."""
        names = _changed(_on_import(action.node), self._modules | self.names) | action.binds
        for function in _bare_calls(action):
            if (name := _root(function)) in self.names - self._asking:
                names |= self._changes.get(name, set())
                names |= {name} if isinstance(function, ast.Attribute) else set()
        return names

    def _with_callers(self, definitions: Iterable[Statement]) -> set[str]:
        return _bound(_closure(definitions, self._readers, lambda s: s.binds))


def is_main_guard(statement: Statement) -> bool:
    return isinstance(statement.node, ast.If) and "__name__" in statement.reads


def is_demo(statement: Statement) -> bool:
    """A main guard, or a top-level statement that uses the console or asserts."""
    if not _is_action(statement):
        return is_main_guard(statement)
    for node in _on_import(statement.node):
        if isinstance(node, ast.Assert) or getattr(node, "attr", "") == "argv":
            return True
        if isinstance(node, ast.Call):
            on_console = _mentions(_chain(node.func), _CONSOLE | {"stdout"})
            if on_console or _root(node.func) in _RUNNERS:
                return True
        if isinstance(node, ast.For | ast.comprehension) and _mentions([node.iter], {"stdin"}):
            return True
    return False


def _is_action(statement: Statement) -> bool:
    """Whether importing the program runs it, and it is more than a definition or an import."""
    node = statement.node
    if isinstance(node, DEFINITIONS | IMPORTS) or _imports_inside(statement):
        return False
    return not (is_main_guard(statement) or is_docstring(node))


def _on_import(root: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a statement, without the bodies of its functions."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        if not isinstance(node, Function | ast.Lambda):
            stack += ast.iter_child_nodes(node)


def _chain(node: ast.AST) -> Iterator[ast.AST]:
    """For `a.b[0].c`: that, `a.b[0]`, `a.b` and `a`."""
    yield node
    while isinstance(node, ast.Attribute | ast.Subscript):
        yield (node := node.value)


def _root(node: ast.AST) -> str:
    *_, root = _chain(node)
    return root.id if isinstance(root, ast.Name) else ""


def _mentions(nodes: Iterable[ast.AST], names: set[str]) -> bool:
    return any((getattr(node, "id", "") or getattr(node, "attr", "")) in names for node in nodes)


def _bare_calls(statement: Statement) -> list[ast.expr]:
    """What it calls without using the result."""
    values = (node.value for node in _on_import(statement.node) if isinstance(node, ast.Expr))
    return [value.func for value in values if isinstance(value, ast.Call)]


def _changed(nodes: Iterable[ast.AST], constant: set[str]) -> set[str]:
    """The names whose values this code may change. A call does not change what is `constant`."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.Global):
            names.update(node.names)
        elif isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            names.add(_root(node))
        elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            prints = _mentions([call.func], _CONSOLE)
            names |= set() if prints else {*map(_root, [call.func, *call.args])} - constant
    return names - BUILTINS - {""}


def _free_names(statement: Statement) -> frozenset[str]:
    return statement.reads - statement.binds if is_main_guard(statement) else statement.reads


def _is_setting(statement: Statement) -> bool:
    """Such as `sys.setrecursionlimit(9999)` or `getcontext().prec = 50`."""
    match statement.node:
        case ast.Expr(ast.Call(ast.Attribute(attr=name) | ast.Name(name))):
            return bool(_SETTER.search(name))
        case ast.Assign([ast.Attribute() | ast.Subscript()]):
            return True
    return False


def _calls(statement: Statement) -> bool:
    return any(isinstance(node, ast.Call) for node in _on_import(statement.node))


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
