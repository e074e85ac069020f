"""Reading each block of Python as a possible solution."""

import ast
import re
from dataclasses import dataclass, replace

from reflexion_graph.extraction.blocks import DEFINITION, pieces
from reflexion_graph.extraction.choice import ELISION, Fit, Option, is_quoted
from reflexion_graph.extraction.demos import is_test
from reflexion_graph.extraction.fences import Block
from reflexion_graph.extraction.starter import Starter
from reflexion_graph.extraction.syntax import (
    DEFINITIONS,
    IMPORTS,
    MAX_PARSED,
    Function,
    Statement,
    dedent,
    first_line,
    indent,
    is_code,
    is_stub,
    names_bound,
    names_read,
    parse,
    split,
    squeeze,
    trim,
)

_MAX_BLOCKS = 500
_ODD_MARGIN = re.compile(r"^[ \xa0]+", re.MULTILINE)
_RETURN = re.compile(r"^[ \t]*+return\b", re.MULTILINE)
_INPUT = re.compile(r"\binput\s*\(|\bstdin\b|\bopen\(0|\bfileinput\b")
_OUTPUT = re.compile(r"\bprint\b|\bstdout\b")


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidate(Option):
    """A block of Python. For a script, it fits best if it reads input, and next if it prints."""

    text: str
    statements: list[Statement]
    """This is empty if the text does not parse."""


def shortlist(blocks: list[Block]) -> list[Block]:
    """The blocks to read, in order. Past the limits, the likeliest answers are kept."""

    def likelihood(at: int) -> tuple[int, ...]:
        return blocks[at].place, "def " in blocks[at].text, blocks[at].fenced, at

    kept, room = [], MAX_PARSED
    for at in sorted(range(len(blocks)), key=likelihood, reverse=True)[:_MAX_BLOCKS]:
        size = len(blocks[at].text)
        if size > MAX_PARSED:  # it will not be parsed
            kept.append(at)
        elif size <= room:
            kept.append(at)
            room -= size
    return [blocks[at] for at in sorted(kept)]


def read_block(block: Block, starter: Starter, script: bool) -> Candidate | None:
    """What a block offers, or `None` if it is not code after all."""
    text = block.text
    tree = parse(dedent(text))
    if not tree and len(text) <= MAX_PARSED:
        text = _without_prose(text)
        tree = parse(dedent(text))
    if not first_line(text) or (tree and not is_code(tree)):
        return None
    flat = dedent(text)
    statements = split(flat, tree) if tree else []
    read = Candidate(block, Fit.SNIPPET, is_quoted(block), text=flat, statements=statements)
    if script:
        fit = Fit.RELATED if _OUTPUT.search(flat) else Fit.SNIPPET
        read = replace(read, fit=Fit.SOLUTION if _INPUT.search(flat) else fit)
    elif program := _completed(text, read.statements, starter):
        read = replace(_with_fit(_rewritten(read, program), starter), fit=Fit.BODY)
    else:
        read = _with_fit(read, starter)
    cut_off = block.open_ended and (not read.statements or _stops_short(read.statements[-1].node))
    partial = cut_off or bool(ELISION.search(read.text))
    return replace(read, partial=partial, parses=bool(read.statements))


def _rewritten(candidate: Candidate, text: str) -> Candidate:
    tree = parse(text)
    return replace(candidate, text=text, statements=split(text, tree) if tree else [])


def _without_prose(text: str) -> str:
    """Remove prose and shell lines. Broken code stays, so that its error can be reported."""
    text = _ODD_MARGIN.sub(lambda found: " " * len(found[0]), text)
    return trim("\n".join(part.text for part in pieces(text) if part.kind != "prose"))


