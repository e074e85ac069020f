"""Small Excel workbooks, with their cells stored as Excel stores them."""

import zipfile
from datetime import date
from xml.sax.saxutils import escape

_NS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_NS}/spreadsheetml/2006/main"'
_LINKS = f"{_NS}/officeDocument/2006/relationships"


class Raw(str):
    """A cell's XML after its address, such as `><f>1+1</f><v>2</v>`."""


def _cell(value):
    if isinstance(value, Raw):
        return value
    if isinstance(value, str):
        return f't="inlineStr"><is><t xml:space="preserve">{escape(value)}</t></is>'
    if isinstance(value, date):
        return f's="1"><v>{(value - date(1899, 12, 30)).days}</v>'
    return f't="b"><v>{value:d}</v>' if isinstance(value, bool) else f"><v>{value!r}</v>"


def _sheet(rows, merged):
    data = "".join(
        f'<row r="{number}">'
        + "".join(
            f'<c r="{column}{number}" {_cell(value)}</c>'
            for column, value in zip("ABCDEFGH", row, strict=False)
            if value is not None
        )
        + "</row>"
        for number, row in enumerate(rows, 1)
    )
    merges = f'<mergeCells><mergeCell ref="{merged}"/></mergeCells>' if merged else ""
    return f"<worksheet {_MAIN}><sheetData>{data}</sheetData>{merges}</worksheet>"


def _links(kind, targets):
    links = "".join(
        f'<Relationship Id="r{n}" Type="{_LINKS}/{kind}" Target="{target}"/>'
        for n, target in enumerate(targets)
    )
    return f'<Relationships xmlns="{_NS}/package/2006/relationships">{links}</Relationships>'


def write_workbook(path, *, hidden=(), merged=None, **sheets):
    files = [f"worksheets/sheet{n}.xml" for n in range(len(sheets))]
    listed = "".join(
        f'<sheet name="{name}" sheetId="{n + 1}" r:id="r{n}" '
        f'state="{"hidden" if name in hidden else "visible"}"/>'
        for n, name in enumerate(sheets)
    )
    parts = {
        "_rels/.rels": _links("officeDocument", ["xl/workbook.xml"]),
        "xl/_rels/workbook.xml.rels": _links("worksheet", files),
        "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_LINKS}">'
        f"<sheets>{listed}</sheets></workbook>",
        "xl/styles.xml": f'<styleSheet {_MAIN}><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/>'
        "</cellXfs></styleSheet>",
    }
    for file, rows in zip(files, sheets.values(), strict=True):
        parts[f"xl/{file}"] = _sheet(rows, merged)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
        for name, text in parts.items():
            book.writestr(name, text)
    return path
