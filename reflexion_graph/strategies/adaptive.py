"""`auto`: after a failure, the move that fixed most such failures for its tokens in recorded runs.

If that brings no gain, it goes on to the next best. Located faults are mended first.
`benchmarks/retry_figures.py` makes `measured.json` from the recordings.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from typing import Literal

from reflexion_graph.strategies.fixed import rising_temperature
from reflexion_graph.strategies.tree import VARIED, Move, Tree, base, needs_second_opinion
from reflexion_graph.types import Attempt

Kind = Literal["draft", "told", "restart", "repair", "reflect", "mend"]
Figures = Mapping[str, Mapping[str, Sequence[float]]]
"""By failure and move: the failures fixed, those tried, and the tokens as a multiple of a draft."""

MEASURED: Figures = json.loads(files(__package__).joinpath("measured.json").read_bytes())
_MOVES: dict[Kind, str] = {
    "draft": "a new draft",
    "told": "a new draft that is told the failure",
    "restart": "a reflection and a new draft",
    "repair": "a repair",
    "reflect": "a reflection and a repair",
    "mend": "a mend of the faulty parts",
}
# The names are keys of the stored counts. Moves that have no figures are tried in this order.
_FAILURES: dict[str, tuple[str, Sequence[Kind]]] = {
    "stated": ("It failed checks that it had been shown", ("draft", "repair")),
    "unstated": ("The check says what is wrong", ("repair", "told")),
    "small": ("A small model failed checks that it had been shown", ("told", "draft")),
    "small_critique": ("The check tells a small model what is wrong", ("told", "draft", "repair")),
    "changes": ("A fresh start would do its work over", ("repair", "told")),
    "no_answer": ("It gave no whole answer", ("told", "draft")),
    "silent": ("It failed, and no reason was given", ("draft", "reflect")),
    "critique": ("The cause has to be found", ("reflect", "restart")),
}
_SMALL_BILLIONS = 4
_FEWEST_MILLIONS = 50
"""No model that follows instructions has fewer parameters, so "-1m" is the size of a context."""
_SIZE = re.compile(r"(?<![a-z\d.])(?:(\d+)x)?(\d+(?:\.\d+)?)([bm])(?![a-z\d])", re.IGNORECASE)
_PRIOR_TRIES = 8
"""How many tries of the user's earlier runs a recorded rate counts for."""
_UNMEASURED = (1, 2, 0)
"""Moves without figures start level, so that only the user's earlier runs can reorder them."""

ADVISERS = ("judge", "sources", "person", "custom")
"""Feedback on these bases says what to change."""
_ERRORS = ("error", "syntax_error", "timeout", "recursion", "memory_limit", "exit", "crash")
_NO_ANSWER = ("cut_off", "no_code", "no_query")


def auto(tree: Tree, figures: Figures = MEASURED) -> list[Move]:
    """Choose between a new draft, a repair and a mend, with or without feedback or a reflection."""
    if not tree:
        return [Move()]
    if needs_second_opinion(tree):
        why = "Only model-written tests doubt it, and an independent draft can settle that."
        return [Move(temperature=VARIED, why=why)]
    failure, wasted = _failure(tree), Counter(map(kind_of, _retries_without_gain(tree)))
    situation, kinds = _FAILURES[failure]
    known = {**figures.get(failure, {}), **figures.get("parts", {})}
    comparable = known if known.keys() >= set(kinds) else {}

    def worth(kind: Kind) -> float:
        """Each move also uses up one of the run's attempts, which is priced as one draft."""
        fixed, tried, cost = comparable.get(kind, _UNMEASURED)
        tries, passes = tree.experience.get(f"{failure} {kind}", (0, 0))
        return (_PRIOR_TRIES * fixed / tried + passes) / (_PRIOR_TRIES + tries) / (1 + cost)

    mend: list[Kind] = ["mend"] if base(tree).id in tree.mendable else []
    kinds = mend + sorted(kinds, key=worth, reverse=True)
    kind = min(kinds, key=lambda kind: wasted[kind])
    why = f"{situation}. Next is {_MOVES[kind]}"
    if kind in known:
        why += f", which fixed {known[kind][0]} of {known[kind][1]} failures in recorded runs"
    if failed := [_MOVES[other] for other in kinds if wasted[other] > wasted[kind]]:
        why += f". There was no gain from {', or from '.join(failed)}"
    return [replace(_move(kind, tree), why=f"{why}.")]


