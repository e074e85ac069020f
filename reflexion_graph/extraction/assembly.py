"""Making a program from blocks of Python, or from a data set's sample.

Each block is read as a possible solution. The chosen one then gets the helpers that it needs.
"""

import ast
import re
from dataclasses import dataclass, replace
from itertools import takewhile

from reflexion_graph.extraction.blocks import DEFINITION, pieces
from reflexion_graph.extraction.choice import ELISION, Fit, Option, choose, is_quoted
from reflexion_graph.extraction.demos import find_demos, is_test, without_demos
from reflexion_graph.extraction.fences import Block, Place
from reflexion_graph.extraction.starter import Starter, read_starter
from reflexion_graph.extraction.syntax import (
    BUILTINS,
    DEFINITIONS,
    IMPORTS,
    MAX_PARSED,
    Statement,
    dedent,
    first_line,
    indent,
    is_code,
    is_inert,
    is_stub,
    names_bound,
    names_read,
    parse,
    split,
    squeeze,
    trim,
)

_ODD_MARGIN = re.compile(r"^[ \xa0]+", re.MULTILINE)
_RETURN = re.compile(r"^[ \t]*+return\b", re.MULTILINE)
_INPUT = re.compile(r"\binput\s*\(|\bstdin\b|\bopen\(0|\bfileinput\b")
_OUTPUT = re.compile(r"\bprint\b|\bstdout\b")
_NAMING = ast.Assign | ast.AnnAssign | DEFINITIONS | IMPORTS
_HAS_CODE = re.compile(r"^(?:def|class|async|import|from) ", re.MULTILINE)


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidate(Option):
    """A block of Python. For a script, it fits best if it reads input, and next if it prints."""

    text: str
    statements: list[Statement]
    """This is empty if the text does not parse."""


def program_in(blocks: list[Block], starter: Starter, script: bool) -> str:
    """The program that a reply's blocks give as the answer, or "" if none of them is code."""
    read = (_read_block(block, starter, script) for block in blocks)
    candidates = [candidate for candidate in read if candidate]
    if not candidates:
        return ""
    chosen = choose(candidates)
    code = _assembled(chosen, candidates, starter, script) if chosen.statements else chosen.text
    return code + "\n"


def _read_block(block: Block, starter: Starter, script: bool) -> Candidate | None:
    """What a block offers, or `None` if it is not code after all."""
    text = block.text
    tree = parse(dedent(text))
    if not tree and len(text) <= MAX_PARSED:
        text = _without_prose(text)
        tree = parse(dedent(text))
    if not first_line(text) or (tree and not is_code(tree)):
        return None
    flat = dedent(text)
    read = Candidate(block, Fit.SNIPPET, is_quoted(block), text=flat, statements=split(flat, tree))
    if script:
        fit = Fit.RELATED if _OUTPUT.search(flat) else Fit.SNIPPET
        read = replace(read, fit=Fit.SOLUTION if _INPUT.search(flat) else fit)
    elif program := _completed(text, read.statements, starter):
        read = replace(read, text=program, statements=split(program, parse(program)))
        read = replace(_with_fit(read, starter), fit=Fit.BODY)
    else:
        read = _with_fit(read, starter)
    partial = block.open_ended or bool(ELISION.search(read.text))
    return replace(read, partial=partial, parses=bool(read.statements))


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
        is_body = any(statement.returns for statement in statements)
    else:
        returns = bool(_RETURN.search(text)) and not DEFINITION.match(first_line(text))
        is_body = returns or text[0].isspace()
    return stub.around(text) if is_body else None


def _with_fit(candidate: Candidate, starter: Starter) -> Candidate:
    """The candidate with its fit to a task that asks for a function or a class."""
    entry = starter.entry
    if not candidate.statements:
        names = re.findall(r"\b(?:def|class) (\w+)", candidate.text)
        fit = Fit.SOLUTION if entry is None or entry in names else Fit.RELATED
        return replace(candidate, fit=fit if names else Fit.SNIPPET)
    written = [s for s in candidate.statements if not (is_stub(s.node) or is_test(s, entry))]
    definitions = [s for s in written if isinstance(s.node, DEFINITIONS)]
    wanted = {entry, "Solution"}  # the sandbox also finds the entry point as a method of this class
    answers = [s for s in written if wanted & s.binds and not isinstance(s.node, IMPORTS)]
    if answers := answers[-1:] if entry else definitions:
        echo = all(squeeze(s.text) in starter.texts for s in answers)
        return replace(candidate, fit=Fit.SOLUTION, quoted=candidate.quoted or echo)
    return replace(candidate, fit=Fit.RELATED) if definitions else candidate


def _assembled(chosen: Candidate, every: list[Candidate], starter: Starter, script: bool) -> str:
    """The chosen block without the model's demos, plus the imports and helpers that it lacks."""
    entry = starter.entry
    position = every.index(chosen)
    earlier = [c for c in every[:position] if not c.quoted]
    later = [c for c in every[position + 1 :] if _may_add_to(c, chosen)]
    own = chosen.statements
    if not script:
        mended = (file for file in reversed(starter.files) if file.is_mended_by(own, entry))
        if file := next(mended, None):
            others = [c for c in every if c is not chosen and _may_add_to(c, chosen)]
            own = file.completed(own, [s for other in others for s in other.statements])
            own = file.without_examples(own, find_demos(own, entry, starter.keep))
        else:
            own = _importable(own, starter) or own

    before = [without_demos(c.statements, entry, starter.keep) for c in earlier]
    after = [without_demos(c.statements, entry, starter.keep) for c in later]
    wanted = _suppliers_of(own, starter, [*before, *after], starter.helpers | starter.keep)
    above = [s for source in [starter.statements, *before] for s in source if s in wanted]
    below = [s for source in after for s in source if s in wanted]

    return _layout(own, above, below)


