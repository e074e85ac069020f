"""Finding out whether a command passed only because the code under test ended the process.

Each `exit(0)` that an attempt added is given an unusual code, and the command runs again. If that
code comes out of the whole command, the call was what ended it.
"""

import re
from collections import Counter

from reflexion_graph.evaluators.command.running import Outcome

_MARK = 97
_CLEAN_EXIT = re.compile(
    rb"""\b((?:_?[eE]xit|quick_exit|reallyExit|quit|halt|exitProcess|SystemExit)[ \t]*\()
        \s*(?:0|EXIT_SUCCESS|None|False)?\s*(?=\))
    | \b(exit[ \t]+)0\b
    | \b(raise\ SystemExit)(?=[ \t]*(?:$|[;\#]))""",
    re.VERBOSE | re.MULTILINE,
)


def with_exits_marked(old: bytes | None, new: bytes) -> bytes | None:
    """The file with `_MARK` in place of 0 in each exit on a new line, or `None` if it has none."""
    if not _CLEAN_EXIT.search(new) or b"\0" in new:
        return None

    def mark(found: re.Match[bytes]) -> bytes:
        return found[3] + b"(%d)" % _MARK if found[3] else (found[1] or found[2]) + b"%d" % _MARK

    lines = new.split(b"\n")
    added = Counter(lines) - Counter((old or b"").split(b"\n"))
    # A copy of an old line is new too, and cannot be told from the original.
    marked = [_CLEAN_EXIT.sub(mark, line) if line in added else line for line in lines]
    return b"\n".join(marked) if marked != lines else None


def ended_by_mark(outcome: Outcome) -> bool:
    """Whether `_MARK` ended the run. make, node and go print it, and exit with their own code."""
    printed = re.search(rf"(?:\] Error|exitCode:|exit status:?) {_MARK}\b", outcome.output)
    return outcome.code == _MARK or bool(outcome.code and printed)
