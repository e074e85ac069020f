"""What a snapshot leaves out."""

import sqlite3
from contextlib import closing

import pytest

from reflexion_graph import Workspace
from tests.support.folders import commit, contents, fill, git

RULES = """\
*.log
!keep.log
/top
build/
docs/**/*.tmp
data/*
!data/kept
cache/**
\\#hash
spaces  \r
[ab].o
[[:digit:]].n
{x,y}
odd[
back\\
!
"""
PATHS = """\
a.log keep.log top sub/top build/x sub/build/x other/build docs/a.tmp docs/a/b/c.tmp a.tmp data/x
data/kept/y data/dir/z cache/a/b sub/cache #hash spaces a.o c.o 1.n x {x,y} back .hidden.log
sub/a.log sub/only sub/deep/only sub/personal sub/local"""


def saved(workspace):
    return set(workspace.files(workspace.snapshot()))


@pytest.mark.parametrize("folder", [".", "sub"])
def test_the_rules_are_those_of_git(root, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(fill(tmp_path / "home", {".config/git/ignore": "personal"})))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    commit(fill(root, {"sub/build/tracked": "", "sub/tracked.log": ""}))
    rules = {".gitignore": RULES, "sub/.gitignore": "!a.log\n/only", ".git/info/exclude": "local"}
    fill(root, dict.fromkeys(PATHS.split(), "") | rules)
    listed = git(root / folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    assert saved(Workspace(root / folder)) == set(listed.split("\0")[:-1])


def test_a_folder_that_its_repository_ignores_is_saved_all_the_same(root):
    git(fill(root, {".gitignore": "*", "scratch/a.py": ""}), "init", "-q")
    assert saved(Workspace(root / "scratch")) == {"a.py"}


def test_an_attempt_that_edits_the_rules_neither_hides_nor_exposes_a_file(root, workspace):
    fill(root, {".gitignore": "private\n", "private": "1", "a.py": "1"})
    expected, start = contents(root), workspace.snapshot()
    fill(root, {".gitignore": "*.py\n", "a.py": "2", "new/.gitignore": "*", "new/conftest.py": ""})
    resumed = Workspace(root)
    changed = resumed.changed(start, resumed.snapshot(start))
    assert set(changed) == {".gitignore", "a.py", "new/.gitignore", "new/conftest.py"}
    resumed.restore(start)
    assert contents(root) == expected


def test_a_restore_leaves_ignored_files_as_they_are_now(root, workspace):
    fill(root, {".gitignore": "*.log", "a.log": "1"})
    start = workspace.snapshot()
    expected = contents(fill(root, {"a.log": "2", "new/b.log": "2"}))
    workspace.restore(start)
    assert contents(root) == expected


def test_a_virtual_environment_the_store_and_an_open_database_are_left_out(root):
    fill(root, {"env/pyvenv.cfg": "", "env/lib/x.py": "", "a.py": ""})
    with closing(sqlite3.connect(root / "checkpoints.db")) as database:
        database.execute("create table t (x)")
        assert saved(Workspace(root, store=root / "store")) == {"a.py"}
