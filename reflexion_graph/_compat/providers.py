"""The private APIs of the providers' chat models and SDKs.

Importing this module does not import `langchain_openai`.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from reflexion_graph._compat.private import private_api, warn_lost

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel, LangSmithParams
    from langchain_core.messages import BaseMessage
    from langchain_core.outputs import ChatGenerationChunk, ChatResult
    from langchain_openai import ChatOpenAI as _ChatOpenAI
else:
    _ChatOpenAI = object

_LOST_WITHOUT = {
    "_get_request_payload": "a server is sent neither earlier reasoning nor a cap as `max_tokens`",
    "_get_ls_params": "a served model is traced and priced as one of OpenAI's",
    "_create_chat_result": "the reasoning of a served model's unstreamed replies is dropped",
    "_convert_chunk_to_generation_chunk": "the reasoning of a served model's streams is dropped",
}
"""The methods of `ChatOpenAI` that we override, and what is lost if it no longer has one."""


def client_has_retried(request_headers: Mapping[str, str]) -> bool:
    """Whether a request was a retry. The SDKs of OpenAI and Anthropic count theirs in a header."""
    return request_headers.get("x-stainless-retry-count", "0") != "0"


def openai_takes_seed(model: Any, request: Mapping[str, Any], tools: Sequence[Any] | None) -> bool:
    """False if a `ChatOpenAI` would send this request to the Responses API, which has no seed."""
    if not hasattr(model, "_use_responses_api"):
        warn_lost("langchain-openai", "an attempt's seed is not sent to the model")
        return False
    payload = {**model.model_kwargs, **request}
    if tools:  # The content matters only for a built-in tool, which is a dict.
        payload["tools"] = [tool if isinstance(tool, dict) else {} for tool in tools]
    return not model._use_responses_api(payload)


def callback_metadata(model: BaseChatModel) -> dict[str, Any]:
    """The metadata, with the provider and the model's name, that a call will give its callbacks."""
    with private_api("langchain-core", "Capping a reply to a cost budget"):
        return {**model._get_ls_params(), **(model.metadata or {})}


def anthropic_without_retries(model: Any, *, async_headers: Any) -> Any:
    """A copy of a `ChatAnthropic`. It inherits the cached clients, so no field can change them."""
    if not (hasattr(model, "_client") and hasattr(model, "_async_client")):
        warn_lost("langchain-anthropic", "its client does the retrying, even after a deadline")
        return model
    client = model._client.with_options(max_retries=0)
    async_client = model._async_client.with_options(max_retries=0, default_headers=async_headers)
    return model.model_copy(update={"_client": client, "_async_client": async_client})


class SendsReasoningBack(_ChatOpenAI):
    """Sends the reasoning back between tool calls. LangChain drops it, and DeepSeek requires it.

    List it before `ChatOpenAI` among the bases.
    """

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        for name, loss in _LOST_WITHOUT.items():
            if hasattr(cls, name) and not hasattr(super(), name):
                warn_lost("langchain-openai", loss)

    def _get_request_payload(self, input_: Any, **options: Any) -> dict[str, Any]:
        payload = super()._get_request_payload(input_, **options)
        if payload.get("tools") and "messages" in payload:
            for message, sent in zip(input_, payload["messages"], strict=False):
                reasoning = getattr(message, "additional_kwargs", {}).get("reasoning_content")
                if isinstance(reasoning, str) and sent["role"] == "assistant":
                    # A strict server refuses the name that it does not use itself.
                    short = message.response_metadata.get("sent_as_reasoning")
                    sent["reasoning" if short else "reasoning_content"] = reasoning
        return payload


def sending_reasoning_back(model: Any) -> Any:
    """A model with the same state, whose class also derives from `SendsReasoningBack`.

    No setting of `ChatDeepSeek` does this, and its conversion of messages has no hook.
    """
    copy = object.__new__(_subclass(model.__class__))
    copy.__setstate__(model.__getstate__())
    return copy


@functools.cache
def _subclass(base: Any) -> Any:
    """It keeps the name of its base, which LangChain uses in traces and in cache keys."""
    return type(base.__name__, (SendsReasoningBack, base), {"__module__": base.__module__})


class ServedOverrides(SendsReasoningBack):
    """What `ServedChatModel` changes in the private methods of `ChatOpenAI`."""

    if TYPE_CHECKING:
        provider: str

    def _get_ls_params(self, *args: Any, **kwargs: Any) -> LangSmithParams:
        return super()._get_ls_params(*args, **kwargs) | {"ls_provider": self.provider}

    def _get_request_payload(self, input_: Any, **options: Any) -> dict[str, Any]:
        payload = super()._get_request_payload(input_, **options)
        if self.provider != "openai" and "max_completion_tokens" in payload:
            # vLLM deprecates the old name, and other servers ignore the new one.
            payload["max_tokens"] = payload["max_completion_tokens"]
        return payload

    def _create_chat_result(self, response: Any, *args: Any, **kwargs: Any) -> ChatResult:
        result = super()._create_chat_result(response, *args, **kwargs)
        # `dict` reads the SDK's pydantic models too, with the fields that they do not declare.
        for generation, choice in zip(result.generations, dict(response)["choices"], strict=True):
            _keep_reasoning(generation.message, dict(dict(choice)["message"]))
        return result

    def _convert_chunk_to_generation_chunk(
        self, chunk: dict[str, Any], *args: Any, **kwargs: Any
    ) -> ChatGenerationChunk | None:
        converted = super()._convert_chunk_to_generation_chunk(chunk, *args, **kwargs)
        choices = chunk.get("choices") or chunk.get("chunk", {}).get("choices")
        if converted is not None and choices:
            _keep_reasoning(converted.message, choices[0]["delta"] or {})
        return converted


def _keep_reasoning(message: BaseMessage, raw: Mapping[str, Any]) -> None:
    """vLLM calls it `reasoning`. llama.cpp and older vLLM call it `reasoning_content`."""
    reasoning = raw.get("reasoning") or raw.get("reasoning_content")
    if isinstance(reasoning, str):
        message.additional_kwargs["reasoning_content"] = reasoning
        if raw.get("reasoning"):
            message.response_metadata["sent_as_reasoning"] = True
