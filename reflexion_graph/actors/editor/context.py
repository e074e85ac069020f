"""Choosing the code to show a model: where the tests, the failure and the task's words lead."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator

from reflexion_graph.actors.editor.definitions import named, parts_of
from reflexion_graph.components.base import Lead

GAP = "[...]"
_SEARCHED_FILES, _RANKED_FILES, _FEW_FILES, _WINDOW = 2_000, 6, 8, 6
_PROSE_AND_DATA = re.compile(r"(?:^|/)(?:\.|LICENSE)|\.(?:md|rst|lock|sum|svg)$|-lock\.|\.min\.")
Reader = Callable[[str], str]


def choose(
    read: Reader, paths: list[str], leads: list[Lead], failure: str, task: str, room: int
) -> dict[str, str]:
    """What to show of each file, with `GAP` for the rest. A lead at line 0 is the whole file."""
    chosen, left = dict[str, set[int]](), room
    code = [path for path in paths if not _PROSE_AND_DATA.search(path)][:_SEARCHED_FILES]

    def add(path: str, line: int) -> None:
        nonlocal left
        lines = read(path).split("\n")
        for numbers in _views(path, read(path), line - 1, room // 6) if read(path) else ():
            new = set(numbers) - chosen.get(path, set())
            if (size := sum(len(lines[n]) + 1 for n in new)) <= left:
                chosen.setdefault(path, set()).update(new)
                left -= size
                return

    for path, line in [*leads, *_mentions(f"{task}\n{failure}", paths)]:
        if line or Lead(path, 0) in leads or len(read(path)) <= room // 2:
            add(path, line)
    shown = "\n".join(_excerpt(read(path), lines) for path, lines in chosen.items())
    for path in list(chosen):
        for part in named(parts_of(path, read(path))):
            if re.search("assign|variable|const_", part.kind) and part.name in shown:
                add(path, part.header + 1)
    if not any(line for _, line in leads):
        for lead in _by_words(read, [*chosen, *code], task, f"{failure}\n{shown}"):
            add(*lead)
    for path in code if len(code) <= _FEW_FILES else ():
        if len(read(path)) <= room // 6:
            add(path, 0)
    return {path: _excerpt(read(path), lines) for path, lines in chosen.items()}


def _views(path: str, text: str, line: int, largest: int) -> Iterator[list[int]]:
    """The best first: a short file, the definition around the line, and its nearest lines."""
    lines = text.split("\n")
    if line < 0 or len(text) <= largest:
        yield list(range(len(lines)))
    around = [part for part in named(parts_of(path, text)) if part.top <= line < part.end]
    headers = [part.header for part in around]
    start, end = (around[-1].top, around[-1].end) if around else (0, len(lines))
    if sum(map(len, lines[start:end])) <= largest:
        yield [*headers, *range(start, end)]
    yield [*headers, *range(max(start, line - _WINDOW), min(end, line + _WINDOW))]


def _excerpt(text: str, numbers: set[int]) -> str:
    lines, gap = text.split("\n"), re.escape(GAP)
    kept = (line if n in numbers or not line else GAP for n, line in enumerate(lines))
    return re.sub(rf"(?m)^{gap}(?:\n+{gap})+$", GAP, "\n".join(kept))


def _mentions(text: str, paths: list[str]) -> Iterator[Lead]:
    """The paths that a text gives in full or by their ending, each with its line."""
    pattern = r'([\w./@+\[\]-]{1,300}\.\w+)(?:(?::|", line |\()(\d{1,9}))?'
    for word, line in dict.fromkeys(re.findall(pattern, text)):
        exact = sorted((path for path in paths if f"/{word}".endswith(f"/{path}")), key=len)
        for path in exact[-1:] or [path for path in paths if path.endswith(f"/{word}")][:3]:
            yield Lead(path, int(line or 0))
    yield from (Lead(path, 0) for path in paths if " " in path and path in text)


def _by_words(read: Reader, paths: list[str], task: str, failure: str) -> list[Lead]:
    """Rank files, and then their definitions, by rare words. The task's count three times."""
    asked, counts = _words(task), {path: _words(f"{path}\n{read(path)}") for path in paths}
    wanted = {*asked, *_words(failure)}
    spread = Counter(word for words in counts.values() for word in wanted.intersection(words))
    rarity = {word: math.log((len(counts) + 1) / n) for word, n in spread.items()}
    rarity |= {word: 3 * rarity[word] for word in asked if word in rarity}

    def score(words: Counter[str]) -> float:
        return sum(rarity.get(word, 0) * n / (n + 1) for word, n in words.items())

    found = []
    for path in sorted(counts, key=lambda path: -score(counts[path]))[:_RANKED_FILES]:
        lines, parts = read(path).split("\n"), named(parts_of(path, read(path)))
        spans = [(p.name, p.header, p.members[0].end if p.members else p.end) for p in parts]
        for name, start, end in spans or [("", n, n + _WINDOW) for n in range(0, len(lines), 6)]:
            own = score(_words("\n".join(lines[start:end]))) / math.log(end - start + 8)
            found.append((own + score(_words(f"{path} {name}")), Lead(path, start + 1)))
    return [lead for worth, lead in sorted(found, reverse=True)[:60] if worth > 0]


def _words(text: str) -> Counter[str]:
    """Names count both whole and by their parts, so that `parseURL` is found by "parse"."""
    found = re.findall(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}", text) + re.findall(r"\b\w+[_A-Z]\w+", text)
    return Counter(word.lower().removesuffix("s") for word in found)
