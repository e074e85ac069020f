"""`auto`: after each failure, the move with the best chance of a pass for what it costs.

A move's chance starts from a prior for the kind of failure. Earlier runs shift it, and it falls
each time that the move brings no gain. Costs are multiples of the first draft's tokens.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Literal, NamedTuple

from reflexion_graph.strategies.fixed import rising_temperature
from reflexion_graph.strategies.tree import VARIED, Move, Tree, base, needs_second_opinion
from reflexion_graph.types import Attempt

Kind = Literal["draft", "told", "restart", "repair", "reflect"]
Failure = Literal[
    "stated", "small", "unstated", "error", "no_answer", "silent", "critique", "small_critique"
]

MOVES: dict[Kind, str] = {
    "draft": "a new draft",
    "told": "a new draft that is told the failure",
    "restart": "a reflection and a new draft",
    "repair": "a repair",
    "reflect": "a reflection and a repair",
}
_FAILURES: dict[Failure, str] = {
    "stated": "It failed checks that it had been shown",
    "small": "A small model failed checks that it had been shown",
    "unstated": "It failed a check that it had not been shown",
    "error": "It ran into an error",
    "no_answer": "It gave no whole answer",
    "silent": "It failed, and no reason was given",
    "critique": "Only the feedback says what is wrong",
    "small_critique": "A small model has been told what is wrong",
}

# `benchmarks/recorded_retries.py` measures the repairs in the first three rows, and the new drafts
# in `stated` and `error`. The row `small` follows the local model's retries of twelve MBPP tasks,
# in which it mostly repeated the failed code that it was shown. All other numbers are estimates.
# Those in `small_critique` rest on six replies by the local model as an agent, in which its
# reflections made up causes.
_CHANCES: dict[Failure, dict[Kind, float]] = {
    "stated": {"draft": 0.22, "told": 0.16, "restart": 0.22, "repair": 0.29, "reflect": 0.33},
    "unstated": {"draft": 0.03, "told": 0.20, "restart": 0.25, "repair": 0.47, "reflect": 0.53},
    "error": {"draft": 0.20, "told": 0.25, "restart": 0.25, "repair": 0.43, "reflect": 0.49},
    "small": {"draft": 0.40, "told": 0.16, "restart": 0.17, "repair": 0.07, "reflect": 0.07},
    "no_answer": {"draft": 0.30, "told": 0.50, "restart": 0.30, "repair": 0.30, "reflect": 0.30},
    "silent": {"draft": 0.22, "told": 0.10, "restart": 0.22, "repair": 0.15, "reflect": 0.25},
    "critique": {"draft": 0.02, "told": 0.15, "restart": 0.35, "repair": 0.27, "reflect": 0.50},
    "small_critique": {
        "draft": 0.02,
        "told": 0.15,
        "restart": 0.15,
        "repair": 0.45,
        "reflect": 0.33,
    },
}
_CRITIQUES = ("critique", "small_critique")
_SMALL_BILLIONS = 4
_FEWEST_MILLIONS = 50
"""No model that follows instructions has fewer parameters, so "-1m" is the size of a context."""
_SIZE = re.compile(r"(?<![a-z\d.])(?:(\d+)x)?(\d+(?:\.\d+)?)([bm])(?![a-z\d])", re.IGNORECASE)
_COSTS: dict[Kind, float] = {"draft": 1, "told": 1.3, "restart": 3.3, "repair": 2, "reflect": 4}
_REPAIRS = ("repair", "reflect")
_DECAY = 1.5
"""In the recordings, a move's second try passes about 1 / (1 + 1.5) as often as its first."""
_PRIOR_TRIES = 8
"""How many tries of earlier runs a prior counts for."""

_ERRORS = ("error", "syntax_error", "timeout", "recursion", "memory_limit", "exit", "crash")
ADVISERS = ("judge", "sources", "person", "custom")
"""Feedback on these bases says what to change. Feedback on any other needs a reflection."""
_NO_ANSWER = ("cut_off", "no_code", "no_query", "refused")


class _Option(NamedTuple):
    kind: Kind
    chance: float
    cost: float

    @property
    def worth(self) -> float:
        """Each move also uses up one of the run's attempts, which is priced as one draft."""
        return self.chance / (1 + self.cost)

    def __str__(self) -> str:
        price = f", {self.cost:.1f}x the tokens" if self.cost else ""
        return f"{MOVES[self.kind]} ({self.chance:.0%} to pass{price})"


def auto(tree: Tree) -> list[Move]:
    """Choose between a new draft and a repair, with or without feedback or a reflection."""
    if not tree:
        return [Move()]
    if needs_second_opinion(tree):
        why = "Only model-written tests doubt it, and an independent draft can settle that."
        return [Move(temperature=VARIED, why=why)]
    failure = _failure(tree)
    first, second, *_ = sorted(_options(tree, failure), key=lambda option: -option.worth)
    why = f"{_FAILURES[failure]}. Next is {first}, rather than {second}."
    return [replace(_move(first.kind, tree), why=why)]


