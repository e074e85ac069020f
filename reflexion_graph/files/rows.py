"""Files that hold many records: JSON Lines, a JSON array, CSV, a YAML list or Parquet."""

import ast
import csv
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from reflexion_graph.errors import InputError, missing_extra
from reflexion_graph.files import limits
from reflexion_graph.files.documents import (
    parse_json,
    parse_yaml,
    plain_key,
    plain_keys,
    suffix,
    unfenced,
)
from reflexion_graph.files.errors import StrPath, fault, located, place, too_large
from reflexion_graph.files.tasks import is_blank, keep_text
from reflexion_graph.files.text import open_text

UNNAMED = "unnamed_column_"
"""The key of a CSV column without a header is this and its number, from 1."""
_HEADER_LINES = 50
_PARQUET_BATCH = 16  # one row may hold many megabytes of tests
_COMMENTS = ("#", "//", "```")
_STRING = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")(\s++(?=['"]))?""")


@dataclass(frozen=True)
class Row:
    values: dict[str, Any]
    """By plain key: lower case, with underscores."""
    where: str
    """The file and line, for a message."""
    folder: Path = Path()
    """Where the files that it names are."""
    position: int = 0
    """In its data set, from 0."""
    delimiter: str | None = None
    """Set for a row of a CSV file, where every value is text."""

    def text(self, key: str) -> str:
        """A value that must be there, and be text."""
        value = self.values.get(key)
        if is_blank(value):
            raise InputError(f"{key!r} is {'empty' if key in self.values else 'missing'}.")
        if not isinstance(value, str):
            raise InputError(f"{key!r} must be text, not {type(value).__name__}.")
        return value

    def optional(self, key: str) -> str:
        """Text that may be missing or empty."""
        return "" if is_blank(self.values.get(key)) else self.text(key)

    def texts(self, key: str) -> list[str]:
        """A list of texts that must not be empty."""
        items = self.data(key)
        if not (isinstance(items, list) and items and all(isinstance(x, str) for x in items)):
            raise InputError(f"{key!r} must be a list of texts, with at least one.")
        return list(items)

    def identity(self, *keys: str) -> str:
        """The id under the first of these keys that is there, or else the row's position."""
        return next((self.name(key) for key in keys if key in self.values), str(self.position))

    def name(self, key: str) -> str:
        """An id, which may be written as a whole number."""
        value = self.values.get(key)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return str(value) if type(value) is int else self.text(key).strip()

    def data(self, key: str) -> Any:
        """A value that may be a list or a mapping, also when a cell spells one."""
        value = self.values.get(key)
        return _cell_data(value) if isinstance(value, str) else value


class _Record(NamedTuple):
    where: str
    data: Any
    delimiter: str | None = None


def read_rows(path: StrPath, *, keys: Collection[str]) -> Iterator[Row]:
    """Each record in a file. `keys` are the known ones, by which a CSV header is found."""
    return _rows(_records(path, keys), path)


def given_rows(items: Iterable[Any]) -> Iterator[Row]:
    """Rows that a program gives as dicts. A text alone is a prompt."""
    given = ({"prompt": item} if isinstance(item, str) else item for item in items)
    return _rows((_Record(f"Task {n}", data) for n, data in enumerate(given, 1)), "tasks")


def _rows(records: Iterable[_Record], path: StrPath) -> Iterator[Row]:
    count = 0
    for count, (where, data, delimiter) in enumerate(records, 1):
        with located(where):
            if count > limits.ROWS:
                raise InputError(f"There are more rows than the limit of {limits.ROWS:,}.")
            if not isinstance(data, dict):
                raise InputError(f"A row must be a mapping, not {type(data).__name__}.")
            values = plain_keys(data)
        yield Row(values, where, Path(path).parent, delimiter=delimiter)
    if not count:
        raise fault(path, None, "The file has no rows.")


def _records(path: StrPath, keys: Collection[str]) -> Iterator[_Record]:
    """The suffix tells the format. For JSON's two forms, and for a pipe, the first line does."""
    if _is_parquet(path):
        yield from _parquet_records(path)
        return
    with open_text(path, limits.DATA_BYTES) as file:
        lines = (line.strip() for line in file.read(65536).split("\n"))
        first = next((line for line in lines if line and not line.startswith(_COMMENTS)), "")
        file.seek(0)
        kind = suffix(path)
        is_json = kind in (".json", ".jsonl", ".ndjson") or first[:1] in "[{"
        if kind in (".yaml", ".yml"):
            text = file.read(limits.YAML_BYTES + 1)
            for line, data in parse_yaml(text, path, keep_text, items=True):
                yield _Record(place(path, line), data)
        elif first and (kind in (".csv", ".tsv") or not is_json):
            yield from _csv_records(file, path, keys)
        elif first[:1] == "[" or first == "{" or (kind == ".json" and first[-1:] not in "}"):
            yield from _json_records(file, path)
        else:
            yield from _json_lines(file, path)


