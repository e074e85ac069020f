"""Score a data set's own solutions, or recorded samples, and list each verdict that differs.

python benchmarks/reference_agreement.py DATASET [SAMPLES] [--skip ID ...]

A sample's reference is its `passed`. GSM8K's example_model_solutions.jsonl is read as published.
"""

import argparse
import json
from collections import Counter

from reflexion_graph.datasets import load_dataset, score
from reflexion_graph.files.rows import read_rows
from reflexion_graph.sandboxes import LocalSandbox


def own_solutions(path):
    for position, row in enumerate(read_rows(path, keys=())):
        values = row.values
        task_id = next(
            (values[k] for k in ("task_id", "problem_id", "id") if k in values), position
        )
        if "canonical_solution" in values:
            answer = {"completion": values["canonical_solution"]}
        elif "code" in values:
            answer = {"solution": values["code"]}
        elif solutions := json.loads(values.get("solutions") or "[]"):
            answer = {"solution": solutions[0]}
        else:
            continue
        yield {"task_id": task_id, "passed": True, **answer}


def recorded(path):
    for row in read_rows(path, keys=()):
        if "passed" in row.values:
            yield row.values
        for each in row.values.values():
            if isinstance(each, dict) and "is_correct" in each:
                yield {"question": row.values["question"], "passed": each["is_correct"], **each}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("samples", nargs="?")
    parser.add_argument("--skip", nargs="*", default=[], metavar="ID")
    parser.add_argument(
        "--standard-library", action="store_true", help="only tasks that need no more"
    )
    parser.add_argument("--only", nargs="*", metavar="ID")
    parser.add_argument(
        "--unconfined", action="store_true", help="run the programs with all your permissions"
    )
    options = parser.parse_args()

    problems = load_dataset(options.dataset)
    skipped = {
        *options.skip,
        *(p.task_id for p in problems if options.standard_library and p.libraries),
    }
    if options.only:
        skipped |= {p.task_id for p in problems} - set(options.only)
    samples = recorded(options.samples) if options.samples else own_solutions(options.dataset)
    samples = [sample for sample in samples if str(sample.get("task_id")) not in skipped]
    with LocalSandbox(portable=options.unconfined, allow_unconfined=options.unconfined) as sandbox:
        grades = score(problems, samples, workers=1, sandbox=sandbox).grades
    counts = Counter(rows=len(samples))
    for sample, grade in zip(samples, grades, strict=True):
        differs = grade.passed != sample["passed"]
        counts.update(reference=sample["passed"], score=bool(grade.passed), differ=differs)
        if differs:
            print(grade.task_id, grade.status, repr(grade.feedback[-300:]))
    print(options.samples or options.dataset, dict(counts))


if __name__ == "__main__":
    main()
