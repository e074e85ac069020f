"""Which of a project's files are its check, and which are the work that is checked.

The runner's report says where its tests are. Names fill in the rest. A file that is taken for a
part of the check is only put back for an experiment, so a wrong guess costs at most a review.
"""

import functools
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import Literal

from reflexion_graph._util.gitignore import parents

Role = Literal["test", "data", "setting", "source"]

CHECKING = re.compile(
    r"assert|\bexpect\w*\(|\.should\b|\braises\(|\bt\.(?:Error|Fatal|\w*[eE]qual|is|ok)\w*\("
    r"|(?:^|[;&|(] *)\s*(?:!? ?\[\[? |(?:test|diff|cmp|grep) )|\bexit[ (][1-9]|not ok",
    re.M,
)
"""Words with which a test or a script checks something."""
_DEFINES_TESTS = re.compile(r"^\s*(?:(?:async )?def test|class Test|(?:it|test|describe)\b)", re.M)
_DECLARES_SUITE = re.compile(r"^(?:(?:\w+\.)?describe[ (]['\"`A-Z]|class \w+\(.*TestCase\):)", re.M)
_CODE = re.compile(
    r"\.(?:pyi?|[cm]?[jt]sx?|vue|svelte|go|rs|java|kts?|scala|groovy|[ch](?:pp|xx)?|cc|cs|rb|php"
    r"|swift|lua|p[lm]|exs?|dart|zig|hs|ml|jl|r|(?:ba|z)?sh|bats|t)$",
    re.I,
)
_TEST_FOLDER = re.compile(r"(?:^|/)(?:tests?|__tests__)$")
_TEST_NAME = re.compile(
    r"(?:run_?)?tests?(?:[_-].+)?\.\w+|.+[._-](?:tests?|spec)(?:-d)?\.\w+|.+\.(?:t|bats)"
    r"|(?:Test[A-Z].*|.*(?:Tests?|Spec))\.(?:java|kt|scala|groovy|cs|php|swift|cpp)"
)
_CHECKER_NAME = re.compile(r"check|verif|valid|grade|lint|spec|smoke|self_?test", re.I)
_FIXTURE = re.compile(r"(?:^|[/._-])(?:fixtures?|testdata|golden|expected|__mocks__)(?:$|[/._-])")
_EXPECTATION = re.compile(r"(?:^|[/._-])(?:snap(?:shots?)?|want|baselines?|approved)(?:$|[/._-])")
_SETTINGS = re.compile(
    r"""(?:^|/)(?:
        conftest\.py | noxfile\.py | (?:site|user)customize(?:\.py|/__init__\.py) | [^/]+\.pth
        | (?:pytest|tox|mypy|ruff|ty|clippy|rustfmt|pyproject|setup|Cargo)\.(?:ini|toml|cfg)
        | (?:package|[tj]sconfig[^/]*|pyrightconfig|biome|deno)\.jsonc? | pylintrc
        | [^/]+\.dist-info/entry_points\.txt | [^/]+\.(?:config|conf|setup|workspace)\.[cm]?[jt]s
        | (?:setup[-_]?[Tt]ests?|test[-_]?[Ss]etup)\.\w+ | \.(?!github/)[^/]+(?:/config[^/]*)?
        | (?:GNUm|[Mm])akefile | [^/]+\.(?:mk|cmake) | CMakeLists\.txt | [Jj]ustfile | Rakefile
        | pom\.xml | [^/]+\.gradle(?:\.kts)? | gradlew | mvnw | \.mvn/[^/]+
        | phpunit\.xml(?:\.dist)? | junit-platform\.properties
    )$
    | ^(?:src/)?(?:_?pytest|unittest|doctest|mypy|ruff)(?:\.py|/__(?:init|main)__\.py)$""",
    re.VERBOSE,
)
_RECIPES = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "npm|pnpm|yarn|bun": ("package.json",),
    "tox": ("tox.ini",),
    "just": ("justfile",),
    "ctest": ("CMakeLists.txt",),
}
_INTERPRETER = r"(?:python[\d.]*|node|ruby|perl|php|lua|(?:ba)?sh|java|go run) +(?:-[a-lB-Z]+ +)*"
_LARGEST_TEXT = 1_000_000


