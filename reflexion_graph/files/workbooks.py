"""The sheets of an Excel workbook, with each cell as the text that a clean CSV would hold."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from decimal import Decimal
from typing import IO, Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from reflexion_graph.errors import InputError
from reflexion_graph.files import limits
from reflexion_graph.files.errors import StrPath, fault, too_large
from reflexion_graph.files.text import open_bytes

_FORMULA = rb"[^<>]*>\s*<f[^<>]*(?:/>|>[^<]*</f>)\s*"
_NO_VALUE = re.compile(
    rb'<c (?![^<>]*t="str"%b<v)[^<>]*?r="(\w+)"%b(?:<v ?/>|<v></v>)?\s*</c>' % (_FORMULA, _FORMULA)
)
"""A formula with no saved result, as libraries write it. calamine reads it as an empty cell."""


def visible_sheets(path: StrPath) -> list[CalamineSheet]:
    with open_bytes(path, limits.WHOLE_BYTES) as file:
        try:
            _check_parts(file, path)
            file.seek(0)
            with CalamineWorkbook.from_filelike(file) as book:
                return [
                    book.get_sheet_by_name(about.name, load_merged_cells=True)
                    for about in book.sheets_metadata
                    if (about.typ, about.visible)
                    == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
                ]
        except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            cause = "It may be damaged, have a password, or be in another format"
            raise fault(path, None, f"The workbook cannot be read ({error}). {cause}.") from None


def top_rows(sheet: CalamineSheet, count: int) -> list[list[str]]:
    return [list(map(_text, row)) for row in sheet.to_python(False, count)]


def rows_below(sheet: CalamineSheet, start: int, label: str) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each row below row `start`. Errors begin with `label`."""
    rows: list[list[Any]] = sheet.to_python(False, preserve_errors=True)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges:
        if top >= start and column < len(rows[0]):  # a merged cell counts in each of its rows
            for row in rows[top + 1 : bottom + 1]:
                if any(cell != "" for cell in row):
                    row[column] = rows[top][column]
    for number, row in enumerate(rows[start:], start + 1):
        if errors := [cell.value for cell in row if isinstance(cell, CellError)]:
            raise InputError(f"{label} {number}: A cell holds {errors[0]}. Fix its formula.")
        yield number, list(map(_text, row))


def _check_parts(file: IO[bytes], path: StrPath) -> None:
    with zipfile.ZipFile(file) as book:
        parts = [part for part in book.infolist() if part.filename.endswith(".xml")]
        if sum(part.file_size for part in parts) > limits.WHOLE_BYTES:
            raise too_large(path, limits.WHOLE_BYTES, "Unpacked, it")
        if any(_NO_VALUE.search(book.read(part)) for part in parts):
            cause = "A formula has no saved result. Save the workbook in a spreadsheet program."
            raise fault(path, None, cause)


def _text(cell: object) -> str:
    """A number has the 15 digits that Excel shows, whatever its format. A date is in ISO form."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{Decimal(f'{cell:.15g}'):f}"
    return str(cell).replace("\r\n", "\n")
