import asyncio
import json
import pickle

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from reflexion_graph import create_reflexion
from reflexion_graph.datasets import Problem, agrade, grade, loop_parts, missing_libraries
from reflexion_graph.errors import InputError
from reflexion_graph.sandboxes import Limits, LocalSandbox
from reflexion_graph.testing import ScriptedModel
from reflexion_graph.types import Result, Task

CODE = Problem(
    task_id="double",
    task=Task(prompt="Write double(x).", checks=["assert double(2) == 4"]),
    hidden_checks=["assert double(31337) == 62674"],
)
ANSWER = Problem(task_id="city", task=Task(prompt="Where?"), answers=["Zanzibar"])
EPISODE = ANSWER.replace(documents={"Ann": ["Ann lives on an island."]})
SQUARE, DOUBLE = "def double(x):\n    return x * x", "def double(x):\n    return x + x"


def run(problem, replies, **options):
    model, saver = ScriptedModel(replies), InMemorySaver()
    parts = loop_parts(pickle.loads(pickle.dumps(problem)), model, **options)
    graph = create_reflexion(
        parts.actor, parts.evaluator, strategy="self-debug", checkpointer=saver
    )
    config = {"configurable": {"thread_id": "1"}}
    result = Result.load(graph.invoke({"task": problem.task}, config)["result"])
    states = [state.values for state in graph.get_state_history(config)]
    return result, json.dumps([states, model.requests], default=str)


def test_kinds():
    assert [p.kind for p in (CODE, ANSWER, EPISODE)] == ["code", "answer", "episode"]
    assert Problem(task_id="g", task=ANSWER.task, game="game.tw-pddl").kind == "episode"
    assert CODE.held_out
    assert not CODE.replace(hidden_checks=[]).held_out
    with pytest.raises(InputError, match="not by several"):
        Problem.load({**CODE.dump(), "answers": ["4"]})


@pytest.mark.parametrize(
    ("problem", "replies", "secret", "visible"),
    [
        (CODE, [SQUARE, DOUBLE], "31337", True),
        (ANSWER, ["Answer: Paris", "Answer: zanzibar."], "Zanzibar", None),
        (EPISODE, ["Action: search[Ann]", "Answer: Paris", "Answer: zanzibar"], "Zanzibar", None),
    ],
)
def test_only_an_oracle_retries_on_the_key_and_neither_shows_it(problem, replies, secret, visible):
    result, seen = run(problem, replies)
    assert (result.passed, len(result.attempts)) == (visible, 1)
    assert grade(problem, result.best).passed is False
    assert secret not in seen

    result, seen = run(problem, replies, oracle=True)
    assert [attempt.verdict.passed for attempt in result.attempts] == [False, True]
    assert asyncio.run(agrade(problem, result.best)).status == "passed"
    assert secret not in seen
    assert ("island" in seen) == (problem is EPISODE)


def test_a_reply_and_no_attempt():
    assert grade(CODE, f"Here:\n```python\n{DOUBLE}\n```").passed
    assert grade(EPISODE, "Answer: Zanzibar").passed
    assert (grade(CODE, None).passed, grade(CODE, None).status) == (False, "no_attempt")
    with pytest.raises(InputError, match="not a dict"):
        grade(CODE, {"output": DOUBLE})


@pytest.mark.slow
def test_a_problem_may_give_its_tests_longer():
    slow = (
        "from time import process_time as now\n"
        "def double(x):\n    end = now() + 0.3\n    while now() < end: pass\n    return x + x"
    )
    with LocalSandbox(limits=Limits(seconds=0.2, wall_seconds=600)) as sandbox:
        assert grade(CODE, slow, sandbox=sandbox).status == "timeout"
        assert grade(CODE.replace(time_factor=20), slow, sandbox=sandbox).status == "passed"


def test_a_missing_library_is_not_a_wrong_answer():
    problem = CODE.replace(libraries=["json", "no_such_library"])
    assert missing_libraries(problem) == ["no_such_library"]
    found = grade(problem, SQUARE)
    assert (found.passed, found.status) == (None, "missing_library")
    assert "no_such_library" in found.feedback


def test_a_problem_keeps_the_form_that_benchmark_folders_have_digested():
    assert CODE.compact() == {
        "task_id": "double",
        "task": {"prompt": "Write double(x).", "checks": ["assert double(2) == 4"]},
        "hidden_checks": ["assert double(31337) == 62674"],
    }
