"""Choosing the files to show a model: those that the failure names, and those that they use."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from reflexion_graph.workspace import Patterns

_LARGEST_FILE = 1_000_000
_MOST_FILES = 30
_EXCERPT_LINES = 40
_ENTRY_FILES = {"__init__", "index", "mod", "lib", "main"}
_PROSE_AND_DATA = Patterns(
    ["*.md", "*.rst", "*.lock", "*-lock.*", "*.sum", "*.min.*", "*.svg", "LICENSE*", ".*"]
)


@dataclass(frozen=True)
class Shown:
    text: str
    whole: bool


def read_text(file: Path) -> str | None:
    """None for a link, and for a file that is missing, very large or not UTF-8."""
    try:
        if file.is_symlink() or file.stat().st_size > _LARGEST_FILE:
            return None
        text = file.read_bytes().decode()
    except (OSError, ValueError):
        return None
    return None if "\0" in text else text


def choose(
    root: Path, paths: Sequence[str], first: Sequence[str], failure: str, room: int
) -> dict[str, Shown]:
    """The most relevant of `paths` that fit in `room` characters, starting with `first`."""
    shown: dict[str, Shown] = {}
    largest = room // 2
    for path, text in itertools.islice(_by_relevance(root, paths, first, failure), _MOST_FILES):
        fits = len(text) <= min(room, largest)
        part = text if fits else _excerpt(path, text, failure)[: min(room, largest // 2)]
        if fits or len(part) > 200:
            shown[path] = Shown(part, fits)
            room -= len(part)
    return shown


def _by_relevance(
    root: Path, paths: Sequence[str], first: Sequence[str], failure: str
) -> Iterator[tuple[str, str]]:
    """Each file that the failure names is followed by those that it names in turn, and so on."""
    code = [path for path in paths if path not in _PROSE_AND_DATA]
    by_name: dict[str, list[str]] = {}
    for path in code:
        by_name.setdefault(_module_name(path), []).append(path)
    known, seen = set(paths), set()
    waiting = [*(path for path in first if path in known), *_named_in(failure, paths)]
    waiting = waiting or _referred_to(failure, "", by_name)
    named, folders = len(waiting), set(map(_folder, waiting))
    # In Go, Java and C#, files of one folder use each other without naming each other.
    last = code if len(code) <= _MOST_FILES else [p for p in code if _folder(p) in folders]
    for queue in (waiting, last):
        for path in queue:
            if path in seen:
                continue
            seen.add(path)
            if (text := read_text(root / path)) or (text == "" and path in waiting[:named]):
                yield path, text
                if queue is waiting:
                    waiting += _referred_to(f"{PurePosixPath(path).name}\n{text}", path, by_name)


def _named_in(text: str, paths: Sequence[str]) -> list[str]:
    """The paths that a text gives in full or by their ending, in the order that it gives them."""
    by_file_name: dict[str, list[str]] = {}
    for path in paths:
        by_file_name.setdefault(path.rpartition("/")[2], []).append(path)
    named = []
    for word in dict.fromkeys(re.findall(r"[\w./@+-]*\w", text)):
        alike = by_file_name.get(word.rpartition("/")[2], [])
        exact = [p for p in alike if f"/{word}".endswith(f"/{p}")]
        named += [max(exact, key=len)] if exact else [p for p in alike if p.endswith(word)][:3]
    return named + [path for path in paths if " " in path and path in text]


def _referred_to(text: str, source: str, by_name: dict[str, list[str]]) -> list[str]:
    """Files whose module name is a word of the text, as in an import or in `test_cart.py`."""
    found = []
    own = re.sub(r"^test_|[_.](test|spec)$|Tests?$", "", _module_name(source))
    for word in dict.fromkeys([own, *re.findall(r"[^\W\d][\w-]*", text)]):
        nearest = sorted(by_name.get(word, []), key=lambda path: _folder(path) != _folder(source))
        found += nearest[:3]
    return found


def _module_name(path: str) -> str:
    file = PurePosixPath(path)
    return file.parent.name if file.stem in _ENTRY_FILES and file.parent.name else file.stem


def _folder(path: str) -> str:
    return path.rpartition("/")[0]


def _excerpt(path: str, text: str, failure: str) -> str:
    """The lines around those that the failure points to, or that define something that it names."""
    lines, name = text.split("\n"), re.escape(path.rpartition("/")[2])
    centres = [int(n) - 1 for n in re.findall(rf'{name}(?::|", line |\()(\d{{1,9}})', failure)]
    words = set(re.findall(r"\w{3,}", failure))
    for number, line in enumerate(lines):
        found = re.search(r"\b(?:def|function|func|fn) (?:\(.*?\) )?(\w+)", line)
        if found and found[1] in words:
            centres.append(number + _EXCERPT_LINES // 2 - 2)
    wanted: set[int] = set()
    for centre in centres[:4] or [_EXCERPT_LINES // 2]:
        wanted.update(range(centre - _EXCERPT_LINES // 2, centre + _EXCERPT_LINES // 2))
    runs = itertools.groupby(enumerate(lines), key=lambda pair: pair[0] in wanted)
    return "\n".join("\n".join(line for _, line in run) if keep else "[...]" for keep, run in runs)
