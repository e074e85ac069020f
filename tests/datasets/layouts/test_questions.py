import json
import runpy
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from reflexion_graph.bench import bench
from reflexion_graph.datasets import grade, load_dataset, score
from reflexion_graph.errors import InputError
from reflexion_graph.testing import ScriptedModel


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


GOLD = "SELECT name FROM pets WHERE age > 31337 - 31335"


@pytest.fixture
def spider(tmp_path):
    """In the layout of the published archive."""
    (folder := tmp_path / "database" / "zoo").mkdir(parents=True)
    with closing(sqlite3.connect(folder / "zoo.sqlite")) as connection:
        connection.executescript(
            "CREATE TABLE pets (name, age); INSERT INTO pets VALUES ('Rex', 3), ('Tom', 1)"
        )
    row = {"db_id": "zoo", "question": "Who is over 2?", "query": GOLD, "sql": {"from": {}}}
    (tmp_path / "dev.json").write_text(json.dumps([row | {"query_toks": GOLD.split()}]))
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("oracle", [False, True])
def test_a_benchmark_never_shows_or_saves_the_gold_query(spider, oracle):
    def reply(prompt):
        return "SELECT name FROM pets WHERE age > 2" if "no such" in prompt else "SELECT nam"

    model, out = ScriptedModel(reply), spider / "out"
    bench(spider, model, out=out, strategies="self-debug", oracle=oracle)
    passed = {file.stem: score(spider, file).passed for file in (out / "samples").iterdir()}
    assert (passed["scripted_once"], passed["scripted_self-debug"]) == (0, 1)
    assert "CREATE TABLE pets (name, age);" in model.prompts[0]
    saved = [file.read_text() for file in out.rglob("*") if file.is_file()]
    assert "31337 -" not in repr([model.prompts, saved])


def test_your_own_rows_name_a_file(spider, caplog):
    path = spider / "own.csv"
    path.write_text(f"Question,Query,Database\nWho?,{GOLD},database/zoo/zoo.sqlite\n")
    (problem,) = load_dataset(path)
    assert (problem.kind, problem.held_out) == ("query", True) and not caplog.text
    assert grade(problem, "SELECT 'Rex'").passed
    assert grade(problem, "SELECT name FROM pets").status == "wrong_rows"


def test_a_missing_database_or_a_bad_gold_query_is_an_input_error(spider):
    (problem,) = load_dataset(spider)
    with pytest.raises(InputError, match="Task 0: The expected query does not run"):
        score([problem.replace(query="SELECT nope")], [{"task_id": "0", "reply": GOLD}])
    Path(problem.database).unlink()
    with pytest.raises(InputError, match="item 1: Its database is not beside the file"):
        load_dataset(spider)


@pytest.mark.slow
def test_a_sample_of_the_published_queries_and_their_mutants(shared_data):
    problems = load_dataset(shared_data / "tasks/spider/dev.json")
    assert len(problems) == 925
    script = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/spider.py"))
    cases = list(script["cases"](problems[::40]))
    assert {kind for *_, kind in cases} == {"gold", "same", "other"}
    for problem, query, kind in cases:
        assert grade(problem, query).passed is (kind != "other"), query