def _completed(text: str, statements: list[Statement], starter: Starter) -> str | None:
    """If a block is only a body or a method, put the prompt's function or class around it."""
    stub = starter.stub
    if stub is None:
        return None
    name = stub.function.name
    own = re.search(rf"^(?:async )?def {name}\((self\b)?", dedent(text), re.MULTILINE)
    if own and own[1] and stub.owner:
        return f"class {stub.owner}:\n{indent(dedent(text), '    ')}"
    if own or re.search(rf"^class {stub.owner or 'Solution'}\b", text, re.MULTILINE):
        return None
    if statements:
        read = names_read(s for s in statements if not isinstance(s.node, DEFINITIONS))
        arguments = (read - names_bound(statements)).intersection(stub.parameters)
        uses_arguments = text[0].isspace() and name not in read and arguments
        if not (uses_arguments or any(s.returns for s in statements)):
            return None
    elif not _RETURN.search(text) and not text[0].isspace():
        return None
    imports = re.match(r"(?:(?:import|from) .*\n+)*(?=[ \t])", text)
    head = imports[0] if imports else ""
    if not statements and DEFINITION.match(first_line(text[len(head) :])) and not text[0].isspace():
        return None
    return head + stub.around(text[len(head) :])


def _with_fit(candidate: Candidate, starter: Starter) -> Candidate:
    """The candidate with its fit to a task that asks for a function or a class."""
    entry = starter.entry
    if not candidate.statements:
        names = re.findall(r"\b(?:def|class) (\w+)", candidate.text)
        fit = Fit.SOLUTION if entry is None or entry in names else Fit.RELATED
        return replace(candidate, fit=fit if names else Fit.SNIPPET)
    written = [s for s in candidate.statements if not (_is_unwritten(s.node) or is_test(s, entry))]
    definitions = [s for s in written if isinstance(s.node, DEFINITIONS)]
    answers = [s for s in written if entry in s.binds and not isinstance(s.node, IMPORTS)]
    if answers := answers[-1:] if entry else definitions:
        echo = all(squeeze(s.text) in starter.texts for s in answers)
        return replace(candidate, fit=Fit.SOLUTION, quoted=candidate.quoted or echo)
    if not entry or not definitions:
        return candidate
    alias, fit = _renamed_entry(definitions, entry, starter)
    if alias:
        candidate = _rewritten(candidate, f"{candidate.text}\n\n\n{entry} = {alias}")
    return replace(candidate, fit=fit, likeness=(bool(alias),) if fit is Fit.RELATED else ())


def _renamed_entry(definitions: list[Statement], entry: str, starter: Starter) -> tuple[str, Fit]:
    """What the model wrote in place of the entry point, or "", and how well that fits the task.

    It is a method of that name, a function that differs only in case or underscores, or else the
    last new function that takes arguments and that no other function calls.
    """
    for statement in definitions:
        if isinstance(node := statement.node, ast.ClassDef) and _has_method(node, entry):
            return f"{node.name}().{entry}", Fit.SOLUTION
    helpers = {name for s in definitions for name in s.reads - s.binds} | starter.names
    nodes = (s.node for s in reversed(definitions) if not s.binds & helpers)
    functions = [node for node in nodes if isinstance(node, Function)]
    for function in functions:
        if function.name.replace("_", "").lower() == entry.replace("_", "").lower():
            return function.name, Fit.SOLUTION
    if not (starter.stub or starter.keep & {entry, "candidate"}):
        return "", Fit.RELATED  # the entry point may itself be a wrong guess
    return next((f.name for f in functions if f.args.args), ""), Fit.RELATED


def _has_method(owner: ast.ClassDef, method: str) -> bool:
    """Whether the class has this method, and can be built without arguments."""
    methods = {node.name: node for node in owner.body if isinstance(node, Function)}
    maker = methods.get("__init__")
    plain = maker is None or len(maker.args.args) - len(maker.args.defaults) <= 1
    return plain and method in methods and not is_stub(methods[method])


def _is_unwritten(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        methods = [member for member in node.body if isinstance(member, Function)]
        return bool(methods) and all(map(is_stub, methods))
    return is_stub(node)


def _stops_short(node: ast.stmt) -> bool:
    """Whether it is a definition whose last line neither returns nor raises."""
    last = node
    while body := getattr(last, "orelse", None) or getattr(last, "body", None):
        last = body[-1]
    return isinstance(node, DEFINITIONS) and not isinstance(last, ast.Return | ast.Raise)
