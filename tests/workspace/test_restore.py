"""Snapshot and restore are exact, and lose nothing."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflexion_graph import InputError, Workspace
from reflexion_graph.workspace import folder
from tests.support.folders import commit, contents, fill, git

ODD = [" ", "-rf", "new\nline", 'q"\\', "*", ":(top)", "é", "e\u0301", "\udcff", ".GIT", "git~1"]
NAMES = st.sampled_from(["a", "b", "c"]) | st.sampled_from([*ODD, ".gitmodules", "x" * 255])
FILES = st.tuples(
    st.sampled_from([0o644, 0o600, 0o755, 0o444, 0o664, 0o4711]),
    st.sampled_from([b"", b"a\r\nb\n", b"$Id$"]) | st.binary(max_size=20),
)
LINKS = st.sampled_from(["a", "..", "../outside", "missing", "\udcff"])
TREES = st.dictionaries(
    NAMES,
    st.recursive(
        FILES | LINKS,
        lambda inner: st.tuples(
            st.sampled_from([0o755, 0o700, 0o555, 0o1777]),
            st.dictionaries(NAMES, inner, max_size=3),
        ),
        max_leaves=6,
    ),
    max_size=4,
)


def build(root, tree):
    for name, what in tree.items():
        path = root / name
        if isinstance(what, str):
            path.symlink_to(what)
            continue
        if isinstance(what[1], bytes):
            path.write_bytes(what[1])
        else:
            path.mkdir()
            build(path, what[1])
        path.chmod(what[0])


def empty(root):
    for path in root.iterdir():
        if path.is_dir() and not path.is_symlink():
            path.chmod(0o700)
            empty(path)
            path.rmdir()
        else:
            path.unlink()


@pytest.mark.slow
@settings(max_examples=30)
@given(st.lists(TREES, min_size=2, max_size=3))
def test_any_state_comes_back_exactly_from_any_other(trees):
    with tempfile.TemporaryDirectory() as place:
        root, outside = Path(place, "project"), fill(Path(place, "outside"), {"a": "mine"})
        root.mkdir()
        workspace, states = Workspace(root, store=Path(place, "store")), []
        untouched = contents(outside)
        for tree in trees:
            empty(root)
            build(root, tree)
            states.append((workspace.snapshot(), contents(root)))
        for name, expected in [*states, *reversed(states)]:
            workspace.restore(name)
            assert contents(root) == expected
            assert workspace.snapshot(name) == name
        assert contents(outside) == untouched


def test_what_a_restore_replaces_is_saved_first(root, workspace):
    start = Workspace(fill(root, {"a.py": "one"})).snapshot()
    edited = contents(fill(root, {"a.py": "two", "notes/new.txt": "mine"}))
    replaced = workspace.restore(start)
    assert os.listdir(root) == ["a.py"]
    assert [saved.label for saved in workspace.history()] == ["start", "replaced", "restored"]
    Workspace(root).restore(replaced[:8])
    assert contents(root) == edited


def test_an_edit_made_during_a_restore_is_saved_too(root, workspace, monkeypatch):
    start = Workspace(fill(root, {"a.py": "one"})).snapshot()
    fill(root, {"a.py": "two"})
    edits, apply = [{"a.py": "typed just now"}], folder.apply_changes

    def edit_then_apply(*arguments):
        fill(root, edits.pop() if edits else {})
        apply(*arguments)

    monkeypatch.setattr(folder, "apply_changes", edit_then_apply)
    assert workspace.read(workspace.restore(start), "a.py") == b"typed just now"
    assert (root / "a.py").read_text() == "one"


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(root, workspace):
    before = (fill(root, {"a.py": "a - b"}) / "a.py").stat()
    start = workspace.snapshot()
    fill(root, {"a.py": "a + b"})
    os.utime(root / "a.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert workspace.changed(start, workspace.snapshot(start)) == {"a.py": "modified"}


@pytest.mark.parametrize("paths", [None, ["src/a.py", "b.py", "c.py"]])
def test_a_restore_writes_through_no_link(root, workspace, tmp_path, paths):
    outside = fill(tmp_path / "outside", {"a.py": "theirs", "b.py": "theirs", "c.py": "theirs"})
    expected, untouched = (
        contents(fill(root, {"src/a.py": "a", "b.py": "b", "c.py": "c"})),
        contents(outside),
    )
    start = workspace.snapshot()
    empty(root)
    (root / "src").symlink_to(outside)
    (root / "b.py").symlink_to(outside / "b.py")
    os.link(outside / "c.py", root / "c.py")
    workspace.restore(start, paths)
    assert (contents(root), contents(outside)) == (expected, untouched)


def test_chosen_paths_come_back_alone(root, workspace):
    fill(root, {"a.py": "1", "tests/t.py": "1", "tests/u.py": "1"})
    start = workspace.snapshot()
    shutil.rmtree(root / "tests")
    fill(root, {"a.py": "2", "new/conftest.py": "2", "new/keep.py": "2"})
    paths = ["tests/t.py", "new/conftest.py"]
    foreseen = workspace.revert(workspace.snapshot(start), start, paths)
    workspace.restore(start, paths)
    assert workspace.snapshot(start) == foreseen
    assert workspace.changed(start, foreseen) == {
        "a.py": "modified",
        "new/keep.py": "added",
        "tests/u.py": "deleted",
    }


def test_the_repository_is_not_touched_and_its_settings_change_no_byte(
    root, workspace, monkeypatch
):
    attributes = "* text=auto eol=crlf ident filter=upper\n"
    commit(fill(root, {"a.txt": b"a\r\nb\n$Id$", "b.txt": "1"}))
    fill(root, {"b.txt": "stashed"})
    git(root, "stash", "-q")
    fill(root, {"b.txt": "staged"})
    git(root, "add", "b.txt")
    git(root, "config", "filter.upper.clean", "tr a-z A-Z")
    fill(root, {"b.txt": "not staged", ".gitattributes": attributes, ".git/index.lock": ""})
    monkeypatch.setenv("GIT_INDEX_FILE", str(root / ".git/index"))  # as inside a hook
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(root / ".git/objects"))
    expected, start = contents(root), workspace.snapshot()
    fill(root, {"a.txt": "x", "b.txt": "x"})
    workspace.restore(start)
    assert contents(root) == expected


def test_the_files_of_a_nested_repository_are_saved_and_its_history_is_left(root, workspace):
    commit(fill(root / "vendor/lib", {"lib.c": "1"}))
    expected, start = contents(root), workspace.snapshot()
    assert workspace.files(start) == ["vendor/lib/lib.c"]
    fill(root, {"vendor/lib/lib.c": "2"})
    workspace.restore(start)
    assert contents(root) == expected


def test_ignored_files_in_the_way_are_moved_to_the_store(root, workspace):
    fill(root, {".gitignore": "out/\n", "out": "a script"})
    start = workspace.snapshot()
    (root / "out").unlink()
    fill(root, {"out/results.csv": "precious"})
    workspace.restore(start)
    assert (root / "out").read_text() == "a script"
    assert [p.read_text() for p in workspace.store.glob("displaced/*/out/*")] == ["precious"]


def test_a_pipe_is_left_alone(root, workspace):
    os.mkfifo(root / "pipe")
    workspace.restore(workspace.snapshot())
    assert (root / "pipe").is_fifo()


@pytest.mark.parametrize("name", ["beef", "0" * 40, "", "--help"])
def test_an_unknown_state_is_refused_and_changes_nothing(root, workspace, name):
    expected = contents(fill(root, {"a.py": "1"}))
    workspace.snapshot()
    with pytest.raises(InputError, match=r"no saved state|missing"):
        workspace.restore(name)
    assert contents(root) == expected


def test_clean_up_leaves_no_litter_and_keeps_the_ignored_files_that_were_there(root, workspace):
    expected = contents(fill(root, {".gitignore": "*.o\nbuild/\n", "a.c": "1", "old.o": "mine"}))
    before, ignored = workspace.snapshot(), workspace.ignored()
    fill(root, {"a.c": "2", "a.out": "", "build/x": "", "new/a.o": ""})
    assert workspace.clean_up(before, ignored) == {"a.c": "modified", "a.out": "added"}
    assert contents(root) == expected


def test_clean_up_loses_no_ignored_data_that_appeared_meanwhile(root, workspace):
    fill(root, {".gitignore": "data/\n*.bin\n"})
    before, ignored = workspace.snapshot(), workspace.ignored()
    mine = {"data/rows.csv": "precious", "large.bin": "x" * 2_000_000}
    fill(root, mine)
    workspace.clean_up(before, ignored)
    kept = Path(os.environ["REFLEXION_STATE"]).glob("**/displaced/**/*.*")
    assert set(mine.values()) <= {file.read_text() for file in kept if file.is_file()}


def test_clean_up_does_not_take_an_ignored_folder_that_was_moved_for_litter(root, workspace):
    fill(root, {".gitignore": "data*/", "data/rows.csv": "precious"})
    before, ignored = workspace.snapshot(), workspace.ignored()
    (root / "data").rename(root / "data.bak")
    workspace.clean_up(before, ignored)
    assert (root / "data.bak/rows.csv").read_text() == "precious"


def test_files_and_folders_that_an_attempt_has_locked_up_are_restored(root, workspace):
    expected = contents(fill(root, {"src/a.py": "1"}))
    start = workspace.snapshot()
    fill(root, {"src/a.py": "2", "new/b.py": "3"})
    for path in ("src/a.py", "src", "new/b.py", "new"):
        (root / path).chmod(0)
    assert workspace.read(workspace.restore(start), "new/b.py") == b"3"
    assert contents(root) == expected


def test_write_keeps_the_mode_and_stays_inside(root, workspace, tmp_path):
    outside = fill(tmp_path / "outside", {"a": "theirs"})
    (fill(root, {"run.sh": "old"}) / "run.sh").chmod(0o750)
    (root / "folder").symlink_to(outside)
    (root / "file").symlink_to(outside / "a")
    for path in ("run.sh", "file", "new/b"):
        workspace.write(path, b"new")
    for path in ("folder/a", "../outside/a", str(outside / "a"), ""):
        with pytest.raises(InputError):
            workspace.write(path, b"new")
    assert contents(root)["run.sh"] == (0o100750, b"new")
    assert [(root / path).read_text() for path in ("file", "new/b")] == ["new", "new"]
    assert (outside / "a").read_text() == "theirs"
