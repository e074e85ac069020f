"""Search and look-up over documents, for questions that take several hops."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from reflexion_graph.episodes.parsing import split_action
from reflexion_graph.errors import InputError
from reflexion_graph.prompts import render

_Text = str | Sequence[str]

_PAGE = 500
"""A search shows whole sentences, up to about this many characters."""
_OTHERS = 3
_TITLE_WEIGHT = 3
# A full stop after an initial or a short title does not end a sentence.
_BREAK = re.compile(
    r"(?<!\b[^\W\d]\.)(?<!\b(?:Dr|Mr|Ms|St|Jr|No)\.)(?<=[.!?])\s+(?![a-z])"
    r"|(?<=[\u3002\uff01\uff1f])|\n\s*\n"
)
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")


class Documents:
    """An environment with the actions `search[title or words]` and `lookup[word]`.

    Args:
        documents: A mapping from title to text, or pairs of them, as in HotpotQA's `context`.
            A text is a string or a list of sentences.
    """

    def __init__(self, documents: Mapping[str, _Text] | Iterable[Sequence[_Text]]) -> None:
        self._sentences = _read(documents)
        self._titles = {title: _words(title) for title in self._sentences}
        self._counts = {
            title: Counter(self._titles[title] * _TITLE_WEIGHT + _words(" ".join(sentences)))
            for title, sentences in self._sentences.items()
        }
        self.reset()

    @property
    def instructions(self) -> str:
        return render("documents")

    def reset(self) -> None:
        self._open: str | None = None
        self._looked_up: Counter[str] = Counter()

    def step(self, action: str) -> str | tuple[str, None, bool]:
        name, text = split_action(action)
        name = name.lower()
        if name in ("finish", "answer"):  # models know this form from the ReAct paper
            return text, None, True
        if name not in ("search", "lookup") or not _words(text):
            return "That is not an action. Write search[title or words] or lookup[word]."
        return self._search(text) if name == "search" else self._lookup(text)

    def _search(self, query: str) -> str:
        ranked = self._ranked(query)
        if not ranked:
            return f"No document matches {query}. Try other words."
        # A model that rewords its search wants something new, not the page that it has just read.
        if ranked[0] == self._open and ranked[1:] and not _is_title(_words(query), ranked[0]):
            del ranked[0]
        self.reset()
        self._open, *others = ranked
        sentences = self._sentences[self._open]
        shown, size = 1, len(sentences[0])
        while shown < len(sentences) and (size := size + len(sentences[shown])) <= _PAGE:
            shown += 1
        page = f"[{self._open}] {' '.join(sentences[:shown])}"
        if shown < len(sentences):
            page += f" ({len(sentences) - shown} more: use lookup.)"
        if others and self._titles[self._open] != _words(query):
            page += f"\nOther matches: {'; '.join(others[:_OTHERS])}"
        return page

    def _lookup(self, word: str) -> str:
        if self._open is None:
            return "No document is open. Search first."
        key = " ".join(_words(word))
        found = [s for s in self._sentences[self._open] if f" {key}" in f" {' '.join(_words(s))}"]
        place = self._looked_up[key]
        if place >= len(found):
            other = "other " if found else ""
            return f"No {other}sentence of [{self._open}] has {word}. Try another word, or search."
        self._looked_up[key] += 1
        return f"({place + 1} of {len(found)}) {found[place]}"

    def _ranked(self, query: str) -> list[str]:
        """The titles that match: an exact title first, then the rest by BM25."""
        words, total = _words(query), len(self._counts)
        mean = sum(counts.total() for counts in self._counts.values()) / total or 1
        scores: dict[str, float] = {}
        for word in dict.fromkeys(words):
            holders = {title: counts for title, counts in self._counts.items() if word in counts}
            rarity = math.log(1 + (total - len(holders) + 0.5) / (len(holders) + 0.5))
            for title, counts in holders.items():
                damping = 1.2 * (0.25 + 0.75 * counts.total() / mean)
                gain = rarity * counts[word] / (counts[word] + damping)
                scores[title] = scores.get(title, 0.0) + gain

        def rank_key(title: str) -> tuple[bool, bool, bool, float]:
            same_words = self._titles[title] == words
            return title == query, same_words, _is_title(words, title), scores[title]

        return sorted(scores, key=rank_key, reverse=True)


def _is_title(words: list[str], title: str) -> bool:
    """Whether the words are this title. "Mercury (planet)" is also called "Mercury"."""
    return words in (_words(title), _words(title.partition(" (")[0]))


def _read(documents: Any) -> dict[str, list[str]]:
    wanted = "Documents needs a mapping from title to text, or (title, text) pairs"
    if isinstance(documents, str) or not isinstance(documents, Iterable):
        raise InputError(f"{wanted}, not {type(documents).__name__}.")
    read: dict[str, list[str]] = {}
    pairs = documents.items() if isinstance(documents, Mapping) else documents
    for number, pair in enumerate(pairs, 1):
        match pair:
            case (str(title), str(text)):
                sentences = _BREAK.split(text)
            case (str(title), [*sentences]) if all(isinstance(s, str) for s in sentences):
                pass
            case _:
                raise InputError(f"{wanted}, but entry {number} is not a title and a text.")
        if kept := [" ".join(sentence.split()) for sentence in sentences if sentence.strip()]:
            read.setdefault(title, []).extend(kept)
    if not read:
        raise InputError("Documents was given no text.")
    return read


def _words(text: str) -> list[str]:
    """Words without their case or accents."""
    if not text.isascii():
        text = "".join(
            c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c)
        )
    return _WORD.findall(text.casefold())
