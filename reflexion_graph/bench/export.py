"""Each strategy's answers, as sample files that human-eval, evalplus and `score` all read."""

import json
import re
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from reflexion_graph.bench.folder import Folder, check_replaceable, refusing
from reflexion_graph.bench.lines import Finished, Settings
from reflexion_graph.types import Attempt

_FUTURE = re.compile(r"^from __future__ import .*\n", re.MULTILINE)


def check_samples(folder: Folder, settings: Settings) -> None:
    """Refuse a folder in which `export_samples` would replace a file of the user's."""
    place = folder.path / "samples"
    if not place.is_dir():
        check_replaceable(place, lambda file: False)
    for name in _file_names(settings).values():
        check_replaceable(place / name, lambda file: all(map(_is_exported, file)))


def export_samples(folder: Folder, settings: Settings) -> None:
    place, names = folder.path / "samples", _file_names(settings)
    with refusing("write", place):
        place.mkdir(exist_ok=True)
        with TemporaryDirectory(prefix=".", dir=place) as drafts:
            with ExitStack() as stack:
                files = {
                    key: stack.enter_context(Path(drafts, name).open("w", encoding="ascii"))
                    for key, name in names.items()
                }
                for line in folder.read(Finished):
                    for strategy, run in line.runs.items():
                        row = {"task_id": line.task_id, **_answer(line, run.result.best)}
                        print(json.dumps(row), file=files[line.model, strategy])
            for name in names.values():
                Path(drafts, name).replace(place / name)


def _file_names(settings: Settings) -> dict[tuple[str, str], str]:
    """By model and strategy. They differ even where the file system ignores letter case."""
    names: dict[tuple[str, str], str] = {}
    for model in settings.models:
        for strategy in settings.strategies:
            name = re.sub(r"[^\w-]+", "-", f"{model[-100:]}_{strategy[:50]}", flags=re.ASCII)
            while name.lower() in map(str.lower, names.values()):
                name += "_"
            names[model, strategy] = name
    return {key: f"{name}.jsonl" for key, name in names.items()}


def _is_exported(line: bytes) -> bool:
    row = json.loads(line)
    layouts = (["task_id", "reply"], ["task_id", "solution", "completion"])
    return isinstance(row, dict) and list(row) in layouts


def _answer(line: Finished, best: Attempt | None) -> dict[str, Any]:
    if line.kind != "code":
        return {"reply": (best.reply or best.text) if best else ""}
    program = best.text if best else ""
    # After a stub, a whole program defines the function again. Only `__future__` cannot follow.
    return {"solution": program, "completion": "\n" + _FUTURE.sub("", program)}
