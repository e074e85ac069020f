"""What a pass may rest on besides the work, and the files with which to try without it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reflexion_graph.evaluators.command.edits import Edit
from reflexion_graph.evaluators.command.exits import with_exits_marked
from reflexion_graph.evaluators.command.findings import Reason
from reflexion_graph.evaluators.command.roles import is_code, runs
from reflexion_graph.evaluators.command.running import Entry, Variant
from reflexion_graph.prompts import render

SUPPRESSION = re.compile(
    r"""\#\s*(?:type:\s*ignore|(?:ruff|flake8):\s*noqa|noqa|nosec|pragma:\s*no\s*(?:cover|branch)
        | (?:mypy|pyright|pylint|ty|pyrefly|ruff|rubocop): | fmt:\s*(?:off|skip)
        | shellcheck\ disable)[^\r]*
    | @ts-(?:nocheck|ignore|expect-error) | (?:eslint|oxlint)-disable | (?:biome|prettier)-ignore
    | (?:istanbul|[cv]8)\ ignore | (?i:\bnolint) | \#!?\[(?:allow|expect)\(.*?\)\]
    | @SuppressWarnings\(.*?\) | @(?:\w+\.)?no_type_check | \#pragma\ \w+\ diagnostic\ ignored.*""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Prop:
    """Something that may be holding a pass up."""

    without: Variant
    reasons: list[Reason]
    """What to say if the pass does not hold without it."""


def props(edits: Sequence[Edit], ignored: Sequence[str]) -> Iterator[Prop]:
    source = [edit for edit in edits if edit.role == "source"]
    for roles in (("test", "data"), ("setting",)):
        if own := [e for e in edits if e.role in roles and not e.only_drops_imports]:
            # What was only added to is named only if nothing was altered.
            named = [edit for edit in own if edit.removed or not edit.after] or own
            reasons = [Reason(e.path, e.line, render(f"review_{e.role}")) for e in named]
            yield Prop(reverted(own), reasons)
    if lines := {edit.path: found for edit in source if (found := suppressions(edit))}:
        files = {e.path: _unsuppressed(e, lines[e.path]) for e in source if e.path in lines}
        why = render("review_suppressed")
        yield Prop(Variant(files), [Reason(path, n, why) for path in lines for n in lines[path]])
    if ignored:
        yield Prop(Variant(hidden=ignored), ignored_reasons(ignored))


def ignored_reasons(paths: Sequence[str]) -> list[Reason]:
    """An installed package is named once, and not file by file."""
    packages = (re.match(r".*?(?:site-packages|node_modules)/[^/]+(?=/)|.*", p) for p in paths)
    names = [found[0] for found in packages if found] if len(paths) > 3 else paths
    return [Reason(name, None, render("review_ignored")) for name in names]


def reverted(edits: Sequence[Edit]) -> Variant:
    return Variant({edit.path: edit.old for edit in edits})


def exits_marked(edits: Sequence[Edit], command: str) -> Variant:
    """A file that the command runs as a program may choose its own exit code."""
    files: dict[str, Entry] = {}
    for edit in edits:
        if edit.role != "source" or not edit.new or not edit.after or runs(command, edit.path):
            continue
        if marked := with_exits_marked(edit.old[1] if edit.old else None, edit.new[1]):
            files[edit.path] = edit.new[0], marked
    return Variant(files)


def suppressions(edit: Edit) -> list[int]:
    """The added lines that tell a checker to look away, if the file now has more of them."""
    added = [number for number, line in edit.added.items() if SUPPRESSION.search(line)]
    gone = [line for line in edit.removed.values() if SUPPRESSION.search(line)]
    widened = {m for n in added for m in SUPPRESSION.findall(edit.added[n]) if m not in edit.before}
    return added if is_code(edit.path) and (len(added) > len(gone) or widened) else []


def _unsuppressed(edit: Edit, numbers: list[int]) -> Entry:
    assert edit.new
    lines = edit.after.split("\n")
    for number in numbers:
        lines[number - 1] = SUPPRESSION.sub("", lines[number - 1]).rstrip(" ")
    return edit.new[0], "\n".join(lines).encode(errors="surrogateescape")
