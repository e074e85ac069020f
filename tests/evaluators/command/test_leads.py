"""Finding the lines that failing tests ran."""

import pytest

from reflexion_graph import LocalSandbox
from reflexion_graph.components.base import Lead
from reflexion_graph.dual import run_sync
from reflexion_graph.evaluators.command.leads import leads
from reflexion_graph.evaluators.command.running import Runner
from reflexion_graph.sandboxes.commands import CommandJob
from tests.support.folders import contents, fill
from tests.support.projects import FIXED, HALF, PYTEST, TESTS

pytestmark = pytest.mark.slow


def found(folder, files, command=PYTEST, **options):
    job = CommandJob(command=command, folder=fill(folder, files), discard=True, **options)
    before = contents(folder)
    with LocalSandbox() as sandbox:
        result = run_sync(leads(Runner([job.command], job, sandbox)))
    assert contents(folder) == before
    return result


@pytest.mark.parametrize(
    "options", [{"env": {"PYTHONPATH": "src"}}, {"command": f"PYTHONPATH=src {PYTEST}"}]
)
def test_the_failing_test_and_its_own_lines_are_found_with_the_users_path(tmp_path, options):
    files = {"src/calc.py": HALF, "tests/test_calc.py": TESTS}
    assert found(tmp_path, files, **options) == [
        Lead("tests/test_calc.py", 9),
        Lead("src/calc.py", 5),
    ]


def test_a_function_that_ran_on_import_is_a_lead(tmp_path):
    source = "def rate():\n    return 3\n\nRATE = rate()\n"
    test = "import calc\n\ndef test_rate():\n    assert calc.RATE == 2\n"
    assert Lead("calc.py", 2) in found(tmp_path, {"calc.py": source, "test_calc.py": test})


@pytest.mark.parametrize("command", [PYTEST, "exit 1"])
def test_passing_tests_and_other_runners_give_no_leads(tmp_path, command):
    assert found(tmp_path, {"calc.py": FIXED, "test_calc.py": TESTS}, command) == []
