"""Reading a reply: its code blocks, the files that they are for, and its DELETE and RENAME lines."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from reflexion_graph.actors.editor.blocks import DIVIDER, refuse_placeholders, replaced, rewritten
from reflexion_graph.actors.editor.changes import BadEdit, Changes, with_end_of
from reflexion_graph.actors.editor.definitions import is_sound, named, parts_of
from reflexion_graph.actors.editor.diffs import apply_diff

_FENCE = re.compile(r"( *)(`{3,}|~{3,})([^`]*)")
_PAIR = re.compile(r"^<{5,9} ?SEARCH *\n(.*?)^>{5,9} ?REPLACE *$", re.M | re.S)
_MARKER = re.compile(r"^ *[<>+=-]{3,} ?(SEARCH|REPLACE)\W*$|^\*\*\* Begin Patch", re.M)
_DIFF = re.compile(r"^(?:diff --git |--- .*\n\+\+\+ |@@[ \n])", re.M)
_ORDER = re.compile(r"^[-*` ]*(?:DELETE:? (?!FROM )(.+)|RENAME:? (.+) (?:->|→|to) (.+))$", re.M)
_LABEL = re.compile(
    r"(?:(?:#+|[>*-]|\d+[.)]|//|/\*|<!--) )*[*`]*((?:\w+ )?(?:file|path|filename)\**:\** )?"
    r"[*`'\"]*(?:\./)?(.+?)[*`'\":]*(?: \([^/]*\)| -->| \*/)?[*:]*",
    re.I,
)
_FILE = re.compile(
    r"[^\s:]*(?:\.(?:pyi?|[cm]?[jt]sx?|go|rs|java|[ch](?:pp)?|rb|sh|md|rst|txt|json|ya?ml|toml"
    r"|ini|cfg|html|css|sql|xml|csv)|(?:Make|Docker)file|LICENSE)"
)
_OUTPUT = ("sh", "bash", "shell", "console", "text", "output")


class _Block(NamedTuple):
    prose: str
    """The text between the block before and this one."""
    info: str
    body: str


def apply_reply(
    reply: str, changes: Changes, paths: Sequence[str], seen: Mapping[str, str]
) -> None:
    """Stage every edit of a reply, or raise `BadEdit`. `seen` is what was shown of each file."""
    blocks, known = list(_blocks(re.sub(r"\r+\n", "\n", reply))), list(paths)
    labelled = [_labelled(block, known, seen) for block in blocks]
    previous, done = None, set()
    for number, (path, body) in enumerate(labelled):
        prose, info, _ = blocks[number]
        for order in _ORDER.finditer(prose):
            source, *target = (name.strip("*` ") for name in order.groups() if name)
            changes.move(source, target[0] if target else None)
        if not body.strip() and (not path or number == len(blocks) - 1):
            continue
        hint = path or _mentioned(prose, known)
        if (path or "").endswith((".diff", ".patch")) and info != "pair":
            changes.write(path or "", body)
        elif info != "pair" and (_DIFF.match(body) or (info in ("diff", "patch") and hint)):
            apply_diff(changes, body, hint or previous)
        elif info == "pair":
            search = body.partition(f"{DIVIDER}\n")[0].strip()
            holders = [name for name, text in seen.items() if search in text]
            likely = [name for name in (hint, previous) if name in holders]
            path = path or next(iter(likely), holders[0] if len(holders) == 1 else hint or previous)
            if path is None:
                raise BadEdit("edit_no_path")
            if (path, body) not in done:
                _edit(changes, path, body, None)
            done.add((path, body))
        elif target_path := hint or _definer(body, seen):
            later = [name for name, _ in labelled[number + 1 :]]
            old = changes.read(target_path) if path or target_path in known else None
            quoted = old is not None and " ".join(body.split()) in " ".join(old.split())
            aside = changes.read_only(target_path) or target_path in later
            is_output = info in _OUTPUT and not target_path.endswith((".sh", ".txt"))
            if (quoted and aside) if path else (quoted or (old and aside) or is_output):
                continue
            if old is None and not (path or re.search(r"(?i)\b(create|add|new|save)\b", prose)):
                raise BadEdit("edit_no_path")
            # A bare fence inside the file would have closed its block, and opened the next one.
            split = number + 2 < len(blocks) and not (blocks[number + 1].info or later[0])
            if split and not is_sound(target_path, body):
                raise BadEdit("edit_fence", path=target_path)
            _edit(changes, path := target_path, body, seen.get(path, ""))
        previous = path or previous


def _edit(changes: Changes, path: str, body: str, seen: str | None) -> None:
    """Without `seen`, the body is a SEARCH and REPLACE pair."""
    old = with_end_of("\n", (found := changes.read(path)) or "")
    new = replaced(path, old, body) if seen is None else rewritten(path, old, body, f"{seen}\n")
    refuse_placeholders(path, old, new)
    changes.write(path, with_end_of(found, new))


def _blocks(reply: str) -> Iterator[_Block]:
    """Each fenced block, and each pair, whose info is "pair". The last holds the closing prose."""
    prose = ""
    for info, text in _fenced(reply):
        pieces = _PAIR.split(text)
        is_note = len(pieces) > 1 or _ORDER.match(text) or _FILE.fullmatch(text.strip())
        if info is not None and (_DIFF.match(text) or not (is_note or _MARKER.search(text))):
            yield _Block(prose, info, text)
            prose = ""
            continue
        prose += f"{info}\n" if info and re.search("[./]", info) else ""
        for outside, pair in zip(pieces[::2], [*pieces[1::2], None], strict=True):
            stray = info is not None and pair and "\n" in outside.strip()
            if stray or _MARKER.search(outside + (pair or "")) or _DIFF.search(outside):
                raise BadEdit("edit_markers")
            prose += outside
            if pair is not None:
                if DIVIDER not in pair.split("\n"):
                    raise BadEdit("edit_markers")
                yield _Block(prose, "pair", pair)
                prose = ""
    yield _Block(prose, "", "")


def _fenced(reply: str) -> Iterator[tuple[str | None, str]]:
    """Prose, which has no info, and blocks in turn. Fences in a pair are only text."""
    opening, depth, in_pair, text = None, 0, False, ""
    for line in reply.split("\n"):
        fence = None if in_pair else _FENCE.fullmatch(line.rstrip())
        if marker := _MARKER.match(line):
            in_pair = marker[1] == "SEARCH"
        if fence and opening is None:
            yield None, text
            opening, depth, text = fence, 1, ""
            continue
        if fence and opening and fence[1] in opening[1] and opening[2] in fence[2]:
            depth += 1 if fence[3] else -1
            if not depth:
                yield opening[3].strip(), text
                opening, text = None, ""
                continue
        text += line.removeprefix(opening[1] if opening else "") + "\n"
    if opening:
        raise BadEdit("edit_markers" if in_pair else "edit_unclosed")
    yield "diff" if _DIFF.match(text) else None, text


def _labelled(block: _Block, known: list[str], seen: Mapping[str, str]) -> tuple[str | None, str]:
    """The path in the fence, on the line above it or on the first line, and the block's text."""
    above = block.prose.rstrip().rpartition("\n")[2]
    path = _path(above, known) or _path(re.split(r"[ :=]", block.info)[-1], known)
    first, _, rest = block.body.partition("\n")
    inner = None if block.info == "pair" or _DIFF.match(block.body) else _path(first, known)
    if inner and (path == inner or (not path and (inner in known or _FILE.fullmatch(inner)))):
        own = seen.get(inner, "").startswith(first) or (
            path and first != path and path not in known
        )
        return inner, block.body if own else rest.lstrip("\n")
    return path, block.body


