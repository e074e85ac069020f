"""From a saved run, or a benchmark's folder, to the page and the data that its script shows."""

import base64
import difflib
import hashlib
import json
import re
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from reflexion_graph.bench import load_results, tables
from reflexion_graph.bench.folder import Folder
from reflexion_graph.bench.records import ONCE, AttemptGrade
from reflexion_graph.bench.tables import dollars
from reflexion_graph.bench.tally import RunSummary
from reflexion_graph.errors import InputError
from reflexion_graph.files import limits
from reflexion_graph.files.errors import StrPath, located
from reflexion_graph.files.text import read_text
from reflexion_graph.report.charts import charts
from reflexion_graph.text import shorten
from reflexion_graph.types import Attempt, CheckResult, Result, Task

_OUR_HEAD = re.compile(
    rb"<!doctype html>.*require-trusted-types-for.*<title>(?:Run|Benchmark): ", re.DOTALL
)

_LONGEST = 50_000
"""The most characters shown of one text. The run's own file keeps all of it."""
_DIFF_LINES = 2_000
"""Beyond this, difflib can take minutes."""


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
        "run": run_data(result),
    }


def _benchmark(path: Path) -> dict[str, Any]:
    results = load_results(path)
    settings = results.settings
    first = "a shared first draft" if settings.share_first else "separate first drafts"
    return {
        "title": f"Benchmark: {settings.dataset}" + (" (oracle)" if settings.oracle else ""),
        "about": [*settings.models, f"up to {settings.budget.attempts} attempts", first],
        "settings": settings,
        "findings": results.answer.split("\n"),
        "notes": list(tables.notes(results)),
        "tables": tables.tables(results),
        "charts": charts(results),
        "tasks": _tasks(Folder(path), list(settings.strategies)),
    }


def _tasks(folder: Folder, strategies: list[str]) -> Iterator[dict[str, Any]]:
    for line in folder.tasks():
        graded = {name: line.runs[name] for name in strategies}
        once = RunSummary.of(graded[ONCE])
        runs = {name: run_data(each.result, each.marks) for name, each in graded.items()}
        yield {
            "line": line,
            "cells": [_kinds(RunSummary.of(each), once) for each in graded.values()],
            "data": {"prompt": cut(line.prompt), "runs": list(runs.items())},
        }


def _kinds(run: RunSummary, once: RunSummary) -> list[str]:
    """The outcomes by which the table can filter this run. The cell shows the last one."""
    if run.passed:
        return ["passed"] if once.passed else ["passed", "fixed"]
    overfit = run.passed_visible and run.judged
    kinds = {"unjudged": not run.judged, "visible-only": overfit, "broken": once.passed}
    return ["failed", *(kind for kind, holds in kinds.items() if holds)]


def run_data(result: Result, marks: dict[str, AttemptGrade] | None = None) -> dict[str, Any]:
    by_id = {attempt.id: attempt for attempt in result.attempts}
    usage = result.usage
    tokens = "unknown" if usage.total_tokens is None else f"{usage.total_tokens:,}"
    return {
        "facts": [
            ("Visible verdict" if marks else "Verdict", _outcome(result.passed)),
            ("Stop reason", result.stop_reason),
            ("Attempts", str(len(result.attempts))),
            ("Tokens", tokens),
            ("Cost", dollars(usage.cost)),
            ("Time", f"{usage.seconds:,.1f} s"),
        ],
        "best": result.best_id,
        "lessons": [cut(lesson.text) for lesson in result.lessons],
        "attempts": [
            _attempt(attempt, by_id.get(attempt.parent or ""), (marks or {}).get(attempt.id))
            for attempt in result.attempts
        ],
    }


def cut(text: str) -> str:
    return shorten(text, _LONGEST)


def _attempt(attempt: Attempt, parent: Attempt | None, mark: AttemptGrade | None) -> dict[str, Any]:
    """An attempt's data. Empty parts are left out, which keeps a large benchmark's page small."""
    verdict = attempt.verdict
    steps = (f"{s.thought}\n> {s.action}\n{s.observation}".strip() for s in attempt.steps)
    parts = {
        "id": attempt.id,
        "parent": parent and parent.id,
        "outcome": _outcome(verdict.passed),
        "score": None if verdict.score is None else f"{verdict.score:.0%}",
        "basis": verdict.basis.replace("_", " "),
        "status": verdict.status,
        "hidden": mark and mark.status.replace("_", " "),
        "repeats": attempt.repeats,
        "output": cut(attempt.text),
        "diff": _changes(attempt, parent),
        "checks": [_check(check) for check in verdict.checks if not check.passed],
        "feedback": cut(verdict.feedback),
        "reflection": cut(attempt.reflection or ""),
        "steps": cut("\n\n".join(steps)),
        "reasoning": cut(attempt.reasoning or ""),
    }
    return {name: value for name, value in parts.items() if value}


def _outcome(passed: bool | None) -> str:
    return "unchecked" if passed is None else "passed" if passed else "failed"


def _check(check: CheckResult) -> list[tuple[str, str]]:
    name = "Model-written check" if check.generated else "Check"
    facts = {name: check.name, "Expected": check.expected, "Got": check.actual}
    return [(key, cut(text)) for key, text in (facts | {"Detail": check.detail}).items() if text]


def _changes(attempt: Attempt, parent: Attempt | None) -> list[str]:
    """How the attempt changed the files, or else how its text differs from its parent's."""
    if attempt.snapshot is not None:
        return cut(attempt.diff or "No file changed.").rstrip("\n").split("\n")
    return _diff(cut(parent.text), cut(attempt.text)) if parent else []


def _diff(before: str, after: str) -> list[str]:
    old, new = before.split("\n"), after.split("\n")
    if max(len(old), len(new)) > _DIFF_LINES:
        return []
    return list(difflib.unified_diff(old, new, lineterm=""))[2:]