def retries(tree: Tree) -> Iterator[tuple[str, float, bool]]:
    """Yield each retry's key in `Tree.experience`, its weight, and whether it passed.

    A move that had already failed in this run has a lower weight, because its chance was lower.
    """
    for attempt in tree:
        before = replace(tree, attempts=[a for a in tree if a.round < attempt.round])
        if before and attempt.move and not needs_second_opinion(before):
            failure, kind = _failure(before), kind_of(attempt)
            yield f"{failure} {kind}", _chance_left(before, failure)[kind], attempt.verdict.settled


def kind_of(attempt: Attempt) -> Kind:
    """The kind of move that made an attempt."""
    move = attempt.move
    if attempt.parent is not None:
        return "reflect" if move and move.reflect else "repair"
    return "restart" if move and move.reflect else "told" if move and move.tell else "draft"


def _failure(tree: Tree) -> Failure:
    attempt = base(tree)
    verdict = attempt.verdict
    advised = verdict.feedback and verdict.basis in ADVISERS and not tree.own_reflector
    critique: Failure = "small_critique" if advised and is_small(tree.model) else "critique"
    if attempt.steps:  # The mistake of an agent or an episode is somewhere in its steps.
        return critique
    if verdict.status in _NO_ANSWER:
        return "no_answer"
    if not verdict.feedback:
        return "critique" if tree.own_reflector else "silent"
    if verdict.basis not in ("checks", "generated_tests", "nothing"):
        return critique
    if verdict.stated and is_small(tree.model):
        return "small"
    if verdict.status in _ERRORS:
        return "error"
    return "stated" if verdict.stated else "unstated"


def is_small(model: str) -> bool:
    """Read the size from a name such as "SmolLM3-3B". A name with no size counts as large."""
    sizes = [
        int(experts or 1) * float(number) / (1000 if unit in "mM" else 1)
        for experts, number, unit in _SIZE.findall(model)
        if unit in "bB" or float(number) >= _FEWEST_MILLIONS
    ]
    return bool(sizes) and max(sizes) <= _SMALL_BILLIONS


def _options(tree: Tree, failure: Failure) -> Iterator[_Option]:
    left, costs = _chance_left(tree, failure), _costs(tree, failure)
    stuck = tree.latest.parent is not None and tree.in_rut(tree.latest)
    for kind, prior in _CHANCES[failure].items():
        if not (stuck and kind in _REPAIRS):
            tries, passes = tree.experience.get(f"{failure} {kind}", (0, 0))
            chance = (prior * _PRIOR_TRIES + passes) / (_PRIOR_TRIES + tries)
            yield _Option(kind, min(1, chance * left[kind]), costs[kind])


def _chance_left(tree: Tree, failure: Failure) -> dict[Kind, float]:
    """Return the share of each move's chance that remains after this run's failures.

    When a similar move has failed, that counts as half a failure of this one.
    """
    if failure in _CRITIQUES:  # Each critique may bring something new.
        return dict.fromkeys(MOVES, 1.0)
    failed = [kind_of(attempt) for attempt in _retries_without_gain(tree)]

    def failures(kind: Kind) -> float:
        alike = [other for other in failed if (other in _REPAIRS) == (kind in _REPAIRS)]
        return (len(alike) + alike.count(kind)) / 2

    return {kind: 1 / (1 + _DECAY * failures(kind)) for kind in MOVES}


def _retries_without_gain(tree: Tree) -> Iterator[Attempt]:
    """Yield the retries that neither raised the score nor fixed a failure of an unseen check."""
    best = 0.0
    for attempt in tree:
        parent = tree.parent(attempt)
        moved_on = (
            parent is not None
            and not attempt.verdict.stated
            and attempt.score == parent.score
            and _fault(attempt) != _fault(parent)
        )
        if attempt.round and attempt.move and attempt.score <= best and not moved_on:
            yield attempt
        best = max(best, attempt.score)


def _fault(attempt: Attempt) -> Sequence[str]:
    failed = [check.name for check in attempt.verdict.checks if not check.passed]
    return failed or attempt.verdict.feedback


def _costs(tree: Tree, failure: Failure) -> dict[Kind, float]:
    """Average each move's prior cost with what it has cost in this run."""
    first = tree.attempts[0].move
    if first is None or not first.tokens:  # No model is used, so only the chances count.
        return dict.fromkeys(MOVES, 0.0)
    priors = _COSTS.copy()
    if tree.own_reflector:  # The user's reflector is assumed to be cheap until it is measured.
        priors |= {"restart": _COSTS["told"], "reflect": _COSTS["repair"]}
    if failure in _CRITIQUES:  # A cheaper move would drop the reflections so far.
        return priors
    seen: defaultdict[Kind, list[float]] = defaultdict(list)
    for attempt in tree:
        if attempt.move and attempt.round:
            seen[kind_of(attempt)].append(attempt.move.tokens / first.tokens)
    return {kind: fmean([prior, *seen[kind]]) for kind, prior in priors.items()}


def _move(kind: Kind, tree: Tree) -> Move:
    match kind:
        case "draft":
            drafts = sum(kind_of(attempt) == "draft" for attempt in tree)
            return Move(temperature=rising_temperature(drafts))
        case "told":
            return Move(tell=base(tree), temperature=VARIED)
        case "restart":
            return Move(reflect=tree.latest, temperature=VARIED)
        case "repair":
            return Move(parent=base(tree))
    return Move(parent=base(tree), reflect=tree.latest)
