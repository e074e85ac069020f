"""What happens next: the strategy's moves within the budget, their jobs, or the reason to stop."""

import itertools
import reprlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Required

from typing_extensions import TypedDict

from reflexion_graph._util.text import paragraphs
from reflexion_graph.components.base import Evaluator
from reflexion_graph.components.calling import name_of
from reflexion_graph.engine.budget import BudgetTracker, StepLimits, typed_error
from reflexion_graph.engine.state import (
    PlannedMove,
    ReflexionState,
    Run,
    StoredAttempt,
    is_pending,
    load_attempts,
    stored_conversation,
    turn_of,
)
from reflexion_graph.errors import ComponentError, InputError, unknown_name
from reflexion_graph.prompts import render, using_prompts
from reflexion_graph.reflection.reflector import feedback_of
from reflexion_graph.strategies import STRATEGIES, Move, Strategy, Tree
from reflexion_graph.types import REVIEW, Attempt, Draft, Json, StopReason, Task, Verdict

_STALL = 3
"""This many repeated drafts in a row end a run. The first repeat leads to a fresh start."""
_LOOKS_AFTER_REJECTION = 3
"""How often a judge must pass a draft that equals a rejected one. Other retries need two."""
_ROUND_STEPS = 6
"""How many graph steps it takes to make one more round and then end the run."""
DRAFT_FIELDS = set(Draft.model_fields)


class ActJob(TypedDict, total=False, closed=True):
    """All that one `act` step needs. Parallel steps get theirs in a checkpointed `Send`."""

    move: Required[PlannedMove]
    brief: Required[Json]
    """A `Brief`."""
    terms: Required[StepLimits]
    snapshot: str
    """The outside state to start from."""


class EvaluateJob(TypedDict, total=False, closed=True):
    """All that one `evaluate` step needs."""

    id: Required[str]
    task: Json
    draft: Json
    terms: StepLimits
    earlier: StoredAttempt
    """The id and the verdict of an equal draft that has been judged."""
    looks: int
    """How many of a model's looks must all pass the draft."""
    first_look: int
    """The number of the first look. Looks at equal drafts get different numbers."""
    restore: bool
    """Restore the draft's snapshot first. A run that stopped has left the best state instead."""


def as_strategy(strategy: str | Strategy) -> Strategy:
    """Look a strategy up by its name, or check that it is a function."""
    if isinstance(strategy, str):
        if strategy not in STRATEGIES:
            raise unknown_name("strategy", strategy, STRATEGIES)
        return STRATEGIES[strategy]
    if isinstance(strategy, type) or not callable(strategy):
        raise InputError(f"A strategy is a name or a function of the tree, not {strategy!r}.")
    return strategy


def reviewed(evaluator: Evaluator, state: ReflexionState) -> tuple[list[Attempt], ReflexionState]:
    """Let the evaluator review the judged attempts. Return them, and the update that it makes."""
    pairs = zip(state["attempts"], load_attempts(state), strict=True)
    judged = [attempt for stored, attempt in pairs if not is_pending(stored)]
    if not judged or type(evaluator).review is Evaluator.review:
        return judged, ReflexionState()
    with using_prompts(Run.of(state).prompts):
        verdicts = evaluator.review(Task.load(state["task"]), judged)
    changed = {a.id: verdicts[a.id] for a in judged if verdicts.get(a.id, a.verdict) != a.verdict}
    changes = [StoredAttempt(id=id_, verdict=new.compact()) for id_, new in changed.items()]
    judged = [a.replace(verdict=changed.get(a.id, a.verdict)) for a in judged]
    return judged, ReflexionState(attempts=changes) if changes else ReflexionState()


def decide(
    state: ReflexionState, tree: Tree, strategy: Strategy, tracker: BudgetTracker, width: int | None
) -> list[PlannedMove] | StopReason:
    """Return at most `width` moves, or the reason to stop.

    An empty list means that some drafts are still waiting for their verdicts.
    """
    settled = _settled(tree)
    exhaustive = getattr(strategy, "exhaustive", False)
    over = settled if not exhaustive else None
    if tree and state.get("steps_left", _ROUND_STEPS) < _ROUND_STEPS:
        return settled or "recursion_limit"
    if len(tree) < len(state["attempts"]):
        # Copying a duplicate's verdict is free, so do it even when the run is over.
        free = tracker.run.deterministic and all(map(may_share, evaluate_jobs(state)))
        stop = None if free else over or tracker.exhausted()
        return (settled or stop) if stop else []
    if over:
        return over
    if any(attempt.gave_up is not None for attempt in tree):
        return settled or "gave_up"
    # One more attempt may do without what needs review. Further ones would only learn to hide it.
    if not exhaustive and any(a.verdict.status == REVIEW for a in tree.attempts[:-1]):
        return "review"
    if any(attempt.verdict.status == "unseen" for attempt in tree):
        return settled or "stalled"  # The judge cannot see the pictures of a retry either.
    if not exhaustive and _stalled(tree, tracker.run.budget.patience):
        return "stalled"
    moves = _ask(strategy, tree)
    decision = moves if isinstance(moves, str) else _affordable(moves[:width], tracker)
    return (settled or decision) if isinstance(decision, str) else _numbered(decision, tree)


