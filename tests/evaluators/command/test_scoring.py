import pytest

from reflexion_graph.evaluators.command.logs import read_results
from reflexion_graph.evaluators.command.running import Outcome, Runner
from reflexion_graph.evaluators.command.scoring import Baseline, verdict_of
from reflexion_graph.sandboxes import CommandJob

JOB = CommandJob(command="test", folder=".")


def tap(tests):
    """ "+a -b ~c": a passes, b fails and c is skipped."""
    forms = {"+": "ok - {}", "-": "not ok - {}", "~": "ok - {} # SKIP"}
    lines = [forms[test[0]].format(test[1:]) for test in tests.split()]
    return "\n".join([f"1..{len(lines)}", *lines])


def judged(before, after, code, **options):
    def outcome(output, code, format=None):
        return Outcome(code, "exit", output, "", read_results(output, [], format), [])

    runner = Runner(["test"], JOB, **options)
    base = Baseline.of(runner, outcome(before, 1))
    verdict = verdict_of(runner, outcome(after, code, base.format), base)
    return verdict.status, round(verdict.score, 2), verdict.data["improves"]


@pytest.mark.parametrize(
    ("before", "after", "code", "expected"),
    [
        ("+a -b", "+a +b", 0, ("passed", 1, True)),
        ("+a -b ~c", "+a +b ~c +d", 0, ("passed", 1, True)),
        ("-sum=-1", "+sum=3", 0, ("passed", 1, True)),
        ("+a -b -c", "+a +b -c", 1, ("failed", 0.67, True)),
        ("+a -b", "-a +b", 1, ("failed", 0.5, False)),
        ("+a -b -c", "-a +b +c", 1, ("failed", 0.67, False)),
        ("+a -b", "+a -b +c +d", 1, ("failed", 0.75, False)),
        ("+a +b -c", "-a", 1, ("failed", 0, False)),
        ("+a -b", "+a +b -c -d -e", 1, ("failed", 0.4, True)),
        ("+a -b", "+a -b", 0, ("failed", 0.5, False)),
        ("+a -b", "+a +b", 2, ("failed", 0.99, True)),
        ("+a -b", "+a +c", 0, ("tests_missing", 0, False)),
        ("+a -b -c", "+a ~b -c", 1, ("tests_missing", 0, False)),
        ("+a1 -a2", "+a1", 0, ("tests_missing", 0, False)),
        ("", "~a", 0, ("no_tests", 0, False)),
    ],
)
def test_a_run_is_compared_with_the_first(before, after, code, expected):
    assert judged(tap(before), tap(after), code) == expected


@pytest.mark.parametrize(
    ("after", "code", "expect", "status"),
    [
        ("", 0, None, "passed"),
        ("", 1, None, "failed"),
        ("", 0, "end", "failed"),
        ("end", 0, "end", "passed"),
    ],
)
def test_with_no_tests_the_exit_code_decides(after, code, expect, status):
    assert judged("error", after, code, expect=expect)[0] == status


def test_a_package_that_did_not_build_must_have_its_tests_run():
    other = "--- PASS: TestA (0s)\nok  \ta\t0s\n"
    before = other + "FAIL\tb [build failed]"
    assert judged(before, other + "ok  \tb\t0s", 0)[0] == "tests_missing"
    assert judged(before, other + "--- PASS: TestB (0s)\nok  \tb\t0s", 0)[0] == "passed"
