"""The one routine that writes: all files or none, and only the bytes that were asked for."""

import codecs
import difflib
import os
import re
from collections.abc import Callable

from reflexion_graph.errors import InputError
from reflexion_graph.prompts import render
from reflexion_graph.workspace import Workspace, may_hold_secrets

_LARGEST_FILE = 1_000_000


class BadEdit(Exception):
    """An edit cannot be made. The message is a template, filled in for the model."""

    def __init__(self, template: str, **fields: object) -> None:
        super().__init__(render(template, **fields))


class Changes:
    """Changes that are held back until `commit`. Its texts have `\\n` for each line end."""

    def __init__(self, workspace: Workspace, read_only: Callable[[str], bool]) -> None:
        self._workspace, self._root, self.read_only = workspace, workspace.path, read_only
        self._data: dict[str, bytes | None] = {}
        self.modes: dict[str, int] = {}

    def is_hidden(self, path: str) -> bool:
        """Ignored files are off limits, because no snapshot could bring them back."""
        if {"", ".", ".."} & set(path.split("/")) or not path.isprintable():
            return True
        file = self._root / path
        unreadable = os.path.exists(file) and not os.access(file, os.R_OK)
        unsafe = unreadable or os.path.realpath(file) != str(file)
        return unsafe or self._workspace.ignores(path) or may_hold_secrets(path)

    def read(self, path: str) -> str | None:
        """The file's text, or `None` if there is no such file."""
        if (data := self._bytes(path)) is None:
            return None
        if b"\0" in data or len(data) > _LARGEST_FILE:
            raise BadEdit("edit_not_text", path=path)
        return re.sub(r"\r+\n", "\n", data.decode(_encoding(data)))

    def read_or_nothing(self, path: str) -> str:
        try:
            return self.read(path) or ""
        except BadEdit:
            return ""

    def write(self, path: str, text: str) -> None:
        if text == self.read(path):
            return
        old = self._bytes(path) or b""
        encoding = _encoding(old)
        try:
            self._stage(path, _with_endings(text, old.decode(encoding)).encode(encoding))
        except UnicodeEncodeError:
            raise BadEdit("edit_encoding", path=path, encoding=encoding) from None

    def move(self, path: str, target: str | None) -> None:
        """Rename a file, or delete it if there is no target."""
        if (data := self._bytes(path)) is None:
            raise BadEdit("edit_missing", path=path)
        if target is not None:
            if self._bytes(target) is not None:
                raise BadEdit("edit_exists", path=target)
            self._stage(target, data)
            if (self._root / path).exists():
                self.modes[target] = (self._root / path).stat().st_mode
        self._stage(path, None)

    def commit(self) -> bool:
        """Write everything, and say whether anything changed."""
        before = self._workspace.current()
        try:
            for path, data in self._data.items():
                if data is None:
                    (self._root / path).unlink(missing_ok=True)
                else:
                    self._workspace.write(path, data)
            for path, mode in self.modes.items():
                (self._root / path).chmod(mode)
        except (OSError, InputError) as error:
            self._workspace.restore(before)
            raise BadEdit("edit_unwritten", error=error) from None
        return self._workspace.current() != before

    def _bytes(self, path: str) -> bytes | None:
        if self.is_hidden(path):
            raise BadEdit("edit_hidden", path=path)
        if path in self._data or not os.path.isfile(self._root / path):
            return self._data.get(path)
        return (self._root / path).read_bytes()

    def _stage(self, path: str, data: bytes | None) -> None:
        exists = os.path.lexists(self._root / path)
        if self.read_only(path) if exists else self._workspace.protects(path):
            raise BadEdit("edit_refused", path=path)
        self._data[path] = data


def aligned(old: list[str], new: list[str]) -> list[tuple[list[str], list[str]]]:
    """The runs of each list that stand for one another, whether they are equal or not."""
    opcodes = difflib.SequenceMatcher(None, old, new, autojunk=len(old) > 3_000).get_opcodes()
    return [(old[i:j], new[k:m]) for _, i, j, k, m in opcodes]


def with_end_of(old: str | None, new: str) -> str:
    """A block of lines cannot say whether a file ends in a newline, so that stays as it was."""
    return new.removesuffix("\n") + "\n" * old.endswith("\n") if old and new else new


def _encoding(data: bytes) -> str:
    """Latin-1 stands in for every other encoding, since it gives all bytes back unchanged."""
    if data.decode(errors="ignore").encode() != data:
        return "latin-1"
    return "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"


def _with_endings(text: str, old: str) -> str:
    """A line takes the ending of the one that it replaces, or else of the one above it."""
    if "\r\n" not in old:
        return text
    endings = re.findall(r"\r*\n", old)
    remaining, ending, parts = iter(endings), endings[0], []
    for before, after in aligned(re.split(r"\r*\n", old), text.split("\n")):
        own = [next(remaining, "") for _ in before]
        for line, given in zip(after, own + [""] * len(after), strict=False):
            parts += [line, ending := given or ending]
    return "".join(parts[:-1])
