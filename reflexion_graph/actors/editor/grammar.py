"""The grammar of a reply, for servers that can enforce one."""

import json
from typing import Any

from reflexion_graph.actors.editor.context import GAP, Reader

_RULES = r"""
sentence ::= [A-Z] [^\n]{40,400} "\n"
line ::= ([^\n`<=>] [^\n]* | "`" [^\n`] [^\n]* | [<>] [^\n<>] [^\n]*)? "\n"
name ::= [^\n `]{1,100} "." [a-z]{1,6}
give-up ::= "GIVE UP: " [^\n]{1,300}
fence ::= "```" [a-z]{0,12} "\n"
other ::= "New file: " name "\n" fence line+ "```\n" | ("DELETE " | "RENAME " name " -> ") name "\n"
"""


def enforced(model: Any, shown: dict[str, str], read: Reader, retry: bool) -> dict[str, Any]:
    """Options for llama.cpp or vLLM. A SEARCH can only be shown lines, from one that is unique."""
    served = getattr(model, "provider", None) in ("local", "vllm")
    if not (served and shown) or any("\n```" in t for t in shown.values()):
        return {}
    root = r'root ::= sentence ("\n" edit){1,3}'
    root += r' ("\n" other)? | sentence "\n" other | give-up' if retry else ""
    rules, edits = [root, _RULES.strip()], []
    for file, (path, text) in enumerate(shown.items()):
        lines, every = [*text.split("\n"), GAP], read(path).split("\n")
        numbers = [n for n, line in enumerate(lines) if line != GAP]
        for n in numbers:
            more = "" if lines[n + 1] == GAP else f" f{file}-{n + 1}?"
            rules.append(f"f{file}-{n} ::= {_literal(lines[n])}{more}")
        starts = " | ".join(f"f{file}-{n}" for n in numbers if every.count(lines[n]) == 1)
        pair = rf'"<<<<<<< SEARCH\n" ({starts}) "=======\n" line* ">>>>>>> REPLACE\n"'
        edits.append(rf'{_literal(path)} fence {pair if starts else "line+"} "```\n"')
    grammar = "\n".join([*rules, f"edit ::= {' | '.join(edits)}\n"])
    ours = {"structured_outputs": {"grammar": grammar}, "grammar": grammar}
    return {"extra_body": {**(model.extra_body or {}), **ours}}


def _literal(line: str) -> str:
    return json.dumps(f"{line}\n", ensure_ascii=False).replace("\\f", "\\u000c")
