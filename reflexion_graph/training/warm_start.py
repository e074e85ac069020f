"""The rows of the supervised stage."""

import re
from collections.abc import Iterable, Mapping

from reflexion_graph.datasets import Problem
from reflexion_graph.errors import InputError
from reflexion_graph.files.errors import StrPath
from reflexion_graph.training.exporting import rows_of
from reflexion_graph.training.rows import TrainingRow
from reflexion_graph.training.runs import RunReader, SavedRun


def supervised_rows(
    sources: Iterable[StrPath],
    problems: Iterable[Problem],
    unseen: set[str],
    prompts: Mapping[str, str],
) -> list[TrainingRow]:
    """Exported rows as they are, and runs as trajectories. None is of `unseen`."""
    reader, runs, rows = RunReader(problems), [], []
    for item in reader.read(sources):
        if (
            isinstance(item, SavedRun)
            or not {"completion", "chosen", "messages"} & item.values.keys()
        ):
            run = item if isinstance(item, SavedRun) else reader.run_of(item)
            runs += [run] if run.task.prompt.strip() not in unseen else []
            continue
        row = {key: item.values.get(key) for key in ("prompt", "completion")}
        if not all(map(_is_conversation, row.values())):
            raise InputError(
                f"{item.where}: The supervised stage needs 'prompt' and 'completion' as lists of "
                "messages. Export with --format sft or --format trajectory."
            )
        asked = (str(m.get("content")) for m in item.values["prompt"] if m["role"] == "user")
        if not any(_opens_with_any(request, unseen) for request in asked):
            tools = item.values.get("tools")
            rows.append(row | {"tools": tools} if tools else row)
    rows += rows_of(runs, "trajectory", prompts).rows
    # A data set takes its columns from the first row.
    return [{"tools": None} | row for row in rows] if any("tools" in r for r in rows) else rows


def _is_conversation(value: object) -> bool:
    messages = value if isinstance(value, list) else []
    return bool(messages) and all(isinstance(m, dict) and "role" in m for m in messages)


def _opens_with_any(request: str, prompts: set[str]) -> bool:
    """A request is the task's prompt, and then paragraphs of guidance."""
    ends = [found.start() for found in re.finditer(r"\n\n|\Z", request)]
    return any(request[:end].strip() in prompts for end in ends)
