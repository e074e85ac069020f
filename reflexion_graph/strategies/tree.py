"""What a strategy reads, and what it returns."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from reflexion_graph.types import UNCONFIRMED, Attempt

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
    tell: Attempt | None = None
    """For a new draft: the attempt whose feedback the actor sees, without that attempt itself.

    It also sees the feedback that this attempt, and the one before it, had been given.
    """
    why: str = ""
    """The reason for the move, for people. It is kept with the attempt, and no model sees it."""
    mend: bool = False
    """Ask only for the parent's faulty parts, if it is among the tree's `mendable`."""


@dataclass(frozen=True)
class Tree:
    """The attempts of a run, oldest first."""

    attempts: Sequence[Attempt]
    remaining: int = 0
    """How many more attempts the budget allows."""
    seed: int = 0
    own_reflector: bool = False
    """The run was given a reflector, so reflections do not come from the actor's model."""
    experience: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """What `auto` has learned from earlier runs."""
    model: str = ""
    """The name of the model that wrote the latest draft, if one did."""
    mendable: Collection[str] = ()
    """The ids of the attempts whose verdicts locate their faults, if the actors can mend."""

    def __len__(self) -> int:
        return len(self.attempts)

    def __iter__(self) -> Iterator[Attempt]:
        return iter(self.attempts)

    @cached_property
    def ranked(self) -> list[Attempt]:
        """Best first: passed, settled, not known to fail, then by score, support, votes and age."""
        votes = Counter(a.verdict.fingerprint for a in self if a.verdict.fingerprint is not None)
        # If neither was checked, an actor's own revision ranks above the draft that it revises.
        revised = {a.parent for a in self if a.verdict.basis == "nothing" and "." in a.id}

        def merit(attempt: Attempt) -> tuple[float, ...]:
            verdict = attempt.verdict
            return (
                verdict.passed is True,
                verdict.settled,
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
        """Whether an attempt repeats an earlier one, or fails exactly as its parent did."""
        if attempt.repeats is not None:
            return True
        if (parent := self.parent(attempt)) is None or attempt.score != parent.score:
            return False
        if attempt.verdict.feedback or parent.verdict.feedback:
            return attempt.verdict.feedback == parent.verdict.feedback
        work = attempt.output, attempt.steps, attempt.snapshot
        return work == (parent.output, parent.steps, parent.snapshot)

    def since_gain(self) -> int:
        """How many attempts have followed the first that reached the best score."""
        scores = [attempt.score for attempt in self]
        return len(scores) - 1 - scores.index(max(scores)) if scores else 0


Strategy = Callable[[Tree], Sequence[Move] | Literal["stalled"] | None]
"""A pure function from the tree to the next moves. No moves, or "stalled", ends the run.

The run also ends, without asking, once an attempt passes or the drafts keep repeating, unless the
strategy has an attribute `exhaustive` that is true.
"""


VARIED = 0.8
"""The temperature of a draft that has to differ from others."""


def needs_second_opinion(tree: Tree) -> bool:
    """Whether a draft is in doubt with nothing to reflect on, so that a new one must decide."""
    return bool(tree) and UNCONFIRMED in (tree.best.verdict.status, tree.latest.verdict.status)


def base(tree: Tree) -> Attempt:
    """The attempt to build on: the latest, unless the score has fallen."""
    return tree.best if tree.best.score > tree.latest.score else tree.latest
