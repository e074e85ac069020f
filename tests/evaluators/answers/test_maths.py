import contextlib
import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from reflexion_graph import Budget, InputError, create_reflexion
from reflexion_graph.errors import MissingExtra
from reflexion_graph.evaluators import MathAnswer

pytestmark = pytest.mark.skipif(not find_spec("math_verify"), reason="needs the math extra")

RIGHT = [
    ("1/2", r"\boxed{0.5}"),
    (0.5, r"Answer: $\frac{2}{4}$"),
    (0.75, r"\boxed{75\%}"),
    (1200, "Answer: $1,200"),
    (18, "Answer: 18 dollars"),
    (18, "So she makes 9 * 2 = 18 a day."),
    (42, "It is 42"),
    (-3, "Answer: \u22123"),
    (3, r"\boxed{x=3}"),
    ("9 * 2 = 18\n#### 18", r"\boxed{18}"),
    (r"2\sqrt{2}", r"\boxed{\sqrt{8}}"),
    (r"2\pi", "Answer: 2*pi"),
    ("x^2+2x+1", r"\boxed{(x+1)^2}"),
    (r"\{1,2\}", r"\boxed{\{2,1\}}"),
    ("odd", r"\boxed{\text{Odd}}"),
    ([2, -2], "Answer: -2"),
    ("7, 12, 30", "Answer: 7, 12, and 30"),
    ("2 and 5", r"\boxed{5 \text{ and } 2}"),
    ("x = 2 or x = 3", "Answer: $x=3$ or $x=2$"),
    (r"\frac{1}{3^{60}}", r"\boxed{3^{-60}}"),
    ("1/3", "Answer: 0.333333"),
    (75, r"\boxed{75\%}"),
    ("5 km", r"\boxed{5 \text{ kilometres}}"),
    (5, r"\boxed{5\text{ cm}^2}"),
    (12, "Answer: 12 cm²"),
    (1_200_000, "Answer: 1.2 million"),
    (1_200_000, r"\boxed{\$1.2 \text{ million dollars}}"),
    ("3 million", "Answer: $3$ million people"),
    (r"2\sqrt{2}\pi", "✅ Answer: 2√2 π ✅"),
    ("x^2+1", "Answer: x² + 1"),
    (2.5, "Answer: 2½"),
    (90, "Answer: 90°"),
    (r"x \le 3", "Answer: x ≤ 3"),
    (r"(-\infty, 2]", "Answer: (-∞, 2]"),
    (r"\text{(C)}", "Answer: C"),
    (r"\begin{pmatrix} 1 \\ 2 \end{pmatrix}", r"\boxed{\begin{pmatrix}1\\2.0\end{pmatrix}}"),
    (0, r"\boxed{(x+1)^2-x^2-2x-1}"),
    (r"\sin 2x", "Answer: sin 2x"),
    ("x^2+xyz", r"\boxed{xyz+x^2}"),
    (r"\text{Evelyn}", r"\boxed{Evelyn}"),
    (1000, "Answer: 1 000"),
    ("1/30000", "Answer: 0.0000333333"),
]
WRONG = [
    ("7 for the first one, 30 for the other", "Answer: 8 for the first one, 30 for the other"),
    (30, "Answer: 7, 12, and 30"),
    ("6abc", r"\boxed{6xyz}"),
    (r"4:30 \text{ p.m.}", r"\boxed{4:30 \text{ a.m.}}"),
    ("7, 12, and 30", "Answer: 8, 15, and 30"),
    ("7, 12, and 30", "Answer: 30"),
    ("3 hours 20 minutes", "Answer: 4 hours 20 minutes"),
    ("3 hours 20 minutes", "Answer: 20 hours 3 minutes"),
    ("3 cats and 5 dogs", "Answer: 5 cats and 3 dogs"),
    (4, "Answer: either 3 or maybe 4"),
    (4, "Answer: not 4"),
    (4, "Answer: less than 4"),
    (4, "Answer: 4 million"),
    (4, r"\boxed{4\text{ million}}"),
    (4_000_000, "Answer: over 4 million"),
    (3, "Answer: 1 2"),
    (12, r"\boxed{1 2}"),
    (r"\frac{1}{3^{60}}", r"\boxed{\frac{1}{3^{61}}}"),
    (r"\frac{1}{50!}", r"\boxed{0}"),
    (1e-9, "Answer: 0.0"),
    ("1/30000", "Answer: 0.000033"),
    (1e-9, "Answer: 0.000000002"),
    (r"(1, 10^{-30})", r"\boxed{(1, 10^{-31})}"),
    (r"\frac{x}{3^{60}}", r"\boxed{\frac{x}{3^{61}}}"),
    ("5 km", "Answer: 5 miles"),
    (r"5\text{ cm}", r"\boxed{5\text{ m}}"),
    (r"5\text{ cm}^2", r"\boxed{5\text{ cm}^3}"),
    ("30°C", "Answer: 30°F"),
    (2, "Answer: √2"),
    (102, "Answer: 10²"),
    (42, r"I first got 42, but it is \boxed{41}"),
    ("(1,2)", r"\boxed{(2,1)}"),
    (4, "Answer: 3 or 4"),
    (4, "I do not know."),
    (2, "Answer: sqrt(2)"),
    (5, r"\boxed{5!}"),
    ("odd", "Answer: dod"),
    (1, r"\boxed{10^{5000}}"),
]


