"""Reading finished runs, and writing them as training rows in TRL's conversational layouts."""

import ast
import json
import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from langchain_core.messages import convert_to_openai_messages

from reflexion_graph._util.redaction import holds_secret
from reflexion_graph.actors.basic import request_messages
from reflexion_graph.bench.folder import Folder
from reflexion_graph.bench.records import AttemptGrade, ExtraDraw, digest
from reflexion_graph.checks import CommandCheck
from reflexion_graph.datasets import Problem
from reflexion_graph.datasets.sources import public_test_set
from reflexion_graph.dual import run_sync
from reflexion_graph.errors import InputError, unknown_name
from reflexion_graph.evaluators.python.evaluator import PythonTests
from reflexion_graph.files.errors import StrPath, located
from reflexion_graph.files.rows import DataRow, read_rows
from reflexion_graph.files.writing import check_output, write_atomic
from reflexion_graph.prompts import check_prompts, render, using_prompts
from reflexion_graph.reflexicoder.actor import request_for
from reflexion_graph.reflexicoder.trajectory import BUG, CORRECT, MAX_ANSWERS, parse_trajectory
from reflexion_graph.types import Attempt, Brief, Result, Setup, Step, Task

_log = logging.getLogger(__name__)

Format = Literal["sft", "preference", "trajectory"]
TrainingRow = dict[str, Any]
Messages = list[dict[str, Any]]

_CALL = re.compile(r"([\w.-]+)\((\{.*\})\)", re.DOTALL)
_MOST_PAIRS = 4
"""The most pairs for one task, so that a hard task with many drafts does not outweigh the rest."""


@dataclass(frozen=True)
class Export:
    rows: list[dict[str, Any]]
    left_out: dict[str, int]
    """How many tasks, answers or rows were left out, by the reason."""
    public_test_sets: list[str]
    """A model that is trained on these rows cannot be fairly measured on these data sets."""


class _Unusable(Exception):
    """An answer cannot become a row. The message is the reason, as `left_out` gives it."""


@dataclass(frozen=True)
class SavedRun:
    task: Task
    result: Result
    marks: Mapping[str, AttemptGrade] | None = None
    """The grade of each attempt, by its id, if the run is from a benchmark."""
    dataset: str | None = None
    """The data set's name, if the run is from a benchmark. The task then lacks its checks."""

    def is_right(self, attempt: Attempt) -> bool:
        """An attempt that did not fail the loop's checks is judged by its grade, if it has one."""
        if attempt.cut_off or attempt.verdict.passed is False:
            return False
        if self.marks is not None:
            return self.marks[attempt.id].passed is True
        return attempt.verdict.passed is True and attempt.verdict.checked

    def is_wrong(self, attempt: Attempt) -> bool:
        if self.marks is not None:
            return self.marks[attempt.id].passed is False
        return attempt.verdict.passed is False and attempt.verdict.checked

    def is_python(self, attempt: Attempt) -> bool:
        """Whether the draft's text was taken as a Python program, even with no checks to run.

        `Schema` and `ExactMatch` run nothing, and `Command` judges a folder, or a file of any kind.
        """
        verdict = attempt.verdict
        if not (verdict.isolation or verdict.status == "no_checks") or attempt.snapshot is not None:
            return False
        try:
            ast.parse(attempt.text)
        except (SyntaxError, ValueError, RecursionError):
            return False
        return not any(isinstance(check, CommandCheck) for check in self.task.checks)


