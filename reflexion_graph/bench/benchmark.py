"""A benchmark from start to end: check the input, lock the folder, run, and write the results."""

import json
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from reflexion_graph.bench.folder import Folder, check_replaceable, check_samples, export_samples
from reflexion_graph.bench.prompt_use import TrackingPrompts, digest_of_all, inferred_use
from reflexion_graph.bench.records import (
    ONCE,
    RESAMPLE,
    FinishedTask,
    LogRecord,
    Settings,
    digest,
)
from reflexion_graph.bench.results import Results, results_of
from reflexion_graph.bench.schedule import Progress, Schedule
from reflexion_graph.bench.work import BenchJob, BenchSubject, TaskRunner
from reflexion_graph.cluster import on_ray
from reflexion_graph.datasets import Problem, load_dataset
from reflexion_graph.datasets.grading import Grader
from reflexion_graph.dual import run_sync
from reflexion_graph.errors import InputError
from reflexion_graph.files.errors import StrPath
from reflexion_graph.files.writing import write_atomic
from reflexion_graph.models.keys import redact
from reflexion_graph.prompts import check_prompts, default_prompts
from reflexion_graph.sandboxes import Sandbox
from reflexion_graph.sandboxes.base import Limits
from reflexion_graph.strategies import STRATEGIES, Strategy, as_strategy
from reflexion_graph.types import Budget

Strategies = str | Iterable[str] | Mapping[str, str | Strategy]

_MOST = {"limit": 10**9, "samples": 1000, "concurrency": 1024}
_RAY_CPUS = 0.5
"""The Ray CPUs that a task reserves. It mostly waits for its model."""
_MODEL_FIELDS = ("model_name", "model", "temperature", "top_p", "max_tokens", "reasoning_effort")


def run_benchmark(
    dataset: StrPath | Iterable[Problem],
    factories: Mapping[str, Callable[[], BenchSubject]],
    *,
    out: StrPath,
    strategies: Strategies,
    budget: Budget,
    limit: int | None,
    samples: int,
    share_first: bool,
    oracle: bool,
    prompts: Mapping[str, str],
    sandbox: Sandbox | None,
    concurrency: int,
    max_cost: float | None,
    ray: str | None,
    progress: Callable[[Progress], None] | None,
) -> Results:
    """`bench`, with a factory for each model. Bad input is refused before a model is called."""
    for name, count in (("limit", limit), ("samples", samples), ("concurrency", concurrency)):
        if count is not None and not (isinstance(count, int) and 1 <= count <= _MOST[name]):
            raise InputError(f"{name} must be from 1 to {_MOST[name]:,}, not {count!r}.")
    if max_cost is not None and not 0 < max_cost < math.inf:
        raise InputError(f"The spending cap must be more than 0 dollars, not {max_cost!r}.")
    if not factories:
        raise InputError("There is no model to run.")
    chosen = _with_baselines(strategies)
    work = TaskRunner(
        factories, chosen, budget, share_first, oracle, check_prompts(prompts), sandbox
    )
    subjects = {model: work.subject(model) for model in factories}
    if ray is not None and any(subject.local_models for subject in subjects.values()):
        raise InputError("On Ray, each worker would load the local model. Serve it: vllm:NAME.")
    name, every = _problems(dataset)
    problems = every[:limit]
    for problem in problems:
        run_sync(Grader(problem, sandbox).prepare())
        if problem.kind == "episode" and any(each.actor for each in subjects.values()):
            raise InputError(f"Task {problem.task_id} is played in steps: give it a plain model.")
    templates = {**default_prompts(), **prompts}
    settings = Settings(
        dataset=name,
        digest=digest(problem.compact() for problem in every),
        tasks=len(problems),
        models={model: _describe_subject(subject) for model, subject in subjects.items()},
        strategies={name: _describe(strategy) for name, strategy in chosen.items()},
        budget=budget,
        samples=samples,
        share_first=share_first,
        oracle=oracle,
        prompts=digest_of_all(templates),
        sandbox=getattr(sandbox, "limits", Limits()).dump(),
    )
    folder = Folder(out)
    with ExitStack() as stack:
        do: Callable[[BenchJob], tuple[LogRecord, dict[str, str]]] = TrackingPrompts(
            work, templates
        )
        if ray is not None:
            do = stack.enter_context(on_ray(ray, do, cpus=_RAY_CPUS)).call
        stack.enter_context(folder.locked())
        used = _check_resumable(folder, settings, prompts) if folder.has_settings() else {}
        schedule = Schedule(
            folder, settings, do, concurrency=concurrency, max_cost=max_cost, progress=progress
        )
        _check_exports(folder, settings)
        folder.begin(settings, used)
        stopped = schedule.run(problems)
        results = results_of(settings, schedule.tally).replace(stopped=stopped)
        _check_exports(folder, settings)  # again, since a file may have appeared meanwhile
        write_atomic(folder.path / "results.json", json.dumps(results.dump(), indent=2) + "\n")
        export_samples(folder, settings)
    return results


