import asyncio
import copy
import gc
import json
import pickle
import runpy
import socket
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from reflexion_graph import (
    Command,
    E2BSandbox,
    InputError,
    PythonTests,
    SandboxOutage,
    create_reflexion,
    dual,
)
from reflexion_graph.cli import main
from reflexion_graph.errors import MissingExtra
from reflexion_graph.sandboxes import Limits
from reflexion_graph.testing import ScriptedModel
from tests.support.e2b_server import KEY, E2BServer, until
from tests.support.grading import grade, statuses

pytestmark = pytest.mark.slow

RIGHT, WRONG = "def f(x):\n    return 2 * x", "def f(x):\n    return x * x"
CHECKS = ["assert f(2) == 4", "assert f(3) == 6"]
TASK = {"prompt": "Write f(x), which doubles x.", "checks": CHECKS}
HELLO = {"program": "print('hello')"}
ASLEEP = {"program": "import time; time.sleep(999)"}
NO_HURRY = {"wall_seconds": 999}


def endings(server):
    until(lambda: all(box.ended for box in server.boxes))
    return [box.ended for box in server.boxes]


@pytest.fixture(params=["run", "arun"])
def submit(request):
    if request.param == "run":
        return lambda sandbox, job: sandbox.run(job)
    return lambda sandbox, job: asyncio.run(sandbox.arun(job))


def test_a_machine_is_closed_to_the_network_and_told_no_secret(server, make, monkeypatch):
    monkeypatch.setenv("REFLEXION_CANARY", "yellow bird")
    monkeypatch.setenv("E2B_DEBUG", "true")
    sandbox = make()
    assert not server.requests
    assert grade("f = lambda: 1", "assert f() != 'expected-value'", sandbox=sandbox).passed
    [box] = server.boxes
    assert box.request["allow_internet_access"] is False
    assert box.request["network"] == {"allowPublicTraffic": False}
    assert not box.request["envVars"]
    sent = json.dumps([box.request, server.requests["execute"]])
    assert [text for text in (KEY, "yellow bird", "expected-value") if text in sent] == []


def test_settings_reach_the_machine(server, make):
    sandbox = make(template="own", preload="decimal", files={"data/a.txt": "é"})
    program = "import sys\nf = lambda: ['decimal' in sys.modules, open('data/a.txt').read()]"
    assert grade(program, "assert f() == [True, 'é']", sandbox=sandbox).passed
    assert server.boxes[0].request["templateID"] == "own"


def test_memory_leaves_room_for_jupyter_unless_it_is_given(make):
    given = [None, Limits(seconds=1), {"memory_mb": 2048}]
    assert [make(limits=limits).limits.memory_mb for limits in given] == [1024, 1024, 2048]


def test_sync_and_async_calls_share_one_machine(server, make):
    sandbox = make()
    assert sandbox.run(HELLO)["stdout"] == "hello\n"
    for _ in range(2):
        assert asyncio.run(sandbox.arun(HELLO))["stdout"] == "hello\n"
    [box] = server.boxes
    assert [len(cell) > 1000 for cell in box.cells] == [True, False, False]  # the runner goes once


def test_threads_and_several_loops_share_the_pool(server, make):
    sandbox = make(workers=2)
    jobs = [[{"program": f"print({10 * m + n})"} for n in range(10)] for m in range(6)]

    async def on_a_loop(batch):
        return await asyncio.gather(*map(sandbox.arun, batch))

    def work(m):
        return asyncio.run(on_a_loop(jobs[m])) if m % 2 else list(map(sandbox.run, jobs[m]))

    with ThreadPoolExecutor(6) as threads:
        printed = [int(r["stdout"]) for batch in threads.map(work, range(6)) for r in batch]
    assert printed == list(range(60))
    until(lambda: len(server.boxes) == 2)


