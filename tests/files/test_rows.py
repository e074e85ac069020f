import contextlib
import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflexion_graph.errors import InputError
from reflexion_graph.files.rows import DataRow, read_rows

KEYS = ("task_id", "prompt")
ROWS = [{"task_id": "a", "prompt": '  x, "y";\nz\u2028'}, {"task_id": "b", "prompt": "é"}]
A, B = (json.dumps(row, ensure_ascii=False) for row in ROWS)


def table(delimiter=",", header=KEYS):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([header, *(row.values() for row in ROWS)])
    return file.getvalue()


FORMS = {
    "lines.jsonl": f"{A}\n{B}",
    "gaps.jsonl": f"\n# made today\n{A}\r\n \n\ufeff{B}\n\n",
    "lines.json": f"{A}\n{B}\n",
    "fenced.jsonl": f"```json\n{A}\n{B}\n```\n",
    "array.json": json.dumps(ROWS, indent=1),
    "array.jsonl": json.dumps(ROWS),
    "no-suffix": f"{A}\n{B}",
    "list.yaml": f"- {json.dumps(ROWS[0])}\n- Task ID: b\n  prompt: é\n",
    "plain.csv": table(),
    "semicolons.csv": table(";"),
    "tabs.txt": table("\t"),
    "hint.csv": "sep=;\r\n" + table(";"),
    "title.csv": '[Draft] My "tasks, by prompt\r\n,\r\n' + table(),
    "case.CSV": table(header=["Task ID", "PROMPT "]),
    "blank-rows.csv": table().replace("\r\n", ",,\r\n,,,\r\n\r\n"),
    "header-again.csv": table().replace("\r\nb,", "\r\ntask_id,prompt\r\nb,"),
    "padded.csv": table().replace("id,", "id, ").replace("a,", "a, ").replace("b,", "b, "),
    "fenced.csv": f"```csv\n{table()}```\n",
}


@pytest.mark.parametrize("name", FORMS)
def test_forms_of_the_same_rows(saved, name):
    assert [row.values for row in read_rows(saved(name, FORMS[name]), keys=KEYS)] == ROWS


@pytest.mark.parametrize(
    ("name", "lines"),
    [("gaps.jsonl", [3, 5]), ("title.csv", [4, 6]), ("list.yaml", [1, 2])],
)
def test_rows_know_their_line(saved, name, lines):
    path = saved(name, FORMS[name])
    assert [row.where for row in read_rows(path, keys=KEYS)] == [f"{path}, line {n}" for n in lines]


@pytest.mark.parametrize("end", ["", ","])
def test_a_comment_that_cannot_be_a_row_is_skipped(saved, end):
    [row] = read_rows(saved("a.csv", f"task_id,prompt\n# Easy ones{end}\na,Go\n"), keys=KEYS)
    assert row.values == {"task_id": "a", "prompt": "Go"}


@pytest.mark.parametrize("end", ["", ","])
def test_a_prompt_that_looks_like_a_comment_is_not_dropped(saved, end):
    with pytest.raises(InputError, match="line 3: This row may be a comment"):
        list(read_rows(saved("a.csv", f"prompt,task_id\nGo,a\n# Add up{end}\n"), keys=KEYS))


def test_a_long_cell(saved):
    [row] = read_rows(saved("a.csv", "task_id,prompt\na," + "x" * 200_000), keys=KEYS)
    assert len(row.text("prompt")) == 200_000


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", "\n", "no rows"),
        ("a.csv", "task_id,prompt\n", "no rows"),
        ("a.jsonl", f"{A}\n{B[:-9]}", "line 2: Invalid JSON"),
        ("a.jsonl", f"{A},\n{B}", "line 1: Invalid JSON"),
        ("a.json", f"[{A}, 7]", "item 2: A row must be a mapping"),
        ("a.jsonl", f"{A}\n7", "line 2: A row must be a mapping, not int"),
        ("a.json", f"[{A},\n{B}", "line 2: Invalid JSON"),
        ("a.jsonl", '{"task_id": 1, "Task ID": 2}', "line 1: .* two spellings"),
        ("a.csv", "a,b\n1,2", "No header .* prompt, task_id"),
        ("a.csv", "task_id,prompt,Prompt\n1,2,3", "line 1: .* two columns named 'prompt'"),
        ("a.csv", "task_id,prompt\na,f(1, 2)", "line 2: There are 3 cells under 2 columns"),
        ("a.csv", 'task_id,prompt\na,b\nc,"open\nd,e\n', "line 3: Invalid CSV"),
    ],
)
def test_faults(saved, name, text, message):
    with pytest.raises(InputError, match=message):
        list(read_rows(saved(name, text), keys=KEYS))


@pytest.mark.parametrize(
    ("cell", "data"),
    [
        ('["a", "b"]', ["a", "b"]),
        ("['a', {'expected': None}]", ["a", {"expected": None}]),
        ("['a' 'b, c'\n \"d' 'e\"]", ["a", "b, c", "d' 'e"]),
        ("[1] == [f()]", "[1] == [f()]"),
        ("assert f()", "assert f()"),
    ],
)
def test_a_cell_may_spell_a_list(cell, data):
    assert DataRow({"checks": cell}, "here").data("checks") == data


@pytest.mark.parametrize("value", [7, 7.0, " 7 "])
def test_an_id_may_be_a_number(value):
    assert DataRow({"task_id": value}, "here").name("task_id") == "7"


@pytest.mark.slow
@settings(max_examples=200)
@given(
    name=st.sampled_from(list(FORMS)),
    at=st.integers(0, 90),
    cut=st.integers(0, 9),
    noise=st.text("\"'\n\r\t,;:[]{}\\#&*!?|-`\0\xa0", max_size=3),
)
def test_damage_is_never_a_crash(tmp_path_factory, name, at, cut, noise):
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes((FORMS[name][:at] + noise + FORMS[name][at + cut :]).encode())
    with contextlib.suppress(InputError):
        assert all(isinstance(row.values, dict) for row in read_rows(path, keys=KEYS))
