"""Counting and pricing every chat-model call that a block of code makes."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass, replace
from types import ModuleType
from typing import Any, Self
from uuid import UUID, uuid4

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from reflexion_graph.dual import offload
from reflexion_graph.models.errors import fault_of
from reflexion_graph.models.keys import redact, scrub
from reflexion_graph.types import Price, Spend

# The price table's name for each of LangChain's providers.
_HOSTS = {
    **{name: name for name in ("openai", "anthropic", "azure", "cohere", "deepseek", "groq")},
    **{name: name for name in ("fireworks", "mistral", "openrouter", "perplexity", "together")},
    **{name: name for name in ("baseten", "cerebras", "meta")},
    **dict.fromkeys(("google_genai", "google_vertexai"), "google"),
    **dict.fromkeys(("amazon_bedrock", "anthropic-bedrock"), "aws"),
    "xai": "x-ai",
}
_SELF_SERVED = ("vllm", "ollama", "local")
_ONLY_HOSTED = re.compile(r"gpt-\d|o\d\b|claude-|gemini-")
_DATE = re.compile(r"[-@](\d{4}-?\d\d-?\d\d|latest)$")

_current: ContextVar["Meter | None"] = ContextVar("reflexion_meter", default=None)


@dataclass(frozen=True)
class ModelEndpoint:
    """The provider, model and address that a call went to."""

    provider: str
    model: str
    url: str | None = None

    @property
    def local(self) -> bool:
        return self.provider == "local" or self.model.partition(":")[0] == "local"

    @property
    def listed(self) -> bool:
        """Whether the price table may list this model."""
        if self.local or self.provider in _SELF_SERVED:
            return False
        return self.provider in _HOSTS or _ONLY_HOSTED.match(self.model) is not None


@dataclass(frozen=True)
class Tokens:
    """The counts of one call. Cached tokens are a part of `input`."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0


@dataclass
class _Call:
    endpoint: ModelEndpoint
    sent: int
    """An estimate of the tokens in the request."""
    streamed: int = 0
    """An estimate of the tokens written so far."""
    tokens: Tokens | None = None
    """The server's own counts."""
    served_as: str | None = None
    ended: bool = False

    def counts(self) -> Tokens:
        return self.tokens or Tokens(self.sent, self.streamed)

    def dump(self) -> dict[str, Any]:
        """The call as it is stored in checkpoints, where the endpoint's key is "seller"."""
        record = asdict(self)
        url = self.endpoint.url and redact(self.endpoint.url)
        record["seller"] = record.pop("endpoint") | {"url": url}
        return record

    @classmethod
    def load(cls, record: Mapping[str, Any]) -> Self:
        fields = dict(record)
        fields["endpoint"] = ModelEndpoint(**fields.pop("seller"))
        fields["tokens"] = Tokens(**record["tokens"]) if record["tokens"] else None
        return cls(**fields)


