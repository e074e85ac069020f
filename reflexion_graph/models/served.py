"""A chat model on a server that speaks OpenAI's protocol, such as vLLM or llama.cpp."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Self

from langchain_openai import ChatOpenAI
from pydantic import Field, SecretStr, model_validator

from reflexion_graph._compat.providers import ServedOverrides
from reflexion_graph.models.clients import NO_KEEP_ALIVE, TIMEOUT, VLLM_URL

__all__ = ["ServedChatModel"]


class ServedChatModel(ServedOverrides, ChatOpenAI):
    """`ChatOpenAI` that keeps a server's reasoning text and usage, streamed or not.

    The reasoning is in the reply's `additional_kwargs["reasoning_content"]`. No key is taken from
    the environment, so OpenAI's is never sent to another server.
    """

    provider: str = "vllm"
    """Who serves the model, for messages, traces and prices."""

    openai_api_base: str | None = Field(default=VLLM_URL, alias="base_url")
    openai_api_key: SecretStr | Callable[[], str] | Callable[[], Awaitable[str]] | None = Field(
        default=SecretStr("EMPTY"), alias="api_key"
    )
    request_timeout: Any = Field(default=TIMEOUT, alias="timeout")
    default_headers: Mapping[str, str] | None = NO_KEEP_ALIVE
    max_retries: int | None = 0
    stream_usage: bool | None = True
    require_finish_signal: bool | None = True
    use_responses_api: bool | None = False
    streams_by_default: bool = True
    """Whether to stream when `streaming` is not given. A server is silent until an unstreamed
    reply is complete, so the time-out would limit the reply's length."""

    @model_validator(mode="after")
    def _stream_unless_told(self) -> Self:
        unset = "streaming" not in self.model_fields_set
        if self.streams_by_default and unset and (self.n or 1) == 1:
            self.streaming = True
        return self
