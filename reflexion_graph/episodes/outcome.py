"""The evaluator that judges an episode by its ending and its reward."""

import math
from collections.abc import Mapping, Sequence
from typing import SupportsFloat

from reflexion_graph.components.base import Evaluator
from reflexion_graph.components.calling import EvaluatorLike, as_evaluator
from reflexion_graph.episodes.transcript import one_line
from reflexion_graph.errors import EvaluatorError, InputError
from reflexion_graph.evaluators.unchecked import Unchecked
from reflexion_graph.prompts import render
from reflexion_graph.types import Attempt, Draft, Task, Verdict

_UNFINISHED = ("step_limit", "repeated", "tokens", "truncated")


class EpisodeOutcome(Evaluator):
    """Fails a trial that ran out of steps or went in circles, and passes one on its reward.

    Args:
        answer: An evaluator for the answer of a finished trial, in place of the reward. With
            neither that nor a reward, nothing certifies a trial, and `passed` is `None`.
        goal: The total reward that passes.
    """

    deterministic = thread_safe = True

    def __init__(self, answer: EvaluatorLike | None = None, *, goal: float = 1.0) -> None:
        if isinstance(goal, bool) or not isinstance(goal, SupportsFloat) or not math.isfinite(goal):
            raise InputError(f"goal must be a finite number, not {goal!r}.")
        self._goal = float(goal)
        self._by_reward = answer is None
        self._answer = Unchecked() if answer is None else as_evaluator(answer)
        self.deterministic &= self._answer.deterministic
        self.thread_safe &= self._answer.thread_safe

    async def prepare(self, task: Task) -> Task:
        return await self._answer.prepare(task)

    def guidance(self, task: Task) -> str:
        return self._answer.guidance(task)

    def extract(self, task: Task, draft: Draft) -> Draft:
        return draft if _unfinished(draft) else self._answer.extract(task, draft)

    def review(self, task: Task, attempts: Sequence[Attempt]) -> Mapping[str, Verdict]:
        return self._answer.review(task, [a for a in attempts if not _unfinished(a)])

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        if "ending" not in draft.metadata:
            raise EvaluatorError("EpisodeOutcome needs the draft of an episode: use a ReAct actor.")
        reward = draft.metadata.get("reward")
        if self._by_reward and isinstance(reward, int | float):
            return self._on_reward(draft, reward)
        if _unfinished(draft):
            return _failure(draft, 0.0)
        verdict = await self._answer.evaluate(task, draft)
        if verdict.basis == "nothing":  # an answer that nothing checks still beats no answer
            return verdict.replace(support=1.0)
        return verdict

    def _on_reward(self, draft: Draft, reward: float) -> Verdict:
        if reward >= self._goal or math.isclose(reward, self._goal):
            return Verdict(passed=True, basis="environment")
        # A share of a goal of zero or less means nothing, so score by the distance from it.
        score = max(0.0, reward / self._goal) if self._goal > 0 else 1 / (1 + self._goal - reward)
        shortfall = render("episode_reward", reward=f"{reward:g}", goal=f"{self._goal:g}")
        return _failure(draft, score, shortfall)


def _unfinished(draft: Draft) -> bool:
    return draft.metadata.get("ending") in _UNFINISHED


def _failure(draft: Draft, score: float, shortfall: str = "") -> Verdict:
    status, reason = "low_reward", ""
    if _unfinished(draft):
        status, cycle = str(draft.metadata["ending"]), draft.metadata.get("repeated")
        actions = [f'"{one_line(str(a), 200)}"' for a in cycle] if isinstance(cycle, list) else []
        reason = render(f"episode_{status}", actions=", then ".join(actions))
    feedback = f"{reason} {shortfall}".strip()
    return Verdict(passed=False, score=score, feedback=feedback, basis="environment", status=status)
