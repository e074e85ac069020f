"""Each runner's output, as it prints it."""

import gzip
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from reflexion_graph.evaluators.command.feedback import first_failures
from reflexion_graph.evaluators.command.logs import Lint, read_lint, read_results

NODE = """\
TAP version 13
# Subtest: adds
not ok 1 - adds
  ---
  duration_ms: 3.118087
  error: '-1 !== 3'
  stack: |-
    TestContext.<anonymous> (a.test.js:2:24)
    Test.run (node:internal/test_runner/test:796:25)
  ...
# Subtest: group
    # Subtest: one
    ok 1 - one
    # Subtest: two \\# skip
    not ok 2 - two \\# skip
    ok 3 - three # SKIP
    not ok 4 - four # TODO
    1..4
not ok 2 - group
1..2
# tests 5
"""
GO = """\
# ex/m/b [ex/m/b.test]
b/b.go:2:23: cannot use "" as int value
=== RUN   TestA
    a_test.go:3: got 1 want 3
--- FAIL: TestA (0.00s)
=== RUN   TestB
=== RUN   TestB/x
=== RUN   TestB/y
    a_test.go:4: bad
--- FAIL: TestB (0.00s)
    --- PASS: TestB/x (0.00s)
    --- FAIL: TestB/y (0.00s)
=== RUN   TestS
--- SKIP: TestS (0.00s)
FAIL
FAIL\tex/m\t0.011s
FAIL\tex/m/b [build failed]
=== RUN   TestA
--- PASS: TestA (0.00s)
ok  \tex/m/c\t(cached)
"""
GO_JSON = "\n".join(
    json.dumps({"Action": "output", "Package": package, "Output": text})
    for package, text in [
        ("a", "--- PASS: TestA (0.00s)\n"),
        ("b", "--- FAIL: "),
        ("b", "TestA (0.00s)\n"),
        ("a", "ok  \ta\t0.1s\n"),
        ("b", "FAIL\tb\t0.1s\n"),
    ]
)
CARGO = """\
test b ... ok
test c ... ignored
test a ... FAILED

failures:

---- a stdout ----
thread 'a' (25921) panicked at src/lib.rs:5:16:

failures:
    a

test result: FAILED. 1 passed; 1 failed; 1 ignored; 0 measured; 0 filtered out; finished in 0.74s
"""
UNITTEST = f"""\
F.sx
{"=" * 70}
FAIL: test_a (t.T.test_a)
{"-" * 70}
AssertionError: 0 != 2

{"-" * 70}
Ran 4 tests in 0.001s

FAILED (failures=1, skipped=1, expected failures=1)
"""


def counts(results):
    return tuple(len(results.having(status)) for status in ("passed", "failed", "skipped"))


