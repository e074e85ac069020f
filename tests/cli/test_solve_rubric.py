"""`solve --rubric`, with the real command, graph, client and sandbox."""

import json
from pathlib import Path

import pytest

from reflexion_graph.sandboxes import LocalSandbox
from tests.cli.scripts import HALF_RIGHT, RIGHT, fenced, solving
from tests.support.grades import grades
from tests.support.openai_server import OpenAIServer


def writing(server, *more):
    return ["solve", "Describe Everest.", "--model", "vllm:m", "--base-url", server.url, *more]


@pytest.mark.slow
def test_a_rubric_alone_judges_prose_and_needs_no_sandbox(reflexion, monkeypatch):
    monkeypatch.setattr(LocalSandbox, "can_confine", lambda: False)
    options = ["--rubric", "It cites a source.", "--judge", "vllm:j", "--strategy", "self-refine"]
    with OpenAIServer(["Tall.", grades(False), "Tall (NASA).", *[grades(True)] * 2]) as server:
        ran = reflexion(*writing(server, *options))
    assert (ran.code, ran.err) == (0, "")
    assert "Not met: It cites a source." in ran.out
    assert [request["model"] for request in server.requests] == ["m", "j", "m", "j", "j"]


def test_the_judge_comes_after_the_tests(reflexion):
    with OpenAIServer([fenced(HALF_RIGHT), fenced(RIGHT), grades(False)]) as server:
        options = ["--rubric", "It has a docstring.", "--strategy", "resample", "--attempts", 2]
        ran = reflexion(*solving(server, *options))
    assert ran.code == 1
    assert "Best: attempt 2, failed (2 of 3 checks passed)" in ran.out
    assert RIGHT in server.prompts[2]


def test_forbidden_names_and_a_rubric_can_pass_without_checks(reflexion):
    script = [fenced("def two():\n    return eval('2')"), fenced("def two():\n    return 2")]
    with OpenAIServer([*script, grades(True), grades(True)]) as server:
        options = ["--rubric", "It is short.", "--forbid", "eval", "--strategy", "resample"]
        ran = reflexion(*writing(server, *options))
    assert ran.code == 0
    assert "uses `eval`" in ran.out


def test_files_and_texts_add_up(reflexion):
    Path("weights.yaml").write_text("It is right.: 5\n")
    Path("list.md").write_text("- It is short.\n- It is kind.\n")
    options = ["--rubric", "weights.yaml", "--rubric", "list.md", "--rubric", "It rhymes."]
    with OpenAIServer(["Tall.", grades(True, False, False, True)]) as server:
        ran = reflexion(*writing(server, *options, "--attempts", 1, "--json"))
    assert json.loads(ran.out)["score"] == 0.75
    assert "1. It is right.\n2. It is short.\n3. It is kind.\n4. It rhymes." in server.prompts[1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--rubric", "missing.md"], "no rubric file missing.md"),
        (["--rubric", " "], "no criteria"),
        (["--rubric", "bad.yaml"], "'bad.yaml': The weight of 'Short'"),
        (["--rubric", "good.json", "--out", "good.json"], "good.json"),
        (["--judge", "vllm:j"], "needs a --rubric"),
    ],
)
def test_bad_input_is_refused_before_any_call(reflexion, options, cause):
    Path("bad.yaml").write_text("Short: very\n")
    Path("good.json").write_text('["Short."]')
    with OpenAIServer() as server:
        ran = reflexion(*writing(server, *options))
    assert (ran.code, server.requests) == (2, [])
    assert cause in ran.err
