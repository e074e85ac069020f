"""Reading the code in a task's prompt: a file to mend, or a signature and its helpers."""

import ast
import heapq
import re
from dataclasses import dataclass, field, replace
from functools import cached_property

from reflexion_graph.extraction.blocks import find_blocks
from reflexion_graph.extraction.demos import is_main_guard, is_test, without_demos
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

    def is_mended_by(self, reply: list[Statement], entry: str | None) -> bool:
        """Whether the reply is a version of this file. A bare signature is no file to mend."""
        if self._is_starter_code(entry):
            return False
        defined = names_bound(s for s in reply if isinstance(s.node, DEFINITIONS))
        if self.is_whole_prompt or defined & set(DEFINED_NAME.findall(self.text)):
            return True
        return not defined and not {*map(_key, reply)}.isdisjoint(map(_key, self.statements))

    def completed(self, reply: list[Statement], others: list[Statement]) -> list[Statement]:
        """The reply, with the parts of this file that are only in its other blocks put back."""
        places = {_key(statement): at for at, statement in enumerate(self.statements)}
        lacking = places.keys() - map(_key, reply)
        offered = {_key(s): s for s in others if _key(s) in lacking}
        missing = [offered[key] for key in places if key in offered]
        merged = heapq.merge(reply, missing, key=lambda s: places.get(_key(s), -1))
        return [_spaced(statement) for statement in merged] if missing else reply

    def without_examples(self, reply: list[Statement], demos: set[Statement]) -> list[Statement]:
        """The reply without the demos at its end, unless they could be the user's own code."""
        actions = (s for s in self.statements if not isinstance(s.node, DEFINITIONS | IMPORTS))
        own = {squeeze(s.text) for s in actions}
        is_edited = not own <= {squeeze(s.text) for s in reply}
        # The parser attaches a closing comment to the example after it.
        if is_edited or not self.statements or self.text.rpartition("\n")[2].startswith("#"):
            return reply
        kept = (n for n, s in enumerate(reply, 1) if s not in demos or squeeze(s.text) in own)
        return reply[: max(kept, default=None)]

    def _is_starter_code(self, entry: str | None) -> bool:
        """Whether it has an unwritten function, and otherwise only imports and helpers."""
        nodes = [s.node for s in self.statements]
        members = [m for node in nodes if isinstance(node, ast.ClassDef) for m in node.body]
        return any(map(is_stub, nodes + members)) and all(
            isinstance(s.node, DEFINITIONS | IMPORTS) and not is_test(s, entry)
            for s in self.statements
        )


def _key(statement: Statement) -> object:
    """What identifies a statement across versions of a file."""
    return "main guard" if is_main_guard(statement) else statement.binds or squeeze(statement.text)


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
    named = re.fullmatch(r"([^\W\d]\w*)(?:(?:\(\))?\.(\w+))?", entry_point or "")
    entry, member = named.groups() if named else (None, None)  # `f`, or `Solution().f`
    statements: list[Statement] = []
    stubs: list[Stub] = []
    files: list[PromptFile] = []
    blocks = find_blocks(prompt)
    is_file = len(blocks) == 1 and squeeze(blocks[0].text) == squeeze(prompt.lstrip("\ufeff"))
    for block in blocks:
        text = dedent(block.text)
        source, tree = text, parse(text)
        if not tree:  # a signature may have no body at all
            source = f"{text}\n{margin(text.rpartition(chr(10))[2])}    pass"
            tree = parse(source)
        every = split(source, tree)
        found = without_demos(every, entry)
        if not block.fenced:  # amid prose, `n = 3` is an example
            found = [s for s in found if not isinstance(s.node, ast.Assign | ast.AnnAssign)]
        statements += found
        stubs += _stubs(source, tree) if tree else []
        files.append(PromptFile(text, every, is_whole_prompt=is_file and bool(every)))
    if entry:
        stubs = [stub for stub in stubs if (member or entry) in (stub.function.name, stub.owner)]
    stub = stubs[-1] if stubs else None
    entry = entry or ((stub.owner or stub.function.name) if stub else None)
    return Starter(entry, stub, statements, files, bool(_OUTPUT.search(prompt)))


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
