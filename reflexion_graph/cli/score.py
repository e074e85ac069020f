"""`reflexion score`: grade samples on a data set."""

import json
import sys
from collections import Counter
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from reflexion_graph.cli import options
from reflexion_graph.cli.terminal import note, printable, showing_progress

if TYPE_CHECKING:
    from reflexion_graph.datasets import Scores

_SHOWN = 5


def score(
    dataset: options.Dataset,
    samples: Annotated[
        str, Argument(metavar="SAMPLES", help="Rows of task_id with completion, solution or reply.")
    ],
    workers: Annotated[
        int | None, Option(metavar="N", help="Samples at one time. Default: one for each core.")
    ] = None,
    sandbox: options.Sandbox = "local",
    ray: options.Ray = None,
    as_json: Annotated[
        bool, Option("--json", help="Print one line for each sample, in order, alone on stdout.")
    ] = False,
) -> None:
    """Grade samples on a data set's checks, and report pass@1.

    Exits with 0 once all are graded, 2 for bad input, 3 for an outage and 130 for Ctrl-C.
    """
    from reflexion_graph.cli.factories import open_sandbox
    from reflexion_graph.datasets.scoring import Scores, Scoring

    grades, stdout = [], sys.stdout
    with open_sandbox(sandbox, workers=workers) as place:
        scoring = Scoring(dataset, samples, sandbox=place, workers=workers, ray=ray)
        total = len(scoring.samples)
        try:
            # JSON lines on the same terminal already show the progress.
            progress = showing_progress(hidden=as_json and stdout.isatty())
            with progress as show, closing(scoring.run()) as results:
                for grade in results:
                    grades.append(grade)
                    if as_json:
                        print(json.dumps(grade.dump()), file=stdout, flush=True)
                    show(len(grades), total, f"Scoring {len(grades)}/{total}")
        finally:
            if len(grades) < total:
                note(f"Stopped after {len(grades)} of {total} samples.")
    summary = _summary(Scores(grades=grades), len(scoring.problems))
    print(printable(summary), file=sys.stderr if as_json else sys.stdout)


def _summary(scores: "Scores", tasks: int) -> str:
    grades = scores.grades
    tried = len({grade.task_id for grade in grades})
    lines = [
        f"Passed {scores.passed} of {len(grades)} samples, on {tried} of {tasks} tasks.",
        f"pass@1: {scores.pass_at_1:.1%}",
    ]
    if failed := Counter(grade.status for grade in grades if grade.passed is False):
        counts = (f"{n} {status}" for status, n in failed.most_common())
        lines.append(f"Not passed: {', '.join(counts)}")
    if unjudged := Counter(grade.feedback for grade in grades if grade.passed is None):
        lines.append(f"Not judged, so pass@1 may be too low: {unjudged.total()}")
        lines += [f"  {count}: {cause}" for cause, count in unjudged.most_common(_SHOWN)]
    if isolations := sorted({grade.isolation for grade in grades if grade.isolation}):
        lines.append(f"Isolation: {', '.join(isolations)}")
    return "\n".join(lines)