@pytest.mark.parametrize("fault", [*E2BServer.STREAM_FAULTS, 429, 500, 502])
def test_a_fault_costs_a_retry_and_never_the_verdict(server, make, fault):
    sandbox = make()
    assert statuses(grade(RIGHT, *CHECKS, sandbox=sandbox)) == ["passed", "passed"]
    server.faults["execute"].append(fault)
    assert statuses(grade(WRONG, *CHECKS, sandbox=sandbox)) == ["passed", "failed"]
    assert len(server.requests["execute"]) == 3
    assert len(server.boxes) == (1 if fault == 429 else 2)
    until(lambda: len(server.alive()) == 1)


def test_three_faults_in_a_row_are_an_outage(server, make, submit):
    server.faults["execute"] += ["vanish", "drop", "gap"]
    with pytest.raises(SandboxOutage, match="answer was damaged"):
        submit(make(), HELLO)
    assert endings(server) == ["vanished", "killed", "killed"]


def test_an_evaluator_does_not_retry_what_the_sandbox_has_retried(server, make, no_backoff):
    server.faults["execute"] += ["drop"] * 9
    with pytest.raises(SandboxOutage):
        grade(RIGHT, *CHECKS, sandbox=make())
    assert (len(server.requests["execute"]), no_backoff) == (3, [0.5, 2.0])


def test_an_evaluator_does_not_retry_a_refused_key(server, make):
    with pytest.raises(SandboxOutage, match="refused the key"):
        grade(RIGHT, *CHECKS, sandbox=make(api_key="e2b_" + "f" * 40))
    assert len(server.requests["create"]) == 1


def test_a_silent_machine_is_given_up(server, make, submit, monkeypatch):
    within, timeouts = dual.within, iter([0.2, 120])
    monkeypatch.setattr(dual, "within", lambda seconds, step: within(next(timeouts), step))
    server.silent.add("box0")
    sandbox = make()
    assert submit(sandbox, HELLO)["stdout"] == "hello\n"
    until(lambda: server.boxes[0].ended == "killed")


def test_a_job_with_more_time_is_waited_for_longer(make, monkeypatch):
    from e2b_code_interpreter import Sandbox

    run_code, timeouts = Sandbox.run_code, []

    def watched(self, code, timeout):
        timeouts.append(timeout)
        return run_code(self, code, timeout=timeout)

    monkeypatch.setattr(Sandbox, "run_code", watched)
    make(limits={"wall_seconds": 10}).run({**HELLO, "time_share": 50})
    assert min(timeouts) > 50 * 10


def test_an_outage_ends_the_run_and_never_reaches_the_model(server, make, run):
    def reply(prompt):
        if not server.boxes:
            return WRONG
        server.faults["execute"] += [429] * 100
        return RIGHT

    model = ScriptedModel(reply)
    with pytest.raises(SandboxOutage, match="rate limit") as raised:
        run(create_reflexion(model, PythonTests(make())), TASK)
    assert [attempt["verdict"]["score"] for attempt in raised.value.attempts][:1] == [0.5]
    assert not any("E2B" in prompt for prompt in model.prompts)


def test_a_machine_that_expired_while_idle_is_replaced(server, make, submit):
    sandbox = make()
    submit(sandbox, HELLO)
    server.boxes[0].expires = 0
    assert submit(sandbox, HELLO)["stdout"] == "hello\n"
    assert [box.ended for box in server.boxes] == ["expired", None]


def test_a_restarted_kernel_costs_a_retry_on_another_machine(server, make):
    sandbox = make()
    sandbox.run(HELLO)
    server.boxes[0].stop_kernel()
    assert sandbox.run(HELLO)["stdout"] == "hello\n"
    assert len(server.boxes) == 2


def test_a_machine_that_cannot_confine_serves_one_job_and_says_so(server, make):
    server.confines = False
    sandbox = make()
    verdicts = [grade(program, *CHECKS, sandbox=sandbox) for program in (RIGHT, WRONG)]
    assert [(v.passed, v.isolation) for v in verdicts] == [(True, "e2b"), (False, "e2b")]
    assert endings(server) == ["killed", "killed"]


