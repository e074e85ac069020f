"""Replay lists of actors from each model's independent drafts, and choose the cheapest good one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement
from statistics import fmean
from typing import NamedTuple

from reflexion_graph.bench.records import ONCE
from reflexion_graph.bench.tally import ModelOutcomes, TaskOutcome, standard_error
from reflexion_graph.strategies import Tree

POINT = 0.01 + 1e-9
FOLDS = 10
_LONGEST = 4
"""A longer run may stall on repeated drafts before it reaches its last actor."""


class Candidate(NamedTuple):
    """A ladder, or one model under a strategy, with its grade and its cost on each task."""

    actors: tuple[str, ...]
    solved: Sequence[float]
    costs: Sequence[float]
    strategy: str = ""

    def cost(self, tasks: Sequence[int]) -> float:
        return fmean([self.costs[n] for n in tasks])


def candidates(models: Mapping[str, ModelOutcomes], attempts: int) -> list[Candidate]:
    """List the single models, then the ladders. All must have run the same tasks, at a price."""
    found = [
        Candidate((model,), outcomes.solved(name), outcomes.costs(name), name)
        for model, outcomes in models.items()
        for name in outcomes.samples[0].runs
        if all(name in outcome.runs for outcome in outcomes.samples)
    ]
    order = sorted(models, key=lambda model: sum(models[model].costs(ONCE)))
    depths = Counter({model: outcomes.depth() for model, outcomes in models.items()})
    for length in range(1, min(attempts, _LONGEST) + 1):
        for actors in combinations_with_replacement(order, length):
            if (drafts := Counter(actors)) <= depths:
                tasks = zip(*(models[model].tasks for model in drafts), strict=True)
                solved, costs = zip(*(_replay(task, drafts) for task in tasks), strict=True)
                found.append(Candidate(actors, solved, costs))
    return found


def _replay(task: Sequence[Sequence[TaskOutcome]], drafts: Counter[str]) -> tuple[float, float]:
    """Return a task's mean grade and cost. As in the loop, only the visible verdicts decide."""
    grades, cost = [], 0.0
    for sample in zip(*task, strict=True):
        failed = []
        for (_, resampling, _), count in zip(sample, drafts.values(), strict=True):
            cost += resampling.after(count).cost or 0.0
            if resampling.settled and len(resampling.stages) <= count:
                grades.append(resampling.after(count).passed)
                break
            failed += resampling.failed[:count]
        else:
            grades.append(bool(failed) and Tree(failed).best.output is True)
    return fmean(grades), cost / len(grades)


def strongest(found: Sequence[Candidate], tasks: Sequence[int]) -> Candidate:
    singles = (each for each in found if each.strategy)
    return max(singles, key=lambda each: (fmean(each.solved[n] for n in tasks), -each.cost(tasks)))


def choose(found: Sequence[Candidate], tasks: Sequence[int]) -> Candidate:
    """Return a cheaper ladder that is within a point, or else the strongest single model.

    Some ladders come close by luck, so the choice is the cheapest that has a standard error to
    spare. If none has, it is the one that comes nearest to that.
    """
    best = strongest(found, tasks)
    limit, close = best.cost(tasks), []
    for each in found:
        if not each.strategy and each.actors[0] != best.actors[0] and each.cost(tasks) < limit:
            gaps = [each.solved[n] - best.solved[n] for n in tasks]
            if (gap := fmean(gaps)) >= -POINT:
                close.append((max(POINT, standard_error(gaps) - gap), each.cost(tasks), each))
    return min(close, key=lambda entry: entry[:2])[2] if close else best
