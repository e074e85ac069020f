import pytest
import yaml

from reflexion_graph.checks import Call, Stdio, TestFile, read_files
from reflexion_graph.errors import InputError
from reflexion_graph.types import Task


def test_each_kind_reads_from_yaml_and_survives_json():
    task = Task.load(
        yaml.safe_load("""
        prompt: Add.
        checks:
          - assert add(1, 2) == 3
          - {call: "add(0.1, 0.2)", expected: 0.3, tolerance: 1e-6}
          - {args: [], expected: null}
          - {stdin: 1 2, stdout: 3}
          - {file: test_add.py}
        """)
    )
    assert task.checks[1:] == [
        Call(call="add(0.1, 0.2)", expected=0.3, tolerance=1e-6),
        Call(args=[], expected=None),
        Stdio(stdin="1 2", stdout="3"),
        TestFile(file="test_add.py"),
    ]
    assert Task.load(task.dump()) == task == Task.load(task.compact())


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ({"call": "f(1)"}, "expected: Field required"),
        ({"call": "f(1)", "expect": 2}, "Did you mean 'expected'"),
        ({"expected": 2}, "either 'call' or 'args'"),
        ({"assert f() == {1": "2}"}, "quote it"),
        (7, "a check is Python text"),
    ],
)
def test_a_malformed_check(check, cause):
    with pytest.raises(InputError, match=cause):
        Task.load({"prompt": "Add.", "checks": [check]})


def test_a_test_file_with_the_default_name_survives_compacting():
    task = Task(prompt="Add.", checks=[TestFile(source="")])
    assert Task.load(task.compact()) == task


def test_read_files(tmp_path):
    (tmp_path / "test_a.py").write_bytes(b"\xef\xbb\xbfpass\r\n")
    checks = read_files(["assert f()", TestFile(file="test_a.py")], tmp_path)
    assert checks == ["assert f()", TestFile(file="test_a.py", source="pass\n")]
    with pytest.raises(InputError, match=r"test_b\.py: No such file"):
        read_files([TestFile(file="test_b.py")], tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_test_file_is_read_as_editors_save_it(tmp_path, encoding):
    (path := tmp_path / "test_a.py").write_bytes("x = 'café'\r\nassert x\r\n".encode(encoding))
    assert TestFile.read(path).source == "x = 'café'\nassert x\n"


def test_a_huge_test_file_is_refused(tmp_path):
    with (path := tmp_path / "test_a.py").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(InputError, match=r"test_a\.py.*limit of 16 MiB"):
        TestFile.read(path)
