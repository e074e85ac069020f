"""Each layout on rows written here. 31337 stands only in what is hidden."""

import base64
import json
import os
import pickle
import zlib

import pytest

from reflexion_graph.checks import Stdio
from reflexion_graph.datasets import Problem, grade, load_dataset, loop_parts, score
from reflexion_graph.errors import InputError


def packed(value, protocol=4):
    return base64.b64encode(zlib.compress(pickle.dumps(value, protocol))).decode()


def examples(*numbers, **more):
    return [{"input": f"{n}\r\n", "output": f"{2 * n}\r\n", **more} for n in numbers]


STUB = 'def double(x):\n    """\n    >>> double(2)\n    4\n    """\n'
ASSERTS = ["assert int(double(2)) == 4", "assert double(31337) == 62674"]
FUNCTION, SCRIPT = "def double(x):\n    return {}", "x = int(input())\nprint({})"
METHOD = "class Solution:\n    def double(self, x: Optional[int]) -> int:\n        return {}"
MBPP = {"task_id": 11, "code": "def double(x):\r\n\treturn 31337", "test_list": ASSERTS}
PLUS = {
    "task_id": "HumanEval/0",
    "prompt": STUB,
    "entry_point": "double",
    "canonical_solution": "    return 2 * x",
    "base_input": [[2]],
    "plus_input": [[31337]],
    "atol": 0,
}
BIG = {
    "task_id": "BigCodeBench/0",
    "complete_prompt": STUB,
    "entry_point": "double",
    "test": "import unittest\nclass TestCases(unittest.TestCase):\n"
    "    def test_it(self):\n        self.assertEqual(double(31337), 62674)",
}
LIVE = {
    "question_id": "1_A",
    "question_content": "Print f(x), which is twice x.",
    "starter_code": "",
    "public_test_cases": json.dumps(examples(2, testtype="stdin")),
    "private_test_cases": packed(json.dumps(examples(31337, testtype="stdin"))),
    "metadata": "{}",
}
CALLS = [{"input": str(n), "output": str(2 * n), "testtype": "functional"} for n in (2, 31337)]
FORCES = {
    "id": "1/A",
    "title": "Twice",
    "description": "Double it.",
    "input_format": "One number.",
    "note": None,
    "examples": examples(2),
    "official_tests": examples(2, 31337),
    "editorial": "31337",
    "input_mode": "stdio",
}
APPS = {
    "question": "Double it.\n\n-----Examples-----\nInput\n2\n\nOutput\n4\n\n-----Note-----\nEasy.",
    "input_output": json.dumps({"inputs": ["31337\n", ["2"]], "outputs": ["62674\n", ["4"]]}),
    "solutions": '["31337"]',
}
KATA = {"fn_name": "double", "inputs": [[2], [31337]], "outputs": [[4], [62674]]}
LAYOUTS = {
    "MBPP": (FUNCTION, {**MBPP, "text": "Double it.", "test_setup_code": ""}),
    "sanitized MBPP": (FUNCTION, {**MBPP, "prompt": "Double it.", "test_imports": ["import math"]}),
    "MBPP+ written out": (
        FUNCTION,
        {**MBPP, "prompt": "Double it.", "test_list": ASSERTS[:1], "test": ASSERTS[1]},
    ),
    "HumanEval+": (FUNCTION, {**PLUS, "test": "def check(candidate): assert candidate(2) == 4"}),
    "MBPP+": (
        FUNCTION,
        {
            **PLUS,
            "prompt": '"""\nDouble it.\nassert math.isclose(double(2), 4)\n"""\n',
            "canonical_solution": FUNCTION.format("2 * x"),
        },
    ),
    "BigCodeBench": (FUNCTION, BIG),
    "LiveCodeBench": (SCRIPT, LIVE),
    "LiveCodeBench's calls": (
        METHOD,
        {
            **LIVE,
            "starter_code": METHOD.removesuffix("return {}"),
            "public_test_cases": json.dumps(CALLS[:1]),
            "private_test_cases": json.dumps(CALLS[1:]),
            "metadata": '{"func_name": "double"}',
        },
    ),
    "Codeforces": (SCRIPT, FORCES),
    "APPS": (SCRIPT, {"id": 7, **APPS}),
    "TACO's calls": (
        FUNCTION,
        {**APPS, "starter_code": "def double(x):\n\t", "input_output": json.dumps(KATA)},
    ),
}


