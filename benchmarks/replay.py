"""Two recorded ChatGPT Reflexion runs, replayed through the graph with its default strategy.

python benchmarks/replay.py DATA

The actor gives a task's recorded attempts in order, whatever it is asked. When they run out, it
gives the last one again. The recorded self-test is what `generate` returns.
"""

from collections import Counter, defaultdict

from recorded import VARIANTS, RunOnce, arguments, half_of, is_right, problems, rows, task_of

from reflexion_graph import Budget, PythonTests, create_reflexion

RUNS = {
    "HumanEval": ("tasks/HumanEval.jsonl.gz", "runs/humaneval_gpt35_reflexion.jsonl"),
    "MBPP": ("tasks/mbpp-typed.jsonl", "runs/mbpp-typed_gpt35_reflexion.jsonl"),
}
COLUMNS = ("first right", "solved", "fixed", "broken", "attempts", "ran out")


def counts(first, last, attempts, recorded):
    values = (first, last, last and not first, first and not last, attempts, attempts > recorded)
    return dict(zip(COLUMNS, map(int, values), strict=True))


def replays(problem, row, budget, sandbox):
    """Each variant is graded twice: by the recording's own labels, and by running the tests."""
    recorded = row["attempts"]

    def attempt(number):
        return recorded[min(number, len(recorded)) - 1]

    graph = create_reflexion(
        lambda brief: attempt(brief.seed)["code"],
        PythonTests(sandbox, lambda task: row["self_tests"]),
        budget=budget,
    )
    length, first = len(recorded), recorded[0]["passed"]
    yield "the recording", "labels", counts(first, recorded[-1]["passed"], length, length)
    for variant in VARIANTS:
        result = graph.invoke({"task": task_of(problem, variant)})["result"]
        made = len(result["attempts"])
        labelled = attempt(int(result["best_id"]))["passed"]
        yield variant, "labels", counts(first, labelled, made, length)
        ends = (result["attempts"][0]["output"], result["output"])
        yield variant, "run", counts(*(is_right(problem, e, sandbox) for e in ends), made, length)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--attempts", type=int, default=10, help="the recordings had 10")
    options = parser.parse_args()
    budget = Budget(attempts=options.attempts)
    totals = defaultdict(Counter)
    with RunOnce() as sandbox:
        for name, (tasks, run) in RUNS.items():
            recording = rows(options.data / run)
            for problem in problems(options.data / tasks, options.half):
                row = recording[problem.task_id]
                for variant, graded, found in replays(problem, row, budget, sandbox):
                    for half in (half_of(problem), "all"):
                        totals[name, variant, graded, half].update(found)
    print(f"{'':38}{'graded by':10}{'tasks':6}", *(f"{column:>11}" for column in COLUMNS))
    for (name, variant, graded, half), n in sorted(totals.items()):
        print(f"{name:10}{variant:28}{graded:10}{half:6}", *(f"{n[c]:11}" for c in COLUMNS))


if __name__ == "__main__":
    main()
