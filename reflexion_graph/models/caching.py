"""Marks where the reusable start of a request ends, for the providers that cache only up to a mark.

Other providers, and servers such as vLLM and llama.cpp, find a common prefix by themselves.
"""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from reflexion_graph.models.meter import estimate_tokens
from reflexion_graph.models.quirks import cache_mark

_LEAST_TOKENS = 512
"""No provider caches a shorter prefix."""
_OWN_MARKS = {"cache_control", "prompt_cache_breakpoint", "prompt_cache_options"}


def marked(model: Any, messages: Sequence[BaseMessage], *prefixes: str) -> list[BaseMessage]:
    """The messages, with the last one split into blocks after each of the prefixes of its text.

    A user who sets marks of their own gets none of ours, since providers limit their number.
    """
    *earlier, last = messages
    if not (mark := cache_mark(model)) or _has_own_marks(model, messages):
        return list(messages)
    blocks, text = _blocks(last)[:-1], str(last.text)
    if not blocks and estimate_tokens(messages) < _LEAST_TOKENS:
        return list(messages)
    ends = sorted({len(prefix) for prefix in prefixes if prefix and text.startswith(prefix)})
    for start, end in zip([0, *ends], [*ends, len(text)], strict=True):
        if text[start:end].strip():  # Anthropic refuses a blank block.
            block = {"type": "text", "text": text[start:end]}
            blocks.append(block | mark if end in ends else block)
    return [*earlier, last.model_copy(update={"content": blocks})]


def _blocks(message: BaseMessage) -> list[Any]:
    return [message.content] if isinstance(message.content, str) else list(message.content)


def _has_own_marks(model: Any, messages: Sequence[BaseMessage]) -> bool:
    settings = [vars(model), getattr(model, "model_kwargs", None)]
    places = [*settings, *(block for message in messages for block in _blocks(message))]
    return any(p.get(name) for p in places if isinstance(p, dict) for name in _OWN_MARKS)
