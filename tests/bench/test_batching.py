import json
import subprocess
import sys
import threading

import pytest

from reflexion_graph import Budget, Draft, InputError, Verdict, batch
from reflexion_graph.cli import main
from reflexion_graph.testing import ScriptedModel
from reflexion_graph.training import export
from tests.support.e2b_server import until
from tests.support.openai_server import OpenAIServer, Stall

REPLIES = {"a": "Dear Ada", "b": "Oi", "c": "GIVE UP: No name."}


def polite(task, draft):
    return Verdict(passed=draft.text.startswith("Dear"), feedback="Greet first.\x1b[2J")


def rows_in(folder):
    return [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]


class Writer:
    def __init__(self, broken=()):
        self.asked, self._broken = [], broken

    def __call__(self, brief):
        self.asked.append(brief.task.prompt)
        if brief.task.prompt in self._broken:
            raise KeyError("broken")
        usage = {"input_tokens": 1, "output_tokens": 1, "cost": 1}
        return Draft(output=REPLIES.get(brief.task.prompt, "Dear you"), usage=usage)


def test_each_task_has_a_row_and_one_error_stops_no_other(tmp_path):
    options = {"out": tmp_path, "give_up": True, "budget": Budget(attempts=2)}
    results = batch(list("abcd"), Writer(broken="d"), polite, **options)
    assert [row.dump() for row in results.rows] == rows_in(tmp_path)
    assert [(row.outcome, row.output, row.rejected) for row in results.rows] == [
        ("passed", "Dear Ada", None),
        ("failed", None, "Oi"),
        ("gave_up", None, None),
        ("error", None, None),
    ]
    _, failed, gave_up, error = (row.why for row in results.rows)
    assert failed.startswith("Greet first.") and gave_up == "No name." and "KeyError" in error
    assert [row["completion"][0]["content"] for row in export(tmp_path).rows] == ["Dear Ada"]


def test_resuming_runs_only_what_is_new_has_changed_or_met_an_error(tmp_path):
    batch(list("adx"), Writer(broken="d"), polite, out=tmp_path)
    with (tmp_path / "batch.jsonl").open("a") as log:
        log.write('{"model":"Wri')
    with pytest.raises(InputError, match="--resume"):
        batch(list("adyz"), writer := Writer(), polite, out=tmp_path)
    results = batch(list("yadz"), writer, polite, out=tmp_path, resume=True, concurrency=1)
    assert writer.asked == list("yzd") and results.counts == {"passed": 4}


def test_the_spending_cap_holds_over_all_starts(tmp_path):
    for cap, done in ((3.5, 3), (5, 5)):
        results = batch(list("efghijk"), Writer(), polite, out=tmp_path, max_cost=cap, resume=True)
        assert (results.stopped, results.counts["passed"]) == ("max_cost", done)


def test_a_cap_is_not_taken_to_hold_for_an_agent_that_reports_nothing(tmp_path):
    results = batch(list("efg"), lambda brief: "Dear you", polite, out=tmp_path, max_cost=1)
    assert (results.stopped, results.rows[0].cost) == ("cost_unknown", None)


def test_a_task_may_be_a_conversation_and_needs_no_check(tmp_path):
    chat = [("user", "I am Ada."), ("assistant", "Hello."), ("user", "Who am I?")]
    [row] = batch([{"messages": chat}], ScriptedModel(lambda text: text[:9]), out=tmp_path).rows
    assert (row.outcome, row.passed, row.output) == ("unchecked", None, "I am Ada.")


def test_a_folder_of_the_users_own_is_left_alone(tmp_path):
    (tmp_path / "results.jsonl").write_text("mine")
    with pytest.raises(InputError, match="other files"):
        batch(["a"], Writer(), polite, out=tmp_path)
    assert (tmp_path / "results.jsonl").read_text() == "mine"


def arguments(folder, server):
    given = [folder / "tasks.csv", "--out", folder / "out", "--base-url", server.url]
    return ["batch", *map(str, given), "--model", "vllm:m", "--evaluator", f"{__file__}:polite"]


def test_the_command_ends_with_what_failed_and_why(tmp_path, capsys):
    (tmp_path / "tasks.csv").write_text("ID;Prompt\n1;a\n2;b\n3;b\n")
    with OpenAIServer(lambda text: REPLIES[text[0]]) as server, pytest.raises(SystemExit) as ended:
        main(arguments(tmp_path, server))
    printed = capsys.readouterr().out
    assert ended.value.code == 1 and "Of 3 tasks: 2 failed, 1 passed." in printed
    assert "2  failed   Greet first.\\x1b[2J [2, 3]" in printed


@pytest.mark.slow
def test_a_killed_batch_pays_for_no_finished_task_again(tmp_path):
    (tmp_path / "tasks.csv").write_text("prompt\n" + "".join(f"Task {n}\n" for n in range(20)))
    log, killed = tmp_path / "out" / "batch.jsonl", threading.Event()

    def reply(prompt):
        return "Dear you" if killed.is_set() or int(prompt.split()[1]) < 12 else Stall()

    with OpenAIServer(reply) as server:
        command = [sys.executable, "-m", "reflexion_graph", *arguments(tmp_path, server)]
        with subprocess.Popen(command) as process:
            assert server.stalled.wait(120)
            until(lambda: len(server.requests) == 20 and log.read_text().count("\n") == 12)
            process.kill()
        killed.set()
        subprocess.run([*command, "--resume"], check=True)
    assert sorted(server.prompts[20:]) == [f"Task {n}" for n in range(12, 20)]
    assert [row["outcome"] for row in rows_in(tmp_path / "out")] == ["passed"] * 20
