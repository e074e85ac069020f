"""Reading a model's reply: its answer, its reasoning, and how it ended."""

import re
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.messages import AIMessage, BaseMessage

_OPEN, _CLOSE = "<think>", "</think>"
_SURROGATE = re.compile("[\ud800-\udfff]")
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
    *("blocklist", "prohibited_content", "spii", "sensitive"),
}
ABORTED = {"abort", "error", "insufficient_system_resource"}
"""The finish reasons of a reply that the server gave up on."""
_CLAUDES_PROVIDERS = ("anthropic", "bedrock", "bedrock_converse")
_THINKING_BLOCKS = ("thinking", "redacted_thinking", "reasoning_content", "reasoning")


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
        # A reply may end in half of a surrogate pair, which no later request could quote.
        whole = _SURROGATE.sub("\ufffd", str(message.text))
        thought, text = _split_thinking(whole, opened=not apart)
        reasoning = "\n\n".join(filter(None, (apart.strip(), thought.strip())))
        reasons = finish_reasons(message)
        cut_off = not _CUT_OFF.isdisjoint(reasons)
        return cls(text, reasoning or None, cut_off, message, _refusal(message, reasons))


def finish_reasons(message: BaseMessage) -> set[str]:
    """Why the model stopped, under whichever key its provider says so."""
    about = message.response_metadata
    reasons = [about[key] for key in _FINISH_KEYS if key in about]
    reasons.append((about.get("incomplete_details") or {}).get("reason"))
    if (about.get("prompt_feedback") or {}).get("block_reason"):  # Gemini blocked the prompt.
        reasons.append("content_filter")
    if about.get("amazon-bedrock-guardrailAction") == "INTERVENED":
        reasons.append("guardrail_intervened")
    return {str(getattr(reason, "name", reason)).lower() for reason in reasons if reason}


def without_thinking(message: BaseMessage) -> BaseMessage:
    """Drop Claude's thinking blocks, which it refuses once an earlier message has been edited.

    Other providers still want their reasoning back, so their messages stay as they are.
    """
    provider = message.response_metadata.get("model_provider")
    if provider not in _CLAUDES_PROVIDERS or isinstance(message.content, str):
        return message
    blocks = [block for block in message.content if not _is_thinking(block)]
    return message.model_copy(update={"content": blocks})


def _is_thinking(block: Any) -> bool:
    if isinstance(block, dict) and block.get("type") == "non_standard":
        return _is_thinking(block.get("value"))
    return isinstance(block, dict) and block.get("type") in _THINKING_BLOCKS


def _refusal(message: AIMessage, reasons: set[str]) -> str | None:
    if "refusal_message" in message.response_metadata:
        return str(message.response_metadata["refusal_message"])
    words = message.additional_kwargs.get("refusal")
    if not words and isinstance(message.content, list):
        blocks = (block for block in message.content_blocks if block["type"] == "refusal")
        words = "".join(block["refusal"] for block in blocks)
    if filtered := reasons & _FILTERED:
        reason = min(filtered - {"content_filter"}, default="content_filter")
        return f"The provider's filter stopped the reply ({reason})."
    if words or "refusal" in reasons:
        return f"The model refused to answer: {words}" if words else "The model refused to answer."
    return None


def _split_thinking(text: str, *, opened: bool) -> tuple[str, str]:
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
