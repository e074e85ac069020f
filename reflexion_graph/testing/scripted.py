"""A chat model that follows a script, for testing control flow."""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from pydantic import Field, PrivateAttr

Line = str | AIMessage | BaseException


class ScriptedModel(BaseChatModel):
    """Gives its replies in order, and records what it was shown.

    The script is a list, or a function from the request's text to a reply. A reply is text, an
    `AIMessage`, or an exception to raise. One word counts as one token.
    """

    script: Any = Field(exclude=True)
    model_name: str = "scripted"
    delay: float = Field(default=0.0, exclude=True)
    """Seconds that each reply takes."""

    _requests: list[list[BaseMessage]] = PrivateAttr(default_factory=list)
    _lock: threading.Lock = PrivateAttr(default_factory=threading.Lock)

    def __init__(self, script: Sequence[Line] | Callable[[str], Line], **settings: Any) -> None:
        settings["script"] = script
        super().__init__(**settings)

    @property
    def requests(self) -> list[list[BaseMessage]]:
        """The messages of each request so far."""
        return list(self._requests)

    @property
    def prompts(self) -> list[str]:
        """The text of each request so far."""
        return [_text(messages) for messages in self._requests]

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Any, AIMessage]:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        if self.delay:
            time.sleep(self.delay)
        return self._reply(messages)

    async def _agenerate(
        self, messages: list[BaseMessage], *args: Any, **kwargs: Any
    ) -> ChatResult:
        if self.delay:
            await asyncio.sleep(self.delay)
        return self._reply(messages)

    def _reply(self, messages: list[BaseMessage]) -> ChatResult:
        with self._lock:
            position = len(self._requests)
            self._requests.append(list(messages))
        prompt = _text(messages)
        if not callable(self.script) and position >= len(self.script):
            raise AssertionError(f"The script has no reply {position + 1}, asked for by: {prompt}")
        line = self.script(prompt) if callable(self.script) else self.script[position]
        if isinstance(line, BaseException):
            raise line
        message = AIMessage(line) if isinstance(line, str) else line.model_copy(deep=True)
        read, written = len(prompt.split()), len(message.text.split())
        message.usage_metadata = message.usage_metadata or {
            "input_tokens": read,
            "output_tokens": written,
            "total_tokens": read + written,
        }
        message.response_metadata.setdefault("model_name", self.model_name)
        return ChatResult(generations=[ChatGeneration(message=message)])


def _text(messages: Sequence[BaseMessage]) -> str:
    return "\n\n".join(message.text for message in messages)
