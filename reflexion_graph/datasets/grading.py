"""Judging a problem: in the loop by what it may see, and afterwards by its hidden checks too."""

import re
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal
from weakref import WeakKeyDictionary

from reflexion_graph._util.records import Record
from reflexion_graph._util.text import MAX_REPLY
from reflexion_graph.checks import CommandCheck
from reflexion_graph.components.base import Actor, Evaluator
from reflexion_graph.datasets.problem import Problem
from reflexion_graph.dual import run_sync
from reflexion_graph.errors import InputError, SandboxOutage
from reflexion_graph.evaluators.answers.matching import ExactMatch
from reflexion_graph.evaluators.answers.maths import MathAnswer
from reflexion_graph.evaluators.answers.numeric import NumberAnswer, is_number
from reflexion_graph.evaluators.command import CommandChecks
from reflexion_graph.evaluators.command.replies import file_in
from reflexion_graph.evaluators.python.evaluator import PythonTests
from reflexion_graph.extraction.assembly import join_to_prompt
from reflexion_graph.files.errors import located
from reflexion_graph.prompts import render
from reflexion_graph.sandboxes import Sandbox
from reflexion_graph.sandboxes.base import ScaledTimeouts
from reflexion_graph.types import Draft, Task, Verdict

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

Form = Literal["solution", "completion", "reply"]

MISSING_LIBRARY = "missing_library"
_NO_MODULE = re.compile(r"^ModuleNotFoundError: No module named '(\w+)'", re.MULTILINE)
_NO_PACKAGE = re.compile(
    r"Cannot find module '(\w[^']*)'|fatal error: '?((?:boost|openssl)/[\w./]+)"
    r"|no matching package named `(.+?)`|failed to download `(\S+)"
)
"""How node, a C++ compiler and cargo say that a library is not installed."""
_GAME_STEPS = 50
"""The step limit that ALFWorld's paper uses."""
_QUERY_SECONDS, _QUERY_ROWS = 60, 1_000_000
_started: WeakKeyDictionary[Sandbox, set[tuple[str, str]]] = WeakKeyDictionary()
"""The commands that are known to start in each sandbox, each with the file that it checks."""
_found: WeakKeyDictionary[Sandbox, set[str]] = WeakKeyDictionary()
"""The libraries that each sandbox has. A missing one is not cached: it may yet be installed."""


class Grade(Record):
    """How one attempt did. Its feedback may quote hidden checks: never show it to a model."""

    task_id: str
    passed: bool | None
    """`None` if it could not be judged, as when a library is missing."""
    status: str
    feedback: str
    isolation: str | None = None


@dataclass(frozen=True)
class Sample:
    """An answer that was written elsewhere, as text."""

    form: Form
    text: str
    cut_off: bool = False
    """The model stopped at its length limit."""


def grade(
    problem: Problem, attempt: Draft | str | None, *, sandbox: Sandbox | None = None
) -> Grade:
    """Grade a finished attempt, once, after the graph has returned.

    A fault of the sandbox is raised as an `Outage`, and is never a grade.

    Args:
        problem: One of `load_dataset`'s problems, of any kind.
        attempt: `Result.best`, any other attempt of the run, or a model's whole reply as text.
            `None`, for a run that made no attempt, fails with the status `no_attempt`.
        sandbox: Where programs run. By default, the shared `LocalSandbox`.
    """
    return run_sync(agrade(problem, attempt, sandbox=sandbox))


async def agrade(
    problem: Problem, attempt: Draft | str | None, *, sandbox: Sandbox | None = None
) -> Grade:
    """Like `grade`."""
    grader = Grader(problem, sandbox)
    if isinstance(attempt, str):
        return await grader.sample(Sample("reply", attempt))
    if attempt is None:
        return grader.grade_of(Verdict(passed=False, status="no_attempt"))
    if not isinstance(attempt, Draft):
        kind = type(attempt).__name__
        raise InputError(f"Grade an attempt, such as Result.load(result).best, not a {kind}.")
    return grader.grade_of(await grader.verdict(attempt))


class _WorkedNumber(NumberAnswer):
    """Asks the model to show its working, as `MathAnswer` does, without the `math` extra."""

    def guidance(self, task: Task) -> str:
        return render("math_form")


def answer_evaluator(problem: Problem, *, key: bool) -> Evaluator:
    """The evaluator for an answer or a query. Without the key, it only groups equal answers."""
    if problem.database:
        from reflexion_graph.evaluators.sql import SQL  # it brings sqlglot, which is slow

        query = problem.query if key else None
        return SQL(problem.database, query, timeout=_QUERY_SECONDS, max_rows=_QUERY_ROWS)
    answers = problem.answers if key and problem.answers else None
    evaluator: Evaluator
    if problem.match == "exact":
        evaluator = ExactMatch(answers)
    elif all(map(is_number, problem.answers)):
        evaluator = _WorkedNumber(answers)
    else:
        evaluator = MathAnswer(answers)
    if problem.kind == "answer":
        return evaluator
    from reflexion_graph.episodes import EpisodeOutcome  # it brings LangChain, which is slow

    return EpisodeOutcome(None if problem.game else evaluator)


