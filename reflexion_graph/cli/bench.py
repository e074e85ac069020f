"""`reflexion bench`: strategies and models, compared on a data set."""

import json
import os
import pkgutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from typer import Exit, Option

from reflexion_graph._util.redaction import redact
from reflexion_graph.cli import options
from reflexion_graph.cli.terminal import NOT_PASSED, note, printable, showing_progress
from reflexion_graph.errors import InputError, Outage

if TYPE_CHECKING:
    from reflexion_graph.bench import Results
    from reflexion_graph.bench.schedule import Progress


def bench(
    dataset: options.Dataset,
    out: Annotated[
        Path, Option("--out", "-o", metavar="DIR", help="Where to save, and to resume from.")
    ],
    resume: Annotated[
        bool | None,
        Option(help="Reuse the folder's results. Default: only those that ran no code of yours."),
    ] = None,
    version: Annotated[
        str | None, Option(metavar="TEXT", help="Reuse results of this version of your code.")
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
            metavar="NAME,...",
            help="As for solve, or MODULE:NAME. Default: auto. once and resample always run.",
        ),
    ] = None,
    agent: Annotated[
        list[str] | None, options.many("--agent", "MODULE:NAME", "An agent, graph or function.")
    ] = None,
    evaluator: Annotated[
        str | None, Option(metavar="MODULE:NAME", help="What the loop checks with.")
    ] = None,
    grader: Annotated[
        str | None, Option(metavar="MODULE:NAME", help="A function of (task, draft, expected).")
    ] = None,
    memory: Annotated[
        str | None, Option(metavar="FILE", help="Learn lessons on some tasks, and measure them.")
    ] = None,
    learn: Annotated[
        int | None, Option(metavar="N", help="How many tasks teach the memory. Default: half.")
    ] = None,
    fail_under: Annotated[
        float | None, Option(metavar="PERCENT", help="Exit with 1 if fewer tasks are solved.")
    ] = None,
    limit: Annotated[int | None, Option(metavar="N", help="Only the first N tasks.")] = None,
    samples: Annotated[int, Option(metavar="N", help="Runs of each task, for pass@k.")] = 1,
    share_first: Annotated[bool, Option(help="Let strategies share their drafts.")] = True,
    oracle: Annotated[
        bool, Option("--oracle", help="Tell the loop whether the hidden checks pass.")
    ] = False,
    concurrency: Annotated[int, Option(metavar="N", help="Tasks at once.")] = 4,
    max_cost: Annotated[
        float | None, Option(metavar="DOLLARS", help="The most to spend on the whole benchmark.")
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
    from reflexion_graph.types import Budget

    budget = Budget.load({"attempts": attempts, "tokens": tokens, "seconds": seconds, "cost": cost})
    strategies = {name: _imported(name) if ":" in name else name for name in _listed(strategy)}
    if fail_under is not None and not 1 <= fail_under <= 100:
        raise InputError(f"--fail-under is a percentage from 1 to 100, not {fail_under:g}.")
    from_environment = model == os.environ.get("REFLEXION_MODEL", "").split()
    names = [] if agent and (not model or from_environment) else _listed(model or ["local"])

    from reflexion_graph.bench import benchmark
    from reflexion_graph.bench.subject import BenchSubject, SubjectFactory
    from reflexion_graph.cli.factories import Models, open_sandbox
    from reflexion_graph.memory import Lessons

    def subject(name: str) -> BenchSubject:
        """Build every part from its name, so that each worker on Ray can build its own."""
        models = Models(names[0] if names else reflector or "", base_url, timeout)
        return BenchSubject(
            models.actor(name, reflexicoder) if name in names else _imported(name),
            reflector=models.named(reflector) if reflector else None,
            prices=models.prices(price, name if name in names else reflector),
            evaluator=_imported(evaluator) if evaluator else None,
            grader=_imported(grader) if grader else None,
            memory=Lessons(memory) if memory else None,
        )

    try:
        with open_sandbox(sandbox) as place, showing_progress() as show:
            results = benchmark.bench(
                dataset,
                {name: SubjectFactory(subject, name) for name in names + (agent or [])},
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
                progress=lambda now: show(now.finished, now.planned, _status(now)),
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
    if results.stopped in ("tokens_unknown", "cost_unknown") and results.paid_tokens is None:
        raise InputError(
            "Limits on tokens and cost cannot be held, because your code's model calls are not "
            "seen. Call the model through LangChain, or go on with --resume and no --max-cost."
        )
    if results.stopped == "cost_unknown":
        raise InputError("--max-cost cannot be held without a price. Give --price and a new --out.")
    if results.stopped == "max_cost":
        note("Stopped at the spending cap. To go on, raise --max-cost and add --resume.")
    if fail_under is not None and (shortfall := _shortfall(results, fail_under)):
        note(shortfall)
        raise Exit(NOT_PASSED)


def _imported(reference: str) -> Any:
    """Import `module:name`, from the current folder too. `path/file.py:name` also works."""
    module, _, name = reference.rpartition(":")
    folder = os.getcwd()
    if module.endswith(".py"):
        folder, module = os.path.split(os.path.abspath(module.removesuffix(".py")))
    if not all(part.isidentifier() for part in f"{module}.{name}".split(".")):
        raise InputError(f"Name your object as MODULE:NAME, such as app:agent, not {reference!r}.")
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        return pkgutil.resolve_name(f"{module}:{name}")
    except Exception as error:
        cause = redact(f"{type(error).__name__}: {error}")
        raise InputError(f"Cannot import {reference}. {cause}") from None


def _shortfall(results: "Results", percent: float) -> str | None:
    if results.finished < results.planned:
        return "Not all tasks were finished, so --fail-under is not met."
    for model in results.settings.models:
        row = results.row(model=model)
        if (solved := row.pass_at_1.value) * 100 < percent - 1e-9:
            return f"{model} with {row.strategy} solves {solved:.1%}: under {percent:g}%."
    return None


def _listed(values: list[str] | None) -> list[str]:
    return list(dict.fromkeys(name.strip() for value in values or () for name in value.split(",")))


def _status(now: "Progress") -> str:
    from reflexion_graph.bench.wording import amount, dollars

    parts = [f"{now.finished:,} of {now.planned:,} tasks", f"{amount(now.paid_tokens)} tokens"]
    parts += [dollars(now.paid_cost)] if now.paid_cost else []
    parts += [f"{now.draws:,} further draws"] if now.draws else []
    parts += [f"{now.outages:,} outages"] if now.outages else []
    return ", ".join(parts)


def _show(results: "Results", stream: TextIO) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from reflexion_graph.bench.wording import notes, tables

    console = Console(file=stream, width=None if stream.isatty() else 200, highlight=False)
    print(printable(results.answer), end="\n\n", file=stream, flush=True)
    for title, head, body in tables(results):
        figures = (Column(name, justify="right", overflow="fold") for name in head[1:])
        table = Table(Column(head[0], overflow="fold"), *figures, box=None, pad_edge=False)
        for row in body:
            table.add_row(*(Text(printable(cell)) for cell in row))
        console.print(Text(title, style="bold"), table, "")
    print(printable("\n".join(notes(results))), file=stream, flush=True)
