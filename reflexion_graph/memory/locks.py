"""Store a shared lesson so that only a task with certain words of its own can read it.

The words are the key, and only their hashes are stored. That keeps them out of listings and dumps.
It does not stop someone who has the database and tries likely words.
"""

import hashlib
from collections.abc import Iterable, Mapping

from reflexion_graph._util.records import Record


class Lock(Record):
    of: str
    """The hash of the lesson."""
    needs: list[str]
    """The hash of each word."""
    data: str
    """The lesson, scrambled with the words, in hexadecimal."""


def lock(text: str, words: set[str]) -> Lock:
    of = digest(text, 16)
    return Lock(of=of, needs=sorted(by_hash(words)), data=_scramble(text.encode(), of, words).hex())


def unlock(locked: Lock, words: Mapping[str, str]) -> str | None:
    """The lesson, or `None` if a word is missing. `words` come from `by_hash`."""
    if not all(need in words for need in locked.needs):
        return None
    key = [words[need] for need in locked.needs]
    return _scramble(bytes.fromhex(locked.data), locked.of, key).decode()


def by_hash(words: Iterable[str]) -> dict[str, str]:
    return {digest(word, 16): word for word in words}


def digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:length]


def _scramble(data: bytes, salt: str, words: Iterable[str]) -> bytes:
    """Doing this twice gives the data back."""
    stream = hashlib.shake_256("\n".join([salt, *sorted(words)]).encode()).digest(len(data))
    return bytes(one ^ other for one, other in zip(data, stream, strict=True))
