"""The actor and the evaluator with which the loop works on a problem."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from reflexion_graph.components.base import Actor, Evaluator
from reflexion_graph.datasets.grading import Grader, answer_evaluator
from reflexion_graph.datasets.problem import Problem
from reflexion_graph.evaluators.command import CommandChecks
from reflexion_graph.evaluators.command.replies import file_in
from reflexion_graph.evaluators.python.evaluator import PythonTests
from reflexion_graph.prompts import render
from reflexion_graph.sandboxes import Sandbox
from reflexion_graph.types import Draft, Task, Verdict

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

_GAME_STEPS = 50
"""The step limit that ALFWorld's paper uses."""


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
    """The actor and the evaluator for a problem of any kind. They are cheap to build.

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
        tests = _visible_tests(problem, sandbox)
        if oracle and problem.held_out:
            tests = _Oracle(tests, Grader(problem, sandbox))
        return LoopParts(model, tests)
    evaluator = answer_evaluator(problem, key=oracle)
    if problem.kind != "episode":
        return LoopParts(model, evaluator)
    from reflexion_graph.episodes import ALFWorld, Documents, ReAct

    if problem.game:
        ALFWorld(problem.game)  # a missing extra or game is reported before any run
        actor = ReAct(model, partial(ALFWorld, problem.game), max_steps=_GAME_STEPS)
    else:
        actor = ReAct(model, partial(Documents, problem.documents))
    return LoopParts(actor, evaluator)


def _visible_tests(problem: Problem, sandbox: Sandbox | None) -> Evaluator:
    if not problem.commands:
        return PythonTests(sandbox)
    return CommandChecks(sandbox) if problem.task.checks else _FileOnly(problem.commands[0].write)


class _FileOnly(Evaluator):
    """Asks for the file and never passes it, because all of the task's commands are hidden."""

    deterministic = thread_safe = True

    def __init__(self, file: str) -> None:
        self._file = file

    def guidance(self, task: Task) -> str:
        return render("command_format", file=self._file)

    def extract(self, task: Task, draft: Draft) -> Draft:
        return draft.replace(output=file_in(draft.text, self._file), reply=draft.text)

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        if draft.text.strip():
            return Verdict(passed=None, basis="nothing")
        feedback = render("command_no_code", file=self._file)
        return Verdict(passed=False, basis="checks", status="no_code", feedback=feedback)


class _Oracle(Evaluator):
    """The hidden checks decide the verdict, but its feedback quotes only the visible ones."""

    deterministic = thread_safe = True

    def __init__(self, visible: Evaluator, grader: Grader) -> None:
        self._visible, self._grader = visible, grader

    async def prepare(self, task: Task) -> Task:
        return await self._visible.prepare(task)

    def guidance(self, task: Task) -> str:
        return self._visible.guidance(task)

    def extract(self, task: Task, draft: Draft) -> Draft:
        return self._visible.extract(task, draft)

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        seen = await self._visible.evaluate(task, draft)
        passed = (await self._grader.verdict(draft)).passed
        if passed is None:
            return seen
        if passed:
            return Verdict(passed=True, basis="checks", status="passed", isolation=seen.isolation)
        if seen.passed is False:
            return seen.replace(score=(seen.score or 0) / 2)
        feedback = render("hidden_check_failed")
        return seen.replace(
            passed=False, score=0.5, basis="checks", status="failed", feedback=feedback, stated=True
        )
