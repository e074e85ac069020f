"""The store's size, and restoring when there is too much to save."""

import os
import random
import shutil
import subprocess
import sys

import pytest

from reflexion_graph import Workspace
from tests.support.folders import fill

FILL_THE_DISK = """
import contextlib, pathlib, sys
from reflexion_graph import InputError, Workspace
root = pathlib.Path(sys.argv[1], "project")
root.mkdir()
(root / "a.txt").write_text("start")
workspace = Workspace(root, store=sys.argv[2])
workspace.lock("run")
start = workspace.snapshot()
(root / "a.txt").write_text("my edit")
(root / "z").mkdir()
with contextlib.suppress(OSError), open("/dev/urandom", "rb") as source:
    with open(root / "z/junk", "wb", buffering=0) as junk:
        while True:
            junk.write(source.read(4096))
with contextlib.suppress(InputError):
    workspace.snapshot(start)
replaced = workspace.restore(start)
print((root / "a.txt").read_text(), workspace.read(replaced, "a.txt").decode(), sep=", ")
"""


@pytest.mark.slow
def test_edits_of_a_large_file_are_packed_and_all_come_back(root, workspace):
    words, states, sizes = random.Random(1), {}, []
    lines = [f"{words.randbytes(28).hex()}\n" for _ in range(18_000)]
    for number in range(25):
        lines[number] = f"edit {number}\n"
        fill(root, {"big.txt": (text := "".join(lines))})
        states[workspace.snapshot()] = text.encode()
        sizes.append(sum(file.stat().st_size for file in workspace.store.rglob("*")))
    assert max(sizes) < 6 * sizes[0]
    assert all(Workspace(root).read(state, "big.txt") == text for state, text in states.items())


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_BYTES"])
def test_a_file_that_is_too_large_blocks_no_restore_and_is_not_lost(
    root, workspace, monkeypatch, limit
):
    monkeypatch.setattr(f"reflexion_graph.workspace.scan.{limit}", 50)
    fill(root, {"a.txt": "start", "grown.txt": "small"})
    start = workspace.snapshot()
    fill(root, {"a.txt": "broken", "grown.txt": "y" * 99, "new.bin": "x" * 99})
    workspace.snapshot(start)
    assert "new.bin" in workspace.ignored()
    Workspace(root).restore("start")
    texts = [(root / name).read_text() for name in ("a.txt", "grown.txt", "new.bin")]
    assert texts == ["start", "small", "x" * 99]
    assert [file.read_text() for file in workspace.store.glob("displaced/*/*")] == ["y" * 99]


@pytest.mark.slow
@pytest.mark.parametrize("store", ["disk/store", "elsewhere"])
def test_a_restore_works_on_a_full_disk_and_saves_what_it_replaces(tmp_path, store):
    (disk := tmp_path / "disk").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=20m x "$0" && exec "$@"', disk]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("a small disk cannot be mounted here")
    script = [sys.executable, "-c", FILL_THE_DISK, disk, tmp_path / store]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([*mounted, *script], text=True, env=env) == "start, my edit\n"


def test_the_reserve_lasts_only_as_long_as_a_run(workspace):
    workspace.lock("run")
    workspace.unlock("run")
    assert sum(file.stat().st_size for file in workspace.store.rglob("*")) < 100_000
