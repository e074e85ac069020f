"""A workbook reads like the clean CSV, or the error names the cause."""

import contextlib
import random
from datetime import date

import pytest

from reflexion_graph import InputError
from reflexion_graph.bench import bench
from reflexion_graph.datasets import load_dataset, score
from reflexion_graph.files import limits
from reflexion_graph.files.rows import read_rows
from reflexion_graph.files.workbooks import _NO_VALUE
from tests.support.workbooks import Raw, write_workbook

HEAD = ["ID", "Question", "Answer"]
ROWS = [[1, "Six times seven?", 42], [2, "Two\nlines, é & <b>?", "yes"]]
CSV = 'id,question,answer\n1,Six times seven?,42\n2,"Two\nlines, é & <b>?",yes\n'
UNCALCULATED = Raw("><f>6*7</f><v />")


@pytest.fixture
def book(tmp_path):
    return lambda **sheets: write_workbook(tmp_path / "tasks.xlsx", **sheets)


FORMS = {
    "plain": {"Tasks": [HEAD, *ROWS]},
    "title": {"Tasks": [["Question"], [], HEAD, *ROWS], "merged": "A1:C2"},
    "margins": {"Tasks": [[], *([None, *row] for row in (HEAD, *ROWS))]},
    "gaps": {"Tasks": [HEAD, [], ROWS[0], [" "], HEAD, ROWS[1], ["", ""]]},
    "tall row": {"Tasks": [HEAD, ROWS[0], [], ROWS[1]], "merged": "B2:B3"},
    "notes first": {"Notes": [["question", "What we ask"]], "Empty": [], "Tasks": [HEAD, *ROWS]},
    "hidden copy": {"Old": [HEAD, ROWS[0]], "Tasks": [HEAD, *ROWS], "hidden": ["Old"]},
    "errors elsewhere": {
        "Tasks": [HEAD, *ROWS],
        "Sums": [[Raw('t="e"><v>#REF!</v>')]],
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_it_reads_like_the_csv(book, saved, form):
    assert load_dataset(book(**FORMS[form])) == load_dataset(saved("tasks.csv", CSV))


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (7.0, "7"),
        (1.125, "1.125"),
        (0.1 + 0.2, "0.3"),
        (1e-7, "0.0000001"),
        (123456789012345, "123456789012345"),
        ("007", "007"),
        (True, "TRUE"),
        (date(2024, 2, 1), "2024-02-01"),
        (Raw("><f>6*7</f><v>42</v>"), "42"),
        (Raw('t="str"><f>""</f><v></v>'), ""),
    ],
)
def test_a_cell_is_the_text_of_its_value(book, cell, text):
    [row] = read_rows(book(Tasks=[HEAD, [1, "Q", cell]]), keys=["question"])
    assert row.values["answer"] == text


def test_a_cell_that_is_merged_downwards_counts_in_each_row(book):
    problems = load_dataset(book(Tasks=[HEAD, ROWS[0], [2, "And 40 + 2?"]], merged="C2:C3"))
    assert [problem.answers for problem in problems] == [["42"], ["42"]]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"A": [HEAD, ROWS[0]], "B": [HEAD, ROWS[1]]}, "Several sheets hold rows: 'A', 'B'"),
        ({"A": [["x", "y"], [1, 2]]}, "No header names a column"),
        ({"A": [HEAD]}, "no rows"),
        ({"A": [[], HEAD, [1, "Q"]]}, "sheet 'A', row 3: 'answer' is empty"),
        ({"A": [HEAD, [1, "Q", Raw('t="e"><v>#DIV/0!</v>')]]}, "sheet 'A', row 2: .* #DIV/0!"),
        ({"A": [HEAD, [1, "Q", UNCALCULATED]]}, "A formula has no saved result"),
        ({"A": [HEAD, *ROWS], "Sums": [[UNCALCULATED]]}, "A formula has no saved result"),
        ({"A": [HEAD, *ROWS, [None, "Total", 42]]}, "row 4: .* a spreadsheet's total"),
    ],
)
def test_faults(book, sheets, message):
    with pytest.raises(InputError, match=message):
        load_dataset(book(**sheets))


def test_another_format_and_a_huge_sheet_are_named(book, saved, monkeypatch):
    with pytest.raises(InputError, match="have a password, or be in another format"):
        load_dataset(saved("renamed.xlsx", CSV))
    monkeypatch.setattr(limits, "WHOLE_BYTES", 10_000)
    with pytest.raises(InputError, match="Unpacked, it is larger"):
        load_dataset(book(Tasks=[HEAD, [1, "x" * 10_000, 1]]))


def test_damage_is_never_a_crash(book):
    path, rng = book(Tasks=[HEAD, *ROWS]), random.Random(0)
    whole, clean = path.read_bytes(), load_dataset(path)
    for _ in range(300):
        at = rng.randrange(len(whole))
        path.write_bytes(whole[:at] + rng.randbytes(1) + whole[at + rng.choice([1, 1, 9999]) :])
        with contextlib.suppress(InputError):
            assert load_dataset(path) == clean


def test_samples_and_a_graders_tasks_may_be_workbooks(book, tmp_path):
    samples = write_workbook(tmp_path / "s.xlsx", S=[["task_id", "reply"], [1, 42], [2, "no"]])
    assert score(book(Tasks=[HEAD, *ROWS]), samples).passed == 1
    tasks = book(Tasks=[["prompt", "expected"], ["Six times seven?", 42]])
    results = bench(tasks, lambda brief: "42", grader=lambda t, d, e: d == e, out=tmp_path / "out")
    assert results.row().pass_at_1.value == 1


@pytest.mark.parametrize(
    ("cell", "unsaved"),
    [
        ('<c r="A1" t="str"><f>B1</f></c>', True),
        ('<c r="A1">\n  <f>B1</f>\n  <v/>\n</c>', True),
        ('<c r="A1" t="str"><f>""</f><v></v></c>', False),
        ('<c r="A1">\n  <f>B1</f>\n  <v>2</v>\n</c>', False),
    ],
)
def test_a_formula_with_no_saved_result_is_found_however_it_is_laid_out(cell, unsaved):
    assert bool(_NO_VALUE.search(cell.encode())) is unsaved
