"""What a benchmark's folder stores."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import JsonValue, PositiveInt

from reflexion_graph.datasets.problem import Kind
from reflexion_graph.records import Record
from reflexion_graph.types import Budget, Result

FORMAT = 2
"""The version of the layout of the whole folder.

In 1, no task has a second line, components have no digests, and nothing is learned.
"""

ONCE, RESAMPLE = "once", "resample"
WITH_LESSONS = "+lessons"
"""After a strategy's name: the same strategy, with the lessons that the first tasks taught."""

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
    """With a memory: how many of the first tasks teach it. They are in no figure."""

    @property
    def planned(self) -> int:
        """The measured tasks, times models, times samples."""
        return (self.tasks - self.learn) * len(self.models) * self.samples

    @property
    def main(self) -> str:
        """The first strategy that is not a baseline, if there is one."""
        own = (name for name in self.strategies if name not in (ONCE, RESAMPLE))
        return next((name for name in own if not name.endswith(WITH_LESSONS)), RESAMPLE)


class UsedPrompts(Record):
    format: int
    used: dict[str, str]
    """A digest of each template that a model was shown, by name."""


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
    """By attempt."""
    spent: dict[str, AttemptUsage]
    """By attempt id. Usage that belongs to no attempt is under the empty id."""
    format: int = 1
    """The format of the release that made the run."""


class LogRecord(Record):
    model: str
    task_id: str
    sample: int
    paid_tokens: int
    """The tokens really used: a shared draft counts once, and missing counts are estimated."""
    paid_cost: float | None

    @property
    def key(self) -> TaskKey:
        return self.model, self.task_id, self.sample


class FinishedTask(LogRecord):
    """One task, under every strategy. A later line for the task replaces this one."""

    prompt: str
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


def digest(values: Iterable[Any]) -> str:
    hashed = hashlib.sha256()
    for value in values:
        hashed.update(json.dumps(value, sort_keys=True).encode())
    return hashed.hexdigest()[:32]
