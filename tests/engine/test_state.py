import json
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

import reflexion_graph
from reflexion_graph import Budget, InputError, create_reflexion
from reflexion_graph.testing import ScriptedModel
from tests.support.parts import THREAD, numbered, outputs, scoring

KILLED = """
import json, os, signal, sys
from langgraph.checkpoint.sqlite import SqliteSaver
from reflexion_graph import create_reflexion
from reflexion_graph.testing import ScriptedModel

folder, kill_after = sys.argv[1], sys.argv[2]

def reply(prompt):
    text = "note" if "What failed:" in prompt else "good" if "note" in prompt else "bad"
    with open(f"{folder}/calls", "a") as log:
        print(text, file=log)
    return text

class Saver(SqliteSaver):
    def put(self, config, checkpoint, metadata, versions):
        saved = super().put(config, checkpoint, metadata, versions)
        if str(metadata["step"]) == kill_after:
            os.kill(os.getpid(), signal.SIGKILL)
        return saved

with Saver.from_conn_string(f"{folder}/run.db") as saver:
    model = ScriptedModel(reply)
    check = lambda t, d: d.output == "good"
    graph = create_reflexion(model, check, strategy="reflexion", checkpointer=saver)
    task = None if kill_after == "never" else {"task": "Write it."}
    state = graph.invoke(task, {"configurable": {"thread_id": "t"}}, durability="sync")
    print(json.dumps(state["result"]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(("step", "calls"), [(3, 1), (6, 2), (7, 3)])
def test_a_killed_run_resumes_without_repeating_a_model_call(tmp_path, step, calls):
    def start(kill_after):
        command = [sys.executable, "-c", KILLED, tmp_path, str(kill_after)]
        return subprocess.run(command, capture_output=True, text=True)

    assert start(step).returncode == -9
    assert len((tmp_path / "calls").read_text().split()) == calls
    result = json.loads(start("never").stdout)
    assert (tmp_path / "calls").read_text().split() == ["bad", "note", "good"]
    assert (outputs(result), result["usage"]["calls"]) == (["bad", "good"], 3)


def test_checkpointed_state_is_plain_json():
    graph = create_reflexion(numbered, scoring(0, 1), checkpointer=InMemorySaver())
    graph.invoke({"task": {"prompt": "Write it.", "checks": "assert f()"}}, THREAD)
    for snapshot in graph.get_state_history(THREAD):
        assert json.loads(json.dumps(snapshot.values)) == snapshot.values


def checkpoint_bytes(attempts):
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    graph = create_reflexion(
        lambda brief: f"{'x' * 4000} {brief.seed}",
        lambda task, draft: False,
        budget=Budget(attempts=attempts),
        checkpointer=SqliteSaver(connection),
    )
    graph.invoke({"task": "Write it."}, THREAD)
    size = len(connection.serialize())
    connection.close()
    return size


def test_checkpoints_grow_linearly():
    assert checkpoint_bytes(40) < 4.2 * checkpoint_bytes(10)


def test_a_checkpoint_from_a_later_release_is_refused():
    graph = create_reflexion(numbered, scoring(), checkpointer=InMemorySaver())
    graph.invoke({"task": "Write it."}, THREAD, interrupt_after=["prepare"])
    graph.update_state(THREAD, {"run": {"format": 2, "new": 1}}, as_node="prepare")
    with pytest.raises(InputError, match="format 2"):
        graph.invoke(None, THREAD)


MISSPELT = """
from reflexion_graph.engine.state import ReflexionState

def read(state: ReflexionState) -> None:
    state["agenda"]["moves"][0]["temprature"]
    state["agenda"]["jugded"]
    state["attempts"][0]["repeat"] = "1"
    state["ledgr"]
    state["agenda"]["moves"][0]["temperature"]
"""


@pytest.mark.slow
def test_a_misspelt_state_key_fails_mypy(tmp_path):
    pytest.importorskip("mypy", reason="the 'lint' extra is not installed")
    script = tmp_path / "misspelt.py"
    script.write_text(MISSPELT)
    command = [sys.executable, "-m", "mypy", script]  # with the project's settings and cache
    ran = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    errors = [line for line in ran.stdout.splitlines() if ": error:" in line]
    for error, key in zip(errors, ["temprature", "jugded", "repeat", "ledgr"], strict=True):
        assert f'"{key}"' in error


def test_a_run_with_one_retry_enters_few_files():
    package, entered = str(Path(reflexion_graph.__file__).parent), set()

    def note(frame, event, argument):
        if event == "call" and frame.f_code.co_filename.startswith(package):
            entered.add(frame.f_code.co_filename)

    def solve():
        graph = create_reflexion(ScriptedModel(["draft 1", "draft 2"]), scoring(0, 1))
        assert graph.invoke({"task": "Write it."})["result"]["passed"]

    solve()  # so that imports are not counted
    sys.setprofile(note)
    try:
        solve()
    finally:
        sys.setprofile(None)
    assert 10 < len(entered) <= 22, sorted(entered)
