"""Two benchmarks, compared task by task."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from reflexion_graph._util.records import Record
from reflexion_graph.bench.figures import Estimate, amount, paired_difference, points, tasks_to_tell
from reflexion_graph.bench.folder import Folder
from reflexion_graph.bench.tally import RunSummary, total
from reflexion_graph.errors import InputError, unknown_name
from reflexion_graph.files.errors import StrPath


class Side(Record):
    """One of the two benchmarks, on the tasks that both have."""

    folder: str
    model: str
    strategy: str
    pass_at_1: float
    tokens: float | None


class Comparison(Record):
    old: Side
    new: Side
    tasks: int
    difference: Estimate
    """The new one's paired gain."""
    fixed: list[str]
    """The ids of the tasks that the new one passes more often."""
    broken: list[str]
    left_out: int
    """Tasks that only one of them has finished, or whose prompts differ."""
    unfinished: int
    """Tasks that the new one was to run and has not finished. Any of them may be broken."""

    @property
    def answer(self) -> str:
        gain, old, new = self.difference, self.old, self.new
        verdict = "is better" if gain.low > 0 else "is worse" if gain.high < 0 else None
        figures = (
            f"it solves {new.pass_at_1:.1%} against {old.pass_at_1:.1%}, {points(gain)}, on "
            f"{amount(new.tokens)} tokens a task against {amount(old.tokens)}. "
            f"It fixes {len(self.fixed):,} and breaks {len(self.broken):,} of {self.tasks:,}."
        )
        if verdict:
            return f"The new run {verdict}: {figures}"
        needed = tasks_to_tell(gain, self.tasks)
        return f"The new run does not clearly differ: {figures} About {needed:,} tasks would tell."


class _Task(NamedTuple):
    passed: float
    tokens: float | None


def compare(
    old: StrPath, new: StrPath, *, strategy: str | None = None, model: str | None = None
) -> Comparison:
    """Compare two benchmarks' folders on the tasks that both have finished.

    Args:
        old: The folder to compare against.
        new: The folder after a change.
        strategy: By default, each folder's first strategy that is not a baseline.
        model: Which model, for a folder that has several.
    """
    (before, one), (after, other) = (_read(path, strategy, model) for path in (old, new))
    shared = [key for key in after if key in before]
    if not shared:
        raise InputError(f"{old} and {new} have finished no task with the same id and prompt.")

    def side(tasks: dict[tuple[str, str], _Task], about: dict[str, str]) -> Side:
        passed = fmean(tasks[key].passed for key in shared)
        return Side(**about, pass_at_1=passed, tokens=_mean([tasks[key].tokens for key in shared]))

    gains = {key[0]: after[key].passed - before[key].passed for key in shared}
    return Comparison(
        old=side(before, one),
        new=side(after, other),
        tasks=len(shared),
        difference=paired_difference(list(gains.values()), [0.0] * len(gains)),
        fixed=sorted(task for task, gain in gains.items() if gain > 0),
        broken=sorted(task for task, gain in gains.items() if gain < 0),
        left_out=len({task for task, _ in before | after}) - len(shared),
        unfinished=max(0, Folder(new).settings().tasks - len(after)),
    )


def _mean(tokens: Sequence[float | None]) -> float | None:
    whole = total(tokens)
    return whole and whole / len(tokens)


def _read(
    path: StrPath, strategy: str | None, model: str | None
) -> tuple[dict[tuple[str, str], _Task], dict[str, str]]:
    folder = Folder(path)
    settings = folder.settings()
    strategy = strategy or settings.main
    if strategy not in settings.strategies:
        raise InputError(f"{path}: {unknown_name('strategy', strategy, settings.strategies)}")
    if len(settings.models) == 1:
        [model] = settings.models
    elif model is None or model not in settings.models:
        raise InputError(f"{path} has several models. Name one: {', '.join(settings.models)}.")
    runs = defaultdict(list)
    for line in folder.tasks():
        if line.model == model and strategy in line.runs:
            runs[line.task_id, line.prompt].append(RunSummary.of(line.runs[strategy]))
    tasks = {
        key: _Task(fmean(run.passed for run in each), _mean([run.tokens for run in each]))
        for key, each in runs.items()
    }
    return tasks, {"folder": folder.path.resolve().name, "model": model, "strategy": strategy}
