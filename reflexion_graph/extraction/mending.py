"""Keeping the user's own code when the prompt holds a file and the reply is a new version of it."""

import ast
import re
from dataclasses import dataclass, replace
from functools import cached_property

from reflexion_graph.extraction.demos import is_demo, is_main_guard, without_demos
from reflexion_graph.extraction.prose import DEFINITION, pieces
from reflexion_graph.extraction.statements import DEFINITIONS, IMPORTS, Statement
from reflexion_graph.extraction.syntax import is_stub, squeeze, trim

_DEFINED = re.compile(r"^(?:async )?(?:def|class) (\w+)", re.MULTILINE)


@dataclass(frozen=True)
class PromptFile:
    """A block of code in the prompt, which the reply may be mending."""

    text: str
    statements: list[Statement]
    """Empty if the file has a syntax error."""
    is_whole_prompt: bool

    def has(self, code: str) -> bool:
        """Whether the file holds this code, apart from white space."""
        return squeeze(code) in self._squeezed

    def is_mended_by(self, reply: list[Statement], entry: str | None) -> bool:
        """Whether the reply is a version of this file. A bare signature is no file to mend."""
        if self._is_only_stubs(entry):
            return False
        defined = {name for s in reply if isinstance(s.node, DEFINITIONS) for name in s.binds}
        if self.is_whole_prompt or defined & set(_DEFINED.findall(self.text)):
            return True
        return not defined and any(self._position(s) is not None for s in reply)

    def kept(
        self, reply: list[Statement], others: list[Statement], entry: str | None
    ) -> list[Statement]:
        """The reply without an example that the model put after the file's end.

        `others` are the statements of the reply's other blocks. Those that stand for a part of
        the file that `reply` lacks are put back in their place.
        """
        whole = self._with_missing_parts(reply, others)
        positions = [self._position(statement) for statement in whole]
        end = max((n for n, at in enumerate(positions, 1) if at is not None), default=0)
        added = whole[end:]
        if not any(map(_runs_example, added)) or self._has_edited_action(positions):
            return whole
        needed = set(without_demos(whole, entry))
        kept = whole[:end] + [statement for statement in added if statement in needed]
        if end and added[0] not in needed:
            kept[end - 1] = replace(kept[end - 1], text=kept[end - 1].text + self._footer(added[0]))
        return kept or whole

    @cached_property
    def _squeezed(self) -> str:
        return squeeze(self.text)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {key: at for at, s in enumerate(self.statements) for key in _keys(s)}

    def _position(self, statement: Statement) -> int | None:
        """The index of the file's statement that this one repeats or rewrites."""
        return next((self._positions[k] for k in _keys(statement) if k in self._positions), None)

    def _is_only_stubs(self, entry: str | None) -> bool:
        """Starter code: an unwritten function or class, with nothing but imports and helpers."""
        if not self.statements:
            return False
        nodes = [s.node for s in self.statements]
        members = [m for node in nodes if isinstance(node, ast.ClassDef) for m in node.body]
        plain = all(isinstance(node, DEFINITIONS | IMPORTS) for node in nodes)
        return (
            plain
            and any(map(is_stub, nodes + members))
            and without_demos(self.statements, entry) == self.statements
        )

    def _has_edited_action(self, positions: list[int | None]) -> bool:
        """Whether what looks like the model's example may be the user's own code, rewritten."""
        if not self.statements:
            code = (part.text for part in pieces(self.text) if part.kind in ("code", "broken"))
            return any(
                not (DEFINITION.match(t) or t.startswith(("import ", "from "))) for t in code
            )
        found = set(positions)
        return any(
            (_runs_example(s) or is_main_guard(s)) and self._position(s) not in found
            for s in self.statements
        )

    def _with_missing_parts(
        self, reply: list[Statement], others: list[Statement]
    ) -> list[Statement]:
        present = {self._position(statement) for statement in reply}
        latest = {at: s for s in others if (at := self._position(s)) is not None}
        missing = sorted(latest.keys() - present, reverse=True)
        if not missing:
            return reply
        merged = []
        for statement in reply:
            at = self._position(statement)
            while missing and at is not None and missing[-1] < at:
                merged.append(latest[missing.pop()])
            merged.append(statement)
        merged += [latest[at] for at in reversed(missing)]
        return [_spaced(statement) for statement in merged]

    def _footer(self, statement: Statement) -> str:
        """The file's closing comments, which the parser attaches to the statement after them."""
        lines = statement.text.split("\n")
        comments = [line for line in lines if line.startswith("#") and self.has(line)]
        return "\n\n\n" + "\n".join(comments) if comments else ""


def _keys(statement: Statement) -> list[str]:
    """What identifies a statement across versions of a file, the most exact first."""
    code = [line for line in statement.text.split("\n") if not line.lstrip().startswith("#")]
    keys = ["code " + squeeze("".join(code))]
    if is_main_guard(statement):
        return [*keys, "main guard"]
    kind = "import" if isinstance(statement.node, IMPORTS) else "name"
    return keys + [f"{kind} {name}" for name in sorted(statement.binds)]


def _runs_example(statement: Statement) -> bool:
    """Whether importing the file would print, read, assert or make a bare call here."""
    node = statement.node
    calls = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
    return calls or (is_demo(statement) and not is_main_guard(statement))


def _spaced(statement: Statement) -> Statement:
    if isinstance(statement.node, DEFINITIONS) or is_main_guard(statement):
        return replace(statement, text="\n\n" + trim(statement.text))
    return statement
