"""What a block of a reply makes of a file: a SEARCH and REPLACE pair, all of it, or definitions."""

import re
import textwrap

from reflexion_graph.actors.editor.changes import BadEdit, aligned
from reflexion_graph.actors.editor.definitions import Part, named, outline, parts_of

DIVIDER = "======="
_COMMENT = r"(?:\#|//|/\*|<!--|--\s|;\s)"
_STAND_IN = r"\b(?:rest\sof|unchanged|existing|remaining|remains|same\sas|as\sbefore|omitted)\b"
_PLACEHOLDER = re.compile(
    rf"""(?:^|[\s{{]){_COMMENT}.*(?:\.\.\.|…|{_STAND_IN}) | ^\W*(?:\.\.\.|…)\W*$
    | ^\s*(?:\.\.\.|…|[(\[<]).*{_STAND_IN} | \{{\ ?\.\.\.\ ?\}}""",
    re.VERBOSE | re.I,
)


def places(lines: list[str], wanted: list[str]) -> list[int]:
    return [n for n in range(len(lines)) if lines[n : n + len(wanted)] == wanted]


def refuse_placeholders(path: str, old: str, new: str) -> None:
    """Refuse a comment or an ellipsis that stands where lines of code were."""
    had, has = old.split("\n"), new.split("\n")
    for _, before, after in aligned(had, has):
        holes = [line for line in has[after] if _PLACEHOLDER.search(line) and line not in had]
        lost = [line for line in had[before] if not re.match(rf"\s*(?:$|{_COMMENT})", line)]
        if holes and len(lost) > len(has[after]) - len(holes) - has[after].count(""):
            raise BadEdit("edit_elided", path=path, line=holes[0].strip())


def replaced(path: str, old: str, pair: str) -> str:
    """The SEARCH lines must occur once. They may lack a margin, if the replacement does too."""
    lines, given = old.split("\n")[:-1], pair.split("\n")[:-1]
    dividers = places(given, [DIVIDER])
    # A heading's underline can look like the divider. The file tells them apart.
    cut = next((n for n in reversed(dividers) if places(lines, given[:n])), dividers[0])
    search, new = given[:cut], given[cut + 1 :]
    if DIVIDER in new and not path.endswith((".md", ".rst", ".txt")):
        raise BadEdit("edit_markers")
    if not search and old.strip():
        raise BadEdit("edit_exists", path=path)
    starts = places(lines, search) if search else [0]
    if not starts and (not new or _margin(new[0]) == _margin(search[0])):
        margins = set(map(_margin, lines))
        found = [(n, m) for m in margins for n in places(lines, _indented(search, m))]
        starts, new = [n for n, _ in found], _indented(new, found[0][1] if found else "")
    if len(starts) != 1:
        raise BadEdit("edit_not_found", path=path, count=len(starts))
    lines[starts[0] : starts[0] + len(search)] = new
    return "".join(f"{line}\n" for line in lines)


def rewritten(path: str, old: str, new: str, seen: str) -> str:
    """`new` if it is the whole file, or else `old` with the definitions of `new` in place."""
    if not old.strip():
        return new
    had, has = outline(path, old), outline(path, new)
    if _is_whole(path, old, new) and not (had and has and had[1] and not has[1]):
        if old not in seen:
            raise BadEdit("edit_unseen", path=path)
        return new
    if had is None or has is None:
        raise BadEdit("edit_partial", path=path)
    given, parts = new.split("\n"), has[0]
    if not has[1]:  # A method parses only inside a class.
        given = ["class _ {", *given, "}"]
        wrapped, sound = outline(path, "\n".join(given)) or has
        given[0] = given[-1] = ""
        parts = wrapped[0].members if sound else ()
    covered = {n for part in parts if part.name for n in range(part.top, part.end)}
    if not parts or any(line.strip() for n, line in enumerate(given) if n not in covered):
        raise BadEdit("edit_partial", path=path)
    merged = _merged(path, old.split("\n"), had[0], given, parts, seen)
    if had[1] and not (outline(path, merged) or had)[1]:
        raise BadEdit("edit_partial", path=path)
    return merged


