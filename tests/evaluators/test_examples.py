import json
import re
import runpy
from importlib.util import find_spec
from pathlib import Path

import pytest

from reflexion_graph.testing import ScriptedModel
from tests.support.grades import grades

ROOT = Path(__file__).parents[2]
needs_math = pytest.mark.skipif(not find_spec("math_verify"), reason="needs the math extra")


def script(path):
    return runpy.run_path(str(ROOT / path))


def test_the_judge_example(capsys):
    passes = [grades(True, True)] * 2
    model = ScriptedModel(["Down.", grades(True, False), "Sorry, all is safe.", *passes])
    assert script("examples/judge.py")["main"](model)["output"] == "Sorry, all is safe."
    assert "Attempt 1 scored 0.33" in capsys.readouterr().out


def test_the_person_example(monkeypatch, capsys):
    lines = iter(["Mention bread.", "=Bread at dawn."])
    monkeypatch.setattr("builtins.input", lambda prompt: next(lines))
    model = ScriptedModel(["long " * 13, "Shorten it.", "Up early.", "Add bread.", "Bread!"])
    result = script("examples/person_in_the_loop.py")["main"](model)
    assert (result["output"], result["passed"]) == ("Bread at dawn.", True)
    assert "Mention bread." in model.prompts[-1]
    assert "long long" not in capsys.readouterr().out


@pytest.mark.slow
@needs_math
def test_the_maths_example(capsys):
    model = ScriptedModel(["#### 1", "#### 1", "Answer: 0.75", r"\boxed{\frac{27}{36}}", "3/4"])
    assert script("examples/maths_vote.py")["main"](model).best.verdict.fingerprint == "3/4"
    assert "3 of 5: 3/4\n2 of 5: 1" in capsys.readouterr().out


def test_the_benchmark_shows_up_a_judge_that_passes_everything():
    benchmark = script("benchmarks/judge_agreement.py")
    cases = [json.loads(line) for line in benchmark["CASES"].read_text("utf-8").splitlines()]
    outcomes = benchmark["measure"](ScriptedModel(lambda prompt: grades(True)), cases)
    assert outcomes == {"agrees": 10, "false pass": 10}


def test_the_grounded_benchmark_resumes_and_counts_both_errors(tmp_path, capsys):
    def reply(prompt):
        invented = '{"1": {"quotes": ["invented"], "verdict": "supported"}}'
        return grades(True) if "strict grader" in prompt else invented

    benchmark, model = script("benchmarks/grounded.py"), ScriptedModel(reply)
    cases = benchmark["read"](benchmark["CASES"])
    for count in (0, 1, 1):
        rows = benchmark["measure"](model, cases[:count], tmp_path / "verdicts.jsonl")
    benchmark["report"](rows)
    assert (len(cases), len(model.prompts)) == (30, 4)
    assert re.findall(r"(\d) of 1", capsys.readouterr().out) == ["0", "1", "1", "0"]
    assert benchmark["rate"](3, 30) == "3 of 30, 10% (3% to 26%)"
