"""Calling a chat model: fitting the settings to it, retrying, and reading its reply."""

import re
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from pydantic import SecretStr

from reflexion_graph.dual import either, offload
from reflexion_graph.errors import Outage
from reflexion_graph.models.connection import NO_KEEP_ALIVE, TIMEOUT
from reflexion_graph.models.errors import Fault, fault_of, fault_of_bad_reply
from reflexion_graph.models.meter import estimate_tokens, load_prices, tokens_left
from reflexion_graph.retry import retry
from reflexion_graph.unstable import uses_responses_api, with_client_options

T = TypeVar("T")

RETRIES = 3

_SMALLEST_CAP = 16  # OpenAI refuses a lower one.
_CAP_FIELDS = ("max_tokens", "max_output_tokens", "num_predict", "max_new_tokens")
_OPENAI_REASONING_MODEL = re.compile(r"o\d\b|gpt-[5-9](?!.*chat)")
_OPEN, _CLOSE = "<think>", "</think>"
_FINISH_KEYS = (
    *("normalized_finish_reason", "finish_reason", "stop_reason", "stopReason", "done_reason"),
    "finishReason",
)
_CUT_OFF = {
    *("length", "max_tokens", "max_output_tokens", "model_length", "token_limit", "repetition"),
    "model_context_window_exceeded",
}
_FILTERED = {
    *("content_filter", "content_filtered", "guardrail_intervened", "safety", "recitation"),
    *("blocklist", "prohibited_content", "spii", "image_safety", "image_prohibited_content"),
}


@dataclass(frozen=True)
class Reply:
    text: str
    """The answer, without any reasoning."""
    reasoning: str | None
    cut_off: bool
    """The model was stopped at a length limit."""
    message: AIMessage
    """The reply as it came."""
    refusal: str | None = None
    """A sentence that says so, if the model refused or its provider's filter stopped it."""

    @classmethod
    def of(cls, message: AIMessage) -> Self:
        apart = _reasoning_field(message)
        thought, text = _split_thinking(str(message.text), opened=not apart)
        reasoning = "\n\n".join(part.strip() for part in (apart, thought) if part.strip())
        cut_off = not _CUT_OFF.isdisjoint(_finish_reasons(message))
        return cls(text, reasoning or None, cut_off, message, _refusal(message))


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
    request = request or {}
    openai = is_openai(model)
    client = _without_retries(model) if openai else model
    shape = dict(request)
    if tools:  # They may select OpenAI's Responses API.
        shape["tools"] = [tool if isinstance(tool, dict) else {} for tool in tools]
    settings = supported_settings(
        model, shape, seed=seed, temperature=temperature, cap=_cap(messages, tools)
    )

    async def ask() -> T:
        while True:
            try:
                response = await send(*bind_settings(client, settings, request))
            except Exception as error:
                fault = _fault(error, model)
                if not (refused := fault and fault.refused_setting(settings)):
                    raise
                del settings[refused]
            else:
                for message in getattr(response, "result", [response]):
                    if isinstance(message, AIMessage) and (fault := fault_in(message)):
                        raise fault.error
                return response

    return await retrying(ask, model)


def reply_in(error: Any) -> AIMessage | None:
    """The cut-off or refused reply that an error from `call_model` stands for, if it is one."""
    if type(error).__name__ == "LengthFinishReasonError":
        text = error.completion.choices[0].message.content or ""
        return AIMessage(text, response_metadata={"finish_reason": "length"})
    reply = getattr(error, "ai_message", None)  # An agent's structured output did not parse.
    if isinstance(reply, AIMessage) and ((read := Reply.of(reply)).cut_off or read.refusal):
        return reply
    return None


async def retrying(step: Callable[[], Awaitable[T]], model: BaseChatModel | None = None) -> T:
    """Run a step, retry its transient faults, and raise a fault that lasts as an `Outage`.

    `model` is the model that the step calls, if that is known. Other errors pass unchanged.
    """
    fault: Fault | None = None
    tries = 0

    def pause(error: Exception, tries_so_far: int) -> float | None:
        nonlocal fault, tries
        fault, tries = _fault(error, model), tries_so_far
        return fault.pause_before(tries) if fault and tries <= _retries(fault, model) else None

    try:
        value = await retry(step, on=Exception, pauses=pause)
    except Exception:
        if fault is None:
            raise
    else:
        await load_prices()
        return value
    # This is outside the handler, since the raw error may quote a key and must not be the context.
    raise fault.outage(tries=tries) if model is None else await _outage(model, fault, tries)


def fault_in(reply: AIMessage) -> Fault | None:
    """The fault in a reply that the server aborted, which still comes with status 200."""
    if failed := _finish_reasons(reply) & {"abort", "error"}:
        return Fault(IncompleteStreamError(f"its finish reason was {failed.pop()!r}"), "broken")
    return None


def _fault(error: Exception, model: BaseChatModel | None) -> Fault | None:
    return fault_of(error) or (fault_of_bad_reply(error) if is_openai(model) else None)


def _retries(fault: Fault, model: BaseChatModel | None) -> int:
    """How many retries this fault gets, so that ours and a client's own do not multiply."""
    if fault.retried:
        return 0
    clients_own = getattr(model, "max_retries", None) or 0
    if is_openai(model):
        return max(RETRIES, clients_own)
    return 0 if clients_own and fault.retried_by_clients else RETRIES


