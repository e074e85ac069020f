"""The one path to a chat model: fitting the settings and the budget to it, and retrying."""

import math
import re
import sys
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.rate_limiters import InMemoryRateLimiter
from pydantic import SecretStr

from reflexion_graph import dual
from reflexion_graph._compat.providers import openai_takes_seed
from reflexion_graph.errors import InputError, ModelOutage, ModelRefusal, Outage
from reflexion_graph.models import meter, quirks
from reflexion_graph.models.errors import LONGEST_PAUSE, Fault, as_outage, fault_of
from reflexion_graph.models.quirks import is_openai
from reflexion_graph.models.reply import ABORTED, Reply, finish_reasons

T = TypeVar("T")

RETRIES = 3
_WATCH_SECONDS = 15.0
_CROWDED_RETRIES = 20
"""After a 429 from a server that is taking other requests, a retry only waits its turn."""
_MARGIN, _GROWTH = 0.9, 0.5
"""The share of the accepted rate that is kept, and the requests a second that an answer adds."""
_NO_LIMIT = 1000
"""Above this many requests a second, nothing is held back."""

_CAP_FIELDS = ("max_tokens", "max_output_tokens", "num_predict", "max_new_tokens")
_NEW_CAP = "max_completion_tokens"
_ABOUT_CAP = re.compile(r"max[_ ]?(\w+_|output)?tokens|maximum tokens|num_predict", re.IGNORECASE)
# The cap must also leave room for a thinking budget, whichever way round the server puts that.
_CAP_TOO_LOW = re.compile(
    r"too (small|low)|at least|must be greater|higher|below min|>=|was reached"
    r"|budget_tokens|thinking[_. ]?budget|reasoning\.max",
    re.IGNORECASE,
)
_ABOUT_SCHEMA = re.compile(r"response_format|json_schema|grammar|structured.output", re.IGNORECASE)
_EMPTY_STREAM = "No generations found in stream"  # The server answered with something else.
_OWN_MARKS = ("cache_control", "prompt_cache_breakpoint", "prompt_cache_options")
_LEAST_CACHED = 512  # No provider caches fewer tokens.
_LEAST_LIMIT = 512  # No server limits its replies to fewer tokens.
_LEAST_THINKING = 1024  # Anthropic refuses a lower `budget_tokens`.


async def complete(
    model: BaseChatModel,
    messages: Sequence[BaseMessage],
    *,
    seed: int | None = None,
    temperature: float | None = None,
    tools: Sequence[Any] | None = None,
    **request: Any,
) -> Reply:
    """Ask the model, and return its reply or raise `ModelOutage`. `request` is passed on as it is.

    The other arguments are those of `call_model`.
    """

    def send(client: BaseChatModel, arguments: dict[str, Any]) -> Awaitable[AIMessage]:
        runnable = client.bind_tools(tools) if tools else client
        asking = dual.either(runnable.invoke, runnable.ainvoke, list(messages), **arguments)
        if getattr(client, "provider", None) == "vllm":
            return dual.watched(asking, partial(quirks.still_listens, client), _WATCH_SECONDS)
        return asking

    try:
        message = await call_model(
            model, messages, send, seed=seed, temperature=temperature, tools=tools, request=request
        )
    except Exception as error:
        if (unfinished := reply_in(error)) is None:
            raise
        message = unfinished
    return Reply.of(message)


async def complete_json(
    model: BaseChatModel, messages: Sequence[BaseMessage], shape: Mapping[str, Any], **settings: Any
) -> tuple[Reply, bool]:
    """Ask for a reply in a JSON Schema's shape, where the server takes one. Say whether it did."""
    if is_openai(model):
        wanted = {"type": "json_schema", "json_schema": shape}
        try:
            return await complete(model, messages, **settings, response_format=wanted), True
        except ModelOutage as outage:
            if not may_be_about(_ABOUT_SCHEMA, outage):
                raise
    return await complete(model, messages, **settings), False


def may_be_about(subject: re.Pattern[str], outage: ModelOutage) -> bool:
    """Whether a request may have failed because the server does not support a feature.

    Any refused request counts, since servers word this in many ways. So does any other error that
    mentions the feature, since some servers answer with a 500.
    """
    if isinstance(outage, ModelRefusal):
        return False
    fault = fault_of(outage.__cause__) if outage.__cause__ else None
    refused = fault is not None and fault.kind == "refused"
    return refused or subject.search(str(outage)) is not None


