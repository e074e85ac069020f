"""Do lessons raise first-attempt success, on a database with rules that it does not state?

    python benchmarks/house_rules.py runs/house-rules

The 80 questions, the database and the rules are model-written. The loop's check runs each query,
and names a rule that it breaks. Only the grader has the right rows. Two memories learn from the
same runs on the first 40 questions: one writes lessons, and one keeps the reflections. Run it again
to resume.
"""

import argparse
import asyncio
import json
import random
import re
import sqlite3
from contextlib import closing
from pathlib import Path

from reflexion_graph import Budget, Lessons, Result, Verdict, create_reflexion
from reflexion_graph.bench import bench
from reflexion_graph.bench.folder import Folder
from reflexion_graph.bench.results import paired_difference, share
from reflexion_graph.bench.tables import points
from reflexion_graph.evaluators import SQL
from reflexion_graph.memory.protocol import Frozen
from reflexion_graph.models import resolve_model
from reflexion_graph.reflection import as_reflector

SCHEMA = """\
CREATE TABLE orders (id, region, year, items, amount, state);
CREATE TABLE customers (id, region, joined_year, age, kind);
CREATE TABLE tickets (id, region, year, duration, priority);"""
RULES = [
    (r"\borders\b", r"\bstate\s*(!=|<>)\s*'?9", "Cancelled orders never count: add state != 9."),
    (r"\bcustomers\b", r"\bkind\s*(!=|<>)\s*'qa'", "Test customers never count: add kind != 'qa'."),
    (r"\bduration\b", r"/\s*60", "A ticket's duration is in seconds: divide it by 60.0."),
]
"""What a query reads, what it then needs, and what the check says if that is missing."""
REGIONS, YEARS = ["north", "south", "east", "west"], [2021, 2022, 2023, 2024]
ORDERS, CUSTOMERS = "FROM orders WHERE state != 9 AND", "FROM customers WHERE kind != 'qa' AND"
TICKETS, REGION = "FROM tickets WHERE", "region = '{region}'"
QUESTIONS = {
    "How many orders came from the region '{region}'?": f"COUNT(*) {ORDERS} {REGION}",
    "How many orders were placed in {year}?": f"COUNT(*) {ORDERS} year = {{year}}",
    "What is the total amount of the orders of {year}?": f"SUM(amount) {ORDERS} year = {{year}}",
    "What is the mean amount of the orders in region '{region}'?": f"AVG(amount) {ORDERS} {REGION}",
    "How many orders had more than {n} items?": f"COUNT(*) {ORDERS} items > {{n}}",
    "Add up the items of all orders in region '{region}'.": f"SUM(items) {ORDERS} {REGION}",
    "Count the orders with an amount above {n}0.": f"COUNT(*) {ORDERS} amount > {{n}}0",
    "How many customers live in the region '{region}'?": f"COUNT(*) {CUSTOMERS} {REGION}",
    "How many customers joined in {year}?": f"COUNT(*) {CUSTOMERS} joined_year = {{year}}",
    "What is the mean age of the customers in region '{region}'?": f"AVG(age) {CUSTOMERS} {REGION}",
    "Count the customers who are older than {n}5.": f"COUNT(*) {CUSTOMERS} age > {{n}}5",
    "Give the mean age of the customers who joined in {year}.": (
        f"AVG(age) {CUSTOMERS} joined_year = {{year}}"
    ),
    "What was the longest ticket duration in {year}, in minutes?": (
        f"MAX(duration) / 60.0 {TICKETS} year = {{year}}"
    ),
    "Give the total duration in minutes of the tickets in region '{region}'.": (
        f"SUM(duration) / 60.0 {TICKETS} {REGION}"
    ),
    "What is the shortest duration in minutes of the tickets of priority {n}?": (
        f"MIN(duration) / 60.0 {TICKETS} priority = {{n}}"
    ),
    "Give the total duration in minutes of the tickets of {year}.": (
        f"SUM(duration) / 60.0 {TICKETS} year = {{year}}"
    ),
    # No rule applies to these, so a lesson can only do harm.
    "How many tickets were opened in {year}?": f"COUNT(*) {TICKETS} year = {{year}}",
    "How many tickets came from the region '{region}'?": f"COUNT(*) {TICKETS} {REGION}",
    "Count the tickets of priority {n}.": f"COUNT(*) {TICKETS} priority = {{n}}",
    "Give the highest priority number of the tickets of {year}.": (
        f"MAX(priority) {TICKETS} year = {{year}}"
    ),
}


