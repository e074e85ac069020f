"""The stores that `Lessons` opens itself, under many writers."""

import asyncio
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from reflexion_graph.memory import Lessons
from tests.support.lessons import DATES, MORE_DATES, ZONES, learner, teach, texts

WORKERS = """
import multiprocessing, sys
import langgraph.store.sqlite  # once, and not in each fork
from reflexion_graph.memory import Lessons
from tests.support.lessons import teach, use

index = {"dims": 2, "embed": lambda texts: [[1.0, len(text) / 2] for text in texts]}
lessons = Lessons(sys.argv[1], index=index)
forks = multiprocessing.get_context("fork")
start = forks.Barrier(8)

def work(worker):
    start.wait()
    teach(lessons, "A shared task.", "Shared.")
    (shared,) = [lesson for lesson in lessons.list() if lesson.text == "Shared."]
    for number in range(10):
        teach(lessons, f"Task {worker}.", f"Lesson {worker}_{number}.")
        use(lessons, shared, number < 7)

workers = [forks.Process(target=work, args=(worker,)) for worker in range(8)]
for process in workers:
    process.start()
for process in workers:
    process.join()
sys.exit(any(process.exitcode for process in workers))
"""


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    if request.param == "sqlite":
        return tmp_path / "new folder" / "l.db"
    return request.getfixturevalue("postgres")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the workers are forks")
@pytest.mark.slow
def test_eight_processes_on_an_empty_database_lose_no_lesson_and_no_count(place):
    command = [sys.executable, "-c", WORKERS, place]
    ran = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    kept = {lesson.text: lesson for lesson in Lessons(place).list()}
    shared = kept.pop("Shared.")
    assert set(kept) == {f"Lesson {w}_{n}." for w in range(8) for n in range(10)}
    assert (shared.recalled, shared.helped, shared.failed) == (80, 56, 24)


def test_many_runs_on_one_loop_are_all_counted(place):
    lessons = Lessons(place, shared=True)
    teach(lessons)
    asyncio.run(learner(lessons).abatch([{"task": MORE_DATES}] * 20))
    assert [lesson.helped for lesson in lessons.list()] == [20]


def test_it_opens_again_after_closing_or_pickling(place):
    lessons = Lessons(place)
    teach(lessons)
    assert texts(pickle.loads(pickle.dumps(lessons)).list()) == [ZONES]
    lessons.close()
    assert texts(lessons.recall(DATES)) == [ZONES]


FORK = """
import os, sys
from reflexion_graph.memory import Lessons
from tests.support.lessons import teach

lessons = Lessons(sys.argv[1])
teach(lessons, text="Before 1.")
if os.fork() == 0:
    teach(lessons, text="Child 2.")
    sys.exit()
assert os.wait()[1] == 0
teach(lessons, text="After 3.")
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_neither_uses_nor_closes_its_parents_connections(place):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORK, place]
    ran = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert texts(Lessons(place).list()) == ["After 3.", "Child 2.", "Before 1."]
