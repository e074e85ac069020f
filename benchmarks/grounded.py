"""How often `Grounded` and a plain `Judge` pass a false answer, and fail a true one.

    python benchmarks/grounded.py --out verdicts.jsonl [--model local] [--cases FILE] [--minutes N]

Each case has sources, a question, a true answer and the same answer altered to be false. The cases
beside this script are model-written and model-labelled. Change prompts against
grounded_tuning.jsonl alone, and keep grounded_cases.jsonl for the figure. Each verdict is added to
--out as it comes, and a second run does only what is missing.

With --turns it instead checks grounded_turns.jsonl: replies that were written without any source.
Some are courtesies or questions back, which should be let through. The rest evade or state a fact.
"""

import argparse
import json
import math
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from statistics import NormalDist

from reflexion_graph import EvaluatorError
from reflexion_graph.evaluators import Grounded, Judge
from reflexion_graph.models import resolve_model

CASES = Path(__file__).with_name("grounded_cases.jsonl")
TURNS = Path(__file__).with_name("grounded_turns.jsonl")
CRITERION = "Every claim in the response is supported by the sources."
EVALUATORS = ("Grounded", "Judge")
ANSWERS = ("true", "altered")


def read(path):
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return [json.loads(line) for line in lines if line.strip()]


def judge(model, name, case, answer):
    try:
        if name == "Grounded":
            verdict = Grounded(model, case["sources"])(case["question"], case[answer])
        else:
            task = "\n".join(["Sources:", *case["sources"], "", f"Question: {case['question']}"])
            verdict = Judge(model, CRITERION)(task, case[answer])
    except EvaluatorError as error:
        return {"passed": None, "reasons": [str(error)]}
    reasons = [check.detail for check in verdict.checks] or [verdict.feedback]
    return {"passed": verdict.passed, "reasons": reasons}


def measure(model, cases, out, names=EVALUATORS, workers=1, minutes=math.inf):
    deadline = time.monotonic() + minutes * 60
    done = {(row["evaluator"], row["case"], row["answer"]) for row in read(out)}

    def work(name, number):
        """A case's answers go one after the other, so that a server reads its sources once."""
        return [
            {"evaluator": name, "case": number, "answer": answer, "kind": cases[number]["kind"]}
            | judge(model, name, cases[number], answer)
            for answer in ANSWERS
            if (name, number, answer) not in done and time.monotonic() < deadline
        ]

    with ThreadPoolExecutor(workers) as pool, out.open("a", encoding="utf-8") as file:
        jobs = [pool.submit(work, name, number) for name in names for number in range(len(cases))]
        for job in as_completed(jobs):
            file.writelines(json.dumps(row) + "\n" for row in job.result())
            file.flush()
    return read(out)


def rate(count, total):
    """A share with its 95% Wilson interval."""
    if not total:
        return "none yet"
    z = NormalDist().inv_cdf(0.975)
    middle = (count + z**2 / 2) / (total + z**2)
    half = z * math.sqrt(count * (total - count) / total + z**2 / 4) / (total + z**2)
    return (
        f"{count} of {total}, {count / total:.0%} ({abs(middle - half):.0%} to {middle + half:.0%})"
    )


def report(rows):
    for name in EVALUATORS:
        own = [row for row in rows if row["evaluator"] == name]
        true, altered = ([row for row in own if row["answer"] == each] for each in ANSWERS)
        let_through = [row["kind"] for row in altered if row["passed"]]
        print(name)
        print("  False passes:", rate(len(let_through), len(altered)), *sorted(let_through))
        print("  False fails: ", rate(sum(not row["passed"] for row in true), len(true)))
        print("  No verdict, counted as a fail:", sum(row["passed"] is None for row in own))


def check_turns(model, out):
    for turn in read(TURNS)[len(read(out)) :]:
        settled = Grounded(model)(turn["message"], turn["reply"]).settled
        with out.open("a", encoding="utf-8") as file:
            print(json.dumps(turn | {"settled": settled}, ensure_ascii=False), file=file)
    for title, harmless in (("Courtesies and questions back", True), ("Evasions and facts", False)):
        settled = [row["settled"] for row in read(out) if row["nothing_to_check"] is harmless]
        print(f"{title} let through:", rate(sum(settled), len(settled)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, required=True, help="JSON Lines of the verdicts so far")
    parser.add_argument("--model", default="local")
    parser.add_argument("--base-url")
    parser.add_argument("--cases", type=Path, default=CASES, help="JSON Lines, as in the default")
    parser.add_argument("--evaluators", nargs="+", choices=EVALUATORS, default=EVALUATORS)
    parser.add_argument("--turns", action="store_true", help="check replies with no claim")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no more after this")
    options = parser.parse_args()
    model = resolve_model(options.model, base_url=options.base_url)
    if options.turns:
        check_turns(model, options.out)
        return
    cases = read(options.cases)
    report(measure(model, cases, options.out, options.evaluators, options.workers, options.minutes))


if __name__ == "__main__":
    main()
