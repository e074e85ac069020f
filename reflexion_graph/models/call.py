"""The one path to a chat model: fitting the settings and the budget to it, and retrying."""

import re
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from pydantic import SecretStr

from reflexion_graph._compat.providers import (
    names_in_callbacks,
    uses_responses_api,
    with_client_options,
    without_client_retries,
)
from reflexion_graph.dual import either, offload, retry
from reflexion_graph.errors import InputError, ModelRefusal, Outage
from reflexion_graph.models import meter
from reflexion_graph.models.connection import NO_KEEP_ALIVE, TIMEOUT
from reflexion_graph.models.errors import Fault, as_outage, fault_of
from reflexion_graph.models.reply import Reply, abort_reason

__all__ = ["Reply", "call_model", "complete", "fault_in", "is_openai", "reply_in", "retrying"]

T = TypeVar("T")

RETRIES = 3

_CAP_FIELDS = ("max_tokens", "max_output_tokens", "num_predict", "max_new_tokens")
_NEW_CAP = "max_completion_tokens"
_LEAST_LIMIT = 512  # No server limits its replies to less.
_LEAST_THINKING = 1024  # Anthropic refuses a lower `budget_tokens`.
_OPENAI_REASONING_MODEL = re.compile(r"o\d\b|gpt-[5-9](?!.*chat)")
# Google warns that these loop, or reason worse, below their default temperature.
_LATER_GEMINI = re.compile(r"gemini-([3-9]|\d\d)")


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
        return either(runnable.invoke, runnable.ainvoke, list(messages), **arguments)

    try:
        message = await call_model(
            model, messages, send, seed=seed, temperature=temperature, tools=tools, request=request
        )
    except Exception as error:
        if (partial := reply_in(error)) is None:
            raise
        message = partial
    return Reply.of(message)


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
    client = _trying_once(model)
    settings = _Settings(client, request or {}, tools, seed=seed, temperature=temperature)

    async def ask() -> T:
        if meter.is_limited():  # Each try has its own cap, since a broken reply is paid for too.
            endpoint = meter.ModelEndpoint(*names_in_callbacks(model))
            tier = settings.asked("service_tier")
            settings.cap = await meter.reply_cap(endpoint, messages, tools, tier)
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

    return await retrying(ask, model, retries=_retries_for(model, client))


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
    step: Callable[[], Awaitable[T]],
    model: BaseChatModel | None = None,
    *,
    retries: Callable[[Fault], int] = lambda fault: RETRIES,
) -> T:
    """Run a step, retry its transient faults, and raise a fault that lasts as an `Outage`.

    `model` is the model that the step calls, if that is known. Other errors pass unchanged.
    """
    fault: Fault | None = None
    tries = 0

    def in_time() -> Awaitable[T]:
        meter.stop_if_abandoned()
        return step()

    def pause(error: Exception, tries_so_far: int) -> float | None:
        nonlocal fault, tries
        fault, tries = fault_of(error), tries_so_far
        if fault is None or fault.retried or tries > retries(fault):
            return None
        return fault.pause_before(tries)

    try:
        value = await retry(in_time, on=Exception, pauses=pause)
    except Exception:
        if fault is None:
            raise
    else:
        await meter.load_prices()
        return value
    # This is outside the handler, since the raw error may quote a key and must not be the context.
    raise fault.outage(tries=tries) if model is None else await _outage(model, fault, tries)


def fault_in(reply: AIMessage) -> Fault | None:
    """The fault in a reply that the server aborted, which still comes with status 200."""
    if reason := abort_reason(reply):
        return Fault(IncompleteStreamError(f"its finish reason was {reason!r}"), "broken")
    return None


def is_openai(model: object) -> bool:
    """Whether the model is a `ChatOpenAI` or its kin. This avoids importing their package."""
    module = sys.modules.get("langchain_openai.chat_models.base")
    return isinstance(model, getattr(module, "BaseChatOpenAI", ()))


def _trying_once(model: BaseChatModel) -> BaseChatModel:
    """A copy whose client does not retry, where that can be arranged.

    A client's own retries would go on after the run's deadline, and multiply with ours.
    """
    if not is_openai(model):
        return without_client_retries(model, async_headers=NO_KEEP_ALIVE)
    wanted = ("stream_usage", "require_finish_signal")
    fields = {name: True for name in wanted if getattr(model, name, True) is None}
    return with_client_options(model, timeout=TIMEOUT, async_headers=NO_KEEP_ALIVE, fields=fields)


def _retries_for(model: BaseChatModel, client: BaseChatModel) -> Callable[[Fault], int]:
    """How many retries a fault gets: none where the client has spent its own on it."""
    own = getattr(model, "max_retries", None) or 0
    if client is not model or is_openai(model):
        # Gemini's default is 6, so only a number that the user chose raises ours.
        chosen = own if "max_retries" in model.model_fields_set else 0
        return lambda fault: max(RETRIES, chosen)
    return lambda fault: 0 if own and fault.retried_by_clients else RETRIES


def model_name(model: BaseChatModel) -> str:
    names = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
    return next((name for name in names if isinstance(name, str) and name), type(model).__name__)