class Meter(BaseCallbackHandler):
    """The calls made in one `metered` block."""

    run_inline = True
    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(
        self, role: str, prices: Mapping[str, Price], tokens: int | None, outer: "Meter | None"
    ) -> None:
        self._limit = tokens
        self._role = role
        self._prices = prices
        # An outer meter may also hear of a call through an inherited config, so each event is
        # keyed by its run and is harmless when repeated.
        self._meters: tuple[Meter, ...] = (self, *outer._meters) if outer else (self,)
        self._calls: dict[UUID, _Call] = {}
        self._open = True

    @property
    def spends(self) -> list[Spend]:
        """One for each call, in the order in which they began."""
        return [self._spend(call) for call in list(self._calls.values())]

    def _spend(self, call: _Call) -> Spend:
        tokens = call.counts()
        return Spend(
            role=self._role,
            model=call.endpoint.model or call.served_as or call.endpoint.provider,
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cost=_cost(call.endpoint, call.served_as, tokens, self._prices),
            estimated=call.tokens is None,
        )

    def on_chat_model_start(
        self,
        serialized: dict[str, Any],
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        about = metadata or {}
        url = (serialized or {}).get("kwargs", {}).get("openai_api_base")
        endpoint = ModelEndpoint(
            about.get("ls_provider") or "unknown", about.get("ls_model_name") or "", url
        )
        tools = (kwargs.get("invocation_params") or {}).get("tools")
        self._add(run_id, _Call(endpoint, estimate_tokens(messages[0], tools)))

    def _add(self, run_id: UUID, call: _Call) -> None:
        for meter in self._meters:
            if meter._open and run_id not in meter._calls:
                meter._calls[run_id] = replace(call)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **kwargs: Any) -> None:
        for _, call in self._running(run_id):
            call.streamed += max(1, _text_tokens(str(token)))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        replies = [
            generation.message
            for generations in response.generations
            for generation in generations
            if isinstance(generation, ChatGeneration)
        ]
        # With several choices, each of them carries the usage of the whole request.
        usage = (getattr(replies[0], "usage_metadata", None) if replies else None) or {}
        for meter, call in self._running(run_id):
            if _is_cached(usage):
                del meter._calls[run_id]
                continue
            call.ended = True
            call.served_as = replies[0].response_metadata.get("model_name") if replies else None
            call.tokens = _counts(usage) or _raw_counts(response.llm_output or {})
            if call.tokens is None:
                call.streamed = estimate_tokens(replies)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if fault := fault_of(error):
            scrub(error)  # A wrapped agent's graph writes the error to its checkpoint.
        # The server may have worked on a request that we gave up on, and charged for it.
        given_up = not isinstance(error, Exception) or (fault and fault.kind == "timeout")
        # OpenAI's client raises on a structured reply that was cut off, and keeps it in the error.
        usage = getattr(getattr(error, "completion", None), "usage", None)
        for meter, call in self._running(run_id):
            call.ended = True
            call.tokens = _raw_counts({"token_usage": dict(usage or {})})
            if not (given_up or call.streamed or call.tokens):
                del meter._calls[run_id]

    def _running(self, run_id: UUID) -> Iterator[tuple["Meter", _Call]]:
        for meter in self._meters:
            call = meter._calls.get(run_id)
            if meter._open and call is not None and not call.ended:
                yield meter, call


@contextmanager
def metered(role: str, prices: Mapping[str, Price], tokens: int | None = None) -> Iterator[Meter]:
    """Count the calls made inside the block, at any depth, as spends of `role`.

    `tokens` is the most that the block may use. The code inside asks `tokens_left` to keep to it.
    """
    _install_hook()
    meter = Meter(role, prices, tokens, _current.get())
    token = _current.set(meter)
    try:
        yield meter
    finally:
        meter._open = False
        _current.reset(token)


@contextmanager
def recorded() -> Iterator[list[dict[str, Any]]]:
    """After the block, the list holds the calls that it made, as plain JSON without keys."""
    meter = _current.get()
    calls = meter._calls if meter else {}
    before = set(calls)
    records: list[dict[str, Any]] = []
    yield records
    records += [call.dump() for run_id, call in list(calls.items()) if run_id not in before]


def record_of(reply: AIMessage) -> dict[str, Any]:
    """A record for `count_earlier`, made from a reply whose call was not metered."""
    about = reply.response_metadata
    endpoint = ModelEndpoint(
        about.get("model_provider") or "unknown", about.get("model_name") or ""
    )
    usage: Mapping[str, Any] = reply.usage_metadata or {}
    tokens = Tokens(0, 0) if _is_cached(usage) else _counts(usage)
    return _Call(endpoint, 0, estimate_tokens([reply]), tokens, ended=True).dump()


def count_earlier(records: Iterable[Mapping[str, Any]]) -> None:
    """Count calls from before an interrupt: a node that pauses reports no usage."""
    if meter := _current.get():
        for record in records:
            meter._add(uuid4(), _Call.load(record))


def abandoned() -> bool:
    """Whether this thread has outlived its `metered` block, which could not cancel it."""
    meter = _current.get()
    return meter is not None and not meter._open


