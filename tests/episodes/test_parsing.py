import gzip
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexion_graph.episodes.parsing import parse_step, split_action


@pytest.mark.parametrize(
    ("reply", "thought", "action"),
    [
        ("Thought: Look.\nAction: go north", "Look.", "go north"),
        ("Thought 2: Look.\r\nAction 2: Search[Paris]\r\n", "Look.", "Search[Paris]"),
        ("**Thought:** Look.\n\n**Action**: `go north`", "Look.", "go north"),
        ("- thought: Look.\n- action: **go north**", "Look.", "go north"),
        ("Thought: Look. Action: go north", "Look.", "go north"),
        ("Let me look.\nAction:\ngo north\n\nThat should do.", "Let me look.", "go north"),
        ('Action: add[{\n"a": 1\n}]\nThen I wait.', "", 'add[{\n"a": 1\n}]'),
        ('Action: print("Done. Answer: 4")', "", 'print("Done. Answer: 4")'),
        ("Action: say :(\nThen I wait.", "", "say :("),
        ("Action: go north\nAnswer: found", "", "go north"),
        ("Action:\n```python\nanswer: int = 1\nanswer\n```\nDone.", "", "answer: int = 1\nanswer"),
        ("Action: ```py\nif x:\n    y()\n```", "", "if x:\n    y()"),
        ("```\nanswer: int = 1\nanswer\n```", "", "answer: int = 1\nanswer"),
        ("Thought: Try.\n```\nx = 1\n```", "Try.", "x = 1"),
    ],
)
def test_an_action_is_read(reply, thought, action):
    step = parse_step(reply)
    assert (step.thought, step.action, step.answer) == (thought, action, None)
    assert parse_step(str(step)).action == action


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Thought: So.\nAnswer: Paris", "Paris"),
        ("Final Answer: one\ntwo", "one\ntwo"),
        ("Action:\nAnswer: Paris", "Paris"),
        ("Action: None\nAnswer: Paris", "Paris"),
        ("Answer:\n```python\naction: str\n```", "```python\naction: str\n```"),
    ],
)
def test_an_answer_is_read(reply, answer):
    step = parse_step(reply)
    assert (step.action, step.answer) == (None, answer)


@pytest.mark.parametrize(
    "reply",
    [
        *("", "Thought: Hm.", "Action:", "Observation: x\nAnswer: y"),
        *("go north", "Action: search\nAction Input: Paris"),
    ],
)
def test_some_replies_have_no_step(reply):
    assert (parse_step(reply).action, parse_step(reply).answer) == (None, None)


def test_code_without_a_fence_keeps_its_lines():
    code = "class A:\n    answer: int = 1\nprint(A.answer)"
    assert parse_step(f"Action: {code}\nObservation: 1", multiline=True).action == code


@pytest.mark.parametrize(
    "action", ["search[Creed (band)]", "search(Creed (band))", "search: Creed (band)"]
)
def test_an_action_splits_into_a_name_and_an_input(action):
    assert split_action(action) == ("search", "Creed (band)")


PIECES = ["Action:", "Action Input:", "Answer:", "Thought:", "```", "\n", " ", "[", "]", "x", "`"]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.booleans())
def test_any_reply_gives_at_most_one_step_and_never_a_blank_one(reply, multiline):
    step = parse_step(reply, multiline=multiline)
    given = [text for text in (step.action, step.answer) if text is not None]
    assert len(given) <= 1
    assert all(text.strip() for text in given)


def test_the_recorded_react_steps_are_read(shared_data):
    text = gzip.decompress((shared_data / "runs/hotpotqa_react_reflexion.txt.gz").read_bytes())
    steps = set(re.findall(r"^(Thought \d: .*\nAction \d: (\w+\[.*\]))$", text.decode(), re.M))
    assert len(steps) > 500
    assert [reply for reply, action in steps if parse_step(reply).action != action] == []
