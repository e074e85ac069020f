import gzip
import os
import threading

import pytest

from reflexion_graph.errors import InputError
from reflexion_graph.files.text import read_text

TEXT = "prompt: café “x”\nchecks: []\n"


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_usual_encodings(saved, encoding, newline, pack):
    assert read_text(saved("a", pack(TEXT.replace("\n", newline).encode(encoding)))) == TEXT


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb".encode("utf-16")[:-1], "line 2: This is not UTF-16"),
        (b"PK\x03\x04\x14\0\0\0\x08\0\xa7\xff", "not UTF-8 .* a workbook"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-9], "damaged or cut short"),
    ],
)
def test_what_cannot_be_read_is_named(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_text(saved("a", content))


@pytest.mark.parametrize("name", ["absent", "."])
def test_not_a_file(tmp_path, name):
    with pytest.raises(InputError, match="Cannot read"):
        read_text(tmp_path / name)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes here")
def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[TEXT.encode()], daemon=True).start()
    assert read_text(pipe) == TEXT
