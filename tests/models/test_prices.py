"""The cost of cached tokens and service tiers, against the table's own sums."""

import pytest
from genai_prices import Usage, calc_price
from langchain_core.embeddings import FakeEmbeddings
from langchain_core.messages import AIMessage
from langgraph.store.memory import InMemoryStore

from reflexion_graph import Price
from reflexion_graph.memory import Lessons
from reflexion_graph.models.meter import count_earlier, metered, record_of
from tests.support.lessons import DATES, learner


def cost_of(provider, model, details, prices=None):
    usage = {"input_tokens": 1000, "output_tokens": 10, "total_tokens": 1010}
    reply = AIMessage(
        "",
        usage_metadata=usage | {"input_token_details": details},
        response_metadata={"model_provider": provider, "model_name": model},
    )
    with metered("actor", prices or {}) as meter:
        count_earlier([record_of(reply)])
    return meter.spends[0].cost


@pytest.mark.parametrize(
    ("provider", "details", "counts", "tier"),
    [
        ("anthropic", {"cache_creation": 900}, {"cache_write_tokens": 900}, None),
        (
            "anthropic",
            {
                "cache_creation": 0,
                "ephemeral_5m_input_tokens": 300,
                "ephemeral_1h_input_tokens": 600,
            },
            {"cache_write_tokens": 900, "cache_write_1h_tokens": 600},
            None,
        ),
        ("openai", {"flex": 100, "flex_cache_read": 900}, {"cache_read_tokens": 900}, "flex"),
        ("openai", {"priority": 1000}, {}, "priority"),
    ],
)
def test_the_table_prices_caches_and_tiers(provider, details, counts, tier):
    model = {"anthropic": "claude-haiku-4-5", "openai": "gpt-5.4"}[provider]
    usage = Usage(input_tokens=1000, output_tokens=10, **counts)
    listed = calc_price(usage, model, provider_id=provider, price_context={"service_tier": tier})
    assert cost_of(provider, model, details) == pytest.approx(float(listed.total_price))
    assert cost_of(provider, model, details) != pytest.approx(cost_of(provider, model, {}))


def test_a_users_price_has_rates_for_the_cache():
    prices = {"m": Price(input=2e6, output=5e6, cache_read=1e6)}
    cost = cost_of("vllm", "m", {"cache_read": 600, "cache_creation": 100}, prices)
    assert cost == 400 * 2 + 600 * 1 + 10 * 5


@pytest.mark.parametrize(
    ("prices", "each"), [({}, 0), ({"embeddings": Price(input=1e6, output=0)}, 1)]
)
def test_embedding_calls_are_counted(prices, each):
    calls = []

    class Counting(FakeEmbeddings):
        def embed_documents(self, texts):
            calls.append(texts)
            return super().embed_documents(texts)

        def embed_query(self, text):
            return self.embed_documents([text])[0]

    lessons = Lessons(InMemoryStore(index={"embed": Counting(size=4), "dims": 4}), shared=True)
    result = learner(lessons, prices=prices).invoke({"task": DATES})["result"]
    used = result["usage"]["by_role"]["memory"]
    assert used["calls"] == len(calls) == 2
    assert used["input_tokens"] == pytest.approx(len("".join(map("".join, calls))) / 4, abs=3)
    assert used["cost"] == used["input_tokens"] * each