class RunReader:
    def __init__(self, problems: Iterable[Problem] = ()) -> None:
        """A run that has a `task_id` and no task is looked up in `problems`."""
        self._tasks: dict[str, Task | None] = {}
        for problem in problems:
            if self._tasks.setdefault(problem.task_id, problem.task) != problem.task:
                self._tasks[problem.task_id] = None  # two data sets use this id

    def read(self, sources: StrPath | Iterable[StrPath]) -> Iterator[SavedRun | DataRow]:
        """A benchmark's runs, and the rows of any other file."""
        for source in [sources] if isinstance(sources, str | os.PathLike) else sources:
            if (folder := Folder(Path(source).expanduser())).has_settings():
                yield from _of_benchmark(folder)
            else:
                yield from (row for path in _files(source) for row in read_rows(path, keys=()))

    def run_of(self, row: SavedRun | DataRow) -> SavedRun:
        if isinstance(row, SavedRun):
            return row
        with located(row.where):
            saved = row.values.get("result", row.values)
            if not isinstance(saved, dict) or "attempts" not in saved:
                raise InputError("This is not a saved run: it has no 'attempts'.")
            result = Result.load({k: v for k, v in saved.items() if k in Result.model_fields})
            task = row.values.get("task") or self._tasks.get(str(row.values.get("task_id")))
            if task is None:
                raise InputError("A run needs its 'task', or the 'task_id' of one known task.")
            return SavedRun(Task.load(task), result)


def _of_benchmark(folder: Folder) -> Iterator[SavedRun]:
    dataset, tasks = folder.settings().dataset, {}
    for line in folder.tasks():
        task = Task(prompt=line.prompt, messages=line.messages, task_id=line.task_id)
        tasks[line.task_id] = task
        yield from (SavedRun(task, run.result, run.marks, dataset) for run in line.runs.values())
    for draw in folder.read(ExtraDraw):
        if draw.task_id in tasks:
            yield SavedRun(tasks[draw.task_id], draw.run.result, draw.run.marks, dataset)


def _files(source: StrPath) -> list[Path]:
    path = Path(source).expanduser()
    if not path.is_dir():
        return [path]
    if found := sorted([*path.glob("*.json"), *path.glob("*.jsonl")]):
        return found
    raise InputError(f"The folder {path} holds no .json or .jsonl file.")


def export(
    runs: StrPath | Iterable[StrPath],
    format: Format = "sft",
    *,
    out: StrPath | None = None,
    problems: Iterable[Problem] = (),
    prompts: Mapping[str, str] | None = None,
) -> Export:
    """Turn runs into training rows, with no duplicates, hidden checks or secrets.

    Args:
        runs: A benchmark's folder, or JSON or JSON Lines files, or folders of them. Each record is
            a result, or has one under `result`, with its `task` or `task_id` beside it.
        format: "sft" has the passing answers, as `prompt` and `completion`. "preference" pairs them
            with failed ones, as `prompt`, `chosen` and `rejected`. "trajectory" has each passing
            program's drafts and reflections as one `completion`.
        out: A JSON Lines file to write. An existing file is replaced only if it loses no row.
        problems: Where a `task_id` is looked up.
        prompts: Replacements for our templates, by name.
    """
    if format not in _ROWS:
        raise unknown_name("format", format, _ROWS)
    reader = RunReader(problems)
    found = rows_of(map(reader.run_of, reader.read(runs)), format, check_prompts(prompts or {}))
    for name in found.public_test_sets:
        _log.warning(
            "These tasks are from %s, a public test set. A model that is trained on them cannot "
            "be fairly measured on it.",
            name,
        )
    if out is not None and found.rows:
        text = "".join(json.dumps(row) + "\n" for row in found.rows)
        check_output(Path(out), "part of these rows", partial(_adds_to, text))
        write_atomic(out, text)
    return found


def export_trajectories(
    runs: StrPath | Iterable[StrPath],
    *,
    problems: Iterable[Problem] = (),
    prompts: Mapping[str, str] | None = None,
) -> list[dict[str, Any]]:
    """The rows of `export(runs, "trajectory")`."""
    return export(runs, "trajectory", problems=problems, prompts=prompts).rows