def test_cancelling_a_job_kills_its_machine(server, make):
    sandbox = make(limits=NO_HURRY, workers=1)

    async def cancel_and_go_on():
        job = asyncio.create_task(sandbox.arun(ASLEEP))
        await asyncio.to_thread(until, lambda: server.boxes and server.boxes[0].running)
        job.cancel()
        return await sandbox.arun(HELLO)

    assert asyncio.run(cancel_and_go_on())["stdout"] == "hello\n"
    assert ([box.ended for box in server.boxes], server.peak) == (["killed", None], 1)


def test_closing_ends_a_running_job_and_a_later_one_starts_afresh(server, make):
    sandbox = make(limits=NO_HURRY)
    with ThreadPoolExecutor(1) as threads:
        job = threads.submit(sandbox.run, ASLEEP)
        until(lambda: server.boxes and server.boxes[0].running)
        sandbox.close()
        assert [box.ended for box in server.boxes] == ["killed"]
        with pytest.raises(SandboxOutage, match="was closed"):
            job.result()
    assert sandbox.run(HELLO)["stdout"] == "hello\n"


def test_a_forgotten_sandbox_kills_its_machines(server):
    E2BSandbox().run(HELLO)
    gc.collect()
    assert endings(server) == ["killed"]


def test_a_pickle_has_the_settings_but_not_the_key(server, make, monkeypatch):
    sandbox = make(api_key=KEY, files={"a": "text"})
    sandbox.run(HELLO)
    data = pickle.dumps(sandbox)
    assert KEY.encode() not in data
    assert copy.deepcopy(sandbox) is sandbox
    with pickle.loads(data) as other:
        monkeypatch.delenv("E2B_API_KEY")
        with pytest.raises(InputError, match="set E2B_API_KEY"):
            other.run(HELLO)
        monkeypatch.setenv("E2B_API_KEY", KEY)
        assert other.run({"program": "print(open('a').read())"})["stdout"] == "text\n"
    assert [box.ended for box in server.boxes] == [None, "killed"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"api_key": " "}, "set E2B_API_KEY"),
        ({"api_key": "e2b_one\ne2b_two"}, "line break"),
        ({"workers": 0}, "workers"),
        ({"starts_per_second": 0}, "starts_per_second"),
        ({"max_age_seconds": float("nan")}, "max_age_seconds"),
        ({"limits": {"second": 1}}, "Did you mean 'seconds'"),
        ({"files": {"../a": ""}}, "within the program's folder"),
    ],
)
def test_a_bad_setting_is_refused_at_once(server, settings, cause):
    with pytest.raises(InputError, match=cause):
        E2BSandbox(**settings)


def test_a_missing_extra_is_named(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "e2b_code_interpreter", None)
    with pytest.raises(MissingExtra, match=r"reflexion-graph\[e2b\]"):
        E2BSandbox()


def test_importing_does_not_load_the_sdk():
    code = "import sys, reflexion_graph.sandboxes.e2b; print('e2b' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_refused_key_is_the_named_cause_and_is_not_shown(server, make, submit):
    key = "e2b_" + "f" * 40
    with pytest.raises(SandboxOutage, match=r"refused the key \(401.*E2B_API_KEY") as raised:
        submit(make(api_key=key), HELLO)
    assert key not in "".join(traceback.format_exception(raised.value))
    assert len(server.requests["create"]) == 1


@pytest.mark.parametrize(
    ("status", "words", "error", "advice"),
    [
        (403, "team is blocked: payment required", SandboxOutage, "billing"),
        (403, "team is banned", SandboxOutage, "billing"),
        (402, "payment required", SandboxOutage, "billing"),
        (403, "you don't have access to template 'theirs'", InputError, "Check the template"),
    ],
)
def test_a_refusal_of_a_good_key_names_its_own_cause(server, make, status, words, error, advice):
    server.faults["create"].append((status, words))
    with pytest.raises(error, match=f"{words}.*{advice}") as raised:
        make().run(HELLO)
    assert "key" not in str(raised.value)


