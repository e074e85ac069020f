"""Turning a model's reply into the new texts of files.

A code block holds a whole file, or SEARCH and REPLACE pairs. Small models also answer with only
the functions that they changed. Those are put in place, so that the rest of the file is not lost.
"""

import re
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from reflexion_graph.prompts import render

_BLOCK = re.compile(r"^( *)(`{3,}|~{3,})([^\n`]*)\n(.*?)^\1 {0,3}\2[`~]*[ \t]*$", re.M | re.S)
_PAIR = re.compile(r"^<{5,9} ?SEARCH *\n(.*?)^={5,9} *\n(.*?)^>{5,9} ?REPLACE *$", re.M | re.S)
_PATH = re.compile(
    r"[\s#*/<!>-]*?(?:\d\. )?"
    r"(?:(?:\w+ )?(?:file|path)(?: ?name)?\W+?|(?:updated|corrected|fixed) )?"
    r"[\s*`'\"]*([\w.@+][\w./@+-]*)[\s*`'\":/>-]*(?:\(.*\)[:*]*)?",
    re.I,
)
_DEFINITION = re.compile(
    r"[ \t]*(?:[\w()]+ )*?(?:def|class|function\*?|func(?: \(.*?\))?|fn|struct|interface) (\w+)"
    r"|[ \t]*(?:export )?const (\w+) = (?:async )?(?:\(.*\)|\w+) =>"
    r"|[ \t]*(?:[\w:<>,*&\[\]]+ +)*[*&]?(?!(?:if|for|while|switch|catch)\b)([\w:]+) ?\(.*\)[\w ]*\{"
)
_IMPORT = re.compile(r"(?:import |from \S+ import |#include|use )")
_ASSIGNMENT = re.compile(r"(?:\w+ )*([\w.]+)(?:: [^=]+)? = ")
_PLACEHOLDER = re.compile(
    r"^[ \t]*(?:#|//|/\*).*(?:\.\.\.|…|\b(?:rest of|unchanged|existing code)\b).*\n", re.M | re.I
)


class BadEdit(Exception):
    """An edit cannot be made. The message is for the model."""


class Edit(NamedTuple):
    path: str
    block: str

    @property
    def is_whole(self) -> bool:
        return _PAIR.search(self.block) is None


def edits_in(reply: str, shown: Mapping[str, str], exists: Callable[[str], bool]) -> Iterator[Edit]:
    """Each block that is meant for a file. One with no path goes to the file that it resembles."""
    reply = reply.replace("\r\n", "\n")
    blocks = [
        (found.start(), found.end(), found[3], re.sub(f"(?m)^{found[1]}", "", found[4]))
        for found in _BLOCK.finditer(reply)
    ] or [(found.start(), found.end(), "", found[0]) for found in _PAIR.finditer(reply)]
    previous_end, label = 0, None
    for start, end, info, block in blocks:
        above = reply[previous_end:start].rstrip().rpartition("\n")[2]
        first, _, rest = block.partition("\n")
        previous_end = end
        path = _path_in(re.split(r"[ :=]", info.strip())[-1], shown, exists)
        path, label = path or _path_in(above, shown, exists) or label, None
        inner = _path_in(first, shown, exists)
        if inner and not rest.strip() and (not path or inner == path):
            label = inner  # a path in a block of its own names the next block
            continue
        if inner and (inner == path or (not path and (exists(inner) or first[0] in "#/"))):
            path = inner
            if not shown.get(path, "").startswith(first):  # a label, and not the file's own line
                block = rest.lstrip("\n")
        if path := path or _most_alike(block, shown):
            yield Edit(path, block)


def apply_edit(edit: Edit, old: str | None) -> str:
    """The file's new text. It keeps its line endings and its byte order mark."""
    if old is None:
        return "".join(new for _, new in _PAIR.findall(edit.block)) or edit.block
    mark = "\ufeff" if old.startswith("\ufeff") else ""
    text = old.removeprefix(mark)
    crlf = text.count("\r\n") == text.count("\n") > 0
    text = text.replace("\r\n", "\n") if crlf else text
    if edit.is_whole:
        text = _rewritten(edit.path, text, edit.block.removeprefix("\ufeff"))
    for search, replacement in _PAIR.findall(edit.block):
        text = _replaced(edit.path, text, search, replacement)
    return mark + (text.replace("\n", "\r\n") if crlf else text)


def _path_in(line: str, shown: Mapping[str, str], exists: Callable[[str], bool]) -> str | None:
    """The path that a line consists of, apart from its markup."""
    if (bare := line.strip(" *`#:")) in shown:
        return bare
    if len(line) > 300 or not (found := _PATH.fullmatch(line)):
        return None
    path = found[1].removeprefix("./")
    if exists(path):
        return path
    if len(endings := [name for name in shown if name.endswith(f"/{path}")]) == 1:
        return endings[0]
    return path if re.search(r"\w\.[A-Za-z]\w*$", path) else None