def marked(model: Any, messages: Sequence[BaseMessage], *prefixes: str) -> list[BaseMessage]:
    """Mark where these prefixes of the last message end, for a provider that caches up to a mark.

    A user who sets marks of their own gets none of ours, since providers limit their number.
    """
    *earlier, last = messages
    blocks: list[Any] = [] if isinstance(last.content, str) else last.content[:-1]
    short = not blocks and meter.estimate_tokens(messages) < _LEAST_CACHED
    if short or not (mark := quirks.cache_mark(model)):
        return list(messages)
    places: list[Any] = [vars(model), model.model_kwargs]
    places += [block for m in messages if not isinstance(m.content, str) for block in m.content]
    if any(place.get(name) for place in places if isinstance(place, dict) for name in _OWN_MARKS):
        return list(messages)
    text = str(last.text)
    ends = sorted({len(prefix) for prefix in prefixes if prefix and text.startswith(prefix)})
    for start, end in zip([0, *ends], [*ends, len(text)], strict=True):
        if text[start:end].strip():  # Anthropic refuses a blank block.
            block = {"type": "text", "text": text[start:end]}
            blocks.append(block | mark if end in ends else block)
    return [*earlier, last.model_copy(update={"content": blocks})]


async def call_model(
    model: BaseChatModel,
    messages: Sequence[BaseMessage],
    send: Callable[[BaseChatModel, dict[str, Any]], Awaitable[T]],
    *,
    seed: int | None = None,
    temperature: float | None = None,
    tools: Sequence[Any] | None = None,
    request: Mapping[str, Any] | None = None,
) -> T:
    """Have `send` make a request, within the step's budget, and retry its transient faults.

    `send` gets the model to use and its arguments, and returns an `AIMessage` or an object whose
    `result` is a list of messages. `messages` and `tools` say what it will send. The cap, the seed
    and the temperature go only to a model that takes them. Pass any error to `reply_in` first.
    """
    single = quirks.without_retries(model) if hasattr(model, "max_retries") else None
    settings = _RequestSettings(single or model, request or {})
    if seed is not None:
        settings.offer_seed(seed, tools)
    if temperature is not None and settings.takes_temperature():
        settings.optional["temperature"] = temperature

    async def ask() -> T:
        # Each try has its own cap, since a broken reply is paid for too.
        settings.cap = meter.reply_cap(model, messages, tools, settings.asked("service_tier"))
        while True:
            try:
                response = await send(*settings.bind())
            except Exception as error:
                if not ((fault := fault_of(error)) and settings.adapt_to(fault)):
                    raise
            else:
                for message in getattr(response, "result", [response]):
                    if isinstance(message, AIMessage) and (fault := fault_in(message)):
                        raise fault.error
                return response

    return await retrying(ask, model)


def reply_in(error: Any) -> AIMessage | None:
    """The cut-off or refused reply that an error from a model's call stands for, if it is one."""
    if isinstance(error, meter.OverBudget):
        return AIMessage("", response_metadata={"finish_reason": "length"})
    if type(error).__name__ == "LengthFinishReasonError":
        text = error.completion.choices[0].message.content or ""
        return AIMessage(text, response_metadata={"finish_reason": "length"})
    if isinstance(outage := as_outage(error), ModelRefusal):
        about = {"finish_reason": "content_filter", "refusal_message": str(outage)}
        return AIMessage("", response_metadata=about)
    reply = getattr(error, "ai_message", None)  # An agent's structured output did not parse.
    if isinstance(reply, AIMessage) and ((read := Reply.of(reply)).cut_off or read.refusal):
        return reply
    return None


async def retrying(
    step: Callable[[], Awaitable[T]], model: BaseChatModel | None = None, pace: "Pace | None" = None
) -> T:
    """Run a step, retry its transient faults, and raise a fault that lasts as an `Outage`.

    `model` is the model that the step calls, if that is known. Other errors pass unchanged. A step
    that calls no known model may be given a `pace` to share with others.
    """
    pace = pace or (Pace() if model is None else pace_of(model))
    tries = in_vain = 0
    while True:
        meter.stop_if_abandoned()
        tries, answered_at = tries + 1, pace.answered_at
        try:
            return await pace.send(step)
        except Exception as error:
            if (fault := fault_of(error)) is None:
                raise
        crowded = fault.kind == "busy" and pace.accepts_others
        in_vain += 1
        most = _CROWDED_RETRIES if crowded else _retries(fault, model)
        if tries > most or (pause := fault.pause_before(in_vain)) is None:
            # This is outside the handler, since the raw error may quote a key.
            raise fault.outage(tries=tries) if model is None else _outage(model, fault, tries)
        await dual.sleep(pause)
        if crowded and pace.answered_at > answered_at:  # The pauses grow only while none is served.
            in_vain = 0


