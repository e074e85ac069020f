"""Kill `reflexion fix` at random moments, and check that no file is lost.

    python benchmarks/workspace_kills.py [--kills 200] [--seed 0]

The folder is a repository with staged, unstaged, untracked and ignored work. The agent is a script
that rewrites, deletes and adds files. Half of the kills also take every child process, git
included. After a kill the user writes a file. Then the run is either undone, or run again and then
undone. That file must survive, and everything else must be back byte for byte, `.git` included.
"""

import argparse
import contextlib
import importlib
import itertools
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from reflexion_graph import Workspace
from reflexion_graph.cli import main as reflexion

SET_UP = r"""
mkdir src empty; for n in $(seq 120); do printf "line $n\r\n" > src/$n; done
echo 0 > level; echo .env > .gitignore; echo KEY=1 > .env; ln -s src/1 link; chmod 600 src/2
git init -q; git add -A; git -c user.name=b -c user.email=b@example.com commit -qm Start
echo staged >> src/3; git add src/3; echo unstaged >> src/3; echo untracked > notes
"""
CHECK = r"""
echo 1..2; echo litter > a.out
for n in 1 2; do [ "$(cat level)" -ge $n ] || { printf 'not '; bad=1; }; echo "ok $n - t$n"; done
exit ${bad:-0}
"""
# Its turns are: better, worse, and right.
AGENT = r"""
echo >> ../turns; turn=$(wc -l < ../turns)
for n in $(seq 40 120); do echo "turn $turn" > src/$n; done
rm -rf notes link empty src/2?; mkdir -p new/$turn; echo x > new/$turn/file; : > .gitignore
case $turn in 1) echo 1;; 2) echo 0;; *) echo 2;; esac > level
"""
FIX = ["fix", "--run", CHECK, "--agent", AGENT, "--strategy", "resample", "--attempts", "3"]


def contents(root: Path) -> dict[Path, tuple[int, object]]:
    def read(path: Path) -> object:
        return path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()

    return {path: (path.lstat().st_mode, read(path)) for path in root.rglob("*")}


def start(root: Path, *arguments: str) -> multiprocessing.process.BaseProcess:
    """The real command in a fork, so that the kills fall in its work and not in its imports."""

    def run() -> None:
        os.chdir(root)
        log = os.open(root.with_name("log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        reflexion(arguments)

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    return process


def finish(root: Path, *arguments: str) -> None:
    (process := start(root, *arguments)).join()
    assert process.exitcode == 0, root.with_name("log").read_text()


def trial(place: Path, delay: float, *, everything: bool, again: bool) -> str | None:
    """What the kill left, or None if the run ended before it."""
    root = fresh(place)
    before = contents(root)
    process = start(root, *FIX)
    process.join(delay)
    if process.exitcode is not None:
        return None
    children = psutil.Process(process.pid).children(recursive=True)
    for victim in [process, *(children if everything else [])]:
        with contextlib.suppress(psutil.NoSuchProcess):
            victim.kill()
    process.join()
    time.sleep(0.3)  # as long as the quickest user would take
    left = "untouched" if contents(root) == before else "changed"
    (root / "later").write_text("mine")
    workspace = Workspace(root)
    first = next((saved.snapshot for saved in workspace.history()), None)
    if again:
        finish(root, *FIX)
        assert (root / "later").read_text() == "mine"
    if first:
        finish(root, "restore", first[:12])
        assert any(workspace.read(s.snapshot, "later") == b"mine" for s in workspace.history())
    elif again:
        finish(root, "restore", "start")
    after = contents(root)
    after.pop(root / "later", None)
    assert after == before, sorted({path for path, _ in after.items() ^ before.items()})
    return left


def fresh(place: Path) -> Path:
    shutil.rmtree(place / "trial", ignore_errors=True)
    os.environ["REFLEXION_STATE"] = str(place / "trial/state")
    return Path(shutil.copytree(place / "template", place / "trial/project", symlinks=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in (
        "cli.app",
        "cli.factories",
        "cli.fixing",
        "cli.watching",
        "actors.editor",
        "graph",
    ):
        importlib.import_module(f"reflexion_graph.{name}")
    dice, found = random.Random(arguments.seed), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        (template := Path(folder, "template")).mkdir()
        subprocess.run(SET_UP, shell=True, cwd=template, check=True)
        for turn in itertools.count():
            if (n := found.total()) == arguments.kills:
                break
            if turn % 20 == 0:  # timed again and again, since the machine's load may change
                root, began = fresh(template.parent), time.perf_counter()
                finish(root, *FIX)
                whole = time.perf_counter() - began
                print(f"{n} kills so far; a whole run takes {whole:.1f} s", file=sys.stderr)
            delay = dice.uniform(0, whole)
            if left := trial(template.parent, delay, everything=n % 2 == 0, again=n % 4 in (1, 2)):
                found[left] += 1
    print(
        f"{found.total()} kills, and no file lost. "
        f"{found['changed']} of them left the folder changed."
    )


if __name__ == "__main__":
    main()
