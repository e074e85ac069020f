"""From a saved run, or a benchmark's folder, to the page."""

import base64
import hashlib
import json
import re
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from reflexion_graph.bench import load_results, wording
from reflexion_graph.bench.folder import Folder
from reflexion_graph.bench.lines import ONCE, Finished
from reflexion_graph.bench.tally import Run
from reflexion_graph.errors import InputError
from reflexion_graph.files import limits
from reflexion_graph.files.decoding import read_text
from reflexion_graph.files.places import StrPath, located
from reflexion_graph.report.charts import charts
from reflexion_graph.report.explorer import cut, explored
from reflexion_graph.types import Result, Task

_OUR_HEAD = re.compile(
    rb"<!doctype html>.*require-trusted-types-for.*<title>(?:Run|Benchmark): ", re.DOTALL
)


def render_report(path: StrPath) -> str:
    """The HTML for a benchmark's folder, or for a run's JSON as `solve --out` saves it."""
    source = Path(path)
    name, values = ("bench", _benchmark(source)) if source.is_dir() else ("run", _run(source))
    environment = Environment(
        loader=PackageLoader("reflexion_graph.report", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    files = resources.files("reflexion_graph.report") / "page"
    style, script = ((files / name).read_text("utf-8") for name in ("style.css", "script.js"))
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    page = environment.get_template(f"{name}.html")
    return page.render(style=style, script=script, policy=policy, **values)


def is_report(path: Path) -> bool:
    """Whether a file starts as the pages of `render_report` do."""
    with path.open("rb") as file:
        return _OUR_HEAD.match(file.read(1024)) is not None


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _run(path: Path) -> dict[str, Any]:
    text = read_text(path, limits.WHOLE_BYTES)
    with located(str(path)):
        try:
            data = json.loads(text)
        except (ValueError, RecursionError):
            data = None
        if not isinstance(data, dict) or "attempts" not in data:
            raise InputError("Give a run that `solve --out` saved, or a benchmark's folder.")
        result = Result.load(data)
        prompt = Task.load(data["task"]).prompt if data.get("task") else ""
    return {
        "title": f"Run: {path.name}",
        "about": [str(data[key]) for key in ("model", "strategy") if data.get(key)],
        "prompt": cut(prompt),
        "run": explored(result),
    }


def _benchmark(path: Path) -> dict[str, Any]:
    results = load_results(path)
    settings = results.settings
    first = "a shared first draft" if settings.share_first else "separate first drafts"
    return {
        "title": f"Benchmark: {settings.dataset}" + (" (oracle)" if settings.oracle else ""),
        "about": [*settings.models, f"up to {settings.budget.attempts} attempts", first],
        "settings": settings,
        "findings": list(wording.findings(results)),
        "notes": list(wording.notes(results)),
        "tables": wording.tables(results),
        "charts": charts(results),
        "tasks": _tasks(Folder(path), list(settings.strategies)),
    }


def _tasks(folder: Folder, strategies: list[str]) -> Iterator[dict[str, Any]]:
    for line in folder.read(Finished):
        graded = {name: line.runs[name] for name in strategies}
        once = Run.of(graded[ONCE])
        runs = {name: explored(each.result, each.marks) for name, each in graded.items()}
        yield {
            "line": line,
            "cells": [_kinds(Run.of(each), once) for each in graded.values()],
            "data": {"prompt": cut(line.prompt), "runs": list(runs.items())},
        }


def _kinds(run: Run, once: Run) -> list[str]:
    """What the table can be filtered by. The last is shown."""
    if run.passed:
        return ["passed"] if once.passed else ["passed", "fixed"]
    overfit = run.passed_visible and run.judged
    kinds = {"unjudged": not run.judged, "visible-only": overfit, "broken": once.passed}
    return ["failed", *(kind for kind, holds in kinds.items() if holds)]
