"""A snapshot after a one-file edit in a large tree, against `git status` in the same tree.

python benchmarks/snapshot_speed.py [--files 50000]
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from reflexion_graph import Workspace

ROUNDS = 21
FILES_PER_FOLDER = 50


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    count = parser.parse_args().files
    with tempfile.TemporaryDirectory() as place:
        root = Path(place, "tree")
        folders = [root / f"p{n // 25}" / f"m{n % 25}" for n in range(count // FILES_PER_FOLDER)]
        for folder in folders:
            folder.mkdir(parents=True)
            for number in range(FILES_PER_FOLDER):
                (folder / f"f{number}.py").write_text(f"NAME = '{folder.name}/{number}'\n" * 20)
        (root / ".gitignore").write_text("__pycache__/\n*.log\n/build\n")

        def git(*arguments: str) -> None:
            settings = ["-c", "user.name=b", "-c", "user.email=b@example.com", "-c", "gc.auto=0"]
            subprocess.run(
                ["git", *settings, *arguments], cwd=root, check=True, capture_output=True
            )

        time.sleep(1)  # git reads again any file that is as new as its index
        git("init")
        git("add", "-A")
        git("commit", "-m", "Start")
        workspace = Workspace(root, store=Path(place, "store"))
        first = seconds(workspace.snapshot)
        start = workspace.history()[0].snapshot
        times: dict[str, list[float]] = {"git status": [], "snapshot": [], "restore": []}
        for turn in range(ROUNDS):
            edited = folders[turn % len(folders)] / "f0.py"
            edited.write_text(f"EDIT = {turn}\n")
            times["git status"].append(seconds(git, "status"))
            times["snapshot"].append(seconds(workspace.snapshot, start))
            changed = workspace.changed(start, workspace.history()[-1].snapshot)
            assert list(changed) == [edited.relative_to(root).as_posix()]
            times["restore"].append(seconds(workspace.restore, start))
    peer = statistics.median(times["git status"])
    print(f"{count:,} files; the first snapshot took {first:.1f} s. Medians of {ROUNDS} edits:")
    for name, taken in times.items():
        median = statistics.median(taken)
        print(f"{name:<11}{median * 1000:6.0f} ms{median / peer:7.2f}x")


if __name__ == "__main__":
    main()
