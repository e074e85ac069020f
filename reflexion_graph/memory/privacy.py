"""Taking a task's private details out of a lesson that others will be shown."""

import re
from collections.abc import Iterable, Iterator

from reflexion_graph.models.keys import redact
from reflexion_graph.types import Result, Task, as_text

_GAP = "\u2026"
_TOKEN = re.compile(r"\w+(?:[.,:/@+-]\w+)*")
_ALWAYS = re.compile(
    r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+"  # an email address
    r"|\b(?:https?://|www\.)[^\s'\"<>)]+"
    r"|(?<!\w)\+?\d[\d ().-]{7,40}\d(?<!000)\b"  # a telephone, card or account number
    r"|\b(?=[A-Za-z_-]{0,40}\d)[\w-]{0,40}\d{5}[\w-]*(?<!00)\b"  # an id
)
_AFTER_A_NAME = re.compile(
    r"['\u2019]s\b|,| (?:is|has|was|here|want|need|ask|said|say|live|would|wrote|called|[A-Z][a-z])"
)
_SECRET = re.compile(
    r"(?i)\b(?:password|passcode|pin|secret|token|username|login|name)\b"
    r"(?: is|:|=) *['\"]?(\w{3,})"
)
_QUOTED = re.compile(r"""(?<!\w)(['"\u201c])([^'"\u201d\n]{3,80})['"\u201d](?!\w)""")
_NO_NAMES = re.compile(
    r"(?i)python|java(?:script)?|typescript|go|rust|postgres(?:ql)?|mysql|markdown|unicode|english"
    r"|none|true|false|list|dict|optional|any|tuple|the|in|is|for|if|use|write|question|please"
    r"|wh(?:at|ich|o|ere|en|y)|how|it|this|that|there|here|s?he|they|we|you|my|hello|hi"
)
_PHRASE = 4
"""This many words in a row are a quotation."""


def details_of(task: Task, result: Result) -> list[str]:
    """The texts that may hold them: all that the task brought, and all that its tools gave."""
    steps = [step for attempt in result.attempts for step in attempt.steps]
    return [
        task.prompt,
        *map(as_text, task.metadata.values()),
        *(step.action.partition("(")[2] for step in steps),
        *(step.observation for step in steps),
    ]


def without_details(text: str, sources: Iterable[str], *, quotes: bool = True) -> str:
    """Cut addresses, ids and keys, and the names, numbers and `quotes` that the sources have."""
    text = _ALWAYS.sub(_GAP, redact(text))
    source = "\n".join(sources)
    said = [found[0].casefold() for found in _TOKEN.finditer(source)]
    known = {part for word in said for part in (word, *re.split(r"\W", word))}
    private = {word for word in known if len(word) > 1 and re.search(r"\d", word)}
    private |= {*_names(source), *(name for name in _names(text) if name in known)}
    private |= {
        word.casefold() for word in _SECRET.findall(source) if not _NO_NAMES.fullmatch(word)
    }

    tokens = list(_TOKEN.finditer(text))
    own = [token[0].casefold() for token in tokens]
    cut = {
        n for n, word in enumerate(own) if not private.isdisjoint([word, *re.split(r"\W", word)])
    }
    if quotes:
        phrases = set(_runs(said))
        cut |= {n + k for n, run in enumerate(_runs(own)) if run in phrases for k in range(_PHRASE)}
    for token in (tokens[n] for n in sorted(cut, reverse=True)):
        text = f"{text[: token.start()]}{_GAP}{text[token.end() :]}"
    for _, quoted in _QUOTED.findall(source) if quotes else ():
        text = re.sub(rf"(?<!\w){re.escape(quoted)}(?!\w)", _GAP, text) if quoted in text else text
    return re.sub(rf"{_GAP}(?: ?{_GAP})+", _GAP, text)


def _names(text: str) -> Iterator[str]:
    """Capitalised words, unless it is only the start of a sentence that makes them so."""
    for found in re.finditer(r"[^\W\d_]{2,}", text):
        word = found[0]
        if not word[0].isupper() or word[1].isupper() or _NO_NAMES.fullmatch(word):
            continue
        before = text[max(0, found.start() - 8) : found.start()].rstrip(" *#>-")
        starts_sentence = before[-1:] in ("", ".", "!", "?", ":", "\n")
        if not starts_sentence or _AFTER_A_NAME.match(text, found.end()):
            yield word.casefold()


def _runs(words: list[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(words[start:] for start in range(_PHRASE)), strict=False)
