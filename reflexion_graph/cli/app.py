"""The list of subcommands, with the short ones that only call a library function."""

from pathlib import Path
from typing import Annotated, cast

import typer
from typer import Argument, Option

from reflexion_graph.cli import options
from reflexion_graph.cli.bench import bench
from reflexion_graph.cli.check import check
from reflexion_graph.cli.compare import compare
from reflexion_graph.cli.fix import fix
from reflexion_graph.cli.hook import hook
from reflexion_graph.cli.lessons import lessons
from reflexion_graph.cli.restore import restore
from reflexion_graph.cli.score import score
from reflexion_graph.cli.solve import solve
from reflexion_graph.cli.terminal import NOT_PASSED, counted, note, printable


def report(
    path: Annotated[
        Path, Argument(metavar="PATH", help="A run saved with --out, or a benchmark's folder.")
    ],
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="FILE", help="Default: beside the run, or in the folder."),
    ] = None,
    against: Annotated[
        Path | None, Option(metavar="DIR", help="An earlier benchmark to compare with.")
    ] = None,
) -> None:
    """Write one HTML file for a run or a benchmark, and print its path."""
    from reflexion_graph.files.writing import check_output, write_atomic
    from reflexion_graph.report import render_report
    from reflexion_graph.report.rendering import is_report

    page = render_report(path, against=against)
    if out is None:
        out = path / "report.html" if path.is_dir() else path.with_suffix(".html")
    check_output(out, "report", is_report)
    write_atomic(out, page)
    print(printable(str(out)))


def export(
    runs: Annotated[
        list[Path], Argument(metavar="DIR...", help="A benchmark's folder, or saved runs.")
    ],
    out: Annotated[Path, Option("--out", "-o", metavar="FILE", help="The JSON Lines file.")],
    format: Annotated[
        str, Option(metavar="sft|preference|trajectory", help="The rows' layout.")
    ] = "sft",
) -> None:
    """Write attempts as training rows for TRL, or for `reflexion train`.

    Exits with 0 if it wrote rows, 1 if there were none to write, and 2 for bad input.
    """
    from reflexion_graph.training import exporting

    found = exporting.export(runs, cast("exporting.Format", format), out=out)
    wrote = f"Wrote {counted(len(found.rows), 'row')} to {out}."
    print(printable(wrote if found.rows else "There is no row to write."), flush=True)
    for reason, number in found.left_out.items():
        note(f"Left out, {reason}: {number:,}")
    if not found.rows:
        raise typer.Exit(NOT_PASSED)


def train(
    config: Annotated[Path, Argument(metavar="CONFIG", help="A recipe, in YAML or JSON.")],
    sandbox: options.Sandbox = "local",
    workers: Annotated[
        int | None, Option(metavar="N", help="Programs at one time. On E2B, for the whole job.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the recipe and its data, and load no weights.")
    ] = False,
) -> None:
    """Train a model to correct its own code. Run it again to resume.

    Exits with 0 when done, 2 for bad input, 3 for an outage and 130 for Ctrl-C.
    """
    from reflexion_graph import training
    from reflexion_graph.cli.factories import open_sandbox

    with open_sandbox(sandbox, workers=workers) as place:
        training.train(config, sandbox=place, dry_run=dry_run)


app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they print local variables, which may hold keys
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_WORKING = (solve, fix, check, hook, restore)
for command in (*_WORKING, score, bench, compare, report, export, train, lessons):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"reflexion-graph {version('reflexion-graph')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Agents that check and correct their own work."""
