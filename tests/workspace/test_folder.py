"""Diffs, protected files, limits and mistakes."""

import pickle
import shutil

import pytest

from reflexion_graph import InputError, Workspace
from tests.support.folders import contents, fill, git


def test_a_diff_is_a_patch_that_git_applies(root, workspace):
    fill(root, {"a.py": "1\n2\n", "gone": "x\n", "run.sh": "", "no newline": "a"})
    start = workspace.snapshot()
    (root / "gone").unlink()
    (root / "run.sh").chmod(0o755)
    expected = contents(fill(root, {"a.py": "1\n3\n", "new/é.py": "y\n", "no newline": "b"}))
    fill(root.parent, {"patch": workspace.diff(start, workspace.snapshot(start))})
    workspace.restore(start)
    git(root, "apply", "../patch")
    assert contents(root) == expected


def test_a_diff_shows_no_secret_no_binary_and_no_cache(root, workspace, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "hunter4")
    fill(root, {".env": "A=hunter2\n", "keys/site.pem": "hunter3\n"})
    start = workspace.snapshot()
    (root / "keys/site.pem").rename(root / "moved")
    fill(root, {".env": "B=1\n", "a.py": "'hunter4'\n", "x.png": b"\0", "__pycache__/a.pyc": ""})
    diff = workspace.diff(start, workspace.snapshot(start))
    assert "hunter" not in diff and "pycache" not in diff
    assert "b/.env" in diff and "Binary files /dev/null and b/x.png differ" in diff


def test_a_diff_names_modes_and_odd_paths_and_none_of_the_stores_own_files(root, workspace):
    fill(root, {"key": "1\n", "a": "2\n"})
    start = workspace.snapshot()
    (root / "a").unlink()
    fill(root, {"a/b": "3\n", "a/.env": "hunter2\n", ":!*": "4\n", "c\nindex 1..2": "5\n"})
    for name in ("key", "a/b"):
        (root / name).chmod(0o600)
    diff = workspace.diff(start, workspace.snapshot(start))
    assert {"-2", "+3", "+4", "+5"} <= set(diff.split("\n")) and "to 100600" in diff
    assert "hunter2" not in diff and ".reflexion" not in diff


@pytest.mark.parametrize("pattern", ["tests/**", "tests", "tests/", "./tests", "**/*.py", "test_*"])
def test_the_usual_ways_to_write_a_pattern(root, pattern):
    workspace = pickle.loads(pickle.dumps(Workspace(root, protect=pattern)))
    assert workspace.protects("tests/unit/test_a.py") and not workspace.protects("src/tests.js")


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("MAX_FILES", "at most 1 files"),
        ("MAX_FILE_BYTES", "a/b/c is over"),
        ("MAX_BYTES", "GB to save"),
        ("MAX_DEPTH", "deep"),
    ],
)
def test_past_a_limit_the_folder_is_refused(root, workspace, monkeypatch, limit, message):
    monkeypatch.setattr(f"reflexion_graph.workspace.scan.{limit}", 1)
    fill(root, {"a/b/c": "12"})
    with pytest.raises(InputError, match=message):
        workspace.snapshot()


def test_what_a_kill_leaves_in_the_store_or_the_folder_does_no_harm(root, workspace):
    expected = contents(fill(root, {f"f{n}": str(n) for n in range(120)}))
    start = workspace.snapshot()
    for index in workspace.store.glob("objects/pack/*.idx"):
        index.rename(index.with_suffix(".keep"))
    with (workspace.store / "history.jsonl").open("a") as history:
        history.write('\n{"snapshot": "ab')
    fill(root, {".reflexion-partial": "half"})
    assert Workspace(root).snapshot() == start
    assert (len(workspace.history()), workspace.read(start, "f7")) == (2, b"7")
    assert contents(root) == expected


def test_a_deleted_store_is_filled_again(root, workspace):
    fill(root, {"a": "1"})
    workspace.snapshot()
    shutil.rmtree(workspace.store)
    assert workspace.read(workspace.snapshot(), "a") == b"1"


def test_a_store_that_cannot_be_written_is_named(root):
    fill(root.parent, {"file": ""})
    with pytest.raises(InputError, match="REFLEXION_STATE"):
        Workspace(root, store=root.parent / "file/store").snapshot()
