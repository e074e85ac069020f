"""Finding a program's demos: the top-level statements that only try it out.

A statement is a demo if it uses the console, asserts, or calls the entry point and discards the
result. The statements that share variables with it go with it. But if the program or the checks use
one of those variables, all of them stay except for plain prints and asserts.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from operator import attrgetter

from reflexion_graph.extraction.syntax import (
    BUILTINS,
    DEFINITIONS,
    IMPORTS,
    Function,
    Statement,
    is_docstring,
)

_INPUT = {"input", "exit", "quit", "breakpoint", "stdin", "argv", "parse_args"}
_OUTPUT = {"print", "pprint", "help", "display", "show", "sleep", "stdout", "testmod"}
_RUNNERS = {"unittest", "pytest", "doctest", "timeit"}
_TEST_NAME = re.compile(r"_?(?:run_)?(?:tests?(?:_|$)|Test[A-Z_]|main$|check$|demo$)|.*Tests?$")

Names = Callable[[Statement], Iterable[str]]
_binds, _reads = attrgetter("binds"), attrgetter("reads")


def examples(
    statements: list[Statement], entry: str | None, keep: Collection[str]
) -> set[Statement]:
    """The demos, with the variables and imports that only they need. `keep` is what checks use."""
    actions = [s for s in statements if _is_action(s)]
    definitions = [s for s in statements if isinstance(s.node, DEFINITIONS)]
    last = statements.index(definitions[-1]) if definitions else 0
    own, variables = _bound(definitions), _bound(actions)
    used = {*keep, entry or "", *(name for s in definitions for name in s.reads)}
    used.update(name for s in statements if is_main_guard(s) for name in s.reads - s.binds)
    # A demo's `sum = 5` is not the `sum` that the program calls.
    used -= BUILTINS & _bound(statements[last:]) - {entry, *keep}
    state = variables & used | _bound(filter(_has_class_variables, definitions)) - {entry}

    def calling(found: Callable[[Statement], object]) -> set[str]:
        """The names of the definitions for which this holds, and of all that call them."""
        return _bound(_linked(filter(found, definitions), definitions, _binds, _reads))

    tests = _bound(s for s in definitions if is_test(s, entry))
    console = _INPUT - own - variables
    asking = calling(lambda s: s.reads & console or _reads_process(ast.walk(s.node)))
    testing = calling(lambda s: s.binds & {*tests, entry})
    stateful = calling(lambda s: s.reads & state) - tests - asking
    redirected = "print" in own | variables or any("stdout" in _stored(s) for s in actions)
    waiting, trying, needed = [], [], []
    for action in actions:
        called, discarded = _called(action)
        if called & asking or called & console or _reads_process(_on_import(action.node)):
            waiting.append(action)
        elif (is_demo(action) and not (redirected and "print" in called)) or discarded & testing:
            trying.append(action)
        elif (discarded | _stored(action)) - variables - BUILTINS:  # `sys.setrecursionlimit(n)`
            needed.append(action)
        if (action.binds | action.reads) & state or (called - {entry} | discarded) & stateful:
            needed.append(action)

    # What waits for input cannot run on import, so it stays only if it makes the program's data.
    found = _linked(waiting, actions, _binds, _reads)
    found = set() if _bound(found) & state else found
    shared = variables & {name for s in actions for name in s.reads}

    def names(statement: Statement) -> frozenset[str]:
        return (statement.binds | statement.reads) & shared

    found.update(s for s in trying if _is_plain(s, entry))
    others = [s for s in actions if s not in found]
    program = _linked(set(needed) - found, others, names, names)
    program.update(s for s in statements[:last] if not s.reads)  # constants
    found |= _linked([*found, *trying], others, names, names) - program

    kept = [statement for statement in statements if statement not in found]
    unused = {name for s in found for name in s.reads} - {n for s in kept for n in s.reads}
    unused -= {*keep, entry or ""}
    imports = {s for s in statements if isinstance(s.node, IMPORTS) and s.binds <= unused}
    # `from solution import f` stands above the tests of `f`, in the file that defines it.
    itself = (s for s in statements if isinstance(s.node, ast.ImportFrom) and s.binds <= own)
    return found | imports | {s for s in itself if entry in s.binds}


def without_demos(
    statements: list[Statement], entry: str | None, keep: Collection[str] = ()
) -> list[Statement]:
    """What a block offers to a program in another block: no examples, tests or main guard."""
    offered = [s for s in statements if not is_main_guard(s)]
    used = {*keep, *(name for s in offered if not _is_action(s) for name in s.reads)}
    offered = [s for s in offered if s.binds & used or not is_test(s, entry)]
    demos = examples(offered, entry, keep)
    return [statement for statement in offered if statement not in demos]


def are_only_examples(
    demos: list[Statement], statements: list[Statement], entry: str | None
) -> bool:
    """Whether the demos do nothing but call the entry point, print and assert."""
    tests = [s for s in statements if is_test(s, entry) and "main" not in s.binds]
    allowed = (BUILTINS - _INPUT - {"open"}) | _RUNNERS | {entry} | _bound([*demos, *tests])
    return all(statement.reads <= allowed for statement in demos)


def is_test(statement: Statement, entry: str | None) -> bool:
    """Whether it is a function or class that exercises the program."""
    node = statement.node
    if not isinstance(node, DEFINITIONS) or node.name == entry or not _TEST_NAME.match(node.name):
        return False
    asserts = any(isinstance(inner, ast.Assert) for inner in ast.walk(node))
    tests = asserts or bool(statement.reads & _RUNNERS)
    return tests or entry in statement.reads if entry else tests and "test" in node.name.lower()


def is_main_guard(statement: Statement) -> bool:
    return isinstance(statement.node, ast.If) and "__name__" in statement.reads


def is_demo(statement: Statement) -> bool:
    """Whether it is a top-level statement that itself asserts, runs tests or uses the console."""
    for node in _on_import(statement.node) if _is_action(statement) else ():
        if isinstance(node, ast.Assert) or getattr(node, "attr", "") in ("argv", "stdin"):
            return True
        if isinstance(node, ast.Call) and not _writes_elsewhere(node):
            chain = list(_chain(node.func))
            if _mentions(chain, _INPUT | _OUTPUT) or _mentions(chain[-1:], _RUNNERS):
                return True
    return False


def _is_plain(statement: Statement, entry: str | None) -> bool:
    """Whether it is one print or assert that calls only built-ins and the entry point."""
    alone = isinstance(statement.node, ast.Assert | ast.Expr) and not statement.binds
    return alone and is_demo(statement) and _called(statement)[0] - {entry} <= BUILTINS - {"next"}


def _reads_process(nodes: Iterable[ast.AST]) -> bool:
    """Whether code reads the process's input or arguments."""
    return _mentions(nodes, {"stdin", "argv", "parse_args"})


