"""`reflexion report`: a run or a benchmark as one HTML file."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from reflexion_graph.cli.terminal import printable


def report(
    path: Annotated[
        Path, Argument(metavar="PATH", help="A run saved by solve --out, or a benchmark's folder.")
    ],
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="FILE", help="Default: beside the run, or in the folder."),
    ] = None,
) -> None:
    """Write one HTML file for a run or a benchmark, and print its path."""
    from reflexion_graph.cli.runs import check_output
    from reflexion_graph.files.writing import write_atomic
    from reflexion_graph.report import render_report
    from reflexion_graph.report.rendering import is_report

    page = render_report(path)
    if out is None:
        out = path / "report.html" if path.is_dir() else path.with_suffix(".html")
    check_output(out, "report", is_report)
    write_atomic(out, page)
    print(printable(str(out)))
