"""The texts that an answer is checked against."""

import json
import os
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from pydantic_core import to_jsonable_python

from reflexion_graph._util.text import call_text
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.grounded.claims import stems_of, wording, words
from reflexion_graph.types import Draft, Task

_ECHO = "Returning structured response:"
"""LangChain repeats an agent's structured answer in a tool message that starts like this."""
_LABELLED = re.compile(r"^[ \t]*\[([^\[\]\n]{1,80})\]", re.MULTILINE)
_PASSAGE = re.compile(
    r".{1,1000}(?:\n|\Z)|.{1,1000}(?:[.!?] |[\u3002\u0964])|.{1,1000}\s|.{1,1000}", re.DOTALL
)


@dataclass(frozen=True)
class SourceText:
    name: str
    text: str
    origin: str = ""
    """Its tool call or its metadata. The model sees this, but a quote from it is no support."""

    @cached_property
    def wording(self) -> str:
        return wording(self.text)

    @cached_property
    def stems(self) -> set[str]:
        return stems_of(f"{self.origin}\n{self.text}")


def given_sources(value: Any) -> list[SourceText]:
    """The sources in a text or a document, in a list of them, or in a dict of them by name."""
    if value is None:
        return []
    if isinstance(value, str | Document | BaseMessage):
        value = [value]
    if not isinstance(value, Mapping | list | tuple):
        hint = " Read the file, and pass its text." if isinstance(value, os.PathLike) else ""
        raise InputError(
            "The sources must be a text, a list of texts or documents, or a dict of them by name, "
            f"not {reprlib.repr(value)}.{hint}"
        )
    pairs = value.items() if isinstance(value, Mapping) else enumerate(value, 1)
    sources = [replace(_source(item), name=str(name)) for name, item in pairs]
    return [source for source in sources if source.text.strip()]


def found_sources(task: Task, draft: Draft) -> list[SourceText]:
    """The results of the agent's tools, and what earlier stages of a chain found."""
    found = list(_tool_results(task.messages))
    if not found:
        found = [SourceText("", _text(step.observation), step.action) for step in draft.steps]
    # A stage may pass on a part of the draft, such as its query or claims. That cannot support it.
    data = {
        key: value
        for key, value in draft.data.items()
        if key != "claims" and not (isinstance(value, str) and value in (draft.reply or draft.text))
    }
    if data:
        found.append(SourceText("", _text(data)))
    kept = [s for s in dict.fromkeys(found) if s.text.strip() and not s.text.startswith(_ECHO)]
    return [replace(source, name=str(number)) for number, source in enumerate(kept, 1)]


def labelled(sources: Sequence[SourceText]) -> Iterator[SourceText]:
    """The passages that start with a label of their own, as a search tool's hits often do."""
    for source in sources:
        _, *parts = _LABELLED.split(source.text)
        yield from map(SourceText, parts[::2], parts[1::2])


def cited(citation: str, sources: Sequence[SourceText]) -> list[SourceText]:
    """The sources that a citation points at. A search tool's own labels outrank our numbers."""
    named = [source for source in sources if source.name == citation]
    passages = [passage for passage in labelled(sources) if passage.name == citation]
    if passages or named or citation.isdecimal():
        return passages or named
    name = re.escape(citation.rstrip("/"))
    mention = re.compile(rf"(?<![\w/-]){name}/?(?![\w/-])", re.IGNORECASE)
    return [s for s in sources if mention.search(f"{s.name}\n{s.origin}\n{s.text}")]


def excerpts(sources: Sequence[SourceText], claims: Sequence[str], room: int) -> list[SourceText]:
    """The sources within `room` characters: whole, or else each claim's nearest passages."""
    if sum(len(source.text) for source in sources) <= room:
        return list(sources)
    passages = [(source, text) for source in sources for text in _PASSAGE.findall(source.text)]
    holders: dict[str, list[int]] = {word: [] for claim in claims for word in words(claim)}
    for place, (_, text) in enumerate(passages):
        for word in holders.keys() & words(text):
            holders[word].append(place)

    def nearest(claim: str) -> list[int]:
        """A shared word counts for more, the fewer passages have it."""
        scores = [0.0] * len(passages)
        for word in dict.fromkeys(words(claim)):
            for place in holders[word]:
                scores[place] += 1 / len(holders[word])
        return sorted(range(len(passages)), key=lambda place: -scores[place])

    in_turn = dict.fromkeys(p for rank in zip(*map(nearest, claims), strict=True) for p in rank)
    chosen = []
    for place in in_turn:
        if (room := room - len(passages[place][1])) < 0:
            break
        chosen.append(place)
    kept: dict[SourceText, list[str]] = {}
    for source, text in (passages[place] for place in sorted(chosen)):
        kept.setdefault(source, []).append(text)
    return [replace(source, text="\n[...]\n".join(texts)) for source, texts in kept.items()]


def _tool_results(messages: Sequence[Any]) -> Iterator[SourceText]:
    calls: dict[str | None, str] = {}
    for message in messages:
        if isinstance(message, AIMessage):
            calls |= {call["id"]: call_text(call) for call in message.tool_calls}
        elif isinstance(message, ToolMessage):
            call = calls.get(message.tool_call_id) or message.name or ""
            result = SourceText("", _source(message).text, call)
            artifact = message.artifact
            items = artifact if isinstance(artifact, list | tuple) else [artifact]
            if items and all(isinstance(item, Document) for item in items):
                documents = [_source(item) for item in items]
                yield from documents
                # A retriever's message usually holds no more than its documents.
                if set(words(result.text)) <= {w for d in documents for w in words(d.text)}:
                    continue
            elif artifact is not None:
                result = replace(result, text=f"{result.text}\n{_text(artifact)}")
            yield result


def _source(item: Any) -> SourceText:
    if isinstance(item, Document):
        about = {"id": item.id, **item.metadata} if item.id else item.metadata
        return SourceText("", item.page_content, _text(about) if about else "")
    if isinstance(item, BaseMessage):
        blocks = [] if isinstance(item.content, str) else item.content
        # Search results and JSON come as blocks of their own kinds, which `text` leaves out.
        kinds = ("json", "search_result")
        more = [block for block in blocks if isinstance(block, dict) and block.get("type") in kinds]
        return SourceText("", "\n".join(map(_text, [str(item.text), *more])).strip())
    return SourceText("", _text(item))


def _text(value: Any) -> str:
    """A value as text. JSON is written without Unicode escapes, which a model reads badly."""
    if isinstance(value, str):
        if "\\u" in value:
            with suppress(ValueError, RecursionError):
                return json.dumps(json.loads(value), ensure_ascii=False)
        return value
    if value is None or isinstance(value, bytes):
        return ""
    data = to_jsonable_python(value, fallback=str, bytes_mode="base64")
    return json.dumps(data, ensure_ascii=False)
