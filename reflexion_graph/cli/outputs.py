"""The saved run that `--out` names. A command replaces only its own earlier output."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reflexion_graph.cli.terminal import note
from reflexion_graph.files import limits
from reflexion_graph.files.writing import check_output, write_atomic
from reflexion_graph.types import Result

_RUN_KEYS = {"format", "attempts", "stop_reason", "task", "model", "strategy"}


def check_run_output(path: Path) -> None:
    check_output(path, "saved run", _is_saved_run)


def save_run(path: Path, result: Result, about: Mapping[str, Any]) -> None:
    """Write the result's JSON, with the fields of `about`, such as the task, beside it."""
    if not result.attempts and path.is_file():
        note(f"No attempt was made, so {path} is left as it was.")
        return
    check_run_output(path)  # again, since a file may have appeared during the run
    write_atomic(path, json.dumps({**result.dump(), **about}, indent=2, ensure_ascii=False) + "\n")


def _is_saved_run(path: Path) -> bool:
    if path.stat().st_size > limits.WHOLE_BYTES:
        return False
    data = json.loads(path.read_bytes())
    Result.load(data)
    return bool(data.keys() >= _RUN_KEYS)