async def _outage(model: BaseChatModel, fault: Fault, tries: int) -> Outage:
    name = getattr(model, "model_name", None) or getattr(model, "model", None)
    # The local model's address is ours, and means nothing to the user.
    url = None if str(name).startswith("local:") else getattr(model, "openai_api_base", None)
    subject = f"The model {name or type(model).__name__}" + (f" at {url}" if url else "")
    advice = None
    if fault.kind in ("down", "missing") and (advise := getattr(model, "advice", None)):
        advice = await offload(advise, fault.status)
    keys = [v.get_secret_value() for v in vars(model).values() if isinstance(v, SecretStr)]
    return fault.outage(subject, tries=tries, advice=advice, keys=keys)


def is_openai(model: object) -> bool:
    """Whether the model is a `ChatOpenAI` or its kin. This avoids importing their package."""
    module = sys.modules.get("langchain_openai.chat_models.base")
    return isinstance(model, getattr(module, "BaseChatOpenAI", ()))


def supported_settings(
    model: BaseChatModel,
    request: Mapping[str, Any],
    *,
    seed: int | None,
    temperature: float | None,
    cap: int | None,
) -> dict[str, Any]:
    """The settings that the model supports, under its own names for them."""
    fields = type(model).__pydantic_fields__
    settings: dict[str, Any] = {}
    # OpenAI's Responses API has no seed.
    if seed is not None and not (is_openai(model) and uses_responses_api(model, request)):
        settings |= {name: seed for name in ("seed", "random_seed") if name in fields}
    if temperature is not None and "temperature" in fields and not _fixed_temperature(model):
        settings["temperature"] = temperature
    if cap is not None and (name := next((f for f in _CAP_FIELDS if f in fields), None)):
        asked = {**getattr(model, "model_kwargs", {}), **request}
        limits = [asked.get(key) for key in (name, "max_completion_tokens")]
        limits += [getattr(model, name), (model.profile or {}).get("max_output_tokens")]
        if all(cap < limit for limit in limits if isinstance(limit, int) and limit > 0):
            settings[name] = cap
    return settings


def bind_settings(
    model: BaseChatModel, settings: Mapping[str, Any], request: Mapping[str, Any]
) -> tuple[BaseChatModel, dict[str, Any]]:
    """The model to call and its arguments. A model other than OpenAI's is copied to set them."""
    if is_openai(model):
        return model, {**request, **settings}
    rest = {name: value for name, value in request.items() if name not in settings}
    return (model.model_copy(update=settings) if settings else model), rest


def _without_retries(model: BaseChatModel) -> BaseChatModel:
    """An OpenAI model that tries once, times out, reports usage and notices a cut stream."""
    wanted = ("stream_usage", "require_finish_signal")
    fields = {name: True for name in wanted if getattr(model, name, True) is None}
    return with_client_options(model, timeout=TIMEOUT, async_headers=NO_KEEP_ALIVE, fields=fields)


def _fixed_temperature(model: Any) -> bool:
    """OpenAI's reasoning models take a temperature only while their reasoning is off."""
    if (model.profile or {}).get("temperature") is False:
        return True
    if not (is_openai(model) and _OPENAI_REASONING_MODEL.match(model.model_name or "")):
        return False
    return "none" not in (model.reasoning_effort, (model.reasoning or {}).get("effort"))


def _cap(messages: Sequence[BaseMessage], tools: Sequence[Any] | None) -> int | None:
    if (left := tokens_left()) is None:
        return None
    return max(left - estimate_tokens(messages, tools), _SMALLEST_CAP)


def _refusal(message: AIMessage) -> str | None:
    words = message.additional_kwargs.get("refusal")
    if isinstance(message.content, list):
        blocks = (block for block in message.content if isinstance(block, dict))
        words = words or next((b.get("refusal") for b in blocks if b.get("refusal")), None)
    reasons = _finish_reasons(message)
    if words or "refusal" in reasons:
        return f"The model refused to answer: {words}" if words else "The model refused to answer."
    if filtered := sorted(reasons & _FILTERED):
        return f"The provider's filter stopped the reply ({filtered[0]})."
    return None


def _finish_reasons(message: AIMessage) -> set[str]:
    """Why the model stopped, under whichever key its provider says so."""
    about = message.response_metadata
    reasons = [about.get(key) for key in _FINISH_KEYS]
    reasons.append((about.get("incomplete_details") or {}).get("reason"))
    return {str(getattr(reason, "name", reason)).lower() for reason in reasons if reason}


def _split_thinking(text: str, *, opened: bool = True) -> tuple[str, str]:
    """Split off a leading think block. With `opened`, the chat template may have opened it."""
    if text.lstrip().startswith(_OPEN):
        thought, _, rest = text.lstrip().removeprefix(_OPEN).partition(_CLOSE)
    else:
        thought, closed, rest = text.partition(_CLOSE)
        if not (opened and closed) or _is_quoted(thought, rest):
            return "", text
    # The first line's indentation matters when the answer is a function's body.
    blank_lines = re.match(r"\s*\n", rest)
    return thought, rest[blank_lines.end() :] if blank_lines else rest.lstrip()


def _is_quoted(before: str, after: str) -> bool:
    """A closing tag in code or in quotes is part of the answer."""
    if _OPEN in before or before.count("```") % 2:
        return True
    line = before.rpartition("\n")[2].replace("```", "")
    return any(line.count(mark) % 2 for mark in '"`') or after.startswith("'")


def _reasoning_field(message: AIMessage) -> str:
    for key in ("reasoning_content", "reasoning"):
        if isinstance(value := message.additional_kwargs.get(key), str) and value:
            return value
    if isinstance(message.content, str):
        return ""
    blocks = message.content_blocks
    return "\n\n".join(b.get("reasoning", "") for b in blocks if b["type"] == "reasoning")
