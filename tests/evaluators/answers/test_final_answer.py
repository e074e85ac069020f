import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexion_graph import Budget, Draft, create_reflexion
from reflexion_graph.evaluators.answers.matching import final_answer, marked_answer, normalised


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("6 * 7.\nAnswer: 42", "42"),
        ("6 * 7.\n**Final Answer:** 42.", "42"),
        ("6 * 7.\n**Answer: 42**", "42"),
        ("It is 6 * 7. Answer: 42", "42"),
        ("**Answer**:\n\n42", "42"),
        ("### Final answer\n42", "42"),
        ("Answer:\n$$\n42\n$$", "$$\n42\n$$"),
        ("#### 1. Multiply\n6 * 7\n#### 42\n", "42"),
        (r"So $\boxed{\frac{1}{2}}$.", r"\frac{1}{2}"),
        (r"Answer: $\boxed{\{1, 2\}}$", r"\{1, 2\}"),
        (r"\boxed{41}, no: \boxed{42}, as \boxed{} asks, or \boxed{4", "42"),
        ("Answer: 41\nWait, that is wrong.\nAnswer: 42", "42"),
        ("Answer: 42\nSo the answer is plausible.", "42"),
        ("So the answer is 42. This is 6 * 7.", "42"),
        ("So the answer is St. Louis.", "St. Louis"),
        ("<answer> Paris </answer>", "Paris"),
        ("Action 3: Finish[Richard Nixon]", "Richard Nixon"),
        ("#### 1. Multiply\nand so on", None),
        ("```python\nanswer: int = 42\n```", None),
        ("def f():\n    answer: int = 42", None),
        ("Answer:", None),
    ],
)
def test_the_last_marked_answer_is_found(reply, answer):
    assert marked_answer(reply) == answer


@pytest.mark.parametrize(
    ("draft", "answer"),
    [
        (Draft(output=" Paris\n"), "Paris"),
        (Draft(output={"why": "Answer: 3", "answer": 0}), "0"),
        (Draft(output={"answer": None}), None),
        (Draft(output="so far 42", cut_off=True), None),
        (Draft(output=" "), None),
    ],
)
def test_an_unmarked_draft_is_its_own_answer(draft, answer):
    assert final_answer(draft) == answer


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("The Beatles.", "beatles"),
        ("U.S.A.", "USA"),
        ("$1,200.00", "1200"),
        (r"\$1{,}200", "1200"),
        (".50", "0.5"),
        ("\u22125", "-5"),
        (r"\text{(B)}", "b"),
        (r"\frac{1}{2}", "½"),
        ("\u201cStraße\u201d", "STRASSE"),
    ],
)
def test_forms_of_one_answer_agree(one, other):
    assert normalised(one) == normalised(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *[("3.5", "35"), ("-5", "5"), ("-$5", "5"), ("1/2", "12"), ("100", "1"), ("1,2", "12")],
        *[("C++", "C"), ("C#", "C"), ("A", "the"), ("vitamin A", "vitamin"), ("?", "!")],
        ("x != y", "x = y"),
        ("3.10.0", "3.1.0"),
    ],
)
def test_different_answers_stay_apart(one, other):
    assert normalised(one) != normalised(other)


@pytest.mark.slow
@given(st.text(st.sampled_from("aT \n.,-$\\{}1#*:"), min_size=1) | st.text(min_size=1))
def test_no_answer_is_normalised_away(text):
    answer = final_answer(Draft(output=f"Answer: {text}"))
    assert normalised(answer)


@pytest.mark.parametrize("start", ["", "1.", "#### 1"])
@pytest.mark.parametrize("filler", ["0", "*", " "])
@pytest.mark.slow
def test_a_reply_that_repeats_one_character_is_read_in_linear_time(start, filler):
    assert marked_answer(reply := f"{start}{filler * 200_000}1\nx") is None
    assert normalised(reply).endswith("1 x")


def voted(run, replies):
    graph = create_reflexion(
        lambda brief: replies[brief.seed - 1], strategy="vote", budget=Budget(attempts=len(replies))
    )
    return run(graph)


def test_a_vote_with_no_evaluator_agrees_on_the_final_answer(run):
    replies = ["Answer: 41", "I add.\nAnswer: 42", r"I multiply: \boxed{42}", "So\n#### 42", "42."]
    result = voted(run, replies)
    assert (result["output"], result["passed"]) == (replies[1], None)
    assert len({a["verdict"]["fingerprint"] for a in result["attempts"][1:]}) == 1


def test_a_vote_with_no_evaluator_tells_programs_apart(run):
    assert voted(run, ["f(a - b)", "f(a * b)", "f(a  * b)"])["best_id"] == "2"


@pytest.mark.slow
def test_recorded_gsm8k_solutions_are_graded_as_openai_graded_them(shared_data):
    with gzip.open(shared_data / "replies" / "gsm8k_solutions.jsonl.gz", "rt") as lines:
        rows = [json.loads(line) for line in lines]
    for row in rows:
        key = normalised(marked_answer(row["ground_truth"]))
        for sample in (value for value in row.values() if isinstance(value, dict)):
            answer = normalised(final_answer(Draft(output=sample["solution"])))
            assert (answer == key) == sample["is_correct"], sample
