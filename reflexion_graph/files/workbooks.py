"""The sheets of an Excel workbook, with each cell as the text that a clean CSV would hold."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Sheet:
    where: str
    name: str
    _sheet: CalamineSheet
    _unsaved: set[str]
    """The addresses, on any sheet, of formulas with no saved result."""

    @property
    def height(self) -> int:
        return self._sheet.total_height + 1

    def top(self, count: int) -> list[list[str]]:
        return [list(map(_text, row)) for row in self._sheet.to_python(False, count)]

    def rows(self, start: int) -> Iterator[tuple[int, list[str]]]:
        """The number and the cells of each row below row `start`."""
        rows: list[list[Any]] = self._sheet.to_python(False, preserve_errors=True)
        for (top, column), (bottom, _) in self._sheet.merged_cell_ranges:
            if top >= start and column < len(rows[0]):  # a merged cell counts in each of its rows
                for row in rows[top + 1 : bottom + 1]:
                    if any(cell != "" for cell in row):
                        row[column] = rows[top][column]
        for number, row in enumerate(rows[start:], start + 1):
            for column, cell in enumerate(row, 1):
                if isinstance(cell, CellError):
                    cause = f"It holds the error {cell.value}. Fix its formula."
                elif cell == "" and self._unsaved and _address(column, number) in self._unsaved:
                    cause = "Its formula has no saved result. Save it in a spreadsheet program."
                else:
                    continue
                raise InputError(f"{self.where}, cell {_address(column, number)}: {cause}")
            yield number, list(map(_text, row))


def visible_sheets(path: StrPath) -> list[Sheet]:
    with open_bytes(path, limits.WHOLE_BYTES) as file:
        try:
            unsaved = _unsaved(file, path)
            file.seek(0)
            with CalamineWorkbook.from_filelike(file) as book:
                sheets = [
                    book.get_sheet_by_name(about.name, load_merged_cells=True)
                    for about in book.sheets_metadata
                    if (about.typ, about.visible)
                    == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
                ]
        except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            cause = "It may be damaged, have a password, or be in another format"
            raise fault(path, None, f"The workbook cannot be read ({error}). {cause}.") from None
    return [Sheet(f"{path}, sheet {each.name!r}", each.name, each, unsaved) for each in sheets]


def _unsaved(file: IO[bytes], path: StrPath) -> set[str]:
    with zipfile.ZipFile(file) as book:
        parts = [part for part in book.infolist() if part.filename.endswith(".xml")]
        if sum(part.file_size for part in parts) > limits.WHOLE_BYTES:
            raise too_large(path, limits.WHOLE_BYTES, "Unpacked, it")
        return {
            address.decode() for part in parts for address in _NO_VALUE.findall(book.read(part))
        }


def _text(cell: object) -> str:
    """A number has the 15 digits that Excel shows, whatever its format. A date is in ISO form."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{Decimal(f'{cell:.15g}'):f}"
    return str(cell).replace("\r\n", "\n")


def _address(column: int, row: int) -> str:
    letters = ""
    while column:
        column, last = divmod(column - 1, 26)
        letters = chr(ord("A") + last) + letters
    return f"{letters}{row}"
