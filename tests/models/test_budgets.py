"""A run's budget, as a model's server sees it."""

import threading

import pytest
from langchain_core.messages import HumanMessage
from langchain_openai import AzureChatOpenAI, ChatOpenAI

from reflexion_graph import Budget, ModelOutage, Price, create_reflexion
from reflexion_graph.dual import run_sync
from reflexion_graph.engine.budget import run_metered
from reflexion_graph.models import resolve_model
from reflexion_graph.models.call import complete
from tests.support.openai_server import Fail, OpenAIServer
from tests.support.provider_server import ProviderServer

pytestmark = pytest.mark.usefixtures("no_backoff", "made_up_keys")

CENT_A_TOKEN = {"m": Price(input=1e4, output=1e4)}


def own(server, **settings):
    return ChatOpenAI(**{"model": "m", "base_url": server.url, **settings})


def graph_of(actor, **budget):
    return create_reflexion(
        actor, lambda task, draft: draft == "hello", budget=Budget(**budget), prices=CENT_A_TOKEN
    )


@pytest.mark.parametrize("strategy", ["reflexion", "vote"])
def test_a_cost_budget_caps_every_reply(strategy):
    with OpenAIServer(lambda text: "word " * (5000 if server.requests[1:] else 10)) as server:
        graph = graph_of(own(server), attempts=6, cost=8.0)
        result = graph.invoke({"task": "Hi."}, context={"strategy": strategy})["result"]
    assert len(server.requests) > 1
    assert 4 < result["usage"]["cost"] <= 8


@pytest.mark.parametrize("limit", [{"tokens": 500}, {"cost": 5.0}])
def test_a_prompt_that_alone_breaks_the_budget_is_not_sent(limit):
    with OpenAIServer(["hello"]) as server:
        result = graph_of(own(server), **limit).invoke({"task": "word " * 1000})["result"]
    assert (server.requests, result["attempts"], [result["stop_reason"]]) == ([], [], [*limit])


@pytest.mark.parametrize(
    "words",
    [
        "Could not finish because max_tokens was reached. Try a higher max_tokens.",
        "thinking.budget_tokens must be less than max_tokens",
    ],
)
def test_a_cap_too_low_for_the_server_ends_the_run(words):
    with OpenAIServer([Fail(400, words), "hello"]) as server:
        result = graph_of(own(server), tokens=60).invoke({"task": "Hi."})["result"]
    assert (result["stop_reason"], len(server.requests)) == ("tokens", 1)


@pytest.mark.parametrize(
    "words",
    ["max_tokens is too large: at most 16,384.", "max_tokens must be at least 1, at most 16384"],
)
def test_a_cap_too_high_for_the_server_is_lowered_to_the_limit_that_it_names(words):
    with OpenAIServer([Fail(400, words), "hello"]) as server:
        graph_of(own(server), tokens=100_000).invoke({"task": "Hi."})
    assert server.requests[1]["max_completion_tokens"] == 16_384


def test_a_declared_limit_saves_the_refused_request():
    with OpenAIServer(["hello"]) as server:
        model = own(server, profile={"max_output_tokens": 8192})
        graph_of(model, tokens=100_000).invoke({"task": "Hi."})
    assert "max_completion_tokens" not in server.requests[0]


def test_a_cap_under_the_wrong_name_is_sent_under_the_other():
    with OpenAIServer(
        [Fail(400, "Unrecognized argument: max_completion_tokens"), "hello"]
    ) as server:
        model = own(server, extra_body={"top_k": 5})
        assert graph_of(model, tokens=500).invoke({"task": "Hi."})["result"]["passed"]
    first, second = server.requests
    assert (second["max_tokens"], second["top_k"]) == (first["max_completion_tokens"], 5)
    assert "max_completion_tokens" not in second


def test_a_cap_that_is_refused_under_both_names_is_never_left_out():
    with OpenAIServer(lambda text: Fail(400, "max_tokens is not supported")) as server:
        graph = graph_of(own(server), tokens=500)
        with pytest.raises(ModelOutage, match="max_tokens is not supported"):
            graph.invoke({"task": "Hi."})
    assert [len({"max_tokens", "max_completion_tokens"} & r.keys()) for r in server.requests] == [
        1,
        1,
    ]


def test_azure_gets_the_cap_under_its_new_name():
    with ProviderServer(["hello"]) as server:
        model = AzureChatOpenAI(model="m", azure_endpoint=server.root, api_version="2025-04-01")
        graph_of(model, tokens=500).invoke({"task": "Hi."})
    assert {"max_tokens", "max_completion_tokens"} & server.requests[0].keys() == {
        "max_completion_tokens"
    }


@pytest.mark.slow
def test_claudes_thinking_fits_inside_the_cap():
    claude = pytest.importorskip("langchain_anthropic").ChatAnthropic
    with ProviderServer(["hello"]) as server:
        thinking = {"type": "enabled", "budget_tokens": 10_000}
        model = claude(model="claude-haiku-4-5", base_url=server.root, thinking=thinking)
        for tokens in (5000, 900):
            result = graph_of(model, tokens=tokens).invoke({"task": "Hi."})["result"]
    [request] = server.requests
    assert 1024 <= request["thinking"]["budget_tokens"] < request["max_tokens"] < 5000
    assert result["stop_reason"] == "tokens"


@pytest.mark.parametrize("caller", ["ours", "a function that retries by itself"])
def test_a_thread_that_outlives_the_run_sends_nothing(caller):
    returned, ended = threading.Event(), threading.Event()

    def actor(brief):
        returned.wait(30)
        try:
            if caller == "ours":
                return run_sync(complete(model, [HumanMessage("Hi.")])).text
            return model.with_retry(wait_exponential_jitter=False).invoke("Hi.")
        finally:
            ended.set()

    with OpenAIServer(["hello"]) as server:
        model = resolve_model("vllm:m", base_url=server.url)
        limits = {"wave": 0, "prompts": {}, "prices": {}, "tokens": None, "seconds": 0.01}

        async def work():
            return actor(None)

        # The limits are in the layout of the first release, which has no cost.
        assert run_sync(run_metered("actor", "late", work(), limits)).value is None
        returned.set()
        assert ended.wait(30)
    assert server.requests == []
