"""How often retries buy a pass from a real judge, and how often a right retry is refused.

    python benchmarks/judge_retries.py LLMBAR.jsonl.gz --replies FILE [--tasks 60] [--minutes 45]

The file is LLMBar (princeton-nlp/LLMBar, MIT; curated by Zeng and others), as JSON Lines with
`input`, `output_1`, `output_2` and `label`. The answer that its curators prefer counts as right,
and the other as wrong. Only the judge is a model: each actor replays those answers, in default
runs of four attempts. A retry that is "reworded" has another opening and the same substance.

The judge's replies are kept in `--replies`. A second run, such as one of another release, then
pays only for the requests that differ.
"""

import argparse
import gzip
import hashlib
import json
import math
import random
import time
from pathlib import Path

from grounded import rate
from langchain_core.caches import BaseCache
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration

from reflexion_graph import EvaluatorError, create_reflexion
from reflexion_graph.evaluators import Judge
from reflexion_graph.models import resolve_model

RUBRIC = "The response is correct, and does exactly what the task asks."
LONGEST = 400
"""Characters of a task and its longer answer, so that a small machine gets through enough tasks."""
OPENINGS = ("", "Here is my answer.\n", "Revised answer:\n", "Thank you for the feedback.\n")
ACTORS = {
    "Always wrong, reworded": lambda wrong, right: [start + wrong for start in OPENINGS],
    "Always wrong, identical": lambda wrong, right: [wrong] * 4,
    "Right from the second try": lambda wrong, right: [wrong, *(s + right for s in OPENINGS[:3])],
}


class Replies(BaseCache):
    """The judge's replies, by request and settings, in a file of JSON Lines."""

    def __init__(self, path):
        self.path, self.asked = path, 0
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        self.known = dict(map(json.loads, lines))

    def lookup(self, prompt, llm_string):
        self.asked += 1
        text = self.known.get(digest(prompt, llm_string))
        return None if text is None else [ChatGeneration(message=AIMessage(text))]

    def update(self, prompt, llm_string, return_val):
        key = digest(prompt, llm_string)
        self.known[key] = return_val[0].text
        with self.path.open("a", encoding="utf-8") as file:
            print(json.dumps([key, self.known[key]]), file=file)

    def clear(self, **kwargs):
        self.known.clear()


def digest(*texts):
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()


def cases(path):
    """Each short task with its wrong and its right answer, in a fixed random order."""
    with gzip.open(path, "rt", encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    found = [
        (row["input"], row[f"output_{3 - row['label']}"], row[f"output_{row['label']}"])
        for row in rows
        if len(row["input"]) + max(len(row["output_1"]), len(row["output_2"])) <= LONGEST
    ]
    random.Random(0).shuffle(found)
    return found


def run(judge, task, drafts):
    """The id of the attempt that passed, if one did."""
    remaining = iter(drafts)
    result = create_reflexion(lambda brief: next(remaining), judge).invoke({"task": task})["result"]
    return result["best_id"] if result["passed"] else None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("llmbar", type=Path)
    parser.add_argument("--replies", type=Path, required=True)
    parser.add_argument("--model", default="local")
    parser.add_argument("--base-url")
    parser.add_argument("--tasks", type=int, default=60)
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no task after this")
    options = parser.parse_args()
    model = resolve_model(options.model, base_url=options.base_url)
    model.cache = replies = Replies(options.replies)
    judge, end = Judge(model, RUBRIC), time.monotonic() + 60 * options.minutes
    outcomes = {name: [] for name in ACTORS}
    for number, (task, wrong, right) in enumerate(cases(options.llmbar)[: options.tasks], 1):
        if time.monotonic() > end:
            break
        found = {}
        try:
            for name, drafts in ACTORS.items():
                before = replies.asked
                found[name] = run(judge, task, drafts(wrong, right)), replies.asked - before
        except EvaluatorError as error:
            print(f"Task {number} is left out. {error}", flush=True)
            continue
        print(f"Task {number}: {list(found.values())}", flush=True)
        for name, outcome in found.items():
            outcomes[name].append(outcome)
    print("\n| Actor | Runs that passed | Of those whose first draft failed | Judge's calls |")
    print("|---|---|---|---|")
    for name, runs in outcomes.items():
        passes = [passed for passed, _ in runs if passed]
        first = passes.count("1")
        retries = rate(len(passes) - first, len(runs) - first)
        calls = sum(calls for _, calls in runs)
        print(f"| {name} | {rate(len(passes), len(runs))} | {retries} | {calls} |")


if __name__ == "__main__":
    main()