def retries(tree: Tree) -> Iterator[tuple[str, bool]]:
    """Yield each retry's key in `Tree.experience`, and whether it passed."""
    for attempt in tree:
        before = replace(tree, attempts=[a for a in tree if a.round < attempt.round])
        if before and attempt.move and not needs_second_opinion(before):
            yield f"{_failure(before)} {kind_of(attempt)}", attempt.verdict.settled


def kind_of(attempt: Attempt) -> Kind:
    """The kind of move that made an attempt."""
    move = attempt.move
    if attempt.parent is not None:
        return "mend" if move and move.mend else "reflect" if move and move.reflect else "repair"
    return "restart" if move and move.reflect else "told" if move and move.tell else "draft"


def _failure(tree: Tree) -> str:
    attempt = base(tree)
    verdict = attempt.verdict
    if (verdict.status in _NO_ANSWER or attempt.refusal) and not attempt.steps:
        return "no_answer"
    # The user asked for reflections, or they cost nothing because there is no model to write them.
    if tree.own_reflector or not tree.model:
        return "critique"
    # Unless the feedback says what to change, the mistake has to be found among the steps.
    if attempt.steps and not (verdict.feedback and verdict.basis in ADVISERS):
        return "critique"
    if not verdict.feedback:
        return "silent"
    if attempt.snapshot is not None or attempt.steps:
        return "changes"
    if is_small(tree.model):
        return "small" if verdict.stated else "small_critique"
    return "stated" if verdict.stated and verdict.status not in _ERRORS else "unstated"


def is_small(model: str) -> bool:
    """Read the size from a name such as "SmolLM3-3B". A name with no size counts as large."""
    sizes = [
        int(experts or 1) * float(number) / (1000 if unit in "mM" else 1)
        for experts, number, unit in _SIZE.findall(model)
        if unit in "bB" or float(number) >= _FEWEST_MILLIONS
    ]
    return bool(sizes) and max(sizes) <= _SMALL_BILLIONS


def _retries_without_gain(tree: Tree) -> Iterator[Attempt]:
    """Yield the retries that neither raised the score nor got past a failure of an unseen check."""
    best = 0.0
    for attempt in tree:
        parent = tree.parent(attempt)
        moved_on = (
            parent is not None
            and not (attempt.verdict.stated or attempt.invalid or attempt.repeats)
            and attempt.score == parent.score
            and _fault(attempt) != _fault(parent)
        )
        if attempt.round and attempt.move and attempt.score <= best and not moved_on:
            yield attempt
        best = max(best, attempt.score)


def _fault(attempt: Attempt) -> Sequence[str]:
    """What has failed. A tool's message shows that, but an adviser's new words may not."""
    verdict = attempt.verdict
    failed = [check.name for check in verdict.checks if not check.passed]
    return failed or ("" if verdict.basis in ADVISERS else verdict.feedback)


def _move(kind: Kind, tree: Tree) -> Move:
    match kind:
        case "draft":
            drafts = sum(kind_of(attempt) == "draft" for attempt in tree)
            return Move(temperature=rising_temperature(drafts))
        case "told":
            return Move(tell=base(tree), temperature=VARIED)
        case "restart":
            return Move(reflect=tree.latest, temperature=VARIED)
        case "reflect":
            return Move(parent=base(tree), reflect=tree.latest)
    return Move(parent=base(tree), mend=kind == "mend")
