"""Methods, as pure functions from the tree of attempts to the next moves."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal

from reflexion_graph.errors import InputError, check_count, unknown_name
from reflexion_graph.types import UNCONFIRMED, Attempt

__all__ = ["Move", "Reflexion", "Strategy", "Tree", "TreeSearch", "Vote"]

_NO_CANDIDATE = ("pending", "cut_off", "no_answer")
"""With these statuses `passed` may be `None`, but no evaluator has seen a whole answer."""


@dataclass(frozen=True)
class Move:
    """One request to an actor. `Move()` asks for an independent draft."""

    parent: Attempt | None = None
    """The attempt to revise. The actor sees it with its feedback."""
    reflect: Attempt | bool = False
    """The attempt to reflect on first (`True`: the parent). The actor then sees the reflections."""
    explain: bool = False
    """Ask the actor to explain the fault in the same reply as the fix."""
    temperature: float | None = None
    actor: int | None = None
    """A position in the list of actors. By default each round takes the next one."""


@dataclass(frozen=True)
class Tree:
    """The attempts of a run, oldest first."""

    attempts: Sequence[Attempt]
    remaining: int = 0
    """How many more attempts the budget allows."""
    seed: int = 0
    favours_new_drafts: bool = False
    """The evaluator's word that a new draft does better than a repair that follows a vain one."""

    def __len__(self) -> int:
        return len(self.attempts)

    def __iter__(self) -> Iterator[Attempt]:
        return iter(self.attempts)

    @cached_property
    def ranked(self) -> list[Attempt]:
        """Best first: passed, not known to fail, then by score, support, agreement and age."""
        votes = Counter(a.verdict.fingerprint for a in self if a.verdict.fingerprint is not None)
        # With no evidence about either, an actor's own revision stands for the draft before it.
        revised = {a.parent for a in self if a.verdict.basis == "nothing" and "." in a.id}

        def merit(attempt: Attempt) -> tuple[float, ...]:
            verdict = attempt.verdict
            return (
                verdict.passed is True,
                verdict.passed is None and verdict.status not in _NO_CANDIDATE,
                attempt.score,
                verdict.support or 0.0,
                verdict.status != "pending",
                verdict.status != "cut_off",
                attempt.id not in revised,
                1 if verdict.fingerprint is None else votes[verdict.fingerprint],
            )

        return sorted(self, key=merit, reverse=True)

    @property
    def best(self) -> Attempt:
        return self.ranked[0]

    @cached_property
    def latest(self) -> Attempt:
        """The best attempt of the last round."""
        return next(a for a in self.ranked if a.round == self.attempts[-1].round)

    @property
    def roots(self) -> list[Attempt]:
        """The attempts that revise no other."""
        return [attempt for attempt in self if attempt.parent is None]

    def parent(self, attempt: Attempt) -> Attempt | None:
        return next((other for other in self if other.id == attempt.parent), None)

    def children(self, attempt: Attempt) -> list[Attempt]:
        return [other for other in self if other.parent == attempt.id]

    def in_rut(self, attempt: Attempt) -> bool:
        """It repeats an earlier attempt, or fails exactly as its parent did."""
        parent = self.parent(attempt)
        return attempt.repeats is not None or (
            parent is not None
            and (attempt.verdict.feedback != "" or _same_work(attempt, parent))
            and attempt.verdict.feedback == parent.verdict.feedback
            and attempt.score == parent.score
        )

    def since_gain(self) -> int:
        """How many attempts have followed the first that reached the best score."""
        scores = [attempt.score for attempt in self]
        return len(scores) - 1 - scores.index(max(scores)) if scores else 0


def _same_work(one: Attempt, other: Attempt) -> bool:
    return (one.output, one.steps, one.snapshot) == (other.output, other.steps, other.snapshot)


Strategy = Callable[[Tree], Sequence[Move] | Literal["stalled"] | None]
"""A pure function from the tree to the next moves. No moves, or "stalled", ends the run.

The run also ends, without asking, once an attempt passes or the drafts keep repeating, unless the
strategy has an attribute `exhaustive` that is true.
"""


VARIED = 0.8
"""The temperature of a draft that has to differ from others."""


def spread(move: Move, count: int) -> list[Move]:
    """A move several times over. All but the first are sampled warm, so that they differ."""
    return [move if n == 0 else replace(move, temperature=VARIED) for n in range(count)]


