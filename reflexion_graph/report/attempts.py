"""The parts of a run that its page shows. They keep the layout in which a run is stored."""

import difflib
from collections.abc import Mapping
from typing import Any

from reflexion_graph._util.text import shorten
from reflexion_graph.bench.records import AttemptGrade, has_unseen_drafts
from reflexion_graph.bench.wording import amount, dollars
from reflexion_graph.types import Attempt, Result

_LONGEST = 50_000
"""The most characters shown of one text. The run's own file keeps all of it."""
_DIFF_LINES = 2_000
"""Longer texts get no diff, because difflib can take minutes on them."""
_SHOWN: dict[str, Any] = {
    **dict.fromkeys(["id", "parent", "actor", "repeats", "snapshot", "gave_up"], True),
    **dict.fromkeys(["steps", "earlier_steps", "reasoning", "reflection"], True),
    "move": {"reflect", "tell", "mend", "why"},
    "verdict": {"passed", "score", "basis", "status", "name", "feedback", "faults"},
}
"""Other fields, such as an agent's system prompt, stay out of a page that may be passed on."""


def cut(value: Any) -> Any:
    """Shorten a text, or each text in some JSON data."""
    if isinstance(value, dict):
        return {key: cut(item) for key, item in value.items()}
    if isinstance(value, list):
        return [cut(item) for item in value]
    return shorten(value, _LONGEST) if isinstance(value, str) else value


def run_data(result: Result, marks: Mapping[str, AttemptGrade]) -> dict[str, Any]:
    """`marks` are a benchmark's grades by the hidden checks."""
    by_id = {attempt.id: attempt for attempt in result.attempts}
    usage, unseen = result.usage, has_unseen_drafts(result)
    return {
        **result.model_dump(mode="json", include={"stop_reason", "best_id", "snapshot"}),
        "tokens": amount(None if unseen else usage.total_tokens),
        "cost": dollars(None if unseen else usage.cost),
        "seconds": round(usage.seconds, 1),
        "start": cut(result.snapshot and result.guidance),
        "lessons": [cut(lesson.text) for lesson in result.lessons],
        "attempts": [_attempt(a, by_id.get(a.parent or ""), marks) for a in result.attempts],
    }


def _attempt(attempt: Attempt, parent: Attempt | None, marks: Mapping[str, AttemptGrade]) -> Any:
    """Empty parts are left out, which keeps a large benchmark's page small."""
    stages = attempt.verdict.stages or [attempt.verdict]
    parts = {
        "output": (attempt.snapshot and attempt.reply) or attempt.text,
        "diff": _changes(attempt, parent),
        "mark": marks[attempt.id].dump() if attempt.id in marks else None,
        "checks": [check.compact() for check in attempt.verdict.checks if not check.passed],
        "review": [stage.data["review"] for stage in stages if "review" in stage.data],
        "claims": [stage.data.get("claims") for stage in stages if stage.basis == "sources"],
    }
    stored = attempt.model_dump(mode="json", include=_SHOWN, exclude_defaults=True)
    return cut(stored | {name: value for name, value in parts.items() if value})


def _changes(attempt: Attempt, parent: Attempt | None) -> str:
    """How the attempt changed the files, or else how its text differs from its parent's."""
    if attempt.snapshot is not None:
        return attempt.diff or "No file changed."
    if parent is None:
        return ""
    old, new = (cut(each.text).split("\n") for each in (parent, attempt))
    if max(len(old), len(new)) > _DIFF_LINES:
        return ""
    return "\n".join(list(difflib.unified_diff(old, new, lineterm=""))[2:]) or "Nothing changed."
