"""The time of a recall on PostgreSQL with pgvector, at some lessons and at 100 times as many.

The many belong to one user, or are spread over 100. The vectors are synthetic, in clusters, with
the 384 dimensions of all-MiniLM-L6-v2. Looking one up takes no time, so that no fixed cost of
embedding flatters the ratio. Each case gets a database of its own, which is dropped afterwards.

    python benchmarks/recall.py "$(.ci/postgres start)"
"""

import argparse
import json
import statistics
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import numpy as np
import psycopg
from psycopg.conninfo import make_conninfo

from reflexion_graph.memory import Lessons
from reflexion_graph.memory.lesson_set import LessonRecord, LessonSet, user_key

DIMS, TOPICS, QUERIES = 384, 50, 200
INDEX = "store_vectors_embedding_idx"


@contextmanager
def database(server: str) -> Iterator[str]:
    name = f"recall_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        try:
            yield make_conninfo(server, dbname=name)
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def near(centres: Any, spread: float, random: np.random.Generator) -> Any:
    points = centres + spread * random.standard_normal(centres.shape) / DIMS**0.5
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def fill(db: Any, lessons: Lessons, users: int, tasks: Any, texts: Any) -> None:
    """Load lessons in bulk and build the index once, which is much quicker than learning them."""
    lesson_sets = [
        LessonSet(lessons.find_store(), user_key(f"user {user}")) for user in range(users)
    ]
    prefixes = [".".join(lesson_set.namespace) for lesson_set in lesson_sets]
    (definition,) = db.execute("SELECT pg_get_indexdef(%s::regclass)", [INDEX]).fetchone()
    db.execute(f"DROP INDEX {INDEX}")
    with db.cursor().copy("COPY store (prefix, key, value) FROM STDIN") as copy:
        for n in range(len(tasks)):
            record = LessonRecord(
                text=f"Lesson {n}.", tasks=[f"Task {n}."], learned=datetime.now(UTC)
            )
            copy.write_row((prefixes[n % users], str(n), json.dumps(record.dump())))
    columns = "prefix, key, field_name, embedding"
    with db.cursor().copy(f"COPY store_vectors ({columns}) FROM STDIN") as copy:
        for field, vectors in (("tasks[*]", tasks), ("text", texts)):
            for n, vector in enumerate(vectors.round(4)):
                copy.write_row((prefixes[n % users], str(n), field, str(vector.tolist())))
    db.execute("SET maintenance_work_mem = '1GB'")
    db.execute("SET max_parallel_maintenance_workers = 0")  # containers have little shared memory
    db.execute(definition)
    db.execute("VACUUM ANALYZE")


def measure(server: str, number: int, users: int) -> float:
    random = np.random.default_rng(0)
    topics = near(np.zeros((TOPICS, DIMS)), 1, random)
    tasks = near(topics[random.integers(TOPICS, size=number)], 0.9, random)
    wanted = random.integers(number, size=QUERIES)
    queries = near(tasks[wanted], 0.6, random).tolist()
    index: Any = {"dims": DIMS, "embed": lambda texts: [queries[int(text)] for text in texts]}

    with database(server) as address, psycopg.connect(address, autocommit=True) as db:
        lessons = Lessons(address, index=index, per_user=number)
        lessons.recall("0")  # makes the tables
        fill(db, lessons, users, tasks, near(tasks, 1, random))
        seconds, found = [], 0
        for query, n in enumerate(wanted):
            start = time.perf_counter()
            recalled = lessons.recall(str(query), user_id=f"user {n % users}")
            seconds.append(time.perf_counter() - start)
            found += str(n) in [lesson.id for lesson in recalled]
        lessons.close()
        time.sleep(1)  # a connection's statistics arrive once it has ended
        scans = "SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = %s"
        (indexed,) = db.execute(scans, [INDEX]).fetchall()[0]

    median = statistics.median(seconds)
    print(
        f"{number:>7,} lessons, {users:>3} users: median {median * 1000:5.1f} ms; of {QUERIES} "
        f"recalls {indexed} used the vector index and {found} found the nearest lesson",
        flush=True,
    )
    return median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("server", help="a PostgreSQL URL, for a role that may create databases")
    parser.add_argument("--lessons", type=int, default=200, help="the smaller number of lessons")
    options = parser.parse_args()
    few = measure(options.server, options.lessons, 1)
    for users in (1, 100):
        print(f"  {measure(options.server, 100 * options.lessons, users) / few:.1f}x")


if __name__ == "__main__":
    main()
