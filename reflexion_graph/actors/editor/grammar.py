"""The grammar of a reply, for servers that can enforce one.

It cannot create, delete or rename a file. A model that wants to go on in prose takes whichever
branch is open, so it would delete files that it never meant to.
"""

import json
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
    whole, one = form == "edit_whole", form == "edit_line"
    root = rf'root ::= sentence ("\n" edit){{1,{len(shown) if whole else 1 if one else 3}}}'
    root += " | give-up" if retry else ""
    rules, edits = [root, _RULES.strip()], []
    for file, (path, text) in enumerate(shown.items()):
        lines, every = [*text.split("\n"), GAP], read(path).split("\n")
        numbers = [] if whole else [n for n, line in enumerate(lines) if line != GAP]
        for n in numbers:
            more = "" if one or lines[n + 1] == GAP else f" f{file}-{n + 1}?"
            rules.append(f"f{file}-{n} ::= {_literal(lines[n])}{more}")
        starts = " | ".join(f"f{file}-{n}" for n in numbers if every.count(lines[n]) == 1)
        new = "line{1,3}" if one else "line*"
        pair = rf'"<<<<<<< SEARCH\n" ({starts}) "=======\n" {new} ">>>>>>> REPLACE\n"'
        edits.append(rf'{_literal(path)} fence {pair if starts else "text+"} "```\n"')
    grammar = "\n".join([*rules, f"edit ::= {' | '.join(edits)}\n"])
    ours = {"structured_outputs": {"grammar": grammar}, "grammar": grammar}
    return {"extra_body": {**(model.extra_body or {}), **ours}}


def _literal(line: str) -> str:
    return json.dumps(f"{line}\n", ensure_ascii=False).replace("\\f", "\\u000c")
