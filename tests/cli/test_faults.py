"""The command on a full disk, and with output that a spreadsheet would obey."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.scripts import RIGHT, fenced, solving
from tests.support.bench import Fates, lines, write_dataset
from tests.support.openai_server import OpenAIServer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the full disk is Linux's")

WITH_ROOM_FOR = """
import resource, sys
from reflexion_graph.cli import main

resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]), resource.RLIM_INFINITY))
main(sys.argv[2:])
"""


def cramped(room, arguments, **options):
    """The kernel writes what fits of a file, and then fails, as it does on a full disk."""
    command = [sys.executable, "-B", "-c", WITH_ROOM_FOR, str(room), *arguments]
    options = {"stdout": subprocess.PIPE, **options}
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, **options)


def benching(server):
    model = ["--model", "vllm:m", "--base-url", server.url]
    return ["bench", "data.jsonl", "--out", "out", "--concurrency", "1", *model]


@pytest.mark.slow
def test_a_benchmark_that_fills_the_disk_keeps_its_tasks_and_resumes(reflexion, tmp_path):
    write_dataset(tmp_path / "data.jsonl", ["easy"] * 6)
    with OpenAIServer(Fates()) as server:
        ran = cramped(12_000, benching(server))
    assert ran.returncode == 2
    assert ran.stderr.endswith("Error: Cannot write out/tasks.jsonl: File too large.\n")
    *whole, torn = (tmp_path / "out" / "tasks.jsonl").read_text().split("\n")
    assert whole and torn

    with OpenAIServer(Fates()) as server:
        assert reflexion(*benching(server)).code == 0
    assert len(server.requests) == 6 - len(whole)
    saved = lines(tmp_path / "out" / "tasks.jsonl")
    assert [line["task_id"] for line in saved] == [f"t{n}" for n in range(6)]


@pytest.mark.slow
def test_a_run_that_does_not_fit_is_shown_and_leaves_the_earlier_file(tmp_path):
    earlier = (Path(__file__).parents[1] / "formats" / "run-1.json").read_text()
    (out := tmp_path / "run.json").write_text(earlier)
    with OpenAIServer([fenced(f"{RIGHT}  # {'x' * 9000}")]) as server:
        ran = cramped(12_000, solving(server, "--out", str(out), "--json"))
    assert ran.returncode == 2
    assert json.loads(ran.stdout)["passed"]
    assert "run.json: File too large" in ran.stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == [earlier]


@pytest.mark.slow
def test_stdout_on_a_full_disk_is_an_error_and_the_run_is_still_saved(tmp_path):
    out = tmp_path / "run.json"
    with OpenAIServer([fenced(RIGHT)]) as server, open("/dev/full", "w") as full:
        ran = cramped(10**9, solving(server, "--out", str(out), "--json"), stdout=full)
    assert ran.returncode == 2
    assert ran.stderr.endswith("Error: Cannot write the output: No space left on device.\n")
    assert json.loads(out.read_text())["passed"]


def test_no_line_that_a_benchmark_writes_starts_as_a_formula(reflexion, tmp_path):
    formulas = "=SUM(9,9)\n+SUM(9,9)\r-SUM(9,9)\t@SUM(9,9)"
    row = {"task_id": "=SUM(9,9)", "question": formulas, "answer": "18"}
    (tmp_path / "data.jsonl").write_text(json.dumps(row))
    with OpenAIServer(lambda prompt: formulas) as server:
        ran = reflexion(*benching(server))
    assert ran.code == 0, ran.err
    texts = [ran.out, *(f.read_text() for f in (tmp_path / "out").rglob("*") if f.is_file())]
    cells = [cell for text in texts for cell in text.replace("\t", "\n").splitlines()]
    assert any("SUM(9,9)" in cell for cell in cells)
    assert [cell for cell in cells if cell.lstrip()[1:].startswith("SUM")] == []
