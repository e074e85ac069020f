"""A run as one reply in the ReflexiCoder format: draft, reflection and revision."""

from reflexion_graph.prompts import render
from reflexion_graph.reflexicoder.trajectory import BUG, CORRECT, MAX_ANSWERS, parse_trajectory
from reflexion_graph.types import Attempt


def trajectory_of(best: Attempt, attempts: list[Attempt]) -> str | None:
    """The attempts that led to a passing program, and then a reflection that finds no bug.

    Returns `None` if a stray tag or fence in an attempt would make the text parse differently.
    """
    line = [*_failures_before(best, attempts), best]
    blocks = [f"<think>{_padded(line[0].reasoning or '')}</think>"]
    for attempt in line:
        blocks += [_answer(attempt), _reflection(attempt, passed=attempt is best)]
    text = "\n".join([*blocks, _answer(best)])
    read = parse_trajectory(text)
    return text if read.well_formed and len(read.answers) == len(line) + 1 else None


def _failures_before(best: Attempt, attempts: list[Attempt]) -> list[Attempt]:
    """The last of the failed drafts that `best` descends from, oldest first."""
    unvisited = {attempt.id: attempt for attempt in attempts}
    failures: list[Attempt] = []
    attempt = best
    while parent := unvisited.pop(attempt.parent or "", None):
        attempt = parent
        if attempt.verdict.passed is False and attempt.text.strip() and not attempt.cut_off:
            failures.append(attempt)
    return failures[: MAX_ANSWERS - 2][::-1]


def _answer(attempt: Attempt) -> str:
    return f"<answer>\n```python\n{attempt.text.strip()}\n```\n</answer>"


def _reflection(attempt: Attempt, *, passed: bool) -> str:
    """The checks decide the status. The model's reflection is kept only if it agrees."""
    own = (attempt.reflection or "").strip()
    if passed:
        text = own if own.startswith(CORRECT) else f"{CORRECT}\n{render('reflexicoder_correct')}"
    else:
        reason = "" if own.startswith(CORRECT) else own.removeprefix(BUG).strip()
        text = f"{BUG}\n{reason or attempt.verdict.feedback}"
    return f"<reflection>{_padded(text)}</reflection>"


def _padded(text: str) -> str:
    return f"\n{text.strip()}\n" if text.strip() else ""
