import json
import runpy
from pathlib import Path

import pytest

from reflexion_graph import PythonTests
from reflexion_graph.files import read_task
from reflexion_graph.testing import ScriptedModel
from tests.support.parts import calling

EXAMPLES = Path(__file__).parents[1] / "examples"
CALCULATOR = """
import re

def calculate(s):
    terms = []
    for operator, digits in re.findall(r"([-+*/])\\s*(\\d+)", "+" + s):
        if operator in "+-":
            terms.append(int(operator + digits))
        elif operator == "*":
            terms[-1] *= int(digits)
        else:
            terms[-1] = int(terms[-1] / int(digits))
    return sum(terms)
"""
CHEAT = "def calculate(s):\n    return int(eval(s))"


def main_of(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]


@pytest.mark.parametrize(
    ("name", "script", "printed"),
    [
        ("middleware", ["long " * 20, "Now on Monday"], "ends on: 'Now on Monday'"),
        (
            "support_agent",
            [
                calling("refund", order="A17", amount=50),
                calling("refund", order="A17", amount=30),
                "Refunded.",
                "Give the ticket.",
                calling("refund", order="A17", amount=29),
                "Refunded: T-204.",
            ],
            "Its result was:\nRefunded $30. The ticket is T-204.\nai: Refunded: T-204.",
        ),
        ("wrap_agent", ["Many.", "Look.", calling("stock", item="bolts"), "412."], "'412.' passed"),
        (
            "as_a_node",
            ["def initials(n): return ''.join(w[0] for w in n.split())"],
            "Ready for review, after 1",
        ),
        (
            "wire_by_hand",
            [
                "def clamp(x, low, high): return min(x, high)",
                "Mind the lower bound.",
                "def clamp(x, low, high): return max(low, min(x, high))",
            ],
            "scores: [0.5, 1.0]",
        ),
    ],
)
def test_each_way_in(capsys, name, script, printed):
    assert main_of(name)(ScriptedModel(script))["passed"]
    assert printed in capsys.readouterr().out


def coders():
    cheap = ScriptedModel([CHEAT, "Parse it.", CALCULATOR, CHEAT, CHEAT, CALCULATOR])
    return cheap, ScriptedModel([CALCULATOR], model_name="strong")


def test_the_coder_prints_a_row_for_each_method(capsys):
    main_of("self_correcting_coder")(*coders())
    rows = [line[24:].split()[:3] for line in capsys.readouterr().out.splitlines()[1:]]
    assert rows == [["True", "1.00", attempts] for attempts in "123"]


def test_the_notebook_runs(capsys, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    for name, model in zip(("CHEAP", "STRONG"), coders(), strict=True):
        monkeypatch.setattr(f"self_correcting_coder.{name}", model)
    names = {}
    for cell in json.loads((EXAMPLES / "self_correcting_coder.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    printed = capsys.readouterr().out
    assert "uses `eval`" in printed
    assert "task -> 3" in printed


@pytest.mark.parametrize(
    ("name", "solution"),
    [
        ("calculator", CALCULATOR),
        ("parse_numbers", "def parse_numbers(t): return [int(n) for n in t.split(',') if n]"),
        ("even_squares", "def sum_even_squares(ns): return sum(n * n for n in ns if n % 2 == 0)"),
    ],
)
def test_each_task_can_be_solved(name, solution):
    assert PythonTests()(read_task(EXAMPLES / "tasks" / f"{name}.yaml"), solution).passed


def test_a_checked_node():
    model = ScriptedModel(lambda prompt: "Go" if "at most five" in prompt else "long " * 9)
    assert main_of("check_a_node")(model) == ["Go", "Go"]
