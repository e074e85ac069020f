"""The actor and the evaluator with which the loop works on a problem."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from reflexion_graph.components import Actor, Evaluator
from reflexion_graph.datasets.grading import Grader, answer_evaluator
from reflexion_graph.datasets.problem import Problem
from reflexion_graph.evaluators.python_tests import PythonTests
from reflexion_graph.prompts import render
from reflexion_graph.sandboxes import Sandbox
from reflexion_graph.types import Draft, Task, Verdict

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

_GAME_STEPS = 50
"""The limit in ALFWorld's paper."""


@dataclass(frozen=True)
class LoopParts:
    """The first two arguments of `create_reflexion`, for one problem."""

    actor: "Actor | BaseChatModel | str"
    evaluator: Evaluator
    """Where the loop has nothing to check against, its verdicts have `passed=None`. It still tells
    the actor what form an answer takes, and says which answers agree."""


def loop_parts(
    problem: Problem,
    model: "str | BaseChatModel",
    *,
    sandbox: Sandbox | None = None,
    oracle: bool = False,
) -> LoopParts:
    """The pieces of the loop for a problem of any kind. They are cheap: make them for each one.

        parts = loop_parts(problem, model)
        state = create_reflexion(parts.actor, parts.evaluator).invoke({"task": problem.task})
        passed = grade(problem, Result.load(state["result"]).best).passed

    Args:
        problem: One of `load_dataset`'s problems.
        model: A chat model, or a model string.
        sandbox: Where programs run. By default, the shared `LocalSandbox`.
        oracle: Tell the loop whether the hidden checks or the answer key pass an attempt, though
            never what they hold. No deployment has that signal, so label such results.
    """
    if problem.kind == "code":
        tests = _Oracle(problem, sandbox) if oracle and problem.held_out else PythonTests(sandbox)
        return LoopParts(model, tests)
    evaluator = answer_evaluator(problem, key=oracle)
    if problem.kind == "answer":
        return LoopParts(model, evaluator)
    from reflexion_graph.episodes import ALFWorld, Documents, ReAct

    if problem.game:
        ALFWorld(problem.game)  # a missing extra or game is reported before any run
        actor = ReAct(model, partial(ALFWorld, problem.game), max_steps=_GAME_STEPS)
    else:
        actor = ReAct(model, partial(Documents, problem.documents))
    return LoopParts(actor, evaluator)


class _Oracle(PythonTests):
    """The grade decides, and only the visible checks are quoted."""

    deterministic = thread_safe = True

    def __init__(self, problem: Problem, sandbox: Sandbox | None) -> None:
        super().__init__(sandbox)
        self._grader = Grader(problem, sandbox)

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        seen = await super().evaluate(task, draft)
        passed = (await self._grader.verdict(draft)).passed
        if passed is None:
            return seen
        if passed:
            return Verdict(passed=True, basis="checks", status="passed", isolation=seen.isolation)
        if seen.passed is False:
            return seen.replace(score=(seen.score or 0) / 2)
        feedback = render("hidden_check_failed")
        return seen.replace(
            passed=False, score=0.5, basis="checks", status="failed", feedback=feedback
        )
