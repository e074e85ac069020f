import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from reflexion_graph.memory import Lessons
from tests.cli.scripts import HALF_RIGHT, PROMPT, RIGHT, fenced, solving
from tests.support.lessons import DATES, ZONES, teach, texts
from tests.support.openai_server import OpenAIServer


@pytest.mark.slow
def test_solve_learns_and_the_next_solve_recalls(reflexion):
    lesson = "To double a number, multiply by two."
    with OpenAIServer([fenced(HALF_RIGHT), fenced(RIGHT), lesson, fenced(RIGHT)]) as server:
        first, second = (reflexion(*solving(server, "--memory", "l.db")) for _ in range(2))
    assert (first.code, second.code) == (0, 0)
    assert [lesson in server.prompts[n] for n in (0, 3)] == [False, True]
    assert "multiply by two" in second.out
    listed = reflexion("lessons", "l.db")
    assert f"recalled 1, helped 1, failed 0\n  Task: {PROMPT}\n  {lesson}" in listed.out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--memory", "notes.txt"], "not a database"),
        (["--memory", "l.db", "--out", "./l.db"], "overwrite the lessons"),
    ],
)
def test_solve_refuses_a_bad_memory_before_calling_the_model(reflexion, options, message):
    Path("notes.txt").write_text("Some notes. " * 20)
    with OpenAIServer([]) as server:
        ran = reflexion(*solving(server, *options))
    assert (ran.code, server.prompts) == (2, [])
    assert message in ran.err


def test_a_users_lessons_are_listed_and_deleted(reflexion):
    lessons = Lessons("l.db", user_id="ada")
    for text in (ZONES, "Ring \x1b[2J\x07.", "A third."):
        teach(lessons, DATES, text)
    teach(Lessons("l.db"), DATES, "Nobody's.")

    def ada(*options):
        return reflexion("lessons", "l.db", "--user", "ada", *options)

    assert r"Ring \x1b[2J\x07." in ada().out
    rows = [json.loads(line) for line in ada("--json").out.splitlines()]
    assert texts(rows) == ["A third.", "Ring \x1b[2J\x07.", ZONES]
    assert ada("--delete", rows[0]["id"], "--delete", "nope").code == 2
    assert ada("--delete", rows[0]["id"], "--clear").code == 2
    assert ada("--delete", rows[0]["id"]).err == "Deleted 1 lesson.\n"
    assert ada("--clear").err == "Deleted 2 lessons.\n"
    assert (lessons.list(), texts(Lessons("l.db").list())) == ([], ["Nobody's."])


def test_listing_a_missing_file_does_not_make_it(reflexion):
    ran = reflexion("lessons", "typo.db")
    assert (ran.code, list(Path().iterdir())) == (2, [])
    assert "no file typo.db" in ran.err


@pytest.mark.parametrize("options", [[], ["--json"], ["--clear"], ["--delete", "abc"]])
def test_another_programs_database_is_left_as_it_was(reflexion, options):
    with closing(sqlite3.connect("app.db")) as db:
        db.executescript("PRAGMA journal_mode = wal; CREATE TABLE users (id)")
    before = Path("app.db").read_bytes()
    ran = reflexion("lessons", "app.db", *options)
    assert (ran.code, ran.out) == (2 if "--delete" in options else 0, "")
    assert {file.name: file.read_bytes() for file in Path().iterdir()} == {"app.db": before}
