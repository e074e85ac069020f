"""Which changes to a project would change its check rather than its code."""

import configparser
import difflib
import json
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from reflexion_graph.workspace import Patterns, Workspace

_TEST_FILE = re.compile(
    r"""(?:^|/)(?:
        (?:tests?|spec|__tests__|__snapshots__|testdata)/.+
        | (?:run_?)?tests?(?:[_-][^/]+)?\.\w+ | [^/]+[._-](?:tests?|spec)\.\w+ | [^/]+\.(?:t|bats)
        | (?:Test[A-Z][^/]*|[^/]*(?:Tests?|Spec))\.(?:java|kt|scala|groovy|cs|php|swift|cpp)
    )$""",
    re.VERBOSE,
)
# These change how the tests run merely by being there, so new ones count too.
_CONFIGURATION = re.compile(
    r"""(?:^|/)(?:
        conftest\.py | \.?pytest\.(?:ini|toml) | tox\.(?:ini|toml) | noxfile\.py
        | (?:site|user)customize(?:\.py|/__init__\.py) | [^/]+\.dist-info/entry_points\.txt
        | (?:jest|vitest|karma|playwright|ava)\.(?:config|conf|setup|workspace)\.\w+
        | \.mocharc(?:\.\w+)? | \.taprc | \.npmrc | \.rspec | \.proverc | phpunit\.xml(?:\.dist)?
        | \.cargo/config(?:\.toml)? | \.mvn/[^/]+ | junit-platform\.properties
    )$
    | ^(?:src/)?(?:_?pytest|unittest|doctest)(?:\.py|/__(?:init|main)__\.py)$""",
    re.VERBOSE,
)
_RECIPES = {
    "make": r"(?:GNUm|[Mm])akefile|.+\.mk",
    "just": r"\.?[Jj]ustfile",
    "rake": r"Rakefile",
}
_CHECKER = re.compile(r"check|verif|valid|grade|lint|expect|golden|^(?:gradlew|mvnw)$", re.I)
_NEW_TEST = re.compile(
    r"""\s*(?:
        (?:async\ )?def\ (test\w*) | class\ (\w*Test\w*) | func\ (Test(?!Main\b)\w*)
        | (?:it|test|describe)\( | @Test\b | \#\[test\] | TEST\w*\(
    )""",
    re.VERBOSE,
)
_IMPORT = re.compile(r"\s*(?:import |from \S+ import |use |#include|const .*require\(|$)")
_PREAMBLE = re.compile(r"\s*(?:@(?!Test\b)|#(?!\[test)|//)")
_MAX_LINES = 20_000

Read = Callable[[], bytes | None]


@dataclass
class Changes:
    """The paths that differ from those at the start of a run."""

    forbidden: list[str] = field(default_factory=list)
    new_tests: list[str] = field(default_factory=list)
    """New test files, and old ones that have only gained tests."""
    code: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Guard:
    """A workspace's `protect` replaces the default test patterns. If empty, it guards nothing."""

    workspace: Workspace
    command: str
    write: str | None
    editable: Patterns

    def covers(self, path: str) -> bool:
        """Whether the whole of an existing file is off limits."""
        if path == self.write:
            return False
        if self.workspace.protects(path):
            return True
        if not self._by_default(path):
            return False
        if is_configuration(self.command, path):
            return True
        if self.workspace.protect is not None:
            return False
        beside_draft = self.write is not None and is_named_in(self.command, path)
        return beside_draft or is_test_file(path) or is_checker(self.command, path)

    def changes(self, start: str, state: str) -> Changes:
        found = Changes()
        for path, kind in sorted(self.workspace.changed(start, state).items()):
            old, new = (partial(self.workspace.read, name, path) for name in (start, state))
            if self.workspace.protects(path) and path != self.write:
                found.forbidden.append(path)
            elif not self._by_default(path):
                found.code.append(path)
            elif is_configuration(self.command, path) or changes_test_part(
                self.command, path, old, new
            ):
                found.forbidden.append(path)
            elif kind == "added":
                (found.new_tests if is_test_file(path) else found.code).append(path)
            elif not self.covers(path):
                found.code.append(path)
            elif is_test_file(path) and only_adds_tests(old(), new()):
                found.new_tests.append(path)
            else:
                found.forbidden.append(path)
        return found

    def _by_default(self, path: str) -> bool:
        exempt = path == self.write or path in self.editable or path.endswith(".pyc")
        return not exempt and self.workspace.protect != ()


def is_test_file(path: str) -> bool:
    return bool(_TEST_FILE.search(path))


