import asyncio
import subprocess
import sys

import pytest
from langchain_core.output_parsers import StrOutputParser

from reflexion_graph import ModelOutage, create_reflexion
from reflexion_graph.models import resolve_model
from tests.support.openai_server import Fail, OpenAIServer, RateLimit


@pytest.mark.slow
@pytest.mark.parametrize("way", ["batch", "abatch", "runnable"])
def test_concurrent_runs_wait_their_turn_at_a_rate_limit(way):
    limit = RateLimit(lambda prompt: "Done.", 40, burst=5, retry_after=0.05)
    tasks = [{"task": f"Task {number}."} for number in range(80)]
    with OpenAIServer(limit) as server:
        model = resolve_model("vllm:paced", base_url=server.url)
        graph = create_reflexion(model | StrOutputParser() if way == "runnable" else model)
        if way == "batch":
            ends = graph.batch(tasks, {"max_concurrency": 80})
        else:
            ends = asyncio.run(graph.abatch(tasks))
    assert [end["result"]["output"] for end in ends] == ["Done."] * 80


def test_a_server_that_refuses_everything_is_soon_an_outage(no_backoff):
    with OpenAIServer(lambda prompt: Fail(429)) as server, pytest.raises(ModelOutage):
        create_reflexion(resolve_model("vllm:shut", base_url=server.url)).invoke({"task": "Go."})
    assert len(server.requests) == 4


@pytest.mark.slow
def test_a_server_that_has_just_answered_is_waited_for_longer(no_backoff):
    with OpenAIServer(["One.", *[Fail(429)] * 4, "Two."]) as server:
        graph = create_reflexion(resolve_model("vllm:crowded", base_url=server.url))
        assert [graph.invoke({"task": "Go."})["result"]["output"] for _ in "ab"] == ["One.", "Two."]


@pytest.mark.slow
def test_the_sdks_reply_types_are_built_before_threads_can_race_to_do_it():
    program = """
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from reflexion_graph.models import quirks, resolve_model
quirks.without_retries(resolve_model("vllm:m"))
assert ChatCompletion.__pydantic_complete__ and ChatCompletionChunk.__pydantic_complete__
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
