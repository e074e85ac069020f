"""The code that a task's prompt gives: imports, helpers and the signature to complete."""

import ast
import re
from dataclasses import dataclass, field
from functools import cached_property

from reflexion_graph.extraction.blocks import find_blocks
from reflexion_graph.extraction.demos import without_demos
from reflexion_graph.extraction.mending import PromptFile
from reflexion_graph.extraction.statements import DEFINITIONS, IMPORTS, Statement, split
from reflexion_graph.extraction.syntax import (
    Function,
    dedent,
    first_line,
    indent,
    is_docstring,
    is_stub,
    margin,
    parse,
    squeeze,
    trim,
)

_SIGNATURE = r"(?:\([^()\r\n]{0,400}\))(?: -> [\w.]+(?:\[[\w\[\], .|]*\])?(?<!\.))?"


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
        else:  # no margin at all, or none on the first line only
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
    """Each block of the prompt, with nothing dropped."""

    def has(self, code: str) -> bool:
        """Whether a block of the prompt that defines something holds this code."""
        return any(file.has(code) for file in self.files if "def " in file.text)

    @cached_property
    def names(self) -> set[str]:
        return {name for statement in self.statements for name in statement.binds}

    @property
    def helpers(self) -> set[str]:
        """What starter code defines. Checks may call these even where the solution does not."""
        definitions = (s for s in self.statements if isinstance(s.node, DEFINITIONS))
        return {name for s in definitions for name in s.binds} if self.stub else set()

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
    if not names:
        stub = stubs[-1] if stubs else _stub_in_prose(prompt, r"def (\w+)")
        entry = (stub.owner or stub.function.name) if stub else None
        return Starter(entry, stub, statements, files)
    named = [stub for stub in stubs if names[-1] in (stub.function.name, stub.owner)]
    stub = named[-1] if named else _stub_in_prose(prompt, rf"\b({names[-1]})")
    return Starter(names[0], stub, statements, files)


def _is_given(statement: Statement) -> bool:
    """Amid prose, `n = 3` is an example and not a constant to use."""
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


def _stub_in_prose(prompt: str, name: str) -> Stub | None:
    """A signature in a sentence, such as "Write `add(a, b)`"."""
    for found in re.finditer(f"{name}({_SIGNATURE})", prompt):
        text = f"def {found[1]}{found[2]}:\n    pass"
        if tree := parse(text):
            return _stubs(text, tree)[0]
    return None
