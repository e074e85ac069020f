"""The one routine that writes: all files or none, and only the bytes that were asked for.

Edits work on plain text with `\\n` line ends. The encoding, the byte order mark and each line's
own ending are put back here.
"""

import codecs
import contextlib
import difflib
import os
import re
from collections.abc import Callable, Sequence

from reflexion_graph.errors import InputError
from reflexion_graph.prompts import render
from reflexion_graph.workspace import Workspace, may_hold_secrets

_LARGEST_FILE = 1_000_000
_LINE = re.compile(r"([^\n]*?)(\r*\n|\Z)")


class BadEdit(Exception):
    """An edit cannot be made. The message is a template, filled in for the model."""

    def __init__(self, template: str, **fields: object) -> None:
        super().__init__(render(template, **fields))


class Changes:
    """Changes to a workspace, which are held back until `commit`."""

    def __init__(self, workspace: Workspace, read_only: Callable[[str], bool]) -> None:
        self._workspace, self._root, self.read_only = workspace, workspace.path, read_only
        self._data: dict[str, bytes | None] = {}
        self.modes: dict[str, int] = {}

    def is_hidden(self, path: str) -> bool:
        """Ignored files are off limits, because no snapshot could bring them back."""
        if {"", ".", ".."} & set(path.split("/")) or not path.isprintable():
            return True
        linked = os.path.realpath(self._root / path) != str(self._root / path)
        return linked or self._workspace.ignores(path) or may_hold_secrets(path)

    def read(self, path: str) -> str | None:
        """The file's text, or `None` if there is no such file."""
        if (data := self._bytes(path)) is None:
            return None
        if b"\0" in data or len(data) > _LARGEST_FILE:
            raise BadEdit("edit_not_text", path=path)
        return re.sub(r"\r+\n", "\n", data.decode(_encoding(data)))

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
            with contextlib.suppress(FileNotFoundError):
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
                    if path in self.modes:
                        (self._root / path).chmod(self.modes[path])
        except (OSError, InputError) as error:
            self._workspace.restore(before)
            raise BadEdit("edit_unwritten", error=error) from None
        return self._workspace.current() != before

    def set_mode(self, path: str, mode: int) -> None:
        self._stage(path, self._bytes(path))
        self.modes[path] = mode

    def _bytes(self, path: str) -> bytes | None:
        if self.is_hidden(path):
            raise BadEdit("edit_hidden", path=path)
        if path in self._data or not os.path.isfile(self._root / path):
            return self._data.get(path)
        try:
            return (self._root / path).read_bytes()
        except OSError:
            raise BadEdit("edit_not_text", path=path) from None

    def _stage(self, path: str, data: bytes | None) -> None:
        exists = os.path.lexists(self._root / path)
        if self.read_only(path) if exists else self._workspace.protects(path):
            raise BadEdit("edit_refused", path=path)
        self._data[path] = data


def aligned(old: Sequence[str], new: Sequence[str]) -> list[tuple[str, slice, slice]]:
    """The runs that are equal or not, as difflib names them. Equal ends are matched first."""
    head = len(os.path.commonprefix([old, new]))  # type: ignore[list-item]
    tail = len(os.path.commonprefix([old[head:][::-1], new[head:][::-1]]))  # type: ignore[list-item]
    middle = old[head : len(old) - tail], new[head : len(new) - tail]
    runs = [
        (tag, slice(head + i, head + j), slice(head + k, head + m))
        for tag, i, j, k, m in difflib.SequenceMatcher(None, *middle, False).get_opcodes()
    ]
    first = [("equal", slice(0, head), slice(0, head))] if head else []
    last = [("equal", slice(len(old) - tail, None), slice(len(new) - tail, None))] if tail else []
    return [*first, *runs, *last]


def with_end_of(old: str | None, new: str) -> str:
    """A block of lines cannot say whether a file ends in a newline, so that stays as it was."""
    if not old or not new:
        return new
    return new.removesuffix("\n") + "\n" * old.endswith("\n")


def _encoding(data: bytes) -> str:
    """Latin-1 stands in for every other encoding, since it gives all bytes back unchanged."""
    if data.decode(errors="ignore").encode() != data:
        return "latin-1"
    return "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"


def _with_endings(text: str, old: str) -> str:
    """A line takes the ending of the one that it replaces, or else of the one above it."""
    if "\r\n" not in old:
        return text
    had, endings = zip(*_LINE.findall(old), strict=True)
    lines, ending, parts = text.split("\n"), endings[0], []
    for _, before, after in aligned(had[: old.count("\n") + 1], tuple(lines)):
        own = iter(endings[before])
        for line in lines[after]:
            ending = next(own, "") or ending
            parts += [line, ending]
    return "".join(parts[:-1])
