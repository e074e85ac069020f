"""What is read from a model's reply: its answer, its reasoning and how it ended."""

import pytest
from langchain_core.messages import AIMessage

from reflexion_graph.models.reply import Reply


@pytest.mark.parametrize(
    ("raw", "reasoning", "text"),
    [
        ("<think>hm</think>answer", "hm", "answer"),
        ("\n<think>\nhm\n</think>\n\n    return 1", "hm", "    return 1"),
        ("<think>\n\n</think>\nanswer", None, "answer"),
        ("<think>on and on", "on and on", ""),
        ("it's hard\n</think>\nanswer", "it's hard", "answer"),
        ("hm</think>```python\nx = 1\n```", "hm", "```python\nx = 1\n```"),
        ("<think>a</think>b <think>c</think>", "a", "b <think>c</think>"),
    ],
)
def test_a_leading_think_block_becomes_reasoning(raw, reasoning, text):
    reply = Reply.of(AIMessage(raw))
    assert (reply.reasoning, reply.text, reply.message.content) == (reasoning, text, raw)


@pytest.mark.parametrize(
    "raw",
    [
        "    return 1\n",
        "```python\nEND = '''\n</think>\n'''\n```",
        'def answer(s):\n    return s.split("</think>")[-1]',
        "END = '</think>'",
        "Cut at `</think>` first.",
        "Models write <think>like this</think> at times.",
    ],
)
def test_a_tag_inside_the_answer_stays(raw):
    reply = Reply.of(AIMessage(raw))
    assert (reply.reasoning, reply.text) == (None, raw)


def test_reasoning_blocks_are_not_text():
    blocks = [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "answer"}]
    reply = Reply.of(AIMessage(blocks, response_metadata={"model_provider": "anthropic"}))
    assert (reply.reasoning, reply.text) == ("hm", "answer")


@pytest.mark.parametrize(
    ("about", "cut_off"),
    [
        ({"finish_reason": "length"}, True),
        ({"finish_reason": "MAX_TOKENS"}, True),
        ({"finish_reason": "model_length"}, True),
        ({"stop_reason": "max_tokens"}, True),
        ({"stopReason": "max_tokens"}, True),
        ({"done_reason": "length"}, True),
        ({"incomplete_details": {"reason": "max_output_tokens"}}, True),
        ({"finish_reason": "stop", "stop_reason": 128009, "incomplete_details": None}, False),
        ({}, False),
    ],
)
def test_each_providers_word_for_cut_off(about, cut_off):
    assert Reply.of(AIMessage("x", response_metadata=about)).cut_off is cut_off
