"""What a model's call costs: by the user's prices, or by the table of genai-prices."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from reflexion_graph.models.quirks import ONLY_HOSTED
from reflexion_graph.types import Price

# The price table's name for each of LangChain's providers.
HOSTS = {
    **{name: name for name in ("openai", "anthropic", "azure", "cohere", "deepseek", "groq")},
    **{name: name for name in ("fireworks", "mistral", "openrouter", "perplexity", "together")},
    **{name: name for name in ("baseten", "cerebras", "meta")},
    **dict.fromkeys(("google_genai", "google_vertexai"), "google"),
    **dict.fromkeys(("amazon_bedrock", "anthropic-bedrock"), "aws"),
    "xai": "x-ai",
}
SELF_SERVED = ("vllm", "ollama", "local")
_DATE = re.compile(r"[-@](\d{4}-?\d\d-?\d\d|latest)$")


@dataclass(frozen=True)
class Tokens:
    """The counts of one call. Cached tokens are a part of `input`."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """The part of `cache_write` that is kept for an hour, at a higher price."""
    tier: str | None = None
    """The service tier, such as "flex" or "priority"."""


def own_price(provider: str, names: Sequence[str], prices: Mapping[str, Price]) -> Price | None:
    """The price under the most exact of the model's names."""
    by_name = {name.lower(): price for name, price in prices.items()}
    exact = [name.lower() for name in names]
    for name in (*exact, *(_DATE.sub("", name) for name in exact)):
        for key in (f"{provider}:{name}", name, name.removeprefix("local:")):
            if key in by_name:
                return by_name[key]
    # A provider's prefix in a model string is not always the name that its class reports.
    undated = {_DATE.sub("", name) for name in exact}
    for key, price in by_name.items():
        prefix, _, name = key.partition(":")
        if name and prefix != provider and prefix in (*HOSTS, *SELF_SERVED):
            continue
        if _DATE.sub("", name or key) in undated:
            return price
    return by_name.get("local") if provider == "local" or exact[-1].startswith("local:") else None


def listed_cost(
    provider: str, url: str | None, names: Sequence[str], tokens: Tokens
) -> float | None:
    """The cost under the first of these names that the table has."""
    import genai_prices as table  # Loading its data takes about a tenth of a second.

    counts = {"input_tokens": tokens.input, "output_tokens": tokens.output}
    counts |= {"cache_read_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write}
    if tokens.cache_write_1h:
        counts["cache_write_1h_tokens"] = tokens.cache_write_1h
    context = {"service_tier": tokens.tier} if tokens.tier else None

    def cost(name: str, **host: Any) -> float:
        found = table.calc_price(table.Usage(**counts), name, price_context=context, **host)
        return float(found.total_price)

    for name in names:
        if url:
            with suppress(LookupError, ValueError):
                return cost(name, provider_api_url=url)
            # An unknown address is a proxy for a hosted model, or the user's own server.
            if provider == "openai" and not ONLY_HOSTED.match(name):
                continue
        with suppress(LookupError, ValueError):
            return cost(name, provider_id=HOSTS.get(provider))
    return None
