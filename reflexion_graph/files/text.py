"""Opening a file as text, within a size limit. The file may be gzipped, and may be a pipe."""

import gzip
import io
import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, TextIO

from reflexion_graph._util.decoding import decode, detect_encoding, undecodable
from reflexion_graph.errors import InputError
from reflexion_graph.files import limits
from reflexion_graph.files.errors import StrPath, fault, too_large


def read_text(path: StrPath, limit: int = limits.DOCUMENT_BYTES) -> str:
    """The text of a small file, with `\\n` for every line end."""
    with open_bytes(path, limit) as file:
        return decode(file.read(), path)


@contextmanager
def open_text(path: StrPath, limit: int) -> Iterator[TextIO]:
    """Open a large file as seekable text."""
    with open_bytes(path, limit) as file:
        encoding = detect_encoding(file.read(limits.ENCODING_BYTES), path)
        file.seek(0)
        try:
            with io.TextIOWrapper(file, encoding) as text:
                yield text
        except UnicodeDecodeError:
            raise undecodable(path, encoding) from None


@contextmanager
def open_bytes(path: StrPath, limit: int) -> Iterator[IO[bytes]]:
    """Open a file as unpacked, seekable bytes. The size is checked before anything is used."""

    def copy(source: IO[bytes] | gzip.GzipFile, most: int, what: str) -> IO[bytes]:
        target = stack.enter_context(tempfile.SpooledTemporaryFile(16 * limits.MIB))  # noqa: SIM115
        while chunk := source.read(limits.MIB):
            target.write(chunk)
            if target.tell() > most:
                raise too_large(path, most, what)
        return target

    with ExitStack() as stack:
        try:
            file: IO[bytes] = stack.enter_context(open(path, "rb"))
            if not os.path.isfile(path):
                file = copy(file, min(limit, limits.WHOLE_BYTES), "It")
            if (size := file.seek(0, io.SEEK_END)) > limit:
                raise too_large(path, limit)
            file.seek(0)
            if file.read(2) == b"\x1f\x8b":  # a pipe has no suffix to say that it is gzip
                file.seek(0)
                most = min(limit, max(limits.GZIP_FREE_BYTES, limits.GZIP_RATIO * size))
                file = copy(gzip.GzipFile(fileobj=file, mode="rb"), most, "Unpacked, it")
            file.seek(0)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise fault(path, None, f"The gzip data is damaged or cut short ({error}).") from None
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
        yield file
