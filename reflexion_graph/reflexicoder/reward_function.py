"""The trajectory reward for TRL's `GRPOTrainer`: runs a batch's answers, and scores them."""

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any, Literal

from reflexion_graph._util.text import MAX_REPLY
from reflexion_graph.dual import run_sync
from reflexion_graph.errors import InputError, check_count, unknown_name
from reflexion_graph.evaluators.python.evaluator import PythonTests
from reflexion_graph.reflexicoder.reward import Formula, Reward
from reflexion_graph.reflexicoder.trajectory import Trajectory, parse_trajectory, unfenced
from reflexion_graph.sandboxes import Sandbox
from reflexion_graph.sandboxes.base import ScaledTimeouts
from reflexion_graph.types import Draft, Task

Text = str | Sequence[Mapping[str, Any]]
"""A prompt or a completion: plain text, or chat messages."""

_Answer = tuple[str, int, str]
"""An answer's task as JSON text, that task's time factor, and the answer's own text."""


@dataclass(frozen=True)
class GradedCompletion:
    trajectory: Trajectory
    scores: list[float]
    """This is empty if the format is broken, because such answers are not run."""
    reward: Reward

    def metrics(self) -> dict[str, float]:
        """The metrics to log. A trajectory with no scores is left out of their mean."""
        metrics = {f"reward/{name}": value for name, value in asdict(self.reward).items()}
        metrics["format_rate"] = float(self.trajectory.well_formed)
        metrics["reflections"] = float(sum(map(bool, self.trajectory.reflections)))
        if self.scores:
            metrics |= {"score/first": self.scores[0], "score/last": self.scores[-1]}
        return metrics


class RewardFunction:
    """Runs every answer of every completion in a sandbox, and gives each completion its reward.

    The data set needs a `checks` column, and may have `entry_point`; or else a `task` column, with
    each task as JSON text. A `time_factor` column multiplies the time limit of a task's tests.
    A sandbox that stays down raises `SandboxOutage`. It can be pickled.

    Args:
        preset: As for `trajectory_reward`.
        sandbox: Where programs run. By default, one `LocalSandbox` that the process shares.
        scoring: "all" scores an answer 1 if it passes every check, and otherwise 0. "share" gives
            it the share that it passes.
        concurrency: The most programs handed to the sandbox at one time.
        settings: As for `trajectory_reward`.
    """

    def __init__(
        self,
        preset: str = "published",
        *,
        sandbox: Sandbox | None = None,
        scoring: Literal["all", "share"] = "all",
        concurrency: int = 32,
        **settings: Any,
    ) -> None:
        if scoring not in ("all", "share"):
            raise unknown_name("scoring", scoring, ("all", "share"))
        check_count("concurrency", concurrency)
        self.__name__ = "trajectory"  # TRL's name for it in the logs
        self._formula = Formula.of(preset, settings)
        self._tests = PythonTests(sandbox)
        self._share = scoring == "share"
        self._concurrency = concurrency

    def __call__(
        self,
        prompts: Sequence[Text],
        completions: Sequence[Text],
        *,
        log_metric: Callable[[str, float], None] | None = None,
        **columns: Any,
    ) -> list[float]:
        batch = self._grade(prompts, completions, columns)
        if log_metric is not None:
            for graded in batch:
                for name, value in graded.metrics().items():
                    log_metric(name, value)
        return [graded.reward.total for graded in batch]

    def _grade(
        self, prompts: Sequence[Text], completions: Sequence[Text], columns: Mapping[str, Any]
    ) -> list[GradedCompletion]:
        given = _tasks(prompts, columns)
        if not len(prompts) == len(completions) == len(given):
            raise InputError("There must be one prompt and one set of checks for each completion.")
        tasks = {text: self._prepare(text) for text in dict.fromkeys(given)}
        prefills = columns.get("prefill") or [think_prefill(prompt) for prompt in prompts]
        found = list(map(_trajectory, prefills, completions))
        gated = "format" not in self._formula.without
        factors = map(_time_factor, columns.get("time_factor") or [1] * len(given))
        rows = [
            [(task, factor, answer) for answer in each.answers if each.well_formed or not gated]
            for task, factor, each in zip(given, factors, found, strict=True)
        ]
        score_of = self._score_all(tasks, [answer for row in rows for answer in row])
        batch = []
        for each, row in zip(found, rows, strict=True):
            scores = [score_of[answer] for answer in row]
            reward = self._formula.reward(scores, well_formed=each.well_formed)
            batch.append(GradedCompletion(each, scores, reward))
        return batch

    def _prepare(self, text: str) -> Task:
        try:
            task = run_sync(self._tests.prepare(Task.load(json.loads(text))))
        except json.JSONDecodeError:
            raise InputError(f"The 'task' column must hold JSON, not {text[:40]!r}.") from None
        if not task.checks:
            name = task.task_id or repr(task.prompt[:40])
            raise InputError(f"The task {name} has no checks, so no answer to it could be scored.")
        return task

    def _score_all(self, tasks: dict[str, Task], answers: list[_Answer]) -> dict[_Answer, float]:
        """Run each distinct program once. An outage is raised, and never scored."""
        keys, running = {}, {}
        with ThreadPoolExecutor(self._concurrency) as pool:
            try:
                for text, factor, answer in dict.fromkeys(answers):
                    reply = Draft(output=unfenced(answer) if len(answer) <= MAX_REPLY else "")
                    draft = self._tests.extract(tasks[text], reply)
                    key = keys[text, factor, answer] = text, factor, draft.text
                    if key not in running:
                        running[key] = pool.submit(self._score, tasks[text], factor, draft)
                return {answer: running[key].result() for answer, key in keys.items()}
            finally:
                pool.shutdown(cancel_futures=True)

    def _score(self, task: Task, factor: int, draft: Draft) -> float:
        tests = PythonTests(ScaledTimeouts(self._tests.sandbox, factor), fail_fast=not self._share)
        verdict = run_sync(tests.evaluate(task, draft))
        return (verdict.score or 0.0) if self._share else float(verdict.passed is True)


