"""Put one-line bugs into real Python packages, and see whether `FileEditor` finds and mends them.

    python benchmarks/real_bugs.py found.jsonl FOLDER... [--bugs 100] [--seed 0] [--room 12000]
    python benchmarks/real_bugs.py mended.jsonl FOLDER... --bugs 20 --model local [--attempts 2]

Each folder is a project whose tests run under pytest. It is copied, and never changed. The
projects take turns. A bug is one changed operator or constant, drawn at random from the project's
source, and it counts if the tests then fail within 20 seconds. Tests that fail without a bug
are left out. The same folders and seed give the same bugs.

Without --model, no model is called: the script only looks for the faulty line in the first request.
Run it again with the same file to resume.
"""

import argparse
import ast
import json
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler

from reflexion_graph import Budget, Command, FileEditor, Workspace, create_reflexion
from reflexion_graph.prompts import render
from reflexion_graph.testing import ScriptedModel

SWAPS = {"==": "!=", "<": "<=", ">": ">=", "+": "-", "and": "or", "is": "is not", "in": "not in"}
SWAPS |= {new: old for old, new in SWAPS.items()} | {"*": "+", "//": "*", "/": "*"}
NOT_SOURCE = re.compile(r"test|^(docs?|examples?|bench\w*|scripts|misc)/|^\.|^(setup|noxfile)\.py")
ENV = {"PYTHONPATH": "src:.", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"}
PYTEST = [sys.executable, "-m", "pytest", "-q", "-o", "addopts=", "-p", "no:cacheprovider"]


class Requests(BaseCallbackHandler):
    def __init__(self) -> None:
        self.texts: list[str] = []

    def on_chat_model_start(self, serialized: Any, messages: Any, **_: Any) -> None:
        self.texts.append(messages[0][-1].text)


def mutations(source: bytes) -> Iterator[tuple[int, str]]:
    """Each possible bug, as a line's index and its new text."""
    lines = source.split(b"\n")
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            new = str(not node.value if isinstance(node.value, bool) else node.value + 1)
            row, start, end = node.lineno, node.col_offset, node.end_col_offset
        elif isinstance(node, ast.Compare | ast.BinOp | ast.BoolOp):
            left, right = [n for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr)][:2]
            row, start, end = right.lineno, left.end_col_offset, right.col_offset
            operator = lines[row - 1][start:end].decode(errors="replace").strip()
            if left.end_lineno != row or operator not in SWAPS:
                continue
            new = f" {SWAPS[operator]} "
        else:
            continue
        yield row - 1, (lines[row - 1][:start] + new.encode() + lines[row - 1][end:]).decode()


def run_tests(folder: Path, *options: str) -> subprocess.CompletedProcess[str] | None:
    try:
        return subprocess.run(
            [*PYTEST, *options],
            cwd=folder,
            env=os.environ | ENV,
            capture_output=True,
            text=True,
            timeout=20,
        )
    except subprocess.TimeoutExpired:
        return None


def leave_out_failing(folder: Path) -> list[str]:
    """The options with which the project's tests pass."""
    done = run_tests(folder, "--continue-on-collection-errors", "-rfE")
    failed = re.findall(r"(?m)^(?:FAILED|ERROR) ([^\s\[]+)", done.stdout if done else "")
    options = [
        f"--{'deselect' if '::' in name else 'ignore'}={name}" for name in sorted(set(failed))
    ]
    if not (done := run_tests(folder, *options)) or done.returncode:
        raise SystemExit(f"The tests of {folder.name} do not pass within 20 seconds.")
    return options


def draw_bug(folder: Path, options: list[str], chance: random.Random) -> tuple[str, int, str]:
    """Put a bug into the folder, and return its path, its line's index and that line."""
    paths = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*.py"))
    sources = {path: (folder / path).read_bytes() for path in paths if not NOT_SOURCE.search(path)}
    bugs = [(path, *bug) for path, source in sources.items() for bug in mutations(source)]
    for path, row, line in chance.sample(bugs, len(bugs)):
        lines = sources[path].split(b"\n")
        lines[row] = line.encode()
        (folder / path).write_bytes(b"\n".join(lines))
        if (done := run_tests(folder, "-x", *options)) and done.returncode:
            return path, row, line
        (folder / path).write_bytes(sources[path])
    raise SystemExit(f"The tests of {folder.name} notice no bug.")


def try_bug(folder: Path, options: list[str], number: int, given: Any) -> dict[str, Any]:
    path, row, line = draw_bug(folder, options, random.Random(f"{given.seed} {number}"))
    lines = (folder / path).read_text().split("\n")
    workspace = Workspace(folder, store=folder.with_name("store"))
    env = ENV | {"PYTEST_ADDOPTS": shlex.join([*PYTEST[4:], *options])}
    check = Command("python -m pytest -q", workspace, env=env, timeout=120)
    model = given.model or ScriptedModel(lambda prompt: "")
    editor = FileEditor(model, workspace, read_only=check.protects, room=given.room)
    budget, requests = Budget(attempts=given.attempts if given.model else 1), Requests()
    graph = create_reflexion(editor, check, budget=budget)
    result = graph.invoke({"task": render("edit_task")}, {"callbacks": [requests]})["result"]
    # The line counts only with a neighbour, so that an equal line elsewhere does not.
    pairs = ("\n".join(lines[start : start + 2]) for start in (max(row - 1, 0), row))
    listings = re.findall(rf"(?ms)^{re.escape(path)}\n(`{{3,}})\n(.*?)^\1$", requests.texts[0])
    done = run_tests(folder, *options) if result["passed"] else None
    return {
        "project": folder.name,
        "bug": [path, row + 1, line],
        "shown": any(pair in text for pair in pairs for _, text in listings),
        "mended": bool(done and done.returncode == 0),
        "requests": requests.texts,
        "result": result,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--bugs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--room", type=int, default=12_000)
    parser.add_argument("--model")
    parser.add_argument("--attempts", type=int, default=2)
    given = parser.parse_args()
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    given.results.touch()
    rows = [json.loads(line) for line in given.results.read_text().splitlines()]
    options: dict[Path, list[str]] = {}
    for number in range(len(rows), given.bugs):
        project = given.folders[number % len(given.folders)].resolve()
        with tempfile.TemporaryDirectory() as place:
            folder = Path(place, project.name)
            shutil.copytree(project, folder, ignore=shutil.ignore_patterns(".git", "__pycache__"))
            if project not in options:
                options[project] = leave_out_failing(folder)
            rows.append(try_bug(folder, options[project], number, given))
        with given.results.open("a") as file:
            print(json.dumps(rows[-1]), file=file)
    for name in [*dict.fromkeys(row["project"] for row in rows), "all"]:
        own = [row for row in rows if name in (row["project"], "all")]
        shown, mended = (sum(row[key] for row in own) for key in ("shown", "mended"))
        size = sum(len(row["requests"][0]) for row in own) // len(own)
        outcome = f", {mended} mended" if given.model else ""
        print(f"{name:<22}{len(own)} bugs, {shown} shown{outcome}; {size} characters a request")


if __name__ == "__main__":
    main()
