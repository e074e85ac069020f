"""Keeping keys out of messages. Servers quote the key that they refuse."""

import functools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

_HIDDEN = "[hidden]"
_ENDINGS = "_KEY|APIKEY|_TOKEN|^TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|_PASS|SQL_PWD|DB_PWD"
_names_key = functools.lru_cache(4096)(re.compile(rf"(?i)(?:{_ENDINGS})(?:_BASE|_?\d+)?$").search)
_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_SHAPES = re.compile(
    r"\bsk-[\w*.-]{8,}"
    r"|\b(?:gh[pousr]_\w{20,}|github_pat_\w{20,}|hf_[A-Za-z0-9]{30,}|xox[abprs]-[\w-]{10,}"
    r"|AIza[\w-]{30,}|(?:AKIA|ASIA)[A-Z0-9]{16}|[sr]k_(?:live|test)_\w{10,}|e2b_[0-9a-f]{20,}"
    r"|eyJ[\w-]{10,}\.eyJ[\w.-]+)"
    r"|(?<=Bearer )[\w*.~+/=-]{8,}"
    r"|(?<=://)[^/@\s]+(?=@)"
    # In code such as primary_key=True the value is a name, and a key has digits or is long.
    r"|(?:(?<=[_-]key=)|(?<=[_-]token=))(?=[\w%+/=~-]{6})(?=[\w%+/=~.-]*\d|[A-Za-z]{20})[^&\s'\"]+"
)
_QUERY = re.compile(r"([?&](?:[\w-]*[_-]|api|access|auth)?(?:key|token)=)[^&\s'\"]+", re.I)
_CREDENTIALS = re.compile(
    r"PRIVATE KEY-----"
    r"|(?i:password|passwd|secret|api[_ -]?key|access[_ -]?token)[\"']?(?: is| ?[:=]) ?[\"']?"
    r"(?=[^\s\"'(\[]{0,60}\d)[^\s\"'(\[]{6}"
)
_QUOTED = r""""(?:\\.|[^"\\])*(?="[ \t]*$)|"(?:\\.|[^"\\\n])*|'[^'\n]*|`[^`\n]*"""
_VALUE = rf"{_QUOTED}|(?!# )\S+(?: +(?!#|\w+=)\S+)*"
_SETTING = re.compile(rf"(?m)^[\ufeff \t]*(?:export[ \t]+)?(\w+)[ \t]*[=:][ \t]*({_VALUE})")
_PIECE = re.compile(r"(?<![\w+/])(?=[\w+/]*?(?:\d|[a-z][A-Z]))[\w+/]{8,}")
_DOTENV = (".env*", "*.env", "*/.env*", ".flaskenv")
_PLACEHOLDERS = {"password", "secret", "example", "postgres"}
"""Passwords that hide nothing. Hiding these words would garble ordinary code."""
_SHORTEST = 6  # A shorter key is a placeholder, and would match ordinary words.


def redact(text: str, keys: Iterable[str] = ()) -> str:
    """The text without these keys, those in the environment, and whatever looks like one."""
    ambient = (os.environ.get(name, "") for name in os.environ if _names_key(name))
    known = {key.strip() for key in (*keys, *ambient) if len(key.strip()) >= _SHORTEST}
    for key in sorted(known, key=len, reverse=True):
        text = text.replace(key, _HIDDEN)
    if pieces := "\n".join(known):  # A key may have been cut, escaped or split over lines.
        text = _PIECE.sub(lambda found: _HIDDEN if found[0] in pieces else found[0], text)
    return _QUERY.sub(rf"\1{_HIDDEN}", _SHAPES.sub(_HIDDEN, text))


def keys_in(folder: Path) -> list[str]:
    """The keys that a project's `.env` files set, apart from placeholders."""
    files = (file for name in _DOTENV for file in folder.glob(name) if os.access(file, os.R_OK))
    text = "\n".join(file.read_text("utf-8", "replace") for file in files if file.is_file())
    keys = (value for name, value in _SETTING.findall(text) if _names_key(name))
    return list({key.lstrip("\"'`") for key in keys} - _PLACEHOLDERS)


def holds_secret(value: object) -> bool:
    """Whether JSON data has a key that `redact` would hide, or what looks like a credential."""
    if isinstance(value, dict):
        texts = (f"{key}: {item}" if isinstance(item, str) else item for key, item in value.items())
        return any(map(holds_secret, texts))
    if isinstance(value, list):
        return any(map(holds_secret, value))
    return isinstance(value, str) and (redact(value) != value or bool(_CREDENTIALS.search(value)))


def sent_keys(error: BaseException) -> list[str]:
    """The keys in the requests behind an error."""
    sent = map(request_headers, _chain(error))
    return [each[name].removeprefix("Bearer ") for each in sent for name in each.keys() & _HEADERS]


def request_headers(error: BaseException) -> dict[str, str]:
    """The headers of the request that failed, by lower-case name, where the error keeps them."""
    try:
        headers = error.request.headers  # type: ignore[attr-defined]
        return {str(name).lower(): str(value) for name, value in headers.items()}
    except (AttributeError, RuntimeError):  # httpx raises the latter when there is no request.
        return {}


def scrub(error: BaseException, keys: Iterable[str] = ()) -> bool:
    """Take the keys out of an error and its causes, and say whether all are now safe to print."""
    known = [*keys, *sent_keys(error)]

    def leaks(text: str) -> bool:
        return redact(text, known) != text

    links = list(_chain(error))
    for link in links:
        link.args = tuple(redact(str(arg), known) if leaks(str(arg)) else arg for arg in link.args)
        if isinstance(message := vars(link).get("message"), str):
            vars(link)["message"] = redact(message, known)
    return not any(leaks(str(link)) for link in links)


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    waiting: list[BaseException | None] = [error]
    while waiting:
        if (link := waiting.pop()) is not None and id(link) not in seen:
            seen.add(id(link))
            waiting += [link.__cause__, link.__context__]
            yield link
