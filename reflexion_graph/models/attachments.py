"""The images, sounds and files in a conversation, for a model that has to see them too."""

from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage

Block = dict[str, Any]

_CAPABILITIES = {
    "image": "image_inputs",
    "audio": "audio_inputs",
    "video": "video_inputs",
    "file": "pdf_inputs",
    "text-plain": "text_inputs",
}


def attachments(messages: Sequence[Any]) -> list[Block]:
    """The blocks that are not text, in order and in LangChain's standard form."""
    found: list[Block] = []
    for message in messages:
        if not isinstance(message, BaseMessage) or isinstance(message.content, str):
            continue
        for block in map(dict, message.content_blocks):
            if block["type"] in _CAPABILITIES:
                found.append(block)
            elif block["type"] == "non_standard" and message.type != "ai":
                found.append(block["value"])  # type: ignore[arg-type]
    return found


def may_take(model: BaseChatModel, blocks: Sequence[Block]) -> bool:
    """False if the model's profile rules out one of the blocks. A server may still refuse them."""
    profile: dict[str, Any] = dict(model.profile or {})
    return all(profile.get(_CAPABILITIES.get(b.get("type", ""), "")) is not False for b in blocks)


def with_attachments(text: str, blocks: Sequence[Block]) -> HumanMessage:
    return HumanMessage([*blocks, {"type": "text", "text": text}] if blocks else text)
