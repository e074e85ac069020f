"""Finding a program's demos, which are the top-level statements that only try it out.

A statement is a demo if it uses the console, asserts, or calls the entry point and discards the
result. What only prepares a demo's variables goes with it. But a statement that uses a variable of
the program or of the checks stays, unless it is a plain print or assert.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from reflexion_graph.extraction.syntax import (
    BUILTINS,
    DEFINITIONS,
    IMPORTS,
    Function,
    Statement,
    is_docstring,
    names_bound,
    names_read,
)

_INPUT = {"input", "exit", "quit", "breakpoint"}
_CONSOLE = {"print", "pprint", "help", "display", "show", "sleep", "stdout", "testmod", "exit"}
_RUNNERS = {"unittest", "pytest", "doctest", "timeit"}
_TEST_NAME = re.compile(r"_?(?:run_)?(?:tests?(?:_|$)|Test[A-Z_]|main$|check$|demo$)|.*Tests?$")


def find_demos(
    statements: list[Statement], entry: str | None, keep: Collection[str]
) -> set[Statement]:
    """The demos, with the variables and imports that only they need. `keep` is what checks use."""
    actions = [s for s in statements if _is_action(s)]
    definitions = [s for s in statements if isinstance(s.node, DEFINITIONS)]
    last = statements.index(definitions[-1]) if definitions else 0
    constants = {s for s in statements[:last] if not s.reads}
    variables = names_bound(actions)
    used = {name for s in statements if not _is_action(s) for name in s.reads - s.binds}
    used -= BUILTINS & names_bound(statements[last:])  # a demo's `sum = 5` is not the built-in
    data = variables & {*used, *keep, entry}

    tests = {s for s in definitions if is_test(s, entry)}
    testing = _with_callers(lambda s: s in tests or entry in s.binds, definitions)
    interactive = _with_callers(lambda s: _reads_input(ast.walk(s.node)), definitions)
    using_data = _with_callers(lambda s: bool(s.reads & data), definitions) - names_bound(tests)

    # What needs input cannot run on import, so it stays only if it makes the program's data.
    demos, from_input = set(), set[str]()
    for s in actions:
        if s.reads & from_input or _calls(s)[0] & interactive or _reads_input(_on_import(s.node)):
            demos.add(s)
            from_input |= s.binds
    demos = set() if from_input & data else demos

    trying = {s for s in actions if is_demo(s) or _calls(s)[1] & testing}
    needed, of_demos = set(data), names_read(trying) & variables
    for s in reversed(actions):
        called, discarded = _calls(s)
        uses_data = (s.binds | s.reads) & needed or (called - {entry} | discarded) & using_data
        prepares = (s.binds | _changed(s)) & of_demos and s not in constants
        if s in demos or _is_plain(s, entry) or ((s in trying or prepares) and not uses_data):
            demos.add(s)
            of_demos |= s.reads & variables
        else:
            needed |= s.reads & variables

    unused = names_read(demos) - names_read(set(statements) - demos) - {*keep, entry}
    imports = {s for s in statements if isinstance(s.node, IMPORTS) and s.binds <= unused}
    # A model may write `from solution import f` above its tests, in the file that defines `f`.
    own = names_bound(definitions)
    itself = (s for s in statements if isinstance(s.node, ast.ImportFrom) and s.binds <= own)
    return demos | imports | {s for s in itself if entry in s.binds}


def without_demos(
    statements: list[Statement], entry: str | None, keep: Collection[str] = ()
) -> list[Statement]:
    """What a block offers to a program in another block. That is no demo, test or main guard."""
    offered = [s for s in statements if not is_main_guard(s)]
    used = {*keep, *names_read(s for s in offered if not _is_action(s))}
    offered = [s for s in offered if s.binds & used or not is_test(s, entry)]
    demos = find_demos(offered, entry, keep)
    return [statement for statement in offered if statement not in demos]


def are_only_examples(
    demos: list[Statement], statements: list[Statement], entry: str | None
) -> bool:
    """Whether the demos do nothing but call the entry point, print and assert."""
    tests = [s for s in statements if is_test(s, entry) and "main" not in s.binds]
    allowed = (BUILTINS - _INPUT - {"open"}) | _RUNNERS | {entry} | names_bound([*demos, *tests])
    return names_read(demos) <= allowed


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
    nodes = list(_on_import(statement.node)) if _is_action(statement) else []
    calls = [_path(n.func) for n in nodes if isinstance(n, ast.Call) and not _writes_to_file(n)]
    return (
        any(isinstance(node, ast.Assert) for node in nodes)
        or any(_CONSOLE.intersection(path) or path[0] in _RUNNERS for path in calls)
        or _reads_input(nodes)
    )


def _is_plain(statement: Statement, entry: str | None) -> bool:
    """Whether it is one print or assert that calls only built-ins and the entry point."""
    alone = isinstance(statement.node, ast.Assert | ast.Expr) and not statement.binds
    return alone and is_demo(statement) and _calls(statement)[0] - {entry} <= BUILTINS - {"next"}


def _reads_input(nodes: Iterable[ast.AST]) -> bool:
    """Whether code reads the process's input or arguments, or ends the process."""
    return any(
        getattr(node, "attr", getattr(node, "id", "")) in ("stdin", "argv", "parse_args")
        or (isinstance(node, ast.Call) and getattr(node.func, "id", "") in _INPUT)
        for node in nodes
    )


