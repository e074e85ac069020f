from decimal import Decimal
from importlib.util import find_spec

import pytest

from reflexion_graph.evaluators import MathAnswer, NumberAnswer
from reflexion_graph.evaluators.answers.notation import readings

THREE = [
    "3 cookies left over",
    "3 root beers",
    "3 log cabins",
    "3 tan shirts",
    "3 half-dollars",
    "3 students did not pass",
    "3 more apples than Tom",
    "3 strokes under par",
    "3 boys or girls",
    "3 times a day",
    "3 millimetres",
    "3 of the most popular books",
    "3 cookies - the rest were eaten",
    "The number left over is 3",
    "The most she can buy is 3",
    "Es sind 3 Kekse",
    "Quedan 3 galletas",
    "Il en reste 3",
    "3 ounces",
]
NOT_THREE = [
    "3 million",
    "3 Million",
    "3 millions",
    "3 Millionen",
    "3 lakh",
    "3 or 4",
    "3 or four",
    "3 or more",
    "3 cookies or fewer",
    "3 cookies at most",
    "3 and a half",
    "3 squared",
    "3 tenths",
    "3 over four",
    "3 plus tax",
    "3 sin theta",
    "3 at the very least",
    "more than roughly 3",
    "twice as many as 3",
    "half of those 3",
    "3 degrees below zero",
    "3 is not the answer",
    "3 cookies is not correct",
    "less than 3",
    "at least 3",
    "over 3",
    "up to 3",
    "minus 3",
    "two or 3",
    "half of 3",
    "the square root of 3",
    "not 3",
    "mehr als 3",
    "3 oder mehr",
    "plus de 3",
    "más de 3",
    "pelo menos 3",
    "не более 3",
    "3以上",
    "pas 3",
    "3 o más",
    "3 Dutzend",
    "I don't think that it is 3",
]


@pytest.mark.parametrize("kind", [NumberAnswer, pytest.param(MathAnswer, marks=pytest.mark.slow)])
def test_a_word_changes_a_number_only_by_where_it_stands(kind):
    if kind is MathAnswer and not find_spec("math_verify"):
        pytest.skip("needs the math extra")
    check = MathAnswer(3, timeout=120) if kind is MathAnswer else kind(3)
    passing = [said for said in THREE + NOT_THREE if check("How many?", f"Answer: {said}").passed]
    assert passing == THREE


RIVALS = [
    "Answer: 18 apples are left of the original 20",
    "Answer: 18. Some would wrongly say 20",
    "Answer: 18. Some would wrongly say 12 + 8 = 20",
    "Answer: 20, although others get 18",
    "Answer: 18; 20",
    "Answer: 18 -> 20",
    "She had 18.\nSo in the end she has 20.",
]


@pytest.mark.parametrize("reply", RIVALS)
@pytest.mark.parametrize("kind", [NumberAnswer, MathAnswer])
def test_an_answer_with_rival_numbers_goes_back_as_ambiguous(kind, reply):
    if kind is MathAnswer and not find_spec("math_verify"):
        pytest.skip("needs the math extra")
    verdicts = [kind(key)("How many?", reply) for key in ("18", "20")]
    assert verdicts[0] == verdicts[1]
    assert verdicts[0].passed is False
    assert "is ambiguous" in verdicts[0].feedback


@pytest.mark.parametrize(
    "said", ["x + 2 = 3", "x != 3", "x - 3", "3 - x", "x/3", "3 + y", "3万", "3bn", "3 dozen"]
)
def test_a_number_in_an_expression_is_not_the_answer(said):
    assert NumberAnswer(3)("How many?", f"Answer: {said}").passed is False


@pytest.mark.parametrize(
    ("numeral", "values"),
    [
        ("23.450", ["23.45", "23450"]),
        ("23,450", ["23450"]),
        ("0.450", ["0.45"]),
        ("1.234.567", ["1234567"]),
        ("1.234,5", ["1234.5"]),
        ("1 234,5", ["1234.5"]),
        ("1'234.5", ["1234.5"]),
        ("12,34,567", ["1234567"]),
        ("\u0661\u066c\u0662\u0663\u0664\u066b\u0665", ["1234.5"]),
        ("1.2.3", []),
    ],
)
def test_a_numeral_is_read_in_any_countrys_format(numeral, values):
    assert readings(numeral) == list(map(Decimal, values))
