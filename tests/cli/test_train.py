"""`reflexion train`, and ReflexiCoder from `reflexion solve`."""

import json
import runpy
from pathlib import Path

import pytest

from reflexion_graph.models import resolve_model
from reflexion_graph.training import export_trajectories
from tests.cli.scripts import RIGHT, WRONG, solving
from tests.support.openai_server import OpenAIServer
from tests.support.trajectories import trajectory


def test_a_bad_recipe_exits_with_2(reflexion):
    Path("recipe.yaml").write_text("model: m\ndata: d.jsonl\noutput: out\nlroa: {}\n")
    ran = reflexion("train", "recipe.yaml")
    assert ran.code == 2 and "recipe.yaml" in ran.err and "Did you mean 'lora'" in ran.err
    assert reflexion("train", "missing.yaml", "--dry-run").code == 2


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["multiple", "enforced", "single"])
def test_solve_takes_each_mode_and_saves_a_run_that_can_be_exported(reflexion, mode):
    with OpenAIServer([trajectory(RIGHT, WRONG)]) as server:
        ran = reflexion(*solving(server, "--reflexicoder", mode, "--out", "run.json"))
    [request] = server.requests
    assert ran.code == 0
    assert ("structured_outputs" in request) == (mode == "enforced")
    answers = 1 if mode == "single" else 2
    assert len(request["messages"]) == answers
    assert len(json.loads(Path("run.json").read_text())["attempts"]) == answers
    assert RIGHT in export_trajectories("run.json")[0]["completion"][0]["content"]


def test_an_unknown_mode_is_refused(reflexion):
    with OpenAIServer() as server:
        ran = reflexion(*solving(server, "--reflexicoder", "enforce"))
    assert ran.code == 2 and "Did you mean 'enforced'" in ran.err


def test_the_vllm_example(capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "vllm_server.py"))
    right = "def mean(xs):\n    return sum(xs) / len(xs) if xs else 0"
    with OpenAIServer([trajectory("def mean(xs):\n    return 0", right)]) as server:
        result = example["main"](resolve_model("vllm:reflexicoder", base_url=server.url))
    assert result["passed"] and "Answer 1 scored 0.50" in capsys.readouterr().out
