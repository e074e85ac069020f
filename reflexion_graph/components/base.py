"""The bases of actors and evaluators, for those that need more than a plain function.

Their coroutines wait only through `reflexion_graph.dual`, so that one body serves `invoke` and
`ainvoke` alike.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from reflexion_graph.dual import run_sync
from reflexion_graph.errors import InputError
from reflexion_graph.types import Attempt, Brief, Draft, Task, Verdict

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel


@dataclass(frozen=True, repr=False)  # The arguments may hold a password.
class _Arguments:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Lead(NamedTuple):
    """A line of a file that the failing tests ran. The path is relative to the workspace."""

    path: str
    line: int


class Component:
    """Keeps its constructor's arguments, so that a benchmark can tell when they have changed."""

    _built_with: _Arguments

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        component = super().__new__(cls)
        object.__setattr__(component, "_built_with", _Arguments(args, kwargs))  # It may be frozen.
        return component


class Actor(Component, ABC):
    """Writes drafts."""

    model: "BaseChatModel | None" = None
    """The model that also reflects, unless the graph is given a reflector."""
    side_effects: bool = True
    """Acting may change something outside the draft, so equal drafts may be different work."""
    takes_turns: bool = False
    """Each draft must know what the earlier ones did, so none are made in parallel."""
    takes_messages: bool = False
    """It reads `task.messages`. Otherwise a task that has any is refused."""
    mends: bool = False
    """It can write only the faulty parts of a draft, when `brief.mend` asks for that."""
    context_keys: frozenset[str] = frozenset()
    """The keys of a run's `context` that it reads, besides the loop's own."""
    default_evaluator: "Evaluator | None" = None
    """Judges its drafts, unless the graph is given an evaluator."""

    @abstractmethod
    async def act(self, brief: Brief) -> list[Draft]:
        """One draft, or a chain in which each revises the one before."""

    def __call__(self, brief: Brief) -> list[Draft]:
        return run_sync(self.act(brief))


class Evaluator(Component, ABC):
    """Judges drafts. It keeps no state about a run: one evaluator serves many at once."""

    deterministic: bool = False
    """The verdict depends on the task and the draft alone, so equal drafts share one."""
    thread_safe: bool = False
    """Under a time budget it may run on another thread, and be left there at the deadline."""
    pauses: bool = False
    """It calls `interrupt`, so the middleware runs it in a step of its own."""

    @property
    def shares_state(self) -> bool:
        """All of its runs change the same outside state, such as a folder, so they take turns."""
        return type(self).snapshot is not Evaluator.snapshot

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """A subclass that replaces `evaluate` has to make its own declarations."""
        super().__init_subclass__(**kwargs)
        if "evaluate" in vars(cls):
            for name in {"deterministic", "thread_safe"} - vars(cls).keys():
                setattr(cls, name, False)

    async def prepare(self, task: Task) -> Task:
        """Refuse a task that cannot be judged, and do the work needed once for each task."""
        return task

    def guidance(self, task: Task) -> str:
        """What the actor is told about the form that a draft must have."""
        return ""

    def extract(self, task: Task, draft: Draft) -> Draft:
        """The draft with `output` cut down to what is judged, such as the code in a reply."""
        return draft

    @abstractmethod
    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        """The verdict on an extracted draft of a prepared task."""

    def review(self, task: Task, attempts: Sequence[Attempt]) -> Mapping[str, Verdict]:
        """Revise verdicts in the light of all attempts, by id. This must be pure and quick."""
        return {}

    async def snapshot(self, task: Task) -> str | None:
        """Save the outside state that drafts change, such as files, and return a name for it.

        It is called before the first draft and after each one. Equal states need equal names.
        """
        return None

    async def apply(self, task: Task, draft: Draft) -> None:
        """Put an extracted draft into the outside state, before that is saved."""
        return

    async def diff(self, task: Task, old: str, new: str) -> str:
        """How two saved states differ, for the reflector and for people."""
        return ""

    async def locate(self, task: Task) -> list[Lead]:
        """Where the fault may lie in the files as they are now, the likeliest place first."""
        return []

    async def try_out(self, task: Task) -> str:
        """Check the files as they are now, for an actor at work. Empty if that is not possible."""
        return ""

    def improves(self, task: Task, verdict: Verdict) -> bool:
        """Whether a state with this verdict should replace the one that the run found."""
        return True

    async def release(self, task: Task) -> None:
        """The run has ended, paused or been interrupted. Give up any lock on the outside state."""
        return

    async def restore(self, task: Task, snapshot: str) -> None:
        """Bring a saved state back: the parent's before a draft, and the best at the end."""
        raise InputError(f"{type(self).__name__} cannot restore the state that this run has saved.")

    async def acall(self, task: Task | str | Mapping[str, Any], draft: Draft | str) -> Verdict:
        """Judge one draft outside a graph."""
        whole = draft if isinstance(draft, Draft) else Draft(output=draft)
        return await judged_alone(self, Task.load(task), whole, self.evaluate)

    def __call__(self, task: Task | str | Mapping[str, Any], draft: Draft | str) -> Verdict:
        return run_sync(self.acall(task, draft))


async def judged_alone(
    evaluator: Evaluator,
    task: Task,
    draft: Draft,
    evaluate: Callable[[Task, Draft], Awaitable[Verdict]],
) -> Verdict:
    """Call `evaluate` between the evaluator's other hooks, for a draft that is no run's attempt."""
    prepared = await evaluator.prepare(task)
    try:
        extracted = evaluator.extract(prepared, draft)
        await evaluator.apply(prepared, extracted)
        return await evaluate(prepared, extracted)
    finally:
        await evaluator.release(prepared)
