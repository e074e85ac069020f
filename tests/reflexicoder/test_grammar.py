"""No rule of the grammar is recursive, so it is checked here as a regular expression."""

import re

import pytest

from reflexion_graph.reflexicoder import parse_trajectory
from reflexion_graph.reflexicoder.trajectory import trajectory_grammar
from tests.support.trajectories import RIGHT, trajectory

BUG, CORRECT = "STATUS: BUG_DETECTED\nFor a < b.", "STATUS: OPTIMIZATION_ONLY\nIt is right."


def allows(text, max_answers=5):
    rules = dict(line.split(" ::= ") for line in trajectory_grammar(max_answers).splitlines())

    def piece(match):
        literal, characters, name = match.groups()
        return f"(?:{literal})" if literal else characters or (pattern(name) if name else "")

    def pattern(name):
        return "(?:" + re.sub(r'"([^"]+)"|(\[[^]]+\])|([a-z]\w*)| ', piece, rules[name]) + ")"

    return re.fullmatch(pattern("root"), text) is not None


def reply(*programs, note=CORRECT, think="<think></think>\n"):
    return trajectory(*programs, note=note, think=think)


@pytest.mark.parametrize(("room", "answers"), [(1, 2), (2, 2), (3, 3), (5, 5), (9, 5)])
def test_fixes_go_on_until_the_answers_are_used_up(room, answers):
    allowed = [n for n in range(1, 8) if allows(reply(*[RIGHT] * n, note=BUG), room)]
    assert allowed == [answers]


def test_finding_no_bug_ends_the_reply_after_one_more_answer():
    text = reply(RIGHT, 'if a < b:\n\n    print("</answer>")')
    assert allows(text) and parse_trajectory(text).well_formed
    assert allows(reply(RIGHT, RIGHT, think=""))
    assert not allows(reply(RIGHT, RIGHT, RIGHT))


@pytest.mark.parametrize(
    "text",
    [
        reply(RIGHT, RIGHT, think="<think>\nOkay, let me think.\n</think>\n"),
        reply(f"{RIGHT}\n</answer>\n<reflection>", RIGHT),
        reply(RIGHT, RIGHT, note=f"{CORRECT}\n```python\nx = 1\n```"),
        reply(RIGHT, RIGHT, note=CORRECT + " More." * 60),
        reply(RIGHT, RIGHT, note=CORRECT + "\nMore." * 6),
        reply(RIGHT, RIGHT, note="It has no status."),
    ],
    ids=["thinking", "open fence", "code in a reflection", "long line", "many lines", "no status"],
)
def test_the_ways_in_which_a_model_would_never_finish_are_closed(text):
    assert not allows(text)
