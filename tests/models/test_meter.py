import asyncio
import json
import subprocess
import sys
import threading
from contextvars import copy_context

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers.context import _configure_hooks
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, ValidationError

from reflexion_graph.models import resolve_model
from reflexion_graph.models.meter import count_earlier, metered, recorded
from reflexion_graph.testing import ScriptedModel
from reflexion_graph.types import Price, Spend, Totals
from tests.support.openai_server import Fail, OpenAIServer, Say, Stall

SEVEN = Price(input=7, output=0)


def echo(**settings):
    return ScriptedModel(lambda text: "one two", **settings)


def test_calls_at_any_depth_are_counted_once():
    model = echo()
    with metered("actor", {"scripted": Price(input=1e6, output=2e6)}) as meter:
        model.invoke("hi")
        asyncio.run(model.ainvoke("hi"))
        model.batch(["hi", "hi"])
        create_agent(model).invoke({"messages": ["hi"]})
        thread = threading.Thread(target=copy_context().run, args=(model.invoke, "hi"))
        thread.start()
        thread.join()
    model.invoke("hi")
    one = Spend(role="actor", model="scripted", input_tokens=1, output_tokens=2, cost=5)
    assert meter.spends == [one] * 6


def test_nested_meters_each_see_a_call_once():
    def inside(text):
        with metered("judge", {}) as inner:
            echo().invoke(text)
        return inner

    with metered("actor", {}) as outer:
        inner = RunnableLambda(inside).invoke("hi")
    assert [(s.role, s.tokens) for s in inner.spends + outer.spends] == [("judge", 3), ("actor", 3)]


def test_a_broken_stream_is_estimated_alike_by_nested_meters():
    def inside(model):
        with metered("judge", {}) as inner, pytest.raises(Exception, match=r"(?i)connection"):
            model.invoke("hi")
        return inner

    with OpenAIServer([Say("one two three", then="drop")]) as server, metered("judge", {}) as outer:
        inner = RunnableLambda(inside).invoke(resolve_model("vllm:m", base_url=server.url))
    assert len(inner.spends) == 1
    assert inner.spends == outer.spends


def test_meters_side_by_side_do_not_mix():
    async def use(calls):
        with metered("actor", {}) as meter:
            for _ in range(calls):
                await echo(delay=0.001).ainvoke("hi")
        return len(meter.spends)

    async def both():
        return await asyncio.gather(use(2), use(3))

    assert asyncio.run(both()) == [2, 3]


def test_no_hook_is_left_behind():
    counts = set()
    for _ in range(3):
        with metered("actor", {}):
            counts.add(len(_configure_hooks))
    assert len(counts) == 1


def test_a_stream_is_counted_and_a_rejected_request_is_not():
    with OpenAIServer([Fail(400), "one two three"]) as server, metered("actor", {}) as meter:
        model = resolve_model("vllm:m", base_url=server.url)
        with pytest.raises(Exception, match="400"):
            model.invoke("hi")
        list(model.stream("hi"))
    assert meter.spends == [Spend(role="actor", model="m", input_tokens=1, output_tokens=3)]


def test_a_reply_with_no_usage_is_estimated_generously():
    with metered("actor", {}) as meter:
        FakeListChatModel(responses=["word " * 100]).invoke("word " * 10)
    [spend] = meter.spends
    assert spend.estimated
    assert spend.input_tokens > 10
    assert spend.output_tokens > 100
    assert Totals.of(meter.spends).total_tokens is None


def test_a_stream_that_died_is_estimated():
    with OpenAIServer([Say("one two three", then="drop")]) as server, metered("a", {}) as meter:
        with pytest.raises(Exception, match=r"(?i)connection"):
            list(resolve_model("vllm:m", base_url=server.url).stream("hi"))
        [spend] = meter.spends
    assert spend.estimated
    assert spend.output_tokens >= 3


def test_a_call_that_outlives_the_block_is_estimated_until_it_ends():
    began, go_on = threading.Event(), threading.Event()
    model = ScriptedModel(lambda text: began.set() or (go_on.wait(60) and "late"))
    with metered("actor", {}) as meter:
        thread = threading.Thread(target=copy_context().run, args=(model.invoke, "hi"))
        thread.start()
        assert began.wait(60)
    at_the_blocks_end = meter.spends
    go_on.set()
    thread.join()
    assert [spend.estimated for spend in at_the_blocks_end + meter.spends] == [True, False]


def test_a_cancelled_call_is_estimated():
    async def cancelled(server):
        with metered("actor", {}) as meter:
            task = asyncio.create_task(resolve_model("vllm:m", base_url=server.url).ainvoke("hi"))
            await asyncio.to_thread(server.stalled.wait, 60)
            task.cancel()
            await asyncio.wait([task])
        return meter.spends

    with OpenAIServer([Stall()]) as server:
        assert [spend.estimated for spend in asyncio.run(cancelled(server))] == [True]


def test_recorded_calls_count_the_same_again():
    cached, prices = echo(cache=InMemoryCache()), {"scripted": Price(input=1, output=2)}
    with metered("judge", prices) as first:
        cached.invoke("before the block")
        with recorded() as calls:
            cached.invoke("before the block")
            echo().invoke("hi")
            FakeListChatModel(responses=["no counts"]).invoke("word " * 100)
    with metered("judge", prices) as again:
        count_earlier(json.loads(json.dumps(calls)))
    assert [spend.estimated for spend in again.spends] == [False, True]
    assert again.spends == first.spends[1:]


