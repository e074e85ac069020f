"""The evaluator that runs a program against a task's checks."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from reflexion_graph.components.base import Evaluator
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.python.consensus import observe, takes_asserts, weigh, with_tests
from reflexion_graph.evaluators.python.contest import contest_rules
from reflexion_graph.evaluators.python.forbid import forbidden_use
from reflexion_graph.evaluators.python.plan import Plan, plan_checks
from reflexion_graph.evaluators.python.prompt import (
    find_entry_point,
    find_examples,
    leaves_builtin,
    names_used,
    with_given_code,
)
from reflexion_graph.evaluators.python.trial import ProgramRun, verdict_of
from reflexion_graph.evaluators.python.values import clip
from reflexion_graph.extraction import extract_code
from reflexion_graph.prompts import render
from reflexion_graph.sandboxes.base import Sandbox
from reflexion_graph.sandboxes.local import default_sandbox
from reflexion_graph.types import Attempt, Draft, Task, Verdict

if TYPE_CHECKING:
    from reflexion_graph.evaluators.python.generation import GeneratorLike

_ENTRY_POINT = re.compile(r"[^\W\d]\w*(?:\(\))?(?:\.[^\W\d]\w*(?:\(\))?)*")
_FORBIDDEN = re.compile(r"\.?[^\W\d]\w*(?:\.\w+)*(?:\(\))?")
_WHOLE_ASSERT = re.compile(r"(self\.)?assert\w*[ (]\w+(\.\w+)?\(.*[^,(\[{\\]$")
_SHOWN, _SHORT = 3, 200


class PythonTests(Evaluator):
    """Runs the program in a reply against the task's checks, or else its prompt's examples.

    Args:
        sandbox: Where programs run. By default, one `LocalSandbox` that the process shares.
        generate: A model, or a function from a task to a list of asserts, that writes more tests.
            They rank the drafts, and never certify one.
        fail_fast: Stop at the first failing test. `passed` is the same, and `score` may be lower.
    """

    deterministic = thread_safe = True

    def __init__(
        self,
        sandbox: Sandbox | None = None,
        generate: "GeneratorLike | None" = None,
        *,
        fail_fast: bool = False,
    ) -> None:
        if sandbox is not None and not isinstance(sandbox, Sandbox):
            raise InputError(f"sandbox must be a Sandbox, such as LocalSandbox(), not {sandbox!r}.")
        self._sandbox = sandbox
        self._fail_fast = fail_fast
        self._write = None
        if generate is not None:  # imported late, because scoring alone does not need LangChain
            from reflexion_graph.evaluators.python.generation import as_writer

            self._write = as_writer(generate)

    @property
    def sandbox(self) -> Sandbox:
        return self._sandbox or default_sandbox()

    async def prepare(self, task: Task) -> Task:
        for name in task.forbid:
            if not _FORBIDDEN.fullmatch(name):
                raise InputError(f"forbid takes names such as eval or os.system, not {name!r}.")
        contest_rules(task)  # this reports a mistake in the rules before any token is spent
        plan = plan_checks(task.checks)
        entry_point = task.entry_point
        if not entry_point or not _ENTRY_POINT.fullmatch(entry_point):
            entry_point = find_entry_point(task.prompt, plan)
        if not entry_point and any(re.search(r"\bcandidate\b", case.text) for case in plan.cases):
            raise InputError("The checks do not name the function to call: give an entry_point.")
        checks = task.checks or find_examples(task.prompt, entry_point)
        task = task.replace(entry_point=entry_point, checks=checks)
        written = task.generated_checks
        if not written and self._write and takes_asserts(task):
            written = await self._write(task)
        return with_tests(task, written) if written else task

    def guidance(self, task: Task) -> str:
        plan = plan_checks(task.checks)
        lines = []
        modules = (names for suite in plan.suites for names in suite.imports.values())
        imported = [name for names in modules if task.entry_point in names for name in names]
        if names := dict.fromkeys(filter(None, [task.entry_point, *imported])):
            lines.append(render("code_names", names=", ".join(f"`{name}`" for name in names)))
        if task.forbid:
            lines.append(render("code_forbid", names=", ".join(f"`{n}`" for n in task.forbid)))
        if samples := _samples(task, plan):
            lines.append(render("code_checks", checks="\n".join(samples)))
        # The format comes last, because a small model rambles on after a list of checks.
        return "\n".join([*lines, render("code_script" if plan.scripts else "code_format")])

    def extract(self, task: Task, draft: Draft) -> Draft:
        reply = draft.text
        plan = plan_checks(task.checks)
        code = extract_code(
            reply,
            prompt=task.prompt,
            entry_point=task.entry_point,
            script=bool(plan.scripts),
            keep=names_used(plan),
        )
        return draft.replace(output=code, reply=reply if draft.reply is None else draft.reply)

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        program = draft.text
        if not program.strip():
            status = "cut_off" if draft.cut_off else "no_code"
            feedback = render(f"code_{status}")
            return Verdict(passed=False, basis="checks", status=status, feedback=feedback)
        if task.forbid and (use := forbidden_use(program, task.forbid)):
            feedback = render("code_forbidden", name=use[0], line=use[1])
            return Verdict(passed=False, basis="checks", status="forbidden", feedback=feedback)
        if not task.checks and task.generated_checks:
            return await observe(self.sandbox, task, program, None)
        if not task.checks:
            feedback = "The task has no checks, so the program was not run."
            return Verdict(passed=None, basis="nothing", status="no_checks", feedback=feedback)
        plan = plan_checks(task.checks)
        if leaves_builtin(plan, task.entry_point, program):
            feedback = render("code_names", names=f"`{task.entry_point}`")
            return Verdict(passed=False, basis="checks", status="error", feedback=feedback)
        trial = ProgramRun(self.sandbox, task, program, fail_fast=self._fail_fast)
        await trial.run(with_given_code(plan, task, program))
        verdict = verdict_of(trial)
        if verdict.passed is False:
            verdict = verdict.replace(stated=self._was_shown(task, verdict))
        if task.generated_checks and not trial.load_failure:
            return await observe(self.sandbox, task, program, verdict)
        return verdict

    def _was_shown(self, task: Task, verdict: Verdict) -> bool:
        """Whether the request had each failing check's input and its expected value."""
        request = _squeezed(task.prompt + self.guidance(task))
        failed = [check for check in verdict.checks if not check.passed]
        inputs = {f"stdin {clip(repr(s.stdin))}": s.stdin for s in plan_checks(task.checks).scripts}

        def has(*texts: str) -> bool:
            return any(_squeezed(text) in request for text in texts)

        names = [check.name for check in failed]
        if not names or not all(has(_call_in(n, task), inputs.get(n, n)) for n in names):
            return False
        values = (check.expected for check in failed if check.expected)
        # A prompt may spell the values of its own examples in another way.
        return all(has(value, value.strip("'\"").replace("\\n", "")) for value in values) or (
            task.checks == find_examples(task.prompt, task.entry_point)
        )

    def review(self, task: Task, attempts: Sequence[Attempt]) -> Mapping[str, Verdict]:
        return weigh(attempts) if task.generated_checks else {}


