"""Write the data for cpu.yaml: one-line tasks, and runs with real fixes for its warm start.

    python examples/recipes/prepare_cpu.py

Each task picks some items of a list, and then does something with them. A held-out task pairs
the two steps in a way that no training task does. In each run, the first draft is the model's own.
If the checks fail it, the next draft is the task's reference solution, which is checked too.
"""

import itertools
import json
import random
from pathlib import Path

import yaml

from reflexion_graph import Budget, PythonTests, create_reflexion
from reflexion_graph.models.local import local_model

RECIPE = yaml.safe_load(Path(__file__).with_name("cpu.yaml").read_text())
LISTS = [
    [9, 4, 12, 3, 7, 2, 11, 6, 13, 8, 5, 10, 1, 9, 14, 4],
    [1, 30, -2, 5, 18, 6, 6, 60, 4, 0, 15, 3, 2, 7],
    [40, 3, 8, 1, 24, 5, 2, 12, -6, 20, 4, 6, 17],
    [-5, 2, 3, 4, 5, 6, 7, 10, 12, 18, 21, 25],
]
PICKS = [
    ("the first {k} items of xs", "xs[:{k}]"),
    ("the last {k} items of xs", "xs[-{k}:]"),
    ("all but the first {k} items of xs", "xs[{k}:]"),
    ("all but the last {k} items of xs", "xs[:-{k}]"),
    ("the {k} smallest items of xs", "sorted(xs)[:{k}]"),
    ("the items of xs that are greater than {k}", "[x for x in xs if x > {k}]"),
    ("the items of xs that are less than {k}", "[x for x in xs if x < {k}]"),
    ("the items of xs that are divisible by {k}", "[x for x in xs if x % {k} == 0]"),
]
USES = [
    ("a list of {}", "{}"),
    ("the sum of {}", "sum({})"),
    ("the maximum of {}", "max({})"),
    ("the minimum of {}", "min({})"),
    ("a sorted list of {}", "sorted({})"),
    ("the set of {}", "set({})"),
]


def problem(pick, use, k):
    items, picked = (part.format(k=k) for part in PICKS[pick])
    words, expression = USES[use][0].format(items), USES[use][1].format(picked)
    return {
        "task_id": f"{pick}-{use}-{k}",
        "prompt": f"Write a one-line Python function f(xs) that returns {words}.",
        "hidden_checks": [f"assert f({xs}) == {eval(expression, {'xs': xs})}" for xs in LISTS],
    }, {
        "reflection": f"It needs {items}, which is {picked}.",
        "fix": f"```python\ndef f(xs):\n    return {expression}\n```",
    }


def write(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def main():
    train, held_out, known = [], [], {}
    for pick, use, k in itertools.product(range(len(PICKS)), range(len(USES)), range(2, 7)):
        row, solution = problem(pick, use, k)
        if (pick + use) % 3 == 0:
            held_out.append(row)
        else:
            train.append(row)
            known[row["prompt"]] = solution
    random.Random(0).shuffle(train)
    write(RECIPE["data"], train)
    write(RECIPE["held_out"], held_out)

    model = local_model(RECIPE["model"], max_tokens=48, context_tokens=1024, slots=8)

    def draft_then_fix(brief):
        if brief.reflections:
            return known[brief.task.prompt]["fix"]
        return model.invoke(brief.task.prompt).text

    graph = create_reflexion(
        draft_then_fix,
        PythonTests(),
        lambda task, attempt: known[task.prompt]["reflection"],
        strategy="reflexion",
        budget=Budget(attempts=2),
    )
    tasks = [{"prompt": row["prompt"], "checks": row["hidden_checks"]} for row in train]
    states = graph.batch([{"task": task} for task in tasks], {"max_concurrency": 8})
    runs = [{"task_id": r["task_id"], **s["result"]} for r, s in zip(train, states, strict=True)]
    write(RECIPE["warm_start"]["runs"], runs)
    answers = [
        {
            "prompt": [{"role": "user", "content": row["prompt"]}],
            "completion": [{"role": "assistant", "content": known[row["prompt"]]["fix"]}],
        }
        for row in train
    ]
    write("runs/cpu-data/answers.jsonl", answers)  # These are for cpu-control.yaml.
    fixed = sum(run["passed"] and len(run["attempts"]) > 1 for run in runs)
    print(f"{len(train)} tasks to train on, {len(held_out)} held out; {fixed} runs hold a fix.")


if __name__ == "__main__":
    main()
