"""Choose a ladder on half of the tasks of recorded samples, and score it on the other half.

    python benchmarks/ladder.py SAMPLES HumanEvalPlus-Mini.jsonl.gz --cache verdicts.jsonl

SAMPLES is a JSON Lines file, or a folder with one `*samples.jsonl*`. A row has `task_id`, `model`
and `samples`, a list of independent programs. The loop's check is the prompt's examples, and the
data set's hidden tests grade. Each run starts from another draft, and retries with the last ones.

The samples have no token counts. A token is taken to be four characters of the prompt or of the
program, so reasoning and any prose around the program are not counted. The prices are those that
genai-prices lists for `--date`. A model with no price is left out.
"""

import argparse
import ast
import hashlib
import json
import random
import warnings
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean, median, quantiles

import genai_prices

from reflexion_graph import Budget, Draft, LocalSandbox, PythonTests, Result, Verdict
from reflexion_graph.bench.ladder import POINT, candidates, choose, strongest
from reflexion_graph.bench.records import (
    ONCE,
    RESAMPLE,
    AttemptGrade,
    AttemptUsage,
    FinishedTask,
    GradedRun,
    Settings,
)
from reflexion_graph.bench.results import results_of
from reflexion_graph.bench.tally import Tally
from reflexion_graph.datasets import grade, load_dataset
from reflexion_graph.dual import run_sync
from reflexion_graph.files.rows import read_rows
from reflexion_graph.strategies import Tree
from reflexion_graph.types import Attempt, Usage

ATTEMPTS = 4
RANKED_BY = ("passed", "score", "basis", "status", "support", "fingerprint")
LISTED_AS = {
    "claude_opus_4": "claude-opus-4-0",
    "claude_sonnet_4": "claude-sonnet-4-0",
    "deepseek_v3_0324": "deepseek/deepseek-chat-v3-0324",
    "gemini_2_0_flash_lite": "gemini-2.0-flash-lite",
    "gemini_2_5_flash": "gemini-2.5-flash",
    "gemini_2_5_pro": "gemini-2.5-pro",
    "gpt_3_5": "gpt-3.5-turbo",
    "gpt_o4_mini": "o4-mini",
    "llama_3_1_8b_instruct": "meta-llama/llama-3.1-8b-instruct",
    "llama_3_3_70b_instruct": "meta-llama/llama-3.3-70b-instruct",
    "llama_4_maverick_17b": "meta-llama/llama-4-maverick",
}
"""A name with a slash has OpenRouter's price. Other models are looked up by their own names."""


def listed_price(model, date):
    """Dollars for a million input tokens and for a million output tokens, or `None`."""
    name = LISTED_AS.get(model, model.replace("_", "-"))
    try:
        found = genai_prices.calc_price(
            genai_prices.Usage(input_tokens=1000, output_tokens=1000),
            name,
            provider_id="openrouter" if "/" in name else None,
            genai_request_timestamp=date,
        )
    except LookupError:
        return None
    return float(found.input_price) * 1000, float(found.output_price) * 1000


def key_of(task_id, program):
    """Programs that differ only in their comments, docstrings and layout share a key."""
    try:
        tree = ast.parse(program)
    except (SyntaxError, ValueError):
        return hashlib.sha256(f"{task_id} {program}".encode()).hexdigest()[:16]
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return hashlib.sha256(f"{task_id} {ast.dump(tree)}".encode()).hexdigest()[:16]


class Verdicts:
    """Runs each distinct program once. A cache holds the verdicts of one data set."""

    def __init__(self, cache):
        self.cache, self.sandbox = cache, LocalSandbox(workers=1)
        saved = cache.read_text().splitlines() if cache and cache.exists() else []
        self.known = {row["key"]: row for row in map(json.loads, saved)}

    def of(self, problem, program):
        """The visible verdict, and whether the hidden tests pass."""
        if (key := key_of(problem.task_id, program)) not in self.known:
            tests = PythonTests(self.sandbox)
            task = run_sync(tests.prepare(problem.task))
            draft = tests.extract(task, Draft(output=program))
            seen = run_sync(tests.evaluate(task, draft))
            right = seen.status != "timeout" and grade(problem, draft, sandbox=self.sandbox).passed
            verdict = {name: getattr(seen, name) for name in RANKED_BY}
            self.known[key] = {"key": key, "verdict": verdict, "right": right is True}
            if self.cache:
                with self.cache.open("a") as file:
                    print(json.dumps(self.known[key]), file=file)
        return Verdict(**self.known[key]["verdict"]), self.known[key]["right"]


def resampled(problem, programs, price, verdicts):
    """The run that `resample` would have made of these drafts."""
    attempts, marks, spent = [], {}, {}
    for round_, program in enumerate(programs):
        verdict, right = verdicts.of(problem, program)
        id_, read, written = str(round_ + 1), len(problem.task.prompt) // 4, len(program) // 4
        attempts.append(Attempt(id=id_, round=round_, output=program, verdict=verdict))
        marks[id_] = AttemptGrade(passed=right, status="passed" if right else "failed")
        cost = (read * price[0] + written * price[1]) / 1e6
        spent[id_] = AttemptUsage(tokens=read + written, cost=cost)
        if verdict.settled:
            break
    best = Tree(attempts).best
    result = Result(
        output=best.output,
        passed=best.verdict.passed,
        score=best.verdict.score,
        stop_reason="finished",
        best_id=best.id,
        usage=Usage(),
        attempts=attempts,
    )
    return GradedRun(result=result, marks=marks, spent=spent, format=3)