def tokens_left() -> int | None:
    """The tokens that the innermost `metered` block may still use, or `None` with no limit."""
    meter = _current.get()
    if meter is None or meter._limit is None:
        return None
    counts = [call.counts() for call in list(meter._calls.values())]
    return meter._limit - sum(tokens.input + tokens.output for tokens in counts)


async def load_prices() -> None:
    """Load the price table off the event loop, if the calls so far need it.

    This is optional. Without it, `Meter.spends` loads the table itself.
    """
    meter = _current.get()
    if meter is None or _price_table.cache_info().currsize:
        return
    if any(call.endpoint.listed for call in list(meter._calls.values())):
        await offload(_price_table)


def estimate_tokens(messages: Iterable[BaseMessage], tools: Any = None) -> int:
    """A token count for these messages that errs on the high side."""
    total = _text_tokens(str(tools)) if tools else 0
    for message in messages:
        calls = getattr(message, "tool_calls", None) or ""
        reasoning = message.additional_kwargs.get("reasoning_content") or ""
        total += 8 + _text_tokens(f"{message.text}{calls}{reasoning}")
    return total


def _text_tokens(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // 3)


def _is_cached(usage: Mapping[str, Any]) -> bool:
    """LangChain sets the cost of a reply from its cache to 0."""
    return bool(usage.get("total_cost") == 0)


def _counts(usage: Mapping[str, Any]) -> Tokens | None:
    read, written = usage.get("input_tokens") or 0, usage.get("output_tokens") or 0
    cached = usage.get("input_token_details") or {}
    tokens = Tokens(read, written, cached.get("cache_read") or 0, cached.get("cache_creation") or 0)
    return tokens if read or written else None


def _raw_counts(output: Mapping[str, Any]) -> Tokens | None:
    """Counts in OpenAI's layout, where older integrations leave them."""
    usage = output.get("token_usage")
    if not isinstance(usage, Mapping) or not usage.get("prompt_tokens"):
        return None
    return Tokens(usage["prompt_tokens"], usage.get("completion_tokens") or 0)


@functools.cache
def _install_hook() -> None:
    """LangChain never removes a hook, so all meters share one."""
    from langchain_core.tracers.context import register_configure_hook

    register_configure_hook(_current, inheritable=True)


def _cost(
    endpoint: ModelEndpoint, served_as: str | None, tokens: Tokens, prices: Mapping[str, Price]
) -> float | None:
    """US dollars, or `None` if unknown. `served_as` is the model's name in the reply."""
    names = [served_as, endpoint.model] if served_as else [endpoint.model]
    if price := _own_price(endpoint.provider, names, prices):
        return (tokens.input * price.input + tokens.output * price.output) / 1e6
    if endpoint.local:
        return 0.0
    return _listed_cost(endpoint, names, tokens) if endpoint.listed else None


def _own_price(provider: str, names: Sequence[str], prices: Mapping[str, Price]) -> Price | None:
    """The price under the most exact of the model's names."""
    if not prices:
        return None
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
        if name and prefix != provider and prefix in (*_HOSTS, *_SELF_SERVED):
            continue
        if _DATE.sub("", name or key) in undated:
            return price
    return by_name.get("local") if provider == "local" or exact[-1].startswith("local:") else None


def _listed_cost(endpoint: ModelEndpoint, names: Sequence[str], tokens: Tokens) -> float | None:
    table = _price_table()
    usage = table.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
    for name in names:
        if endpoint.url:
            with suppress(LookupError, ValueError):
                return float(
                    table.calc_price(usage, name, provider_api_url=endpoint.url).total_price
                )
            # An unknown address is a proxy for a hosted model, or the user's own server.
            if endpoint.provider == "openai" and not _ONLY_HOSTED.match(name):
                continue
        with suppress(LookupError, ValueError):
            host = _HOSTS.get(endpoint.provider)
            return float(table.calc_price(usage, name, provider_id=host).total_price)
    return None


@functools.cache
def _price_table() -> ModuleType:
    """genai-prices with its data loaded, which takes about a tenth of a second."""
    import genai_prices

    genai_prices.calc_price(genai_prices.Usage(), "gpt-4o", provider_id="openai")
    return genai_prices
