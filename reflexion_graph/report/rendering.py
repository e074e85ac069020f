"""Render a saved run, or a benchmark's folder, as an HTML page."""

import base64
import hashlib
import inspect
import json
import re
from importlib import resources
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from reflexion_graph.bench import load_results
from reflexion_graph.bench.comparison import comparisons
from reflexion_graph.bench.folder import Folder
from reflexion_graph.bench.records import ONCE, WITH_LESSONS, FinishedTask, Settings
from reflexion_graph.bench.tally import RunSummary
from reflexion_graph.bench.wording import answers, notes, tables
from reflexion_graph.errors import InputError
from reflexion_graph.files import limits
from reflexion_graph.files.errors import StrPath, located
from reflexion_graph.files.text import read_text
from reflexion_graph.report.attempts import cut, run_data
from reflexion_graph.report.charts import charts
from reflexion_graph.strategies import STRATEGIES
from reflexion_graph.types import Result, Task

_DEFINED = re.compile(r"\b(?:def|class|function|fn|func)\s+(\w+)")


def render_report(path: StrPath, *, against: StrPath | None = None) -> str:
    """The HTML for a benchmark's folder, or for a run's JSON as `solve --out` saves it.

    `against` is an earlier benchmark's folder, which the page compares this one with.
    """
    source = Path(path)
    if against is not None and not source.is_dir():
        raise InputError(f"Only benchmarks can be compared, and {source} is not a folder.")
    name = "bench" if source.is_dir() else "run"
    values = _benchmark(source, against) if source.is_dir() else _run(source)
    environment = Environment(
        loader=PackageLoader("reflexion_graph.report", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    files = resources.files("reflexion_graph.report") / "page"
    style = (files / "style.css").read_text("utf-8")
    scripts = (files / f"{part}.js" for part in ("meaning", "attempts", name))
    script = "\n".join(file.read_text("utf-8") for file in scripts)
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    page = environment.get_template(f"{name}.html")
    return page.render(style=style, script=script, policy=policy, **values)


def is_report(path: Path) -> bool:
    """Whether a file starts as the pages of `render_report` do."""
    with path.open("rb") as file:
        head = file.read(1024)
    titled = b"<title>Run: " in head or b"<title>Benchmark: " in head
    return head.startswith(b"<!doctype html>") and b"require-trusted-types-for" in head and titled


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
        "note": cut(str(data.get("note") or "")),
        "prompt": cut(prompt),
        "run": run_data(result, {}) | {"left": cut(data.get("diff"))},
    }


def _benchmark(path: Path, against: StrPath | None) -> dict[str, Any]:
    results = load_results(path)
    settings = results.settings
    return {
        "title": f"Benchmark: {settings.dataset}" + (" (oracle)" if settings.oracle else ""),
        "about": [*settings.models, f"up to {settings.budget.attempts} attempts a task"],
        "settings": settings,
        "answers": list(answers(results)),
        "strategies": {name: text for name in settings.strategies if (text := _meaning(name))},
        "comparisons": [] if against is None else _comparisons(against, path),
        "notes": list(notes(results)),
        "tables": tables(results),
        "charts": charts(results),
        "tasks": (_task(line, settings) for line in Folder(path).tasks()),
    }


def _comparisons(old: StrPath, new: Path) -> list[dict[str, Any]]:
    """Each comparison, with the old run's answers to the tasks that are fixed or broken."""
    shown: list[dict[str, Any]] = [
        each.dump() | {"answer": each.answer, "was": {id_: [] for id_ in each.fixed + each.broken}}
        for each in comparisons(old, new)
    ]
    for line, each in ((line, each) for line in Folder(old).tasks() for each in shown):
        run = line.runs.get(each["old"]["strategy"])
        if run and line.model == each["old"]["model"] and line.task_id in each["was"]:
            text = cut(run.result.best.text if run.result.best else "")
            each["was"][line.task_id].append({"passed": RunSummary.of(run).passed, "text": text})
    return shown


def _meaning(strategy: str) -> str | None:
    plain = strategy.removesuffix(WITH_LESSONS)
    if plain != strategy:
        return f"{plain}, given the lessons that other tasks taught."
    return inspect.getdoc(STRATEGIES[strategy]) if strategy in STRATEGIES else None


def _task(line: FinishedTask, settings: Settings) -> dict[str, Any]:
    name = [line.task_id]
    name += [line.model] * (len(settings.models) > 1)
    name += [f"sample {line.sample + 1}"] * (settings.samples > 1)
    once = RunSummary.of(line.runs[ONCE])
    runs = [line.runs.get(strategy) for strategy in settings.strategies]
    drafts = (attempt.text for run in line.runs.values() for attempt in run.result.attempts)
    defined = (found for text in drafts for found in _DEFINED.findall(cut(text)))
    words = " ".join([line.model, cut(line.prompt), *defined]).lower().split()
    return {
        "name": " · ".join(name),
        "id": line.task_id,
        "model": line.model,
        "sample": line.sample,
        "words": " ".join(dict.fromkeys(words)),
        "cells": [_outcomes(RunSummary.of(run), once) if run else ["not-run"] for run in runs],
        "data": {
            "prompt": cut(line.prompt),
            "runs": [run and run_data(run.result, run.marks) for run in runs],
        },
    }


def _outcomes(run: RunSummary, once: RunSummary) -> list[str]:
    """The outcomes by which the table can filter this run. Its cell shows the last of them."""
    if run.passed:
        return ["passed"] if once.passed else ["passed", "fixed"]
    false_pass = run.passed_visible and run.judged
    kinds = {"unjudged": not run.judged, "broken": once.passed, "false-pass": false_pass}
    return ["failed", *(kind for kind, holds in kinds.items() if holds)]
