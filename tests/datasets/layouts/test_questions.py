import json
import sys

import pytest

from reflexion_graph.datasets import grade, load_dataset
from reflexion_graph.errors import InputError


@pytest.fixture
def load(tmp_path):
    """The one problem in a CSV text, or in a row of JSON Lines."""

    def load(row):
        path = tmp_path / ("a.csv" if isinstance(row, str) else "a.jsonl")
        path.write_text(row if isinstance(row, str) else json.dumps(row), "utf-8")
        [problem] = load_dataset(path)
        return problem

    return load


@pytest.mark.parametrize(
    ("delimiter", "cell", "value"),
    [
        (",", "18", 18),
        (",", "-0.5", -0.5),
        (",", "1.250", "1.250"),
        (",", '"1,250"', 1250),
        (",", '"1,250.5"', 1250.5),
        (",", "1E-05", 0.00001),
        (",", "\uff11\uff18", 18),
        (";", "1250,5", 1250.5),
        (";", "0,125", 0.125),
        (";", "1.250,5", 1250.5),
        (";", "1\xa0250", 1250),
        (";", "1.250.000", 1250000),
    ],
)
def test_a_number_in_a_cell(load, delimiter, cell, value):
    problem = load(f"question{delimiter}answer\nQ?{delimiter}{cell}")
    [answer] = problem.answers
    assert (problem.match, float(answer)) == ("math", float(value))
    assert "e" not in answer.lower()


@pytest.mark.parametrize(
    ("cell", "value", "right", "wrong"),
    [
        ("TRUE", True, "Yes", "false"),
        ("False", False, "false", "yes"),
        ("\"['NYC', 'New York']\"", ["NYC", "New York"], "new york", "York"),
        ("['NYC' 'New York']", ["NYC", "New York"], "NYC", "NYCNew York"),
        ('"[1, 2]"', "[1, 2]", "[1, 2]", "1"),
        ("007", "007", "007", "7"),
    ],
)
def test_a_cell_is_graded_like_its_json(load, cell, value, right, wrong):
    problem = load(f"question,answer\nQ?,{cell}")
    assert problem == load({"question": "Q?", "answer": value})
    assert [grade(problem, f"Answer: {each}").passed for each in (right, wrong)] == [True, False]


@pytest.mark.parametrize(
    "row",
    [
        "question,A,B,C,answer\nWhich?,Trout,Whale,,b",
        "Question,Option 1,Option 2,Answer\nWhich?,Trout,Whale,Whale",
        {"question": "Which?", "choices": ["Trout", "Whale"], "answer": "B"},
        {"question": "Which?", "choices": ["Trout", "Whale"], "answer": 1, "subject": "zoology"},
        {"prompt": "Which?", "options": {"A": "Trout", "B": "Whale"}, "answer": "(B)"},
        {
            "question": "Which?",
            "choices": {"label": ["A", "B"], "text": ["Trout", "Whale"]},
            "answer": "B",
        },
    ],
)
def test_options_are_shown_and_either_name_passes(load, caplog, row):
    problem = load(row)
    assert problem.task.prompt == "Which?\n\nA. Trout\nB. Whale"
    grades = [grade(problem, f"Answer: {a}").passed for a in ("B", "whale", "B) Whale", "A")]
    assert grades == [True, True, True, False]
    assert not caplog.text


def test_an_options_text_never_passes_for_another_options_label(load):
    problem = load({"question": "Blood type?", "choices": ["B", "A"], "answer": "A"})
    assert [grade(problem, each).passed for each in "AB"] == [True, False]


@pytest.mark.parametrize("key", ["passage", "context"])
def test_a_passage_is_shown(load, key):
    problem = load(f"question,{key},answer\nWhat?,Ann caught a trout.,Trout")
    assert (problem.kind, problem.task.prompt) == ("answer", "Ann caught a trout.\n\nWhat?")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("question;answer\nQ?;1.250", "two ways. Write '1250' or '1.2500'"),
        ("question;answer\nQ?;1,250", "two ways"),
        ('question,answer\nQ?,"2,5"', "Write '2.5' or '2, 5'"),
        ("question,answer\nQ?,(3)", "Write '-3' or"),
        ("question,answer\nQ?,#DIV/0!", "spreadsheet's error"),
        ("question,answer\nTotal,18", "spreadsheet's total"),
        ("question,answer,answer 2\nQ?,a,b", "'answer_2' would be ignored"),
        ("question,image,answer\nQ?,a.png,b", "'image' would be ignored"),
        ({"question": "Q?", "choices": ["x", "y"], "answer": 1}, "does not name one option"),
        ({"question": "Q?", "choices": "x or y", "answer": "x"}, "'choices' must be a list"),
        ({"question": "Q?", "answer": []}, "'answer' is empty"),
        ({"question": "Q?", "answer": float("nan")}, "'answer' is empty"),
        ({"question": "Q?", "answer": {"a": 1}}, "not dict"),
    ],
)
def test_what_is_ambiguous_or_would_be_lost_is_refused(load, row, message):
    with pytest.raises(InputError, match=f"line [12]: .*{message}"):
        load(row)


def test_numbers_are_graded_without_the_math_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "math_verify", None)
    (path := tmp_path / "sums.csv").write_text('question,answer\nHalf?,0.5\nHow many?,"1,200"\n')
    half, many = load_dataset(path)
    assert grade(half, r"So \boxed{\frac{1}{2}}").passed
    assert grade(many, "Answer: 1200 eggs").passed
    assert grade(many, "Answer: 120").passed is False