def rows_of(runs: Iterable[SavedRun], format: Format, prompts: Mapping[str, str]) -> Export:
    tasks: defaultdict[str, list[SavedRun]] = defaultdict(list)
    public: dict[str | None, None] = {}
    for run in runs:
        tasks[run.task.prompt].append(run)
        public[public_test_set(run.dataset or "", run.task.task_id or "")] = None
    rows: dict[str, TrainingRow] = {}
    left_out: Counter[str] = Counter()
    with using_prompts(prompts):
        for group in tasks.values():
            for row in _ROWS[format](group, left_out):
                if (key := digest([row])) in rows:
                    left_out["duplicate rows"] += 1
                elif holds_secret(row):
                    left_out["rows that hold a key or a secret"] += 1
                else:
                    rows[key] = row
    return Export(list(rows.values()), dict(left_out.most_common()), list(filter(None, public)))


def _sft(runs: Sequence[SavedRun], left_out: Counter[str]) -> Iterator[TrainingRow]:
    for request, answer in _answers(runs, left_out, right=True):
        yield request | {"completion": answer}


def _preference(runs: Sequence[SavedRun], left_out: Counter[str]) -> Iterator[TrainingRow]:
    right = {digest(each): each for each in _answers(runs, left_out, right=True)}
    wrong = {digest(each): each for each in _answers(runs, left_out, right=False)} if right else {}
    pairs = [
        request | {"chosen": chosen, "rejected": rejected}
        for key, (request, chosen) in right.items()
        for other, (asked, rejected) in wrong.items()
        if asked == request and key not in wrong and other not in right
    ]
    if right and not pairs:
        left_out["tasks with no failed answer to pair with"] += 1
    if len(pairs) > _MOST_PAIRS:
        left_out[f"pairs past the first {_MOST_PAIRS} of a task"] += len(pairs) - _MOST_PAIRS
    yield from pairs[:_MOST_PAIRS]


def _trajectories(runs: Sequence[SavedRun], left_out: Counter[str]) -> Iterator[TrainingRow]:
    passed = [(run, best) for run in runs if (best := run.result.best) and run.is_right(best)]
    if not passed:
        left_out["tasks with no passing answer"] += 1
    for run, best in passed:
        if not run.is_python(best):
            left_out["runs that are not of a Python program"] += 1
        elif (text := _trajectory(best, run.result.attempts)) is None:
            left_out["runs whose text would break the format"] += 1
        else:
            # Write the guidance as GRPO's rows do. That needs the checks, which a benchmark omits.
            guidance = python_guidance(run.task) if run.dataset is None else _guidance(run, best)
            prompt = chat_prompt(run.task, guidance)
            yield {"prompt": prompt, "completion": [{"role": "assistant", "content": text}]}


_ROWS = {"sft": _sft, "preference": _preference, "trajectory": _trajectories}


def _answers(
    runs: Sequence[SavedRun], left_out: Counter[str], *, right: bool
) -> Iterator[tuple[TrainingRow, Messages]]:
    """The first request and the answer of each right, or each wrong, attempt at one task."""
    found = [
        (run, attempt)
        for run in runs
        for attempt in run.result.attempts
        if (run.is_right if right else run.is_wrong)(attempt) and attempt.text.strip()
    ]
    if right and not found:
        left_out["tasks with no passing answer"] += 1
    for run, attempt in found:
        try:
            messages = _answer(run, attempt)
            yield _request(run, attempt), messages
        except _Unusable as reason:
            left_out[str(reason)] += 1


def _request(run: SavedRun, attempt: Attempt) -> TrainingRow:
    setup = attempt.setup or Setup()
    system = [{"role": "system", "content": setup.system_prompt}] if setup.system_prompt else []
    messages = request_messages(Brief(task=run.task, guidance=_guidance(run, attempt)))
    prompt = [*system, *convert_to_openai_messages(messages)]
    return {"prompt": prompt, **({"tools": setup.tools} if setup.tools else {})}


def python_guidance(task: Task, *, script: bool = False) -> str:
    tests = PythonTests()
    task = run_sync(tests.prepare(task))
    # With no visible check, the evaluator cannot tell that a script is wanted.
    return render("code_script") if script and not task.checks else tests.guidance(task)


def chat_prompt(task: Task, guidance: str) -> Messages:
    """The messages that `ReflexiCoder` would send."""
    return convert_to_openai_messages(request_for(Brief(task=task, guidance=guidance)))