def _importable(own: list[Statement], starter: Starter) -> list[Statement]:
    """Drop the program's demos, or put them under a main guard if the user may want them."""
    entry = starter.entry
    if not starter.keep and not any(entry in statement.binds for statement in own):
        return own  # nothing is going to import it
    demos = find_demos(own, entry, starter.keep)
    kept = [statement for statement in own if statement not in demos]
    outside = names_read(demos) - names_bound(demos) - (BUILTINS - {"input", "open"}) - {entry}
    if starter.stub or not demos or not (starter.wants_output or outside):
        return kept
    moved = _text([statement for statement in own if statement in demos])
    text = '\n\nif __name__ == "__main__":\n' + indent(moved, "    ")
    return kept + split(text, tree) if (tree := parse(text)) else own


def _may_add_to(other: Candidate, chosen: Candidate) -> bool:
    thought = other.block.place is Place.THOUGHT and chosen.block.place is not Place.THOUGHT
    return not (other.quoted or other.partial or thought)


def _suppliers_of(
    own: list[Statement], starter: Starter, others: list[list[Statement]], names: set[str]
) -> set[Statement]:
    """The statements that define `names` and the names that `own` lacks. The last source wins."""
    entry = starter.entry
    suppliers = _by_name(starter.statements, entry)
    for source in others:
        for name, statements in _by_name(source, entry).items():
            # Another block's `def pow` or `list = [1]` is an example, and hides no built-in.
            if name not in BUILTINS or isinstance(statements[0].node, IMPORTS):
                suppliers[name] = statements
    stars = [s for source in [starter.statements, *others] for s in source if "*" in s.binds]

    seen = names_bound(own) | {entry or ""}
    stack = [*names, *names_read(own)]
    wanted: set[Statement] = set()
    while stack:
        name = stack.pop()
        if name not in seen:
            seen.add(name)
            if name not in suppliers and name not in BUILTINS and "*" not in seen:
                seen.add("*")
                wanted.update(stars)
            for statement in set(suppliers.get(name, ())) - wanted:
                wanted.add(statement)
                stack += statement.reads
    return wanted


def _by_name(source: list[Statement], entry: str | None) -> dict[str, list[Statement]]:
    """For each name, the statements that define it or change its value."""
    offers: dict[str, list[Statement]] = {}
    for statement in source:
        if entry in statement.binds or is_stub(statement.node):
            continue
        # A statement that does more than bind a name may change a value, as by filling a table.
        only_binds = isinstance(statement.node, _NAMING) and statement.binds
        read = () if only_binds else offers.keys() & statement.reads
        changed = {name for name in read if not isinstance(offers[name][0].node, IMPORTS)}
        for name in statement.binds | changed:
            offers.setdefault(name, []).append(statement)
    return offers


def _layout(own: list[Statement], above: list[Statement], below: list[Statement]) -> str:
    """Put added imports after the program's own, and added definitions around its code."""
    if not above and not below:
        return _text(own)
    head = list(takewhile(lambda s: isinstance(s.node, IMPORTS) or is_inert(s.node), own))
    imports = dict.fromkeys(trim(s.text) for s in above + below if isinstance(s.node, IMPORTS))
    parts = [
        "\n".join(filter(None, [_text(head), *imports])),
        *(trim(s.text) for s in above if not isinstance(s.node, IMPORTS)),
        _text(own[len(head) :]),
        *(trim(s.text) for s in below if not isinstance(s.node, IMPORTS)),
    ]
    return "\n\n\n".join(filter(None, parts))


def _text(statements: list[Statement]) -> str:
    return trim("\n".join(statement.text for statement in statements))


def join_to_prompt(
    code: str, *, prompt: str, entry_point: str | None = None, continues: bool = False
) -> str:
    """`code` with the prompt's imports and helpers. Nothing in it is dropped or repaired.

    Code that `continues` the prompt, or is an indented body, goes on where the prompt ends.
    """
    code = code.replace("\r\n", "\n").replace("\r", "\n")
    if not code.strip():
        return ""
    if len(prompt) + len(code) >= MAX_PARSED:
        return f"{prompt}\n{code}" if parse(prompt) else code
    if not continues and first_line(code).lstrip().startswith(f"def {entry_point}("):
        code = dedent(code)
    is_body = first_line(code)[:1].isspace()
    raises = "raise NotImplementedError" in prompt.rstrip().rpartition("\n")[2]
    if (continues or is_body) and _HAS_CODE.search(prompt) and not raises:
        for program in (prompt + code, f"{prompt}\n{code}"):
            if parse(program) and not _futures(parse(code)):
                return program
    starter = read_starter(prompt, entry_point)
    if is_body and starter.stub:
        code = starter.stub.around(code)
    if not (tree := parse(code)):
        return code
    own = split(code, tree)
    names = names_bound(starter.statements) if parse(prompt) else starter.helpers
    wanted = _suppliers_of(own, starter, [], names)
    parts = [statement.text for statement in own]
    start = _futures(tree)
    parts[start:start] = [trim(s.text) for s in starter.statements if s in wanted]
    return "\n".join(parts)


def _futures(tree: ast.Module | None) -> int:
    """The number of statements up to the last `from __future__`. They must stay first."""
    nodes = enumerate(tree.body if tree else [], 1)
    return max((n for n, node in nodes if getattr(node, "module", "") == "__future__"), default=0)
