import pytest

from reflexion_graph.checks import Call, CommandCheck, Stdio
from reflexion_graph.errors import InputError
from reflexion_graph.files import read_task
from reflexion_graph.types import Task


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.yaml", "prompt: Add.\nentry_point: f\nchecks:\n  - assert f() == 1\n  -\nforbid:\n"),
        ("t.yml", "Prompt: Add.\nEntry Point: ' f'\nCHECKS: assert f() == 1"),
        ("t.json", '{"prompt": "Add.", "entryPoint": "f", "checks": "assert f() == 1"}'),
    ],
)
def test_forms_of_one_task(saved, name, text):
    task = Task(prompt="Add.", entry_point="f", checks=["assert f() == 1"])
    assert read_task(saved(name, text)) == task


def test_text_stays_as_it_was_written(saved):
    text = """
prompt: 42
task_id: 007
checks:
  - assert f() == {"a": 1}
  - assert f("a #b") == 1
  - assert f() == 2  # two
  - {stdin: 0x10, STDOUT: 1.50}
  - {stdout: true}
  - {call: f(), expected: {stdout: 1.50}, tolerance: 1e-6}
"""
    task = read_task(saved("t.yaml", text))
    assert (task.prompt, task.task_id) == ("42", "007")
    assert task.checks == [
        'assert f() == {"a": 1}',
        'assert f("a #b") == 1',
        "assert f() == 2",
        Stdio(stdin="0x10", stdout="1.50"),
        Stdio(stdout="true"),
        Call(call="f()", expected={"stdout": 1.5}, tolerance=1e-6),
    ]


def test_a_test_file_is_read_from_beside_the_task(saved):
    saved("test_f.py", "def test_f(): ...\n")
    task = read_task(saved("t.yaml", "prompt: x\nchecks:\n  file: test_f.py"))
    assert task.checks[0].source == "def test_f(): ...\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prompt: x\nchekcs: []", "t.yaml: .*Unknown key 'chekcs'. Did you mean 'checks'"),
        ("prompt: x\nhidden_checks: []", "t.yaml: .*Unknown key 'hidden_checks'"),
        ("checks: []", "t.yaml: .*prompt"),
        ("\nprompt: ' '", "t.yaml: .*empty"),
        ("prompt: x\nchecks: [assert 1, 7]", "t.yaml: Invalid checks, number 2"),
        ("prompt: x\nchecks: {call: f(), expect: 1}", "Did you mean 'expected'"),
        ("prompt: x\nchecks: {file: absent.py}", "Cannot read the test file"),
        ("prompt: x\nPrompt: y", "given twice"),
        ("prompt: Strip the # sign.", "line 1: YAML drops the ' #' after 'Strip the'"),
        ("prompt: x\nchecks:\n- stdout: Route #66", "line 3: YAML drops"),
        ("prompt: x\nchecks:\n- call: f()\n  expected: #fff", "line 4: YAML drops"),
        ("prompt: x\nchecks: {call: f(), expected: '1.5', tolerance: 1}", "expects the text '1.5'"),
        ('prompt: "Cut \\ud83d"', "half a character"),
        ("prompt: x\nEntry Point: [f]", "t.yaml: Invalid task: entry_point"),
        ("- prompt: x", "is a mapping"),
    ],
)
def test_faults(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_task(saved("t.yaml", text))


def test_comments_and_escapes(saved):
    text = """
prompt: "Smile \\ud83d\\ude00" # quoted
entry_point: f # one word
checks:
  - assert f(1) == 1 # one
  - stdout: a b  # two spaces
  - call: f("a #b")
    expected: None # nothing
"""
    task = read_task(saved("t.yaml", text))
    assert (task.prompt, task.entry_point) == ("Smile \U0001f600", "f")
    assert task.checks == [
        "assert f(1) == 1",
        Stdio(stdout="a b"),
        Call(call='f("a #b")', expected=None),
    ]


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("None", None),
        ("'None'", "None"),
        ("(1, 2)", [1, 2]),
        ("('a', None)", ["a", None]),
        ("('a b', 1)", ["a b", 1]),
        ("[(1, 2), (3, 4)]", [[1, 2], [3, 4]]),
        ("[1, None]", [1, None]),
        ("{'a': None}", {"a": None}),
        ("\n    - None\n    - (1, 2)", [None, [1, 2]]),
        ("[a, null]", ["a", None]),
        ("(555) 123", "(555) 123"),
    ],
)
def test_an_expected_value_may_be_python(saved, typed, value):
    task = read_task(saved("t.yaml", f"prompt: x\nchecks:\n- call: f()\n  expected: {typed}"))
    assert task.checks == [Call(call="f()", expected=value)]


@pytest.mark.parametrize(
    "typed",
    [
        *(f"expected: {v}" for v in ("set()", "float('inf')", "{'a', 'b'}", "(())", "b'a'", "inf")),
        "expected: {1: None}",
        "args: [(1, 2)]",
    ],
)
def test_python_that_json_cannot_hold_is_refused(saved, typed):
    with pytest.raises(InputError, match=r"line 3: .* may be Python or text"):
        read_task(saved("t.yaml", f"prompt: x\nchecks:\n- {typed}"))


@pytest.mark.parametrize("files", ["[Main.txt]", "Main.txt", "{Main.txt: hello}", "{./Main.txt: }"])
def test_a_command_check_holds_its_files_or_names_them(saved, files):
    saved("Main.txt", "hello")
    text = f"prompt: x\nchecks:\n- command: true\n  write: a.c\n  expect: 1.50\n  files: {files}"
    check = CommandCheck(command="true", write="a.c", expect="1.50", files={"Main.txt": "hello"})
    assert read_task(saved("t.yaml", text)).checks == [check]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("command: make", "write: Field required"),
        ("command: ' ', write: a.c", "must be a shell command"),
        ("command: make, write: ../a.c", "within the folder"),
        ("command: make, write: a.c, files: [/a.h]", "within the folder"),
        ("command: make, write: a.c, files: [gone.h]", "Cannot read .*gone.h"),
        ("command: make, write: a, files: {a/b: x}", "both a file and a folder"),
        ("command: make, write: a.c, file: b.c", "Did you mean 'files'"),
    ],
)
def test_a_bad_command_check_is_refused(saved, keys, cause):
    with pytest.raises(InputError, match=cause):
        read_task(saved("t.yaml", f"prompt: x\nchecks:\n- {{{keys}}}"))