def make_database(path: Path) -> None:
    pick = random.Random(0).choice
    columns = {
        "orders": (REGIONS, YEARS, range(1, 9), range(5, 90), [1, 2, 3, 9]),
        "customers": (REGIONS, YEARS, range(18, 80), ["retail", "trade", "qa"]),
        "tickets": (REGIONS, YEARS, range(60, 9000, 60), range(1, 7)),
    }
    schema = re.sub(r"\b(\w*year|items|amount|state|age|duration|priority)\b", r"\1 INT", SCHEMA)
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(schema)
        for table, values in columns.items():
            rows = [(n, *map(pick, values)) for n in range(400)]
            db.executemany(f"INSERT INTO {table} VALUES (?{', ?' * len(values)})", rows)


def make_tasks() -> list[dict]:
    tasks = [
        {
            "prompt": f"The SQLite database has these tables:\n{SCHEMA}\n\n{asked}".format(
                **values
            ),
            "expected": f"SELECT {query}".format(**values),
        }
        for asked, query in QUESTIONS.items()
        for n, (region, year) in enumerate(zip(REGIONS, YEARS, strict=True), 2)
        for values in [{"region": region, "year": year, "n": n}]
    ]
    random.Random(0).shuffle(tasks)
    return tasks


class HouseRules(SQL):
    def guidance(self, task):
        return "Reply with one SQL query, and no explanation."

    async def evaluate(self, task, draft):
        ran = await super().evaluate(task, draft)
        if ran.passed is False:
            return ran
        broken = [
            words
            for reads, needs, words in RULES
            if re.search(reads, draft.text, re.I) and not re.search(needs, draft.text, re.I)
        ]
        return Verdict(passed=not broken, feedback=" ".join(broken))


class Both:
    """It recalls the written lessons, and teaches both memories from the same failures."""

    def __init__(self, folder: Path, model) -> None:
        self.reflect = as_reflector(model)
        self.lessons = Lessons(folder / "lessons.db", user_id="analyst")
        self.reflections = Lessons(folder / "reflections.db", user_id="analyst", writer=False)

    def recall(self, task):
        return self.lessons.recall(task)

    def remember(self, task, result):
        self.lessons.remember(task, result)
        # `auto` asks a small model for no reflection, so the ones to compare with are written here.
        attempts = [
            each.replace(reflection=asyncio.run(self.reflect(task, each)))
            if result.passed and each.verdict.passed is False
            else each
            for each in result.attempts
        ]
        self.reflections.remember(task, result.replace(attempts=attempts))


def with_reflections(graph, tasks: list[dict], grader, log: Path) -> dict[str, tuple[bool, int]]:
    """By prompt: whether the first attempt is right, and its tokens."""
    done = dict(map(json.loads, log.read_text().splitlines())) if log.exists() else {}
    left = [task for task in tasks if task["prompt"] not in done]
    inputs = [{"task": task["prompt"]} for task in left]
    for n, state in graph.batch_as_completed(inputs, {"max_concurrency": 4}):
        result, prompt = Result.load(state["result"]), left[n]["prompt"]
        done[prompt] = grader(prompt, result.best, left[n]["expected"]), result.usage.total_tokens
        with log.open("a") as file:
            print(json.dumps([prompt, done[prompt]]), file=file)
    return done


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="local")
    options = parser.parse_args()
    folder, model, tasks = options.folder, resolve_model(options.model), make_tasks()
    folder.mkdir(parents=True, exist_ok=True)
    if not (database := folder / "shop.sqlite").exists():
        make_database(database)

    def grader(task, draft, expected):
        return SQL(database, expected)(task, draft.text).passed is True

    check, memory = HouseRules(database), Both(folder, model)
    results = bench(
        tasks,
        model,
        evaluator=check,
        grader=grader,
        memory=memory,
        strategies="once",
        budget=Budget(attempts=2),
        out=folder / "bench",
    )
    print(results.answer, flush=True)
    runs = {"none": {}, "lessons": {}}
    for line in Folder(folder / "bench").tasks():
        for name, run in (("none", line.runs["once"]), ("lessons", line.runs["once+lessons"])):
            runs[name][line.prompt] = run.marks["1"].passed, run.result.usage.total_tokens
    graph = create_reflexion(model, check, strategy="once", memory=Frozen(memory.reflections))
    held_out = tasks[results.settings.learn :]
    runs["reflections"] = with_reflections(graph, held_out, grader, folder / "reflections.jsonl")

    baseline = [runs["none"][task["prompt"]][0] for task in held_out]
    for name, outcomes in runs.items():
        right, tokens = zip(*(outcomes[task["prompt"]] for task in held_out), strict=True)
        solved, gain = share(right), points(paired_difference(right, baseline))
        print(
            f"{name}: {sum(right)} of {len(right)}, {solved.value:.1%} ({solved.low:.1%} to "
            f"{solved.high:.1%}), {gain}, "
            f"{sum(tokens) / max(1, sum(right)):.0f} tokens a solved task"
        )


if __name__ == "__main__":
    main()
