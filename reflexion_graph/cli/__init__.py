"""The `reflexion` command.

Each subcommand is a function that `app.py` registers. It imports whatever is heavy in its body, so
that `--help` stays quick. It reports a problem by raising a `ReflexionError`, which `terminal.py`
turns into a message and an exit code.
"""

from collections.abc import Sequence
from typing import NoReturn


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command, and exit with its code."""
    from reflexion_graph.cli.terminal import reporting

    with reporting():
        from reflexion_graph.cli.app import app

        app(arguments, prog_name="reflexion")
    raise SystemExit(0)
