"""Files that hold many records: JSON Lines, a JSON array, CSV, Excel, YAML or Parquet."""

import ast
import csv
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from reflexion_graph.errors import InputError, missing_extra
from reflexion_graph.files import limits
from reflexion_graph.files.documents import (
    is_blank,
    parse_json,
    parse_yaml,
    plain_key,
    plain_keys,
    suffix,
)
from reflexion_graph.files.errors import StrPath, fault, located, place, too_large
from reflexion_graph.files.tasks import keep_text
from reflexion_graph.files.text import open_text
from reflexion_graph.files.workbooks import rows_below, top_rows, visible_sheets

UNNAMED = "unnamed_column_"
"""The key of a column with no header is this prefix and the column's number, from 1."""
_HEADER_LINES = 50
_PARQUET_BATCH = 16  # one row may hold many megabytes of tests
_COMMENTS = ("#", "//", "```")
_STRING = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")(\s++(?=['"]))?""")


@dataclass(frozen=True)
class DataRow:
    """One record of a data set, or of a file of samples or runs."""

    values: dict[str, Any]
    """The values, under keys in lower case with underscores."""
    where: str
    """The file and the line, as an error names them."""
    folder: Path = Path()
    """The folder that paths in the row are relative to."""
    position: int = 0
    """The row's position in its data set, from 0."""
    delimiter: str | None = None
    """What separates the cells of a table, whose values are all text. A workbook has a comma."""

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
        """A value of any type. Text that spells a list or a mapping is parsed."""
        value = self.values.get(key)
        return _cell_data(value) if isinstance(value, str) else value


class _Header(NamedTuple):
    known: int
    """How many of its cells name a known key."""
    line: int
    delimiter: str
    cells: list[str]


def read_rows(path: StrPath, *, keys: Collection[str]) -> Iterator[DataRow]:
    """Each row of a file. A table's header is the line that names some of the `keys`."""
    if _is_parquet(path):
        rows = _parquet_rows(path)
    elif suffix(path) in (".xlsx", ".xlsm"):
        rows = _workbook_rows(path, keys)
    else:
        rows = _text_rows(path, keys)
    if (first := next(rows, None)) is None:
        raise fault(path, None, "The file has no rows.")
    yield first
    yield from rows


def given_rows(tasks: Collection[Any]) -> Iterator[DataRow]:
    """The rows of tasks that a program gives, each as a mapping or as a prompt alone."""
    _check_count(len(tasks), "tasks")
    for number, task in enumerate(tasks, 1):
        yield as_row({"prompt": task} if isinstance(task, str) else task, f"Task {number}")


def as_row(data: Any, where: str, path: StrPath = "", delimiter: str | None = None) -> DataRow:
    with located(where):
        if not isinstance(data, Mapping):
            raise InputError(f"A row must be a mapping, not {type(data).__name__}.")
        return DataRow(plain_keys(data), where, Path(path).parent, delimiter=delimiter)


def _check_count(rows: int, path: StrPath) -> None:
    """Each reader counts its rows first, which is far quicker than building them."""
    if rows > limits.ROWS:
        raise fault(path, None, f"There are more rows than the limit of {limits.ROWS:,}.")


def _text_rows(path: StrPath, keys: Collection[str]) -> Iterator[DataRow]:
    """The suffix gives the format. The first line decides for a pipe, and which JSON it is."""
    kind = suffix(path)
    with open_text(path, limits.DATA_BYTES) as file:
        lines = (line.strip() for line in file.read(65536).split("\n"))
        first = next((line for line in lines if line and not line.startswith(_COMMENTS)), "")
        file.seek(0)
        is_json = kind in (".json", ".jsonl", ".ndjson") or first[:1] in "[{"
        if kind in (".yaml", ".yml"):
            text = file.read(limits.YAML_BYTES + 1)
            for line, data in parse_yaml(text, path, keep_text, items=True):
                yield as_row(data, place(path, line), path)
        elif first and (kind in (".csv", ".tsv") or not is_json):
            yield from _csv_rows(file, path, keys)
        elif first[:1] == "[" or first == "{" or (kind == ".json" and first[-1:] not in "}"):
            yield from _json_rows(file, path)
        else:
            _check_count(sum(1 for _ in islice(_json_lines(file, path), limits.ROWS + 1)), path)
            for number, text in _json_lines(file, path):
                yield as_row(parse_json(text, path, number), place(path, number), path)