class Pace:
    """Slows all the requests to one model down together, once its server has sent a 429.

    The rate is then set just under what the server has been seen to accept. Each answer raises it a
    little, so that it finds a limit that has risen, and in the end the limiter is dropped.
    """

    def __init__(self) -> None:
        self.answered_at = -math.inf
        self._limiter: InMemoryRateLimiter | None = None
        self._accepted: deque[float] = deque(maxlen=_NO_LIMIT)
        """When each of the latest requests was sent, apart from those that were refused."""

    @property
    def accepts_others(self) -> bool:
        """Whether the server has lately taken a request, so that a refusal may only mean a wait."""
        return time.monotonic() - max(self._accepted.copy(), default=-math.inf) < LONGEST_PAUSE

    async def send(self, request: Callable[[], Awaitable[T]]) -> T:
        """Wait for a turn, make the request, and learn from how it ends."""
        if limiter := self._limiter:
            await dual.either(limiter.acquire, limiter.aacquire)
        self._accepted.append(sent := time.monotonic())
        try:
            answer = await request()
        except Exception as error:
            with suppress(ValueError):
                self._accepted.remove(sent)
            if (fault := fault_of(error)) and fault.kind == "busy" and self.accepts_others:
                self._slow_down()
            raise
        self.answered_at = time.monotonic()
        if limiter := self._limiter:
            self._set_rate(limiter.requests_per_second + _GROWTH)
        return answer

    def _slow_down(self) -> None:
        """The best rate of any recent stretch is taken, so that idle time does not lower it."""
        now, latest = time.monotonic(), enumerate(reversed(self._accepted.copy()), 1)
        self._set_rate(_MARGIN * max((n / max(1.0, now - sent) for n, sent in latest), default=1))

    def _set_rate(self, rate: float) -> None:
        """Requests wait by polling, so the bucket must hold what is earned between two polls."""
        limiter = self._limiter or InMemoryRateLimiter()
        limiter.requests_per_second = rate
        limiter.max_bucket_size = 1 + rate * limiter.check_every_n_seconds
        self._limiter = limiter if rate < _NO_LIMIT else None


_paces: defaultdict[tuple[str | None, str], Pace] = defaultdict(Pace)


def pace_of(model: BaseChatModel) -> Pace:
    return _paces[getattr(model, "openai_api_base", None), model_name(model)]


def fault_in(reply: AIMessage) -> Fault | None:
    """The fault in a reply that the server aborted, which still comes with status 200."""
    if reasons := finish_reasons(reply) & ABORTED:
        return Fault(IncompleteStreamError(f"its finish reason was {min(reasons)!r}"), "broken")
    return None


def _retries(fault: Fault, model: BaseChatModel | None) -> int:
    """How many retries a fault gets. It gets none where the client has spent its own on it."""
    if fault.retried:
        return 0
    # Gemini's default is 6, so only a number that the user chose raises ours.
    chosen = "max_retries" in getattr(model, "model_fields_set", ())
    if chosen and quirks.without_retries(model):
        return max(RETRIES, getattr(model, "max_retries", None) or 0)
    return RETRIES


def model_name(model: BaseChatModel) -> str:
    names = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
    return next((name for name in names if isinstance(name, str) and name), type(model).__name__)


def _outage(model: BaseChatModel, fault: Fault, tries: int) -> Outage | InputError:
    name = model_name(model)
    # The local model's address is ours, and means nothing to the user.
    url = None if name.startswith("local:") else getattr(model, "openai_api_base", None)
    subject = f"The model {name}" + (f" at {url}" if url else "")
    keys = [v.get_secret_value() for v in vars(model).values() if isinstance(v, SecretStr)]
    return fault.outage(subject, tries=tries, keys=keys)


