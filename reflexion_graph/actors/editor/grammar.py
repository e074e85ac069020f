"""The grammar of a reply, for servers that can enforce one.

It cannot create, delete or rename a file. A model that wants to go on in prose takes whichever
branch is open, so it would delete files that it never meant to.
"""

import json
import re
from collections import Counter
from typing import Any, Literal

from reflexion_graph.actors.editor.context import GAP, Reader

Form = Literal["edit_whole", "edit_blocks", "edit_line"]
"""What a reply is asked for, by the name of the prompt that asks."""

_RULES = r"""
sentence ::= [A-Z] [^\n]{40,400} "\n"
line ::= ([^\n`<=>] [^\n]* | "`" [^\n`] [^\n]* | [<>] [^\n<>] [^\n]*)? "\n"
text ::= (("`" | "``")? [^\n`] [^\n]* | "`" | "``")? "\n"
give-up ::= "GIVE UP: " [^\n]{1,300}
fence ::= "```" [a-z]{0,12} "\n"
"""


def enforced(
    model: Any, shown: dict[str, str], read: Reader, form: Form, retry: bool
) -> dict[str, Any]:
    """Options for llama.cpp or vLLM. A SEARCH can only be shown lines, from one that is unique."""
    served = getattr(model, "provider", None) in ("local", "vllm")
    if not (served and shown) or any("\n```" in f"\n{t}" for t in shown.values()):
        return {}
    root, *rules = _one_line(shown, read) if form == "edit_line" else _blocks(shown, read, form)
    if not rules:
        return {}
    root += " | give-up" if retry else ""
    grammar = "\n".join([f"root ::= {root}", _RULES.strip(), *rules, ""])
    ours = {"structured_outputs": {"grammar": grammar}, "grammar": grammar}
    return {"extra_body": {**(model.extra_body or {}), **ours}}


def _blocks(shown: dict[str, str], read: Reader, form: Form) -> list[str]:
    whole = form == "edit_whole"
    rules, edits = [rf'sentence ("\n" edit){{1,{len(shown) if whole else 3}}}'], []
    for file, (path, text) in enumerate(shown.items()):
        lines, every = [*text.split("\n"), GAP], Counter(read(path).split("\n"))
        numbers = [] if whole else [n for n, line in enumerate(lines) if line != GAP]
        for n in numbers:
            more = "" if lines[n + 1] == GAP else f" f{file}-{n + 1}?"
            rules.append(f"f{file}-{n} ::= {_literal(lines[n])}{more}")
        starts = " | ".join(f"f{file}-{n}" for n in numbers if every[lines[n]] == 1)
        pair = rf'"<<<<<<< SEARCH\n" ({starts}) "=======\n" line* ">>>>>>> REPLACE\n"'
        edits.append(rf'{_literal(path)} fence {pair if starts else "text+"} "```\n"')
    return [*rules, f"edit ::= {' | '.join(edits)}"]


def _one_line(shown: dict[str, str], read: Reader) -> list[str]:
    """The model quotes a line in prose, and that settles the path and the SEARCH."""
    every = {path: Counter(read(path).split("\n")) for path in shown}
    edits = [
        _literal(f"{line.strip()}`. It should be `", end="")
        + r" [^\n`]{1,200} "
        + _literal(f"`.\n\n{path}\n```\n<<<<<<< SEARCH\n{line}\n=======")
        + r' line ">>>>>>> REPLACE\n```\n"'
        for path, text in shown.items()
        for line in text.split("\n")
        if line.strip() and line != GAP and every[path][line] == 1
    ]
    rules = [f"edit ::= {' | '.join(edits)}"] if edits else []
    return ['sentence "The wrong line is `" edit', *rules]


def _literal(text: str, end: str = "\n") -> str:
    """A string as JSON writes it, less the two escapes that a grammar lacks."""
    quoted = json.dumps(text + end, ensure_ascii=False)
    others = {r"\f": r"\u000c", r"\b": r"\u0008"}
    return re.sub(r"\\.", lambda escape: others.get(escape[0], escape[0]), quoted)
