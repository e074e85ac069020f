"""What a block of a reply makes of a file: a SEARCH and REPLACE pair, all of it, or definitions."""

import textwrap
from collections import Counter

from reflexion_graph.actors.editor.changes import BadEdit, aligned
from reflexion_graph.actors.editor.definitions import is_sound, named, parts_of

DIVIDER = "======="


def places(lines: list[str], wanted: list[str]) -> list[int]:
    return [n for n in range(len(lines)) if lines[n : n + len(wanted)] == wanted]


def replaced(path: str, old: str, pair: str) -> str:
    """The SEARCH lines must occur once. They may lack a margin, if the replacement does too."""
    lines, given = old.split("\n")[:-1], pair.split("\n")[:-1]
    if not (dividers := places(given, [DIVIDER])):
        raise BadEdit("edit_markers")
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
    if not _is_whole(path, old, new):
        new = _merged(path, old, new, seen)
    elif old not in seen:
        raise BadEdit("edit_unseen", path=path)
    if is_sound(path, old) and not is_sound(path, new):
        raise BadEdit("edit_partial", path=path)
    return new


def _is_whole(path: str, old: str, new: str) -> bool:
    """A whole file keeps both ends and half of its parts, and drops no definition."""
    before, after = _units(path, old), _units(path, new)
    statements = not all(part.name for part in parts_of(path, new))
    unused = before[0].startswith(("import ", "from ")) and before[0].split()[-1] not in new
    before = before[1:] if statements and unused and before[1:] else before
    runs = aligned(before, after)
    halved = len(after) < len(before) and len({*before} & {*after}) < len({*before}) / 2
    if halved or any(len(was) > len(now) for was, now in (runs[0], runs[-1])):
        return False
    had, has = (Counter(part.name for part in named(parts_of(path, text))) for text in (old, new))
    return had <= has


def _units(path: str, text: str) -> list[str]:
    """The names or first lines of a file's parts. Without a parser, its lines."""
    lines = text.split("\n")
    return [p.name or lines[p.start] for p in parts_of(path, text)] or [*filter(str.strip, lines)]


def _merged(path: str, old: str, new: str, seen: str) -> str:
    """A new definition goes before the next one that the file has, or else at the file's end."""
    given, lines, parts = new.split("\n"), old.split("\n"), parts_of(path, new)
    if not is_sound(path, new):  # A method parses only inside a class.
        parts = sum((part.members for part in parts_of(path, f"class _ {{ {new}}}")), ())
    covered = {n for part in parts if part.name for n in range(part.top, part.end)}
    if not parts or any(line.strip() for n, line in enumerate(given) if n not in covered):
        raise BadEdit("edit_partial", path=path)
    pending, added = [(part, parts_of(path, old)) for part in parts], []
    edits: list[tuple[int, int, list[str]]] = []
    while pending:
        part, scope = pending.pop(0)
        head = given[part.header]
        heads = {each: lines[each.header] for each in named(scope) if each.name == part.name}
        level = [each for each in heads if _margin(heads[each]) == _margin(head)]
        equal = [each for each in level or heads if heads[each].strip() == head.strip()]
        if not (alike := equal or level):
            added.append(part)
            continue
        place, margin = alike[0], _margin(lines[alike[0].start])
        had, has = (_moved(t[p.start : p.header], "") for t, p in ((lines, place), (given, part)))
        # Overloads, accessors and other types' methods share a name, so their headers must agree.
        stray = place not in scope and head.split("{")[0] not in heads[place]
        other = stray or had != has or place.kind.startswith(("method", "constr", "impl"))
        shares_line = sum(p.start < place.end and place.start < p.end for p in scope) > 1
        if len(alike) > 1 or (other and not equal) or shares_line or (had and not has):
            raise BadEdit("edit_partial", path=path)
        if Counter(p.name for p in place.members) - Counter(p.name for p in part.members):
            # It is a class with only some of its members, so those are put in one by one.
            same = lines[place.start : place.header + 1] == given[part.start : part.header + 1]
            if not (same and part.members and all(each.name for each in part.members)):
                raise BadEdit("edit_partial", path=path)
            pending[:0] = [(each, place.members) for each in part.members]
            continue
        if "\n".join(lines[place.start : place.end]) not in seen:
            raise BadEdit("edit_unseen", path=path)
        comments = lines[place.top : place.start] if part.top == part.start else []
        before = _moved(given[(added or [part])[0].top : part.top], margin)
        text = [*before, *comments, *_moved(given[part.top : part.end], margin)]
        edits, added = [*edits, (place.top, place.end, text)], []
    if any(
        _margin(given[p.header]) or p not in parts or not p.kind.startswith(("func", "class"))
        for p in added
    ):
        raise BadEdit("edit_partial", path=path)
    for start, end, text in sorted(edits, reverse=True):
        lines[start:end] = text
    blank = [""] * path.endswith(".py")
    return "\n".join(lines + blank + given[added[0].top :] if added else lines)


def _moved(lines: list[str], margin: str) -> list[str]:
    flush = textwrap.dedent("\n".join(lines)).split("\n")
    return _indented(flush, margin) if lines and _margin(lines[0]) != margin else lines


def _indented(lines: list[str], margin: str) -> list[str]:
    return [margin + line if line else line for line in lines]


def _margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]
