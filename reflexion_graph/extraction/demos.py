"""Finding a program's demos, which are the top-level statements that only try it out.

A statement is a demo if it uses the console, asserts, or calls the entry point or a test and
discards the result. What only prepares a demo's variables goes with it. But a statement that uses a
variable of the program or of the checks stays, unless it is a plain print or assert.
"""

import ast
import re
from collections.abc import Collection

from reflexion_graph.extraction.syntax import (
    BUILTINS,
    DEFINITIONS,
    IMPORTS,
    Statement,
    is_docstring,
    names_bound,
    names_read,
)

_RUNNERS = {"unittest", "pytest", "doctest"}
_OUTPUT = {"print", "pprint", "help", "exit", "quit", *_RUNNERS}
_INPUT = {"input", "stdin", "argv", "parse_args"}
_TEST_NAME = re.compile(r"_?(?:run_)?(?:tests?(?:_|$)|Test[A-Z_]|main$|check$|demo$)|.*Tests?$")


def find_demos(
    statements: list[Statement], entry: str | None, keep: Collection[str]
) -> set[Statement]:
    """The demos, with the variables that only they need. `keep` is what the checks use."""
    actions = [s for s in statements if _is_action(s)]
    definitions = [s for s in statements if isinstance(s.node, DEFINITIONS)]
    variables = names_bound(actions)
    used = names_read(s for s in statements if not _is_action(s))
    last = statements.index(definitions[-1]) if definitions else 0
    used -= BUILTINS & names_bound(statements[last:])  # a demo's `sum = 5` is not the built-in
    needed = variables & {*used, *keep, entry}
    drivers = names_bound(s for s in definitions if is_test(s, entry) or _reads_input(s))
    drivers = drivers - {entry} | {"main"}
    helpers = names_bound(s for s in definitions if s.reads & needed) - drivers

    demos, of_demos = set(), set[str]()
    for s in reversed(actions):
        called = _called(s)
        uses_data = (s.binds | s.reads) & needed or (s.reads - {entry} | called) & helpers
        shows = called & _OUTPUT and not _writes_to_file(s)
        tries = shows or called & {*drivers, entry} or _asserts(s) or _reads_input(s)
        prepares = (s.binds | called) & of_demos
        if _is_plain(s, entry) or ((tries or prepares) and not uses_data):
            demos.add(s)
            of_demos |= s.reads & variables
        else:
            needed |= s.reads & variables
    return demos


def without_demos(
    statements: list[Statement], entry: str | None, keep: Collection[str] = ()
) -> list[Statement]:
    """What a block offers to a program in another block. That is no demo, test or main guard."""
    offered = [s for s in statements if not is_main_guard(s)]
    used = {*keep, *names_read(s for s in offered if not _is_action(s))}
    offered = [s for s in offered if s.binds & used or not is_test(s, entry)]
    demos = find_demos(offered, entry, keep)
    return [statement for statement in offered if statement not in demos]


def is_test(statement: Statement, entry: str | None) -> bool:
    """Whether it is a function or class that exercises the program."""
    node = statement.node
    if not isinstance(node, DEFINITIONS) or node.name == entry or not _TEST_NAME.match(node.name):
        return False
    tests = _asserts(statement) or bool(statement.reads & _RUNNERS)
    return tests or entry in statement.reads if entry else tests and "test" in node.name.lower()


def is_main_guard(statement: Statement) -> bool:
    return isinstance(statement.node, ast.If) and "__name__" in statement.reads


def _is_action(statement: Statement) -> bool:
    """Whether importing the program runs it, and it is more than a definition or an import."""
    node = statement.node
    tries_import = isinstance(node, ast.Try) and all(isinstance(n, IMPORTS) for n in node.body)
    declares = isinstance(node, DEFINITIONS | IMPORTS) or tries_import
    return not (declares or is_main_guard(statement) or is_docstring(node))


def _is_plain(statement: Statement, entry: str | None) -> bool:
    """Whether it is one print or assert that calls only built-ins and the entry point."""
    calls = (node.func for node in ast.walk(statement.node) if isinstance(node, ast.Call))
    names = {getattr(function, "id", "") for function in calls}
    prints = isinstance(statement.node, ast.Expr) and "print" in names
    alone = (prints or isinstance(statement.node, ast.Assert)) and not statement.binds
    return alone and names - {entry} <= BUILTINS - {"next"} and not _writes_to_file(statement)


def _writes_to_file(statement: Statement) -> bool:
    """Whether a call such as `print` may be given a file that is not the console."""
    keywords = (node for node in ast.walk(statement.node) if isinstance(node, ast.keyword))
    files = (keyword.value for keyword in keywords if keyword.arg in ("file", "stream", None))
    return any(getattr(file, "attr", "") not in ("stdout", "stderr") for file in files)


def _asserts(statement: Statement) -> bool:
    return any(isinstance(node, ast.Assert) for node in ast.walk(statement.node))


def _reads_input(statement: Statement) -> bool:
    attributes = (node.attr for node in ast.walk(statement.node) if isinstance(node, ast.Attribute))
    return not _INPUT.isdisjoint([*statement.reads, *attributes])


def _called(statement: Statement) -> set[str]:
    """The names in the calls whose result it discards: `f` in `f()`, and `xs` in `xs.sort()`."""
    values = (node.value for node in ast.walk(statement.node) if isinstance(node, ast.Expr))
    functions = (value.func for value in values if isinstance(value, ast.Call))
    return {getattr(getattr(function, "value", function), "id", "") for function in functions}
