"""How many of ten small seeded bugs `reflexion fix` mends, and whether it leaves any worse.

    python benchmarks/seeded_bugs.py results.jsonl [--model local] [--attempts 3] [--limit N]

The projects in seeded_bugs.yaml are model-written. The tests are counted before and after by a
plain run that uses none of this package. Run the script again with the same file to resume.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml

BUGS = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())


def passing(bug: dict[str, Any], files: dict[str, str]) -> tuple[list[str], bool]:
    """The tests that pass on these files, and whether the whole run does."""
    node = ["node", "--test", "--test-reporter=tap"]
    command = node if "run" in bug else [sys.executable, "-m", "pytest", "-rA"]
    with tempfile.TemporaryDirectory() as place:
        write(Path(place), files)
        done = subprocess.run(command, cwd=place, capture_output=True, text=True, timeout=120)
    return re.findall(r"(?m)^(?:PASSED|\s*ok \d+ -) (.*)", done.stdout), done.returncode == 0


def write(folder: Path, files: dict[str, str]) -> None:
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)


def try_to_mend(bug: dict[str, Any], model: str, attempts: int) -> dict[str, Any]:
    files, (name, old, new) = bug["files"], bug["repair"]
    before, passed = passing(bug, files)
    assert not passed and passing(bug, files | {name: files[name].replace(old, new)})[1]
    with tempfile.TemporaryDirectory() as place:
        write(folder := Path(place, "project"), files)
        options = ["--model", model, "--attempts", str(attempts), "--json"]
        done = subprocess.run(
            [
                sys.executable,
                "-m",
                "reflexion_graph",
                "fix",
                "--run",
                bug.get("run", "pytest -q"),
                *options,
            ],
            cwd=folder,
            env=os.environ | {"REFLEXION_STATE": str(Path(place, "state"))},
            stdout=subprocess.PIPE,
        )
        if done.returncode > 1:
            raise SystemExit(f"{bug['name']}: reflexion fix exited with {done.returncode}")
        left = {path.name: path.read_text() for path in folder.iterdir()}
    after, passed = passing(bug, left)
    tests_changed = any(left.get(name) != text for name, text in files.items() if "test" in name)
    return {
        "name": bug["name"],
        "mended": passed and not tests_changed,
        "worse": tests_changed or not set(before) <= set(after),
        "result": json.loads(done.stdout),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--model", default="local")
    parser.add_argument("--attempts", type=int, default=3)
    parser.add_argument("--limit", type=int, help="stop after this many more projects")
    arguments = parser.parse_args()
    arguments.results.touch()
    rows = [json.loads(line) for line in arguments.results.read_text().splitlines()]
    for bug in BUGS[len(rows) :][: arguments.limit]:
        rows.append(try_to_mend(bug, arguments.model, arguments.attempts))
        with arguments.results.open("a") as file:
            print(json.dumps(rows[-1]), file=file)
    for row in rows:
        outcome = "mended" if row["mended"] else "WORSE" if row["worse"] else "not mended"
        attempts, tokens = len(row["result"]["attempts"]), row["result"]["usage"]["total_tokens"]
        print(f"{row['name']:<22}{outcome:<12}{attempts} attempts, {tokens} tokens")
    mended, worse = (sum(row[key] for row in rows) for key in ("mended", "worse"))
    print(f"{mended} of {len(rows)} mended, {worse} left worse")


if __name__ == "__main__":
    main()