def _json_rows(file: TextIO, path: StrPath) -> Iterator[DataRow]:
    text = file.read(limits.WHOLE_BYTES + 1)
    if len(text) > limits.WHOLE_BYTES:
        raise too_large(path, limits.WHOLE_BYTES, "This JSON, which is not JSON Lines,")
    data = parse_json(text, path)
    items = data if isinstance(data, list) else [data]
    _check_count(len(items), path)
    for number, item in enumerate(items, 1):
        yield as_row(item, f"{path}, item {number}", path)


def _json_lines(file: TextIO, path: StrPath) -> Iterator[tuple[int, str]]:
    file.seek(0)
    for number, line in enumerate(iter(lambda: file.readline(limits.WHOLE_BYTES + 1), ""), 1):
        if len(line) > limits.WHOLE_BYTES:
            raise too_large(path, limits.WHOLE_BYTES, "This line", number)
        if number > 3 * limits.ROWS:
            raise fault(path, number, f"There are more rows than the limit of {limits.ROWS:,}.")
        text = line.strip().strip("\ufeff\x1a")  # joining files leaves these marks
        if text and not text.startswith(_COMMENTS):
            yield number, text


def _csv_rows(file: TextIO, path: StrPath, keys: Collection[str]) -> Iterator[DataRow]:
    # The csv module has one limit for the whole process, so it is raised and never lowered.
    csv.field_size_limit(max(csv.field_size_limit(), limits.WHOLE_BYTES))
    readings = (
        [
            (mark, [c.replace('"', "") for c in next(csv.reader([line], delimiter=mark), [])])
            for mark in ",;\t|"
        ]
        for line in iter(lambda: file.readline(65536), "")
    )
    header = _find_header(readings, keys)
    if not header.known:
        raise _no_header(path, keys)
    filled = (cells for _, cells in _csv_cells(file, path, header) if any(cells))
    _check_count(sum(1 for _ in islice(filled, limits.ROWS + 1)), path)
    return _table_rows(_csv_cells(file, path, header), header, keys, path, f"{path}, line")


