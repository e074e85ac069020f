"""The real command, graph, client and sandbox, against a scripted server."""

import io
import json
import re
import sys
from pathlib import Path

import pytest

from reflexion_graph.cli import factories
from reflexion_graph.sandboxes import LocalSandbox
from reflexion_graph.types import Result
from tests.cli.scripts import CHECKS, HALF_RIGHT, PROMPT, REFLECTION, RIGHT, WRONG, fenced, solving
from tests.support.openai_server import Fail, OpenAIServer, Say, Stall

REFLECTING = ["--strategy", "reflexion"]
FIXED = [fenced(HALF_RIGHT), REFLECTION, fenced(RIGHT)]


def at(server):
    return ["--model", "vllm:m", "--base-url", server.url]


def test_a_failure_is_shown_reflected_on_and_fixed(reflexion):
    with OpenAIServer(FIXED) as server:
        ran = reflexion(*solving(server, "--price", "100,100", *REFLECTING))
    tokens = sum(len(text.split()) for text in server.prompts + FIXED)
    in_order = [
        "Attempt 1\n  def double(x):\n      return x * x\n",
        "Failed (1 of 2 checks passed",
        "double(3)",
        "Reflection on attempt 1",
        "multiply by two",
        "Attempt 2 (changes from attempt 1)",
        "  -    return x * x\n  +    return x * 2\n",
        "Passed (2 of 2 checks passed)",
        f"\n{RIGHT}\n",
        f"2 attempts, {tokens:,} tokens, ${tokens / 10_000:g}, ",
        " s. Stop reason: passed\n",
    ]
    assert re.fullmatch(".*?".join(map(re.escape, in_order)), ran.out, re.DOTALL), ran.out
    assert (ran.code, ran.err) == (0, "")
    assert "multiply by two" in server.prompts[2]


def test_the_best_attempt_is_shown_and_not_the_last(reflexion):
    with OpenAIServer([fenced(HALF_RIGHT), fenced(WRONG)]) as server:
        ran = reflexion(*solving(server, "--attempts", 2, "--strategy", "resample"))
    assert ran.code == 1
    assert re.search(rf"Best: attempt 1, failed .*\n{re.escape(HALF_RIGHT)}\n", ran.out)
    assert re.search(r"cost unknown, .* Stop reason: attempts \(budget spent\)\n$", ran.out)


def test_json_is_alone_on_stdout_and_the_saved_run_adds_the_task(reflexion):
    with OpenAIServer(FIXED) as server:
        ran = reflexion(*solving(server, "--json", "--out", "runs/one.json", *REFLECTING))
    result, saved = json.loads(ran.out), json.loads(Path("runs/one.json").read_text())
    assert Result.load(result).output.strip() == RIGHT
    assert saved.pop("task")["checks"] == CHECKS[1::2]
    assert saved == {**result, "format": 1, "model": "vllm:m", "strategy": "reflexion"}
    assert "Reflection on attempt 1" in ran.err


def test_options_add_to_a_task_file(reflexion):
    Path("task.yaml").write_text(f"prompt: {PROMPT}\nchecks:\n  - assert double(1) == 2\n")
    Path("test_it.py").write_text(
        "import unittest\nfrom solution import double\n\n"
        "class Double(unittest.TestCase):\n"
        "    def test_negative(self):\n        self.assertEqual(double(-2), -4)\n"
    )
    cheat = "def double(x):\n    return eval('x * 2')"
    more = [*CHECKS, "--tests", "test_it.py", "--forbid", "exec,eval", "--strategy", "resample"]
    with OpenAIServer([fenced(cheat), fenced(RIGHT)]) as server:
        ran = reflexion("solve", "task.yaml", *more, *at(server), "--json")
    first, second = (attempt["verdict"] for attempt in json.loads(ran.out)["attempts"])
    assert not first["passed"]
    assert "eval" in first["feedback"]
    assert [check["passed"] for check in second["checks"]] == [True] * 4


def test_the_model_and_its_address_come_from_the_environment(reflexion, monkeypatch):
    with OpenAIServer(FIXED) as server:
        monkeypatch.setenv("REFLEXION_MODEL", "vllm:writer")
        monkeypatch.setenv("REFLEXION_BASE_URL", server.url)
        critic = ["--reflector", "vllm:critic", *REFLECTING]
        assert reflexion("solve", PROMPT, *CHECKS, *critic).code == 0
    assert [request["model"] for request in server.requests] == ["writer", "critic", "writer"]


