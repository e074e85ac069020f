import subprocess
import sys

import pytest

from reflexion_graph import InputError, Workspace
from tests.support.folders import contents, fill


@pytest.mark.parametrize("other", [".", "..", "src", "../link"])
def test_a_second_run_is_refused_until_the_first_ends(root, workspace, other):
    (root / "src").mkdir()
    (root / "../link").symlink_to(root)
    workspace.lock("first")
    with pytest.raises(InputError, match="Another run"):
        Workspace(root / other).lock("second")
    workspace.unlock("first")
    Workspace(root / other).lock("second")


def test_one_object_serves_one_run_at_a_time(workspace):
    workspace.lock("first")
    workspace.lock("first")
    workspace.unlock("second")
    with pytest.raises(InputError, match="Another run"):
        workspace.lock("second")


def test_runs_in_sibling_folders_do_not_meet(root, workspace):
    sibling = fill(root.with_name("project2"), {"a": ""})
    workspace.lock("first")
    assert Workspace(sibling).files(Workspace(sibling).snapshot()) == ["a"]


def test_nobody_restores_under_a_run(root, workspace):
    start = workspace.snapshot()
    expected = contents(fill(root, {"a": ""}))
    with workspace.reserved():
        workspace.lock("run")
        workspace.unlock("run")
        with pytest.raises(InputError, match="Another run"):
            Workspace(root).restore(start)
    assert contents(root) == expected


@pytest.mark.slow
def test_a_killed_process_leaves_no_lock(root, workspace):
    code = (
        "import sys; from reflexion_graph import Workspace\n"
        "held = Workspace(sys.argv[1]); held.lock('run'); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, root], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(InputError, match="Another run"):
            workspace.lock("mine")
        other.kill()
    workspace.lock("mine")
