import functools
import textwrap

from reflexion_graph.dual import run_sync
from reflexion_graph.evaluators.python.evaluator import PythonTests
from reflexion_graph.sandboxes import LocalSandbox
from reflexion_graph.types import Draft, Task


@functools.cache
def shared_sandbox():
    return LocalSandbox(allow_unconfined=True)


def prepare(prompt="Write it.", **task):
    return run_sync(PythonTests().prepare(Task.load({"prompt": prompt, **task})))


def grade(program, *checks, sandbox=None, fail_fast=False, **task):
    """The verdict on a program as it stands, with no extraction."""
    tests = PythonTests(sandbox or shared_sandbox(), fail_fast=fail_fast)
    draft = Draft(output=textwrap.dedent(program))
    return run_sync(tests.evaluate(prepare(checks=list(checks), **task), draft))


def statuses(verdict):
    return [check.status or "passed" for check in verdict.checks]
