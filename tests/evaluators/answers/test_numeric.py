import sys

import pytest

from reflexion_graph import InputError
from reflexion_graph.evaluators import NumberAnswer
from reflexion_graph.evaluators.answers.numeric import is_number

RIGHT = [
    (18, "Answer: 18 dollars"),
    (18, "So she makes 9 * 2 = 18 a day."),
    (18, "She makes **$18.00** a day."),
    (18, r"\boxed{\$18 \text{ each}}"),
    (18, "✅ **Answer:** 18 ✅"),
    (0.5, "Answer: 1/2"),
    ("0.5", "Answer: ½"),
    (2.5, r"\boxed{2\frac{1}{2}}"),
    (-0.5, r"\boxed{-\dfrac{1}{2}}"),
    (0.75, r"\boxed{75\%}"),
    (75, "Answer: 75 percent"),
    ("1250.5", "Answer: 1,250.50"),
    (-3, "Answer: \u22123"),
    (-3, "Answer: -$3"),
    (1_200_000, "Answer: 1.2 million"),
    (1e-7, "Answer: 1 \u00d7 10⁻⁷"),
    (1e-7, "Answer: 1e-7"),
    ("1/3", "Answer: 0.333333"),
    (0.1 + 0.2, "Answer: 0.3"),
    (12, "Answer: 12 cm²"),
    (90, r"\boxed{90^\circ}"),
    ([2, -2], "Answer: x = -2"),
]
WRONG = [
    (18, "It is 17. Or maybe 18."),
    (18, "Answer: 18 or 19"),
    (18, "Answer: x = 17 or x = 18"),
    (18, "Answer: 17, 18"),
    (18, "Answer: 1 8"),
    (2100, "Answer: 2 100"),
    (250_100, "Answer: 2,50,100"),
    (18, "Answer: not 18"),
    (18, "Answer: more than 18"),
    (18, "Answer: x >= 18"),
    (18, "Answer: 18 million"),
    (18, r"\boxed{18 \text{ million}}"),
    (18, "Answer: 18k"),
    (18, "Answer: -18"),
    (18, "Answer: 18x"),
    (18, r"\boxed{\sqrt{18}}"),
    (18, r"\boxed{18\pi}"),
    (5, "Answer: 5!"),
    (102, "Answer: 10²"),
    (10.5, "Answer: 2½"),
    (1e-9, "Answer: 0"),
    (1e-9, "Answer: 2e-9"),
    (10**18, f"Answer: {10**18 + 1}"),
    ("1/3", "Answer: 0.33"),
    ("5%", "Answer: $5"),
    (1, "Answer: 1/0"),
    (1, "Answer: 1e999999"),
    (1, "9" * 5000),
    (4, "I do not know."),
]


@pytest.mark.parametrize(("key", "reply"), RIGHT)
def test_a_number_passes_however_it_is_written(key, reply, monkeypatch):
    monkeypatch.setitem(sys.modules, "math_verify", None)
    assert NumberAnswer(key)("How much?", reply).passed is True


@pytest.mark.parametrize(("key", "reply"), WRONG, ids=lambda value: str(value)[:30])
def test_another_value_fails(key, reply):
    assert NumberAnswer(key)("How much?", reply).passed is False


def test_equal_values_vote_together():
    verdicts = [NumberAnswer()("How much?", reply) for reply in ("0.75", "Answer: 3/4", "75%")]
    assert {(v.passed, v.fingerprint) for v in verdicts} == {(None, "3/4")}


def test_only_a_number_is_a_key():
    assert all(map(is_number, ["18", "-0.5", "1,200", "1/2", "1e-7", "$5", "5%"]))
    assert not any(map(is_number, ["007", "1.2.3", "5 km", "1, 2", "2024-01-05", "1/0", "x"]))
    with pytest.raises(InputError, match="must be a number"):
        NumberAnswer("Paris")
