import json
import subprocess
import sys
from pathlib import Path

import pytest

from reflexion_graph.bench import bench
from reflexion_graph.testing import ScriptedModel
from tests.support.bench import Fates, lines, write_dataset
from tests.support.openai_server import Fail, OpenAIServer, Say, Stall


def benching(server, *more, model="vllm:m"):
    return ["bench", "data.jsonl", "--out", "out", "-m", model, "--base-url", server.url, *more]


@pytest.mark.slow
def test_it_shows_the_comparison(reflexion, tmp_path):
    write_dataset(tmp_path / "data.jsonl", ["easy", "fixable", "easy"])
    with OpenAIServer(Fates()) as server:
        ran = reflexion(
            *benching(
                server, "--limit", 2, "--attempts", 2, "--price", "1,2", "--strategy", "reflexion"
            )
        )
    assert ran.code == 0, ran.err
    shown = " ".join(ran.out.split())
    assert "reflexion 100.0% (34.2 to 100.0) +50.0 (-56.3 to +100.0) +50.0" in shown
    assert shown.startswith("These 2 tasks are too few to tell whether retrying pays: reflexion")
    assert "resample matched to reflexion, up to" in shown
    assert "Finished 2 of 2 tasks" in shown


@pytest.mark.slow
def test_several_models_with_the_oracle_label_and_no_counts(reflexion, tmp_path):
    write_dataset(tmp_path / "data.jsonl", ["easy"])
    with OpenAIServer(lambda prompt: Say(Fates()(prompt), usage=False)) as server:
        more = ["--oracle", "--json", "--reflexicoder", "single"]
        ran = reflexion(*benching(server, *more, model="vllm:a,vllm:b"))
    results = json.loads(ran.out)
    assert sorted(request["model"] for request in server.requests) == ["a", "b"]
    assert results["settings"]["models"]["vllm:b"]["actor"]["mode"] == "single"
    assert {row["estimated"] for row in results["rows"]} == {1}
    assert results["rows"][-1]["resampled"]["match"] == "equal"
    assert "partly estimated" in ran.err
    assert "vllm:b auto (oracle)" in ran.err


@pytest.mark.slow
def test_an_outage_exits_with_3_and_no_file_holds_the_key(reflexion, tmp_path, monkeypatch):
    key = "made-up-27182818"
    monkeypatch.setenv("VLLM_API_KEY", key)
    write_dataset(tmp_path / "data.jsonl", ["easy", "refused"])
    refusal = Fail(401, f"Bad key {key}")
    with OpenAIServer(lambda p: refusal if "refused" in p else Fates()(p)) as server:
        ran = reflexion(*benching(server))
    assert ran.code == 3
    assert "Outage, 1 left out" in ran.out
    files = [file.read_text() for file in (tmp_path / "out").rglob("*.json*")]
    assert not any(key in text for text in [*files, ran.out, ran.err])


@pytest.mark.slow
def test_terminated_and_resumed_it_has_each_task_once(reflexion, tmp_path):
    write_dataset(tmp_path / "data.jsonl", ["easy", "easy", "stuck", "easy"])
    with OpenAIServer(lambda p: Stall() if "stuck" in p else Fates()(p)) as server:
        command = [sys.executable, "-m", "reflexion_graph", *benching(server, "--concurrency", "1")]
        with subprocess.Popen(command) as first:
            try:
                assert server.stalled.wait(280)
                second = reflexion(*benching(server))
            finally:
                first.terminate()
    assert first.returncode == 130
    assert second.code == 2
    assert "Another benchmark is running in out" in second.err
    with OpenAIServer(lambda p: Fates()(p.replace("stuck", "easy"))) as server:
        assert reflexion(*benching(server)).code == 0
    assert len(server.requests) == 2
    saved = sorted(line["task_id"] for line in lines(tmp_path / "out" / "tasks.jsonl"))
    assert saved == ["t0", "t1", "t2", "t3"]


APP = """
def agent(brief):
    return "4" if brief.feedback else "four"

def check(task, draft):
    from reflexion_graph import Verdict
    return Verdict(passed=draft.text.isdigit(), feedback="Use digits.")

def grade(task, draft, expected):
    return draft.text == expected

def never(task, draft, expected):
    return False
"""


