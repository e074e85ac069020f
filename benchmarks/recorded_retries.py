"""Replay recorded retries through the graph, and print the rates that `auto` starts from.

    python benchmarks/recorded_retries.py repair_and_fresh.csv.gz

The file is from Johin2/iterative-code-repair. For each model and task it has the verdict, the kind
of error and the tokens of a chain of repairs, and of five independent drafts. A run's nth repair
gets the chain's nth step, and its nth new draft the nth independent one. Two moves were not
recorded, and are charged for without any gain: a reflection doubles a step's tokens, and telling a
new draft the failure adds 30%.
"""

import csv
import gzip
import sys
from collections import defaultdict
from itertools import pairwise
from statistics import fmean

from langchain_core.messages import AIMessage

from reflexion_graph import Budget, Verdict, create_reflexion
from reflexion_graph.strategies import Move
from reflexion_graph.testing import ScriptedModel

STATUSES = {"none": "passed", "assertion": "failed", "syntax": "syntax_error"}
Step = dict[str, str]


def read(path: str) -> dict[tuple[str, str, str, str], list[Step]]:
    arms = defaultdict(list)
    with gzip.open(path, "rt") as file:
        for row in csv.DictReader(file):
            if row["error"] != "api_error":
                arms[row["bench"], row["model"], row["task"], row["arm"]].append(row)
    return arms


def repairs(tree):
    return [Move(parent=tree.latest if tree else None)]


def replay(strategy, chain: list[Step], fresh: list[Step]) -> tuple[bool, int]:
    """Whether the run passes, and its tokens. A step that was not recorded fails."""
    left = {"repair": chain[1:], "draft": [chain[0], *fresh[1:]]}
    given: list[Step] = []

    def actor(brief):
        arm = "repair" if brief.previous else "draft"
        step = left[arm].pop(0) if left[arm] else {**given[-1], "passed": "0"}
        given.append(step)
        read, written = int(step["in_tokens"]), int(step["out_tokens"])
        if brief.reflections:
            read += read + written
        elif brief.feedback and not brief.previous:
            read += round(0.3 * (read + written))
        usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        return ScriptedModel([AIMessage(str(len(given)), usage_metadata=usage)]).invoke("")

    def evaluator(task, draft):
        step = given[-1]
        return Verdict(
            passed=step["passed"] == "1",
            basis="checks",
            status=STATUSES.get(step["error"], "error"),
            feedback=f"{step['error']} in attempt {draft.text}",
            stated=True,  # HumanEval's prompts say what is wanted, and show examples
        )

    graph = create_reflexion(actor, evaluator, strategy=strategy, budget=Budget(attempts=5))
    result = graph.invoke({"task": "A recorded task."})["result"]
    return result["passed"], result["usage"]["total_tokens"]


def print_replays(arms) -> None:
    tasks = defaultdict(list)
    for (_, model, task, arm), fresh in arms.items():
        if arm == "fresh":
            tasks[model].append((arms["humaneval", model, task, "repair"], fresh))
    print("| Retries | Solved | Tokens a task |", " | ".join(tasks), "|")
    for name, strategy in (("New drafts", "resample"), ("Repairs", repairs), ("`auto`", "auto")):
        runs = [[replay(strategy, *task) for task in each] for each in tasks.values()]
        solved = [fmean(passed for passed, _ in each) for each in runs]
        tokens = fmean(fmean(used for _, used in each) for each in runs)
        by_model = " | ".join(f"{share:.1%}" for share in solved)
        print(f"| {name} | {fmean(solved):.1%} | {tokens:.0f} | {by_model} |")


def print_rates(arms) -> None:
    """How often a move passes on its first and its second try, by the failure before it."""
    seen = defaultdict(list)
    for (bench, _, _, arm), steps in arms.items():
        if bench == "livecodebench" or arm not in ("repair", "fresh"):
            continue
        for number, (before, step) in enumerate(pairwise(steps[:3]), 1):
            if before["passed"] == "1":
                break
            failure = f"wrong answer on {bench}" if before["error"] == "assertion" else "error"
            seen[failure, arm, number].append(int(step["passed"]))
    for (failure, arm, number), passes in sorted(seen.items()):
        print(f"{failure}, {arm}, try {number}: {fmean(passes):.0%} of {len(passes)}")


if __name__ == "__main__":
    recorded = read(sys.argv[1])
    print_rates(recorded)
    print_replays(recorded)
