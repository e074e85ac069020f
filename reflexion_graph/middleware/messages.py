"""What the agent's model is shown beyond the thread, and what evaluators are shown of that."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolMessage

from reflexion_graph._util.text import paragraphs
from reflexion_graph.actors.basic import render_advice, render_standing_advice
from reflexion_graph.models.reply import without_thinking
from reflexion_graph.prompts import render
from reflexion_graph.types import Brief

PLACEHOLDER = "reflexion-"
"""The start of the id of an empty message that stands in the thread for a held draft."""
_INSERTED = "reflexion-brief"
_EDITS_KEY = "reflexion_edits"


class BriefedRequest:
    """The thread with the brief put in where the attempt began. The thread never holds the brief.

    Claude refuses a thinking block unless the messages before it are the ones that it was written
    after. So a reply is marked with a digest of our edits, and loses its thinking once they differ.
    """

    def __init__(
        self,
        thread: Sequence[AnyMessage],
        brief: Brief,
        attempt_ids: Collection[str | None],
        notes: Mapping[str, str],
        asides: Mapping[str, str],
    ) -> None:
        self.messages: list[AnyMessage] = []
        self._edits = ""
        unseen = render("unseen") if brief.previous or brief.feedback or brief.reflections else ""
        start = next((n for n, m in enumerate(thread) if m.id in attempt_ids), len(thread))
        # What holds for every attempt always follows the request, so that the prefix is stable.
        request = max((n for n in range(start) if thread[n].type == "human"), default=None)
        self._standing = render_standing_advice(brief)
        late = self._standing if request is None else ""
        self._advice = paragraphs(late, render_advice(brief, quote=False), unseen)
        for place, message in enumerate([*thread, None]):
            if place == start and self._advice:
                self._insert(brief)
            if isinstance(message, ToolMessage) and message.id in notes:
                feedback = paragraphs(message.text, notes[str(message.id)])
                self._add(message.model_copy(update={"content": feedback}), edited=True)
            elif isinstance(message, AIMessage):
                self._add_reply(message, asides.get(str(message.id)))
                self._answer_abandoned(message, thread, place)
            elif message is not None and place == request and self._standing:
                self._add(_followed_by(message, self._standing), edited=True)
            elif message is not None:
                self._add(message, edited=False)

    def mark(self, reply: Sequence[BaseMessage]) -> None:
        """Note on the model's reply which edits it was written after."""
        for message in reply:
            if self._edits and _has_thinking(message):
                message.response_metadata[_EDITS_KEY] = self._edits

    def without_brief(self, seen: Sequence[BaseMessage]) -> list[BaseMessage]:
        """The request as the model got it, less what we put in."""
        return [self._without_advice(m) for m in seen if not (m.id or "").startswith(_INSERTED)]

    def _insert(self, brief: Brief) -> None:
        asked = self.messages[-1] if self.messages else None
        if brief.previous:
            answer = (brief.previous.reply or brief.previous.text).strip() or "..."
            self._add(AIMessage(answer, id=f"{_INSERTED}-draft"), edited=True)
        elif isinstance(asked, HumanMessage):
            # Some chat templates refuse two user messages in a row.
            self._add(_followed_by(self.messages.pop(), self._advice), edited=True)
            return
        self._add(HumanMessage(self._advice, id=_INSERTED), edited=True)

    def _add_reply(self, message: AIMessage, aside: str | None) -> None:
        """The model gets back the text that it wrote beside its calls, which the thread lacks."""
        if aside is not None:
            message = message.model_copy(update={"content": json.loads(aside)})
        written_after = message.response_metadata.get(_EDITS_KEY, "")
        stale = written_after != self._edits and _has_thinking(message)
        if stale:
            content = without_thinking(message).content
            if not (content or message.tool_calls):
                content = "..."  # Providers refuse an empty message.
            message = message.model_copy(update={"content": content})
        self._add(message, edited=stale or aside is not None)

    def _answer_abandoned(
        self, asking: AIMessage, thread: Sequence[AnyMessage], place: int
    ) -> None:
        """Providers refuse a call with no result, as a turn that was never resumed leaves one."""
        following = (thread[later] for later in range(place + 1, len(thread)))
        results = takewhile(lambda message: isinstance(message, ToolMessage), following)
        answered = {getattr(message, "tool_call_id", None) for message in results}
        for call in (call for call in asking.tool_calls if call["id"] not in answered):
            about = {"tool_call_id": call["id"], "name": call["name"], "status": "error"}
            result = ToolMessage(render("abandoned"), id=f"{_INSERTED}-{call['id']}", **about)
            self._add(result, edited=True)

    def _add(self, message: AnyMessage, *, edited: bool) -> None:
        if edited:
            edit = f"{self._edits} {len(self.messages)} {message.text}"
            self._edits = hashlib.sha256(edit.encode(errors="replace")).hexdigest()[:16]
        self.messages.append(message)

    def _without_advice(self, message: BaseMessage) -> BaseMessage:
        if not isinstance(message, HumanMessage):
            return message
        content: Any = message.content
        for added in filter(None, [self._advice, self._standing]):
            if isinstance(content, str):
                content = content.removesuffix(f"\n\n{added}")
            elif content[-1:] == [{"type": "text", "text": added}]:
                content = content[:-1]
        return message.model_copy(update={"content": content})


def _followed_by(message: AnyMessage, text: str) -> AnyMessage:
    if isinstance(message.content, str):
        return message.model_copy(update={"content": f"{message.content}\n\n{text}"})
    block = {"type": "text", "text": text}
    return message.model_copy(update={"content": [*message.content, block]})


def _has_thinking(message: BaseMessage) -> bool:
    return without_thinking(message).content != message.content


def only_open_calls(reply: Sequence[BaseMessage]) -> list[BaseMessage]:
    """A reply that calls tools, without any structured answer that it gave in the same breath.

    That answer was written before the tools' results, and must not reach the thread unjudged.
    """
    answered = {message.tool_call_id for message in reply if isinstance(message, ToolMessage)}
    if not answered:
        return list(reply)
    message = next(message for message in reply if isinstance(message, AIMessage))
    content = message.content
    if isinstance(content, list):
        content = [
            block
            for block in content
            if isinstance(block, str)
            or answered.isdisjoint([block.get("id"), block.get("call_id")])
        ]
    calls = [call for call in message.tool_calls if call["id"] not in answered]
    return [message.model_copy(update={"content": content, "tool_calls": calls})]


def without_text(message: BaseMessage) -> BaseMessage:
    """A message that calls tools, without the text beside the calls, which nothing has judged.

    A text block with an id is emptied and not removed, because OpenAI's reasoning refers to it.
    """
    if isinstance(message.content, str):
        return message.model_copy(update={"content": ""})
    blocks = [
        block | {"text": ""} if block.get("type") == "text" else block
        for block in message.content
        if isinstance(block, dict) and (block.get("type") != "text" or block.get("id"))
    ]
    return message.model_copy(update={"content": blocks})
