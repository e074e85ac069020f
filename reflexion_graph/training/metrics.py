"""The figures that training saves: the trainers' logs, and the reward on held-out tasks."""

import json
import random
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import fmean, quantiles
from typing import Any

from reflexion_graph.files.documents import read_document
from reflexion_graph.files.writing import write_atomic

HeldOutSample = tuple[int, Mapping[str, float]]
"""A held-out task's position, and the metrics of one completion for it."""


def append(path: Path, stage: str, step: int, logs: Mapping[str, Any]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps({"format": 1, "stage": stage, "step": step, **logs}) + "\n")


def rewind(path: Path, stage: str, step: int) -> None:
    """Delete a stage's lines after `step`, since a resumed run takes those steps again."""
    if not path.exists():
        return
    kept = []
    for line in path.read_text("utf-8").splitlines():
        try:
            entry = json.loads(line)
        except ValueError:  # cut off by a kill or a full disk
            continue
        if entry["stage"] != stage or (step > 0 and entry["step"] <= step):
            kept.append(f"{line}\n")
    write_atomic(path, "".join(kept))


def record_held_out(path: Path, step: int, samples: Iterable[HeldOutSample]) -> None:
    """Save the figures of step 0 under "before", or those of a later step under "after"."""
    rewards, values = defaultdict(list), defaultdict(list)
    for task, metrics in samples:
        rewards[task].append(metrics["reward/total"])
        for name, value in metrics.items():
            values[name].append(value)
    by_task = [fmean(rewards[task]) for task in sorted(rewards)]
    measured = {
        "step": step,
        "samples": len(values["reward/total"]),
        "reward": _estimate(by_task),
        "metrics": {name: fmean(each) for name, each in values.items()},
        "by_task": by_task,
    }
    report: dict[str, Any] = {"format": 1, "before": measured}
    if step:
        before = read_document(path).get("before") if path.exists() else None
        report |= {"before": before, "after": measured}
        if before and len(before["by_task"]) == len(by_task):
            pairs = zip(by_task, before["by_task"], strict=True)
            report["change"] = _estimate([new - old for new, old in pairs])
    write_atomic(path, json.dumps(report, indent=2) + "\n")


def keep_held_out_of(path: Path, step: int) -> None:
    """Delete the figures under "after" unless they were measured at `step`."""
    report = read_document(path) if path.exists() else {}
    if "after" in report and report["after"]["step"] != step:
        write_atomic(path, json.dumps({"format": 1, "before": report["before"]}, indent=2) + "\n")


def held_out_summary(path: Path) -> list[str]:
    report = read_document(path) if path.exists() else {}
    lines = [
        f"Held-out reward {name} GRPO: {_format_estimate(report[name]['reward'])}"
        for name in ("before", "after")
        if report.get(name)
    ]
    if change := report.get("change"):
        lines.append(f"Change, task by task: {_format_estimate(change, '+')}")
    return lines


def _estimate(values: list[float]) -> dict[str, Any]:
    """The mean, with a 95% interval from resampling the tasks."""
    if len(values) < 2:
        return {"mean": fmean(values), "interval": None}
    rng = random.Random(0)
    cuts = quantiles([fmean(rng.choices(values, k=len(values))) for _ in range(2000)], n=40)
    return {"mean": fmean(values), "interval": [cuts[0], cuts[-1]]}


def _format_estimate(estimate: Mapping[str, Any], sign: str = "") -> str:
    mean = f"{estimate['mean']:{sign}.2f}"
    if estimate["interval"] is None:
        return mean
    low, high = estimate["interval"]
    return f"{mean} (95% interval {low:{sign}.2f} to {high:{sign}.2f})"
