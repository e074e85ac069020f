"""Turning the bytes of a user's file into text."""

import logging
import re

from reflexion_graph.errors import InputError

_log = logging.getLogger(__name__)

_UNICODE = (
    *("ascii", "utf-8", "utf-8-sig"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
# Excel and editors save in these. If chardet may choose any encoding, it takes "20 °C" for Urdu.
_CODE_PAGES = (
    *(f"cp{number}" for number in (874, 932, 949, *range(1250, 1258))),
    *("iso8859-1", "mac-roman", "gb18030", "big5hkscs"),
)
_SURROGATE = re.compile("[\ud800-\udfff]")


def decode(data: bytes, name: object) -> str:
    """The text in `data`, with `\\n` for every line end. Errors call the file `name`."""
    encoding = detect_encoding(data, name)
    try:
        return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise undecodable(f"{name}, line {line}", encoding) from None


def detect_encoding(data: bytes, name: object) -> str:
    """The encoding of `data`. A code page can only be guessed, so a warning names it."""
    import chardet  # slow to import, and most runs read no file

    found = chardet.detect(
        data,
        max_bytes=len(data) + 1,
        include_encodings=_UNICODE + _CODE_PAGES,
        compat_names=False,
    )
    encoding = found["encoding"] or "ascii"
    if encoding not in _UNICODE and not data.isascii():
        message = "%s is not UTF-8, and was read as %s. If letters look wrong, save it as UTF-8."
        _log.warning(message, name, encoding)
        return encoding
    return encoding if encoding.startswith("utf") else "utf-8"


def undecodable(where: object, encoding: str) -> InputError:
    return InputError(
        f"{where}: This is not {encoding.removesuffix('-sig').upper()} text. Save it as UTF-8; "
        "for a workbook, choose CSV UTF-8."
    )


def refuse_surrogates(*texts: str) -> None:
    """Refuse half of a UTF-16 pair, such as an emoji that was cut. No request can carry one."""
    for text in texts:
        if found := _SURROGATE.search(text):
            before = text[max(found.start() - 30, 0) : found.start()]
            raise InputError(
                f"The text has half a character, {found[0]!a}, after {before!r}. Delete it."
            )
