import pytest

from reflexion_graph import Budget, Command, Workspace, create_reflexion
from reflexion_graph.sandboxes import LocalSandbox
from reflexion_graph.types import Result
from tests.support.folders import fill
from tests.support.projects import PROJECT, PYTEST, Editor


@pytest.fixture
def confined():
    if not LocalSandbox.can_confine():
        pytest.skip("programs cannot be confined on this machine")


@pytest.fixture
def folder(tmp_path, confined):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def mend(folder):
    """Runs the graph on a project, with one attempt for each set of edits."""

    def mend(*turns, files=PROJECT, command=PYTEST, protect=None, **options):
        check = Command(command, Workspace(fill(folder, files), protect), **options)
        mend.actor = Editor(folder, *turns)
        budget = Budget(attempts=len(turns))
        graph = create_reflexion(mend.actor, check, strategy="self-debug", budget=budget)
        return Result.load(graph.invoke({"task": "Fix it."})["result"])

    return mend
