import shutil

import pytest

from reflexion_graph import InputError, Task
from reflexion_graph.evaluators.command import CommandChecks

PRINTS_ONE = {"command": "./a.sh >out; cmp out one", "write": "a.sh", "files": {"one": "1\n"}}
SUCCEEDS = {"command": "./a.sh", "write": "a.sh"}


@pytest.mark.slow
@pytest.mark.parametrize(("line", "score"), [("echo 1", 1), ("echo 2", 0.5), ("false", 0)])
def test_the_score_is_the_mean_of_the_checks(confined, line, score):
    task = Task(prompt="Print 1.", checks=[PRINTS_ONE, SUCCEEDS])
    verdict = CommandChecks()(task, f"```sh\n#!/bin/sh\n{line}\n```")
    assert (verdict.passed, verdict.score) == (score == 1, score)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ("return a + b;", "passed", "exited with code 0"),
        ("return a - b;", "failed", "add(1, 2) == 3"),
        ("return c;", "failed", "add.c:2:"),
        ("exit(EXIT_SUCCESS);", "exited_early", "add.c now exits"),
    ],
)
def test_a_c_function(confined, body, status, said):
    main = '#include <assert.h>\n#include "add.c"\nint main() { assert(add(1, 2) == 3); }'
    check = {"command": "gcc main.c && ./a.out", "write": "add.c", "files": {"main.c": main}}
    program = f"#include <stdlib.h>\nint add(int a, int b) {{ {body} }}"
    verdict = CommandChecks()(Task(prompt="Add.", checks=[check]), program)
    assert (verdict.status, said in verdict.feedback) == (status, True)


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ({}, "needs a task with a check"),
        ({"checks": [SUCCEEDS, "assert f()"]}, "both command checks and Python"),
        ({"checks": [SUCCEEDS], "forbid": ["eval"]}, "forbid is for Python"),
        ({"checks": [SUCCEEDS, SUCCEEDS | {"write": "b"}]}, "write a.sh and b"),
        ({"checks": [SUCCEEDS | {"files": ["notes"]}]}, "notes is missing"),
    ],
)
def test_a_task_that_cannot_be_checked_is_refused(task, cause):
    with pytest.raises(InputError, match=cause):
        CommandChecks()({"prompt": "Go.", **task}, "true")