@pytest.mark.slow
def test_answers_are_compared_by_their_value():
    # One test, so that the worker starts once however the tests are spread over processes.
    def passes(key, reply):
        return MathAnswer(key, timeout=120)("Solve.", reply).passed

    assert [case for case in RIGHT if passes(*case) is not True] == []
    assert [case for case in WRONG if passes(*case) is not False] == []


def test_the_feedback_keeps_the_key():
    verdict = MathAnswer(1234)("Solve.", r"\boxed{7}")
    assert verdict.feedback == 'The final answer, "7", is not correct.'
    assert "1234" not in verdict.model_dump_json()


@pytest.mark.slow
def test_a_vote_off_the_main_thread_counts_equal_values_together(run):
    replies = ["#### 3", "Answer: 3", "Answer: 0.75", r"\boxed{\frac{6}{8}}", "Answer: 3/4"]
    graph = create_reflexion(
        lambda brief: replies[brief.seed - 1],
        MathAnswer(timeout=120),
        strategy="vote",
        budget=Budget(attempts=5),
    )
    result = run(graph)
    assert (result["output"], result["passed"]) == ("Answer: 0.75", None)
    assert [a["verdict"]["fingerprint"] for a in result["attempts"]] == ["3"] * 2 + ["3/4"] * 3


def workers():
    """The folders in /proc of this process's children that run math-verify."""
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_child = f"PPid:\t{os.getpid()}\n" in (folder / "status").read_text()
            if is_child and b"math_worker" in (folder / "cmdline").read_bytes():
                yield folder


@pytest.mark.skipif(sys.platform != "linux", reason="the worker is found in /proc")
@pytest.mark.slow
def test_an_endless_answer_fails_and_the_next_is_still_judged():
    assert MathAnswer(1, timeout=120)("Solve.", "Answer: 2/2").passed
    [first] = workers()
    verdict = MathAnswer(1, timeout=0.3)("Solve.", r"\boxed{9^{9^{9^9}}}")
    assert (verdict.passed, verdict.status) == (False, "timeout")
    assert not first.exists()
    assert MathAnswer(1, timeout=120)("Solve.", "Answer: 3/3").passed


def test_without_the_extra_the_install_command_is_given(monkeypatch):
    monkeypatch.setitem(sys.modules, "math_verify", None)
    with pytest.raises(MissingExtra, match=r"reflexion-graph\[math\]"):
        MathAnswer()


def test_an_unusable_time_out_is_refused():
    with pytest.raises(InputError, match="timeout"):
        MathAnswer(timeout=0)
