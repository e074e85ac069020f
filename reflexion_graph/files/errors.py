"""Errors that name a file and a line."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from reflexion_graph.errors import InputError
from reflexion_graph.files.limits import MIB

StrPath = str | os.PathLike[str]


def place(path: StrPath, line: int | None = None) -> str:
    return f"{path}, line {line}" if line else str(path)


def fault(path: StrPath, line: int | None, cause: str) -> InputError:
    return InputError(f"{place(path, line)}: {cause}")


def too_large(path: StrPath, limit: int, what: str = "It", line: int | None = None) -> InputError:
    return fault(path, line, f"{what} is larger than the limit of {limit / MIB:,g} MiB.")


@contextmanager
def located(where: str) -> Iterator[None]:
    """Prefix the message of any `InputError` with `where`."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{where}: {error}") from None
