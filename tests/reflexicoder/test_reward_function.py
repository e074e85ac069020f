import json
import pickle
import threading
from collections import defaultdict

import pytest

from reflexion_graph.errors import InputError, SandboxOutage
from reflexion_graph.reflexicoder import RewardFunction, trajectory_reward
from reflexion_graph.sandboxes import LocalSandbox, Sandbox
from reflexion_graph.sandboxes.local import default_sandbox
from tests.support.trajectories import CHECKS, RIGHT, WRONG, trajectory


class Watched(Sandbox):
    """The real sandbox, with a hook before each job."""

    def __init__(self, before=lambda count: None):
        self.jobs, self._before = [], before

    def run(self, job):
        self.jobs.append(job)
        self._before(len(self.jobs))
        return default_sandbox().run(job)


def rewards(function, *completions, checks=CHECKS, prompt="Write add.", **columns):
    count = len(completions)
    return function(
        prompts=[prompt] * count,
        completions=completions,
        completion_ids=[[0]] * count,
        trainer_state=None,
        checks=[checks] * count,
        **columns,
    )


def total(*scores, **options):
    return trajectory_reward(scores, **options).total


def test_rewards_come_from_running_the_answers_and_their_parts_are_logged():
    logged = defaultdict(list)
    found = rewards(
        RewardFunction(),
        trajectory(WRONG, RIGHT),
        [{"role": "assistant", "content": trajectory(RIGHT, "def add(:", RIGHT)}],
        trajectory(RIGHT, RIGHT) + " Bye.",
        log_metric=lambda name, value: logged[name].append(value),
    )
    assert found == logged["reward/total"] == [total(0, 1), total(1, 0, 1), 0]
    assert logged["format_rate"] == [1, 1, 0]
    assert logged["reflections"] == [1, 2, 1]
    assert (logged["score/first"], logged["score/last"]) == ([0, 1], [1, 1])
    assert {"reward/cycle", "reward/quality", "reward/efficiency", "reward/format"} < logged.keys()


def test_the_share_of_checks_is_an_option():
    function = RewardFunction("ordered", scoring="share")
    assert rewards(function, trajectory(WRONG, RIGHT)) == [total(0.5, 1, preset="ordered")]


def test_each_program_runs_once_for_each_set_of_tests():
    sandbox = Watched()
    function = RewardFunction(sandbox=sandbox)
    batch = [trajectory(WRONG, RIGHT), trajectory(RIGHT, f"{RIGHT}\n\nprint(add(1, 2))")] * 8
    assert rewards(function, *batch) == [total(0, 1), total(1, 1)] * 8
    assert len(sandbox.jobs) == 2
    assert rewards(function, batch[0], checks=["assert add(3, 1) == 2"]) == [total(1, 0)]


@pytest.mark.slow
def test_a_slow_task_gets_its_time_and_a_score_of_its_own():
    slow = (
        "from time import process_time as now\n"
        "def add(a, b):\n    end = now() + 0.3\n    while now() < end: pass\n    return a + b"
    )
    with LocalSandbox(limits={"seconds": 0.2, "wall_seconds": 600}) as sandbox:
        function, batch = RewardFunction(sandbox=sandbox), [trajectory(slow, slow)] * 2
        found = rewards(function, *batch, checks=CHECKS[:1], time_factor=[None, 20])
    assert found == [total(0, 0), total(1, 1)]


def test_tasks_with_the_same_checks_and_other_rules_do_not_share_a_score():
    strict = {"prompt": "Print 2.", "checks": [{"stdout": "2"}]}
    tasks = [strict, {**strict, "metadata": {"contest_rules": {}}}]
    text = trajectory("print(2.0)", "print(2.0)")
    assert RewardFunction()(["Print 2."] * 2, [text] * 2, task=tasks) == [total(0, 0), total(1, 1)]


def test_programs_run_side_by_side():
    both = threading.Barrier(2, timeout=60)
    function = RewardFunction(sandbox=Watched(lambda count: both.wait()))
    assert rewards(function, trajectory(WRONG, RIGHT)) == [total(0, 1)]


def test_an_outage_is_retried_then_raised_and_never_remembered(no_backoff):
    down = True

    def fail(count):
        if down or count <= failed + 1:
            raise SandboxOutage("It is down.")

    sandbox = Watched(fail)
    function = RewardFunction(sandbox=sandbox)
    with pytest.raises(SandboxOutage, match="It is down"):
        rewards(function, trajectory(RIGHT, RIGHT))
    down, failed = False, len(sandbox.jobs)
    assert rewards(function, trajectory(RIGHT, RIGHT)) == [total(1, 1)]


