import socket

import pytest
from langchain_core.messages import HumanMessage

from reflexion_graph.dual import run_sync
from reflexion_graph.errors import ModelOutage
from reflexion_graph.models.call import complete
from reflexion_graph.models.served import ServedChatModel
from tests.support.openai_server import OpenAIServer, Say

ASK = [HumanMessage("Say hello")]


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("key", ["reasoning", "reasoning_content"])
def test_reasoning_and_usage_are_kept(run, streaming, key):
    with OpenAIServer([Say("hello there", reasoning="be very kind", reasoning_key=key)]) as server:
        model = ServedChatModel(model="m", base_url=server.url, streaming=streaming)
        reply = run(complete(model, ASK))
    assert (reply.text, reply.reasoning) == ("hello there", "be very kind")
    assert reply.message.usage_metadata["total_tokens"] == 7


def test_null_content_with_reasoning_is_cut_off_and_not_empty():
    with OpenAIServer([Say(None, reasoning="first", finish="length")]) as server:
        reply = run_sync(complete(ServedChatModel(model="m", base_url=server.url), ASK))
    assert (reply.text, reply.reasoning, reply.cut_off) == ("", "first", True)


def test_the_cap_is_sent_under_both_names():
    with OpenAIServer(["hello"]) as server:
        ServedChatModel(model="m-codex", base_url=server.url, max_tokens=9).invoke(ASK)
    assert server.requests[0]["max_tokens"] == server.requests[0]["max_completion_tokens"] == 9


def test_a_missing_model_is_named(run):
    with OpenAIServer(models=["Qwen/Qwen3-8B", "my-lora"]) as server:
        model = ServedChatModel(model="qwen", base_url=server.url)
        with pytest.raises(ModelOutage, match=r"qwen at .* was not found .*Check the name"):
            run(complete(model, ASK))


def test_a_server_that_is_down_is_named(run, no_backoff):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        with pytest.raises(ModelOutage, match=f"at {url} could not be reached.*server is running"):
            run(complete(ServedChatModel(model="m", base_url=url), ASK))