def tally_of(rows, problems, prices, runs, verdicts):
    tally = Tally()
    for row in rows:
        problem, model, drafts = problems[row["task_id"]], row["model"], row["samples"]
        for run, first in enumerate(drafts[:runs] if model in prices else []):
            programs = [first, *reversed(drafts[runs:])][:ATTEMPTS]
            made = {
                name: resampled(problem, programs[:count], prices[model], verdicts)
                for name, count in ((ONCE, 1), (RESAMPLE, ATTEMPTS))
            }
            key = {"model": model, "task_id": problem.task_id, "sample": run}
            tally.add(FinishedTask(**key, prompt="", kind="code", held_out=True, runs=made))
    return tally


def halves(found, count):
    """Print how the ladders that are chosen on random halves do on the other halves."""
    tasks, rng = range(len(found[0].solved)), random.Random(0)
    overall, chosen = strongest(found, tasks), Counter()
    figures = {
        "the best model on the half that chose": [],
        f"the best model on all tasks, {overall.actors[0]}": [],
        "the best model on the scored half, in hindsight": [],
    }
    for _ in range(count):
        order = rng.sample(tasks, len(tasks))
        seen, unseen = order[: len(order) // 2], order[len(order) // 2 :]
        ladder = choose(found, seen)
        chosen["no ladder" if ladder.strategy else ", ".join(ladder.actors)] += 1
        rivals = strongest(found, seen), overall, strongest(found, unseen)
        for pairs, best in zip(figures.values(), rivals, strict=True):
            gap = fmean(ladder.solved[n] - best.solved[n] for n in unseen)
            pairs.append((gap, ladder.cost(unseen) / best.cost(unseen)))
    print(f"\nOver {count} random halves of {len(tasks)} tasks (5th to 95th percentile):")
    for title, pairs in figures.items():
        gaps, shares = zip(*pairs, strict=True)
        low, *_, high = quantiles(gaps, n=20)
        least, *_, most = quantiles(shares, n=20)
        close = fmean(gap >= -POINT for gap in gaps)
        both = fmean(gap >= -POINT and share <= 1 / 3 for gap, share in pairs)
        print(
            f"Against {title}: mean {fmean(gaps) * 100:+.1f} points ({low * 100:+.1f} to "
            f"{high * 100:+.1f}), at a median {median(shares):.0%} of its cost ({least:.0%} to "
            f"{most:.0%}). Within a point in {close:.0%} of the halves, and also at a third of "
            f"the cost in {both:.0%}."
        )
    for name, times in chosen.most_common(5):
        print(f"Chosen {times} times: {name}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("samples", type=Path)
    parser.add_argument("dataset", help="HumanEval+, or another data set's name or file")
    parser.add_argument("--cache", type=Path, help="a file that keeps this data set's verdicts")
    parser.add_argument("--runs", type=int, default=2, help="of each model on each task")
    parser.add_argument("--halves", type=int, default=100)
    parser.add_argument("--date", type=datetime.fromisoformat, default="2025-07-01")
    parser.add_argument("--price", action="append", default=[], metavar="MODEL=IN,OUT")
    parser.add_argument("--without", type=lambda text: text.split(","), default=[], metavar="A,B")
    options = parser.parse_args()
    warnings.simplefilter("ignore", SyntaxWarning)
    path = options.samples
    path = next(path.glob("*samples.jsonl*")) if path.is_dir() else path
    rows = [row.values for row in read_rows(path, keys=("task_id", "model", "samples"))]
    names = sorted({row["model"] for row in rows} - {*options.without})
    noon = options.date.replace(hour=12, tzinfo=UTC)  # Some providers charge less at night.
    prices = {name: listed_price(name, noon) for name in names}
    for name, rates in (text.split("=") for text in options.price):
        prices[name] = tuple(map(float, rates.split(",")))
    if unpriced := [name for name in names if prices[name] is None]:
        print(f"Left out, for want of a --price: {', '.join(unpriced)}.")
    prices = {name: prices[name] for name in names if name not in unpriced}
    if len(prices) < 2:
        raise SystemExit("A ladder needs two models with prices.")
    problems = {problem.task_id: problem for problem in load_dataset(options.dataset)}
    tally = tally_of(rows, problems, prices, options.runs, Verdicts(options.cache))
    settings = Settings(
        dataset=options.dataset,
        digest="",
        tasks=len({row["task_id"] for row in rows}),
        models=dict.fromkeys(prices),
        strategies=dict.fromkeys((ONCE, RESAMPLE)),
        budget=Budget(attempts=ATTEMPTS),
        samples=options.runs,
        share_first=True,
        oracle=False,
        prompts="",
        sandbox=None,
    )
    results = results_of(settings, tally)
    for name, (read, written) in prices.items():
        row = results.row(RESAMPLE, name)
        print(
            f"{name} (${read:g} and ${written:g} a million) solves {row.pass_at_1.value:.1%} "
            f"with retries, for ${row.cost * 1000:.3f} a thousand tasks."
        )
    print("", *results.answer.splitlines()[len(prices) :], sep="\n")
    models = {name: tally.of_model(name, prices) for name in prices}
    halves(candidates(models, ATTEMPTS), options.halves)


if __name__ == "__main__":
    main()