def after_plan(state: ReflexionState) -> Literal["reflect", "act", "evaluate", "done"]:
    if state.get("result") is not None:
        return "done"
    if not (moves := state["agenda"]["moves"]):
        return "evaluate"
    return "reflect" if any(move["reflect"] for move in moves) else "act"


def after_reflect(state: ReflexionState) -> Literal["act", "plan"]:
    """Back to `plan` if reflecting failed or spent the budget."""
    moves = state["agenda"]["moves"]
    stopped = state.get("fault") or BudgetTracker(state).limit_hit_by(len(moves), 0)
    return "plan" if stopped else "act"


def act_jobs(state: ReflexionState) -> list[ActJob]:
    """A job for each move of the round."""
    tracker = BudgetTracker(state)
    moves, run = state["agenda"]["moves"], tracker.run
    attempts: dict[str | None, StoredAttempt] = {a["id"]: a for a in state["attempts"]}
    recent = [attempts[id_]["reflection"] for id_ in state["window"]["ids"]]
    reflections = list(dict.fromkeys(filter(None, [state["window"]["summary"], *recent])))
    task = {key: value for key, value in _task(state).items() if key != "generated_checks"}
    # The steps of an actor that edits files are undone with its files. An agent's calls are not.
    lasting = (a for a in attempts.values() if "conversation" in a or "snapshot" not in a)
    calls = [step for attempt in lasting for step in attempt.get("steps", [])]
    jobs = []
    for move in moves:
        parent = attempts.get(move["parent"])
        failure = parent or attempts.get(move["reflect"] or move.get("tell"))
        with using_prompts(run.prompts):
            feedback = _feedback(failure) if failure else ""
            if failure and move.get("tell") and not parent:
                feedback = paragraphs(*_earlier_feedback(failure, attempts), feedback)
        brief: Json = {
            "task": task,
            "guidance": run.guidance,
            "previous": parent,
            "feedback": feedback,
            "reflections": reflections if move["reflect"] else [],
            "lessons": [lesson["text"] for lesson in state["lessons"]],
            "explain": move["explain"],
            "mend": move.get("mend", False),
            "seed": (run.seed * 10_007 + int(move["id"])) % 2**31,
            "temperature": move["temperature"],
            "max_drafts": tracker.attempts_left // len(moves),
            "calls": calls,
        }
        job = ActJob(move=move, brief=brief, terms=tracker.limits(len(moves)))
        if run.snapshot is not None:
            job["snapshot"] = (parent.get("snapshot") if parent else None) or run.snapshot
            left = [attempt.get("snapshot") for attempt in state["attempts"][-1:]]
            brief["restored"] = left not in ([], [job["snapshot"]])
        jobs.append(job)
    return jobs


def evaluate_jobs(state: ReflexionState) -> list[EvaluateJob]:
    """A job for each draft that has no verdict, and is not waiting to share another's."""
    tracker = BudgetTracker(state)
    pending = [attempt for attempt in state["attempts"] if is_pending(attempt)]
    limits = tracker.limits(max(1, len(pending), len(state["agenda"]["moves"])))
    jobs = []
    for attempt in pending:
        draft = {key: value for key, value in attempt.items() if key in DRAFT_FIELDS}
        job = EvaluateJob(id=attempt["id"], task=_task(state), draft=draft, terms=limits)
        if tracker.run.snapshot is not None:
            job["restore"] = True
        equals = [other for other in state["attempts"] if _same_draft(other, attempt)]
        # The first draft is known by its id, since a parallel step's edge sees only its own drafts.
        if (attempt["id"], attempt["round"]) != ("1", 0):
            job |= {"looks": 2, "first_look": equals.index(attempt) * _LOOKS_AFTER_REJECTION}
        if not is_pending(first := equals[0]):
            job["earlier"] = StoredAttempt(id=first["id"], verdict=first["verdict"])
            if not may_share(job):
                job["looks"] = _LOOKS_AFTER_REJECTION
        elif first is not attempt and tracker.run.deterministic:
            continue
        jobs.append(job)
    return jobs


def may_share(job: EvaluateJob) -> bool:
    """Whether the draft equals one whose verdict a deterministic evaluator may reuse."""
    return "earlier" in job and Verdict.model_validate(job["earlier"]["verdict"]).final


