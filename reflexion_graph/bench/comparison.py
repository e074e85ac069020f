"""Two benchmarks, compared task by task."""

from pathlib import Path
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
    return _compared(*(_Runs(_Benchmark(path), strategy, model) for path in (old, new)))


def comparisons(old: StrPath, new: StrPath) -> list[Comparison]:
    """For each model, the default comparison and then one for each strategy that both have run."""
    before, after = _Benchmark(old), _Benchmark(new)
    pairs = [(before.settings.main, after.settings.main)]
    pairs += [(name, name) for name in after.settings.strategies if (name, name) not in pairs]
    sides = (
        (_Runs(before, one, model), _Runs(after, other, model))
        for model in after.settings.models
        if len(before.settings.models) == 1 or model in before.settings.models
        for one, other in pairs
        if one in before.settings.strategies
    )
    found = [_compared(*pair) for pair in sides if pair[0].by_task.keys() & pair[1].by_task]
    return found or [compare(old, new)]  # Where nothing can be compared, that says why.


def _compared(before: "_Runs", after: "_Runs") -> Comparison:
    shared = [key for key in after.by_task if key in before.by_task]
    if not shared:
        names = f"{before.of.path} and {after.of.path}"
        raise InputError(f"{names} have finished no task with the same id and prompt.")
    gains = {key[0]: after.passed(key) - before.passed(key) for key in shared}
    settings = after.of.settings
    finished = sum(len(runs) == settings.samples for runs in after.by_task.values())
    return Comparison(
        old=before.side(shared),
        new=after.side(shared),
        tasks=len(shared),
        difference=paired_difference(list(gains.values()), [0.0] * len(gains)),
        fixed=sorted(task for task, gain in gains.items() if gain > 0),
        broken=sorted(task for task, gain in gains.items() if gain < 0),
        left_out=len({task for task, _ in before.by_task | after.by_task}) - len(shared),
        unfinished=max(0, settings.tasks - settings.learn - finished),
    )


class _Benchmark:
    """A folder's runs, read once, by model and strategy and then by task id and prompt."""

    def __init__(self, path: StrPath) -> None:
        self.path, self.settings = Path(path), Folder(path).settings()
        self.runs: dict[tuple[str, str], dict[tuple[str, str], list[RunSummary]]] = {}
        for line in Folder(path).tasks():
            for strategy, run in line.runs.items():
                by_task = self.runs.setdefault((line.model, strategy), {})
                by_task.setdefault((line.task_id, line.prompt), []).append(RunSummary.of(run))


class _Runs:
    """One folder's runs of one model and one strategy."""

    def __init__(self, of: _Benchmark, strategy: str | None, model: str | None) -> None:
        self.of, path, settings = of, of.path, of.settings
        strategy = strategy or settings.main
        if strategy not in settings.strategies:
            raise InputError(f"{path}: {unknown_name('strategy', strategy, settings.strategies)}")
        if len(settings.models) == 1:
            [model] = settings.models
        elif model is None or model not in settings.models:
            raise InputError(f"{path} has several models. Name one: {', '.join(settings.models)}.")
        self._about = {"folder": path.resolve().name, "model": model, "strategy": strategy}
        self.by_task = of.runs.get((model, strategy), {})

    def passed(self, key: tuple[str, str]) -> float:
        return fmean(run.passed for run in self.by_task[key])

    def side(self, keys: list[tuple[str, str]]) -> Side:
        tokens = mean([mean([run.tokens for run in self.by_task[key]]) for key in keys])
        return Side(**self._about, pass_at_1=fmean(map(self.passed, keys)), tokens=tokens)
