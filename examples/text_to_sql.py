"""Answer a question from a database. Errors and filters that match nothing drive the revisions."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from reflexion_graph import Result, create_reflexion
from reflexion_graph.evaluators import SQL

QUESTION = "How much have the customers in france spent in all?"
SHOP = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, country TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customers, total REAL);
INSERT INTO customers VALUES (1, 'Ada', 'FRANCE'), (2, 'Bo', 'PERU'), (3, 'Cy', 'FRANCE');
INSERT INTO orders VALUES (1, 1, 10.5), (2, 2, 7.25), (3, 3, 4.5);
"""


def main(model=None):
    model = model or os.environ.get("REFLEXION_MODEL", "local")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "shop.sqlite")
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(SHOP)
        graph = create_reflexion(model, SQL(path), strategy="self-debug")
        result = Result.load(graph.invoke({"task": QUESTION})["result"])

    for attempt in result.attempts:
        print(f"Attempt {attempt.id}: {attempt.text}\n{attempt.verdict.feedback}\n")
    print("Rows:", result.best.verdict.data.get("rows"))
    return result


if __name__ == "__main__":
    main()
