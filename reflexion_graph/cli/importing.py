"""Import an object that the user names on the command line as `module:name`."""

import os
import pkgutil
import sys
from typing import Any

from reflexion_graph.errors import InputError


def imported(reference: str) -> Any:
    """Look for the module in the current folder too. `path/file.py:name` also works."""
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
        from reflexion_graph._util.redaction import redact

        cause = redact(f"{type(error).__name__}: {error}")
        raise InputError(f"Cannot import {reference}. {cause}") from None
