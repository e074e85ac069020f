import json

from reflexion_graph.training.metrics import held_out_summary, record_held_out


def samples(*rewards):
    return [(task, {"reward/total": reward}) for task, reward in enumerate(rewards)] * 2


def test_the_change_is_paired_by_task(tmp_path):
    path = tmp_path / "held-out.json"
    record_held_out(path, 0, samples(0, 1, 2, 3))
    record_held_out(path, 5, samples(0, 0, 0, 0))
    record_held_out(path, 9, reversed(samples(1, 2, 3, 4)))
    report = json.loads(path.read_text())
    assert (report["format"], report["after"]["step"], report["after"]["samples"]) == (1, 9, 8)
    low, high = report["before"]["reward"]["interval"]
    assert 0 <= low < 1 and 2 < high <= 3
    assert held_out_summary(path)[-1] == "Change, task by task: +1.00 (95% interval +1.00 to +1.00)"


def test_one_task_gives_no_interval(tmp_path):
    record_held_out(tmp_path / "h.json", 3, samples(2))
    assert held_out_summary(tmp_path / "h.json") == ["Held-out reward after GRPO: 2.00"]
