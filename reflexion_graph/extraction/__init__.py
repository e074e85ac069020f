"""Finding the program in whatever a model wrote. Nothing is run."""

from collections.abc import Collection
from dataclasses import replace

from reflexion_graph._util.text import MAX_REPLY
from reflexion_graph.errors import InputError
from reflexion_graph.extraction.assembly import program_in
from reflexion_graph.extraction.blocks import find_blocks
from reflexion_graph.extraction.starter import Starter, read_starter

__all__ = ["extract_code"]


def extract_code(
    reply: str,
    *,
    prompt: str = "",
    entry_point: str | None = None,
    script: bool = False,
    keep: Collection[str] = (),
) -> str:
    """The whole program in a model's reply, or "" if there is no code.

    A bare body is joined to the signature in `prompt`, and imports and helpers are taken from the
    reply's other blocks and from `prompt`. Definitions and a main guard always stay. Top-level
    example calls and asserts are dropped or put under a main guard, unless the program is a
    `script` that reads stdin, or a new version of a file in `prompt`. `keep` names what the checks
    use. Code with a syntax error is returned as it is, so that the error can be reported.
    """
    if len(reply) > MAX_REPLY:
        raise InputError(f"The reply has {len(reply):,} characters; the limit is {MAX_REPLY:,}.")
    starter = Starter(None) if script else read_starter(prompt[-MAX_REPLY:], entry_point)
    return program_in(find_blocks(reply), replace(starter, keep=frozenset(keep)), script)
