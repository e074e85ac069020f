"""Reading a reply: its blocks, the files that they are for, and its DELETE and RENAME lines."""

import re
import textwrap
from collections.abc import Iterator

from reflexion_graph.actors.editor.blocks import DIVIDER, replaced, rewritten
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
_NAME = re.compile(r"[^:`]*/\S*\w|[\w-]+(?:\.[a-z\d]+)*")
_HEADING = re.compile(r"(?i)\W*(?:before|after|code|fix|run|test|usage|example|output|result)s?\W*")
_OUTPUT = ("sh", "bash", "shell", "console", "text", "output")
_REQUEST = "add|added an?|append|insert|create|put|new file|replace .*with"
_ASKS = re.compile(rf"(?i)\b(?:{_REQUEST})[ :].*\s*\Z")
_DEFINES = re.compile(r"(?m)^(?:(?:export|async|pub) )*(?:def|class|function|func|fn) ")


def apply_reply(reply: str, changes: Changes, known: list[str], seen: dict[str, str]) -> None:
    """Stage every edit of a reply, or raise `BadEdit`. `seen` is what was shown of each file."""
    found = _blocks(re.sub(r"\r+\n", "\n", reply))
    blocks, previous = [(p, info, *_labelled(p, info, b, known, seen)) for p, info, b in found], ""
    for number, (prose, info, label, body) in enumerate(blocks):
        for order in _ORDER.finditer(prose):
            source, *target = (name.strip("*` ") for name in order.groups() if name)
            changes.move(source, target[0] if target else None)
        path, later = label or _mentioned(prose, known), blocks[number + 1 :]
        if not later or (label and (label, body) in (block[2:] for block in later)):
            continue
        is_alone = sum(_quotes(body, block[3].rpartition(DIVIDER)[2]) for block in blocks) < 2
        is_edit = info not in _OUTPUT or "new file" in prose[-200:].lower()
        if info == "pair":
            holders = [p for p in seen if body.partition(f"{DIVIDER}\n")[0].strip() in seen[p]]
            likely = [p for p in (path, previous) if p in holders] or holders * (len(holders) == 1)
            _edit(changes, previous := label or [*likely, path or previous][0], body, None)
        elif _DIFF.match(body) or (info in ("diff", "patch") and path):
            apply_diff(changes, body, path or previous)
        elif not label and is_alone and _may_be_path(prose, body, seen):
            raise BadEdit("edit_no_path")
        elif path := path or _definer(body, seen):
            old = changes.read(path) if label or path in known else None
            quoted = old is not None and _quotes(body, old) and (prose.strip() or path != previous)
            aside = old and (changes.read_only(path) or path in (block[2] for block in later))
            is_output = info in _OUTPUT and not path.endswith((".sh", ".txt"))
            is_remark = quoted or is_output or (aside and not (is_alone and _ASKS.search(prose)))
            if (quoted and aside) or (is_remark and not label):
                continue
            # A bare fence inside the file would have closed its block, and opened the next one.
            if later[1:] and not any(later[0][1:3]) and not is_sound(path, body):
                raise BadEdit("edit_fence", path=path)
            meant = label or old is not None or re.search(r"(?i)\b(create|add|new|save)\b", prose)
            _edit(changes, previous := path if meant else "", body, seen.get(path, ""))
        elif is_alone and is_edit and (_ASKS.search(prose) or _DEFINES.search(body)):
            raise BadEdit("edit_no_path")  # Without this block, the change would be half made.


def _quotes(body: str, text: str) -> bool:
    """Spacing does not count, but a definition that is indented anew is an edit."""
    if _DEFINES.match(body.lstrip()):
        lines = map(re.escape, filter(None, textwrap.dedent(body).split("\n")))
        return bool(re.search(r"(?m)^([ \t]*)" + r"\s*\n(?:\1)".join(lines), text))
    return " ".join(body.split()) in " ".join(text.split())