def _same_draft(one: StoredAttempt, other: StoredAttempt) -> bool:
    def identity(a: StoredAttempt) -> str:
        # `repr` tells 1 from True and from 1.0, as `==` does not.
        flaws = a.get("cut_off"), a.get("invalid"), a.get("refusal"), a.get("gave_up")
        return repr((a["output"], a.get("steps"), a.get("metadata"), a.get("snapshot"), flaws))

    return one is other or (one["output"] == other["output"] and identity(one) == identity(other))


def _task(state: ReflexionState) -> Json:
    """`prepare` stores the task as JSON, but a step of the user's own may have replaced it."""
    if isinstance(state["task"], dict):
        return state["task"]
    task = Task.load(state["task"])
    return task.compact() | stored_conversation(task)


def _feedback(attempt: StoredAttempt) -> str:
    feedback = feedback_of(Verdict.model_validate(attempt["verdict"]))
    if earlier := attempt.get("repeats"):
        return paragraphs(feedback, render("repeated", attempt=attempt["id"], earlier=earlier))
    return feedback


def _earlier_feedback(
    attempt: StoredAttempt, attempts: dict[str | None, StoredAttempt]
) -> list[str]:
    """What else was wrong with the two attempts that led to this one. A new draft forgets that."""
    told = []
    for _ in range(3):
        told.append(feedback_of(Verdict.model_validate(attempt["verdict"])))
        source = attempt.get("parent") or attempt.get("move", {}).get("tell")
        attempt = attempts.get(source, attempt)
    return [*dict.fromkeys(told)][:0:-1]


def _settled(tree: Tree) -> StopReason | None:
    if not tree or not tree.best.verdict.settled:
        return None
    return "passed" if tree.best.verdict.passed else "unchecked"


def _stalled(tree: Tree, patience: int | None) -> bool:
    recent = tree.attempts[-_STALL:]
    looping = len(recent) == _STALL and all(attempt.repeats for attempt in recent)
    # Repeats within one round have not yet had the fresh start that might end them.
    looping = looping and recent[0].round != recent[-1].round
    return looping or (patience is not None and tree.since_gain() >= patience)


def _ask(strategy: Strategy, tree: Tree) -> list[Move] | StopReason:
    try:
        answer: Any = strategy(tree)
    except Exception as error:
        raise typed_error("strategy", name_of(strategy), error) from error
    if answer == "stalled":
        return "stalled"
    moves = [answer] if isinstance(answer, Move) else answer or []
    if not isinstance(moves, Sequence) or not all(_is_move(move, tree) for move in moves):
        raise ComponentError(
            f"The strategy {name_of(strategy)!r} returned {reprlib.repr(answer)}. It must return "
            "a list of Moves, whose `parent`, `reflect` and `tell` are attempts of the tree."
        )
    return list(moves) or "finished"


def _is_move(move: object, tree: Tree) -> bool:
    if not isinstance(move, Move):
        return False
    given = (move.parent, move.reflect, move.tell)
    named = [a for a in given if a is not None and not isinstance(a, bool)]
    return all(isinstance(a, Attempt) and any(a.id == b.id for b in tree) for a in named)


def _subject(move: Move) -> Attempt | None:
    """The attempt that a move reflects on."""
    return move.parent if move.reflect is True else move.reflect or None


def _affordable(moves: list[Move], tracker: BudgetTracker) -> list[Move] | StopReason:
    for count in range(min(len(moves), tracker.attempts_left), 0, -1):
        subjects = {a.id for a in map(_subject, moves[:count]) if a and a.reflection is None}
        if not tracker.limit_hit_by(count, len(subjects)):
            return moves[:count]
    # An attempt from the feedback alone is better than none.
    if limit := tracker.limit_hit_by(1, 0):
        return limit
    move = moves[0]
    why = move.why and f"{move.why} The budget had no room for the reflection."
    return [replace(move, reflect=False, tell=None if move.parent else _subject(move), why=why)]


def _numbered(moves: list[Move], tree: Tree) -> list[PlannedMove]:
    """Give each move an id. An id that an outage left unused is given out again, with its seed."""
    taken = {turn_of(attempt.id) for attempt in tree}
    free = (turn for turn in map(str, itertools.count(1)) if turn not in taken)
    round_ = tree.attempts[-1].round + 1 if tree else 0
    planned = []
    for move, turn in zip(moves, free, strict=False):
        step = PlannedMove(
            id=turn,
            round=round_,
            actor=round_ if move.actor is None else move.actor,
            parent=move.parent.id if move.parent else None,
            reflect=subject.id if (subject := _subject(move)) else None,
            explain=move.explain,
            temperature=move.temperature,
        )
        if move.tell is not None:
            step["tell"] = move.tell.id
        if move.mend and move.parent and move.parent.id in tree.mendable:
            step["mend"] = True
        if move.why:
            step["why"] = move.why
        planned.append(step)
    return planned
