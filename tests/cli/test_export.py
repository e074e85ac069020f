import json
from pathlib import Path

STORED = Path(__file__).parents[1] / "bench" / "format-1"


def test_it_says_what_it_wrote_and_what_it_left_out(reflexion, tmp_path):
    ran = reflexion("export", STORED, STORED, "--format", "trajectory", "--out", "rows.jsonl")
    assert (ran.code, ran.out) == (0, "Wrote 1 row to rows.jsonl.\n")
    assert ran.err == "Left out, duplicate rows: 1\n"
    assert list(json.loads((tmp_path / "rows.jsonl").read_text())) == ["prompt", "completion"]


def test_with_no_row_it_writes_no_file(reflexion, tmp_path):
    run = json.loads((STORED / "tasks.jsonl").read_text())["runs"]["once"]["result"]
    (tmp_path / "run.json").write_text(json.dumps({**run, "task": "Write f."}))
    ran = reflexion("export", "run.json", "--out", "rows.jsonl")
    assert (ran.code, ran.err) == (1, "Left out, tasks with no passing answer: 1\n")
    assert not (tmp_path / "rows.jsonl").exists()
    assert reflexion("export", "missing", "--out", "rows.jsonl").code == 2
