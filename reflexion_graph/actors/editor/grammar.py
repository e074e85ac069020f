"""The grammar of a reply, for servers that can enforce one."""

import json
from collections.abc import Mapping

from reflexion_graph.actors.editor.context import GAP

_RULES = r"""
root ::= [^\n`] [^\n]{0,400} "\n" answer
line ::= ([^\n`<=>] [^\n]* | "`" [^\n`] [^\n]* | [<>] [^\n<>] [^\n]*)? "\n"
name ::= [^\n `]+
other ::= "New file: " name "\n```\n" line+ "```\n" | ("DELETE " | "RENAME " name " -> ") name "\n"
"""


def reply_grammar(
    shown: Mapping[str, str], texts: Mapping[str, str], whole: bool, may_give_up: bool
) -> str:
    """GBNF in which a SEARCH can only be a run of shown lines that occurs once in its file."""
    rules, edits = [_RULES.strip()], ["other"]
    for file, (path, text) in enumerate(shown.items()):
        lines, starts = [*text.removesuffix("\n").split("\n"), GAP], []
        for n, line in enumerate([] if whole else lines[:-1]):
            more = "" if lines[n + 1] == GAP else f" f{file}-{n + 1}?"
            rules.append(f"f{file}-{n} ::= {_literal(line)}{more}")
            for end in range(n + 1, lines.index(GAP, n) + 1):
                run = "\n".join(lines[n:end])
                if line.strip() and f"\n{texts[path]}\n".count(f"\n{run}\n") == 1:
                    starts.append(
                        " ".join([*map(_literal, lines[n : end - 1]), f"f{file}-{end - 1}"])
                    )
                    break
        pair = rf'"<<<<<<< SEARCH\n" ({" | ".join(starts)}) "=======\n" line* ">>>>>>> REPLACE\n"'
        if whole or starts:
            edits.append(rf'{_literal(path)} "```\n" {"line+" if whole else pair} "```\n"')
    give_up = r' | "\nGIVE UP: " [^\n]+' if may_give_up else ""
    rules.append(rf'answer ::= ("\n" edit){{1,6}}{give_up}')
    return "\n".join([*rules, f"edit ::= {' | '.join(edits)}\n"])


def _literal(line: str) -> str:
    return json.dumps(f"{line}\n", ensure_ascii=False).replace("\\f", "\\u000c")
