"""Grade Spider's gold queries and mutants of them, and compare with plain sqlite3.

python benchmarks/spider.py DEV_JSON [--every N]

The reference tries every order of the columns, and counts the order of the rows if the gold query
has ORDER BY anywhere, as Spider's execution match does. It exits with 1 if a verdict differs.
"""

import argparse
import re
import sqlite3
from collections import Counter
from contextlib import closing
from itertools import permutations
from pathlib import Path

from reflexion_graph.datasets import load_dataset, score

MUTATIONS = [
    (r"\bDESC\b", "ASC"),
    (r"(ORDER BY \S+)( ASC)?\s*;?\s*$", r"\1 DESC"),
    (r" >=? ", " < "),
    (r"(WHERE \S+)\s+=", r"\1 !="),
    (r"\bDISTINCT\b", ""),
    (r"^SELECT (?!DISTINCT)", "SELECT DISTINCT "),
    (r"^SELECT (?!DISTINCT)", "SELECT 1, "),
    (r"\bLIMIT 1\b", "LIMIT 2"),
    (r"\b(max|avg|sum)\(", "min("),
    (r"\bAND\b", "OR"),
    (r"\b(INTERSECT|EXCEPT)\b", "UNION"),
    (r"\bNOT IN\b", "IN"),
    (r"^SELECT ([\w.]+)\s*,\s*([\w.]+) FROM", r"SELECT \2, \1 FROM"),
]


def rows_of(problem, query):
    """`None` for a query that fails, or that runs far longer than any gold one."""
    uri = f"{Path(problem.database).as_uri()}?mode=ro"
    with closing(sqlite3.connect(uri, uri=True)) as connection:
        connection.set_progress_handler(lambda: True, 20_000_000)
        try:
            return connection.execute(query).fetchall()
        except sqlite3.Error:
            return None


def reference(problem, gold, rows):
    bag = list if "order by" in problem.query.lower() else Counter
    if len(rows) != len(gold) or not rows:
        return rows == gold
    orders = permutations(range(len(rows[0])))
    return len(rows[0]) == len(gold[0]) and any(
        bag(tuple(row[n] for n in order) for row in rows) == bag(gold) for order in orders
    )


def cases(problems):
    """Each query, with its kind: gold, a mutant with the same rows, or one with other rows."""
    for problem in problems:
        yield problem, problem.query, "gold"
        gold = rows_of(problem, problem.query)
        mutants = {re.sub(a, b, problem.query, count=1, flags=re.I) for a, b in MUTATIONS}
        for query in sorted(mutants - {problem.query}):
            if (rows := rows_of(problem, query)) is not None:
                yield problem, query, "same" if reference(problem, gold, rows) else "other"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--every", type=int, default=1)
    options = parser.parse_args()
    problems = load_dataset(options.dataset)[:: options.every]
    found = list(cases(problems))
    samples = [{"task_id": problem.task_id, "reply": query} for problem, query, _ in found]
    counts, differences = Counter(), 0
    for (_, query, kind), grade in zip(found, score(problems, samples).grades, strict=True):
        counts[kind, grade.status] += 1
        if grade.passed is not (kind != "other"):
            differences += 1
            print(grade.task_id, kind, grade.status, query)
    for (kind, status), count in sorted(counts.items()):
        print(f"{kind:6} {status:12} {count}")
    raise SystemExit(bool(differences))


if __name__ == "__main__":
    main()
