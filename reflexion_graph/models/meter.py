"""Counting every model call that a block of code makes, and holding the block to its limits."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self
from uuid import UUID, uuid4

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult

from reflexion_graph._compat.providers import callback_metadata
from reflexion_graph._util.redaction import redact, scrub
from reflexion_graph.models.errors import fault_of
from reflexion_graph.models.prices import HOSTS, SELF_SERVED, Tokens, listed_cost, own_price
from reflexion_graph.models.quirks import ONLY_HOSTED, finishes_streams
from reflexion_graph.models.reply import finish_reasons
from reflexion_graph.types import Price, Spend

Limit = Literal["tokens", "cost"]

_SMALLEST_CAP = 16  # OpenAI refuses a lower one.
_USUAL_SHARE = 0.75
"""`estimate_tokens` errs on the high side. This share of it is usual for English."""

_current: ContextVar["Meter | None"] = ContextVar("reflexion_meter", default=None)


class OverBudget(Exception):
    """The step cannot pay for a request. This ends the step, and is no error for the user."""


class Abandoned(BaseException):
    """Ends a thread that has outlived its run. Like Ctrl-C, it gets past `except Exception`."""


@dataclass(frozen=True)
class Cap:
    tokens: int
    """The longest reply that the step can pay for."""
    limit: Limit
    """The limit that sets the cap."""


@dataclass(frozen=True)
class ModelEndpoint:
    """The provider, model and address that a call went to."""

    provider: str
    model: str
    url: str | None = None

    @classmethod
    def of(cls, metadata: Mapping[str, Any], url: str | None) -> Self:
        """Read the names from the metadata that LangChain gives a call's callbacks."""
        provider, model = metadata.get("ls_provider"), metadata.get("ls_model_name")
        return cls(provider or "unknown", model or "", url)

    @property
    def local(self) -> bool:
        return self.provider == "local" or self.model.partition(":")[0] == "local"

    @property
    def listed(self) -> bool:
        """Whether the price table may list this model."""
        if self.local or self.provider in SELF_SERVED:
            return False
        return self.provider in HOSTS or ONLY_HOSTED.match(self.model) is not None

    def cost(
        self, tokens: Tokens, prices: Mapping[str, Price], served_as: str | None = None
    ) -> float | None:
        """US dollars, or `None` if unknown. `served_as` is the model's name in the reply."""
        names = [served_as, self.model] if served_as else [self.model]
        if prices and (price := own_price(self.provider, names, prices)):
            cached = (tokens.cache_read, price.cache_read), (tokens.cache_write, price.cache_write)
            change = sum(count * (rate - price.input) for count, rate in cached if rate is not None)
            return (tokens.input * price.input + tokens.output * price.output + change) / 1e6
        if self.local:
            return 0.0
        return listed_cost(self.provider, self.url, names, tokens) if self.listed else None


@dataclass
class _ModelCall:
    endpoint: ModelEndpoint
    sent: int
    """An estimate of the tokens in the request."""
    streamed: int = 0
    """An estimate of the tokens written so far."""
    tokens: Tokens | None = None
    """The server's own counts."""
    served_as: str | None = None

    def counts(self) -> Tokens:
        return self.tokens or Tokens(self.sent, self.streamed)

    def spend(self, role: str, prices: Mapping[str, Price]) -> Spend:
        tokens = self.counts()
        return Spend(
            role=role,
            model=self.endpoint.model or self.served_as or self.endpoint.provider,
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cost=self.endpoint.cost(tokens, prices, self.served_as),
            estimated=self.tokens is None,
        )

    def dump(self) -> dict[str, Any]:
        """The call as it is stored in checkpoints, where the endpoint's key is "seller"."""
        record = asdict(self)
        url = self.endpoint.url and redact(self.endpoint.url)
        record["seller"] = record.pop("endpoint") | {"url": url}
        return record

    @classmethod
    def load(cls, record: Mapping[str, Any]) -> Self:
        endpoint, counts = ModelEndpoint(**record["seller"]), record["tokens"]
        tokens = Tokens(**counts) if counts else None
        return cls(endpoint, record["sent"], record["streamed"], tokens, record["served_as"])


