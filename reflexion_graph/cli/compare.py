"""`reflexion compare`: what a change has fixed and broken."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from reflexion_graph.cli.terminal import NOT_PASSED, printable


def compare(
    old: Annotated[Path, Argument(metavar="OLD", help="A benchmark's folder.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The same tasks, after a change.")],
    strategy: Annotated[
        str | None, Option(metavar="NAME", help="Default: the first that is not a baseline.")
    ] = None,
    model: Annotated[
        str | None, Option("--model", "-m", metavar="NAME", help="For a folder that has several.")
    ] = None,
    max_broken: Annotated[
        int | None, Option(metavar="N", min=0, help="Exit with 1 if more tasks are broken.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the comparison as JSON.")] = False,
) -> None:
    """Compare two benchmarks task by task, and list the tasks that are fixed and broken.

    Exits with 1 if NEW is unfinished, has mostly other tasks, is clearly worse or breaks too many.
    """
    from reflexion_graph.bench import comparison

    found = comparison.compare(old, new, strategy=strategy, model=model)
    lines = [found.answer]
    lines += [f"{s.folder}: {s.model} with {s.strategy}" for s in (found.old, found.new)]
    lines += [f"Fixed: {task}" for task in found.fixed]
    lines += [f"Broken: {task}" for task in found.broken]
    if found.left_out:
        lines.append(f"Left out, as only one has them or their prompts differ: {found.left_out:,}.")
    if found.unfinished:
        lines.insert(0, f"The new run has not finished {found.unfinished:,} of its tasks.")
    if too_many := max_broken is not None and len(found.broken) > max_broken:
        lines.append(f"More tasks are broken than --max-broken {max_broken} allows.")
    print(json.dumps(found.dump()) if as_json else printable("\n".join(lines)))
    if found.unfinished or found.left_out > found.tasks or found.difference.high < 0 or too_many:
        raise Exit(NOT_PASSED)
