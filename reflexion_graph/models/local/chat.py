"""The chat model, which starts its server on first use."""

import ssl
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

import openai
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from pydantic import PrivateAttr

from reflexion_graph.dual import offload, run_sync
from reflexion_graph.models.local.server import ServerProcess, ServerSettings, server_for
from reflexion_graph.models.quirks import NO_KEEP_ALIVE
from reflexion_graph.models.served import ServedChatModel


class LocalChatModel(ServedChatModel):
    """A model under llama.cpp's server on this machine. `local_model` makes one."""

    provider: str = "local"
    streams_by_default: bool = False

    _settings: ServerSettings = PrivateAttr()
    _started: list[str] = PrivateAttr(default_factory=list)
    """The address at the last `start`, in a list so that copies of the model share it."""

    def start(self) -> None:
        """Download, convert and load the model now, instead of on the first call."""
        running = server_for(self._settings).start()
        self._point_at(running)
        self._started[:] = [running.url]

    @property
    def _identifying_params(self) -> dict[str, Any]:
        source = self._settings.source
        files = [source, *source.glob("*")] if isinstance(source, Path) else []
        stats = [file.stat() for file in sorted(files) if file.suffix in (".gguf", ".safetensors")]
        return {
            **super()._identifying_params,
            "thinking": self._settings.thinking,
            "context_tokens": self._settings.context_tokens,
            "weights": [(each.st_size, each.st_mtime_ns) for each in stats] or str(source),
        }

    async def _connect(self) -> None:
        """Use the running server. A first call goes through `start`, which checks the weights."""
        if self._started and (running := server_for(self._settings).running()):
            self._point_at(running)
        else:
            await offload(self.start)

    def _point_at(self, running: ServerProcess) -> None:
        for client in (self.root_client, self.root_async_client):
            client.base_url, client.api_key = running.url, running.key

    def _generate(self, *args: Any, **kwargs: Any) -> ChatResult:
        run_sync(self._connect())
        return super()._generate(*args, **kwargs)

    def _stream(self, *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        run_sync(self._connect())
        yield from super()._stream(*args, **kwargs)

    async def _agenerate(self, *args: Any, **kwargs: Any) -> ChatResult:
        await self._connect()
        return await super()._agenerate(*args, **kwargs)

    async def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        await self._connect()
        async for chunk in super()._astream(*args, **kwargs):
            yield chunk


def chat_model(
    settings: ServerSettings, *, temperature: float, max_tokens: int, timeout: float
) -> LocalChatModel:
    http: dict[str, Any] = {
        "trust_env": False,  # A proxy must see neither the prompts nor the key.
        "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),  # Plain HTTP needs no certificates.
        "headers": NO_KEEP_ALIVE,
    }
    model = LocalChatModel(
        model=settings.name,
        base_url="http://127.0.0.1:0/v1",  # The address is known once the server runs.
        temperature=temperature,
        max_completion_tokens=max_tokens,
        timeout=timeout,
        stream_chunk_timeout=timeout,
        openai_proxy=None,
        http_client=openai.DefaultHttpxClient(**http),
        http_async_client=openai.DefaultAsyncHttpxClient(**http),
    )
    model._settings = settings
    return model
