"""Matching paths as a `.gitignore` file does."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from wcmatch import glob

_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX | glob.CASE


class _Pattern(NamedTuple):
    regex: re.Pattern[str]
    anchored: bool
    """It has a slash, and so is compared with the whole path instead of the last name."""
    folders_only: bool
    negated: bool


class Patterns:
    """Lines in the syntax of `.gitignore`. Paths are relative, with forward slashes."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._patterns = [pattern for line in lines if (pattern := _parse(line))]
        self._any_name, self._any_path = (
            re.compile(
                "|".join(p.regex.pattern for p in self._patterns if p.anchored == anchored)
                or "(?!)"
            )
            for anchored in (False, True)
        )

    def __contains__(self, path: str) -> bool:
        """Whether the file, or a folder that holds it, matches."""
        return bool(self.decide(path, False)) or any(self.decide(p, True) for p in parents(path))

    def decide(self, path: str, is_folder: bool) -> bool | None:
        """Whether the last line that matches the path itself ignores it. None if none matches."""
        name = path.rpartition("/")[2]
        if not (self._any_name.fullmatch(name) or self._any_path.fullmatch(path)):
            return None
        for pattern in reversed(self._patterns):
            applies = is_folder or not pattern.folders_only
            if applies and pattern.regex.fullmatch(path if pattern.anchored else name):
                return not pattern.negated
        return None


def parents(path: str) -> Iterator[str]:
    """The folders that hold a path, from the nearest outwards, without the root."""
    while path := path.rpartition("/")[0]:
        yield path


def _parse(line: str) -> _Pattern | None:
    text = re.sub(r"(?<!\\) +$", "", line.removesuffix("\r"))
    body = text.removeprefix("!").removesuffix("/")
    dangling = (len(body) - len(body.rstrip("\\"))) % 2  # an escape with nothing after it
    if text.startswith("#") or dangling or not body.strip("/"):
        return None
    regexes, _ = glob.translate(body.removeprefix("/"), flags=_FLAGS)
    return _Pattern(re.compile(regexes[0]), "/" in body, text.endswith("/"), text.startswith("!"))


SECRETS = Patterns(
    [
        *(".env", ".env.*", "*.env", ".envrc", ".flaskenv", ".dev.vars", "!.env/", "!.env.example"),
        *("*.pem", "*.key", "*.p12", "*.pfx", "*.jks"),
        *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"),
        *(".ssh/", ".aws/", ".gnupg/", ".kube/", ".netrc", ".npmrc", ".pypirc", ".pgpass"),
        *(".git-credentials", ".htpasswd", "credentials", "!credentials/", "*credentials*.json"),
        *("secrets.json", "secrets.toml", "secrets.y*ml", "service[-_]account*.json"),
        *("*.tfvars", "*.tfstate"),
    ]
)
"""The files whose names say that their content must not be shown or sent."""