def _is_whole(path: str, old: str, new: str) -> bool:
    """A whole file keeps both ends and half of its parts, and drops no definition in passing."""
    before, after = _units(path, old), _units(path, new)
    runs = aligned(before, after)
    if any(len(before[a]) > len(after[b]) for _, a, b in (runs[0], runs[-1])):
        return False
    if len(after) < len(before) and len(set(before) & set(after)) < len(set(before)) / 2:
        return False
    had, has = named(parts_of(path, old)), named(parts_of(path, new))
    lost = {part.name for part in had} - {part.name for part in has}
    lines = new.split("\n")
    repeats = any("\n".join(lines[part.start : part.end]) in old for part in has)
    has_statements = not all(part.name for part in parts_of(path, new))
    return not lost or (repeats and has_statements)


def _units(path: str, text: str) -> list[str]:
    """The names or first lines of a file's parts. Without a parser, its lines."""
    lines = text.split("\n")
    units = [part.name or lines[part.start] for part in parts_of(path, text)]
    return units or [line for line in lines if line.strip()]


def _merged(
    path: str,
    lines: list[str],
    old: tuple[Part, ...],
    given: list[str],
    new: tuple[Part, ...],
    seen: str,
) -> str:
    """A new definition goes before the next one that the file has, or else after the last."""
    edits: list[tuple[int, int, list[str]]] = []
    waiting: list[Part] = []
    pending, place = [(part, old) for part in new], None
    while pending:
        part, scope = pending.pop(0)
        alike = [each for each in named(scope) if each.name == part.name]
        if len(alike) > 1:
            alike = [each for each in alike if lines[each.header] == given[part.header]] or alike
        if not alike:
            waiting.append(part)
            continue
        place = alike[0]
        if len(alike) > 1 or (place.start < place.header and part.start == part.header):
            raise BadEdit("edit_partial", path=path)
        if {each.name for each in place.members} - {each.name for each in part.members}:
            # It is a class with only some of its members, so those are put in one by one.
            same = lines[place.start : place.header + 1] == given[part.start : part.header + 1]
            if not (same and part.members and all(each.name for each in part.members)):
                raise BadEdit("edit_partial", path=path)
            pending[:0] = [(each, place.members) for each in part.members]
            continue
        if "\n".join(lines[place.start : place.end]) not in seen:
            raise BadEdit("edit_unseen", path=path)
        margin = _margin(lines[place.header])
        added = given[waiting[0].top : part.top] if waiting else []
        edits.append((place.top, place.top, _moved(added, margin)))
        start = place.top if part.top < part.start else place.start
        edits.append((start, place.end, _moved(given[part.top : part.end], margin)))
        waiting = []
    if waiting:
        anchor = place or (old[-1] if waiting[0].kind in {each.kind for each in old} else None)
        if anchor is None or (place is None and _margin(given[waiting[0].header])):
            raise BadEdit("edit_partial", path=path)
        gap = max(part.end for part in [*named(new), waiting[0]] if part.end <= waiting[0].end)
        added = given[waiting[0].top : max(gap, waiting[-1].end)]
        margin = _margin(lines[anchor.header])
        blank = [""] * (2 if path.endswith(".py") and not margin else 1)
        edits.append((anchor.end, anchor.end, blank + _moved(added, margin)))
    for start, end, text in sorted(edits, key=lambda edit: edit[:2], reverse=True):
        lines[start:end] = text
    return "\n".join(lines)


def _moved(lines: list[str], margin: str) -> list[str]:
    if not lines or _margin(lines[0]) == margin:
        return lines
    return _indented(textwrap.dedent("\n".join(lines)).split("\n"), margin)


def _indented(lines: list[str], margin: str) -> list[str]:
    return [margin + line if line else line for line in lines]


def _margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]
