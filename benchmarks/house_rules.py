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
from reflexion_graph.bench.wording import points
from reflexion_graph.evaluators import SQL
from reflexion_graph.memory.protocol import Frozen
from reflexion_graph.models import resolve_model
from reflexion_graph.reflection.reflector import as_reflector

SCHEMA = """\
CREATE TABLE loans (id, branch, year, days, renewals, flag);
CREATE TABLE books (id, branch, year, pages, copies, shelf);
CREATE TABLE fines (id, branch, year, sum_due, reminders);"""
RULES = [
    (r"\bloans\b", r"\bflag\s*(=|==)\s*'?0", "Loans to staff are left out: require flag = 0."),
    (
        r"\bbooks\b",
        r"\bshelf\s*(!=|<>)\s*'lost'",
        "Books that went missing are left out: require shelf != 'lost'.",
    ),
    (r"\bsum_due\b", r"/\s*100", "A fine's sum_due is in cents: divide it by 100.0 for euros."),
]
"""What a query reads, what it then needs, and what the check says if that is missing."""
BRANCHES, YEARS = ["harbour", "hill", "market", "park"], [2016, 2017, 2018, 2019]
LOANS, BOOKS = "FROM loans WHERE flag = 0 AND", "FROM books WHERE shelf != 'lost' AND"
FINES, BRANCH, YEAR = "FROM fines WHERE", "branch = '{branch}'", "year = {year}"
QUESTIONS = {
    "How many loans did the branch '{branch}' make?": f"COUNT(*) {LOANS} {BRANCH}",
    "Give the number of loans in {year}.": f"COUNT(*) {LOANS} {YEAR}",
    "On average, how many days did the loans of {year} last?": f"AVG(days) {LOANS} {YEAR}",
    "What is the total of renewals on loans at '{branch}'?": f"SUM(renewals) {LOANS} {BRANCH}",
    "How many loans had fewer than {n} renewals?": f"COUNT(*) {LOANS} renewals < {{n}}",
    "Count the loans that lasted over {n}0 days.": f"COUNT(*) {LOANS} days > {{n}}0",
    "How many books are listed at the branch '{branch}'?": f"COUNT(*) {BOOKS} {BRANCH}",
    "How many books date from {year}?": f"COUNT(*) {BOOKS} {YEAR}",
    "What is the average number of pages of the books of {year}?": f"AVG(pages) {BOOKS} {YEAR}",
    "Count the books with more than {n}00 pages.": f"COUNT(*) {BOOKS} pages > {{n}}00",
    "What is the total of copies of the books at '{branch}'?": f"SUM(copies) {BOOKS} {BRANCH}",
    "How many books have exactly {n} copies?": f"COUNT(*) {BOOKS} copies = {{n}}",
    "What was the largest fine of {year}, in euros?": f"MAX(sum_due) / 100.0 {FINES} {YEAR}",
    "How many euros of fines are due at '{branch}'?": f"SUM(sum_due) / 100.0 {FINES} {BRANCH}",
    "In euros, what is the smallest fine with {n} reminders?": (
        f"MIN(sum_due) / 100.0 {FINES} reminders = {{n}}"
    ),
    "What was the average fine in {year}, in euros?": f"AVG(sum_due) / 100.0 {FINES} {YEAR}",
    # No rule applies to these, so a lesson can only do harm.
    "How many fines were issued in {year}?": f"COUNT(*) {FINES} {YEAR}",
    "How many fines did the branch '{branch}' issue?": f"COUNT(*) {FINES} {BRANCH}",
    "Count the fines with {n} reminders.": f"COUNT(*) {FINES} reminders = {{n}}",
    "How many reminders in all went out for the fines of {year}?": f"SUM(reminders) {FINES} {YEAR}",
}


def make_database(path: Path) -> None:
    pick = random.Random(0).choice
    columns = {
        "loans": (BRANCHES, YEARS, range(1, 80), range(7), [0, 0, 1]),
        "books": (BRANCHES, YEARS, range(40, 900), range(1, 7), ["open", "stack", "lost"]),
        "fines": (BRANCHES, YEARS, range(100, 9000, 100), range(7)),
    }
    numbers = r"\b(year|days|renewals|flag|pages|copies|sum_due|reminders)\b"
    schema = re.sub(numbers, r"\1 INT", SCHEMA)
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
        for n, (branch, year) in enumerate(zip(BRANCHES, YEARS, strict=True), 2)
        for values in [{"branch": branch, "year": year, "n": n}]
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
    if not (database := folder / "library.sqlite").exists():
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
        resume=True,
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
