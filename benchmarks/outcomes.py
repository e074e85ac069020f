"""Keep a benchmark's verdicts and tokens without its text, and print its table from those.

    python benchmarks/outcomes.py benchmarks/outcomes/humaneval.jsonl
    python benchmarks/outcomes.py benchmarks/outcomes/humaneval.jsonl --record runs/humaneval

The first line of such a file holds the settings. Each other line is one task: for each strategy its
summary and its attempts (move, visible verdict, hidden grade, tokens), and resampling's standing
after each draw.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

from reflexion_graph.bench import Results
from reflexion_graph.bench.folder import Folder
from reflexion_graph.bench.records import Settings
from reflexion_graph.bench.results import results_of
from reflexion_graph.bench.tally import DrawTotals, Resampling, RunSummary, Tally, TaskOutcome
from reflexion_graph.bench.wording import tables
from reflexion_graph.strategies.adaptive import kind_of


def record(folder: Folder, file: Path) -> None:
    tally, rows = Tally.of(folder), [folder.settings().dump()]
    for line in folder.tasks():
        outcome = tally.outcomes[line.key]
        rows.append(
            {
                "key": line.key,
                "runs": {
                    name: run._replace(seconds=round(run.seconds))
                    for name, run in outcome.runs.items()
                },
                "attempts": {
                    name: [
                        [kind_of(a), a.verdict.passed, run.marks[a.id].passed, a.move.tokens]
                        for a in run.result.attempts
                    ]
                    for name, run in line.runs.items()
                },
                "draws": outcome.resampling.stages,
                "settled": outcome.resampling.settled,
            }
        )
    file.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


def read(file: Path) -> tuple[Settings, list[dict]]:
    settings, *tasks = map(json.loads, file.read_text().splitlines())
    return Settings.load(settings), tasks


def results_in(file: Path) -> Results:
    (settings, tasks), tally = read(file), Tally()
    for task in tasks:
        runs = {name: RunSummary(*fields) for name, fields in task["runs"].items()}
        draws = Resampling([DrawTotals(*each) for each in task["draws"]], task["settled"])
        tally.outcomes[tuple(task["key"])] = TaskOutcome(runs, draws, True)
    return results_of(settings, tally)


def table(results: Results) -> str:
    """The first table of the benchmark, in Markdown."""
    first = tables(results)[0]
    rows = [" | ".join(row).rstrip() for row in (first.head, *first.body)]
    return "\n".join(
        [f"| {rows[0]} |", "|---" * len(first.head) + "|", *(f"| {r} |" for r in rows[1:])]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--record", type=Folder, metavar="FOLDER", help="write the file from this")
    options = parser.parse_args()
    if options.record:
        record(options.record, options.file)
    results = results_in(options.file)
    print(results.answer, table(results), sep="\n\n", end="\n\n")
    for row in results.rows:
        print(
            f"{row.strategy}: {row.retried} retried, {row.fixed} fixed, {row.broken} broken, "
            f"{row.passed_visible_only} false passes"
        )
    tried, right = Counter(), Counter()
    for task in read(options.file)[1]:
        for name, attempts in task["attempts"].items():
            for number, (move, _, hidden, _) in enumerate(attempts[1:], 2):
                tried[name, number, move] += 1
                right[name, number, move] += hidden is True
    for (name, number, move), count in sorted(tried.items()):
        print(f"{name}, attempt {number}, {move}: {right[name, number, move]} right of {count}")


if __name__ == "__main__":
    main()
