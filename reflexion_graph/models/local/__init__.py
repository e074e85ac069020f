"""A model that runs on this machine, with no key: llama.cpp's server behind a chat model."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from reflexion_graph.errors import InputError, check_count, missing_extra
from reflexion_graph.models.local import source
from reflexion_graph.models.local.server import ServerSettings

if TYPE_CHECKING:
    from reflexion_graph.models.local.chat import LocalChatModel

__all__ = ["local_model"]

_EXTRA = ("xllamacpp", "gguf", "numpy", "huggingface_hub", "filelock", "platformdirs")


def local_model(
    name_or_path: str | None = None,
    *,
    temperature: float = 0.6,
    max_tokens: int = 1024,
    thinking: bool = False,
    context_tokens: int = 8192,
    slots: int = 4,
    timeout: float = 1800.0,
) -> "LocalChatModel":
    """A chat model that runs on this machine: SmolLM3-3B, unless another is named.

    Nothing is downloaded or started before its first call, or its `start()`.

    Args:
        name_or_path: A GGUF file, a folder of safetensors, or a hub name: `OWNER/REPO`,
            `OWNER/REPO:QUANTISATION` or `OWNER/REPO/FILE.gguf`.
        temperature: The default for calls that give none.
        max_tokens: The longest reply, thinking included, for calls that give no limit.
        thinking: Let a model that can think before it answers do so.
        context_tokens: The room for one request's prompt and reply.
        slots: How many requests are worked on at once. Others wait their turn.
        timeout: Seconds to wait for a reply.
    """
    if not all(map(find_spec, _EXTRA)):
        raise missing_extra("local", "The local model")
    check_count("max_tokens", max_tokens)
    check_count("context_tokens", context_tokens)
    check_count("slots", slots)
    if not timeout > 0:
        raise InputError(f"timeout must be more than 0 seconds, not {timeout!r}.")
    chosen = source.Repo(source.DEFAULT) if name_or_path is None else source.parse(name_or_path)
    settings = ServerSettings(chosen, context_tokens, slots, thinking)

    from reflexion_graph.models.local.chat import chat_model

    return chat_model(settings, temperature=temperature, max_tokens=max_tokens, timeout=timeout)