@pytest.mark.parametrize(
    ("output", "format", "expected"),
    [
        (NODE, "tap", (1, 2, 2)),
        ("1..3\nok 1\n", "tap", (1, 2, 0)),
        ("ok 1 - a\nnot ok 2 - b\n", "tap", (1, 1, 0)),
        ("1..1\nok 1\nBail out! no database\n", "tap", (1, 1, 0)),
        ("    ok 1 - a\n    1..1\nnot ok 1 - hook\n1..1\n", "tap", (1, 1, 0)),
        (GO, "go", (2, 3, 1)),
        (GO_JSON, "go", (1, 1, 0)),
        ("=== RUN   TestA\nFAIL\tex/m\t600s\n", "go", (0, 1, 0)),
        (CARGO, "cargo", (1, 1, 1)),
        (CARGO.partition("FAILED\n")[2], "cargo", (1, 1, 1)),
        (UNITTEST, "unittest", (1, 1, 2)),
        ("==== 3 failed, 4 passed, 1 xfailed, 1 warning in 0.20s ====", "pytest", (4, 3, 1)),
        ("1 passed, 2 errors in 61.00s (0:01:01)", "pytest", (1, 2, 0)),
        ("t/a.t (Wstat: 256 Tests: 2 Failed: 1)\nFiles=2, Tests=5,  0 secs", "prove", (4, 1, 0)),
        (
            "Test Suites: 1 failed, 1 total\nTests:       1 failed, 2 passed, 3 total",
            "jest",
            (2, 1, 0),
        ),
        ("      Tests  1 failed | 2 passed | 1 skipped (4)", "jest", (2, 1, 1)),
        ("  2 passing (5ms)\n  1 pending\n  1 failing\n", "mocha", (2, 1, 1)),
        ("\u2139 tests 3\n\u2139 pass 2\n\u2139 fail 1\n\u2139 skipped 0", "node", (2, 1, 0)),
        ("1..10 sum to 55", None, (0, 0, 0)),
        ("not ok 1 - a\n  ---\n  expected:\n    ok: true\n  ok\n  ...\n1..1", "tap", (0, 1, 0)),
        ("=== RUN   TestA\nworking...--- PASS: TestA (0.00s)\nok  \tp\t0s", "go", (1, 0, 0)),
        ("Test Suites: 1 failed, 1 passed, 2 total\nTests: 1 passed, 1 total", None, (0, 0, 0)),
        ("1 passed, 3 subtests passed in 0.01s", "pytest", (1, 0, 0)),
        (
            "1/2 Test #1: adds .....   Passed    0.00 sec\n"
            "2/2 Test #2: a b ......***Exception: SegFault  0.10 sec",
            "ctest",
            (1, 1, 0),
        ),
        ("ok\nall 3 passed\nok then", None, (0, 0, 0)),
    ],
)
def test_counts(output, format, expected):
    results = read_results(output, [])
    assert (results.format, counts(results)) == (format, expected)


@pytest.mark.parametrize(
    ("output", "feedback"),
    [
        (
            NODE,
            "FAILED adds\nerror: '-1 !== 3'\n  TestContext.<anonymous> (a.test.js:2:24)\n\n"
            "FAILED two # skip",
        ),
        (
            GO,
            "FAILED ex/m.TestA\na_test.go:3: got 1 want 3\n\nFAILED ex/m.TestB/y\na_test.go:4: bad"
            '\n\nFAILED ex/m/b\n# ex/m/b [ex/m/b.test]\nb/b.go:2:23: cannot use "" as int value',
        ),
        (CARGO, "FAILED a\nthread 'a' panicked at src/lib.rs:5:16:"),
        (UNITTEST, "FAILED test_a (t.T.test_a)\nAssertionError: 0 != 2"),
    ],
)
def test_feedback_has_the_failures_and_nothing_that_varies_between_runs(output, feedback):
    assert first_failures(read_results(output, []).having("failed"), output) == feedback


@pytest.mark.slow
def test_feedback_is_short_however_much_fails():
    output = "1..500\n" + "".join(f"not ok {n} - t{n}\n# {str(n) * 9000}\n" for n in range(1, 501))
    feedback = first_failures(read_results(output, []).having("failed"), output)
    assert feedback.endswith("Also failed: t4, t5, t6, t7, t8 and 492 more")
    assert len(feedback) < 1000


def test_a_long_log_is_shown_from_its_first_error():
    log = "compiling\n" * 5000 + "a.c:3: error: no such name\n" + "note: here\n" * 5000
    feedback = first_failures([], log)
    assert feedback.startswith("compiling\ncompiling\na.c:3: error: no such name")
    assert len(feedback) < 1600


def test_junit_documents_add_up_and_broken_ones_are_left_out():
    one = b"""<?xml version="1.0"?><testsuites><testsuite><testsuite>
        <testcase classname="a" name="x"/><testcase classname="a" name="y"><skipped/></testcase>
        <testcase classname="a" name="z"><failure message="no">here</failure></testcase>
        <testcase classname="a" name="z"><error message="in teardown"/></testcase>
        </testsuite></testsuite></testsuites>"""
    two = b'<?xml version="1.0"?><testsuite><testcase classname="b" name="x"/></testsuite>'
    results = read_results("9 passed in 0.1s", [one + two, b"<testsuite><test", b"<project/>"])
    assert (results.format, counts(results)) == ("junit", (2, 1, 1))
    assert results.having("failed")[0].detail == "no\nhere"