def _samples(task: Task, plan: Plan) -> list[str]:
    """A few short checks that the prompt does not show, so that the model sees how it is called."""
    samples = []  # pairs of a check and the text to look for in the prompt
    for case in plan.cases:
        if case.setup and not case.text.startswith(("import", "from", "METADATA")):
            break  # the later checks may make no sense without this set-up
        if not case.setup:
            text = re.sub(r"\bcandidate\b", task.entry_point or "candidate", case.text)
            if "listed" in case.step or case.want:
                text += f" -> {case.want[0].strip() or None if case.want else case.expects}"
            samples.append((text, _call_in(text, task)))
    samples += [(f"stdin {s.stdin!r} -> stdout {s.stdout!r}", s.stdin) for s in plan.scripts]
    lines = (line.strip() for suite in plan.suites for line in suite.text.splitlines())
    samples += [(line, line) for line in lines if _WHOLE_ASSERT.match(line)]
    shown = _squeezed(task.prompt)
    return [
        text
        for text, part in samples
        if len(text) <= _SHORT and "\n" not in text and not (part and _squeezed(part) in shown)
    ][:_SHOWN]


def _call_in(check: str, task: Task) -> str:
    """The call that a check makes, which is what a prompt would show of it."""
    text = re.sub(r"\bcandidate\b", task.entry_point or "candidate", check)
    call = re.search(r"\w+\(.*?\)(?=\s*(==|is\b|->|$))", text)
    return call[0] if call else text


def _squeezed(text: str) -> str:
    return "".join(text.replace('"', "'").split())