def needs_second_opinion(tree: Tree) -> bool:
    """There is doubt, but nothing to reflect on: only an independent draft can settle it."""
    return bool(tree) and UNCONFIRMED in (tree.best.verdict.status, tree.latest.verdict.status)


def once(tree: Tree) -> list[Move]:
    """One draft."""
    return [] if tree else [Move()]


def resample(tree: Tree) -> list[Move]:
    """Independent drafts at a rising temperature, until one passes."""
    return [Move(temperature=min(10, 6 + len(tree)) / 10 if tree else None)]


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
        return spread(Move(temperature=VARIED if tree else None, actor=0), wanted)


def _base(tree: Tree) -> Attempt:
    """The attempt to build on: the latest, unless the score has fallen."""
    return tree.best if tree.best.score > tree.latest.score else tree.latest


def _rounds_without_gain(tree: Tree) -> int:
    """How many rounds have passed since the best score was first reached."""
    top = max(attempt.score for attempt in tree)
    return tree.latest.round - next(attempt.round for attempt in tree if attempt.score == top)


def _instead_of_repair(tree: Tree) -> Move | None:
    """A new draft, where repair has stopped raising the score and the evaluator favours one.

    It costs a fraction of a reflection and a revision, and is not led astray by the failed draft.
    The first keeps the reflections; the second does without, in case they are wrong. An attempt
    with steps is left out, because it has only its reflections to improve by.
    """
    latest, parent = tree.latest, tree.parent(tree.latest)
    fell = parent is not None and latest.score < parent.score
    stuck_for = _rounds_without_gain(tree)
    repaired = len(tree.roots) < len(tree)
    if not tree.favours_new_drafts or latest.steps or not repaired or (fell and stuck_for == 1):
        return None
    explained = [attempt for attempt in tree if attempt.reflection is not None]
    match stuck_for % 3:
        case 1:
            return Move(reflect=explained[-1] if explained else latest, temperature=VARIED)
        case 2:
            return Move(temperature=VARIED)
    return None


@dataclass(frozen=True, kw_only=True)
class Reflexion:
    """Reflect on a failure, then revise. In a rut, start afresh with only the reflections."""

    width: int = 1
    """Parallel drafts in each trial."""

    def __post_init__(self) -> None:
        check_count("width", self.width)

    def __call__(self, tree: Tree) -> list[Move]:
        if not tree:
            move = Move()
        elif needs_second_opinion(tree):
            move = Move(temperature=VARIED)
        elif fresh := _instead_of_repair(tree):
            move = fresh
        elif tree.in_rut(tree.latest):
            move = Move(reflect=tree.latest, temperature=VARIED)
        else:
            move = Move(parent=_base(tree), reflect=tree.latest)
        return spread(move, self.width)


def self_debug(tree: Tree) -> list[Move]:
    """Show the failure, and ask for its explanation and the fix in one reply."""
    if not tree:
        return [Move()]
    if needs_second_opinion(tree) or tree.in_rut(tree.latest):
        return [Move(temperature=VARIED)]
    return [Move(parent=_base(tree), explain=True)]


def self_refine(tree: Tree) -> list[Move] | Literal["stalled"]:
    """Revise by the evaluator's critique for as long as the score rises."""
    if not tree:
        return [Move()]
    if needs_second_opinion(tree):
        return [Move(temperature=VARIED)]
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
            draft = Move(temperature=VARIED if tree else None, actor=0)
            return spread(draft, self.width - len(tree.roots))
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
    if not tree:
        return [Move()]
    if needs_second_opinion(tree):
        return [Move(temperature=VARIED)]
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


StrategyName = Literal[
    "once", "resample", "self-debug", "self-refine", "reflexion", "vote", "tree", "thompson"
]

STRATEGIES: dict[str, Strategy] = {
    "once": once,
    "resample": resample,
    "self-debug": self_debug,
    "self-refine": self_refine,
    "reflexion": Reflexion(),
    "vote": Vote(),
    "tree": TreeSearch(),
    "thompson": thompson,
}


def as_strategy(strategy: str | Strategy) -> Strategy:
    if isinstance(strategy, str):
        if strategy not in STRATEGIES:
            raise unknown_name("strategy", strategy, STRATEGIES)
        return STRATEGIES[strategy]
    if isinstance(strategy, type) or not callable(strategy):
        raise InputError(f"A strategy is a name or a function of the tree, not {strategy!r}.")
    return strategy
