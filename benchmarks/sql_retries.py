"""`auto` against resampling on one Spider database, where the feedback is the database's error.

    python benchmarks/sql_retries.py spider/dev.json runs/spider

It is `reflexion bench` with one change: the schema goes before the question, so that the server
reads it once and not for each request. The loop never sees the right rows.
"""

import argparse
from pathlib import Path

from reflexion_graph.bench import bench
from reflexion_graph.datasets import load_dataset
from reflexion_graph.evaluators import SQL
from reflexion_graph.types import Task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("questions")
    parser.add_argument("out")
    parser.add_argument("--database", default="tvshow")
    parser.add_argument("--model", default="local")
    options = parser.parse_args()
    problems = [
        problem
        for problem in load_dataset(options.questions)
        if Path(problem.database).stem == options.database
    ]
    schema, _, form = SQL(problems[0].database).guidance(Task(prompt="-")).rpartition("\n\n")
    problems = [
        each.replace(task=each.task.replace(prompt=f"{schema}\n\n{each.task.prompt}"))
        for each in problems
    ]
    print(bench(problems, options.model, out=options.out, prompts={"sql_guidance": form}).answer)


if __name__ == "__main__":
    main()