def _check_resumable(
    folder: Folder, settings: Settings, replacements: Mapping[str, str]
) -> dict[str, str]:
    """Refuse settings that would mix two benchmarks. Returns the prompts that the folder used."""
    earlier = folder.settings()
    old, new = earlier.dump(), settings.dump()
    changes = []
    if old["digest"] != new["digest"]:
        changes.append(f"its data set, {old['dataset']}, had other contents")
    elif old["tasks"] > new["tasks"]:
        changes.append(f"it has {old['tasks']} tasks, and the limit may only be raised")
    for key in Settings.model_fields:
        if key not in ("dataset", "digest", "tasks", "prompts"):
            changes += _changes(key, old[key], new[key])
    used = folder.used_prompts()
    if used is None:
        kinds = {line.kind for line in folder.read(FinishedTask)}
        used = inferred_use(earlier, kinds, default_prompts(), replacements) if kinds else {}
    if used is None:
        changes.append("it replaced some prompts with other text")
    now = {name: digest([text]) for name, text in {**default_prompts(), **replacements}.items()}
    changes += [
        f"it used another text of the prompt {name!r}"
        for name, then in sorted((used or {}).items())
        if now.get(name) != then
    ]
    if changes or used is None:
        raise InputError(
            f"{folder.path} was made with other settings: {'; '.join(changes)}. "
            "Resume with those, or name another folder."
        )
    return used


def _changes(name: str, old: object, new: object) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        if old.keys() == new.keys():
            for key in old:
                yield from _changes(f"{name}.{key}", old[key], new[key])
            return
        old, new = list(old), list(new)
    if old != new:
        yield f"{name} was {json.dumps(old)}, not {json.dumps(new)}"


def _check_exports(folder: Folder, settings: Settings) -> None:
    check_replaceable(
        folder.path / "results.json", lambda file: bool(Results.load(json.load(file)))
    )
    check_samples(folder, settings)


def _with_baselines(strategies: Strategies) -> dict[str, Strategy]:
    if isinstance(strategies, str):
        strategies = [name.strip() for name in strategies.split(",")]
    if not isinstance(strategies, Mapping):
        strategies = list(strategies)
        if not all(isinstance(name, str) for name in strategies):
            raise InputError('Name a strategy of your own: strategies={"mine": strategy}.')
        strategies = {name: name for name in strategies}
    chosen = {name: STRATEGIES[name] for name in (ONCE, RESAMPLE)}
    for name, strategy in strategies.items():
        if chosen.setdefault(name, as_strategy(strategy)) is not as_strategy(strategy):
            raise InputError(f"{name!r} is a baseline. Give your strategy another name.")
    return chosen


def _problems(dataset: StrPath | Iterable[Problem]) -> tuple[str, list[Problem]]:
    if isinstance(dataset, str | os.PathLike):
        return Path(dataset).name, load_dataset(dataset)
    problems = list(dataset)
    if not problems or not all(isinstance(problem, Problem) for problem in problems):
        raise InputError("Give a data set's name, its file, or problems from load_dataset.")
    task_id, count = Counter(problem.task_id for problem in problems).most_common(1)[0]
    if count > 1:
        raise InputError(f"The task id {task_id!r} is used {count} times.")
    return "custom", problems


def _describe_subject(subject: BenchSubject) -> dict[str, Any]:
    return {
        "model": _describe(subject.model),
        "actor": _describe(subject.actor),
        "reflector": _describe(subject.reflector),
        "prices": {name: price.compact() for name, price in subject.prices.items()},
    }


def _describe(part: object) -> dict[str, Any] | None:
    """A component's class name and plain settings. For a model, only those known to be public."""
    if part is None:
        return None
    about: dict[str, Any] = {"type": getattr(part, "__name__", type(part).__name__)}
    fields = _MODEL_FIELDS if isinstance(part, BaseModel) else getattr(part, "__dict__", ())
    for name in fields:
        value = getattr(part, name, None)
        if any(word in name.lower() for word in ("key", "secret", "password")):
            continue
        if isinstance(value, str | int | float):
            about[name.lstrip("_")] = redact(value) if isinstance(value, str) else value
    return about
