"""Two benchmarks, compared task by task."""

from collections import defaultdict
from statistics import fmean

from reflexion_graph._util.records import Record
from reflexion_graph.bench.folder import Folder
from reflexion_graph.bench.results import Estimate, paired_difference
from reflexion_graph.bench.tally import RunSummary, mean
from reflexion_graph.bench.wording import amount, points
from reflexion_graph.errors import InputError, unknown_name
from reflexion_graph.files.errors import StrPath

_UNCLEAR = "does not clearly differ"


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
    """The new benchmark's paired gain."""
    fixed: list[str]
    """The ids of the tasks that the new benchmark passes more often."""
    broken: list[str]
    left_out: int
    """Tasks that only one benchmark has finished, or whose prompts differ."""
    unfinished: int
    """Tasks that the new benchmark has not finished. Any of them may be broken."""

    @property
    def answer(self) -> str:
        gain, old, new = self.difference, self.old, self.new
        verdict = "is better" if gain.low > 0 else "is worse" if gain.high < 0 else _UNCLEAR
        spent = f", on {amount(new.tokens)} tokens a task against {amount(old.tokens)}"
        if new.tokens is None and old.tokens is None:
            spent = ""
        return (
            f"The new run {verdict}: it solves {new.pass_at_1:.1%} against {old.pass_at_1:.1%}, "
            f"{points(gain)}{spent}. "
            f"It fixes {len(self.fixed):,} and breaks {len(self.broken):,} of {self.tasks:,}."
        )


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
    before, after = _Runs(old, strategy, model), _Runs(new, strategy, model)
    shared = [key for key in after.by_task if key in before.by_task]
    if not shared:
        raise InputError(f"{old} and {new} have finished no task with the same id and prompt.")
    gains = {key[0]: after.passed(key) - before.passed(key) for key in shared}
    return Comparison(
        old=before.side(shared),
        new=after.side(shared),
        tasks=len(shared),
        difference=paired_difference(list(gains.values()), [0.0] * len(gains)),
        fixed=sorted(task for task, gain in gains.items() if gain > 0),
        broken=sorted(task for task, gain in gains.items() if gain < 0),
        left_out=len({task for task, _ in before.by_task | after.by_task}) - len(shared),
        unfinished=max(0, Folder(new).settings().tasks - len(after.by_task)),
    )


class _Runs:
    """One folder's runs of one model and one strategy, by each task's id and prompt."""

    def __init__(self, path: StrPath, strategy: str | None, model: str | None) -> None:
        folder = Folder(path)
        settings = folder.settings()
        strategy = strategy or settings.main
        if strategy not in settings.strategies:
            raise InputError(f"{path}: {unknown_name('strategy', strategy, settings.strategies)}")
        if len(settings.models) == 1:
            [model] = settings.models
        elif model is None or model not in settings.models:
            raise InputError(f"{path} has several models. Name one: {', '.join(settings.models)}.")
        self._about = {"folder": folder.path.resolve().name, "model": model, "strategy": strategy}
        self.by_task: dict[tuple[str, str], list[RunSummary]] = defaultdict(list)
        for line in folder.tasks():
            if line.model == model and strategy in line.runs:
                self.by_task[line.task_id, line.prompt].append(RunSummary.of(line.runs[strategy]))

    def passed(self, key: tuple[str, str]) -> float:
        return fmean(run.passed for run in self.by_task[key])

    def side(self, keys: list[tuple[str, str]]) -> Side:
        tokens = mean([mean([run.tokens for run in self.by_task[key]]) for key in keys])
        return Side(**self._about, pass_at_1=fmean(map(self.passed, keys)), tokens=tokens)