@pytest.fixture
def own(reflexion, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delitem(sys.modules, "my_app", raising=False)
    (tmp_path / "my_app.py").write_text(APP)
    (tmp_path / "t.csv").write_text("id,prompt,expected\na,2+2?,4\nb,2+3?,5\n")
    parts = [
        "--agent",
        "my_app:agent",
        "--evaluator",
        "my_app.py:check",
        "--grader",
        "my_app:grade",
    ]
    return lambda *more: reflexion("bench", "t.csv", "--out", "out", *parts, *more)


def test_an_agent_is_named_by_its_module_and_a_threshold_sets_the_exit_code(own):
    assert own("--fail-under", 50).code == 0
    ran = own("--fail-under", 51)
    assert (ran.code, ran.err.splitlines()[-1]) == (
        1,
        "my_app:agent with auto solves 50.0%: under 51%.",
    )
    assert "percentage" in own("--fail-under", 0.8).err


def test_a_gate_measures_the_agent_as_it_is_now(own, tmp_path):
    (tmp_path / "reader.py").write_text("def agent(brief): return open('reply.txt').read()")

    def gate(reply, *more):
        (tmp_path / "reply.txt").write_text(reply)
        return own("--agent", "reader:agent", "--fail-under", 50, *more).code

    assert [gate("4"), gate("7"), gate("4", "--resume"), gate("4")] == [0, 1, 1, 0]
    assert [gate(reply, "--version", v) for reply, v in ("4a", "7a", "7b")] == [0, 0, 1]
    assert gate("4", "--version", "b", "--no-resume") == 0
    assert gate("4", "--version", "") == 2  # as from a variable that is not set


@pytest.mark.parametrize("limit", ["--max-cost", "--cost", "--tokens"])
def test_a_limit_on_calls_that_are_not_seen_stops_the_command(own, limit):
    ran = own(limit, 5, "--concurrency", 1, "--json")
    assert (ran.code, json.loads(ran.out)["paid_tokens"]) == (2, None)
    assert "cannot be held, because your code's model calls are not seen" in ran.err


def test_a_memory_is_measured_by_a_flag(own):
    assert "once+lessons" in own("--memory", "lessons.db").out


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("my_app", "MODULE:NAME"),
        ("gone:x", "No module named 'gone'"),
        ("my_app:x", "attribute 'x'"),
    ],
)
def test_a_name_that_cannot_be_imported(own, name, message):
    ran = own("--grader", name)
    assert ran.code == 2 and message in ran.err


def test_compare_lists_what_is_broken(own, reflexion):
    own()
    own("--out", "new", "--grader", "my_app:never")
    ran = reflexion("compare", "out", "new")
    assert (ran.code, ran.out.splitlines()[-1]) == (0, "Broken: a")
    strict = reflexion("compare", "out", "new", "--max-broken", 0)
    assert strict.code == 1 and "than --max-broken 0 allows" in strict.out
    assert json.loads(reflexion("compare", "new", "out", "--json").out)["fixed"] == ["a"]


def test_compare_fails_if_most_tasks_cannot_be_compared(reflexion, tmp_path):
    for name, fates in (("old", ["easy"] * 3), ("new", ["easy", "hopeless", "hopeless"])):
        bench(write_dataset(tmp_path / "data.jsonl", fates), ScriptedModel(Fates()), out=name)
    ran = reflexion("compare", "old", "new")
    assert (ran.code, "prompts differ: 2." in ran.out) == (1, True)


def test_a_finished_run_of_a_served_model_is_made_again_unless_it_is_resumed(reflexion, tmp_path):
    write_dataset(tmp_path / "data.jsonl", ["easy"])
    with OpenAIServer(Fates()) as server:
        assert reflexion(*benching(server, "--fail-under", 90)).code == 0
    with OpenAIServer(lambda prompt: "def f(x):\n    return 0") as server:
        assert reflexion(*benching(server, "--fail-under", 90, "--resume")).code == 0
        assert reflexion(*benching(server, "--fail-under", 90)).code == 1
    assert Path("out", "earlier", "1").is_dir()


def test_compare_fails_on_an_unfinished_run(own, reflexion):
    own()
    own("--out", "new")
    tasks = Path("new", "tasks.jsonl")
    tasks.write_text(tasks.read_text().splitlines(keepends=True)[0])
    ran = reflexion("compare", "out", "new")
    assert (ran.code, "has not finished" in ran.out) == (1, True)


ABANDONED = """
import os, sys, threading
from reflexion_graph.cli import main

class Late:
    def __del__(self, write=os.write):
        write(2, b"shutting down")

sys.late = Late()
threading.Thread(target=threading.Event().wait, daemon=True).start()
sys.argv[1:] = ["compare", "no", "folders"]
main()
"""


@pytest.mark.slow
def test_with_threads_left_over_python_does_not_shut_down_under_them():
    ran = subprocess.run([sys.executable, "-c", ABANDONED], capture_output=True, text=True)
    assert (ran.returncode, "shutting down" in ran.stderr) == (2, False)
