import json
import subprocess
import sys

import pytest

from reflexion_graph import PythonTests
from reflexion_graph.sandboxes import Limits, LocalSandbox, Sandbox, runner_script
from reflexion_graph.testing import CommandConformance, SandboxConformance
from tests.support.conformance import RunnerConformance
from tests.support.grading import grade, statuses
from tests.support.kernels import NO_NAMESPACES, has_namespaces, python_on


@pytest.mark.slow
class TestLocal(RunnerConformance):
    def make_sandbox(self, limits):
        if not LocalSandbox.can_confine():
            pytest.skip("this kernel cannot confine")
        return LocalSandbox(limits=limits)


@pytest.mark.slow
class TestPortable(RunnerConformance):
    confines = False

    def make_sandbox(self, limits):
        return LocalSandbox(limits=limits, portable=True, allow_unconfined=True)


@pytest.fixture(scope="class")
def no_namespaces(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "executable", python_on(NO_NAMESPACES, tmp_path_factory.mktemp("bin")))
        yield


@pytest.mark.usefixtures("no_namespaces")
class TestLocalWithoutNamespaces(TestLocal):
    pass


@pytest.mark.slow
class TestLocalCommands(CommandConformance):
    def make_runner(self):
        if not has_namespaces():
            pytest.skip("this kernel gives no namespaces")
        return LocalSandbox()


@pytest.mark.slow
@pytest.mark.usefixtures("no_namespaces")
class TestCommandsWithoutNamespaces(CommandConformance):
    loopback = False

    def make_runner(self):
        if not LocalSandbox.can_confine():
            pytest.skip("this kernel cannot confine")
        return LocalSandbox()


@pytest.mark.slow
class TestPortableCommands(CommandConformance):
    confines = False

    def make_runner(self):
        return LocalSandbox(portable=True, allow_unconfined=True)


@pytest.mark.slow
def test_a_users_own_sandbox_needs_one_method():
    class Own(Sandbox):
        def run(self, job):
            command = [sys.executable, "-I", "-S", "-"]
            return json.loads(subprocess.check_output(command, input=runner_script(job), text=True))

    with Own() as sandbox:
        verdict = grade("f = '😀'.count", "assert f('😀') == 1", "f('a') == 1", sandbox=sandbox)
    assert statuses(verdict) == ["passed", "failed"]


def test_the_suite_notices_a_sandbox_that_does_not_confine(tmp_path):
    with (
        LocalSandbox(portable=True, allow_unconfined=True) as sandbox,
        pytest.raises(AssertionError, match="secret"),
    ):
        SandboxConformance().test_host_files_are_out_of_reach(sandbox, tmp_path)


def test_printing_that_outruns_the_portable_watch_is_still_labelled_as_output():
    limits = Limits(output_mb=0.01, file_mb=0.02)
    program = "def f(x):\n    while x: print('x' * 1000)\n    return 0"
    task = {"prompt": "f", "checks": ["assert f(0) == 0", "assert f(1) == 0"]}
    with LocalSandbox(limits=limits, allow_unconfined=True, portable=True) as sandbox:
        verdict = PythonTests(sandbox)(task, program)
    assert (verdict.status, verdict.score) == ("output_limit", 0.5)
