"""The state outside the text that drafts change, such as the files of a project.

The evaluator knows how to save and restore that state. Which saved state a run ends on is decided
here, for every driver.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from reflexion_graph._util.text import MAX_REPLY, shorten
from reflexion_graph.components.base import Evaluator
from reflexion_graph.engine.state import ReflexionState, Run
from reflexion_graph.strategies import Tree
from reflexion_graph.types import Attempt, Draft, Task


@dataclass(frozen=True)
class OutsideState:
    evaluator: Evaluator
    task: Task
    found: str
    """The snapshot that the run began with."""

    @classmethod
    def of(cls, evaluator: Evaluator, state: ReflexionState) -> "OutsideState | None":
        """Return `None` if the run has not begun, or if its evaluator keeps no state."""
        if "run" not in state or (found := Run.of(state).snapshot) is None:
            return None
        return cls(evaluator, Task.load(state["task"]), found)

    def best(self, attempts: Sequence[Attempt]) -> str:
        """Choose the snapshot of the best judged attempt that improves on the start, if any."""
        judged = [attempt for attempt in attempts if attempt.verdict.status != "pending"]
        gains = (a for a in Tree(judged).ranked if self.evaluator.improves(self.task, a.verdict))
        return next((attempt.snapshot for attempt in gains), None) or self.found

    async def leave(self, snapshot: str) -> None:
        """Restore a snapshot. The evaluator's lock is released even if that fails."""
        try:
            await self.evaluator.restore(self.task, snapshot)
        finally:
            await self.evaluator.release(self.task)

    async def leave_best(self, attempts: Sequence[Attempt]) -> str:
        """Restore the best snapshot, release the evaluator's lock, and return that snapshot."""
        try:
            snapshot = self.best(attempts)
            await self.evaluator.restore(self.task, snapshot)
            return snapshot
        finally:
            await self.evaluator.release(self.task)


async def applied(evaluator: Evaluator, task: Task, draft: Draft, before: str) -> Draft:
    """Put a draft into the outside state, and return it with its snapshot and its diff."""
    await evaluator.apply(task, draft)
    snapshot = await evaluator.snapshot(task) or before
    diff = await evaluator.diff(task, before, snapshot)
    return draft.replace(snapshot=snapshot, diff=shorten(diff, MAX_REPLY) or None)
