"""Record what each kind of retry does after a real failure, for `retry_figures.py`.

    python benchmarks/record_retries.py FAMILY DATA --model vllm:SmolLM3-3B --tasks 60

Each task gets one first draft. If that fails, every kind of retry starts from it, in a run of its
own, unless it was cut off at this script's limit of 400 tokens.
A line for each task is added to `benchmarks/outcomes/retries/FAMILY.jsonl`, and tasks that the
file already has are skipped.

programs  sanitized-mbpp.json. The request shows the tests.
rules     IFEval. A function checks the rules that the prompt states.
queries   Spider's dev.json. The loop sees the database's errors, but never the right rows.
claims    HotpotQA without its passages. A function checks the claim, and quotes the sources.
"""

import argparse
import json
import random
import string
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import ifeval

from reflexion_graph import Budget, Draft, Result, Task, Verdict, create_reflexion
from reflexion_graph.datasets import grade, load_dataset, loop_parts
from reflexion_graph.models import resolve_model
from reflexion_graph.strategies import Move, Tree
from reflexion_graph.strategies.fixed import resample
from reflexion_graph.strategies.tree import VARIED, base
from reflexion_graph.types import Attempt

FOLDER = Path(__file__).parent / "outcomes" / "retries"
DATABASES = ("car_1",)
LONGEST_CLAIM = 30
"""In words, so that a copy of the sources does not count as an answer."""


def always(move: Callable[[Tree], Move]) -> Callable[[Tree], list[Move]]:
    return lambda tree: [move(tree) if tree else Move()]


ARMS = {
    "draft": (resample, 3),
    "told": (always(lambda tree: Move(tell=base(tree), temperature=VARIED)), 2),
    "repair": (always(lambda tree: Move(parent=base(tree))), 2),
    "reflect": (always(lambda tree: Move(parent=base(tree), reflect=tree.latest)), 1),
}
"""Each kind's strategy and its retries. The cheaper a kind, the more fit in the same tokens."""


class Case(NamedTuple):
    task: Task
    evaluator: Any
    is_right: Callable[[Attempt], bool] = lambda attempt: bool(attempt.verdict.passed)
    prompts: dict[str, str] | None = None


def shuffled(items: list) -> list:
    return random.Random(0).sample(items, len(items))


def programs(data: Path) -> Iterator[Case]:
    for problem in shuffled(list(load_dataset(data))):
        yield Case(problem.task.replace(task_id=problem.task_id), loop_parts(problem, "").evaluator)


def rules(data: Path) -> Iterator[Case]:
    for task in ifeval.tasks(data)[: ifeval.RECORDED]:
        yield Case(task, ifeval.follows_rules)


def queries(data: Path) -> Iterator[Case]:
    """The schema goes before the question, so that the server reads it once for each database."""
    problems = list(load_dataset(data))
    for database in DATABASES:
        for problem in (p for p in problems if Path(p.database).stem == database):
            evaluator = loop_parts(problem, "").evaluator
            schema, _, form = evaluator.guidance(problem.task).rpartition("\n\n")
            yield Case(
                Task(prompt=f"{schema}\n\n{problem.task.prompt}", task_id=problem.task_id),
                evaluator,
                lambda attempt, problem=problem: bool(grade(problem, attempt).passed),
                {"sql_guidance": f"{form} Write nothing but the block."},
            )


def claims(data: Path) -> Iterator[Case]:
    for row in json.loads(data.read_text()):
        if row["type"] == "bridge" and words(row["answer"]) not in words(row["question"]):
            prompt = f"{row['question']}\n\nAnswer in one short sentence."
            yield Case(Task(prompt=prompt, task_id=row["_id"]), against_sources(row))


def words(text: str) -> str:
    plain = text.lower().translate(str.maketrans("", "", string.punctuation))
    return f" {' '.join(plain.split())} "


def against_sources(row: dict) -> Callable[[Task, Draft], Verdict]:
    passages = dict(row["context"])
    facts = [s.strip() for title, n in row["supporting_facts"] for s in passages[title][n : n + 1]]

    def check(task: Task, draft: Draft) -> Verdict:
        if len(draft.text.split()) > LONGEST_CLAIM:
            feedback = f"Use at most {LONGEST_CLAIM} words. The sources say: {' '.join(facts)}"
        elif words(row["answer"]) in words(draft.text):
            return Verdict(passed=True)
        else:
            feedback = f"The sources do not support this. They say: {' '.join(facts)}"
        return Verdict(passed=False, feedback=feedback)

    return check


FAMILIES = {family.__name__: family for family in (programs, rules, queries, claims)}


def record(case: Case, model: Any) -> dict[str, Any]:
    def run(actors: list, strategy: Any, attempts: int) -> list[Attempt]:
        graph = create_reflexion(
            actors,
            case.evaluator,
            strategy=strategy,
            budget=Budget(attempts=attempts),
            prompts=case.prompts,
        )
        return Result.load(graph.invoke({"task": case.task})["result"]).attempts

    def step(attempt: Attempt) -> dict[str, Any]:
        verdict = attempt.verdict
        return {
            "ended": verdict.settled,
            "right": verdict.settled and case.is_right(attempt),
            "score": round(attempt.score, 2),
            "tokens": attempt.move.tokens,
            "status": verdict.status,
            "repeats": attempt.repeats is not None,
        }

    [first] = run([model], "once", 1)
    row = {"task": case.task.task_id, "basis": first.verdict.basis, "first": step(first)}
    row["stated"] = first.verdict.stated
    same = Draft(output=first.reply or first.output, cut_off=first.cut_off)
    for kind, (strategy, retries) in {} if first.verdict.settled or first.cut_off else ARMS.items():
        row[kind] = list(map(step, run([lambda brief: same, model], strategy, 1 + retries)[1:]))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="local")
    parser.add_argument("--tasks", type=int, default=60)
    parser.add_argument("--at-once", type=int, default=4)
    options = parser.parse_args()
    model = resolve_model(options.model, timeout=3600)
    # The explanation that would follow a program's code block takes most of the time.
    stop = ["\n```\n\n"] if options.family == "programs" else None
    model = model.model_copy(update={"max_tokens": ifeval.MAX_TOKENS, "stop": stop})
    file = FOLDER / f"{options.family}.jsonl"
    FOLDER.mkdir(exist_ok=True)
    file.touch()
    done = {json.loads(line)["task"] for line in file.read_text().splitlines()}
    cases = list(FAMILIES[options.family](options.data))[: options.tasks]
    with ThreadPoolExecutor(options.at_once) as pool, file.open("a") as out:
        rows = [pool.submit(record, c, model) for c in cases if c.task.task_id not in done]
        for row in as_completed(rows):
            print(json.dumps(row.result(), separators=(",", ":")), file=out, flush=True)


if __name__ == "__main__":
    main()