def test_a_cached_reply_costs_nothing():
    model = echo(cache=InMemoryCache())
    with metered("actor", {}) as meter:
        assert model.invoke("hi").text == model.invoke("hi").text
    assert [spend.tokens for spend in meter.spends] == [3]


@pytest.mark.parametrize(
    ("name", "cost"),
    [
        ("openai:gpt-4o", (400 * 2.5 + 600 * 1.25 + 10) / 1e6),
        ("vllm:gpt-4o", None),
        ("openai:gpt-oss-120b", None),
    ],
)
def test_only_a_hosted_model_has_a_listed_price(name, cost):
    with OpenAIServer([Say("hello", cached=600)]) as server, metered("actor", {}) as meter:
        resolve_model(name, base_url=server.url).invoke("word " * 1000)
    assert meter.spends[0].cost == pytest.approx(cost)


def test_calls_recorded_by_version_0_1_still_count():
    record = {
        "seller": {"provider": "openai", "model": "gpt-4o", "url": None},
        "sent": 9,
        "streamed": 0,
        "tokens": {"input": 1_000_000, "output": 0, "cache_read": 0, "cache_write": 0},
        "served_as": "gpt-4o-2024-08-06",
        "ended": True,
    }
    with metered("judge", {}) as meter, recorded() as again:
        count_earlier([record])
    assert [(spend.model, spend.cost) for spend in meter.spends] == [("gpt-4o", 2.5)]
    with metered("judge", {}) as later:
        count_earlier(again)
    assert later.spends == meter.spends


def cost(provider, model, prices, served_as=None):
    """What a million input tokens cost."""

    class Named(ScriptedModel):
        def _get_ls_params(self, **kwargs):
            return {"ls_provider": provider, "ls_model_name": model}

        def _generate(self, *args, **kwargs):
            usage = {"input_tokens": 10**6, "output_tokens": 0, "total_tokens": 10**6}
            reply = AIMessage("", usage_metadata=usage, response_metadata={"model_name": served_as})
            return ChatResult(generations=[ChatGeneration(message=reply)])

    with metered("actor", prices) as meter:
        Named([]).invoke("hi")
    return meter.spends[0].cost


@pytest.mark.parametrize("key", ["gpt-4o", "openai:gpt-4o", "gpt-4o-2024-08-06", "OpenAI:GPT-4o"])
@pytest.mark.parametrize("asked", ["gpt-4o", "gpt-4o-2024-08-06"])
def test_a_users_price_is_found_under_any_form_of_the_name(key, asked):
    assert cost("openai", asked, {key: SEVEN}) == 7


@pytest.mark.parametrize("key", ["gpt-4o-mini", "gpt-4", "vllm:gpt-4o"])
def test_another_models_price_is_not_used(key):
    assert cost("openai", "gpt-4o", {key: SEVEN}) == 2.5


def test_the_most_exact_name_wins():
    prices = {"gpt-4o": Price(input=1, output=0), "gpt-4o-2024-05-13": SEVEN}
    assert cost("openai", "gpt-4o", prices, served_as="gpt-4o-2024-05-13") == 7


@pytest.mark.parametrize("key", ["llama3:8b", "ollama:llama3:8b"])
def test_a_name_may_hold_a_colon(key):
    assert cost("ollama", "llama3:8b", {key: SEVEN}) == 7


@pytest.mark.parametrize(
    ("provider", "model", "expected"),
    [
        ("vllm", "local:SmolLM3-3B", 0),
        ("vllm", "deepseek-chat", None),
        ("openai", "no-such-model", None),
        ("anthropic", "claude-3-haiku-20240307", 0.25),
        ("mymodel", "mine", None),
    ],
)
def test_without_a_users_price(provider, model, expected):
    assert cost(provider, model, {}) == expected


FIRST_PRICE = """
import asyncio, sys
from langgraph_runtime_inmem.queue import _enable_blockbuster
from reflexion_graph.models import resolve_model
from reflexion_graph.models.meter import metered

async def main(model):
    with metered("actor", {}) as meter:
        await model.ainvoke("hi")
    _enable_blockbuster()
    assert "genai_prices" not in sys.modules
    print(meter.spends[0].cost)

asyncio.run(main(resolve_model("openai:gpt-4o", base_url=sys.argv[1])))
"""


@pytest.mark.slow
def test_the_first_price_passes_langgraph_devs_check_for_blocking_calls():
    pytest.importorskip("langgraph_runtime_inmem")
    with OpenAIServer(["hello"]) as server:
        command = [sys.executable, "-c", FIRST_PRICE, server.url]
        price = subprocess.check_output(command, text=True)
    assert float(price) == pytest.approx((2.5 + 10) / 1e6)


def test_a_reply_that_does_not_fit_its_schema_is_counted():
    class Answer(BaseModel):
        number: int

    with OpenAIServer(['{"number": "many"}']) as server, metered("actor", {}) as meter:
        model = ChatOpenAI(model="m", base_url=server.url, api_key="made-up")
        with pytest.raises(ValidationError):
            model.with_structured_output(Answer).invoke("hi")
    assert [(spend.tokens, spend.estimated) for spend in meter.spends] == [(3, False)]