def _csv_cells(file: TextIO, path: StrPath, header: _Header) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row under the header."""
    file.seek(0)
    for _ in range(header.line):
        file.readline()
    padded = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    reader = csv.reader(file, delimiter=header.delimiter, skipinitialspace=padded, strict=True)
    line = header.line + 1
    try:
        for cells in reader:
            yield line, cells
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        cause = f"Invalid CSV ({error}). Close each quoted cell, and double the quotes in it."
        raise fault(path, line, cause) from None


def _workbook_rows(path: StrPath, keys: Collection[str]) -> Iterator[DataRow]:
    """The rows of the one visible sheet that has a header."""
    found = [
        (sheet, _find_header(([(",", cells)] for cells in top_rows(sheet, _HEADER_LINES)), keys))
        for sheet in visible_sheets(path)
    ]
    # A sheet of notes may name one key, so a header with several keys wins over that.
    tables = [each for each in found if each[1].known > 1] or [e for e in found if e[1].known]
    if not tables:
        raise _no_header(path, keys)
    if len(tables) > 1:
        names = ", ".join(repr(sheet.name) for sheet, _ in tables)
        raise fault(
            path, None, f"Several sheets hold rows: {names}. Hide all but one, or join them."
        )
    [(sheet, header)] = tables
    _check_count(sheet.total_height + 1 - header.line, path)
    label = f"{path}, sheet {sheet.name!r}, row"
    return _table_rows(rows_below(sheet, header.line, label), header, keys, path, label)


def _table_rows(
    lines: Iterable[tuple[int, list[str]]],
    header: _Header,
    keys: Collection[str],
    path: StrPath,
    label: str,
) -> Iterator[DataRow]:
    """Name the cells of each numbered line. In an error, `label` comes before the number."""
    names: list[str] = []
    for number, name in enumerate(map(plain_key, header.cells), 1):
        if name in names and name in keys:
            raise InputError(f"{label} {header.line}: There are two columns named {name!r}.")
        names.append(f"{name}_{number}" if name in names else name or f"{UNNAMED}{number}")
    starts_with_text = names[0] in keys and not names[0].endswith("id")
    for line, cells in lines:
        if _is_filler(cells, header.cells):
            if starts_with_text and "".join(cells).startswith("# "):
                cause = "This row may be a comment. Delete it, or put a 'task_id' column first."
                raise InputError(f"{label} {line}: {cause}")
            continue
        if any(cell.strip() for cell in cells[len(names) :]):
            raise InputError(
                f"{label} {line}: There are {len(cells)} cells under {len(names)} columns. "
                f"Put a cell that holds {header.delimiter!r} in quotes."
            )
        pairs = zip(names, cells + [""] * len(names), strict=False)
        data = {name: cell for name, cell in pairs if cell or not name.startswith(UNNAMED)}
        yield as_row(data, f"{label} {line}", path, header.delimiter)


def _find_header(lines: Iterable[list[tuple[str, list[str]]]], keys: Collection[str]) -> _Header:
    """The first line that names several `keys`, or else the first that names one.

    Each of the `lines` is given once for every possible delimiter, split by that delimiter.
    """
    best = _Header(0, 0, "", [])
    for number, readings in enumerate(islice(lines, _HEADER_LINES), 1):
        for delimiter, cells in readings:
            if (known := len({plain_key(cell) for cell in cells}.intersection(keys))) > best.known:
                best = _Header(known, number, delimiter, cells)
        if best.known > 1:
            break
    return best


def _no_header(path: StrPath, keys: Collection[str]) -> InputError:
    cause = "No header names a column that is known here"
    return fault(path, None, f"{cause}: {', '.join(sorted(keys))}.")


def _is_filler(cells: list[str], header: list[str]) -> bool:
    """Whether a row is empty, a comment, a code fence, or a repeat of the header."""
    filled = [cell for cell in cells if cell.strip("\x1a").strip()]
    if len(filled) == 1 and "\n" not in cells[0]:
        return len(header) > 1 and cells[0].startswith(("# ", "```"))
    pairs = zip(cells, header, strict=False)
    return not filled or all(plain_key(a[:200]) == plain_key(b) for a, b in pairs)


def _cell_data(cell: str) -> Any:
    """Parse a list or a mapping in JSON, or in Python as pandas writes it. Other text stays."""
    text = cell.strip()
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return cell
    try:
        return parse_json(text, "")
    except InputError:
        # pandas writes an array as ['a' 'b']. Without a comma, Python would join the strings.
        text = _STRING.sub(lambda string: string[1] + ("," if string[2] else ""), text)
    try:
        return parse_json(json.dumps(ast.literal_eval(text)), "")
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell


def require_parquet() -> None:
    if find_spec("pyarrow") is None:
        raise missing_extra("parquet", "A Parquet file")


def _is_parquet(path: StrPath) -> bool:
    """Parquet has several suffixes, so check the content. A pipe can be read only once."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(5) == b"PAR1\x15"


def _parquet_rows(path: StrPath) -> Iterator[DataRow]:
    require_parquet()
    arrow, parquet = import_module("pyarrow"), import_module("pyarrow.parquet")
    try:
        with open(path, "rb") as file:
            table = parquet.ParquetFile(file)
            _check_count(table.metadata.num_rows, path)
            batches = table.iter_batches(_PARQUET_BATCH)
            for number, data in enumerate((r for batch in batches for r in batch.to_pylist()), 1):
                yield as_row(data, f"{path}, row {number}", path)
    except InputError:
        raise
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise fault(path, None, f"The Parquet data is damaged or cut short ({error}).") from None
