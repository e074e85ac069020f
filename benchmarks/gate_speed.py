"""What `reflexion check` adds to a two-second suite, and how soon an idle hook answers.

python benchmarks/gate_speed.py [--files 50000] [--rounds 15]

Each is a whole process, and takes turns with its peer. `check` has a cached base and a new one-file
edit, in a project of 500 files, and its peer is the plain suite. The hook has a turn that changed
nothing, in a project of `--files` files. Its limit is three times `git status`, and Python's start.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from command_overhead import COMMAND, SOURCE, make_project

REFLEXION = [sys.executable, "-m", "reflexion_graph"]


def timed(folder: Path, *words: str, given: str = "", wanted: str = "") -> float:
    began = time.perf_counter()
    done = subprocess.run(words, cwd=folder, input=given, capture_output=True, text=True)
    if done.returncode or wanted not in done.stdout:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - began


def repository(folder: Path, files: int) -> Path:
    make_project(folder, files)
    who = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com", "-c", "gc.auto=0"]
    for words in (["init"], ["add", "-A"], [*who, "commit", "-m", "Start"], ["status"]):
        timed(folder, "git", *words)
    return folder


def check_round(folder: Path, number: int) -> tuple[float, float]:
    (folder / "calc.py").write_text(f"{SOURCE}# {number}\n")
    ours = timed(folder, *REFLEXION, "check", "--run", COMMAND, wanted="100 of 100")
    return ours, timed(folder, "sh", "-c", COMMAND)


def hook(folder: Path, event: str) -> float:
    given = json.dumps({"session_id": "1", "hook_event_name": event, "cwd": str(folder)})
    return timed(folder, *REFLEXION, "hook", "--run", COMMAND, given=given, wanted="{}")


def hook_round(folder: Path) -> tuple[float, float, float]:
    status, start = timed(folder, "git", "status"), timed(folder, sys.executable, "-c", "")
    return hook(folder, "Stop"), status, start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        os.environ["REFLEXION_STATE"] = f"{name}/state"
        small = repository(Path(name, "small"), 500)
        rounds = [check_round(small, number) for number in range(options.rounds + 1)][1:]
        ours, plain = map(statistics.median, zip(*rounds, strict=True))
        print(f"check {ours:.3f} s, plain {plain:.3f} s: {ours / plain - 1:+.1%}")

        large = repository(Path(name, "large"), options.files)
        print(f"the conversation's first snapshot: {hook(large, 'SessionStart'):.2f} s")
        turns = [hook_round(large) for _ in range(options.rounds)]
        ours, status, start = map(statistics.median, zip(*turns, strict=True))
        print(f"hook {ours:.3f} s, git status {status:.3f} s, Python's start {start:.3f} s")
        print(f"that is {ours / (3 * status + start):.2f} of the limit")


if __name__ == "__main__":
    main()