def _writes_to_file(call: ast.Call) -> bool:
    """Whether a call such as `print` is given a file that is not the console."""
    files = (keyword.value for keyword in call.keywords if keyword.arg in ("file", "stream", None))
    return any(_path(file)[-1] not in ("stdout", "stderr") for file in files)


def _is_action(statement: Statement) -> bool:
    """Whether importing the program runs it, and it is more than a definition or an import."""
    node = statement.node
    tries_import = isinstance(node, ast.Try) and all(isinstance(n, IMPORTS) for n in node.body)
    declares = isinstance(node, DEFINITIONS | IMPORTS) or tries_import
    return not (declares or is_main_guard(statement) or is_docstring(node))


def _calls(statement: Statement) -> tuple[set[str], set[str]]:
    """The names through which it makes calls, and those of them whose result it discards."""
    nodes = list(_on_import(statement.node))
    values = [node.value for node in nodes if isinstance(node, ast.Expr)]
    every = {_path(node.func)[0] for node in nodes if isinstance(node, ast.Call)}
    return every, {_path(node.func)[0] for node in values if isinstance(node, ast.Call)}


def _changed(statement: Statement) -> set[str]:
    """The names that it may change in place, as `xs.append(1)` and `xs[0] = 1` do."""
    parts = (n for n in _on_import(statement.node) if isinstance(n, ast.Attribute | ast.Subscript))
    return {part.value.id for part in parts if isinstance(part.value, ast.Name)}


def _on_import(root: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a statement, without the bodies of its functions."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        if not isinstance(node, Function | ast.Lambda):
            stack += ast.iter_child_nodes(node)


def _path(node: ast.AST) -> list[str]:
    """The names in `a.b[0].c`. The first is "" if the expression does not start with a name."""
    names = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        names.append(getattr(node, "attr", ""))
        node = node.value
    return [getattr(node, "id", ""), *reversed(names)]


def _with_callers(holds: Callable[[Statement], bool], definitions: list[Statement]) -> set[str]:
    """The names of the definitions for which something holds, and of all that call them."""
    callers: defaultdict[str, set[str]] = defaultdict(set)
    for definition in definitions:
        for name in definition.reads:
            callers[name] |= definition.binds
    found = names_bound(filter(holds, definitions))
    stack = list(found)
    while stack:
        new = callers[stack.pop()] - found
        found |= new
        stack += new
    return found
