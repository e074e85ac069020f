"""Make `auto`'s figures from recorded retries, and score it with each family left out of them.

    python benchmarks/retry_figures.py repair_and_fresh.csv.gz typescript.jsonl.gz [--write]

The small model's recordings are in `outcomes/`: see `record_retries.py` and `mending.py`. Those of
other models are from Johin2/iterative-code-repair (HumanEval, four models) and from
eth-sri/type-constrained-code-generation (compile errors, three models, one of them small).

A replay starts from a recorded failure and makes two retries. Its nth move of a kind gets the nth
recorded one, which followed the same first draft. Each fixed strategy is given the tokens that
`auto` used, by mixing its results for two numbers of retries.
"""

import argparse
import csv
import gzip
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from reflexion_graph import Attempt, Verdict
from reflexion_graph.bench.results import paired_difference
from reflexion_graph.strategies import Tree, adaptive
from reflexion_graph.types import MoveMade

OUTCOMES = Path(__file__).parent / "outcomes"
MEASURED = Path(adaptive.__file__).with_name("measured.json")
KINDS = ("draft", "told", "repair", "reflect")
RETRIES = 2
SMALL, LARGE = "SmolLM3-3B", "a larger model"
Row = dict
"""A failed first draft, and under each kind of retry the steps that followed it."""


def small_families() -> dict[str, list[Row]]:
    files = sorted((OUTCOMES / "retries").glob("*.jsonl"))
    rows = {file.stem: map(json.loads, file.read_text().splitlines()) for file in files}
    return {
        name: [row | {"model": SMALL} for row in each if "draft" in row]
        for name, each in rows.items()
    }


def outcome(passed: bool, tokens: int, status: str | None) -> dict:
    step = {"ended": passed, "right": passed, "score": float(passed), "tokens": tokens}
    return step | {"status": status, "repeats": False}


def humaneval(path: Path) -> Iterator[Row]:
    """The prompts say what is wanted and show examples, so a wrong answer counts as no news."""
    arms = defaultdict(list)
    with gzip.open(path, "rt") as file:
        for row in csv.DictReader(file):
            if row["bench"] == "humaneval" and row["error"] != "api_error":
                tokens = int(row["in_tokens"]) + int(row["out_tokens"])
                status = "failed" if row["error"] == "assertion" else "error"
                step = outcome(row["passed"] == "1", tokens, status)
                arms[row["model"], row["task"], row["arm"]].append(step)
    for (*task, arm), (_, *drafts) in list(arms.items()):
        if arm == "fresh" and (chain := arms[(*task, "repair")])[1:] and drafts:
            row = {"model": LARGE, "basis": "checks", "stated": True, "first": chain[0]}
            yield row | {"draft": drafts, "repair": chain[1:]}


def typescript(path: Path) -> Iterator[Row]:
    """It has one repair for each compile error, and no tokens. The next seed's is a new draft."""
    with gzip.open(path, "rt") as file:
        rows = {(r["model"], r["task_id"], r["seed"], r["arm"]): r for r in map(json.loads, file)}
    for (model, task, seed, arm), repair in rows.items():
        if arm == "repair" and (draft := rows.get((model, task, (seed + 1) % 4, "fresh"))):
            yield {
                "model": model,
                "basis": "checks",
                "stated": False,
                "first": outcome(False, 0, "error"),
                "draft": [outcome(draft["tests_passed"], 0, None)],
                "repair": [outcome(repair["tests_passed"], 0, None)],
            }


def attempt(number: int, row: Row, step: dict, move: MoveMade, parent: str | None) -> Attempt:
    verdict = Verdict(
        passed=step["ended"],
        score=step["score"],
        basis=row["basis"],
        status=step["status"],
        stated=row["stated"],
        feedback="It failed.",
    )
    return Attempt(id=str(number + 1), round=number, output="", verdict=verdict, move=move).replace(
        parent=parent, repeats="1" if step["repeats"] else None
    )


def after_first(row: Row) -> Tree:
    return Tree([attempt(0, row, row["first"], MoveMade(), None)], model=row["model"])


def figures_of(rows: list[Row]) -> dict[str, dict[str, list[float]]]:
    """Each kind's first try, by the failure before it. Only failures with a whole answer count."""
    tries = defaultdict(lambda: defaultdict(list))
    for row in rows:
        failure = adaptive._failure(after_first(row))
        for kind in (kind for kind in KINDS if kind in row and failure != "no_answer"):
            tries[failure][kind].append((row[kind][0], row["first"]))

    def summary(pairs: list[tuple[dict, dict]]) -> list[float]:
        cost = sum(step["tokens"] for step, _ in pairs) / (sum(f["tokens"] for _, f in pairs) or 1)
        return [sum(step["right"] for step, _ in pairs), len(pairs), round(cost, 1)]

    return {
        failure: {kind: summary(pairs) for kind, pairs in kinds.items()}
        for failure, kinds in sorted(tries.items())
    }


