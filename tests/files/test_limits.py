import gzip
import json
import subprocess
import sys

import pytest

from reflexion_graph.errors import InputError
from reflexion_graph.files import limits
from reflexion_graph.files.documents import read_document
from reflexion_graph.files.rows import read_rows
from tests.support.workbooks import write_workbook

CAPPED = """
import resource, sys
from reflexion_graph.errors import InputError
from reflexion_graph.files.rows import read_rows
from reflexion_graph.files import read_task

resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for path in sys.argv[1:]:
    try:
        list(read_rows(path, keys=["prompt"])) if ".jsonl" in path else read_task(path)
    except InputError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_each_limit_is_a_refusal_under_a_cap_on_memory_and_time(saved):
    def chain(step, count):
        return "a0: &a0 {k: 1}\n" + "".join(
            f"a{n + 1}: &a{n + 1} {step.replace('@', f'*a{n}')}\n" for n in range(count)
        )

    cases = [
        ("big.yaml", 17 * 2**20, "limit of 16 MiB"),
        ("big.jsonl", 2049 * 2**20, "limit of 2,048 MiB"),
        ("long.yaml", "# " + "x" * 2**21, "limit of 2 MiB"),
        ("bomb.jsonl.gz", gzip.compress(b"\n" * 2**20, mtime=0) * 4096, "Unpacked, it is larger"),
        ("deep.json", "[" * 10**6, "100 levels"),
        ("deep.jsonl", '{"a":' * 101 + "1" + "}" * 101, "100 levels"),
        ("deep.yaml", "a: " + "[" * 10**5, "100 levels"),
        ("deep-aliases.yaml", chain("[@]", 500), "100 levels"),
        ("laughs.yaml", chain("[@, @, @]", 40), "aliases written out"),
        ("merges.yaml", chain("{<<: [@, @]}", 40), "aliases written out"),
        ("checks.json", json.dumps({"prompt": "x", "checks": ["a"] * 10_001}), "limit is 10,000"),
    ]
    paths = []
    for name, content, _ in cases:
        paths.append(saved(name, "" if isinstance(content, int) else content))
        if isinstance(content, int):
            with paths[-1].open("wb") as file:
                file.truncate(content)
    ran = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    for (name, _, message), line in zip(cases, ran.stdout.splitlines(), strict=True):
        assert name in line and message in line


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
def test_nesting_up_to_the_limit_is_read(saved, name):
    text = "[" * 100 + "]" * 100
    assert read_document(saved(name, text)) == json.loads(text)


@pytest.mark.parametrize(
    ("limit", "name", "text", "message"),
    [
        ("ROWS", "a.jsonl", "{}\n" * 21, "There are more rows"),
        ("ROWS", "a.jsonl", "{}" + "\n" * 99, "There are more rows"),
        ("WHOLE_BYTES", "a.jsonl", "{}\n{" + " " * 20 + "}", "line 2: This line is larger"),
        ("WHOLE_BYTES", "a.json", "[" + "{}," * 9 + "{}]", "not JSON Lines, is larger"),
    ],
)
def test_limits_on_rows(saved, monkeypatch, limit, name, text, message):
    monkeypatch.setattr(limits, limit, 20)
    with pytest.raises(InputError, match=message):
        list(read_rows(saved(name, text), keys=["prompt"]))


@pytest.mark.parametrize("kind", ["csv", "jsonl", "json", "parquet", "xlsx"])
def test_too_many_rows_are_refused_before_the_first_is_built(tmp_path, monkeypatch, kind):
    def rows(count):
        path, data = tmp_path / f"a.{kind}", [{"prompt": "a\nb"}] * count
        if kind == "parquet":
            arrow = pytest.importorskip("pyarrow")
            pytest.importorskip("pyarrow.parquet").write_table(arrow.Table.from_pylist(data), path)
        elif kind == "xlsx":
            write_workbook(path, Tasks=[["My title"], ["prompt"], *[["a\nb"]] * count])
        else:
            texts = {"csv": "prompt\n" + '"a\nb"\n\n' * count, "json": json.dumps(data)}
            path.write_text(texts.get(kind, f"{json.dumps(data[0])}\n\n" * count))
        return read_rows(path, keys=["prompt"])

    monkeypatch.setattr(limits, "ROWS", 5)
    assert len(list(rows(5))) == 5
    with pytest.raises(InputError, match="more rows than the limit of 5"):
        next(rows(6))
