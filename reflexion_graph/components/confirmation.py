"""Confirming a model's pass, so that retries cannot buy one from the model's noise.

A judge that passes 15% of bad drafts passes one of four bad drafts half of the time. So only a
run's first draft passes on one look. Any other has to pass each of several.
"""

from contextvars import ContextVar
from typing import NamedTuple

from reflexion_graph.components.base import Evaluator
from reflexion_graph.dual import setting
from reflexion_graph.models.meter import recorded, tokens_left
from reflexion_graph.prompts import render
from reflexion_graph.types import Draft, Task, Verdict

_MODEL_BASES = ("judge", "sources")


class Looks(NamedTuple):
    """What is asked of a model that judges one draft."""

    needed: int = 1
    """How many looks must all pass the draft."""
    number: int = 0
    """The number of the first one. No two looks at equal drafts have the same number."""
    earlier: tuple[Evaluator, Verdict] | None = None
    """An evaluator, and its verdict on an equal draft."""


_ONE_LOOK = Looks()
_looks: ContextVar[Looks] = ContextVar("reflexion_looks", default=_ONE_LOOK)


def current_looks() -> Looks:
    """What is asked of the evaluator that is running, at any depth inside it."""
    return _looks.get()


async def confirmed(evaluator: Evaluator, task: Task, draft: Draft, looks: Looks) -> Verdict:
    """The evaluator's verdict. A model's pass that a further look does not uphold is doubtful."""
    with setting(_looks, looks), recorded() as calls:
        verdict = await evaluator.evaluate(task, draft.replace(look=looks.number))
    # A chain has dealt with each of its stages, and a person is never asked twice.
    if verdict.stages or evaluator.pauses or verdict.basis == "person":
        return verdict
    if not verdict.looks and (calls or verdict.basis in _MODEL_BASES):
        verdict = verdict.replace(looks=1)
    # A model's word that there is nothing to check also ends a run, so that is confirmed too.
    while verdict.settled and 0 < verdict.looks < looks.needed:
        if (left := tokens_left()) is not None and left <= 0:
            return _doubtful(verdict, Verdict(passed=None, feedback=render("judge_ungraded")))
        number = looks.number + verdict.looks
        with setting(_looks, Looks(number=number)):
            again = await evaluator.evaluate(task, draft.replace(look=number))
        verdict = verdict.replace(looks=verdict.looks + 1)
        if not (again.passed if verdict.passed else again.settled):
            return _doubtful(verdict, again)
    return verdict


def _doubtful(passing: Verdict, dissent: Verdict) -> Verdict:
    """It keeps the dissent's reasons, since the next attempt has to answer those."""
    return passing.replace(
        passed=None,
        score=((passing.score or 0.0) + (dissent.score or 0.0)) / 2,
        status="doubtful",
        feedback=dissent.feedback or render("judge_doubtful"),
        checks=dissent.checks or passing.checks,
        data=dissent.data or passing.data,
    )