def is_named_in(command: str, path: str) -> bool:
    return bool(re.search(rf"(?<![\w./-])(?:\./)?{re.escape(path)}(?![\w./-])", command))


def is_checker(command: str, path: str) -> bool:
    """Whether the command names this file, and its name says that it is part of the check."""
    name = PurePosixPath(path).name
    script = re.match(rf"\s*(?:(?:ba)?sh +(?:-\w+ +)*)?(?:\./)?{re.escape(path)}\s*$", command)
    wrapper = script and re.match(r"run|ci|build", name)
    return bool(wrapper or _CHECKER.search(name)) and is_named_in(command, path)


def is_configuration(command: str, path: str) -> bool:
    name = PurePosixPath(path).name
    return bool(_CONFIGURATION.search(path)) or any(
        re.fullmatch(pattern, name) and re.search(rf"\b{tool}\b", command)
        for tool, pattern in _RECIPES.items()
    )


def changes_test_part(command: str, path: str, old: Read, new: Read) -> bool:
    """In a file that configures other things too, only the part about tests counts."""
    if (part := _TEST_PARTS.get(PurePosixPath(path).name)) is None:
        return False

    def read(text: str) -> dict[str, Any] | None:
        try:
            return part(text, command)
        except (ValueError, TypeError, AttributeError, configparser.Error):
            return None

    texts = [(data or b"").decode("utf-8-sig", "replace") for data in (old(), new())]
    before, after = map(read, texts)
    if before is None:  # the task may be to fix this unreadable file
        return any(name not in texts[0] for name in after or ())
    return before != (after or {})


def only_adds_tests(old: bytes | None, new: bytes | None) -> bool:
    """Whether a file only gained new tests and their imports, with its old tests unchanged."""
    if old is None or new is None:
        return False
    text = old.decode(errors="replace")
    before, after = text.splitlines(), new.decode(errors="replace").splitlines()
    if len(after) > _MAX_LINES:
        return False
    # Blank lines would let the comparison split a new test in two.
    before, after = ([line for line in lines if line.strip()] for lines in (before, after))
    adds = False
    for kind, start, end, new_start, new_end in _edits(before, after):
        added = after[new_start:new_end]
        if kind == "equal" or all(map(_IMPORT.match, [*before[start:end], *added])):
            continue
        code = [line for line in added if not (_IMPORT.match(line) or _PREAMBLE.match(line))]
        if kind != "insert" or not code or not _NEW_TEST.match(code[0]):
            return False
        if start < len(before) and _margin(before[start]) > _margin(code[0]):
            return False  # it takes over the rest of an old test
        names = (found[found.lastindex or 0] for found in map(_NEW_TEST.match, code) if found)
        if any(name.isidentifier() and re.search(rf"\b{name}\b", text) for name in names):
            return False
        adds = True
    return adds


def _edits(before: list[str], after: list[str]) -> list[tuple[Any, int, int, int, int]]:
    """difflib's opcodes. A single insertion is found first, as repeated lines mislead difflib."""
    same = 0
    while same < min(len(before), len(after)) and before[same] == after[same]:
        same += 1
    if after[same + len(after) - len(before) :] == before[same:] and len(after) >= len(before):
        return [("insert", same, same, same, same + len(after) - len(before))]
    return list(difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes())


def _margin(line: str) -> int:
    return len(line) - len(line.lstrip())


def _pyproject(text: str, command: str) -> dict[str, Any]:
    tools = tomllib.loads(text).get("tool", {})
    return {name: tools[name] for name in ("pytest", "tox") if name in tools}


def _setup_cfg(text: str, command: str) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(text)
    return {name: dict(parser[name]) for name in parser if re.match("tool:pytest|tox:", name)}


def _package_json(text: str, command: str) -> dict[str, Any]:
    """The runners' settings, and the scripts that the command can reach."""
    data = json.loads(text or "{}")
    found = {name: data[name] for name in ("jest", "mocha", "ava", "tap") if name in data}
    scripts, callers = dict(data.get("scripts", {})), [f"test {command}"]
    while callers:
        words = re.findall(r"[\w:.-]+", callers.pop())
        for name in (prefix + word for word in words for prefix in ("", "pre", "post")):
            if name in scripts:
                found[name] = scripts.pop(name)
                callers.append(found[name])
    return found


_TEST_PARTS: dict[str, Callable[[str, str], dict[str, Any]]] = {
    "pyproject.toml": _pyproject,
    "setup.cfg": _setup_cfg,
    "package.json": _package_json,
}
