import pytest

from reflexion_graph import E2BSandbox, PythonTests
from reflexion_graph.testing import CommandConformance
from reflexion_graph.types import Draft
from tests.support.conformance import RunnerConformance
from tests.support.e2b_server import serving
from tests.support.kernels import has_namespaces

pytestmark = pytest.mark.slow

TASK = {"prompt": 'def f(x):\n    """Twice x."""\n', "checks": ["assert f(3) == 6"]}
RIGHT, WRONG = "def f(x):\n    return 2 * x\n", "def f(x):\n    return x * x\n"
REPLIES = {
    "usage and output": f"```python\n{RIGHT}```\nUse:\n```python\nprint(f(1))\n```\n```\n2\n```",
    "another problem": f"```python\ndef g(x):\n    return x\n```\nSo:\n```python\n{RIGHT}```",
    "corrected": f"```python\n{WRONG}```\nThat is wrong. Corrected:\n```python\n{RIGHT}```",
    "no fence": f"Here it is:\n\n{RIGHT}",
    "unclosed fence": f"```py\n{RIGHT}",
    "after thinking": f"<think>Hm.</think>```Python3\n{RIGHT}```",
    "fence in a docstring": '```python\ndef f(x):\n    """\n    ```\n    f(1)\n    ```\n    """\n'
    "    return 2 * x\n```",
    "only a body": "    return 2 * x",
    "imports apart": "```python\nimport operator\n```\nThen:\n"
    "```python\ndef f(x):\n    return operator.mul(2, x)\n```",
    "its own checks": "```python\ndef f(x):\n    def helper(): return 2\n    return helper() * x\n"
    "print(f(5))\nassert f(1) == 3\nif __name__ == '__main__':\n    input()\n```",
}


@pytest.fixture(scope="module", autouse=True)
def stand_in():
    with pytest.MonkeyPatch.context() as patch, serving(patch) as server:
        yield server


class TestE2B(RunnerConformance):
    def make_sandbox(self, limits):
        return E2BSandbox(limits=limits, workers=2, starts_per_second=1000)

    @pytest.mark.parametrize("kind", REPLIES)
    def test_the_program_in_a_reply_passes(self, sandbox, kind):
        verdict = PythonTests(sandbox)(TASK, REPLIES[kind])
        assert (verdict.passed, verdict.isolation) == (True, "e2b+landlock+seccomp")

    def test_an_empty_reply_that_was_cut_off_says_so(self, sandbox):
        assert PythonTests(sandbox)(TASK, Draft(output="", cut_off=True)).status == "cut_off"

    def test_a_program_may_use_numpy(self, sandbox):
        reply = "import numpy\ndef f(x):\n    return numpy.sum([x, x])"
        assert PythonTests(sandbox)(TASK, reply).passed


class TestE2BCommands(CommandConformance):
    def make_runner(self):
        if not has_namespaces():
            pytest.skip("the stand-in needs namespaces to confine a command")
        return E2BSandbox(workers=2, starts_per_second=1000)
