"""The kinds of check that a task can carry.

```yaml
checks:
  - assert add(1, 2) == 3                  # Python: asserts, doctests, check(candidate), tests
  - {call: "mean([1, 2])", expected: 1.5, tolerance: 1e-6}
  - {args: [1, 2], expected: 3}            # a call of the task's entry point
  - {stdin: "1 2", stdout: "3"}
  - {file: test_calc.py}                   # pytest or unittest
```
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import Discriminator, Field, JsonValue, Tag, field_validator, model_validator

from reflexion_graph.decoding import decode
from reflexion_graph.errors import InputError
from reflexion_graph.records import Record

__all__ = ["Call", "Check", "Stdio", "TestFile"]

_MAX_BYTES = 16 << 20

Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Call(Record):
    """A call and its value. JSON has only lists, so any sequence or generator may match one."""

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
    """The input of a script, and what it must print. Lines are compared word by word."""

    stdin: str = ""
    stdout: str
    tolerance: Tolerance = 0
    """How far each printed number may be off, as in `Call`."""

    @field_validator("stdin", "stdout", mode="before")
    @classmethod
    def _number_as_text(cls, value: Any) -> Any:
        return str(value) if type(value) in (int, float) else value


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
        try:
            with open(path, "rb") as file:
                data = file.read(_MAX_BYTES + 1)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"Cannot read the test file {path}: {cause}.") from None
        if len(data) > _MAX_BYTES:
            raise InputError(f"The test file {path} is over the limit of {_MAX_BYTES >> 20} MiB.")
        return cls(file=Path(path).name, source=decode(data, path), module=module)


def _kind(check: Any) -> str | None:
    if isinstance(check, str):
        return "code"
    if isinstance(check, dict | Record):
        keys = dict(check).keys()
        for kind, own_keys in _KEYS_OF_KIND.items():
            if not own_keys.isdisjoint(keys):
                return kind
    return None


_KEYS_OF_KIND = {
    "stdio": {"stdin", "stdout"},
    "call": {"call", "args", "expected"},
    "tests": {"file", "source"},
}

Check = Annotated[
    Annotated[str, Tag("code")]
    | Annotated[Call, Tag("call")]
    | Annotated[Stdio, Tag("stdio")]
    | Annotated[TestFile, Tag("tests")],
    Discriminator(
        _kind,
        custom_error_type="check",
        custom_error_message=(
            "a check is Python text (in YAML, quote it if it holds ': '), or a mapping with "
            "call and expected, stdin and stdout, or file"
        ),
    ),
]


def read_files(checks: Iterable[Check], folder: str | os.PathLike[str]) -> list[Check]:
    """The checks, with each test file that has no `source` yet read from `folder`."""
    return [
        TestFile.read(Path(folder, check.file), module=check.module)
        if isinstance(check, TestFile) and check.source is None
        else check
        for check in checks
    ]
