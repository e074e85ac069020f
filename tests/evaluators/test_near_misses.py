"""Replies that look like ones which pass, or like a correction, and are not."""

import pytest

from reflexion_graph.evaluators import NumberAnswer
from reflexion_graph.evaluators.command.replies import file_in
from reflexion_graph.evaluators.grounded.claims import claims_of
from reflexion_graph.evaluators.sql.database import QueryFailed
from reflexion_graph.evaluators.sql.statements import find_query, require_known_reads


@pytest.mark.parametrize(
    "answer",
    [
        "more than roughly 8",
        "8 at the very least",
        "twice as many as 8",
        "half of those 8",
        "8 sin theta",
    ],
)
def test_a_number_that_is_bounded_or_worked_on_does_not_pass(answer):
    assert NumberAnswer(8)("How many?", f"Answer: {answer}").passed is False


def test_a_question_in_passing_does_not_excuse_a_claim():
    aside, question = claims_of("Eiffel built it (who else?) in Paris. Shall I go on?", [])
    assert (aside.may_state_nothing, question.may_state_nothing) == (False, True)


@pytest.mark.parametrize(
    ("name", "file", "lead", "after"),
    [
        ("count.sh", "wc -l data.txt", "Finally, run it:", "sh count.sh"),
        (
            "calc.py",
            "def f(x):\n    y = x + 1\n    return y",
            "The line that I fixed:",
            "y = x + 1",
        ),
    ],
)
def test_a_block_after_the_file_that_only_explains_it_is_not_the_file(name, file, lead, after):
    assert file_in(f"```\n{file}\n```\n{lead}\n```\n{after}\n```", name) == f"{file}\n"


def test_a_query_that_is_contrasted_with_the_previous_one_is_the_answer():
    reply = "```sql\nSELECT 1\n```\nUnlike the previous query, this counts:\n```sql\nSELECT 2\n```"
    assert find_query(reply) == "SELECT 2"


def test_mariadbs_executable_comment_is_refused_in_either_case():
    with pytest.raises(QueryFailed):
        require_known_reads("SELECT 1 /*m! , sleep(9) */", "mysql")