def test_once_the_format_is_known_no_other_is_believed():
    assert read_results("3 passed in 0.1s", [], "junit").format is None


def test_junit_cases_count_in_any_suite_and_outside_one():
    report = b"""<testsuites><testcase name="top"/>
        <testsuite name="add"><testcase classname="t" name="works"/></testsuite>
        <testsuite name="mul"><testcase classname="t" name="works"><failure/></testcase></testsuite>
        </testsuites>"""
    found = [(case.name, case.status) for case in read_results("", [report]).cases]
    assert found == [("top", "passed"), ("add.t.works", "passed"), ("mul.t.works", "failed")]


def test_in_jests_report_a_file_that_did_not_load_stands_for_its_tests():
    tests = [{"fullName": " a", "status": "passed"}, {"fullName": "b", "status": "todo"}]
    files = [
        {"name": "a.test.js", "status": "passed", "assertionResults": tests},
        {"name": "b.test.js", "status": "failed", "assertionResults": [], "message": "\x1b[1mno"},
    ]
    results = read_results("", [json.dumps({"testResults": files}).encode()])
    [failure] = results.having("failed")
    assert (counts(results), failure.stands_for, failure.detail) == ((1, 1, 1), "b.test.js", "no")


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("a.py:1: error: No\nFound 20 errors in 1 file (checked 3 source files)", {"mypy": 20}),
        (
            "a.py:1: error: No\nFound 1 error in 1 file (errors prevented further checking)",
            {"syntax": 0},
        ),
        ("F401 unused\n --> a.py:1:8\nFound 2 errors.", {"ruff": 2}),
        ("a.py:1:8: F401 unused\nFound 1 error.", {"ruff": 1}),
        ("./a.py:1:8: F401 unused\n./a.py:2:1: E302 expected", {"flake8": 2}),
        ("a.py(1,7): error TS2322: no", {"tsc": 1}),
        ("a.py\n  1:7  error  no\n\u2716 3 problems (3 errors, 0 warnings)", {"eslint": 3}),
    ],
)
def test_a_linters_errors_are_counted_unless_it_stopped_early(output, expected):
    assert read_lint(output) == Lint(expected, ["a.py"])


def _logs(name):
    if not (file := Path(__file__).parents[4] / f"shared/data/logs/{name}.jsonl.gz").exists():
        pytest.skip("the public logs are not here")
    with gzip.open(file, "rt") as rows:
        return [json.loads(row) for row in rows]


def test_gos_public_logs_are_read_as_go_junit_report_reads_them_or_not_at_all():
    read = 0
    for row in _logs("go_test"):
        if (results := read_results(row["log"], [])).format is None:
            continue
        read += 1
        theirs, failed = {}, set()
        for suite in ElementTree.fromstring(row["junit"]):
            for case in suite.iter("testcase"):
                tags = {child.tag for child in case}
                bad, name = tags & {"failure", "error"}, f"{suite.get('name')}.{case.get('name')}"
                failed |= {suite.get("name")} if bad else set()
                if theirs.get(name) != "failed":
                    theirs[name] = "failed" if bad else "skipped" if "skipped" in tags else "passed"
        ours = {c.name: c.status for c in results.cases if c.stands_for is None}
        assert ours.items() <= theirs.items(), row["name"]
        assert bool(failed) == bool(results.having("failed")), row["name"]
        # We count subtests and not their parents, and a benchmark is no test.
        left = [name for name in theirs.keys() - ours.keys() if ".Test" in name]
        assert all(any(own.startswith(f"{name}/") for own in ours) for name in left), row["name"]
    assert read >= 40


def test_pytests_public_logs_are_read_by_their_summaries_or_not_at_all():
    found = [counts(read_results(row["log"], [])) for row in _logs("swesmith_pytest")]
    # The last one's summary was restyled by a plug-in.
    assert found == [(210, 0, 0), (11, 0, 0), (619, 773 + 664, 9 + 131), (0, 0, 0)]