def _json_records(file: TextIO, path: StrPath) -> Iterator[_Record]:
    text = file.read(limits.WHOLE_BYTES + 1)
    if len(text) > limits.WHOLE_BYTES:
        raise too_large(path, limits.WHOLE_BYTES, "This JSON, which is not JSON Lines,")
    data = parse_json(unfenced(text), path)
    for number, item in enumerate(data if isinstance(data, list) else [data], 1):
        yield _Record(f"{path}, item {number}", item)


def _json_lines(file: TextIO, path: StrPath) -> Iterator[_Record]:
    for number, line in enumerate(iter(lambda: file.readline(limits.WHOLE_BYTES + 1), ""), 1):
        if len(line) > limits.WHOLE_BYTES:
            raise too_large(path, limits.WHOLE_BYTES, "This line", number)
        if number > 3 * limits.ROWS:
            raise fault(path, number, f"There are more rows than the limit of {limits.ROWS:,}.")
        text = line.strip().strip("\ufeff\x1a")  # marks that joining files leaves behind
        if text and not text.startswith(_COMMENTS):
            yield _Record(place(path, number), parse_json(text, path, number))


def _csv_records(file: TextIO, path: StrPath, keys: Collection[str]) -> Iterator[_Record]:
    start, delimiter, header = _find_header(file, path, keys)
    names: list[str] = []
    for number, name in enumerate(map(plain_key, header), 1):
        if name in names and name in keys:
            raise fault(path, start, f"There are two columns named {name!r}.")
        names.append(f"{name}_{number}" if name in names else name or f"{UNNAMED}{number}")
    file.seek(0)
    for _ in range(start):
        file.readline()
    # The csv module has one limit for the whole process, so it is raised and never lowered.
    csv.field_size_limit(max(csv.field_size_limit(), limits.WHOLE_BYTES))
    padded = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=padded, strict=True)
    line = start + 1
    try:
        for cells in reader:
            where, line = place(path, line), start + reader.line_num + 1
            if _is_filler(cells, header):
                continue
            if any(cell.strip() for cell in cells[len(names) :]):
                raise InputError(
                    f"{where}: There are {len(cells)} cells under {len(names)} columns. "
                    f"Put a cell that holds {delimiter!r} in quotes."
                )
            pairs = zip(names, cells + [""] * len(names), strict=False)
            data = {name: cell for name, cell in pairs if cell or not name.startswith(UNNAMED)}
            yield _Record(where, data, delimiter)
    except csv.Error as error:
        cause = f"Invalid CSV ({error}). Close each quoted cell, and double the quotes in it."
        raise fault(path, line, cause) from None


def _find_header(file: TextIO, path: StrPath, keys: Collection[str]) -> tuple[int, str, list[str]]:
    """The line, delimiter and cells of the header: the early line that names the most `keys`."""
    most, best = 0, None
    for number in range(1, _HEADER_LINES + 1):
        line = file.readline(65536)
        for delimiter in ",;\t|":
            cells = [c.replace('"', "") for c in next(csv.reader([line], delimiter=delimiter), [])]
            if (known := len({plain_key(cell) for cell in cells}.intersection(keys))) > most:
                most, best = known, (number, delimiter, cells)
        if most > 1:
            break
    if best is None:
        cause = "No header names a column that is known here"
        raise fault(path, None, f"{cause}: {', '.join(sorted(keys))}.")
    return best


def _is_filler(cells: list[str], header: list[str]) -> bool:
    """An empty row, a comment, a code fence, or the header again where two files were joined."""
    filled = [cell for cell in cells if cell.strip("\x1a").strip()]
    if len(filled) == 1 and "\n" not in cells[0]:
        return len(header) > 1 and cells[0].startswith(("# ", "```"))
    pairs = zip(cells, header, strict=False)
    return not filled or all(plain_key(a[:200]) == plain_key(b) for a, b in pairs)


def _cell_data(cell: str) -> Any:
    """The list or mapping that a cell spells in JSON or, as pandas does, in Python; or its text."""
    text = cell.strip()
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return cell
    try:
        return parse_json(text, "")
    except InputError:
        # NumPy writes ['a' 'b'], which Python would join into one string.
        text = _STRING.sub(lambda string: string[1] + ("," if string[2] else ""), text)
    try:
        return parse_json(json.dumps(ast.literal_eval(text)), "")
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell


def require_parquet() -> None:
    if find_spec("pyarrow") is None:
        raise missing_extra("parquet", "A Parquet file")


def _is_parquet(path: StrPath) -> bool:
    """Judged by content, since a download has no suffix yet. A pipe cannot be read twice."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(5) == b"PAR1\x15"


def _parquet_records(path: StrPath) -> Iterator[_Record]:
    require_parquet()
    arrow, parquet = import_module("pyarrow"), import_module("pyarrow.parquet")
    try:
        with open(path, "rb") as file:
            batches = parquet.ParquetFile(file).iter_batches(_PARQUET_BATCH)
            for number, data in enumerate((r for batch in batches for r in batch.to_pylist()), 1):
                yield _Record(f"{path}, row {number}", data)
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise fault(path, None, f"The Parquet data is damaged or cut short ({error}).") from None