class Meter(BaseCallbackHandler):
    """The calls made in one `metered` block."""

    run_inline = raise_error = True
    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(
        self, role: str, prices: Mapping[str, Price], tokens: int | None, cost: float | None
    ) -> None:
        outer = _current.get()
        self.short_of: Limit | None = None
        """The limit that could not pay for a request."""
        self._token_limit, self._cost_limit = tokens, cost
        self._role = role
        self._prices = prices
        self._meters: tuple[Meter, ...] = (self, *outer._meters) if outer else (self,)
        self._calls: dict[UUID, _ModelCall] = {}
        """Every call that counts, shared with the outer meters."""
        self._running: dict[UUID, _ModelCall] = {}
        """The calls that this meter has seen start, and has yet to see end."""
        self._may_lack_finish: set[UUID] = set()
        """The calls of models that have `require_finish_signal=False`."""
        self._open = True
        self._abandoned = False

    @property
    def spends(self) -> list[Spend]:
        """What each call used, in the order in which the calls began."""
        return [call.spend(self._role, self._prices) for call in list(self._calls.values())]

    def _tokens_left(self) -> int | None:
        if self._token_limit is None:
            return None
        counts = [call.counts() for call in list(self._calls.values())]
        return self._token_limit - sum(tokens.input + tokens.output for tokens in counts)

    def _tokens_affordable(self, endpoint: ModelEndpoint, base: Tokens, more: Tokens) -> int | None:
        """How many tokens the money pays for after `base`. `more` is `base` plus one such token."""
        if self._cost_limit is None:
            return None
        fixed, total = (endpoint.cost(tokens, self._prices) for tokens in (base, more))
        if fixed is None or total is None or total <= fixed:
            return None
        left = self._cost_limit - sum(spend.cost or 0 for spend in self.spends)
        return int((left - fixed) // (total - fixed))

    def _cap(self, model: BaseChatModel, prompt: Tokens) -> Cap | None:
        """The longest reply to the prompt that the tighter of the two limits pays for."""
        caps = []
        if (left := self._tokens_left()) is not None:
            caps.append(Cap(left - prompt.input, "tokens"))
        if self._cost_limit is not None:
            url = getattr(model, "openai_api_base", None)
            endpoint = ModelEndpoint.of(callback_metadata(model), url)
            left = self._tokens_affordable(endpoint, prompt, replace(prompt, output=1))
            if left is not None:
                caps.append(Cap(left, "cost"))
        return min(caps, key=lambda cap: cap.tokens, default=None)

    def _stop_if_abandoned(self) -> None:
        if any(meter._abandoned for meter in self._meters):
            raise Abandoned

    def on_chat_model_start(
        self,
        serialized: dict[str, Any],
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self._stop_if_abandoned()
        fields = (serialized or {}).get("kwargs", {})
        endpoint = ModelEndpoint.of(metadata or {}, fields.get("openai_api_base"))
        if fields.get("require_finish_signal") is False:
            self._may_lack_finish.add(run_id)
        tools = (kwargs.get("invocation_params") or {}).get("tools")
        self._running[run_id] = _ModelCall(endpoint, estimate_tokens(messages[0], tools))
        self._add(run_id, self._running[run_id])

    def _add(self, run_id: UUID, call: _ModelCall) -> None:
        """An outer meter may have heard of the call already, through an inherited config."""
        for meter in self._meters:
            if meter._open:
                meter._calls.setdefault(run_id, call)

    def _forget(self, run_id: UUID) -> None:
        for meter in self._meters:
            meter._calls.pop(run_id, None)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **kwargs: Any) -> None:
        self._stop_if_abandoned()  # This closes the stream, and the server stops writing.
        if call := self._running.get(run_id):
            call.streamed += max(1, _text_tokens(str(token)))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        self._stop_if_abandoned()  # Otherwise an agent would go on to run its tools.
        if (call := self._running.pop(run_id, None)) is None:
            return
        replies = [each.message for each in response.generations[0] if hasattr(each, "message")]
        # With several choices, each of them carries the usage of the whole request.
        usage = (getattr(replies[0], "usage_metadata", None) if replies else None) or {}
        about = replies[0].response_metadata if replies else {}
        if _is_cached(usage):
            self._forget(run_id)
            return
        needs_finish = call.streamed > 0 and run_id not in self._may_lack_finish
        call.served_as = about.get("model_name")
        raw = (response.llm_output or {}).get("token_usage")
        call.tokens = _counts(usage, about) or _raw_counts(raw)
        if call.tokens is None:
            call.streamed = estimate_tokens(replies)
        # Checking this here also covers the calls that a user's function or agent makes.
        unfinished = needs_finish and not any(map(finish_reasons, replies))
        if unfinished and finishes_streams(call.endpoint.provider, call.endpoint.model):
            raise IncompleteStreamError("the stream ended without a finish reason")

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if fault := fault_of(error):
            scrub(error)  # A wrapped agent's graph writes the error to its checkpoint.
        # The server may have worked on a request that we gave up on, and charged for it.
        given_up = not isinstance(error, Exception) or (fault and fault.kind == "timeout")
        if call := self._running.pop(run_id, None):
            call.tokens = _counts_in(error)
            if not (given_up or call.streamed or call.tokens):
                self._forget(run_id)


@contextmanager
def metered(
    role: str, prices: Mapping[str, Price], tokens: int | None = None, cost: float | None = None
) -> Iterator[Meter]:
    """Count the calls made inside the block, at any depth, as spends of `role`.

    `tokens` and `cost` are the most that the block may use. The code inside keeps to them by
    asking `reply_cap` and `tokens_left`.
    """
    _install_hook()
    meter = Meter(role, prices, tokens, cost)
    token = _current.set(meter)
    try:
        yield meter
    except BaseException as error:
        meter._abandoned |= not isinstance(error, Exception)  # Ctrl-C, or a cancelled task.
        raise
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
    provider, model = about.get("model_provider"), about.get("model_name")
    endpoint = ModelEndpoint(provider or "unknown", model or "")
    usage: Mapping[str, Any] = reply.usage_metadata or {}
    tokens = Tokens(0, 0) if _is_cached(usage) else _counts(usage, about)
    return _ModelCall(endpoint, 0, estimate_tokens([reply]), tokens).dump()


def count_earlier(records: Iterable[Mapping[str, Any]]) -> None:
    """Count calls from before an interrupt: a node that pauses reports no usage."""
    if meter := _current.get():
        for record in records:
            meter._add(uuid4(), _ModelCall.load(record))


def count_embedding(endpoint: ModelEndpoint, texts: Iterable[str]) -> None:
    """Count one call of an embedding model. LangChain gives no token counts, so these are ours."""
    if meter := _current.get():
        size = max(1, round(sum(map(_text_tokens, texts)) * _USUAL_SHARE))
        meter._add(uuid4(), _ModelCall(endpoint, size, tokens=Tokens(size, 0)))


def abandon() -> None:
    """Note that the block is out of time, so that its threads stop at their next request."""
    if meter := _current.get():
        meter._abandoned = True


def stop_if_abandoned() -> None:
    if meter := _current.get():
        meter._stop_if_abandoned()


def abandoned() -> bool:
    """Whether this thread has outlived its `metered` block, which could not cancel it."""
    meter = _current.get()
    return meter is not None and not meter._open


def tokens_left() -> int | None:
    """The tokens that the innermost `metered` block may still use, or `None` with no limit.

    Under a cost limit, these are tokens of input to the model that it called last.
    """
    if (meter := _current.get()) is None:
        return None
    if meter.short_of:
        return 0
    limits = [meter._tokens_left()]
    for last in list(meter._calls.values())[-1:]:
        limits.append(meter._tokens_affordable(last.endpoint, Tokens(0, 0), Tokens(1, 0)))
    return min((left for left in limits if left is not None), default=None)


def reply_cap(
    model: BaseChatModel, messages: Sequence[BaseMessage], tools: Any, tier: str | None
) -> Cap | None:
    """The longest reply to these messages that the block can pay for, or `None` with no limit.

    Raises `OverBudget` if the messages alone would use up what is left.
    """
    meter = _current.get()
    if meter is None or (meter._token_limit is None and meter._cost_limit is None):
        return None
    cap = meter._cap(model, Tokens(estimate_tokens(messages, tools), 0, tier=tier))
    if cap is None or cap.tokens >= _SMALLEST_CAP:
        return cap
    at_best = meter._cap(model, Tokens(_fewest_tokens(messages), 0, tier=tier))
    if at_best and at_best.tokens <= 0:
        raise over_budget(cap.limit)
    return Cap(_SMALLEST_CAP, cap.limit)


def over_budget(limit: Limit) -> OverBudget:
    """Note that this limit cannot pay for a request, and return the error to raise."""
    if meter := _current.get():
        meter.short_of = limit
    return OverBudget(f"What is left of the budget's {limit} does not pay for the request.")


def stop_if_over_budget() -> None:
    """Raise `OverBudget` if a request of this block has gone unsent."""
    if (meter := _current.get()) and meter.short_of:
        raise over_budget(meter.short_of)


def estimate_tokens(messages: Iterable[BaseMessage], tools: Any = None) -> int:
    """A token count for these messages that errs on the high side."""
    total = sum(_text_tokens(_tool_text(tool)) for tool in tools) if tools else 0
    for message in messages:
        calls = getattr(message, "tool_calls", None) or ""
        reasoning = message.additional_kwargs.get("reasoning_content") or ""
        total += 8 + _text_tokens(f"{message.text}{calls}{reasoning}")
    return total


def _fewest_tokens(messages: Iterable[BaseMessage]) -> int:
    """A count that errs on the low side. It leaves out tools, which servers count differently."""
    text = " ".join(message.text for message in messages)
    return max(len(text.split()), len(text) // 8)


def _tool_text(tool: Any) -> str:
    """About what is sent for a tool. A `BaseTool` prints as something else."""
    if hasattr(tool, "tool_call_schema"):
        return f"{tool.name} {tool.description} {tool.args}"
    return str(tool)


def _text_tokens(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // 3)


def _is_cached(usage: Mapping[str, Any]) -> bool:
    """LangChain sets the cost of a reply from its cache to 0."""
    return bool(usage.get("total_cost") == 0)


def _counts(usage: Mapping[str, Any], about: Mapping[str, Any]) -> Tokens | None:
    read, written = usage.get("input_tokens") or 0, usage.get("output_tokens") or 0
    if not (read or written):
        return None
    details = usage.get("input_token_details") or {}
    tier = _service_tier(details, about)

    def total(*endings: str) -> int:
        """On a service tier, LangChain puts the tier's name before the usual one."""
        return sum(count or 0 for name, count in details.items() if name.endswith(endings))

    # Where Anthropic splits its cache writes by their lifetime, `cache_creation` is 0.
    stored = max(total("cache_creation"), total("5m_input_tokens", "1h_input_tokens"))
    return Tokens(read, written, total("cache_read"), stored, total("1h_input_tokens"), tier)


def _service_tier(details: Mapping[str, Any], about: Mapping[str, Any]) -> str | None:
    for name in ("flex", "priority"):
        if name in details:
            return name
    for part in (about, about.get("usage")):
        if isinstance(part, dict) and isinstance(tier := part.get("service_tier"), str):
            return tier
    return None


def _raw_counts(usage: object) -> Tokens | None:
    """Counts in OpenAI's layout, as older integrations leave them."""
    if not isinstance(usage, Mapping):
        return None
    read = usage.get("prompt_tokens") or usage.get("input_tokens")
    written = usage.get("completion_tokens") or usage.get("output_tokens") or 0
    return Tokens(read, written) if read else None


def _counts_in(error: Any) -> Tokens | None:
    """OpenAI's client raises on a structured reply that it cannot parse, which was paid for."""
    usage = getattr(getattr(error, "completion", None), "usage", None)
    if usage is None and getattr(getattr(error, "response", None), "status_code", None) == 200:
        with suppress(ValueError, AttributeError, RuntimeError):  # The stream may be unread.
            return _raw_counts(error.response.json().get("usage"))
    return _raw_counts(getattr(usage, "__dict__", None))


@functools.cache
def _install_hook() -> None:
    """LangChain never removes a hook, so all meters share one."""
    from langchain_core.tracers.context import register_configure_hook

    register_configure_hook(_current, inheritable=True)