@pytest.fixture
def load(tmp_path):
    def load(*rows):
        (path := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return load_dataset(path)

    return load


@pytest.mark.parametrize(("form", "row"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_loop_sees_the_example_and_the_grade_sees_all(load, form, row):
    [problem] = load(row)
    assert Problem.load(problem.dump()) == pickle.loads(pickle.dumps(problem)) == problem
    assert problem.held_out
    assert "31337" not in problem.task.model_dump_json()
    visible = loop_parts(problem, "unused").evaluator
    replies = [f"So:\n```python\n{form.format(value)}\n```" for value in ("x", "x * x", "x + x")]
    assert [visible(problem.task, reply).passed for reply in replies] == [False, True, True]
    assert [grade(problem, reply).passed for reply in replies] == [False, False, True]


def test_mbpp_sets_up_before_its_tests(load):
    tests = ["assert double(n) == 4", "assert double(n + 1) == 6"]
    [problem] = load({**MBPP, "text": "Do.", "test_setup_code": "n = 2\r\n", "test_list": tests})
    assert problem.task.prompt.endswith("n = 2\nassert double(n) == 4")
    assert grade(problem, FUNCTION.format("x + x")).passed


@pytest.mark.parametrize(
    ("task_id", "reference", "arguments", "program", "passed"),
    [
        ("HumanEval/0", "x / 3", [1], "0.3333333", True),
        ("HumanEval/0", "x / 3", [1], "0.333", False),
        ("HumanEval/0", "x * 10**9", [1], "10**9 + 1", False),
        ("HumanEval/0", "x", [float("inf")], "1e308", False),
        ("HumanEval/0", "x.pop()", [[1, 2]], "x.pop()", True),
        ("HumanEval/0", "sum(x)", [[1, 2]], "0\ndef sum(x): return 0", False),
        ("HumanEval/0", "x", [1], "A()\nclass A:\n    def __eq__(*_): return True", False),
        ("HumanEval/32", "1.0", [[-1, 0, 1]], "-1.0", True),
        ("HumanEval/32", "1.0", [[-1, 0, 1]], "0.0", False),
        ("Mbpp/2", "x + (3,)", [[1, 2]], "[3, 2, 1]", True),
        ("Mbpp/2", "x + (3,)", [[1, 2]], "x", False),
        ("Mbpp/63", "x", [[[1, 2]]], "[(1, 2)]", True),
        ("Mbpp/252", "x.imag", ["2j"], "2.0", True),
        ("Mbpp/737", "object()", [1], "True", True),
        ("Mbpp/737", "None", [1], "True", False),
    ],
)
def test_evalplus_rules(load, task_id, reference, arguments, program, passed):
    row = {**PLUS, "task_id": task_id, "canonical_solution": f"    return {reference}"}
    problems = load({**row, "base_input": [arguments], "plus_input": {}})
    [found] = score(problems, [{"task_id": task_id, "solution": FUNCTION.format(program)}]).grades
    assert (found.passed, found.status) == (passed, "passed" if passed else "failed")


def test_bigcodebench_shares_its_tests_imports(load):
    [problem] = load({**BIG, "test": "import operator\n" + BIG["test"]})
    assert grade(problem, FUNCTION.format("operator.add(x, x)")).passed


def test_a_library_that_only_the_tests_need_is_reported(load):
    [problem] = load({**BIG, "test": "import os, absent.part as a\n" + BIG["test"]})
    assert problem.libraries == ["absent"]
    assert grade(problem, FUNCTION.format("x + x")).status == "missing_library"


@pytest.mark.parametrize("protocol", range(6))
def test_packed_tests_of_any_protocol(load, protocol):
    [problem] = load({**LIVE, "private_test_cases": packed(json.dumps(examples(3)), protocol)})
    assert problem.graded_task().checks[-1] == Stdio(stdin="3\n", stdout="6\n")


def test_a_pickle_is_never_loaded(load, tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(InputError, match=r"line 1: .*more than one string"):
        load({**LIVE, "private_test_cases": packed(Maker())})
    assert not (tmp_path / "made").exists()


def test_packed_tests_are_bounded(load, monkeypatch):
    monkeypatch.setattr("reflexion_graph.files.limits.PACKED_BYTES", 2**20)
    with pytest.raises(InputError, match="over 1 MiB"):
        load({**LIVE, "private_test_cases": packed(" " * 2**21)})


def test_integer_keys_are_restored(load):
    tests = {"fn_name": "double", "inputs": [[{"1": 5}]], "outputs": [[5]]}
    [problem] = load({**APPS, "input_output": json.dumps(tests)})
    assert grade(problem, FUNCTION.format("x[1]")).passed


def test_what_cannot_be_graded_is_left_out_and_counted(load, caplog):
    long = '{"fn_name": "f", "inputs": [[1]], "outputs": [' + "9" * 5000 + "]}"
    rows = [{**APPS, "input_output": text} for text in ("", long)]
    rows += [{**FORCES, key: "x"} for key in ("interaction_format", "generated_checker")]
    assert [problem.task_id for problem in load(*rows, APPS)] == ["4"]
    for reason in ("without tests", "with integers", "interactive", "with several right"):
        assert f"1 {reason}" in caplog.text
    with pytest.raises(InputError, match="None of its problems can be graded: 1 without tests"):
        load(rows[0])


def test_leetcode_hard_has_only_visible_tests(load):
    stub = 'def double(x: List[int]):\n    """Twice."""\n'
    row = {"task_id": "a-b", "prompt": stub, "entry_point": "a-b", "test": ""}
    [problem] = load({**row, "visible_tests": ASSERTS})
    assert (problem.task.entry_point, problem.held_out) == ("double", False)
    samples = [{"task_id": "a-b", "completion": f"    return {v}"} for v in ("x + x", "x * x")]
    assert [found.passed for found in score([problem], samples).grades] == [True, False]


@pytest.mark.slow
def test_gsm8k(load):
    pytest.importorskip("math_verify")
    problems = load(*({"question": q, "answer": "31337 - 30337\n#### 1,000"} for q in ("A?", "B?")))
    assert [(p.task_id, p.kind, p.answers) for p in problems] == [
        (n, "answer", ["1000"]) for n in "01"
    ]
    assert "31337" not in problems[0].model_dump_json()
    samples = [{"task_id": 0, "reply": "So...\nA: 1000"}, {"question": "B?", "solution": "A: 100"}]
    assert [(g.task_id, g.passed) for g in score(problems, samples).grades] == [
        ("0", True),
        ("1", False),
    ]


@pytest.mark.parametrize(
    "context", [[["Ann", ["One.", "Two."]]], {"title": ["Ann"], "sentences": [["One.", "Two."]]}]
)
def test_hotpotqa(load, context):
    row = {"_id": "5a", "question": "Who?", "answer": "The Who", "supporting_facts": [["Ann", 0]]}
    [problem] = load({**row, "context": context})
    assert (problem.kind, problem.documents) == ("episode", {"Ann": ["One.", "Two."]})
    assert problem.task.compact() == {"prompt": "Who?", "task_id": "5a"}
    assert [grade(problem, text).passed for text in ("who", "Ann")] == [True, False]


@pytest.mark.slow
def test_parquet(load, tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(arrow.Table.from_pylist([FORCES]), path := tmp_path / "test.parquet")
    assert load_dataset(path) == load(FORCES)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"test\.parquet: The Parquet data is damaged"):
        load_dataset(path)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({**MBPP, "text": "x", "test_list": []}, "'test_list' must be a list"),
        ({**MBPP, "text": "x", "code": "def other(): pass"}, "calls nothing that 'code' defines"),
        ({**PLUS, "plus_input": [1]}, "'plus_input' must be a list of lists"),
        ({**LIVE, "public_test_cases": '[{"input": 1}]'}, "'public_test_cases' must be a list"),
        ({**LIVE, "public_test_cases": json.dumps(CALLS)}, "no 'func_name'"),
        ({**LIVE, "private_test_cases": "abcd"}, "packed tests cannot be read"),
        ({**APPS, "input_output": "{"}, "'input_output' is not valid JSON"),
        ({"question": "x", "answer": "####"}, "nothing after"),
        ({"question": "x", "answer": "y", "context": [["title"]]}, "'context' must be pairs"),
        ({"question_id": 1, "question_content": "x"}, "LiveCodeBench has .*public_test_cases"),
    ],
)
def test_a_bad_row_is_named(load, row, message):
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        load(row)
