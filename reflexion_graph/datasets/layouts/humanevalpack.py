"""HumanEvalPack: HumanEval in six languages, to write from a stub or to repair.

Writing Python from a stub is HumanEval itself, so HumanEval's layout reads those rows.
"""

import re

from reflexion_graph._util.text import fenced
from reflexion_graph.checks import Check
from reflexion_graph.datasets.languages import LANGUAGES, Language
from reflexion_graph.datasets.problem import Layout, Problem
from reflexion_graph.errors import unknown_name
from reflexion_graph.files.rows import DataRow
from reflexion_graph.prompts import render
from reflexion_graph.types import Task


def _label(row: DataRow) -> str:
    """The language, as in the id `CPP/12`."""
    return str(row.values["task_id"]).partition("/")[0].strip().lower()


def _write(row: DataRow) -> Problem:
    """The loop runs `example_test`. As in the published harness, only `test` grades a program."""
    language, task_id, stub = LANGUAGES[_label(row)], row.name("task_id"), row.text("prompt")
    examples, test = row.optional("example_test"), row.text("test")
    shown: list[Check] = [] if examples in ("", "None") else [language.check(stub, examples)]
    prompt = render("task_stub", language=language.name, code=fenced(stub))
    return Problem(
        task_id=task_id,
        task=Task(prompt=prompt, checks=shown, task_id=task_id),
        hidden_checks=[language.check(stub, test)],
        hidden_only=True,
        stub=stub,
        probes=_probes(row, language),
    )


def _fix(row: DataRow) -> Problem:
    """As in the paper's HumanEvalFix: the code has no docstring, and the tests are shown."""
    label, task_id, test = _label(row), row.name("task_id"), row.text("test")
    if label != "python" and label not in LANGUAGES:
        raise unknown_name("language", label, ["python", *LANGUAGES])
    language, stub, name = LANGUAGES.get(label), row.text("declaration"), row.name("entry_point")
    if label == "go":  # its declaration lacks the imports and the helpers
        stub = re.sub(r"(?m)^//.*\n", "", row.text("prompt"))
    elif label == "cpp" and (head := re.search(rf"\b{re.escape(name)} ?\(.*\{{.*\n", stub)):
        stub = stub[: head.end()]  # in one task, the declaration includes part of the body
    prompt = render(
        "task_bug",
        language=language.name if language else "Python",
        name=name,
        code=fenced(stub.lstrip("\n") + row.text("buggy_solution")),
        tests=fenced(test.strip("\n")),
    )
    if language is None:
        task = Task(prompt=prompt, checks=[test], entry_point=name, task_id=task_id)
        return Problem(task_id=task_id, task=task, stub=stub)
    task = Task(prompt=prompt, checks=[language.check(stub, test)], task_id=task_id)
    return Problem(task_id=task_id, task=task, stub=stub, probes=_probes(row, language))


def _probes(row: DataRow, language: Language) -> dict[str, str]:
    """A command that looks for each library that the stub or the tests use."""
    given = row.text("prompt") + row.text("test")
    return {
        name: probe for name, (sign, probe) in language.libraries.items() if re.search(sign, given)
    }


_KEYS = ("task_id", "prompt", "declaration", "test")
WRITE = Layout("HumanEvalPack", _KEYS, _write, only=lambda row: _label(row) in LANGUAGES)
FIX = Layout("HumanEvalPack's repairs", (*_KEYS, "buggy_solution", "entry_point"), _fix)
