"""Rewards for a batch of 128 trajectories, beside a fresh Python process for each answer.

    python benchmarks/rewards.py HumanEval.jsonl.gz PROGRAMS.jsonl [MORE.jsonl ...]

A batch is 16 tasks with 8 trajectories each, of two or three answers. Answers are drawn from the
programs recorded for the task, so some repeat, as in a GRPO group. In a second batch every answer
is made distinct. Both contenders use every core, take turns, and must give the same rewards.
Our sandbox is already running, as it is from a training's second step on; nothing is remembered
from an earlier round. The peer has no confinement. A figure is the median of the rounds.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from reflexion_graph.extraction.assembly import join_to_prompt
from reflexion_graph.files.rows import read_rows
from reflexion_graph.reflexicoder import RewardFunction, parse_trajectory, trajectory_reward
from reflexion_graph.sandboxes import LocalSandbox

LOOPS = [
    "<answer>\n```python\nx = 1\n",
    "<answer>\n```python\nx = 1\n```\n</answer>\n<reflection>\nAgain.\n</reflection>\n",
    "<answer>",
]


def make_batch(tasks, programs, seed, distinct):
    rng, batch = random.Random(seed), []
    for task in rng.sample(tasks, 16):
        bodies = {task["canonical_solution"], *programs[task["task_id"]]}
        where = {"prompt": task["prompt"], "entry_point": task["entry_point"]}
        pool = sorted({join_to_prompt(body, **where) for body in bodies})
        for _ in range(8):
            codes = [rng.choice(pool).strip() for _ in range(rng.choice([2, 2, 2, 3]))]
            if distinct:
                codes = [f"import math as m{len(batch)}_{i}\n{c}" for i, c in enumerate(codes)]
            answers = (f"<answer>\n```python\n{code}\n```\n</answer>" for code in codes)
            text = "<think></think>" + "<reflection>Again.</reflection>".join(answers)
            batch.append((task, text, codes))
    return batch


def ours(batch, sandbox):
    tasks, texts, _ = zip(*batch, strict=True)
    return RewardFunction(sandbox=sandbox)(
        [task["prompt"] for task in tasks],
        texts,
        checks=[[task["test"]] for task in tasks],
        entry_point=[task["entry_point"] for task in tasks],
    )


def fresh_processes(batch, cores):
    def passes(task, code):
        program = f"{code}\n{task['test']}\ncheck({task['entry_point']})"
        command = [sys.executable, "-c", program]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0

    with ThreadPoolExecutor(cores) as pool:
        jobs = [[pool.submit(passes, task, code) for code in codes] for task, _, codes in batch]
    return [trajectory_reward([job.result() for job in each]).total for each in jobs]


def timed(function, *arguments, clock=time.perf_counter):
    start = clock()
    value = function(*arguments)
    return value, clock() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", help="HumanEval")
    parser.add_argument("programs", nargs="+", help="JSON Lines of task_id and solution")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    tasks = [row.values for row in read_rows(options.tasks, keys=())]
    programs = defaultdict(list)
    for path in options.programs:
        with open(path, encoding="utf-8") as file:
            for row in map(json.loads, file):
                programs[row["task_id"]].append(row["solution"])

    cores = len(os.sched_getaffinity(0))
    print(f"{'batch':14}{'answers':>9}{'distinct':>10}{'fresh s':>9}{'ours s':>8}{'ratio':>7}")
    with LocalSandbox(workers=cores) as sandbox:
        ours(make_batch(tasks, programs, -1, False), sandbox)
        for name, distinct in (("with repeats", False), ("all distinct", True)):
            rounds = []
            for seed in range(options.rounds):
                batch = make_batch(tasks, programs, seed, distinct)
                expected, slow = timed(fresh_processes, batch, cores)
                found, fast = timed(ours, batch, sandbox)
                if found != expected:
                    sys.exit(f"The two disagree on batch {seed}.")
                answers = [(task["task_id"], code) for task, _, codes in batch for code in codes]
                rounds.append((len(answers), len(set(answers)), slow, fast, slow / fast))
            answers, unique, slow, fast, ratio = map(median, zip(*rounds, strict=True))
            print(f"{name:14}{answers:>9.0f}{unique:>10.0f}{slow:>9.2f}{fast:>8.2f}{ratio:>7.1f}")

    texts = ["<think></think>" + unit * (1_000_000 // len(unit)) for unit in LOOPS]
    slowest = max(timed(parse_trajectory, text, clock=time.process_time)[1] for text in texts)
    print(f"Parsing 1 MB from a looping model, slowest of {len(texts)} kinds: {slowest:.2f} CPU s")


if __name__ == "__main__":
    main()