async def _outage(model: BaseChatModel, fault: Fault, tries: int) -> Outage | InputError:
    name = model_name(model)
    # The local model's address is ours, and means nothing to the user.
    url = None if name.startswith("local:") else getattr(model, "openai_api_base", None)
    subject = f"The model {name}" + (f" at {url}" if url else "")
    advice = None
    if fault.kind in ("down", "missing") and (advise := getattr(model, "advice", None)):
        advice = await offload(advise, fault.status)
    keys = [v.get_secret_value() for v in vars(model).values() if isinstance(v, SecretStr)]
    return fault.outage(subject, tries=tries, advice=advice, keys=keys)


class _Settings:
    """What we add to one request, under the model's own names, and how it yields to a refusal."""

    def __init__(
        self,
        model: BaseChatModel,
        request: Mapping[str, Any],
        tools: Sequence[Any] | None,
        *,
        seed: int | None,
        temperature: float | None,
    ) -> None:
        self._model, self._request = model, dict(request)
        self._openai = is_openai(model)
        fields = type(model).__pydantic_fields__
        self._optional: dict[str, Any] = {}
        # OpenAI's Responses API has no seed.
        if seed is not None and not (self._openai and uses_responses_api(model, request, tools)):
            self._optional |= {name: seed for name in ("seed", "random_seed") if name in fields}
        if temperature is not None and "temperature" in fields and not self._fixed_temperature():
            self._optional["temperature"] = temperature
        self.cap: meter.Cap | None = None
        self._cap_name = next((name for name in _CAP_FIELDS if name in fields), None)
        self._highest = sys.maxsize
        """The highest cap that the server may take."""
        self._other_cap_name: str | None = None

    def asked(self, name: str) -> Any:
        """What the user has set, for this request or on the model."""
        given = {**(getattr(self._model, "model_kwargs", None) or {}), **self._request}
        return given.get(name, getattr(self._model, name, None))

    def bind(self) -> tuple[BaseChatModel, dict[str, Any]]:
        """The model to call and its arguments. Our settings are fields of a copy of it."""
        model, capping = self._model, self._capping()
        ours = self._optional | capping
        replaced = {*ours, *((*_CAP_FIELDS, _NEW_CAP) if capping else ())}
        rest = {name: value for name, value in self._request.items() if name not in replaced}
        if own := ours and getattr(model, "model_kwargs", None):
            ours["model_kwargs"] = {k: v for k, v in own.items() if k not in replaced}
        return (model.model_copy(update=ours) if ours else model), rest

    def adapt_to(self, fault: Fault) -> bool:
        """Change what the server objects to, and say whether the request is worth sending again."""
        if refused := fault.refused_setting(self._optional):
            del self._optional[refused]
            return True
        if fault.refuses_streaming and self.asked("streams_by_default") and self.asked("streaming"):
            self._model = self._model.model_copy(update={"streaming": False})
            return True
        if self.cap is None or not self._capping():
            return False
        if fault.kind == "overflow":  # Less is left of the context, which holds the reply instead.
            self._cap_name = None
            return True
        match fault.objection_to_cap:
            case "too_high" if (sent := min(self.cap.tokens, self._highest)) > _LEAST_LIMIT:
                named = map(int, re.findall(r"\d+", fault.detail.replace(",", "")))
                self._highest = max(
                    (n for n in named if _LEAST_LIMIT <= n < sent), default=sent // 2
                )
            case "too_low" | "thinking":
                raise meter.over_budget(self.cap.limit) from None
            case "name" if self._openai and self._other_cap_name is None:
                sent_new = type(self._model).__pydantic_fields__["max_tokens"].alias == _NEW_CAP
                self._other_cap_name = "max_tokens" if sent_new else _NEW_CAP
            case _:
                return False
        return True

    def _capping(self) -> dict[str, Any]:
        """The settings that hold a reply to the cap, unless a lower limit holds it already."""
        if self.cap is None or self._cap_name is None:
            return {}
        tokens = min(self.cap.tokens, self._highest)
        limits = [self.asked(name) for name in (*_CAP_FIELDS, _NEW_CAP)]
        limits.append((self._model.profile or {}).get("max_output_tokens"))
        if any(isinstance(limit, int) and 0 < limit <= tokens for limit in limits):
            return {}
        if name := self._other_cap_name:  # As a field, LangChain would change the name back.
            body = {**(self.asked("extra_body") or {}), name: tokens}
            return {"max_tokens": None, "extra_body": body}
        settings: dict[str, Any] = {self._cap_name: tokens}
        thinking = self.asked("thinking")
        if isinstance(thinking, dict) and thinking.get("budget_tokens", 0) >= tokens:
            if tokens <= _LEAST_THINKING:
                raise meter.over_budget(self.cap.limit)
            settings["thinking"] = thinking | {"budget_tokens": max(_LEAST_THINKING, tokens // 2)}
        return settings

    def _fixed_temperature(self) -> bool:
        """Many models take a temperature only while their reasoning is off."""
        name, thinking = model_name(self._model), self.asked("thinking")
        if (self._model.profile or {}).get("temperature") is False or _LATER_GEMINI.search(name):
            return True
        if isinstance(thinking, dict) and thinking.get("type") in ("enabled", "adaptive"):
            return True
        if not (self._openai and _OPENAI_REASONING_MODEL.match(name)):
            return False
        efforts = self.asked("reasoning_effort"), (self.asked("reasoning") or {}).get("effort")
        return "none" not in efforts
