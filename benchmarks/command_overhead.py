"""What a `Command` verdict adds to a two-second pytest suite, against a plain run of it.

python benchmarks/command_overhead.py [--files 50000] [--rounds 15]

The suite's 100 tests sleep, so that it takes two seconds on any machine. A verdict is the engine's
`evaluate` step after a one-file edit: a restore, the guards, the confined run, reading its results
and cleaning up. The two kinds of run alternate. On a busy machine, trust the CPU time.
"""

import argparse
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from reflexion_graph import Command, Draft, Task, Workspace
from reflexion_graph.dual import run_sync

COMMAND = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {shlex.quote(sys.executable)} -m pytest -q tests"
TESTS = """\
import time, pytest, calc

@pytest.mark.parametrize("n", range(100))
def test_add(n):
    time.sleep({pause})
    assert calc.add(n, 1) == n + 1
"""
SOURCE = "def add(a, b):\n    return a + b\n"


def clocks() -> tuple[float, float]:
    """Wall-clock time, and the CPU time of this process and its children."""
    used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return time.perf_counter(), sum(each.ru_utime + each.ru_stime for each in used)


def since(began: tuple[float, float]) -> list[float]:
    return [now - then for now, then in zip(clocks(), began, strict=True)]


def plain(folder: Path) -> list[float]:
    began = clocks()
    subprocess.run(COMMAND, shell=True, cwd=folder, check=True, capture_output=True)
    return since(began)


def make_project(folder: Path, files: int) -> None:
    for number in range(files):
        file = folder / "src" / str(number // 50) / f"{number}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(str(number))
    (folder / "tests").mkdir(parents=True)
    (folder / ".gitignore").write_text("__pycache__\n.pytest_cache\n")
    (folder / "calc.py").write_text(SOURCE)
    (folder / "tests" / "test_calc.py").write_text(TESTS.format(pause=0))
    rest = max(0.0, 2 - min(plain(folder)[1] for _ in range(3)))
    (folder / "tests" / "test_calc.py").write_text(TESTS.format(pause=rest / 100))
    plain(folder)


async def verdict(check: Command, task: Task, folder: Path, number: int) -> list[float]:
    (folder / "calc.py").write_text(f"{SOURCE}# {number}\n")
    snapshot = await check.snapshot(task)
    began = clocks()
    await check.restore(task, snapshot)
    found = await check.evaluate(task, Draft(output="Done.", snapshot=snapshot))
    seconds = since(began)
    if (found.passed, found.data["passed"]) != (True, 100):
        sys.exit(found.feedback)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=500, help="other files in the project")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "project")
        make_project(folder, options.files)
        check = Command(COMMAND, Workspace(folder, store=Path(name, "store")), refactor=True)
        task = run_sync(check.prepare(Task(prompt="Fix it.")))
        pairs = [
            (run_sync(verdict(check, task, folder, number)), plain(folder))
            for number in range(options.rounds)
        ]
    for label, pick in (("median", statistics.median), ("fastest", min)):
        ours, peer = (pick(wall for wall, _ in runs) for runs in zip(*pairs, strict=True))
        print(f"{label}: plain {peer:.3f} s, verdict {ours:.3f} s, {ours / peer - 1:+.1%}")
    added = statistics.median(ours[1] - peer[1] for ours, peer in pairs)
    print(f"CPU time added: {added:.3f} s, {added / 2:.1%} of two seconds")


if __name__ == "__main__":
    main()
