"""What a benchmark's folder stores."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import JsonValue, PositiveInt, model_validator

from reflexion_graph._util.records import Record
from reflexion_graph.datasets.problem import Kind
from reflexion_graph.types import Budget, Json, Result

FORMAT = 3
"""The version of the layout of the whole folder.

In format 1, no task has a second line, parts have no digests, and there is no memory. In format 2,
the user's own parts are not marked, and tokens that were not seen are stored as 0.
"""

ONCE, RESAMPLE = "once", "resample"
WITH_LESSONS = "+lessons"
"""This suffix marks a strategy's runs with the lessons that the first tasks taught."""

TaskKey = tuple[str, str, int]
"""A model, a task's id and the number of a sample."""


class Settings(Record):
    """Every setting that could change a result. Server addresses and keys are never stored."""

    format: int = FORMAT
    dataset: str
    """A name to show. The data set is known by its `digest`, so that its file may move."""
    digest: str
    tasks: PositiveInt
    models: dict[str, JsonValue]
    strategies: dict[str, JsonValue]
    budget: Budget
    samples: PositiveInt
    share_first: bool
    oracle: bool
    prompts: str
    """A digest of all the templates, used or not."""
    sandbox: JsonValue
    learn: int = 0
    """How many of the first tasks teach the memory. No figure includes them."""
    version: str | None = None
    """The version that the user declared for their own code."""

    def parts(self) -> dict[tuple[str, str], dict[str, Any]]:
        """The description of each part, by its role and by the name of its model or strategy."""
        parts: dict[tuple[str, str], Any] = {}
        for model, roles in self.models.items():
            if isinstance(roles, dict):
                parts |= {(role, model): about for role, about in roles.items() if role != "prices"}
        parts |= {("strategy", name): about for name, about in self.strategies.items()}
        return {key: about for key, about in parts.items() if about}

    def own_parts(self) -> list[tuple[str, str]]:
        """The keys of the parts that are the user's own code."""
        return [key for key, about in self.parts().items() if about.get("own")]

    @property
    def planned(self) -> int:
        """The measured tasks, times models, times samples."""
        return (self.tasks - self.learn) * len(self.models) * self.samples

    @property
    def rivals(self) -> list[str]:
        """The strategies that are compared with the baselines."""
        others = (name for name in self.strategies if name not in (ONCE, RESAMPLE))
        return [name for name in others if not name.endswith(WITH_LESSONS)]

    @property
    def main(self) -> str:
        return next(iter(self.rivals), RESAMPLE)


class UsedPrompts(Record):
    format: int
    used: dict[str, str]
    """A digest of each template that a saved task used, by name."""


class AttemptGrade(Record):
    """An attempt's grade. It leaves out the feedback, which may quote hidden checks."""

    passed: bool | None
    status: str


class AttemptUsage(Record):
    """An attempt's usage. Unlike in a result, a call with no token count is estimated."""

    tokens: int
    cost: float | None


class GradedRun(Record):
    result: Result
    marks: dict[str, AttemptGrade]
    """The grades, by attempt id."""
    spent: dict[str, AttemptUsage]
    """The usage, by attempt id. Usage that belongs to no attempt is under the empty id."""
    format: int = 1
    """The format of the release that made the run."""
    unseen: bool = False
    """The user's own code wrote a draft or a reflection without a model call that we could see."""

    @model_validator(mode="after")
    def _migrate_unseen(self) -> Self:
        if self.format < 3 and has_unseen_drafts(self.result):
            object.__setattr__(self, "unseen", True)
        return self


class LogRecord(Record):
    model: str
    task_id: str
    sample: int
    paid_tokens: int | None = None
    """The tokens really used: a shared draft counts once, and missing counts are estimated."""
    paid_cost: float | None = None

    @property
    def key(self) -> TaskKey:
        return self.model, self.task_id, self.sample


class FinishedTask(LogRecord):
    """One task's runs, by strategy. A later line for the task replaces this one."""

    prompt: str
    messages: list[Json] = []
    """The task's conversation, if it is one."""
    kind: Kind
    held_out: bool
    runs: dict[str, GradedRun]


class LearnedTask(LogRecord):
    """A task that taught the memory. It was never graded."""

    prompt: str
    result: Result


class ExtraDraw(LogRecord):
    """One more independent draft, which lets resampling spend as much as the other strategies."""

    run: GradedRun


class SkippedTask(LogRecord):
    """A task that an outage or a missing library stopped. The next run retries it."""

    kind: Literal["outage", "missing_library"]
    message: str


def has_unseen_drafts(result: Result) -> bool:
    """Whether the drafts came from something other than a LangChain model, at an unknown cost."""
    return bool(result.attempts) and "actor" not in result.usage.by_role


def digest(values: Iterable[Any]) -> str:
    hashed = hashlib.sha256()
    for value in values:
        hashed.update(json.dumps(value, sort_keys=True).encode())
    return hashed.hexdigest()[:32]