def test_a_task_with_no_checks_never_passes(reflexion):
    with OpenAIServer(["Five, then seven, five."]) as server:
        ran = reflexion("solve", "Write a haiku.", *at(server))
    assert ran.code == 1
    assert "no checks" in ran.err
    assert "not checked\nFive, then seven, five.\n" in ran.out


def test_a_prompts_examples_are_its_checks(reflexion):
    prompt = 'def double(x):\n    """Twice x.\n\n    >>> double(3)\n    6\n    """\n'
    with OpenAIServer([fenced(RIGHT)]) as server:
        assert reflexion("solve", prompt, *at(server)).code == 0


@pytest.mark.parametrize(
    ("budget", "requests", "words"),
    [
        (["--tokens", 90], 1, "Stop reason: tokens"),
        (["--tokens", 10], 0, "Stop reason: tokens"),
        (["--cost", 0.09, "--price", "vllm:m=1000,1000"], 1, "Stop reason: cost "),
        (["--cost", 0.01, "--price", "vllm:m=1000,1000"], 0, "Stop reason: cost "),
        (["--cost", 1], 1, "needs a --price"),
    ],
)
def test_budgets_stop_the_run(reflexion, budget, requests, words):
    with OpenAIServer(FIXED) as server:
        ran = reflexion(*solving(server, *budget))
    assert (ran.code, len(server.requests)) == (1, requests)
    assert words in ran.out.splitlines()[-1]


def test_the_seconds_end_a_call_that_stalls(reflexion):
    with OpenAIServer([Stall()]) as server:
        ran = reflexion(*solving(server, "--seconds", 0.3))
    assert ran.code == 1
    assert "Stop reason: seconds" in ran.out


def test_a_cut_off_reply_is_named(reflexion):
    with OpenAIServer([Say(None, reasoning="Let me see", finish="length")]) as server:
        assert "Failed (cut off)" in reflexion(*solving(server, "--attempts", 1)).out


def test_an_outage_shows_and_saves_the_best_so_far(reflexion, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "made-up-key-16180")
    with OpenAIServer([fenced(HALF_RIGHT), Fail(401, "Bad key made-up-key-16180")]) as server:
        ran = reflexion(*solving(server, "--out", "run.json"))
    saved = Path("run.json").read_text()
    assert ran.code == 3
    assert f"\n{HALF_RIGHT}\n" in ran.out
    assert re.fullmatch(r"Error: The model m at \S+ refused the key .*\n", ran.err)
    assert json.loads(saved)["stop_reason"] == "error"
    assert "16180" not in ran.out + ran.err + saved


def test_a_run_with_no_attempt_keeps_the_earlier_file(reflexion):
    with OpenAIServer([fenced(RIGHT)]) as server:
        reflexion(*solving(server, "--out", "run.json"))
    earlier = Path("run.json").read_text()
    with OpenAIServer(models=["other"]) as server:
        ran = reflexion(*solving(server, "--out", "run.json", "--json"))
    assert (ran.code, Path("run.json").read_text()) == (3, earlier)
    assert json.loads(ran.out)["attempts"] == []
    assert "was not found (HTTP 404)" in ran.err


def test_the_result_is_shown_even_if_saving_fails(reflexion):
    def block_the_place(prompt):
        Path("run.json").mkdir()
        return fenced(RIGHT)

    with OpenAIServer(block_the_place) as server:
        ran = reflexion(*solving(server, "--out", "run.json"))
    assert ran.code == 2
    assert f"\n{RIGHT}\n" in ran.out
    assert "Cannot write run.json" in ran.err


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (["--check", "assert double(1 == 2"], "double(1 == 2"),
        (["--check", " "], "--check is empty"),
        (["--tests", "missing.py"], "Cannot read the test file missing.py"),
        (["--out", "."], "is a folder"),
        (["--out", "test_it.py/run.json"], "Cannot write"),
        (["--out", "x" * 300], "Cannot write"),
        (["--tests", "test_it.py", "--out", "./test_it.py"], "would overwrite"),
        (["--strategy", "reflection"], "Did you mean 'reflexion'"),
        (["--sandbox", "docker"], "Choose from: e2b, local, process"),
        (["--attempts", 0], "attempts: Input should be greater than 0"),
        (["--seconds", "nan"], "seconds"),
        (["--timeout", -1], "time-out"),
        (["--price", "3"], "such as 0.15,0.60"),
        (["--price", "-1,2"], "such as 0.15,0.60"),
        (["--price", "inf,2"], "such as 0.15,0.60"),
        (["--model", "gpt-4o"], "openai:NAME"),
        (["--reflector", "openai:gpt-4o"], "set OPENAI_API_KEY"),
    ],
)
def test_a_mistake_is_refused_before_a_model_starts(reflexion, monkeypatch, mistake, words):
    monkeypatch.setattr(factories.Models, "start", lambda self: pytest.fail("a model was started"))
    Path("test_it.py").write_text("def test_nothing(): pass")
    with OpenAIServer() as server:
        ran = reflexion(*solving(server, *mistake))
    assert (ran.code, ran.out, server.requests) == (2, "", [])
    assert words in ran.err


