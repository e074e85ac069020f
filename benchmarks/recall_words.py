"""The time of a recall by words among 500 lessons and among 10,000, on SQLite or PostgreSQL.

    python benchmarks/recall_words.py ["$(.ci/postgres start)"]

Each task is one preamble and 20 words, and each lesson 20 more. The words are synthetic, with
Zipf's frequencies. A query is a stored task with half of its words changed.
"""

import itertools
import random
import statistics
import string
import sys
import tempfile
import time
from datetime import UTC, datetime

from langgraph.store.base import PutOp

from reflexion_graph.memory import Lessons
from reflexion_graph.memory.lesson_set import LessonRecord, LessonSet, user_key
from reflexion_graph.memory.words import fingerprint

RANDOM = random.Random(0)
WORDS = ["".join(RANDOM.choices(string.ascii_lowercase, k=7)) for _ in range(5000)]
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(10, 10 + len(WORDS))))
PREAMBLE = " ".join(WORDS[100:160]) + ".\n"
QUERIES = 50


def words(count: int) -> list[str]:
    return RANDOM.choices(WORDS, cum_weights=WEIGHTS, k=count)


def record(text: str, prompt: str) -> LessonRecord:
    both = [fingerprint(text), fingerprint(prompt)]
    return LessonRecord(text=text, tasks=[prompt], learned=datetime.now(UTC), fingerprints=both)


def measure(address: str, number: int) -> float:
    lessons = Lessons(address, user_id=f"benchmark of {number}", per_user=number)
    store, tasks = lessons.find_store(), [words(20) for _ in range(number)]
    namespace = LessonSet(store, user_key(f"benchmark of {number}")).namespace
    records = (record(" ".join(words(20)), PREAMBLE + " ".join(task)) for task in tasks)
    puts = [PutOp(namespace, str(n), each.dump()) for n, each in enumerate(records)]
    for start in range(0, number, 500):
        store.batch(puts[start : start + 500])
    seconds, found = [], 0
    for n in RANDOM.sample(range(number), QUERIES):
        start = time.perf_counter()
        recalled = lessons.recall(PREAMBLE + " ".join(tasks[n][:10] + words(10)))
        seconds.append(time.perf_counter() - start)
        found += str(n) in [lesson.id for lesson in recalled]
    lessons.clear()
    lessons.close()
    median = statistics.median(seconds)
    print(
        f"{number:,} lessons: {median * 1000:.1f} ms, and {found} of {QUERIES} found their lesson"
    )
    return median


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        place = sys.argv[1] if len(sys.argv) > 1 else f"{folder}/lessons.db"
        few = measure(place, 500)
        print(f"{measure(place, 10_000) / few:.1f}x")
