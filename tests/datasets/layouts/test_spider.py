import json
import runpy
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from reflexion_graph import InputError
from reflexion_graph.bench import bench
from reflexion_graph.datasets import grade, load_dataset, score
from reflexion_graph.testing import ScriptedModel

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
