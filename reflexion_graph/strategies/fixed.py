"""The published methods, each of which follows one fixed rule."""

import random
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from reflexion_graph.errors import check_count
from reflexion_graph.strategies.tree import VARIED, Move, Tree, base, needs_second_opinion


def spread(move: Move, count: int) -> list[Move]:
    """Repeat a move. All but the first get a higher temperature, so that the drafts differ."""
    return [move if n == 0 else replace(move, temperature=VARIED) for n in range(count)]


def _fresh(tree: Tree, actor: int | None = None) -> Move:
    """A new draft. Any but the first gets a higher temperature."""
    return Move(temperature=VARIED if tree else None, actor=actor)


def rising_temperature(drafts: int) -> float | None:
    """Return the temperature for a new independent draft, given how many there are already."""
    return min(10, 6 + drafts) / 10 if drafts else None


def once(tree: Tree) -> list[Move]:
    """One draft."""
    return [] if tree else [Move()]


def resample(tree: Tree) -> list[Move]:
    """Independent drafts at a rising temperature, until one passes."""
    return [Move(temperature=rising_temperature(len(tree)))]


@dataclass(frozen=True, kw_only=True)
class Vote:
    """Self-consistency: parallel drafts, of which the one that most others agree with wins."""

    drafts: int | None = None
    """By default, as many as the budget has attempts."""
    exhaustive: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.drafts is not None:
            check_count("drafts", self.drafts)

    def __call__(self, tree: Tree) -> list[Move]:
        wanted = tree.remaining if self.drafts is None else self.drafts - len(tree.roots)
        return spread(_fresh(tree, actor=0), wanted)


@dataclass(frozen=True, kw_only=True)
class Reflexion:
    """Reflect on a failure, then revise. If a revision fails the same way, write a new draft."""

    width: int = 1
    """Parallel drafts in each trial."""

    def __post_init__(self) -> None:
        check_count("width", self.width)

    def __call__(self, tree: Tree) -> list[Move]:
        if not tree or needs_second_opinion(tree):
            move = _fresh(tree)
        elif tree.in_rut(tree.latest):
            move = Move(reflect=tree.latest, temperature=VARIED)
        else:
            move = Move(parent=base(tree), reflect=tree.latest)
        return spread(move, self.width)


def self_debug(tree: Tree) -> list[Move]:
    """Show the failure, and ask for its explanation and the fix in one reply."""
    if not tree or needs_second_opinion(tree) or tree.in_rut(tree.latest):
        return [_fresh(tree)]
    return [Move(parent=base(tree), explain=True)]


def self_refine(tree: Tree) -> list[Move] | Literal["stalled"]:
    """Revise by the evaluator's critique for as long as the score rises."""
    if not tree or needs_second_opinion(tree):
        return [_fresh(tree)]
    earlier = [attempt.score for attempt in tree if attempt.round < tree.latest.round]
    if earlier and tree.latest.score <= max(earlier):
        return "stalled"
    return [Move(parent=tree.best)]


_PRIOR_WEIGHT = 20
"""How many failed repairs a score counts for. This is the constant C of REx."""


@dataclass(frozen=True, kw_only=True)
class TreeSearch:
    """Parallel drafts; if all fail, parallel revisions of the best failure, and so on."""

    width: int = 3

    def __post_init__(self) -> None:
        check_count("width", self.width)

    def __call__(self, tree: Tree) -> list[Move]:
        if len(tree.roots) < self.width:
            return spread(_fresh(tree, actor=0), self.width - len(tree.roots))
        if needs_second_opinion(tree):
            return spread(Move(temperature=VARIED), self.width)
        # Among the best, one that has not been tried yet goes first.
        leaders = [a for a in tree.ranked if a.score == tree.best.score and not tree.in_rut(a)]
        untried = [attempt for attempt in leaders if not tree.children(attempt)]
        if not untried and tree.in_rut(tree.latest):
            return spread(Move(reflect=tree.latest, temperature=VARIED), self.width)
        return spread(Move(parent=(untried or [tree.best])[0], reflect=True), self.width)


def thompson(tree: Tree) -> list[Move]:
    """REx: draw the attempt to repair, by its score and by how many repairs of it have failed."""
    if not tree or needs_second_opinion(tree):
        return [_fresh(tree)]
    rng = random.Random(f"{tree.seed}/{len(tree)}")

    def draw(score: float, failures: int) -> float:
        hits, misses = _PRIOR_WEIGHT * score, _PRIOR_WEIGHT * (1 - score)
        return rng.betavariate(1 + hits, 1 + misses + failures)

    arms = [(draw(0.0, len(tree.roots)), Move(temperature=VARIED))]
    for attempt in tree:
        if attempt.repeats is None:
            failures = len(tree.children(attempt))
            repair = Move(parent=attempt, reflect=True, temperature=VARIED if failures else None)
            arms.append((draw(attempt.score, failures), repair))
    return [max(arms, key=lambda arm: arm[0])[1]]
