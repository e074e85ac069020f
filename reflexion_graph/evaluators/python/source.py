"""Parses a check, cuts its text up by syntax node, and wraps what it compares in guards."""

import ast
import itertools
import re
from collections.abc import Iterator

from reflexion_graph.extraction.syntax import must_parse
from reflexion_graph.sandboxes.runner.values import GUARD

_CLAIMS = ("all", "any", "isinstance", "isclose", "allclose", "array_equal")
_UNGUARDED = ast.Constant | ast.Starred | ast.GeneratorExp
_RUNNER = re.compile(r"\b(?:unittest|pytest)\.main\(")
_NO_COMPARISON = ("assertRaises", "assertWarns", "assertIs", "assert_called", "assert_any")


def is_claim(node: ast.AST) -> bool:
    """Whether it is a statement such as `f(2) == 4`, which lacks its `assert`."""
    if not isinstance(node, ast.Expr):
        return False
    value = node.value.values[-1] if isinstance(node.value, ast.BoolOp) else node.value
    negated = isinstance(value, ast.UnaryOp) and isinstance(value.op, ast.Not)
    return negated or isinstance(value, ast.Compare) or called_name(value) in _CLAIMS


def main_guard(node: ast.stmt) -> list[ast.stmt]:
    """The body of `if __name__ == "__main__"`, or nothing for any other statement."""
    match node:
        case ast.If(
            ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])
            | ast.Compare(ast.Constant("__main__"), [ast.Eq()], [ast.Name("__name__")])
        ):
            return node.body
    return []


def names_loaded(*roots: ast.AST) -> set[str]:
    nodes = (node for root in roots for node in ast.walk(root))
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}


def called_name(node: ast.AST) -> str:
    """The last part of what a call calls: `isclose` for `math.isclose(a, b)`."""
    function = getattr(node, "func", None)
    return str(getattr(function, "id", None) or getattr(function, "attr", ""))


class CheckSource:
    def __init__(self, text: str) -> None:
        self.tree = must_parse(text)
        self._bytes = text.encode()
        self._starts = [0, *itertools.accumulate(map(len, self._bytes.splitlines(keepends=True)))]

    def text(self, node: ast.expr | ast.stmt) -> str:
        start, end = self._span(node)
        return self._bytes[start:end].decode()

    def replaced(self, node: ast.expr, part: ast.expr, text: str) -> str:
        """The text of `node`, with another text for a part of it."""
        (start, end), (cut, resume) = self._span(node), self._span(part)
        return self._bytes[start:cut].decode() + text + self._bytes[resume:end].decode()

    def starts_runner(self, node: ast.stmt) -> bool:
        """Whether it is a call such as `unittest.main()`. The sandbox runs the tests itself."""
        return isinstance(node, ast.Expr | ast.Raise) and bool(_RUNNER.search(self.text(node)))

    def statement(self, node: ast.stmt, *, guarded: bool = False) -> str:
        """A statement's text, ready to run alone. An indented block is put under `if True:`."""
        start, end = self._span(node)
        head = ""
        if decorators := getattr(node, "decorator_list", None):
            start = self._bytes.rindex(b"@", 0, self._span(decorators[0])[0])
        if node.col_offset and hasattr(node, "body"):
            head, start = "if True:\n", start - node.col_offset
        return head + self._edited(start, end, sorted(self._guards(node)) if guarded else [])

    def guarded(self, *, claims: bool = False) -> str:
        """The whole text, with the same line numbers, and a guard around what it compares."""
        return self._edited(0, len(self._bytes), sorted(self._guards(self.tree, claims=claims)))

    def _span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        return (
            self._starts[node.lineno - 1] + node.col_offset,
            self._starts[node.end_lineno - 1] + node.end_col_offset,
        )

    def _edited(self, start: int, end: int, insertions: list[tuple[int, int, str]]) -> str:
        pieces = []
        for position, _, text in insertions:
            pieces += [self._bytes[start:position].decode(), text]
            start = position
        return "".join(pieces) + self._bytes[start:end].decode()

    def _guards(self, root: ast.AST, *, claims: bool = True) -> Iterator[tuple[int, int, str]]:
        """Yield each position, sort key and text to insert. Once sorted, the guards nest rightly.

        With `claims`, each missing `assert` is added too.
        """
        asserted: set[ast.AST] = set()
        pending = [root]
        while pending:
            node = pending.pop()
            if isinstance(node, ast.JoinedStr):  # positions inside an f-string are unreliable
                continue
            pending += ast.iter_child_nodes(node)
            if isinstance(node, ast.Assert):
                asserted.add(node.test)
            elif claims and isinstance(node, ast.Expr) and is_claim(node):
                yield self._span(node)[0], -len(self._bytes) - 1, "assert "
            elif isinstance(node, ast.Expr) and not node.col_offset and self.starts_runner(node):
                yield self._span(node)[0], -len(self._bytes) - 1, "False and "
            operands = _operands(node)
            for side, operand in enumerate(operands):
                shown = node in asserted and isinstance(node, ast.Compare) and len(operands) == 2
                if shown or not isinstance(operand, _UNGUARDED):
                    start, end = self._span(operand)
                    yield start, -end, f"{GUARD}(("
                    yield end, -len(self._bytes) - 1 - start, f"), {side})" if shown else "))"


def _operands(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Compare):
        identity = all(isinstance(op, ast.Is | ast.IsNot) for op in node.ops)
        return [] if identity else [node.left, *node.comparators]
    if isinstance(node, ast.Call):
        name = called_name(node)
        if name.startswith("assert") and not name.startswith(_NO_COMPARISON):
            return node.args[:2]
    return []
