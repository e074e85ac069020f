"""Reading a data set."""

import dataclasses
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from reflexion_graph._util.decoding import refuse_surrogates
from reflexion_graph._util.text import shorten
from reflexion_graph.datasets.games import holds_games, load_games
from reflexion_graph.datasets.layouts import KEYS, layout_of
from reflexion_graph.datasets.layouts.own import unused_keys
from reflexion_graph.datasets.problem import Layout, LeftOut, Problem
from reflexion_graph.datasets.sources import MBPP_TEST_IDS, SOURCES, fetch, known_name
from reflexion_graph.errors import InputError, unknown_name
from reflexion_graph.files.errors import StrPath, located
from reflexion_graph.files.rows import DataRow, read_rows, require_parquet

_log = logging.getLogger(__name__)

Choice = Callable[[DataRow], Layout]


def load_dataset(source: StrPath) -> list[Problem]:
    """A data set's problems, in order.

    Args:
        source: A name, such as `humaneval`, which is downloaded once from its official source and
            raises an `Outage` if it cannot be. Or a file, in which each row's layout is recognised
            from its keys, or a folder or an archive of ALFWorld's games. With `:fix` after
            HumanEvalPack's name or file, the tasks are to repair its buggy solutions.
    """
    return read_problems(source, layout_of)


def read_problems(source: StrPath, choose: Choice) -> list[Problem]:
    """`load_dataset`, with each row read in the layout that `choose` gives for it."""
    text, exists = os.fspath(source), os.path.exists(source)
    if text.endswith(":fix") and not exists:
        return read_problems(text.removesuffix(":fix"), partial(layout_of, fix=True))
    if isinstance(source, str) and (name := known_name(source)):
        return _published(name, choose)
    if isinstance(source, str) and re.fullmatch(r"[\w+-]+", source) and not exists:
        raise InputError(f"There is no file {source}. {unknown_name('data set', source, SOURCES)}")
    if exists and os.path.isfile(spider := Path(source, "dev.json")):
        source = spider
    if exists and holds_games(Path(source)):
        return load_games(Path(source))
    return problems_in(read_rows(source, keys=KEYS), source, choose)


def _published(name: str, choose: Choice) -> list[Problem]:
    if SOURCES[name][0].name.endswith(".parquet"):
        require_parquet()  # fail before the download, not after it
    paths = [fetch(remote) for remote in SOURCES[name]]
    if holds_games(paths[0]):
        return load_games(paths[0])
    rows = (row for path in paths for row in read_rows(path, keys=KEYS))
    problems = problems_in(rows, name, choose)
    if name in ("mbpp", "mbpp-train"):
        return [each for each in problems if (each.task_id in MBPP_TEST_IDS) == (name == "mbpp")]
    return problems


def problems_in(rows: Iterable[DataRow], name: StrPath, choose: Choice) -> list[Problem]:
    """Read each row, and warn once about the columns and the problems that are left out."""
    problems = []
    places: dict[str, str] = {}
    left_out: Counter[str] = Counter()
    ignored: dict[str, None] = {}
    for position, row in enumerate(rows):
        with located(row.where):
            layout = choose(row)
            problem = layout.read(dataclasses.replace(row, position=position))
            if isinstance(problem, LeftOut):
                left_out[problem] += 1
                continue
            ignored |= dict.fromkeys(unused_keys(row, {*layout.keys, *layout.used(row)}))
            sentences = (
                text for title, texts in problem.documents.items() for text in (title, *texts)
            )
            refuse_surrogates(problem.task_id, problem.task.prompt, *problem.answers, *sentences)
            if first := places.get(problem.task_id):
                raise InputError(f"The task id {problem.task_id!r} is already used at {first}.")
        places[problem.task_id] = row.where
        problems.append(problem)
    if ignored:
        keys = shorten(", ".join(map(repr, ignored)), 300)
        _log.warning("%s: These columns are ignored, and no model sees them: %s.", name, keys)
    if left_out:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in left_out.most_common())
        if not problems:
            raise InputError(f"{name}: None of its problems can be graded: {reasons}.")
        _log.warning("%s: Problems that cannot be graded are left out: %s.", name, reasons)
    return problems