def _path(line: str, known: list[str]) -> str | None:
    """The path that a line consists of, apart from its markup."""
    line = line.strip()
    if line in known or len(line) > 300 or not (label := _LABEL.fullmatch(line)):
        return line if line in known else None
    name = label[2]
    if name in known:
        return name
    if (
        len(endings := [path for path in known if path.endswith(f"/{name}")]) == 1
        and label[0] != name
    ):
        return endings[0]
    plain = re.fullmatch(r"[^\s:]*/[^:`]*\.\w+|\.\w[\w.-]*", name)
    bare = line == name and re.fullmatch(r"[\w@.-]+[./][\w@./-]*\w", name)
    return name if label[1] or plain or bare or _FILE.fullmatch(name) else None


def _mentioned(prose: str, known: list[str]) -> str | None:
    """The one file that the sentence above a block names, or else a path further up."""
    *earlier, above = prose.rstrip().split("\n")
    words = [word.strip("*'\",.:") for word in re.findall(r"(?<=`)[^`]+(?=`)|[^\s`]+", above)]
    names = {_path(f"`{word}`", known) for word in words if word in known or _FILE.fullmatch(word)}
    if len(names) == 1:
        return names.pop()
    return next(filter(None, (_path(line, known) for line in reversed(earlier))), None)


def _definer(body: str, seen: Mapping[str, str]) -> str | None:
    """The one shown file that has a function or a class which the block defines."""
    found = []
    for path, text in seen.items():
        names = {part.name for part in parts_of(path, body) if re.search("func|class", part.kind)}
        found += [path] if names & {part.name for part in named(parts_of(path, text))} else []
    return found[0] if len(found) == 1 else None
