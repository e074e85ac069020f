"""Finds a program's use of forbidden names. This enforces a task's rule, not security."""

import ast
import builtins
from collections.abc import Iterator, Sequence
from contextlib import suppress

from reflexion_graph.evaluators.python.source import called_name
from reflexion_graph.extraction.syntax import global_symbols, must_parse

_IMPORTERS = ("__import__", "import_module")


def forbidden_use(program: str, forbid: Sequence[str]) -> tuple[str, int] | None:
    """The first forbidden name that the program uses, and the line.

    A built-in's name means that built-in. Any other name means a module, a member or a method.
    """
    try:
        uses = sorted(_uses(program))
    except (SyntaxError, RecursionError):
        return None  # running the program will report the error
    for line, used in uses:
        for name in forbid:
            if _matches(used, name.removeprefix("builtins.").removesuffix("()")):
                return name, line
    return None


def _matches(used: str, name: str) -> bool:
    if hasattr(builtins, name):
        return used in (f"builtins.{name}", "builtins.*")
    name = name.lstrip(".")
    return f"{used}.".startswith(f"{name}.") or used.endswith(f".{name}")


def _free_names(program: str, tree: ast.Module) -> set[str]:
    """The names that some scope reads, and that would come from the built-ins."""
    own = set()  # the names that are bound for certain, and not under an `if` or in a loop
    for node in tree.body:
        targets = getattr(node, "targets", [node])
        own |= {getattr(each, "id", None) or getattr(each, "name", None) for each in targets}
    return {s.get_name() for s in global_symbols(program) if s.is_referenced()} - own


def _uses(program: str) -> Iterator[tuple[int, str]]:
    """Yield each line and dotted name used. `builtins.*` is a use that cannot be followed."""
    tree = must_parse(program)
    nodes, free = list(ast.walk(tree)), _free_names(program, tree)
    aliases = {"__builtins__": "builtins"}
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                aliases[alias.asname or top] = alias.name if alias.asname else top
                yield node.lineno, alias.name
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                aliases[alias.asname or alias.name] = f"{node.module}.{alias.name}"
                if alias.name == "*":
                    yield node.lineno, f"{node.module}"
                for imported in free if alias.name == "*" else [alias.name]:
                    yield node.lineno, f"{node.module}.{imported}"

    def resolve(node: ast.AST) -> str:
        match node:
            case ast.Name(name):
                return aliases.get(name) or (f"builtins.{name}" if name in free else "")
            case ast.Attribute(_, "__builtins__") | ast.Subscript(
                _, ast.Constant("__builtins__" | "builtins")
            ):
                return "builtins"
            case ast.Attribute(base, name) | ast.Call(
                ast.Name("getattr"), [base, ast.Constant(str(name)), *_]
            ):
                return f"{resolve(base)}.{name}"
            case ast.Call(_, [ast.Constant(str(name)), *_]) if called_name(node) in _IMPORTERS:
                return name
        return ""

    followed = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        match node:
            case ast.Call(ast.Name("getattr"), [base, ast.Constant(), *_]):
                followed.add(base)
            case ast.Call(ast.Name("exec" | "eval" | "compile"), [ast.Constant(str(code)), *_]):
                with suppress(SyntaxError):
                    yield from ((node.lineno, name) for _, name in _uses(code))
            case ast.Assign([ast.Name(name)], ast.Name(same)) if name == same:  # eval = eval
                yield node.lineno, f"builtins.{name}"
        if isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", None), ast.Store):
            if used := resolve(node):
                yield node.lineno, used
            if used == "builtins.__dict__" or (used == "builtins" and node not in followed):
                yield node.lineno, "builtins.*"
