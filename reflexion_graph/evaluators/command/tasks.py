"""`CommandChecks`: the evaluator for tasks that carry their own commands."""

from statistics import fmean

from reflexion_graph._util.text import paragraphs
from reflexion_graph.checks import CommandCheck
from reflexion_graph.components.base import Evaluator
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.command.evaluator import Command, as_runner
from reflexion_graph.prompts import render
from reflexion_graph.sandboxes.base import Sandbox
from reflexion_graph.sandboxes.commands import CommandRunner
from reflexion_graph.types import Draft, Task, Verdict

_SECONDS = 60


class CommandChecks(Evaluator):
    """Runs the file in a reply against a task's command checks, each in a temporary folder.

    A draft passes if every check does, and its score is the mean of theirs.
    """

    deterministic = thread_safe = True

    def __init__(self, sandbox: Sandbox | CommandRunner | None = None) -> None:
        self._sandbox = as_runner(sandbox)

    async def prepare(self, task: Task) -> Task:
        for command in self._commands(task):
            task = await command.prepare(task)
        return task

    def guidance(self, task: Task) -> str:
        *others, last = self._commands(task)
        return paragraphs(
            *(render("command_goal", command=c.command) for c in others), last.guidance(task)
        )

    def extract(self, task: Task, draft: Draft) -> Draft:
        return self._commands(task)[0].extract(task, draft)

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        verdicts = [await command.evaluate(task, draft) for command in self._commands(task)]
        failures = [verdict for verdict in verdicts if not verdict.passed]
        return (failures or verdicts)[0].replace(
            score=fmean(verdict.score or 0 for verdict in verdicts),
            feedback=paragraphs(*dict.fromkeys(v.feedback for v in failures or verdicts)),
            checks=[check for verdict in verdicts for check in verdict.checks],
        )

    def _commands(self, task: Task) -> list[Command]:
        checks = [check for check in task.checks if isinstance(check, CommandCheck)]
        if not checks:
            raise InputError("CommandChecks needs a task with a check such as {command, write}.")
        if len(checks) < len(task.checks):
            raise InputError("A task cannot have both command checks and Python checks.")
        if task.forbid:
            raise InputError("forbid is for Python checks. A command check cannot enforce it.")
        if len(names := sorted({check.write for check in checks})) > 1:
            raise InputError(f"A draft is one file, but the checks write {' and '.join(names)}.")
        return [
            Command(
                check.command,
                write=check.write,
                files=check.files,  # type: ignore[arg-type]  # it refuses a file that was not read
                sandbox=self._sandbox,
                timeout=check.timeout or _SECONDS,
                expect=check.expect,
            )
            for check in checks
        ]
