"""What `solve` takes its TASK for, as the model then sees it."""

import io
import sys
from pathlib import Path

import pytest

from tests.support.openai_server import OpenAIServer


@pytest.fixture
def solve(reflexion):
    Path("my tasks").mkdir()
    with OpenAIServer(lambda prompt: "Done.") as server:

        def solve(task):
            ran = reflexion("solve", task, "--model", "vllm:m", "--base-url", server.url)
            return ran, server.prompts

        yield solve


@pytest.mark.parametrize(
    "prompt",
    ["fizzbuzz", "Write a parser for config.yaml", "Compute a/b", "x" * 5000, "f(a)/2"],
    ids=lambda prompt: prompt[:30],
)
def test_a_prompt_is_a_prompt(solve, prompt):
    assert solve(prompt)[1] == [prompt]


@pytest.mark.parametrize(
    ("task", "words"),
    [
        *(
            (name, f"no task file {name}")
            for name in ("task.yaml", "TASK.JSON", "tasks/sum", "my tasks/two words.yml", "a.md")
        ),
        ("my tasks", "is a folder"),
        (" ", "empty"),
        ("caf\udce9", "not UTF-8"),
    ],
)
def test_a_missing_file_or_a_bad_prompt_is_refused(solve, task, words):
    ran, prompts = solve(task)
    assert (ran.code, prompts) == (2, [])
    assert words in ran.err


def test_a_text_file_is_a_prompt(solve):
    Path("task.md").write_text("note: not YAML")
    assert solve("task.md")[1] == ["note: not YAML"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_prompt_may_come_from_stdin(solve, monkeypatch, encoding):
    data = "Sort by naïveté".encode(encoding)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert solve("-")[1] == ["Sort by naïveté"]