class Roles:
    """The roles of the files in a folder, for one command.

    Args:
        reported: The files in which the runner found tests.
        files: Lists the folder's files. Only the role of a data file needs that.
        start: What the changed files held at the start. The others are read from the folder.
    """

    def __init__(
        self,
        root: Path,
        command: str,
        reported: Collection[str],
        files: Callable[[], list[str]],
        start: dict[str, str] | None = None,
    ) -> None:
        self._root, self._command, self._reported = root, command, set(reported)
        self._files, self._texts = functools.cache(files), dict(start or {})
        self._folders = {folder for path in reported for folder in parents(path)}

    def of(self, path: str, removed: Iterable[str] = ()) -> Role:
        """`removed` has the lines that an attempt took out of the file or altered."""
        if _SETTINGS.search(path):
            return "setting"
        if not is_code(path):
            return "data" if self._is_data(path) else "source"
        if self._is_test(path):
            return "test"
        if runs(self._recipes, path) and (
            any(map(CHECKING.search, removed))
            or (path.endswith("sh") and not runs(self._command, path))
        ):
            return "setting"
        return "data" if _FIXTURE.search(path) else "source"

    @functools.cached_property
    def tests(self) -> list[str]:
        return [path for path in self._files() if is_code(path) and self._is_test(path)]

    def text(self, path: str) -> str:
        """A file's text at the start, or its text now if it is new."""
        if path not in self._texts:
            file = self._root / path
            plain = file.is_file() and not file.is_symlink() and file.stat().st_size < _LARGEST_TEXT
            self._texts[path] = file.read_text(errors="replace") if plain else ""
        return self._texts[path]

    def _is_test(self, path: str) -> bool:
        if path in self._reported or self._in_test_folder(path):
            return True
        if not self._reported and _DECLARES_SUITE.search(self.text(path)):
            return True
        name, started = PurePosixPath(path).name, runs(self._recipes, path)
        if not (_TEST_NAME.fullmatch(name) or (started and _CHECKER_NAME.search(name))):
            return False
        if name.endswith(("sh", "_test.go", ".t", ".bats")):
            return True
        if self._reported and not started:
            return bool(_DEFINES_TESTS.search(self.text(path)))
        return bool(CHECKING.search(self.text(path)) or _DEFINES_TESTS.search(self.text(path)))

    def _in_test_folder(self, path: str) -> bool:
        """A package of source may be called `test`. The runner then finds no tests in it."""
        named = [folder for folder in parents(path) if _TEST_FOLDER.search(folder)]
        return any(f in self._folders or "/" not in f or not self._reported for f in named)

    def _is_data(self, path: str) -> bool:
        if self._in_test_folder(path) or _FIXTURE.search(path) or _EXPECTATION.search(path):
            return True
        name, folder = PurePosixPath(path).name, PurePosixPath(path).parent.name
        scripts = "\n".join(
            [self._recipes, *(self.text(p) for p in self.tests if p.endswith("sh"))]
        )
        if re.search(rf"\b(?:diff|cmp) [^\n|;&]*{re.escape(name)}", scripts):
            return True
        # Tests read it and the source does not. A shell script is as likely to inspect it.
        words = [
            name,
            *(f"{quote}{folder}{end}" for quote in "'\"" for end in (quote, "/") if folder),
        ]

        def mention(paths: Iterable[str]) -> bool:
            return any(word in self.text(other) for other in paths for word in words)

        tests = set(self.tests)
        return mention(p for p in tests if not p.endswith("sh")) and not mention(
            p for p in self._files() if is_code(p) and p not in tests
        )

    @functools.cached_property
    def _recipes(self) -> str:
        """The command, and the recipes that it may follow."""
        used = (
            names for tool, names in _RECIPES.items() if re.search(rf"\b({tool})\b", self._command)
        )
        return "\n".join([self._command, *(self.text(name) for names in used for name in names)])


def is_code(path: str) -> bool:
    return bool(_CODE.search(path))


def runs(command: str, path: str) -> bool:
    """Whether a command starts this file as a program."""
    if path not in command:
        return False
    start = rf"(?:{_INTERPRETER}(?:\./)?|(?:^|[;&|(\"])[\s@]*(?:\./|(?=[\w-]+/)))"
    return bool(re.search(rf"{start}{re.escape(path)}(?![\w./-])", command, re.M))
