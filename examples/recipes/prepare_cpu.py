"""Write the data for cpu.yaml: one-line tasks, and the model's own runs for its warm start.

    python examples/recipes/prepare_cpu.py

The held-out tasks are of the same kinds as the training tasks, with other numbers.
"""

import json
import random
from pathlib import Path

import yaml

from reflexion_graph import Budget, PythonTests, create_reflexion
from reflexion_graph.models.local import local_model

RECIPE = yaml.safe_load(Path(__file__).with_name("cpu.yaml").read_text())
NUMBERS = [-7, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 60]
WORDS = ["abcdefghijklmnop", "The quick brown fox"]
LISTS = [list(range(15)), [9, 4, 12, 3, 7, 2, 11, 6, 13, 8, 5, 10, 1, 9, 14, 4]]
KINDS = [
    ("x", "x plus {k}", lambda x, k: x + k),
    ("x", "x minus {k}", lambda x, k: x - k),
    ("x", "{k} minus x", lambda x, k: k - x),
    ("x", "x times {k}", lambda x, k: x * k),
    ("x", "x to the power {k}", lambda x, k: x**k),
    ("x", "the remainder of x divided by {k}", lambda x, k: x % k),
    ("x", "twice x, plus {k}", lambda x, k: 2 * x + k),
    ("x", "the square of x, minus {k}", lambda x, k: x * x - k),
    ("x", "the larger of x and {k}", max),
    ("x", "the smaller of x and {k}", min),
    ("x", "whether x is greater than {k}", lambda x, k: x > k),
    ("x", "whether x is divisible by {k}", lambda x, k: x % k == 0),
    ("s", "the first {k} characters of s", lambda s, k: s[:k]),
    ("s", "the last {k} characters of s", lambda s, k: s[-k:]),
    ("s", "the string s repeated {k} times", lambda s, k: s * k),
    ("s", "the length of s, plus {k}", lambda s, k: len(s) + k),
    ("xs", "the item at index {k} of xs", lambda xs, k: xs[k]),
    ("xs", "the sum of xs, plus {k}", lambda xs, k: sum(xs) + k),
    ("xs", "the first {k} items of xs", lambda xs, k: xs[:k]),
    ("xs", "the maximum of xs, minus {k}", lambda xs, k: max(xs) - k),
]


def problem(kind, k):
    name, words, solution = KINDS[kind]
    inputs = {"x": NUMBERS, "s": WORDS, "xs": LISTS}[name]
    return {
        "task_id": f"{kind}-{k}",
        "prompt": f"Write a one-line Python function f({name}) that returns {words.format(k=k)}.",
        "hidden_checks": [f"assert f({value!r}) == {solution(value, k)!r}" for value in inputs],
    }


def write(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def first_failure(task, attempt):
    """A reflection from the checks: a model this small cannot write one that helps."""
    failed = [check.name for check in attempt.verdict.checks if not check.passed]
    return f"It fails {failed[0]}" if failed else "It has no function."


def main():
    rng = random.Random(0)
    train, held_out = [], []
    for kind in range(len(KINDS)):
        problems = [problem(kind, k) for k in rng.sample(range(2, 14), 12)]
        held_out += problems[:4]
        train += problems[4:]
    rng.shuffle(train)
    write(RECIPE["data"], train)
    write(RECIPE["held_out"], held_out)

    graph = create_reflexion(
        local_model(RECIPE["model"], max_tokens=40, context_tokens=1024, slots=8),
        PythonTests(),
        first_failure,
        strategy="reflexion",
        budget=Budget(attempts=2),
        prompts=RECIPE["prompts"] | {"feedback": ""},
    )
    tried = train[:64]
    tasks = [{"prompt": row["prompt"], "checks": row["hidden_checks"]} for row in tried]
    states = graph.batch([{"task": task} for task in tasks], {"max_concurrency": 8})
    runs = [{"task_id": r["task_id"], **s["result"]} for r, s in zip(tried, states, strict=True)]
    write(RECIPE["warm_start"]["runs"], runs)
    passed = sum(run["passed"] is True for run in runs)
    print(f"{len(train)} tasks to train on, {len(held_out)} held out; {passed} runs passed.")


if __name__ == "__main__":
    main()