def test_the_default_model_is_local_and_starts_before_the_run(reflexion, monkeypatch):
    pytest.importorskip("xllamacpp")
    from reflexion_graph.errors import ModelOutage
    from reflexion_graph.models.local.chat import LocalChatModel

    def start(self):
        raise ModelOutage(f"{self.model_name} did not start")

    monkeypatch.setattr(LocalChatModel, "start", start)
    ran = reflexion("solve", PROMPT, *CHECKS)
    assert (ran.code, ran.out) == (3, "")
    assert re.fullmatch(r"Error: local:\S*SmolLM3-3B did not start\n", ran.err)


def test_the_process_sandbox_runs_when_it_is_named(reflexion):
    verdicts = []
    for name in ("local", "process"):
        with OpenAIServer([fenced(RIGHT)]) as server:
            ran = reflexion(*solving(server, "--sandbox", name, "--json"))
        verdicts.append(json.loads(ran.out)["attempts"][0]["verdict"])
    assert [verdict["passed"] for verdict in verdicts] == [True, True]
    assert verdicts[0]["isolation"] != verdicts[1]["isolation"]


@pytest.mark.parametrize(
    ("terminal", "answer", "code"), [(True, "y\n", 0), (True, "\n", 2), (False, "y\n", 2)]
)
def test_running_unconfined_takes_a_yes_at_a_terminal(
    reflexion, monkeypatch, terminal, answer, code
):
    monkeypatch.setattr(LocalSandbox, "can_confine", lambda: False)
    monkeypatch.setattr("reflexion_graph.cli.terminal.can_ask", lambda: terminal)
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    with OpenAIServer([fenced(RIGHT)]) as server:
        ran = reflexion(*solving(server))
    assert ran.code == code
    assert ("Run it anyway?" in ran.err) is terminal
    assert ("--sandbox process" in ran.err) is (code == 2)


def test_generated_tests_are_written_once_and_never_make_a_pass(reflexion):
    replies = ["assert double(3) == 6", fenced(HALF_RIGHT), fenced(RIGHT)]
    with OpenAIServer(replies) as server:
        ran = reflexion("solve", PROMPT, "--generate-tests", "--json", *at(server))
    result = json.loads(ran.out)
    assert (ran.code, result["passed"], result["output"].strip()) == (1, None, RIGHT)
    assert result["usage"]["calls"] == 3
    assert "double(3)" not in server.prompts[1] + server.prompts[2]
    assert "1 of 1 generated test passed" in ran.err


def test_a_python_file_is_mended_against_its_tests(reflexion):
    Path("calc.py").write_text(HALF_RIGHT)
    Path("test_calc.py").write_text("from calc import double\ndef test(): assert double(3) == 6")
    with OpenAIServer([fenced(RIGHT)]) as server:
        model = ["--model", "vllm:m", "--base-url", server.url]
        ran = reflexion("solve", "calc.py", "--tests", "test_calc.py", *model)
    assert ran.code == 0, ran.err
    assert server.prompts[0].startswith(f"{HALF_RIGHT}\n\nCorrect or complete the Python file")
    assert Path("calc.py").read_text() == HALF_RIGHT


def test_a_mended_script_is_whole_and_what_the_model_left_out_is_named(reflexion):
    rest = '\n\n\ndef main():\n    print(double(2))\n\n\nif __name__ == "__main__":\n    main()\n'
    Path("calc.py").write_text(HALF_RIGHT + rest)
    with OpenAIServer([fenced(RIGHT + rest), fenced(RIGHT)]) as server:
        whole, part = (reflexion("solve", "calc.py", *CHECKS, *at(server)) for _ in range(2))
    assert (whole.code, whole.err) == (0, "")
    assert f"\n{RIGHT}{rest}" in whole.out
    assert part.err == "The model left out main, which calc.py defines.\n"


def test_a_library_that_the_tests_lack_is_reported_before_any_call(reflexion):
    Path("test_calc.py").write_text("import no_such_lib\nimport calc\ndef test(): assert calc.x")
    with OpenAIServer() as server:
        ran = reflexion(*solving(server, "--tests", "test_calc.py"))
    assert (ran.code, server.requests) == (2, [])
    assert "test_calc.py needs no_such_lib" in ran.err