def _writes_elsewhere(call: ast.Call) -> bool:
    """Whether a call such as `print` is given a file that is not the console."""
    files = [keyword.value for keyword in call.keywords if keyword.arg in ("file", "stream", None)]
    return bool(files) and not _mentions(files, {"stdout", "stderr"})


def _has_class_variables(statement: Statement) -> bool:
    body = statement.node.body if isinstance(statement.node, ast.ClassDef) else []
    return any(isinstance(node, ast.Assign | ast.AnnAssign) and node.value for node in body)


def _is_action(statement: Statement) -> bool:
    """Whether importing the program runs it, and it is more than a definition or an import."""
    node = statement.node
    tries_import = isinstance(node, ast.Try) and all(isinstance(n, IMPORTS) for n in node.body)
    declares = isinstance(node, DEFINITIONS | IMPORTS) or tries_import
    return not (declares or is_main_guard(statement) or is_docstring(node))


def _called(statement: Statement) -> tuple[set[str], set[str]]:
    """The names through which it makes calls, and those of them whose result it discards."""
    nodes = list(_on_import(statement.node))
    values = [node.value for node in nodes if isinstance(node, ast.Expr)]
    every, discarded = (
        {_root(node.func) for node in some if isinstance(node, ast.Call)}
        for some in (nodes, values)
    )
    return every, discarded


def _stored(statement: Statement) -> set[str]:
    """The names whose attributes or items it assigns. For `sys.stdout`, that is "stdout"."""
    parts = (n for n in _on_import(statement.node) if isinstance(n, ast.Attribute | ast.Subscript))
    targets = (part for part in parts if isinstance(part.ctx, ast.Store))
    return {"stdout" if _mentions([target], {"stdout"}) else _root(target) for target in targets}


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


def _bound(statements: Iterable[Statement]) -> set[str]:
    return {name for statement in statements for name in statement.binds}


def _linked(
    start: Iterable[Statement], among: list[Statement], gives: Names, takes: Names
) -> set[Statement]:
    """`start`, and each statement that takes a name which one already found gives."""
    takers = defaultdict(list)
    for statement in among:
        for name in takes(statement):
            takers[name].append(statement)
    found = set(start)
    stack = list(found)
    while stack:
        new = {taker for name in gives(stack.pop()) for taker in takers.pop(name, ())} - found
        found |= new
        stack += new
    return found
