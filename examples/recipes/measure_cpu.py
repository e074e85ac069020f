"""Measure what cpu.yaml trained: is a reply's last answer right more often than its first?

    vllm serve runs/cpu/model --served-model-name reflexicoder
    python examples/recipes/measure_cpu.py [URL] [--untrained URL] [--control URL]

The tasks show no checks, so nothing but the model's own reflection chooses the last answer.
The options name servers with the untrained model and with cpu-control.yaml's, under the same name.
"""

import argparse
import json
import random
from collections import defaultdict
from pathlib import Path
from statistics import fmean, quantiles

import yaml

from reflexion_graph import Budget
from reflexion_graph.bench import bench
from reflexion_graph.models.served import ServedChatModel
from reflexion_graph.reflexicoder import ReflexiCoder

RECIPE = yaml.safe_load(Path(__file__).with_name("cpu.yaml").read_text())


def grades(out):
    """For each way to answer, whether it is right on each task."""
    right = defaultdict(dict)
    for line in map(json.loads, Path(out, "tasks.jsonl").read_text().splitlines()):
        run = line["runs"]["once"]
        passes = [run["marks"][each["id"]]["passed"] is True for each in run["result"]["attempts"]]
        if line["model"] == "reflecting":
            right["first answer"][line["task_id"]] = passes[0]
            right["last answer"][line["task_id"]] = passes[-1]
        else:
            right[line["model"]][line["task_id"]] = passes[0]
    return right


def estimate(scores):
    """Tasks that differ only in their number are alike, so whole families are resampled."""
    families = defaultdict(list)
    for task, score in sorted(scores.items()):
        families[task.rpartition("-")[0]].append(100 * score)
    means, rng = list(map(fmean, families.values())), random.Random(0)
    cuts = quantiles([fmean(rng.choices(means, k=len(means))) for _ in range(10_000)], n=40)
    return f"{fmean(means):.1f} ({cuts[0]:.1f} to {cuts[-1]:.1f})"


def served(url):
    return ServedChatModel(model="reflexicoder", base_url=url, temperature=0, max_tokens=256)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("url", nargs="?", default="http://localhost:8000/v1")
    parser.add_argument("--untrained")
    parser.add_argument("--control")
    parser.add_argument("--out", default="runs/cpu-bench")
    given = parser.parse_args()
    trained = served(given.url)
    actors = {"reflecting": ReflexiCoder(trained), "one shot": ReflexiCoder(trained, mode="single")}
    for name in ("untrained", "control"):
        if url := getattr(given, name):
            actors[name] = ReflexiCoder(served(url), mode="single")
    results = bench(
        RECIPE["held_out"],
        actors,
        out=given.out,
        strategies=["once"],
        budget=Budget(attempts=5),
        prompts=RECIPE["prompts"],
        concurrency=16,
    )
    if results.outages:
        raise SystemExit(f"Some tasks were not run: {', '.join(results.outages)}")
    right = grades(given.out)
    for name, scores in right.items():
        print(f"{name}, % right: {estimate(scores)}")
    pairs = [("last answer", other) for other in ("first answer", "one shot", "control")]
    for ours, theirs in [*pairs, ("first answer", "untrained")]:
        if theirs not in right:
            continue
        gains = {task: score - right[theirs][task] for task, score in right[ours].items()}
        print(f"{ours} over {theirs}, in points: {estimate(gains)}")


if __name__ == "__main__":
    main()
