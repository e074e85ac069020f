"""The private APIs of the providers' chat models and SDKs.

Importing this module does not import `langchain_openai`.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import openai
    from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
    from langchain_core.messages import BaseMessage
    from langchain_core.outputs import ChatGenerationChunk, ChatResult
    from langchain_openai import ChatOpenAI as _ChatOpenAI
else:
    _ChatOpenAI = object


def client_has_retried(request_headers: Mapping[str, str]) -> bool:
    """Whether a request was a retry. The SDKs of OpenAI and Anthropic count theirs in a header."""
    return request_headers.get("x-stainless-retry-count", "0") != "0"


def uses_responses_api(
    model: Any, request: Mapping[str, Any], tools: Sequence[Any] | None = None
) -> bool:
    """Whether a `ChatOpenAI` would send this request to the Responses API."""
    payload = {**model.model_kwargs, **request}
    if tools:  # Only a built-in tool, which is a dict, matters by its content.
        payload["tools"] = [tool if isinstance(tool, dict) else {} for tool in tools]
    return bool(model._use_responses_api(payload))


def names_in_callbacks(model: BaseChatModel) -> tuple[str, str, str | None]:
    """The provider, the model's name and the base URL, as a callback will hear them."""
    about = model._get_ls_params()
    url = getattr(model, "openai_api_base", None)
    return about.get("ls_provider") or "unknown", about.get("ls_model_name") or "", url


def without_client_retries(model: Any, *, async_headers: Mapping[str, str]) -> BaseChatModel:
    """A copy of Anthropic's, Gemini's or OpenRouter's model that tries once; any other as it is."""
    kinds = {cls.__name__ for cls in type(model).__mro__}
    changes: dict[str, Any] = {}
    if "ChatAnthropic" in kinds:  # Its clients are cached properties, which a copy inherits.
        changes["_client"] = model._client.with_options(max_retries=0)
        changes["_async_client"] = model._async_client.with_options(
            max_retries=0, default_headers=async_headers
        )
    elif "ChatGoogleGenerativeAI" in kinds:
        changes["max_retries"] = 1  # It counts the first try.
    elif "ChatOpenRouter" in kinds:  # With `max_retries=0`, its SDK would retry for an hour.
        changes["model_kwargs"] = {"http_headers": async_headers, **model.model_kwargs}
        changes["model_kwargs"]["retries"] = None
    copy: BaseChatModel = model.model_copy(update=changes) if changes else model
    return copy


def with_client_options(
    model: Any, *, timeout: float, async_headers: Mapping[str, str], fields: Mapping[str, Any]
) -> BaseChatModel:
    """A copy of a `ChatOpenAI` with these `fields`, whose SDK clients do not retry.

    `timeout` applies where a client has none, and `async_headers` where LangChain made the async
    HTTP client. An SDK client that the user passed in is left alone.
    """
    changes = dict(fields)
    for root_name, name in (("root_client", "client"), ("root_async_client", "async_client")):
        root = getattr(model, root_name)
        shared_pool = name == "async_client" and model.http_async_client is None
        headers = async_headers if shared_pool and model.default_headers != async_headers else None
        if root is None or (root.max_retries == 0 and root.timeout is not None and not headers):
            continue
        if getattr(model, name) is root.chat.completions:
            root = root.with_options(
                max_retries=0, timeout=root.timeout or timeout, default_headers=headers
            )
            changes |= {root_name: root, name: root.chat.completions}
    deepseek = any(cls.__name__ == "ChatDeepSeek" for cls in type(model).__mro__)
    copy: BaseChatModel = model.model_copy(update=changes) if changes or deepseek else model
    if deepseek:
        object.__setattr__(copy, "__class__", _sending_reasoning(model.__class__))
    return copy


@functools.cache
def _sending_reasoning(base: Any) -> type:
    def request_payload(self: Any, input_: Any, **options: Any) -> dict[str, Any]:
        return _with_reasoning(self, input_, base._get_request_payload(self, input_, **options))

    members = {"__module__": base.__module__, "_get_request_payload": request_payload}
    return type(base.__name__, (base,), members)


def _with_reasoning(
    model: BaseChatModel, input_: LanguageModelInput, payload: dict[str, Any]
) -> dict[str, Any]:
    """Send back the reasoning between tool calls. LangChain drops it, and DeepSeek requires it."""
    if payload.get("tools") and "messages" in payload:
        messages = model._convert_input(input_).to_messages()
        for message, sent in zip(messages, payload["messages"], strict=False):
            reasoning = message.additional_kwargs.get("reasoning_content")
            if isinstance(reasoning, str) and sent["role"] == "assistant":
                # A strict server refuses the name that it does not use itself.
                short = message.response_metadata.get("sent_as_reasoning")
                sent["reasoning" if short else "reasoning_content"] = reasoning
    return payload


class ChatOpenAIHooks(_ChatOpenAI):
    """Gives a `ChatOpenAI` subclass three hooks in place of its private methods.

    List it before `ChatOpenAI` among the bases.
    """

    def _provider_name(self) -> str:
        """The provider's name in traces and callbacks."""
        raise NotImplementedError

    def _edit_request(self, payload: dict[str, Any]) -> None:
        """Change the body of a request before it is sent."""
        raise NotImplementedError

    def _edit_reply(self, message: BaseMessage, raw: Mapping[str, Any]) -> None:
        """Change a reply or a streamed chunk, given the server's own `message` or `delta`."""
        raise NotImplementedError

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        params = super()._get_ls_params(stop=stop, **kwargs)
        params["ls_provider"] = self._provider_name()
        return params

    def _get_request_payload(
        self, input_: LanguageModelInput, *, stop: list[str] | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        payload = super()._get_request_payload(input_, stop=stop, **kwargs)
        self._edit_request(payload)
        return _with_reasoning(self, input_, payload)

    def _create_chat_result(
        self,
        response: dict[str, Any] | openai.BaseModel,
        generation_info: dict[str, Any] | None = None,
    ) -> ChatResult:
        result = super()._create_chat_result(response, generation_info)
        # `dict` reads the SDK's pydantic models too, with the fields that they do not declare.
        for generation, choice in zip(result.generations, dict(response)["choices"], strict=True):
            self._edit_reply(generation.message, dict(dict(choice)["message"]))
        return result

    def _convert_chunk_to_generation_chunk(
        self,
        chunk: dict[str, Any],
        default_chunk_class: type,
        base_generation_info: dict[str, Any] | None,
    ) -> ChatGenerationChunk | None:
        converted = super()._convert_chunk_to_generation_chunk(
            chunk, default_chunk_class, base_generation_info
        )
        choices = chunk.get("choices") or chunk.get("chunk", {}).get("choices")
        if converted is not None and choices:
            self._edit_reply(converted.message, choices[0]["delta"] or {})
        return converted
