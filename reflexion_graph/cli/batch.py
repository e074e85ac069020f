"""`reflexion batch`: a file of tasks in, and a row for each out."""

from collections import defaultdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from reflexion_graph.cli import options
from reflexion_graph.cli.subjects import Parts, status
from reflexion_graph.cli.terminal import (
    NOT_PASSED,
    counted,
    note,
    printable,
    showing_progress,
    some_paths,
)
from reflexion_graph.errors import InputError, Outage

if TYPE_CHECKING:
    from reflexion_graph.bench import BatchResults

_CAUSES, _CAUSE_ROOM = 10, 300


def batch(
    tasks: Annotated[str, Argument(metavar="TASKS", help="A file with one task in each row.")],
    out: options.OutFolder,
    resume: Annotated[bool, Option("--resume", help="Run only what is not finished.")] = False,
    model: options.Model = "local",
    agent: Annotated[
        str | None,
        Option(metavar="MODULE:NAME", help="An agent, graph or function to run instead."),
    ] = None,
    evaluator: options.Evaluator = None,
    give_up: Annotated[bool, Option("--give-up", help="Let the model give a task up.")] = False,
    strategy: options.Strategy = "auto",
    concurrency: options.Concurrency = 16,
    max_cost: options.MaxCost = None,
    reflector: options.Reflector = None,
    base_url: options.BaseUrl = None,
    timeout: options.Timeout = None,
    price: options.Prices = None,
    sandbox: options.Sandbox = "local",
    ray: options.Ray = None,
    attempts: options.Attempts = 4,
    tokens: options.Tokens = None,
    seconds: options.Seconds = None,
    cost: options.Cost = None,
) -> None:
    """Solve each task of a file, and write a row for each to DIR/results.jsonl.

    Exits with 0 if all passed, 1 if not, 2 for bad input, 3 for errors and 130 for Ctrl-C.
    """
    from reflexion_graph.bench import batching
    from reflexion_graph.cli.factories import open_sandbox
    from reflexion_graph.types import Budget

    budget = Budget.load({"attempts": attempts, "tokens": tokens, "seconds": seconds, "cost": cost})
    parts = Parts([] if agent else [model], reflector, None, base_url, timeout, price, evaluator)
    try:
        with open_sandbox(sandbox, ask=False) as place, showing_progress() as show:
            results = batching.batch(
                tasks,
                parts.factory(agent or model),
                out=out,
                resume=resume,
                strategy=strategy,
                budget=budget,
                give_up=give_up,
                sandbox=place,
                concurrency=concurrency,
                max_cost=max_cost,
                ray=ray,
                progress=lambda now: show(now.finished, now.planned, status(now)),
            )
    except KeyboardInterrupt:
        note(f"Stopped. Finished tasks are saved in {out}. To go on, run it with --resume.")
        raise
    print(printable(f"{_summary(results)}\nThe rows are in {out / 'results.jsonl'}."), flush=True)
    if results.stopped == "cost_unknown":
        raise InputError(
            "--max-cost cannot be held without every cost. Give --price and a new --out."
        )
    if results.stopped == "max_cost":
        note("Stopped at the spending cap. To go on, raise --max-cost and add --resume.")
    if "error" in results.counts:
        raise Outage("Errors left tasks unfinished. Mend their cause, then add --resume.")
    if set(results.counts) != {"passed"}:
        raise Exit(NOT_PASSED)


def _summary(results: "BatchResults") -> str:
    """The counts, and a table of the commonest causes of failure."""
    from reflexion_graph.bench.tally import total
    from reflexion_graph.bench.wording import amount, dollars

    counts = ", ".join(f"{n:,} {kind.replace('_', ' ')}" for kind, n in results.counts.items())
    causes: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for row in filter(lambda row: row.why, results.rows):
        causes[row.outcome, " ".join(row.why.split())[:_CAUSE_ROOM]].append(row.task_id)
    tokens = amount(total([row.tokens for row in results.rows]))
    cost = dollars(total([row.cost for row in results.rows]))
    lines = [f"Of {counted(len(results.rows), 'task')}: {counts}. Tokens: {tokens}. Cost: {cost}."]
    lines += ["", "Tasks  Outcome  Why"] if causes else []
    for (outcome, why), ids in sorted(causes.items(), key=lambda each: -len(each[1]))[:_CAUSES]:
        lines.append(f"{len(ids):5,}  {outcome.replace('_', ' '):7}  {why} [{some_paths(ids, 3)}]")
    if len(causes) > _CAUSES:
        lines.append(f"There are {len(causes) - _CAUSES:,} more causes.")
    return "\n".join(lines)