class Grader:
    """Grades one problem. Its verdicts may quote hidden checks, so no model may see them."""

    def __init__(self, problem: Problem, sandbox: Sandbox | None = None) -> None:
        self._problem = problem
        self._sandbox = PythonTests(sandbox).sandbox
        self._where = f"Task {problem.task_id}"

    async def prepare(self) -> tuple[Evaluator, Task]:
        """The evaluator and its task. Raises `InputError` if no attempt could be graded."""
        problem = self._problem
        with located(self._where):
            if problem.kind != "code":
                evaluator = answer_evaluator(problem, key=True)
                return evaluator, await evaluator.prepare(problem.task)
            if problem.commands:
                return await self._prepare_commands()
            tests = PythonTests(ScaledTimeouts(self._sandbox, problem.time_factor), fail_fast=True)
            task = await tests.prepare(problem.graded_task())
            if not task.checks:
                raise InputError("It has no 'checks' or 'hidden_checks' to grade with.")
        return tests, task

    async def _prepare_commands(self) -> tuple[Evaluator, Task]:
        """Try each command once per sandbox, or each time if the task gives a first version."""
        evaluator, task = CommandChecks(self._sandbox), self._problem.graded_task()
        evaluator.guidance(task)  # refuses checks that do not go together
        commands, started = self._problem.commands, _started.setdefault(self._sandbox, set())
        names = {(check.command, check.write) for check in commands}
        if not names <= started or any(check.write in check.files for check in commands):
            task = await evaluator.prepare(task)
            started |= names
        return evaluator, task

    async def verdict(self, draft: Draft) -> Verdict:
        """The verdict on an extracted draft. If a library is missing, `passed` is `None`."""
        return await self._evaluate(*await self.prepare(), draft)

    async def sample(self, sample: Sample) -> Grade:
        problem = self._problem
        if problem.game:
            raise InputError(f"{self._where}: A game is graded as it is played, not from a text.")
        if (length := len(sample.text)) > MAX_REPLY:
            feedback = f"The {sample.form} has {length:,} characters; the limit is {MAX_REPLY:,}."
            return self.grade_of(Verdict(passed=False, status="too_long", feedback=feedback))
        draft = Draft(output=sample.text, cut_off=sample.cut_off)
        evaluator, task = await self.prepare()
        if problem.kind == "episode":
            draft = draft.replace(metadata={"ending": "answered"})
        if problem.kind != "code" or sample.form == "reply":
            draft = evaluator.extract(task, draft)
        elif problem.commands:
            continues = sample.form == "completion" and sample.text.strip()
            draft = draft.replace(output=(problem.stub or "" if continues else "") + sample.text)
        else:
            program = join_to_prompt(
                sample.text,
                prompt=problem.stub or task.prompt,
                entry_point=task.entry_point,
                continues=sample.form == "completion",
            )
            draft = draft.replace(output=program)
        return self.grade_of(await self._evaluate(evaluator, task, draft))

    def grade_of(self, verdict: Verdict) -> Grade:
        return Grade(
            task_id=self._problem.task_id,
            passed=verdict.passed,
            status=verdict.status or ("passed" if verdict.passed else "failed"),
            feedback=verdict.feedback,
            isolation=verdict.isolation,
        )

    async def _evaluate(self, evaluator: Evaluator, task: Task, draft: Draft) -> Verdict:
        if missing := await _missing(self._problem, self._sandbox):
            return self._lacking(missing[0])
        with located(self._where):
            verdict = await evaluator.evaluate(task, draft)
        if self._problem.commands:
            found = _NO_PACKAGE.search("" if verdict.passed or verdict.checks else verdict.feedback)
        else:
            failure = next((check.detail or "" for check in verdict.checks if not check.passed), "")
            found = _NO_MODULE.search(failure)
        if found is None:
            return verdict
        return self._lacking(found[found.lastindex or 0]).replace(isolation=verdict.isolation)

    def _lacking(self, library: str) -> Verdict:
        lack = " has no library" if self._problem.commands else "'s Python has no module"
        feedback = f"The sandbox{lack} named {library!r}."
        return Verdict(passed=None, basis="nothing", status=MISSING_LIBRARY, feedback=feedback)


def missing_libraries(problem: Problem, *, sandbox: Sandbox | None = None) -> list[str]:
    """The libraries that a problem needs and the sandbox lacks. Ask before paying for a model.

    With any, each attempt is graded `passed=None`, with the status `missing_library`.
    """
    return run_sync(_missing(problem, PythonTests(sandbox).sandbox))


async def _missing(problem: Problem, sandbox: Sandbox) -> list[str]:
    found = _found.setdefault(sandbox, set())
    if modules := [name for name in problem.libraries if name not in found]:
        task = Task(prompt="Find them.", checks=[f"assert find_spec({name!r})" for name in modules])
        probe = Draft(output="from importlib.util import find_spec")
        verdict = await PythonTests(sandbox).evaluate(task, probe)
        if any(check.status not in (None, "failed") for check in verdict.checks):
            raise SandboxOutage(f"The sandbox could not look for libraries. {verdict.feedback}")
        found |= {name for name, check in zip(modules, verdict.checks, strict=True) if check.passed}
    for command in set(problem.probes.values()) - found:
        task = Task(prompt="Find it.", checks=[CommandCheck(command=command, write="unused")])
        if (await CommandChecks(sandbox).evaluate(task, Draft(output="nothing"))).passed:
            found.add(command)
    missing = [name for name in modules if name not in found]
    return missing + [name for name, command in problem.probes.items() if command not in found]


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
        tests: Evaluator = CommandChecks(sandbox) if problem.commands else PythonTests(sandbox)
        if problem.commands and not problem.task.checks:
            tests = _FileOnly(problem.commands[0].write)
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
