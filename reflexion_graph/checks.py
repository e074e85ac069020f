"""The kinds of check that a task can carry.

```yaml
checks:
  - assert add(1, 2) == 3                  # Python: asserts, doctests, check(candidate), tests
  - {call: "mean([1, 2])", expected: 1.5, tolerance: 1e-6}
  - {args: [1, 2], expected: 3}            # a call of the task's entry point
  - {stdin: "1 2", stdout: "3"}
  - {file: test_calc.py}                   # pytest or unittest
  - {command: "gcc *.c && ./a.out", write: add.c, files: [test_add.c]}     # any language
```
"""

import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, ClassVar, Self

from pydantic import Discriminator, Field, JsonValue, Tag, field_validator, model_validator

from reflexion_graph._util.decoding import decode
from reflexion_graph._util.records import Record
from reflexion_graph.errors import InputError

__all__ = ["Call", "Check", "CommandCheck", "Stdio", "TestFile"]

_MAX_BYTES = 16 << 20

Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Call(Record):
    """A call and its value. JSON has only lists, so a tuple or generator may match one."""

    call: str | None = None
    """A Python expression, such as `add(1, 2)`."""
    args: list[JsonValue] | None = None
    """In place of `call`: the arguments for the task's entry point."""
    expected: JsonValue
    tolerance: Tolerance = 0
    """How far each number may be off: absolutely, or relative to an expected number above 1."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.call is None) == (self.args is None):
            raise ValueError("give either 'call' or 'args'")
        return self


class Stdio(Record):
    """The input of a script, and what it must print. Only trailing white space is ignored."""

    stdin: Annotated[str, Field(coerce_numbers_to_str=True)] = ""
    stdout: Annotated[str, Field(coerce_numbers_to_str=True)]
    tolerance: Tolerance = 0
    """How far each printed number may be off, as in `Call`."""


class TestFile(Record):
    """A pytest or unittest file. Each test in it gets its own result."""

    __test__: ClassVar[bool] = False

    file: str = "test_solution.py"
    source: str | None = None
    """The file's text. A run never opens a path that a task names: see `read` and `read_files`."""
    module: str | None = None
    """The name under which the tests import the program. By default it is worked out."""

    @classmethod
    def read(cls, path: str | os.PathLike[str], *, module: str | None = None) -> Self:
        """The check for a file on disk."""
        return cls(file=Path(path).name, source=_read(path), module=module)


class CommandCheck(Record):
    """A shell command that must succeed in a new folder, which holds the draft and `files`."""

    command: str
    write: str
    """The name of the file that the draft is written to."""
    files: dict[str, str | None] = Field(default_factory=dict)
    """The other files, by name. A list of names stands for files that `read_files` is to read."""
    expect: str | None = None
    """Text that the output must contain, such as the last line that the tests print."""
    timeout: Annotated[float, Field(gt=0, le=1e6)] | None = None
    """In seconds."""

    @field_validator("command")
    @classmethod
    def _not_blank(cls, command: str) -> str:
        if not command.strip() or "\0" in command:
            raise ValueError("it must be a shell command")
        return command

    @field_validator("write")
    @classmethod
    def _inside(cls, name: str) -> str:
        return relative_name(name)

    @field_validator("files", mode="before")
    @classmethod
    def _names_alone(cls, value: Any) -> Any:
        names = [value] if isinstance(value, str) else value or []
        is_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
        return dict.fromkeys(names) if is_list else value

    @field_validator("files")
    @classmethod
    def _all_inside(cls, files: dict[str, str | None]) -> dict[str, str | None]:
        return {relative_name(name): text for name, text in files.items()}

    @model_validator(mode="after")
    def _no_file_is_a_folder(self) -> Self:
        names = {self.write, *self.files}
        for folder in (str(parent) for name in names for parent in PurePosixPath(name).parents):
            if folder in names:
                raise ValueError(f"{folder!r} is both a file and a folder")
        return self


def relative_name(name: str | os.PathLike[str]) -> str:
    """A file's name in its plain form. It must lie within a folder."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.name.strip() or "\0" in str(path):
        raise InputError(f"{str(name)!r} must name a file within the folder, such as src/main.c.")
    return str(path)


def _read(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the test file {path}: {cause}.") from None
    if len(data) > _MAX_BYTES:
        raise InputError(f"The test file {path} is over the limit of {_MAX_BYTES >> 20} MiB.")
    return decode(data, path)


def _kind(check: Any) -> str | None:
    if isinstance(check, str):
        return "code"
    keys = set(dict(check)) if isinstance(check, dict | Record) else set()
    return next((kind for kind, own in _KEYS_OF_KIND.items() if own & keys), None)


_KEYS_OF_KIND = {
    "command": {"command", "write"},
    "stdio": {"stdin", "stdout"},
    "call": {"call", "args", "expected"},
    "tests": {"file", "source"},
}

Check = Annotated[
    Annotated[str, Tag("code")]
    | Annotated[Call, Tag("call")]
    | Annotated[Stdio, Tag("stdio")]
    | Annotated[TestFile, Tag("tests")]
    | Annotated[CommandCheck, Tag("command")],
    Discriminator(
        _kind,
        custom_error_type="check",
        custom_error_message=(
            "a check is Python text (in YAML, quote it if it holds ': '), or a mapping with "
            "call and expected, stdin and stdout, command and write, or file"
        ),
    ),
]


def has_commands(checks: Iterable[Check]) -> bool:
    """Whether these are checks for `CommandChecks`, rather than for `PythonTests`."""
    return any(isinstance(check, CommandCheck) for check in checks)


def read_files(checks: Iterable[Check], folder: str | os.PathLike[str]) -> list[Check]:
    """The checks, with each file that they name and do not yet hold read from `folder`."""
    whole = []
    for check in checks:
        if isinstance(check, TestFile) and check.source is None:
            check = TestFile.read(Path(folder, check.file), module=check.module)
        elif isinstance(check, CommandCheck):
            unread = [name for name, text in check.files.items() if text is None]
            check = check.replace(files=check.files | {n: _read(Path(folder, n)) for n in unread})
        whole.append(check)
    return whole