def mending_figures() -> dict[str, list[float]]:
    """The server's cache held the first attempt, so what it read from there is a draft's tokens."""
    rows = [json.loads(line) for line in (OUTCOMES / "mending.jsonl").read_text().splitlines()]
    mends = [row for row in rows if row["method"] == "mend"]
    cost = sum(row["input"] + row["output"] for row in mends) / sum(r["cached"] for r in mends)
    return {"mend": [sum(row["fixed"] for row in mends), len(mends), round(cost, 1)]}


def replay(row: Row, figures: dict) -> tuple[bool, float]:
    """Whether `auto` fixes the failure, and the tokens of its retries."""
    tree, used, tokens = after_first(row), Counter(), 0.0
    for number in range(1, RETRIES + 1):
        [move] = adaptive.auto(tree, figures)
        made = MoveMade(
            reflect=move.reflect.id if move.reflect else None, tell=move.tell and move.tell.id
        )
        parent = move.parent and move.parent.id
        kind = adaptive.kind_of(attempt(number, row, row["first"], made, parent))
        # The larger models have no told drafts. One costs more, and gains nothing.
        arm, price = ("draft", 1.3) if kind == "told" and kind not in row else (kind, 1)
        step = row[arm][min(used[arm], len(row[arm]) - 1)]
        used[arm] += 1
        tokens += price * step["tokens"]
        if step["ended"]:
            return step["right"], tokens
        tree = Tree([*tree, attempt(number, row, step, made, parent)], model=tree.model)
    return False, tokens


def at_tokens(rows: list[Row], kind: str, target: float) -> tuple[list[float], float]:
    """A fixed strategy's result on each failure, and its tokens, if it may use `target`."""

    def after(retries: int) -> tuple[list[float], float]:
        steps = [row[kind][:retries] for row in rows]
        ended = [next((n + 1 for n, s in enumerate(each) if s["ended"]), retries) for each in steps]
        steps = [each[:end] for each, end in zip(steps, ended, strict=True)]
        fixed = [float(bool(each) and each[-1]["right"]) for each in steps]
        return fixed, fmean(sum(step["tokens"] for step in each) for each in steps)

    # A depth counts only if it was recorded for every failure that lasted that long.
    depth = min(len(row[kind]) for row in rows if not any(step["ended"] for step in row[kind]))
    for retries in range(depth):
        (fewer, low), (more, high) = after(retries), after(retries + 1)
        if high >= target:
            part = (target - low) / (high - low)
            return [a + part * (b - a) for a, b in zip(fewer, more, strict=True)], target
    return after(depth)


def print_scores(families: dict[str, list[Row]], others: list[Row]) -> None:
    print("| Family | Failures | `auto` | Tokens |", " | ".join(KINDS), "| `auto` over the best |")
    means = defaultdict(list)
    for name, rows in families.items():
        rest = [row for other, each in families.items() if other != name for row in each]
        fixed, used = zip(*(replay(row, figures_of(rest + others)) for row in rows), strict=True)
        rivals = {k: at_tokens(rows, k, fmean(used)) for k in KINDS if k in rows[0]}
        gain = paired_difference(fixed, max((each for each, _ in rivals.values()), key=fmean))
        cells = [
            f"{fmean(each):.0%}" + ("" if spent == fmean(used) else f" (on {spent:.0f})")
            for each, spent in rivals.values()
        ]
        print(
            f"| {name} | {len(rows)} | {fmean(fixed):.0%} | {fmean(used):.0f} "
            f"| {' | '.join(cells)} "
            f"| {100 * gain.value:+.0f} ({100 * gain.low:+.0f} to {100 * gain.high:+.0f}) |"
        )
        if len(rivals) == len(KINDS):
            for kind, scores in {"auto": fixed, **{k: v[0] for k, v in rivals.items()}}.items():
                means[kind].append(fmean(scores))
    print("The small model's mean:", ", ".join(f"{k} {fmean(v):.1%}" for k, v in means.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("humaneval", type=Path)
    parser.add_argument("typescript", type=Path)
    parser.add_argument("--write", action="store_true", help="replace the package's figures")
    options = parser.parse_args()
    families = small_families() | {"larger models": list(humaneval(options.humaneval))}
    others = list(typescript(options.typescript))
    figures = figures_of([row for rows in (*families.values(), others) for row in rows])
    figures["parts"] = mending_figures()
    lines = (f"  {json.dumps(name)}: {json.dumps(row)}" for name, row in figures.items())
    print(text := "{\n" + ",\n".join(lines) + "\n}\n")
    if options.write:
        MEASURED.write_text(text)
    print_scores(families, others)


if __name__ == "__main__":
    main()
