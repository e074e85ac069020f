import subprocess
import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from reflexion_graph._util.decoding import decode
from reflexion_graph.datasets import load_dataset


@pytest.mark.slow
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
@example("# coding: cp1251\nx = 'é'")
@example('<meta charset="windows-1251"> é')
@example("<meta charset='utf-16'> ab")
@example("a+AGE-b ~{<:~}")
@example("GIF89a é")
@example("\x1b$B\x1b[0m")
def test_valid_utf_8_is_always_read_as_utf_8(text):
    assert decode(text.encode(), "a") == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Přelož větu", "cp1250"),
        ("Doğru", "cp1254"),
        ("café", "mac-roman"),
        ("café", "cp1252"),
        ("20 °C", "cp1252"),
        ("привет", "cp1251"),
        ("こんにちは", "cp932"),
    ],
)
def test_a_code_page_is_read_and_named(tmp_path, caplog, text, encoding):
    (path := tmp_path / "a.csv").write_bytes(f"question;answer\r\n{text};1\r\n".encode(encoding))
    assert [problem.task.prompt for problem in load_dataset(path)] == [text]
    assert f"a.csv is not UTF-8, and was read as {encoding}" in caplog.text


@pytest.mark.slow
def test_an_accent_far_into_a_file(tmp_path):
    rows = "What is the name of the longest river in the world?,The Nile\n" * 4000
    (path := tmp_path / "a.csv").write_bytes(
        f"question,answer\n{rows}Who?,Muñoz\n".encode("cp1252")
    )
    assert load_dataset(path)[-1].answers == ["Muñoz"]


@pytest.mark.slow
def test_checks_do_not_import_chardet():
    code = "import sys, reflexion_graph.checks; assert 'chardet' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
