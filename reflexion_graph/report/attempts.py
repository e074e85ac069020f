"""A run's attempts, as the data that the page's script shows."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from reflexion_graph._util.text import shorten
from reflexion_graph.bench.records import AttemptGrade, has_unseen_drafts
from reflexion_graph.bench.wording import amount, dollars
from reflexion_graph.types import REVIEW, Attempt, CheckResult, Result, Verdict

_LONGEST = 50_000
"""The most characters shown of one text. The run's own file keeps all of it."""
_DIFF_LINES = 2_000
"""Longer texts get no diff, because difflib can take minutes on them."""

_BASES = {
    "judge": "a model's judgement",
    "sources": "quotes from the sources",
    "generated_tests": "tests that a model wrote",
    "person": "a person's decision",
    "environment": "the environment's reward",
    "custom": "your own evaluator",
}
_STOPS = {
    "passed": "an attempt passed",
    "unchecked": "the loop had no check of its own",
    "finished": "the strategy had no more moves",
    "stalled": "the attempts stopped improving",
    "review": "a person must review how the command passes",
    "gave_up": "the actor gave up",
    **{limit: f"the budget's {limit} ran out" for limit in ("attempts", "tokens", "seconds")},
    "cost": "the budget's money ran out",
}


def cut(text: str) -> str:
    return shorten(text, _LONGEST)


def run_data(result: Result, marks: Mapping[str, AttemptGrade] | None = None) -> dict[str, Any]:
    """`marks` are a benchmark's grades by the hidden checks."""
    marks = marks or {}
    by_id = {attempt.id: attempt for attempt in result.attempts}
    usage, best = result.usage, result.best
    unseen = has_unseen_drafts(result)
    return {
        "outcome": _outcome(best, marks.get(best.id)) if best else "no attempt",
        "facts": [
            ("Stopped because", _STOPS.get(result.stop_reason, result.stop_reason)),
            ("Attempts", str(len(result.attempts))),
            ("Tokens", amount(None if unseen else usage.total_tokens)),
            ("Cost", dollars(None if unseen else usage.cost)),
            ("Time", f"{usage.seconds:,.1f} s"),
        ],
        "best": result.best_id,
        "start": cut(result.guidance or "") if result.snapshot else "",
        "lessons": [cut(lesson.text) for lesson in result.lessons],
        "attempts": [_attempt(each, by_id, marks.get(each.id)) for each in result.attempts],
    }


def _attempt(
    attempt: Attempt, by_id: Mapping[str, Attempt], mark: AttemptGrade | None
) -> dict[str, Any]:
    """Empty parts are left out, which keeps a large benchmark's page small."""
    verdict, move = attempt.verdict, attempt.move
    parent = by_id.get(attempt.parent or "")
    # With no move on record, as in a chain, a revision follows its parent's reflection.
    reflected = by_id.get(move.reflect or "") if move else parent
    told = parent or reflected or (by_id.get(move.tell or "") if move else None)
    fresh = "first draft" if attempt.id == "1" else "new draft"
    revision = "mend" if move and move.mend else "repair"
    claims = list(_claims(verdict))
    named = {claim["claim"] for claim in claims}
    parts = {
        "id": attempt.id,
        "parent": parent and parent.id,
        "move": f"{revision} of attempt {parent.id}" if parent else fresh,
        "why": move and cut(move.why),
        "told": told and told.id,
        "reflected": reflected and reflected.reflection and reflected.id,
        "outcome": _outcome(attempt, mark),
        "score": None if verdict.score is None else f"{verdict.score:.0%}",
        "basis": _BASES.get(verdict.basis, verdict.basis),
        "status": verdict.status not in ("passed", "failed") and verdict.status,
        "hidden": mark and mark.status.replace("_", " "),
        "repeats": attempt.repeats,
        "actor": attempt.actor,
        "output": cut((attempt.snapshot and attempt.reply) or attempt.text),
        "files": attempt.snapshot is not None,
        "diff": _changes(attempt, parent),
        "checks": [_check(c) for c in verdict.checks if not c.passed and cut(c.name) not in named],
        "claims": claims,
        "faults": [cut(str(fault)) for fault in verdict.faults],
        "stage": verdict.name,
        "gave_up": cut(attempt.gave_up or ""),
        "feedback": cut(verdict.feedback),
        "reflection": cut(attempt.reflection or ""),
        "steps": [[cut(s.thought), cut(s.action), cut(s.observation)] for s in attempt.steps],
        "earlier": attempt.earlier_steps,
        "reasoning": cut(attempt.reasoning or ""),
    }
    return {name: value for name, value in parts.items() if value}


def _outcome(attempt: Attempt, mark: AttemptGrade | None) -> str:
    """The visible verdict, unless the hidden checks say otherwise."""
    if attempt.gave_up is not None or attempt.verdict.status == REVIEW:
        return "needs review" if attempt.gave_up is None else "gave up"
    visible, hidden = attempt.verdict.passed, mark and mark.passed
    if visible and hidden is False:
        return "false pass"
    if visible is False and hidden:
        return "false fail"
    passed = hidden if visible is None else visible
    return "unchecked" if passed is None else "passed" if passed else "failed"


def _check(check: CheckResult) -> list[tuple[str, str]]:
    name = "Model-written check" if check.generated else "Check"
    facts = {name: check.name, "Expected": check.expected, "Got": check.actual}
    return [(key, cut(text)) for key, text in (facts | {"Detail": check.detail}).items() if text]


def _claims(verdict: Verdict) -> Iterator[dict[str, Any]]:
    """Yield the claims that `Grounded` checked, on its own or as a stage of a chain."""
    for stage in verdict.stages or [verdict]:
        found: Any = stage.data.get("claims") if stage.basis == "sources" else None
        for claim in found if isinstance(found, list) else []:
            if isinstance(claim, dict) and claim.get("status") != "no_claim":
                texts = {key: cut(str(claim.get(key, ""))) for key in ("claim", "status", "reason")}
                yield texts | {
                    key: [cut(str(text)) for text in claim.get(key) or []]
                    for key in ("quotes", "sources")
                }


def _changes(attempt: Attempt, parent: Attempt | None) -> list[str]:
    """How the attempt changed the files, or else how its text differs from its parent's."""
    if attempt.snapshot is not None:
        return cut(attempt.diff or "No file changed.").rstrip("\n").split("\n")
    if parent is None:
        return []
    old, new = (cut(each.text).split("\n") for each in (parent, attempt))
    if max(len(old), len(new)) > _DIFF_LINES:
        return []
    return list(difflib.unified_diff(old, new, lineterm=""))[2:] or ["Nothing changed."]