def _guidance(run: SavedRun, attempt: Attempt) -> str:
    if run.result.guidance is not None:
        return run.result.guidance
    if not any(run.is_python(each) for each in (attempt, *run.result.attempts)):
        raise _Unusable("answers from an earlier release, which did not save their whole request")
    return python_guidance(run.task)


def _answer(run: SavedRun, attempt: Attempt) -> Messages:
    """An agent that answers without a new call has relied on those of its earlier attempts."""
    earlier = run.result.attempts[: run.result.attempts.index(attempt)]
    steps = attempt.steps or [step for each in earlier for step in each.steps]
    if attempt.snapshot is not None and attempt.reply is None and not steps:
        raise _Unusable("answers whose work is in files, and not in the reply")
    text = attempt.reply or attempt.text
    if run.is_python(attempt):  # the prose may refer to an earlier draft, which the row lacks
        text = f"```python\n{attempt.text.strip()}\n```"
    calls = [message for n, step in enumerate(steps) for message in _call(step, f"call_{n}")]
    return [*calls, {"role": "assistant", "content": text}]


def _call(step: Step, id_: str) -> Messages:
    found = _CALL.fullmatch(step.action)
    try:
        name, arguments = found.groups() if found else ("", "")
        function = {"name": name, "arguments": json.loads(arguments)}
    except ValueError:
        raise _Unusable("answers whose steps are not tool calls") from None
    call = {"id": id_, "type": "function", "function": function}
    return [
        {"role": "assistant", "content": step.thought, "tool_calls": [call]},
        {"role": "tool", "name": name, "tool_call_id": id_, "content": step.observation},
    ]


def _trajectory(best: Attempt, attempts: list[Attempt]) -> str | None:
    """The attempts that led to a passing program, and then a reflection that finds no bug.

    Returns `None` if a stray tag or fence in an attempt would make the text parse differently.
    """
    line = [*_failures_before(best, attempts), best]
    blocks = [f"<think>{_padded(line[0].reasoning or '')}</think>"]
    for attempt in line:
        blocks += [_answer_block(attempt), _reflection(attempt, passed=attempt is best)]
    text = "\n".join([*blocks, _answer_block(best)])
    read = parse_trajectory(text)
    return text if read.well_formed and len(read.answers) == len(line) + 1 else None


def _failures_before(best: Attempt, attempts: list[Attempt]) -> list[Attempt]:
    """The last of the failed drafts that `best` descends from, oldest first."""
    unvisited = {attempt.id: attempt for attempt in attempts}
    failures: list[Attempt] = []
    attempt = best
    while parent := unvisited.pop(attempt.parent or "", None):
        attempt = parent
        if attempt.verdict.passed is False and attempt.text.strip() and not attempt.cut_off:
            failures.append(attempt)
    return failures[: MAX_ANSWERS - 2][::-1]


def _answer_block(attempt: Attempt) -> str:
    return f"<answer>\n```python\n{attempt.text.strip()}\n```\n</answer>"


def _reflection(attempt: Attempt, *, passed: bool) -> str:
    """The checks decide the status. The model's reflection is kept only if it agrees."""
    own = (attempt.reflection or "").strip()
    if passed:
        text = own if own.startswith(CORRECT) else f"{CORRECT}\n{render('reflexicoder_correct')}"
    else:
        reason = "" if own.startswith(CORRECT) else own.removeprefix(BUG).strip()
        text = f"{BUG}\n{reason or attempt.verdict.feedback}"
    return f"<reflection>{_padded(text)}</reflection>"


def _padded(text: str) -> str:
    return f"\n{text.strip()}\n" if text.strip() else ""


def _adds_to(text: str, path: Path) -> bool:
    """Whether `text` has every line of the file. TRL's layouts allow no mark of our own."""
    lines = set(text.encode().splitlines())
    with path.open("rb") as file:
        return all(line.rstrip(b"\n") in lines for line in file)
