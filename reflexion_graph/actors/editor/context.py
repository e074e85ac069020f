"""Choosing the code to show a model: where the tests, the failure and the task's words lead."""

import contextlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from reflexion_graph.actors.editor.changes import BadEdit, Changes
from reflexion_graph.actors.editor.definitions import named, parts_of
from reflexion_graph.components.base import Lead
from reflexion_graph.workspace import Patterns

GAP = "[...]"
_SEARCHED_FILES, _RANKED_FILES, _WINDOW = 2_000, 6, 6
_PROSE_AND_DATA = Patterns(
    ["*.md", "*.rst", "*.lock", "*-lock.*", "*.sum", "*.min.*", "*.svg", "LICENSE*", ".*"]
)


class Selection:
    """Lines of files, in the order that they were chosen, within `room` characters."""

    def __init__(self, files: Changes, paths: Sequence[str], room: int) -> None:
        self._files, self._paths, self._room = files, paths, room
        self._texts: dict[str, str] = dict.fromkeys(paths, GAP)
        self._chosen: dict[str, set[int]] = {}
        self._left = room

    def choose(
        self, first: Sequence[str], leads: Sequence[Lead], failure: str, task: str
    ) -> dict[str, str]:
        """What to show of each file. A line that is only `GAP` stands for those left out."""
        for path in first:
            self._add(path, range(self.text(path).count("\n") + 1))
        for path, line in leads:
            self._add_definition(path, line - 1)
        mentions = list(self._mentions(f"{task}\n{failure}"))
        for path, line in mentions:
            if line or len(self.text(path)) <= self._room // 2:
                self._add_definition(path, line - 1)
        self._add_used(self._shown())
        if not leads:
            self._add_by_words(task, failure, [*first, *(path for path, _ in mentions)])
        if len(code := [path for path in self._paths if path not in _PROSE_AND_DATA]) <= 10:
            for path in code:
                if len(self.text(path)) <= self._room // 4:
                    self._add_definition(path, -1)
        return self._shown()

    def text(self, path: str) -> str:
        if self._texts.get(path) is GAP:
            self._texts[path] = ""
            with contextlib.suppress(BadEdit):
                self._texts[path] = self._files.read(path) or ""
        return self._texts.get(path, "")

    def _add(self, path: str, numbers: Sequence[int]) -> bool:
        lines = self.text(path).split("\n")
        new = {n for n in numbers if 0 <= n < len(lines)} - self._chosen.get(path, set())
        size = sum(len(lines[n]) + 1 for n in new) + 2 * len(GAP) * bool(new)
        if size > self._left or path not in self._texts:
            return False
        if self.text(path):
            self._left -= size
            self._chosen.setdefault(path, set()).update(new)
        return True

    def _add_definition(self, path: str, line: int) -> None:
        """A short file is shown whole, and a long definition only around the line."""
        lines, largest = self.text(path).split("\n"), self._room // 6
        if (line < 0 or len(self.text(path)) <= largest) and self._add(path, range(len(lines))):
            return
        around = [p for p in named(parts_of(path, self.text(path))) if p.top <= line < p.end]
        headers = [part.header for part in around]
        start, end = (around[-1].top, around[-1].end) if around else (0, len(lines))
        if sum(map(len, lines[start:end])) > largest or not self._add(
            path, [*headers, *range(start, end)]
        ):
            self._add(
                path, [*headers, *range(max(start, line - _WINDOW), min(end, line + _WINDOW))]
            )

    def _add_used(self, shown: dict[str, str]) -> None:
        """Add the constants that the shown code uses, and the short files that it imports."""
        for path, text in shown.items():
            words = set(re.findall(r"\w+", text))
            for part in named(parts_of(path, self.text(path))):
                if part.name in words and re.search("assign|variable|const", part.kind):
                    self._add_definition(path, part.header)
            for other in self._paths:
                stem = re.sub(r"(/(__init__|index|mod))?\.\w+$", "", other).rpartition("/")[2]
                used = stem in words and other not in _PROSE_AND_DATA
                if used and len(self.text(other)) <= self._room // 4:
                    self._add_definition(other, -1)

    def _add_by_words(self, task: str, failure: str, favoured: list[str]) -> None:
        """Rank files, and then their definitions, by the rare words that they share with the task."""
        code = [path for path in self._paths if path not in _PROSE_AND_DATA][:_SEARCHED_FILES]
        wanted = _words(f"{task}\n{failure}\n" + "\n".join(self._shown().values()))
        counts = {path: _words(f"{path}\n{self.text(path)}") for path in [*code, *favoured]}
        spread = Counter(word for words in counts.values() for word in words.keys() & wanted.keys())
        asked = _words(task)
        rarity = {
            w: math.log(len(counts) / n + 0.01) * (3 if w in asked else 1)
            for w, n in spread.items()
        }

        def score(words: Counter[str]) -> float:
            return sum(rarity[w] * words[w] / (words[w] + 1) for w in rarity.keys() & words.keys())

        best = sorted(counts, key=lambda path: (self._files.read_only(path), -score(counts[path])))
        found = []
        for path in dict.fromkeys([*favoured, *best[:_RANKED_FILES]]):
            lines, parts = self.text(path).split("\n"), named(parts_of(path, self.text(path)))
            spans = [(p.name, p.header, p.members[0].end if p.members else p.end) for p in parts]
            for name, start, end in spans or [("", n, n + 12) for n in range(0, len(lines), 12)]:
                own = score(_words("\n".join(lines[start:end]))) / math.log(end - start + 8)
                found.append((own + score(_words(name)), path, start if name else start + _WINDOW))
        for worth, path, line in sorted(found, reverse=True)[:40]:
            if worth > 0 or path in favoured:
                self._add_definition(path, line)

    def _mentions(self, text: str) -> Iterator[Lead]:
        """The paths that a text gives in full or by their ending, each with its line or with 0."""
        pattern = r'([\w./@+\[\]-]*\w)(?:(?::|", line |\()(\d{1,9}))?'
        names = {path.rpartition("/")[2] for path in self._paths}
        for word, line in dict.fromkeys(re.findall(pattern, text)):
            if word.rpartition("/")[2] in names:
                exact = [path for path in self._paths if f"/{word}".endswith(f"/{path}")]
                endings = [path for path in self._paths if path.endswith(f"/{word}")]
                for path in sorted(exact, key=len)[-1:] or endings[:3]:
                    yield Lead(path, int(line or 0))
        yield from (Lead(path, 0) for path in self._paths if " " in path and path in text)

    def _shown(self) -> dict[str, str]:
        shown = {}
        for path, chosen in self._chosen.items():
            lines = enumerate(self.text(path).split("\n"))
            runs = itertools.groupby(lines, key=lambda pair: pair[0] in chosen)  # noqa: B023
            texts = ((keep, "\n".join(line for _, line in run)) for keep, run in runs)
            shown[path] = "\n".join(
                text if keep or not text.strip() else GAP for keep, text in texts
            )
        return shown


def _words(text: str) -> Counter[str]:
    """Names count both whole and by their parts, so that `parseURL` is found by "parse"."""
    found = re.findall(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}", text) + re.findall(r"\w+[_A-Z]\w+", text)
    return Counter(word.lower().removesuffix("s") for word in found)
