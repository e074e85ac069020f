"""`reflexion bench`: strategies and models, compared on a data set."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from typer import Exit, Option

from reflexion_graph.cli import options
from reflexion_graph.cli.importing import imported
from reflexion_graph.cli.terminal import NOT_PASSED, note, printable

if TYPE_CHECKING:
    from reflexion_graph.bench import Results
    from reflexion_graph.bench.schedule import Progress
    from reflexion_graph.bench.subject import BenchSubject

_LOG_EVERY = 30
"""Seconds between lines of progress, where stderr is not a terminal."""


def bench(
    dataset: options.Dataset,
    out: Annotated[
        Path, Option("--out", "-o", metavar="DIR", help="Where to save, and to resume from.")
    ],
    resume: Annotated[
        bool | None,
        Option(
            "--resume/--no-resume",
            help="Reuse the folder's results. Default: only those that ran no code of yours.",
        ),
    ] = None,
    version: Annotated[
        str | None,
        Option("--version", metavar="TEXT", help="Reuse results of this version of your code."),
    ] = None,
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
            help="As for solve, or MODULE:NAME. Default: auto. once and resample always run.",
        ),
    ] = None,
    agent: Annotated[
        list[str] | None,
        Option("--agent", metavar="MODULE:NAME", help="An agent, graph or function. Repeatable."),
    ] = None,
    evaluator: Annotated[
        str | None, Option("--evaluator", metavar="MODULE:NAME", help="What the loop checks with.")
    ] = None,
    grader: Annotated[
        str | None,
        Option("--grader", metavar="MODULE:NAME", help="A function of (task, draft, expected)."),
    ] = None,
    memory: Annotated[
        str | None,
        Option("--memory", metavar="FILE", help="Learn lessons on some tasks, and measure them."),
    ] = None,
    learn: Annotated[
        int | None,
        Option("--learn", metavar="N", help="How many tasks teach the memory. Default: half."),
    ] = None,
    fail_under: Annotated[
        float | None,
        Option("--fail-under", metavar="PERCENT", help="Exit with 1 if fewer tasks are solved."),
    ] = None,
    limit: Annotated[
        int | None, Option("--limit", metavar="N", help="Only the first N tasks.")
    ] = None,
    samples: Annotated[
        int, Option("--samples", metavar="N", help="Runs of each task, for pass@k.")
    ] = 1,
    share_first: Annotated[
        bool,
        Option("--share-first/--no-share-first", help="Let strategies share their drafts."),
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
    """Compare strategies with one shot, and with resampling at equal tokens.

    Exits with 0 when done or at the cap, 1 below --fail-under, 2 for bad input, 3 for outages and
    130 for Ctrl-C.
    """
    from reflexion_graph.engine.plan import as_strategy
    from reflexion_graph.errors import InputError, Outage
    from reflexion_graph.types import Budget

    budget = Budget.load({"attempts": attempts, "tokens": tokens, "seconds": seconds, "cost": cost})
    strategies = {
        name: as_strategy(imported(name) if ":" in name else name)
        for name in _listed(strategy or [])
    }
    if fail_under is not None and not 1 <= fail_under <= 100:
        raise InputError(f"--fail-under is a percentage from 1 to 100, not {fail_under:g}.")
    from_environment = model == os.environ.get("REFLEXION_MODEL", "").split()
    names = [] if agent and (not model or from_environment) else _listed(model or ["local"])

    from reflexion_graph.bench import benchmark
    from reflexion_graph.bench.subject import SubjectFactory
    from reflexion_graph.cli.factories import open_sandbox

    own = {"evaluator": evaluator, "grader": grader, "memory": memory}
    factory = partial(_subject, own=own, reflector=reflector, timeout=timeout, prices=price)
    provider = names[0].partition(":")[0] if names else None
    factories = {
        name: SubjectFactory(
            factory,
            name,
            None,
            reflexicoder,
            base_url=base_url if name.partition(":")[0] == provider else None,
        )
        for name in names
    } | {name: SubjectFactory(factory, None, name, None, base_url=base_url) for name in agent or []}
    try:
        # Ray prints its own messages, such as a node's death, to stdout.
        with open_sandbox(sandbox) as place, _progress() as progress, redirect_stdout(sys.stderr):
            results = benchmark.bench(
                dataset,
                factories,
                out=out,
                resume=resume,
                version=version,
                strategies=strategies or None,
                budget=budget,
                limit=limit,
                samples=samples,
                share_first=share_first,
                oracle=oracle,
                sandbox=place,
                concurrency=concurrency,
                max_cost=max_cost,
                ray=ray,
                progress=progress,
                learn=learn,
            )
    except KeyboardInterrupt:
        note(f"Stopped. Finished tasks are saved in {out}. To go on, run it with --resume.")
        raise
    if as_json:
        print(json.dumps(results.dump()), flush=True)
    _show(results, sys.stderr if as_json else sys.stdout)
    if results.stopped == "outage":
        log = out / "setbacks.jsonl"
        raise Outage(f"Outages left work undone (see {log}). Run it again with --resume.")
    if results.stopped == "tokens_unknown":
        raise InputError(
            "--tokens and --cost cannot be held, because your code's model calls are not seen. "
            "Call the model through LangChain, or add --resume to go on without those limits."
        )
    if results.stopped == "cost_unknown" and results.paid_tokens is None:
        raise InputError(
            "--max-cost cannot be held, because your code's model calls are not seen. "
            "Call the model through LangChain, or go on with --resume and no --max-cost."
        )
    if results.stopped == "cost_unknown":
        raise InputError("--max-cost cannot be held without a price. Give --price and a new --out.")
    if results.stopped == "max_cost":
        note("Stopped at the spending cap. To go on, raise --max-cost and add --resume.")
    if fail_under is not None and (shortfall := _shortfall(results, fail_under)):
        note(shortfall)
        raise Exit(NOT_PASSED)


def _shortfall(results: "Results", percent: float) -> str | None:
    if results.finished < results.planned:
        return "Not all tasks were finished, so --fail-under is not met."
    for model in results.settings.models:
        row = results.row(model=model)
        if row.pass_at_1.value * 100 < percent - 1e-9:
            return (
                f"{model} with {row.strategy} solves {row.pass_at_1.value:.1%}: under {percent:g}%."
            )
    return None


def _listed(values: list[str]) -> list[str]:
    return list(dict.fromkeys(name.strip() for value in values for name in value.split(",")))


def _subject(
    model: str | None,
    agent: str | None,
    mode: str | None,
    *,
    own: dict[str, str | None],
    reflector: str | None,
    **settings: Any,
) -> "BenchSubject":
    """Everything is given by its name, so that a worker on Ray can make its own."""
    from reflexion_graph.bench.subject import subject_of
    from reflexion_graph.cli.factories import Models, prices_of
    from reflexion_graph.memory import Lessons

    named = model or reflector
    models = Models.named(named, reflector=reflector, **settings) if named else None
    return subject_of(
        models.acting(mode) if models and model else imported(str(agent)),
        reflector=models.reflector if models else None,
        prices=models.prices if models else prices_of(settings["prices"]),
        evaluator=imported(own["evaluator"]) if own["evaluator"] else None,
        grader=imported(own["grader"]) if own["grader"] else None,
        memory=Lessons(own["memory"]) if own["memory"] else None,
    )


def _status(now: "Progress") -> str:
    from reflexion_graph.bench.figures import amount, dollars

    parts = [f"{now.finished:,} of {now.planned:,} tasks", f"{amount(now.paid_tokens)} tokens"]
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

    from reflexion_graph.bench.tables import notes, tables

    console = Console(file=stream, width=None if stream.isatty() else 200, highlight=False)
    print(printable(results.answer), end="\n\n", file=stream, flush=True)
    for title, head, body, _ in tables(results):
        figures = (Column(name, justify="right", overflow="fold") for name in head[1:])
        table = Table(Column(head[0], overflow="fold"), *figures, box=None, pad_edge=False)
        for row in body:
            table.add_row(*(Text(printable(cell)) for cell in row))
        console.print(Text(title, style="bold"), table, "")
    print(printable("\n".join(notes(results))), file=stream, flush=True)