def _tasks(prompts: Sequence[Text], columns: Mapping[str, Any]) -> list[str]:
    """Each row's task as JSON text, by which equal tasks are recognised."""
    if "checks" in columns:
        names = columns.get("entry_point") or [None] * len(columns["checks"])
        return [
            json.dumps({"prompt": _question(prompt), "checks": checks, "entry_point": name})
            for prompt, checks, name in zip(prompts, columns["checks"], names, strict=False)
        ]
    if "task" in columns:
        return [task if isinstance(task, str) else json.dumps(task) for task in columns["task"]]
    raise InputError("The data set needs a 'checks' column, or a 'task' column of JSON text.")


def _time_factor(value: int | None) -> int:
    if value is None:
        return 1
    check_count("time_factor", value)
    return value


def _question(prompt: Text) -> str:
    if isinstance(prompt, str):
        return prompt
    return "\n\n".join(_content(message) for message in prompt if message["role"] == "user")


def _content(message: Mapping[str, Any], kind: str = "text") -> str:
    """The text of a message's parts of one type. Plain content is one part of type `text`."""
    content = message.get("content") or []
    parts = [
        {"type": "text", "text": part} if isinstance(part, str) else part
        for part in ([content] if isinstance(content, str | Mapping) else content)
    ]
    return "".join(p.get(kind) or p.get("text") or "" for p in parts if p.get("type") == kind)


def think_prefill(prompt: Text) -> str:
    """The open or empty think block that a chat template put at the end of a prompt, if any."""
    if not isinstance(prompt, str):
        return ""
    _, tag, rest = prompt.rpartition("<think>")
    return tag + rest if tag and rest.strip() in ("", "</think>") else ""


def _trajectory(prefill: str, completion: Text) -> Trajectory:
    """The whole reply, with the think block put back where a template or a parser has taken it."""
    if isinstance(completion, str):
        text = completion
    else:
        message = completion[-1] if completion else {}
        text = _content(message)
        for key in ("reasoning_content", "reasoning", "thinking"):
            if isinstance(thought := _content(message, key) or message.get(key), str):
                return parse_trajectory(f"<think>{thought}</think>{text}")
    return parse_trajectory(text if text.lstrip().startswith("<think>") else prefill + text)
