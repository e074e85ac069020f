"""The rows of the supervised stage."""

from collections.abc import Iterable, Mapping
from itertools import accumulate

from reflexion_graph.datasets import Problem
from reflexion_graph.errors import InputError
from reflexion_graph.files.errors import StrPath
from reflexion_graph.files.rows import DataRow
from reflexion_graph.training.exporting import rows_of
from reflexion_graph.training.rows import TrainingRow
from reflexion_graph.training.runs import RunReader


def supervised_rows(
    sources: Iterable[StrPath],
    problems: Iterable[Problem],
    held_out: set[str],
    prompts: Mapping[str, str],
) -> list[TrainingRow]:
    """Exported rows as they are, and runs as trajectories. Prompts in `held_out` are left out."""
    reader, runs, rows = RunReader(problems), [], []
    for item in reader.read(sources):
        if isinstance(item, DataRow) and item.values.keys() & {"completion", "chosen", "messages"}:
            row = _exported(item)
            asked = (str(m.get("content")) for m in row["prompt"] if m["role"] == "user")
            if not any(_opens_with_any(request, held_out) for request in asked):
                rows.append(row)
        elif (run := reader.run_of(item)).task.prompt.strip() not in held_out:
            runs.append(run)
    rows += rows_of(runs, "trajectory", prompts).rows
    # A data set takes its columns from the first row.
    return [{"tools": None} | row for row in rows] if any("tools" in r for r in rows) else rows


def _exported(item: DataRow) -> TrainingRow:
    row = {key: item.values.get(key) for key in ("prompt", "completion")}
    if not all(map(_is_conversation, row.values())):
        raise InputError(
            f"{item.where}: The supervised stage needs 'prompt' and 'completion' as lists of "
            "messages. Export with --format sft or --format trajectory."
        )
    return row | {"tools": tools} if (tools := item.values.get("tools")) else row


def _is_conversation(value: object) -> bool:
    messages = value if isinstance(value, list) else []
    return bool(messages) and all(isinstance(m, dict) and "role" in m for m in messages)


def _opens_with_any(request: str, prompts: set[str]) -> bool:
    """Whether a request is one of the prompts, with or without paragraphs of guidance after it."""
    starts = accumulate(request.split("\n\n"), lambda start, paragraph: f"{start}\n\n{paragraph}")
    return any(start.strip() in prompts for start in starts)