@pytest.mark.parametrize(("ranks", "started"), [(10, 2), (64, 1)])
def test_ranks_divide_the_workers(server, make, monkeypatch, ranks, started):
    monkeypatch.setenv("WORLD_SIZE", str(ranks))
    sandbox, may_run = make(), threading.Event()
    server.faults["execute"] += [may_run.wait] * started
    with ThreadPoolExecutor(4) as threads:
        reports = threads.map(sandbox.run, [HELLO] * 4)
        until(lambda: len(server.requests["execute"]) >= started)
        may_run.set()
        assert len(list(reports)) == 4
    assert len(server.boxes) == started


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"template": "typo"}, "'typo' not found"), ({"preload": ["nowhere"]}, "preload 'nowhere'")],
)
def test_what_only_e2b_can_refuse_is_bad_input(server, make, settings, cause):
    with pytest.raises(InputError, match=cause):
        make(**settings).run(HELLO)
    until(lambda: not server.alive())


def test_a_start_that_fails_past_the_sdks_retries_is_tried_again(server, make):
    server.faults["create"] += [503] * 9
    assert make().run(HELLO)["stdout"] == "hello\n"
    assert (len(server.requests["create"]), len(server.boxes)) == (10, 1)


def test_no_service_is_an_outage(server, make, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("E2B_API_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(SandboxOutage, match="Connect"):
            make().run(HELLO)


def test_the_example(server, capsys):
    example = runpy.run_path(Path(__file__).parents[3] / "examples" / "e2b_sandbox.py")
    wrong = "def mean(xs):\n    return sum(xs) / len(xs)"
    model = ScriptedModel([wrong, "The empty list has no length.", wrong + " if xs else 0"])
    assert example["main"](model)["passed"]
    assert "ZeroDivisionError" in model.prompts[1]
    assert "scored 0.50 in e2b+landlock+seccomp" in capsys.readouterr().out
    assert endings(server) == ["killed"]


class TestCommand:
    @pytest.fixture
    def command(self, capsys):
        def run(*arguments):
            with pytest.raises(SystemExit) as ended:
                main([*map(str, arguments), "--sandbox", "e2b", "--json"])
            return ended.value.code, *capsys.readouterr()

        return run

    @pytest.fixture
    def files(self, tmp_path):
        samples = [{"task_id": "a", "solution": program} for program in (RIGHT, WRONG)]
        (tmp_path / "tasks.jsonl").write_text(json.dumps({"task_id": "a", **TASK}))
        (tmp_path / "samples.jsonl").write_text("\n".join(map(json.dumps, samples)))
        return tmp_path / "tasks.jsonl", tmp_path / "samples.jsonl"

    def test_solve(self, server, command, monkeypatch):
        model = ScriptedModel([WRONG, RIGHT])
        monkeypatch.setattr("reflexion_graph.models.resolve_model", lambda *a, **k: model)
        code, out, _ = command("solve", TASK["prompt"], "--check", CHECKS[1])
        verdicts = [attempt["verdict"] for attempt in json.loads(out)["attempts"]]
        assert (code, [verdict["passed"] for verdict in verdicts]) == (0, [False, True])
        assert {verdict["isolation"] for verdict in verdicts} == {"e2b+landlock+seccomp"}
        assert [box.ended for box in server.boxes] == ["killed"]

    def test_score(self, server, command, files):
        code, out, err = command("score", *files)
        assert [json.loads(line)["passed"] for line in out.splitlines()] == [True, False]
        assert (code, server.alive()) == (0, [])
        assert "e2b+landlock+seccomp" in err

    def test_no_key(self, server, command, files, monkeypatch):
        monkeypatch.delenv("E2B_API_KEY")
        code, out, err = command("score", *files)
        assert (code, out, dict(server.requests)) == (2, "", {})
        assert "E2B_API_KEY" in err


def test_a_command_evaluator_takes_the_sandboxs_memory_limit_unless_given_its_own(make):
    sandbox = make(limits={"memory_mb": 100})
    hog = "import time\nheld = b'x' * 300_000_000\ntime.sleep(2)"

    def verdict(**settings):
        return Command("python3 main.py", write="main.py", sandbox=sandbox, **settings)("Go.", hog)

    assert "stopped for using over 100 MB" in verdict().feedback
    assert "stopped" not in verdict(memory_mb=2000).feedback
