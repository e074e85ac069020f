"""Write a draft once, when several strategies would each ask for it.

That costs less, and it makes the comparison closer: strategies then differ only where their moves
do. A draft is independent of the run that asked for it, so no strategy's expected result changes.
"""

import threading
from collections import Counter
from typing import Any

from reflexion_graph.engine.plan import ActJob
from reflexion_graph.engine.state import ReflexionState, StoredAttempt, stored_move
from reflexion_graph.engine.steps import Engine

_Key = tuple[bool, float | None, tuple[str, ...], int]
"""Whether a draft is the first, its temperature, its lessons, and its number among such drafts."""


class SharingEngine(Engine):
    """The engine for one task. Every run counts what a shared draft cost, as if it had paid."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._drafts: dict[_Key, ReflexionState] = {}
        self._asked: Counter[tuple[bool, float | None]] = Counter()
        self._lock = threading.Lock()

    def new_run(self) -> None:
        self._asked.clear()

    async def act(self, job: ActJob) -> ReflexionState:
        move, brief = job["move"], job["brief"]
        first = move["id"] == "1" and not move["round"]
        # Under these limits, a later draft depends on what its own run has left to spend.
        limited = any(job["terms"].get(limit) for limit in ("tokens", "seconds", "cost"))
        told = brief["previous"] or brief["feedback"] or brief["reflections"]
        if told or "snapshot" in job or (limited and not first):
            return await super().act(job)
        with self._lock:
            self._asked[kind := (first, move["temperature"])] += 1
            key = *kind, tuple(brief["lessons"]), self._asked[kind]
        known = self._drafts.get(key)
        if known and len(known["attempts"]) <= (brief["max_drafts"] if first else 1):
            return _as_made_by(job, known)
        update = await super().act(job)
        if update["attempts"]:
            self._drafts.setdefault(key, update.copy())
        return update


def _as_made_by(job: ActJob, update: ReflexionState) -> ReflexionState:
    move = job["move"]
    draft, *revisions = update["attempts"]
    own = StoredAttempt(id=move["id"], round=move["round"], move=stored_move(move))
    return ReflexionState(
        attempts=[draft | own, *revisions],
        ledger=[
            entry | {"attempt": move["id"], "wave": job["terms"]["wave"]}
            for entry in update["ledger"]
        ],
    )