@pytest.mark.parametrize(
    "program",
    [
        "import os\nos._exit(0)",
        "def add(a, b):\n    while True: pass",
        "class Yes:\n    def __eq__(self, other): return True\ndef add(a, b): return Yes()",
        "import no_such_module\n" + RIGHT,
        "x = '\ud800'",
        "#" * 1_000_001,
        "",
    ],
    ids=["exit", "loop", "always equal", "import", "surrogate", "huge", "empty"],
)
@pytest.mark.slow
def test_a_bad_program_is_a_wrong_answer(program):
    with LocalSandbox(limits={"seconds": 0.3}, workers=1) as sandbox:
        found = rewards(RewardFunction(sandbox=sandbox), trajectory(program, program))
    assert found == [total(0, 0)]


def test_it_survives_pickling_after_use():
    with LocalSandbox(workers=1) as sandbox:
        function = RewardFunction("ordered", sandbox=sandbox, without="efficiency")
        expected = rewards(function, trajectory(WRONG, RIGHT))
        copy = pickle.loads(pickle.dumps(function))
    assert rewards(copy, trajectory(WRONG, RIGHT)) == expected != [total(0, 1)]
    assert copy.__name__ == "trajectory"


@pytest.mark.slow
def test_a_pickled_function_runs_answers_through_e2bs_sdk(monkeypatch):
    pytest.importorskip("e2b_code_interpreter", reason="the 'e2b' extra is not installed")
    from reflexion_graph.sandboxes.e2b import E2BSandbox
    from tests.support.e2b_server import serving

    with serving(monkeypatch):
        original = E2BSandbox(starts_per_second=1000)
        function, sandbox = pickle.loads(
            pickle.dumps((RewardFunction(sandbox=original, concurrency=1), original))
        )
        with sandbox:
            assert rewards(function, trajectory(WRONG, RIGHT)) == [total(0, 1)]


def test_a_think_block_is_found_where_a_template_or_parser_put_it():
    rest, function = trajectory(WRONG, RIGHT, think=""), RewardFunction()
    parsed = [{"role": "assistant", "reasoning_content": "Plan.", "content": rest}]
    assert rewards(function, parsed, rest) == [total(0, 1), 0]
    assert rewards(function, f"Plan.</think>{rest}", prompt="Add.\n<think>\n") == [total(0, 1)]
    assert rewards(function, rest, prefill=["<think>\n\n</think>\n"]) == [total(0, 1)]


def test_without_the_format_part_a_broken_trajectory_is_still_run():
    found = rewards(RewardFunction(without="format"), trajectory(WRONG, RIGHT, think=""))
    assert found == [pytest.approx(total(0, 1) - 1)]


def test_a_task_column_carries_any_kind_of_check():
    task = json.dumps({"prompt": "Double it.", "checks": [{"stdin": "2", "stdout": "4"}]})
    text = trajectory("print(input())", "print(2 * int(input()))")
    assert RewardFunction()(["Double it."], [text], task=[task]) == [total(0, 1)]


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({}, "needs a 'checks' column"),
        ({"checks": [[]]}, "has no checks"),
        ({"checks": []}, "one set of checks for each"),
        ({"task": ["coding"]}, "must hold JSON"),
        ({"checks": [CHECKS], "time_factor": [0]}, "time_factor must be a whole number"),
    ],
)
def test_a_data_set_without_checks_is_refused(columns, words):
    with pytest.raises(InputError, match=words):
        RewardFunction()(["Write add."], [trajectory(RIGHT, RIGHT)], **columns)


def test_content_in_typed_parts_earns_what_plain_text_does():
    def message(role, *parts):
        parts = [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]
        return [{"role": role, "content": parts}]

    function, text = RewardFunction(), trajectory(WRONG, RIGHT)
    thought = {"type": "thinking", "thinking": "Easy."}
    split = message("assistant", text[:30], text[30:])
    apart = message("assistant", thought, text.partition("</think>")[2])
    prompt = message("user", {"type": "image", "text": None}, "Write ", "add.")
    [plain] = rewards(function, text)
    assert plain > 0 and rewards(function, split, apart, prompt=prompt) == [plain] * 2
