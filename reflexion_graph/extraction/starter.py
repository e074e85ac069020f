"""Reading the code in a task's prompt: a file to mend, or a signature and its helpers."""

import ast
import re
from dataclasses import dataclass, field, replace
from functools import cached_property

from reflexion_graph.extraction.blocks import DEFINITION, find_blocks, pieces
from reflexion_graph.extraction.demos import (
    find_demos,
    is_demo,
    is_main_guard,
    is_test,
    without_demos,
)
from reflexion_graph.extraction.syntax import (
    DEFINITIONS,
    IMPORTS,
    Function,
    Statement,
    dedent,
    first_line,
    indent,
    is_docstring,
    is_stub,
    margin,
    names_bound,
    parse,
    split,
    squeeze,
    trim,
)

DEFINED_NAME = re.compile(r"^(?:async )?(?:def|class) (\w+)", re.MULTILINE)
_OUTPUT = re.compile(
    r"\b(?:script|program|print|display|show|plot|report|demo|usage|command|cli\b|\w+\.py\b)", re.I
)


@dataclass(frozen=True)
class PromptFile:
    """A block of code in the prompt, which the reply may be mending."""

    text: str
    statements: list[Statement]
    """This is empty if the file has a syntax error."""
    is_whole_prompt: bool

    def has(self, code: str) -> bool:
        """Whether the file holds this code, apart from white space."""
        return squeeze(code) in self._squeezed

    def is_mended_by(self, reply: list[Statement], entry: str | None) -> bool:
        """Whether the reply is a version of this file. A bare signature is no file to mend."""
        if self._is_starter_code(entry):
            return False
        defined = names_bound(s for s in reply if isinstance(s.node, DEFINITIONS))
        if self.is_whole_prompt or defined & set(DEFINED_NAME.findall(self.text)):
            return True
        return not defined and any(self._position(s) is not None for s in reply)

    def kept(
        self,
        reply: list[Statement],
        others: list[Statement],
        entry: str | None,
        keep: frozenset[str],
    ) -> list[Statement]:
        """The reply without an example that the model put after the file's end.

        `others` are the statements of the reply's other blocks. Any part of the file that is
        among them, and that `reply` lacks, is put back in its place.
        """
        whole = self._with_missing_parts(reply, others)
        positions = [self._position(statement) for statement in whole]
        end = max((n for n, at in enumerate(positions, 1) if at is not None), default=0)
        added = whole[end:]
        if not any(map(_runs_example, added)) or self._has_edited_action(positions):
            return whole
        needed = set(whole) - find_demos(whole, entry, keep)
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

    def _is_starter_code(self, entry: str | None) -> bool:
        """Whether it has an unwritten function, and otherwise only imports and helpers."""
        nodes = [s.node for s in self.statements]
        members = [m for node in nodes if isinstance(node, ast.ClassDef) for m in node.body]
        return any(map(is_stub, nodes + members)) and all(
            isinstance(s.node, DEFINITIONS | IMPORTS) and not is_test(s, entry)
            for s in self.statements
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
    """The keys that identify a statement across versions of a file. The most exact is first."""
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


@dataclass(frozen=True)
class Stub:
    """The function to write, with the text that surrounds its body."""

    function: Function
    owner: str | None
    """Its class, if it is a method."""
    head: str
    preamble: list[str]
    """The docstring and imports that open its body, each without its margin."""
    tail: str

    @property
    def parameters(self) -> list[str]:
        nodes = ast.iter_child_nodes(self.function.args)
        return [node.arg for node in nodes if isinstance(node, ast.arg)]

    def around(self, body: str) -> str:
        """The function with this body, however that is indented."""
        outer = " " * self.function.col_offset
        start = margin(first_line(body))
        if len(start) > len(outer):
            bodies = [body]
        else:  # either no line is indented, or the first line has lost its indentation
            bodies = [indent(body, outer + "    "), outer + "    " + body.lstrip()]
        programs = [self._join(body) for body in bodies]
        return next((program for program in programs if parse(program)), programs[0])

    def _join(self, body: str) -> str:
        prefix = margin(first_line(body))
        repeated = body.lstrip().startswith(('"""', "'''"))
        kept = [prefix + text for text in self.preamble if not (repeated and text[0] in "\"'")]
        return "\n".join(filter(None, [self.head, *kept, body, self.tail]))


@dataclass(frozen=True)
class Starter:
    entry: str | None
    """The top-level name that the checks need."""
    stub: Stub | None = None
    statements: list[Statement] = field(default_factory=list)
    files: list[PromptFile] = field(default_factory=list)
    """Each block of code in the prompt, with its demos."""
    wants_output: bool = False
    """Whether the prompt speaks of a script or of printing, so that a `print` may be the point."""
    keep: frozenset[str] = frozenset()
    """The names that the checks use."""

    @cached_property
    def names(self) -> set[str]:
        return names_bound(self.statements)

    @property
    def helpers(self) -> set[str]:
        """The names that starter code defines. Checks may call them if the solution does not."""
        definitions = (s for s in self.statements if isinstance(s.node, DEFINITIONS))
        return names_bound(definitions) if self.stub else set()

    @cached_property
    def texts(self) -> set[str]:
        return {squeeze(statement.text) for statement in self.statements}


def read_starter(prompt: str, entry_point: str | None) -> Starter:
    """The starter code in a prompt that is code, prose, or prose with code in it."""
    names = re.findall(r"\w+", entry_point or "")  # `f`, or `Solution().f`
    if not re.fullmatch(r"[^\W\d]\w*(?:(?:\(\))?\.\w+)?", entry_point or ""):
        names = []
    statements: list[Statement] = []
    stubs: list[Stub] = []
    files: list[PromptFile] = []
    blocks = find_blocks(prompt)
    is_file = len(blocks) == 1 and squeeze(blocks[0].text) == squeeze(prompt.lstrip("\ufeff"))
    for block in blocks:
        text = dedent(block.text)
        every: list[Statement] = []
        # A signature may have no body at all.
        for source in (text, f"{text}\n{margin(text.rpartition(chr(10))[2])}    pass"):
            if tree := parse(source):
                every = split(source, tree)
                found = without_demos(every, names[0] if names else None)
                statements += [s for s in found if block.fenced or _is_given(s)]
                stubs += _stubs(source, tree)
                break
        files.append(PromptFile(text, every, is_whole_prompt=is_file and bool(every)))
    wants_output = not stubs and bool(_OUTPUT.search(prompt))
    if not names:
        stub = stubs[-1] if stubs else None
        entry = (stub.owner or stub.function.name) if stub else None
        return Starter(entry, stub, statements, files, wants_output)
    named = [stub for stub in stubs if names[-1] in (stub.function.name, stub.owner)]
    stub = named[-1] if named else None
    return Starter(names[0], stub, statements, files, wants_output)


def _is_given(statement: Statement) -> bool:
    """Whether a statement outside a fence is meant to be used. `n = 3` there is an example."""
    return not isinstance(statement.node, ast.Assign | ast.AnnAssign)


def _stubs(text: str, tree: ast.Module) -> list[Stub]:
    lines = text.split("\n")
    stubs = []
    for top in tree.body:
        owner = top.name if isinstance(top, ast.ClassDef) else None
        members = top.body if isinstance(top, ast.ClassDef) else [top]
        unwritten = [node for node in members if isinstance(node, Function) and is_stub(node)]
        for node in unwritten[-1:]:
            decorators = getattr(top, "decorator_list", [])
            start = min(part.lineno for part in [top, *decorators]) - 1
            first = node.body[0]
            opening = lines[first.lineno - 1].encode()[: first.col_offset].decode()
            head = trim("\n".join([*lines[start : first.lineno - 1], opening]))
            preamble = [
                "\n".join(lines[part.lineno - 1 : part.end_lineno]).removeprefix(opening)
                for part in node.body
                if isinstance(part, IMPORTS) or is_docstring(part)
            ]
            tail = "\n".join(lines[node.end_lineno : top.end_lineno])
            stubs.append(Stub(node, owner, head, preamble, tail))
    return stubs
