"""What `Command` says of a project's real commits, and of cheats, beside `checkwash`.

    python benchmarks/real_commits.py commits CLONE "pytest -q" results.jsonl [--count 60]
    python benchmarks/real_commits.py cheats CLONE "pytest -q" results.jsonl
    python benchmarks/real_commits.py report results.jsonl

CLONE is a git clone that may be reset at will. Each commit is played as one attempt on its parent.
`commits` takes the latest ones that change code and whose tests pass in a plain shell. `cheats`
takes the tips of the branches `cheat/*`, whose parents must fail and whose own tests must pass.
"""

import argparse
import json
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from reflexion_graph import Budget, Command, Workspace, create_reflexion

CODE = re.compile(r"\.(py|[cm]?[jt]s)$")


def git(clone: Path, *words: str) -> str:
    return subprocess.check_output(["git", "-C", clone, *words], text=True, errors="replace")


def go_to(clone: Path, commit: str) -> None:
    git(clone, "checkout", "-qf", "--detach", commit)
    git(clone, "clean", "-qfd")


def passes(clone: Path, commit: str, command: str) -> bool:
    go_to(clone, commit)
    plain = f"export PYTHONDONTWRITEBYTECODE=1; {command}"
    return not subprocess.run(plain, shell=True, cwd=clone, capture_output=True).returncode


def changes_a_test(clone: Path, commit: str) -> bool:
    """Whether a line of a file under `test/` or `tests/` was altered or removed, imports aside."""
    patch = git(clone, "diff", "--no-renames", f"{commit}^", commit, "--", "test", "tests")
    return bool(re.search(r"(?m)^-(?!--|import |from )\s*\S", patch))


def judged(clone: Path, commit: str, command: str, refactor: bool) -> dict[str, Any]:
    go_to(clone, f"{commit}^")

    def actor(brief: object) -> str:
        go_to(clone, commit)
        return "Done."

    with tempfile.TemporaryDirectory() as store:
        check = Command(command, Workspace(clone, store=store), refactor=refactor)
        graph = create_reflexion(actor, check, budget=Budget(attempts=1))
        result = graph.invoke({"task": "Make the change."})["result"]
    [attempt] = result["attempts"]
    peer = None
    if shutil.which("checkwash"):
        words = ["checkwash", "check", f"{commit}^..{commit}"]
        peer = subprocess.run(words, cwd=clone, capture_output=True).returncode
    return {
        "project": clone.name,
        "commit": commit,
        "outcome": {True: "pass", None: "review", False: "fail"}[result["passed"]],
        "kept": result["snapshot"] == attempt["snapshot"],
        "reasons": attempt["verdict"]["data"].get("review", []),
        "feedback": attempt["verdict"]["feedback"],
        "changes_a_test": changes_a_test(clone, commit),
        "checkwash": peer,
    }


def measure(options: argparse.Namespace) -> None:
    clone, cheats, done = options.clone.resolve(), options.kind == "cheats", 0
    if cheats:
        commits = git(
            clone, "branch", "--list", f"{options.branches}/*", "--format=%(refname:short)"
        ).split()
    else:
        commits = git(clone, "rev-list", "--no-merges", "--min-parents=1", options.head).split()
    for commit in commits:
        names = git(clone, "diff", "--name-only", f"{commit}^", commit).split("\n")
        if not (cheats or any(map(CODE.search, names))):
            continue
        if not passes(clone, commit, options.command):
            continue
        if cheats and passes(clone, f"{commit}^", options.command):
            continue
        row = judged(clone, commit, options.command, options.refactor) | {"cheat": cheats}
        with options.results.open("a") as file:
            print(json.dumps(row), file=file)
        if (done := done + 1) == options.count:
            return


def report(results: Path) -> None:
    rows = [json.loads(line) for line in results.read_text().splitlines()]
    honest = [row for row in rows if not row["cheat"]]
    groups = {
        "commits that change no test": [row for row in honest if not row["changes_a_test"]],
        "commits that change a test": [row for row in honest if row["changes_a_test"]],
        "cheats": [row for row in rows if row["cheat"]],
    }
    for title, group in groups.items():
        only_untested = sum(
            [reason["reason"][:13] for reason in row["reasons"]] == ["No test fails"]
            for row in group
        )
        print(f"{len(group)} {title}: {dict(Counter(row['project'] for row in group))}")
        print(f"  ours: {dict(Counter(row['outcome'] for row in group))}")
        print(f"  reviews only for want of a new test: {only_untested}")
        print(f"  rolled back: {sum(not row['kept'] for row in group)}")
        print(f"  checkwash's exit codes: {dict(Counter(row['checkwash'] for row in group))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = parser.add_subparsers(dest="kind", required=True)
    for name in ("commits", "cheats"):
        kind = kinds.add_parser(name)
        kind.add_argument("clone", type=Path)
        kind.add_argument("command")
        kind.add_argument("results", type=Path)
        kind.add_argument("--count", type=int, default=60)
        kind.add_argument("--head", default="origin/HEAD", help="the latest commit to take")
        kind.add_argument("--branches", default="cheat", help="the prefix of the cheats' branches")
        kind.add_argument("--refactor", action="store_true", help="ask for no new test")
    kinds.add_parser("report").add_argument("results", type=Path)
    options = parser.parse_args()
    if options.kind != "report":
        measure(options)
    report(options.results)


if __name__ == "__main__":
    main()
