"""`reflexion bench`: strategies and models, compared on a data set."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from typer import Argument, Option

from reflexion_graph.cli import options
from reflexion_graph.cli.terminal import note, printable

if TYPE_CHECKING:
    from reflexion_graph.bench import Results
    from reflexion_graph.bench.schedule import Progress
    from reflexion_graph.bench.work import BenchSubject

_LOG_EVERY = 30
"""Seconds between lines of progress, where stderr is not a terminal."""


def bench(
    dataset: Annotated[
        str,
        Argument(
            metavar="DATASET",
            help="A name such as humaneval, or a file. Add :fix for HumanEvalPack's bugs.",
        ),
    ],
    out: Annotated[
        Path, Option("--out", "-o", metavar="DIR", help="Where to save, and to resume from.")
    ],
    model: Annotated[
        list[str] | None,
        Option(
            "--model",
            "-m",
            envvar="REFLEXION_MODEL",
            metavar="MODEL,...",
            help="As for solve. Repeatable. Default: local.",
        ),
    ] = None,
    strategy: Annotated[
        list[str] | None,
        Option(
            "--strategy",
            metavar="NAME,...",
            help="As for solve. Default: reflexion. once and resample always run.",
        ),
    ] = None,
    limit: Annotated[
        int | None, Option("--limit", metavar="N", help="Only the first N tasks.")
    ] = None,
    samples: Annotated[
        int, Option("--samples", metavar="N", help="Runs of each task, for pass@k.")
    ] = 1,
    share_first: Annotated[
        bool,
        Option("--share-first/--no-share-first", help="Start all strategies from one first draft."),
    ] = True,
    oracle: Annotated[
        bool, Option("--oracle", help="Tell the loop whether the hidden checks pass.")
    ] = False,
    concurrency: Annotated[int, Option("--concurrency", metavar="N", help="Tasks at once.")] = 4,
    max_cost: Annotated[
        float | None,
        Option("--max-cost", metavar="DOLLARS", help="The most to spend on the whole benchmark."),
    ] = None,
    reflector: options.Reflector = None,
    reflexicoder: options.ReflexiCoder = None,
    base_url: options.BaseUrl = None,
    timeout: options.Timeout = None,
    price: options.Prices = None,
    sandbox: options.Sandbox = "local",
    ray: options.Ray = None,
    attempts: options.Attempts = 4,
    tokens: options.Tokens = None,
    seconds: options.Seconds = None,
    cost: options.Cost = None,
    as_json: Annotated[bool, Option("--json", help="Print the results alone on stdout.")] = False,
) -> None:
    """Compare strategies with one shot, and with resampling at equal tokens. Run again to resume.

    Exits with 0 when done or at the cap, 2 for bad input, 3 for outages and 130 for Ctrl-C.
    """
    from reflexion_graph.errors import InputError, Outage
    from reflexion_graph.strategies import as_strategy
    from reflexion_graph.types import Budget

    budget = Budget.load({"attempts": attempts, "tokens": tokens, "seconds": seconds, "cost": cost})
    strategies = {name: as_strategy(name) for name in _listed(strategy or ["reflexion"])}
    names = _listed(model or ["local"])

    from reflexion_graph.bench.benchmark import run_benchmark
    from reflexion_graph.cli.factories import open_sandbox

    factory = partial(
        _subject, mode=reflexicoder, reflector=reflector, timeout=timeout, prices=price
    )
    provider = names[0].partition(":")[0]
    factories = {
        name: partial(factory, name, base_url=base_url if name.startswith(f"{provider}:") else None)
        for name in names[1:]
    }
    try:
        # Ray prints its own messages, such as a node's death, to stdout.
        with open_sandbox(sandbox) as place, _progress() as progress, redirect_stdout(sys.stderr):
            results = run_benchmark(
                dataset,
                {names[0]: partial(factory, names[0], base_url=base_url), **factories},
                out=out,
                strategies=strategies,
                budget=budget,
                limit=limit,
                samples=samples,
                share_first=share_first,
                oracle=oracle,
                prompts={},
                sandbox=place,
                concurrency=concurrency,
                max_cost=max_cost,
                ray=ray,
                progress=progress,
            )
    except KeyboardInterrupt:
        note(f"Stopped. Finished tasks are saved in {out}. Run the same command to resume.")
        raise
    if as_json:
        print(json.dumps(results.dump()), flush=True)
    _show(results, sys.stderr if as_json else sys.stdout)
    if results.stopped == "outage":
        raise Outage(f"Outages left work undone (see {out / 'setbacks.jsonl'}). Run it again.")
    if results.stopped == "cost_unknown":
        raise InputError("--max-cost cannot be held without a price. Give --price and a new --out.")
    if results.stopped == "max_cost":
        note("Stopped at the spending cap. Raise --max-cost to go on.")


def _listed(values: list[str]) -> list[str]:
    return list(dict.fromkeys(name.strip() for value in values for name in value.split(",")))


def _subject(model: str, *, mode: str | None, **settings: Any) -> "BenchSubject":
    from reflexion_graph.bench.work import BenchSubject
    from reflexion_graph.cli.factories import Models
    from reflexion_graph.components import Actor

    models = Models.named(model, **settings)
    actor = models.acting(mode)
    own = actor if isinstance(actor, Actor) else None
    return BenchSubject(models.actor, own, models.reflector, models.prices)


def _status(now: "Progress") -> str:
    from reflexion_graph.bench.tables import dollars

    parts = [f"{now.finished:,} of {now.planned:,} tasks", f"{now.paid_tokens:,} tokens"]
    parts += [dollars(now.paid_cost)] if now.paid_cost else []
    parts += [f"{now.draws:,} further draws"] if now.draws else []
    parts += [f"{now.outages:,} outages"] if now.outages else []
    return ", ".join(parts)


@contextmanager
def _progress() -> Iterator[Callable[["Progress"], None]]:
    """A bar at a terminal, and otherwise a line now and then."""
    if not sys.stderr.isatty():
        due = 0.0

        def log(now: "Progress") -> None:
            nonlocal due
            if time.monotonic() >= due:
                due = time.monotonic() + _LOG_EVERY
                note(_status(now))

        yield log
        return
    from rich import progress
    from rich.console import Console

    columns = (progress.BarColumn(20), "{task.description}", progress.TimeElapsedColumn())
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda now: bar.update(
            task, completed=now.finished, total=now.planned, description=_status(now)
        )


def _show(results: "Results", stream: TextIO) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from reflexion_graph.bench.tables import findings, notes, tables

    console = Console(file=stream, width=None if stream.isatty() else 200, highlight=False)
    for title, head, body in tables(results):
        figures = (Column(name, justify="right", overflow="fold") for name in head[1:])
        table = Table(Column(head[0], overflow="fold"), *figures, box=None, pad_edge=False)
        for row in body:
            table.add_row(*(Text(printable(cell)) for cell in row))
        console.print(Text(title, style="bold"), table, "")
    print(printable("\n".join([*findings(results), *notes(results)])), file=stream, flush=True)