def _most_alike(block: str, shown: Mapping[str, str]) -> str | None:
    if pairs := _PAIR.findall(block):
        alike = [path for path, text in shown.items() if pairs[0][0].strip() in text]
    else:
        names = {definition.name for definition in _definitions(block.split("\n"))}
        alike = [path for path, text in shown.items() if names & _names(text.split("\n"))]
    return alike[0] if len(alike) == 1 else None


def _replaced(path: str, text: str, search: str, replacement: str) -> str:
    """Replace lines, even if their indentation differs. The replacement is indented to match."""
    if not search.strip():
        return text + replacement
    lines, wanted = text.split("\n"), search.strip("\n").split("\n")
    for strip in (str.rstrip, str.strip):
        have, want = list(map(strip, lines)), list(map(strip, wanted))
        if starts := [n for n in range(len(have)) if have[n : n + len(want)] == want]:
            break
    if len(starts) != 1:
        raise BadEdit(render("edit_not_found", path=path, count=len(starts)))
    new = replacement.strip("\n").split("\n") if replacement.strip() else []
    given, actual = _margin(wanted[0]), _margin(lines[starts[0]])
    new = [actual + line.removeprefix(given) if line.strip() else line for line in new]
    lines[starts[0] : starts[0] + len(want)] = new
    return "\n".join(lines)


def _rewritten(path: str, old: str, new: str) -> str:
    """`new`, if it is the whole file. Otherwise `old` with the definitions of `new` put in."""
    holes = [line for line in _PLACEHOLDER.findall(new) if line not in old]
    lines = old.split("\n")
    given = [line for line in new.split("\n") if f"{line}\n" not in holes]
    shrunk = len(lines) > 10 and len(given) < len(lines) / 2
    if not (holes or shrunk or _leaves_out(lines, given)):
        return new
    if (merged := _merged(lines, given)) is None:
        raise BadEdit(render("edit_partial", path=path))
    return "\n".join(merged)


def _leaves_out(old: list[str], new: list[str]) -> bool:
    """Whether `new` lacks a definition, a constant, the main guard or the imports that it needs."""

    def defined(lines: list[str]) -> set[str]:
        constants = (found[1] for found in map(_ASSIGNMENT.match, lines) if found)
        guard = ("__main__" for line in lines if line.startswith("if __name__"))
        return {*_names(lines), *constants, *guard}

    imports = (line.rpartition("import ")[2] for line in old if _IMPORT.match(line))
    imported = set(re.findall(r"\w+", " ".join(imports))) - {"as", "from"} - defined(new)
    needed = not imported.isdisjoint(re.findall(r"\w+", "\n".join(new)))
    return (needed and not any(map(_IMPORT.match, new))) or not defined(old) <= defined(new)


class _Definition(NamedTuple):
    name: str
    start: int
    end: int


def _merged(old: list[str], new: list[str]) -> list[str] | None:
    """`old` with the definitions of `new` put in, or `None` if they do not clearly match."""
    lines, added, covered, matched = old.copy(), [], 0, False
    for name, start, end in _definitions(new):
        if start < covered:
            continue
        body = textwrap.dedent("\n".join(new[start:end]))
        places = [place for place in _definitions(lines) if place.name == name]
        if not places:
            added.append((start, body, _margin(new[start])))
        elif len(places) > 1:
            return None
        elif not _names(lines[(place := places[0]).start : place.end]) <= _names(new[start:end]):
            continue  # the class has only some of its methods, so merge those one by one
        else:
            margin = _margin(lines[place.start])
            extra = [f"{textwrap.indent(text, inner)}\n" for _, text, inner in added]
            whole = "\n".join([*extra, textwrap.indent(body, margin)])
            lines[place.start : place.end], added, matched = whole.split("\n"), [], True
            after = place.start + whole.count("\n") + 1
        covered = end
    for _, text, inner in reversed(added if matched else []):
        lines[after:after] = ["", *textwrap.indent(text, inner).split("\n")]
    for line in new:
        if _IMPORT.match(line) and line not in lines and not line.endswith(("(", "{")):
            top = [n for n, known in enumerate(lines) if _IMPORT.match(known)]
            first = min((place.start for place in _definitions(lines)), default=0)
            lines.insert(next((n for n in top if "__future__" not in lines[n]), first), line)
        elif (found := _ASSIGNMENT.match(line)) and not line.endswith(("(", "{", "[")):
            for number, known in enumerate(lines):
                if known.startswith(found[0]) and not known.endswith(("(", "{", "[")):
                    lines[number], matched = line, True
    return lines if matched else None


def _definitions(lines: list[str]) -> Iterator[_Definition]:
    """Functions and classes at any depth, each as far as its indentation goes."""
    for start, line in enumerate(lines):
        if len(line) > 300 or not (found := _DEFINITION.match(line)):
            continue
        depth, end = len(_margin(line)), start + 1
        for number in range(start + 1, len(lines)):
            if not (text := lines[number].strip()):
                continue
            margin = len(_margin(lines[number]))
            if margin < depth or (margin == depth and text[0] not in "{})]" and text != "end"):
                break
            end = number + 1
        yield _Definition(found[found.lastindex or 1], start, end)


def _names(lines: list[str]) -> set[str]:
    return {definition.name for definition in _definitions(lines)}


def _margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]