class _RequestSettings:
    """The seed, temperature and cap that we add to one request, under the model's own names."""

    def __init__(self, model: BaseChatModel, request: Mapping[str, Any]) -> None:
        self._model, self._request = model, request
        self._fields = type(model).__pydantic_fields__
        self.optional: dict[str, Any] = {}
        """The settings that are left out if the server refuses them."""
        self.cap: meter.Cap | None = None
        self._server_limit = sys.maxsize
        """The highest cap that the server takes. It is 0 if the context window is the limit."""
        self._uses_other_name = False

    def offer_seed(self, seed: int, tools: Sequence[Any] | None) -> None:
        name = next((name for name in ("seed", "random_seed") if name in self._fields), None)
        model = self._model
        if name and (not is_openai(model) or openai_takes_seed(model, self._request, tools)):
            self.optional[name] = seed

    def asked(self, name: str) -> Any:
        """What the user has set, for this request or on the model."""
        given = {**(getattr(self._model, "model_kwargs", None) or {}), **self._request}
        return given.get(name, getattr(self._model, name, None))

    def bind(self) -> tuple[BaseChatModel, dict[str, Any]]:
        """The model to call and its arguments. Our settings are fields of a copy of it."""
        model, capping = self._model, self._capping()
        if not (ours := self.optional | capping):
            return model, dict(self._request)
        replaced = {*ours, *((*_CAP_FIELDS, _NEW_CAP) if capping else ())}
        rest = {name: value for name, value in self._request.items() if name not in replaced}
        if own := getattr(model, "model_kwargs", None):
            ours["model_kwargs"] = {k: v for k, v in own.items() if k not in replaced}
        return model.model_copy(update=ours), rest

    def adapt_to(self, fault: Fault) -> bool:
        """Change what the server objects to, and say whether the request is worth sending again."""
        if refused := next((name for name in self.optional if name in fault.objection), None):
            del self.optional[refused]
            return True
        no_stream = re.search(r"\b[Ss]tream", fault.objection) or _EMPTY_STREAM in str(fault.error)
        if no_stream and self.asked("streams_by_default") and self.asked("streaming"):
            self._model = self._model.model_copy(update={"streaming": False})
            return True
        if self.cap is None or not self._capping():
            return False
        if fault.kind == "overflow":  # What is left of the context is less than the cap.
            self._server_limit = 0
            return True
        return bool(_ABOUT_CAP.search(fault.objection)) and self._change_cap(self.cap, fault)

    def _change_cap(self, cap: meter.Cap, fault: Fault) -> bool:
        """Take the limit that the server names. If it names none, try the cap's other name."""
        sent = min(cap.tokens, self._server_limit)
        numbers = map(int, re.findall(r"\d+", fault.detail.replace(",", "")))
        if named := [n for n in numbers if _LEAST_LIMIT <= n < sent]:
            self._server_limit = max(named)
        elif _CAP_TOO_LOW.search(fault.objection):
            raise meter.over_budget(cap.limit) from None
        elif is_openai(self._model) and not self._uses_other_name:
            self._uses_other_name = True
        else:
            return False
        return True

    def _capping(self) -> dict[str, Any]:
        """The settings that hold a reply to the cap, unless a lower limit holds it already."""
        if self.cap is None or not self._server_limit:
            return {}
        name = next((name for name in _CAP_FIELDS if name in self._fields), None)
        tokens = min(self.cap.tokens, self._server_limit)
        limits = [self.asked(name) for name in (*_CAP_FIELDS, _NEW_CAP)]
        limits.append((self._model.profile or {}).get("max_output_tokens"))
        if name is None or any(isinstance(limit, int) and 0 < limit <= tokens for limit in limits):
            return {}
        if self._uses_other_name:  # As a field, LangChain would change the name back.
            other = "max_tokens" if self._fields[name].alias == _NEW_CAP else _NEW_CAP
            body = {**(self.asked("extra_body") or {}), other: tokens}
            return {"max_tokens": None, "extra_body": body}
        settings: dict[str, Any] = {name: tokens}
        thinking = self.asked("thinking")
        if isinstance(thinking, dict) and thinking.get("budget_tokens", 0) >= tokens:
            if tokens <= _LEAST_THINKING:
                raise meter.over_budget(self.cap.limit)
            settings["thinking"] = thinking | {"budget_tokens": max(_LEAST_THINKING, tokens // 2)}
        return settings

    def takes_temperature(self) -> bool:
        profile = self._model.profile or {}
        if "temperature" not in self._fields or profile.get("temperature") is False:
            return False
        thinking = self.asked("thinking")
        if isinstance(thinking, dict) and thinking.get("type") in ("enabled", "adaptive"):
            return False
        name = model_name(self._model)
        if quirks.OPENAI_REASONING.match(name) and is_openai(self._model):
            efforts = self.asked("reasoning_effort"), (self.asked("reasoning") or {}).get("effort")
            return "none" in efforts
        return not quirks.KEEP_THEIR_TEMPERATURE.search(name)