def _edit(changes: Changes, path: str, body: str, seen: str | None) -> None:
    """Without `seen`, the body is a SEARCH and REPLACE pair."""
    if not path:
        raise BadEdit("edit_no_path")
    old = with_end_of("\n", (found := changes.read(path)) or "")
    new = replaced(path, old, body) if seen is None else rewritten(path, old, body, f"{seen}\n")
    changes.write(path, with_end_of(found, new))


def _blocks(reply: str) -> Iterator[tuple[str, str, str]]:
    """The prose above each block, its info and its body. The last has only the closing prose."""
    prose = ""
    for info, text in _fenced(reply):
        is_note = _MARKER.search(text) or _ORDER.match(text) or _FILE.fullmatch(text.strip())
        if info is not None and (_DIFF.match(text) or not is_note):
            yield prose, info, text
            prose = ""
            continue
        prose += f"{info}\n" if info and re.search("[./]", info) else ""
        pieces = _PAIR.split(text)
        for outside, pair in zip(pieces[::2], [*pieces[1::2], ""], strict=True):
            stray = pair and info is not None and "\n" in outside.strip()
            if stray or _MARKER.search(outside + pair) or _DIFF.search(outside):
                raise BadEdit("edit_markers")
            prose += outside
            if pair:
                yield prose, "pair", pair
                prose = ""
    yield prose, "", ""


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


def _labelled(
    prose: str, info: str, body: str, known: list[str], seen: dict[str, str]
) -> tuple[str, str]:
    """The path on the line above a block, in its fence or on its first line, and its text."""
    above, (first, _, rest) = prose.rstrip().rpartition("\n")[2], body.partition("\n")
    path = _path(above, known) or _path(re.split(r"[ :=]", info)[-1], known)
    inner = "" if info == "pair" or _DIFF.match(body) else _path(first, known)
    if not inner or (path != inner if path else not (inner in known or _FILE.fullmatch(inner))):
        return path, body
    own = seen.get(inner, "").startswith(first) or (path not in ("", first, *known))
    return inner, body if own else rest.lstrip("\n")


def _path(line: str, known: list[str]) -> str:
    """The path that a line consists of, apart from its markup. Empty if there is none."""
    if (line := line.strip()) in known or not (label := _LABEL.fullmatch(line[:300])):
        return line
    name = label[2]
    endings = [path for path in known if path.endswith(f"/{name}")]
    if name not in (line, *known) and len(endings) == 1:
        return endings[0]
    plain = re.fullmatch(r"[^\s:]*/[^:`]*\.\w+|\.\w[\w.-]*", name) or _FILE.fullmatch(name)
    bare = line == name and re.fullmatch(r"[\w@.-]+[./][\w@./-]*\w", name)
    return name if name in known or label[1] or plain or bare else ""


def _may_be_path(prose: str, body: str, seen: dict[str, str]) -> bool:
    """A lone name above a block may be a new file's, unless it introduces or names the text."""
    above = prose.rstrip().rpartition("\n")[2].strip()
    name = (label := _LABEL.fullmatch(above[:300])) and _NAME.fullmatch(label[2])
    if not name or _HEADING.fullmatch(above) or any(_quotes(body, old) for old in seen.values()):
        return False
    is_word = name[0].isidentifier()
    return not (
        is_word and (re.search(rf"\b{name[0]} ?[(:=]", body) or re.search(r"\w\**:", above))
    )


def _mentioned(prose: str, known: list[str]) -> str:
    """The one file that the sentence above a block names, or else a path further up."""
    *earlier, above = prose.rstrip().split("\n")
    words = [word.strip("*'\",.:") for word in re.findall(r"[^\s`]+", above)]
    names = {_path(f"`{word}`", known) for word in words if word in known or _FILE.fullmatch(word)}
    headings = (_path(line, known) for line in reversed(earlier))
    return names.pop() if len(names) == 1 else next(filter(None, headings), "")


def _definer(body: str, seen: dict[str, str]) -> str:
    """The one shown file that has a function or a class which the block defines."""
    own = {(f, p.name) for f in seen for p in parts_of(f, body) if re.search("func|class", p.kind)}
    found = [f for f in seen if own & {(f, p.name) for p in named(parts_of(f, seen[f]))}]
    return found[0] if len(found) == 1 else ""
