"""The one routine that writes: all files or none, and only the bytes that were asked for."""

import difflib
import os
import re
from collections.abc import Callable

from reflexion_graph.errors import InputError
from reflexion_graph.prompts import render
from reflexion_graph.workspace import SECRETS, Workspace

_LARGEST_FILE = 1_000_000
_COMMENT = r"(?:\#|//|/\*|<!--|--\s|;\s)"
_CODE = re.compile(rf"\s*+(?!{_COMMENT}).")
_STAND_IN = r"\b(?:rest of|unchanged|existing (?:code|logic)|the same$|as before|omitted)\b"
_PLACEHOLDER = re.compile(
    rf"(?i)(?:^|[\s{{]){_COMMENT}.*(?:\.\.\.|…|{_STAND_IN})|^\W*(?:\.\.\.|…)\W*$"
    rf"|^\s*(?:\.\.\.|…|[(\[]|'{{3}}|\"{{3}}).*{_STAND_IN}|\{{ ?\.\.\. ?\}}"
)


class BadEdit(Exception):
    """An edit cannot be made. The message is a template, filled in for the model."""

    def __init__(self, template: str, **fields: object) -> None:
        super().__init__(render(template, **fields))


class Changes:
    """Changes that are held back until `commit`. Its texts have `\\n` for each line end."""

    def __init__(self, workspace: Workspace, read_only: Callable[[str], bool]) -> None:
        self._workspace, self._root, self.read_only = workspace, workspace.path, read_only
        self._data: dict[str, bytes | None] = {}
        self.modes, self._endings = dict[str, int](), dict[str, dict[str, str]]()

    def is_hidden(self, path: str) -> bool:
        """Ignored files are off limits, because no snapshot could bring them back."""
        file, odd = str(self._root / path), {"", ".", ".."} & set(path.split("/"))
        if odd or not path.isprintable() or os.path.realpath(file) != file:
            return True
        return self._workspace.ignores(path) or path in SECRETS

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
        except (BadEdit, OSError):
            return ""

    def write(self, path: str, text: str) -> None:
        if text == (old := self.read(path)):
            return
        data, lines, parts = self._bytes(path) or b"", (old or "").split("\n"), []
        found = re.findall(r"\r*\n", data.decode("latin-1"))
        known = self._endings.setdefault(path, dict(zip(lines, found, strict=False)))
        endings, ending = iter(found), [*found, "\n"][0]
        runs = aligned(lines, text.split("\n"))
        if line := _placeholder([run for run in runs if run[0] != run[1]]):
            raise BadEdit("edit_elided", path=path, line=line.strip())
        for before, after in runs:
            # A line keeps its ending if it moves. A new one takes that of the line it replaces.
            own = iter([next(endings, "") for _ in before])
            for line in after:
                moved, given = before != after and line and known.get(line), next(own, "")
                parts += [line, ending := moved or given or ending]
        try:
            self._stage(path, "".join(parts[:-1]).encode(_encoding(data)))
        except UnicodeEncodeError:
            raise BadEdit("edit_encoding", path=path, encoding=_encoding(data)) from None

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
        on_disk = path not in self._data and os.path.isfile(self._root / path)
        return (self._root / path).read_bytes() if on_disk else self._data.get(path)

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


def _placeholder(runs: list[tuple[list[str], list[str]]]) -> str | None:
    """A new comment or ellipsis that stands where code was, or that comes with a deletion."""
    for old, new in runs:  # Whatever it says, a new comment cannot stand for code.
        last = "\n".join(new).rstrip().rpartition("\n")[2]
        lost = len([*filter(_CODE.match, old)]) - len([*filter(_CODE.match, new)])
        if lost > 0 and last and not _CODE.match(last) and last.strip(" #/") not in "\n".join(old):
            return last
    losses = [b for a, b in runs if any(n.strip() and n not in "\n".join(b) for n in a)]
    suspects = [new for _, new in runs] if [] in losses else losses
    text, had = "\n".join(n for new in suspects for n in new), {n for old, _ in runs for n in old}
    lines = re.sub(r">>> .*(?:\n *\.\.\..*)+", "", text).split("\n")  # A doctest's dots are code.
    return next((n for n in lines if n not in had and _PLACEHOLDER.search(n[:300])), None)


def _encoding(data: bytes) -> str:
    """Latin-1 stands in for every other encoding, since it gives all bytes back unchanged."""
    if data.decode(errors="ignore").encode() != data:
        return "latin-1"
    return "utf-8-sig" if data.startswith(b"\xef\xbb\xbf") else "utf-8"
