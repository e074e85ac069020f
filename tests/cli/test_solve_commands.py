"""`solve` on a task whose checks are commands."""

import pytest

from reflexion_graph.sandboxes import LocalSandbox
from tests.support.openai_server import OpenAIServer

pytestmark = pytest.mark.skipif(not LocalSandbox.can_confine(), reason="this kernel cannot confine")
TASK = "prompt: Print 1.\nchecks:\n- {command: '%s', write: one.sh, files: [want.txt]}"


@pytest.fixture
def solve(reflexion, tmp_path):
    def solve(command, replies, *options):
        (tmp_path / "want.txt").write_text("1\n")
        (tmp_path / "task.yaml").write_text(TASK % command)
        with OpenAIServer(replies) as server:
            model = ["--model", "vllm:m", "--base-url", server.url]
            return reflexion("solve", "task.yaml", *model, *options), server.prompts

    return solve


@pytest.mark.slow
def test_a_file_in_any_language_is_corrected(solve, tmp_path):
    replies = ["```sh\necho 2\n```", "```sh\necho 1\n```"]
    ran, prompts = solve("sh one.sh | diff - want.txt", replies, "--strategy", "self-debug")
    assert (ran.code, ran.err) == (0, "")
    assert "the whole of the file one.sh" in prompts[0]
    assert "< 2\n---\n> 1" in prompts[1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["task.yaml", "want.txt"]


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        ("no-such-compiler one.sh", [], "no program 'no-such-compiler'"),
        ("true", ["--generate-tests"], "command checks"),
        ("true", ["--check", "assert f()"], "both command checks and Python checks"),
    ],
)
def test_bad_input_costs_no_tokens(solve, command, options, cause):
    ran, prompts = solve(command, [], *options)
    assert (ran.code, prompts) == (2, [])
    assert cause in ran.err
