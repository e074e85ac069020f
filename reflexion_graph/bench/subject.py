"""What is benchmarked: a model or an agent, with its evaluator, its grader and its memory."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

from langchain_core.language_models import BaseChatModel

from reflexion_graph import dual
from reflexion_graph.bench.records import AttemptGrade
from reflexion_graph.bench.resuming import describe
from reflexion_graph.components.base import Actor, Evaluator
from reflexion_graph.components.calling import (
    EvaluatorLike,
    adapt,
    as_evaluator,
    name_of,
    verdict_from,
)
from reflexion_graph.datasets import Problem, grade, loop_parts
from reflexion_graph.datasets.grading import Grader
from reflexion_graph.engine.budget import typed_error
from reflexion_graph.engine.steps import as_actors
from reflexion_graph.errors import InputError
from reflexion_graph.memory import Lessons
from reflexion_graph.memory.protocol import checked_memory
from reflexion_graph.models import resolve_model
from reflexion_graph.reflection.reflector import ReflectorLike, as_reflector
from reflexion_graph.sandboxes import Sandbox
from reflexion_graph.types import Attempt, Draft, Price, Task

GraderLike = Callable[[Task, Draft, Any], Any]


class BenchSubject:
    """A component that cannot be used is refused at once, before anything is paid for."""

    def __init__(
        self,
        agent: Any,
        reflector: ReflectorLike | None,
        prices: Mapping[str, Price],
        evaluator: EvaluatorLike | None,
        grader: GraderLike | None,
        memory: Any,
    ) -> None:
        # A plain model has no actor here, because the data set chooses one for each problem.
        self.actor = None if isinstance(agent, str | BaseChatModel) else as_actors([agent])[0]
        self.model = self.actor.model if self.actor else resolve_model(agent)
        self.reflector = resolve_model(reflector) if isinstance(reflector, str) else reflector
        self.evaluator = None if evaluator is None else as_evaluator(evaluator)
        self.prices, self.grader, self.memory = prices, grader, memory
        as_reflector(self.reflector)
        if memory is not None and isinstance(checked_memory(memory), Lessons):
            memory.find_store()
        if grader is not None:
            _adapted(grader)

    @property
    def local_models(self) -> list[Any]:
        models = (each for each in (self.model, self.reflector) if isinstance(each, BaseChatModel))
        return [model for model in models if hasattr(model, "start")]

    def description(self) -> dict[str, Any]:
        always = {"model": self.model, "actor": self.actor, "reflector": self.reflector}
        given = {"evaluator": self.evaluator, "grader": self.grader, "memory": self.memory}
        parts = always | {role: part for role, part in given.items() if part is not None}
        about = {role: None if part is None else describe(part) for role, part in parts.items()}
        if isinstance(self.memory, Lessons):  # Its lessons keep changing, so only settings count.
            about["memory"] = memory = describe(self.memory.settings)
            embeds = getattr(self.memory.find_store(), "index_config", None)
            memory["own"] |= bool(embeds) or type(self.memory) is not Lessons
        return about | {"prices": {name: price.compact() for name, price in self.prices.items()}}

    @cached_property
    def own_writers(self) -> set[str]:
        """The roles in which the user's code writes text, perhaps with a model we cannot see."""
        parts = {"actor": self.actor, "reflector": self.reflector}
        return {role for role, part in parts.items() if part is not None and describe(part)["own"]}

    def check(self, problem: Problem, sandbox: Sandbox | None, oracle: bool) -> None:
        """Refuse a problem that could not be run or graded."""
        where = f"Task {problem.task_id}"
        if problem.kind == "episode" and (self.actor or self.evaluator):
            raise InputError(
                f"{where} is played in steps: give it a plain model, and no evaluator."
            )
        if oracle and (self.evaluator or self.grader or self.memory is not None):
            raise InputError("oracle does not go with an evaluator, a grader or a memory.")
        if problem.expected is not None and self.grader is None:
            raise InputError(
                f"{where} has 'expected', and nothing compares a draft with it. Give a grader: "
                "a function of (task, draft, expected)."
            )
        if problem.kind != "own" and self.grader is None:
            dual.run_sync(Grader(problem, sandbox).prepare())

    def parts(
        self, problem: Problem, sandbox: Sandbox | None, oracle: bool
    ) -> tuple[list[Actor], Evaluator | None]:
        """Choose the actor and the evaluator for a problem."""
        actor: Any = self.actor or self.model
        if self.evaluator or (problem.kind == "own" and not problem.task.checks):
            return as_actors(actor), self.evaluator
        parts = loop_parts(problem.replace(own=False), actor, sandbox=sandbox, oracle=oracle)
        return as_actors(parts.actor), parts.evaluator

    def holds_out(self, problem: Problem) -> bool:
        """Whether the problem is graded by something that the loop does not see."""
        return bool(self.grader or (problem.kind != "own" and (self.evaluator or problem.held_out)))

    def grade(self, problem: Problem, attempt: Attempt, sandbox: Sandbox | None) -> AttemptGrade:
        if attempt.refusal is not None:
            return AttemptGrade(passed=False, status="refused")
        if self.grader is None and problem.kind != "own":
            # The user's evaluator has not extracted the answer, so the grader does that.
            whole = self.evaluator and not attempt.cut_off
            found = grade(problem, attempt.text if whole else attempt, sandbox=sandbox)
            return AttemptGrade(passed=found.passed, status=found.status)
        if self.grader is None:
            passed = attempt.verdict.passed is True
        elif attempt.invalid is not None or (attempt.cut_off and not attempt.text.strip()):
            passed = False
        else:
            passed = dual.run_sync(_passes(self.grader, problem, attempt))
        return AttemptGrade(passed=passed, status="passed" if passed else "failed")


class SubjectFactory(partial[BenchSubject]):
    """The command passes this instead of a model, so that each Ray worker builds its own model."""


_adapted = partial(adapt, "grader", names=("task", "draft", "expected"))


async def _passes(grader: GraderLike, problem: Problem, attempt: Attempt) -> bool:
    """A grader may return whatever an evaluator may."""
    try:
        value = await _adapted(grader)(problem.task, attempt, _expected(problem))
    except Exception as error:
        raise typed_error("grader", name_of(grader), error) from error
    return verdict_from(value, "grader", name_of(grader)).passed is True


def _expected(problem: Problem) -> Any:
    """Find a grader's `expected`. For a published task it is the answer, query or hidden checks."""
    if problem.kind == "own":
        return problem.expected
    if problem.answers:
        return problem.answers[0] if len(problem.answers) == 1 else problem.answers
    return problem.query or problem.hidden_checks
