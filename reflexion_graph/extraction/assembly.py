"""Turning the chosen block, or a data set's sample, into a program with the helpers it needs."""

import ast
import re

from reflexion_graph.extraction.candidates import Candidate
from reflexion_graph.extraction.demos import find_demos, without_demos
from reflexion_graph.extraction.fences import Place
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
    is_inert,
    is_stub,
    names_bound,
    names_read,
    parse,
    split,
    trim,
)

_HAS_CODE = re.compile(r"^(?:def|class|async|import|from) ", re.MULTILINE)


def assemble(chosen: Candidate, every: list[Candidate], starter: Starter, script: bool) -> str:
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
        read = (
            {name for name in statement.reads if name in offers}
            if _changes_value(statement)
            else set()
        )
        changed = {name for name in read if not isinstance(offers[name][0].node, IMPORTS)}
        for name in statement.binds | changed:
            offers.setdefault(name, []).append(statement)
    return offers


def _changes_value(statement: Statement) -> bool:
    """Whether it changes a value, such as by filling a table, and does not just bind a name."""
    naming = ast.Assign | ast.AnnAssign | DEFINITIONS | IMPORTS
    return not (isinstance(statement.node, naming) and statement.binds)


def _layout(own: list[Statement], above: list[Statement], below: list[Statement]) -> str:
    """Put added imports after the program's own, and added definitions around its code."""
    if not above and not below:
        return _text(own)
    count = 0
    while count < len(own) and (isinstance(own[count].node, IMPORTS) or is_inert(own[count].node)):
        count += 1
    imports = dict.fromkeys(trim(s.text) for s in above + below if isinstance(s.node, IMPORTS))
    parts = [
        "\n".join(filter(None, [_text(own[:count]), *imports])),
        *(trim(s.text) for s in above if not isinstance(s.node, IMPORTS)),
        _text(own[count:]),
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
    wanted = _suppliers_of(own, starter, [], starter.names if parse(prompt) else starter.helpers)
    parts = [statement.text for statement in own]
    start = _futures(tree)
    parts[start:start] = [trim(s.text) for s in starter.statements if s in wanted]
    return "\n".join(parts)


def _futures(tree: ast.Module | None) -> int:
    """The number of statements up to the last `from __future__`. They must stay first."""
    nodes = enumerate(tree.body if tree else [], 1)
    return max((n for n, node in nodes if getattr(node, "module", "") == "__future__"), default=0)
