"""Read the task that a command line describes, and build its evaluator."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reflexion_graph._util.decoding import decode
from reflexion_graph.checks import TestFile, has_commands
from reflexion_graph.cli.terminal import note
from reflexion_graph.components.base import Evaluator
from reflexion_graph.dual import run_sync
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.python.evaluator import PythonTests
from reflexion_graph.files import limits, read_task
from reflexion_graph.files.documents import read_document
from reflexion_graph.files.errors import located, too_large
from reflexion_graph.files.text import read_text
from reflexion_graph.types import Draft, Task, Verdict

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

_TASK_SUFFIXES = (".yaml", ".yml", ".json")
_PROMPT_SUFFIXES = (".txt", ".md", ".py")
_DEFINED = re.compile(r"^(?:async )?(?:def|class) (\w+)", re.MULTILINE)
_NOT_UTF8 = re.compile("[\ud800-\udfff]")
"""Python turns the invalid bytes of an argument into lone surrogates."""


def task_from(
    argument: str, *, checks: Sequence[str], tests: Sequence[Path], forbid: Sequence[str]
) -> Task:
    """Read a task file or a prompt, and add the checks and forbidden names from the options."""
    task = _read(argument)
    if _NOT_UTF8.search("".join([task.prompt, *checks])):
        raise InputError("The prompt or a --check is not UTF-8 text.")
    names = [name for group in forbid for name in group.replace(",", " ").split()]
    if not all(check.strip() for check in checks):
        raise InputError("A --check is empty.")
    return task.replace(
        checks=[*task.checks, *checks, *map(TestFile.read, tests)],
        forbid=[*task.forbid, *names],
    )


def rubric_from(arguments: Sequence[str]) -> list[tuple[str, float]]:
    """Read the criteria and their weights. Each `--rubric` is a file, or the text itself."""
    from reflexion_graph.evaluators.judge.rubric import Rubric

    criteria: list[tuple[str, float]] = []
    for argument in arguments:
        source: Any = argument
        if os.path.exists(argument):
            structured = argument.lower().endswith(_TASK_SUFFIXES)
            source = read_document(argument) if structured else read_text(argument)
        elif _looks_like_path(argument):
            raise InputError(f"There is no rubric file {argument}.")
        elif _NOT_UTF8.search(argument):
            raise InputError("A --rubric is not UTF-8 text.")
        with located(f"--rubric {argument!r}"):
            rubric = Rubric(source)
        criteria += zip(rubric.criteria, rubric.weights, strict=True)
    return criteria


def names_left_out(source: str, program: str) -> list[str]:
    """List the functions and classes of a Python file that its corrected version lacks."""
    before, after = (_DEFINED.findall(text) for text in (source, program))
    return [name for name in dict.fromkeys(before) if name not in after]


@contextmanager
def open_tests(
    task: Task, sandbox: str, test_writer: "BaseChatModel | None", *, judged: bool
) -> Iterator[Evaluator | None]:
    """Yield the evaluator of the task's checks, if any. `judged` says that a judge follows it."""
    from reflexion_graph.cli.factories import open_sandbox

    if has_commands(task.checks):
        from reflexion_graph.evaluators.command import CommandChecks

        if test_writer:
            raise InputError("--generate-tests writes Python tests. This task has command checks.")
        with open_sandbox(sandbox) as place:
            yield CommandChecks(place)
        return
    # This finds the prompt's examples, and refuses a bad check before any model is downloaded.
    task = run_sync(PythonTests().prepare(task))
    if not (task.checks or task.forbid or task.generated_checks or test_writer):
        if not judged:
            note("The task has no checks, so it cannot pass. Add some with --check or --tests.")
        yield None
        return
    if test_writer and not task.checks:
        note("The task has no checks, so it cannot pass. Generated tests only rank the drafts.")
    with open_sandbox(sandbox) as place:
        if any(isinstance(check, TestFile) for check in task.checks):
            # Run the tests on an empty program, to find a missing library before paying a model.
            empty = Draft(output="pass")
            run_sync(PythonTests(place).evaluate(task.replace(generated_checks=[]), empty))
        names_only = judged and not (task.checks or test_writer)
        yield ForbiddenNames(place) if names_only else PythonTests(place, test_writer)


class ForbiddenNames(PythonTests):
    """For a task with a rubric and no checks: code that avoids the names goes on to the judge."""

    deterministic = thread_safe = True

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        verdict = await super().evaluate(task, draft)
        return Verdict(passed=True, basis="checks") if verdict.status == "no_checks" else verdict


def _read(argument: str) -> Task:
    if argument == "-":
        data = sys.stdin.buffer.read(limits.DOCUMENT_BYTES + 1)
        if len(data) > limits.DOCUMENT_BYTES:
            raise too_large("stdin", limits.DOCUMENT_BYTES)
        return Task.load(decode(data, "stdin"))
    if os.path.isdir(argument):
        raise InputError(f"{argument} is a folder. Name a task file, or give the prompt itself.")
    if os.path.exists(argument):
        if not argument.lower().endswith(_PROMPT_SUFFIXES):
            return read_task(argument)
        text = read_text(argument)
        with located(argument):
            return Task.load(text)
    if _looks_like_path(argument):
        raise InputError(f"There is no task file {argument}.")
    return Task.load(argument)


def _looks_like_path(text: str) -> bool:
    """True for `tasks/sum.yml`, and false for "Write a parser for config.yml"."""
    suffixed = text.lower().endswith((*_TASK_SUFFIXES, *_PROMPT_SUFFIXES, ".jsonl"))
    in_folder = os.path.isdir(os.path.dirname(text))
    if text.split() != [text]:
        return suffixed and "\n" not in text and (in_folder or text.startswith(("./", "../", "/")))
    return suffixed or in_folder or re.fullmatch(r"[\w.~-]*([/\\][\w.-]+)+", text, re.A) is not None
