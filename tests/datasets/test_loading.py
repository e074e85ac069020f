import json

import pytest

from reflexion_graph.checks import Stdio
from reflexion_graph.datasets import Problem, load_dataset, score
from reflexion_graph.errors import InputError
from reflexion_graph.types import Task

PUBLISHED = {"prompt": "def f():\n", "entry_point": "f", "test": "CANARY", "solution": "CANARY"}
OWN = {"task_id": "a", "prompt": "Write f."}


@pytest.fixture
def load(tmp_path):
    def load(*rows):
        (path := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return load_dataset(path)

    return load


@pytest.mark.parametrize("id_key", ["task_id", "name"])
def test_a_published_test_is_hidden(load, id_key):
    task = Task(prompt="def f():\n", entry_point="f", task_id="1")
    assert load({id_key: 1, **PUBLISHED}) == [
        Problem(task_id="1", task=task, hidden_checks=["CANARY"])
    ]


def test_only_the_tasks_own_keys_reach_the_loop(load):
    extras = {"solution": "CANARY", "contest_id": "CANARY", "hidden_checks": "assert CANARY"}
    [problem] = load({**OWN, "checks": "assert f()", "metadata": {"level": 1}, **extras})
    assert problem.task == Task(**OWN, checks=["assert f()"], metadata={"level": 1})
    assert problem.graded_task().checks == ["assert f()", "assert CANARY"]


def test_a_spreadsheet(tmp_path):
    text = (
        "My tasks\r\n\r\nTask ID;Prompt;Checks;Hidden checks;Forbid;Notes\r\n"
        '007;Write f.;"assert f(1)\nassert f(2)";;eval, exec;easy\r\n'
        '8;Echo.;;"[{""stdin"": ""1"", ""stdout"": ""1""}]"\r\n'
    )
    (path := tmp_path / "tasks.csv").write_bytes(text.encode("utf-16"))
    first, second = load_dataset(path)
    assert (first.task_id, first.task.forbid, first.hidden_checks) == ("007", ["eval", "exec"], [])
    assert first.task.checks == ["assert f(1)\nassert f(2)"]
    assert (second.task.checks, second.hidden_checks) == ([], [Stdio(stdin="1", stdout="1")])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (OWN, "'a' is already used at .*line 1"),
        ({**OWN, "hiden_checks": "x"}, "Did you mean 'hidden_checks'"),
        ({"task_id": "b", "promt": "x"}, "Did you mean 'prompt'"),
        ({**OWN, "tests": ["x"]}, "under 'tests' would not be run"),
        ({**OWN, "checks": "x", "hidden_checks": "x", "checks_2": "x"}, "under 'checks_2'"),
        ({"task_id": "b", **PUBLISHED, "checks": "x"}, "under 'test'"),
        ({**OWN, "more": "assert f(2) == 2"}, "under 'more' would not be run"),
        ({**OWN, "more": [{"stdin": "1", "stdout": "1"}]}, "under 'more'"),
        ({**OWN, "test_code": "x"}, "under 'test_code'"),
        ({**OWN, "expected_output": "4"}, "under 'expected_output'"),
        ({"task_id": "b", **PUBLISHED, "more": ["assert f() == 2"]}, "under 'more'"),
        ({**OWN, "starter_code": "def f():"}, "No model would see the column 'starter_code'"),
        ({**OWN, "prompt": "Cut \ud83d"}, "half a character"),
        ({"question": "Cut \ud83d", "answer": "a"}, "half a character"),
        ({"colour": "red"}, r"\(colour\) fit no layout: your own has"),
        ({**OWN, "task_id": " "}, "'task_id' is empty"),
        ({**OWN, "prompt": ["x"]}, "'prompt' must be text, not list"),
        ({**OWN, "hidden_checks": [7]}, "Invalid hidden_checks, number 1"),
    ],
)
def test_a_bad_row_is_named(load, row, message):
    with pytest.raises(InputError, match=f"tasks.jsonl, line 2: .*{message}"):
        load(OWN, row)


@pytest.mark.parametrize(
    ("header", "cell", "task_id"), [("id,", "x,", "x"), ("", "", "0"), (",", "5,", "0")]
)
def test_an_id_column_is_optional(tmp_path, caplog, header, cell, task_id):
    (path := tmp_path / "a.csv").write_text(f"{header}prompt,checks\n{cell}Write f.,assert f()")
    [problem] = load_dataset(path)
    assert problem.task == Task(prompt="Write f.", checks=["assert f()"], task_id=task_id)
    assert not caplog.text


@pytest.mark.parametrize(("more", "key"), [(",", "unnamed_column_3"), (",notes,notes", "notes")])
def test_asserts_under_an_empty_or_repeated_header_are_refused(tmp_path, more, key):
    (path := tmp_path / "a.csv").write_text(f"prompt,checks{more}\nDo.,assert f(),assert f(2)")
    with pytest.raises(InputError, match=f"line 2: The tests under '{key}' would not be run"):
        load_dataset(path)


def test_an_unknown_column_is_named_once(load, caplog):
    extras = {"colour": "red", "notes": "easy", "solution": "def f(x):\n    assert x > 0"}
    assert len(load({**OWN, **extras}, {**OWN, "task_id": "b", **extras})) == 2
    [message] = caplog.messages
    assert message.endswith("no model sees them: 'colour'.")


@pytest.mark.parametrize("key", [{"id": "b"}, {"prompt": "B?"}, {"id": 9, "question": "B?"}])
def test_a_sample_finds_its_task_without_a_task_id(load, key):
    problems = load(*({"id": n, "question": f"{n.upper()}?", "answer": n} for n in "ab"))
    [grade] = score(problems, [{**key, "reply": "b"}]).grades
    assert (grade.task_id, grade.passed) == ("b", True)
