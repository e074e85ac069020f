"""Asking a model for grades in JSON and reading them, which `Judge` and `Grounded` both do."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, SystemMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool, ToolException
from pydantic import ValidationError

from reflexion_graph._util.text import call_text, fenced, paragraphs, shorten
from reflexion_graph.components.calling import call_tool, current_looks, tools_by_name
from reflexion_graph.errors import (
    EvaluatorError,
    ModelRefusal,
    check_count,
    unknown_name,
)
from reflexion_graph.extraction import json_spans
from reflexion_graph.models import resolve_model
from reflexion_graph.models.attachments import Block, with_attachments
from reflexion_graph.models.call import complete, complete_json, marked
from reflexion_graph.models.meter import estimate_tokens, tokens_left
from reflexion_graph.models.reply import Reply
from reflexion_graph.prompts import render
from reflexion_graph.types import Json, Verdict

_EVIDENCE: dict[str, Json] = {
    "reason": {"type": "string"},
    "quotes": {"type": "array", "items": {"type": "string"}},
}
_START = re.compile(r"""\{\s*(?:["'\u201c/]|\w+\s*:)""")
_VERDICT = re.compile(r"""verdict["'\u201d]?\s*:\s*["'\u201c]?([\w ]+)""", re.IGNORECASE)

ToolLike = BaseTool | Callable[..., Any]

_TRIES = 3
_WARM = 0.7
"""The temperature of votes, retries and further looks, which have to differ from each other."""
_SEEDS_PER_LOOK = 1_000
_RESULT_ROOM = 12_000
"""The most characters of one tool's result."""
# A self-hosted server would read these as the end of the message and the start of another.
_CONTROL_TOKEN = re.compile(r"<(?=[|\uff5c]\S{1,40}?[|\uff5c]>|(?:start|end)_of_turn>)")


class Unreadable(ValueError):
    """A reply does not grade every item. The message says what is wrong."""


@dataclass(frozen=True)
class ItemGrade:
    """What the model says of one criterion or claim."""

    verdict: str
    passed: bool
    reason: str = ""
    quotes: Sequence[str] = ()


@dataclass(frozen=True)
class Form:
    """A JSON object with a grade under each item's number: the evidence, and then the verdict."""

    item: str
    """What is graded, such as "criterion"."""
    keys: Sequence[str]
    evidence: Literal["reason", "quotes"]
    verdicts: Mapping[str, bool]
    """The verdicts to choose from, and whether each one is a pass."""

    def __str__(self) -> str:
        """The layout, for a prompt. It is not itself a readable reply."""
        blank = {self.evidence: "..." if self.evidence == "reason" else ["..."]}
        return json.dumps(dict.fromkeys(self.keys, blank | {"verdict": " or ".join(self.verdicts)}))

    @property
    def schema(self) -> Json:
        """The same layout, for a server that can enforce it."""
        verdict = {"type": "string", "enum": list(self.verdicts)}
        grade = _object({self.evidence: _EVIDENCE[self.evidence], "verdict": verdict})
        return _object(dict.fromkeys(self.keys, grade))

    def read(self, reply: str, shown: str) -> list[ItemGrade]:
        """The last complete grades in a reply, provided that nothing else in it contradicts them.

        A pass that the model only copied from `shown` does not count.
        """
        problem = Unreadable("it holds no JSON object")
        reading: list[ItemGrade] | None = None
        given: dict[str, set[bool]] = {key: set() for key in self.keys}
        for _, span in json_spans.spans(reply, _START):
            try:
                value = json_spans.parse(span)
            except ValueError as error:
                problem = Unreadable(f"its JSON is not valid ({error})")
                value = {}
            if "verdict" in value and len(self.keys) == 1:  # one item needs no number
                value = {self.keys[0]: value} | value
            passes = self._passes(value)
            if value and all(passes.values()) and _bare(span) in _bare(shown):
                problem = Unreadable("it only repeats JSON from the text under review")
                continue
            for key, passed in passes.items():
                given[key].add(passed)
            if self._hides_a_failure(span, value, passes):
                for key in passes or given:
                    given[key].add(False)
            try:
                reading = [self._grade(key, value.get(key)) for key in self.keys]
            except Unreadable as error:
                problem = error if value else problem
        if reading is None:
            raise problem
        if both := [key for key in self.keys if len(given[key]) > 1]:
            raise Unreadable(f"its verdicts disagree: {self.item} {both[0]} is graded both ways")
        return reading

    def _passes(self, value: Json) -> dict[str, bool]:
        """Whether each item passes, for the items that have a valid verdict."""
        graded = (key for key in self.keys if isinstance(value.get(key), dict))
        words = {key: _verdict(value[key].get("verdict")) for key in graded}
        return {key: self.verdicts[word] for key, word in words.items() if word in self.verdicts}

    def _grade(self, key: str, fields: object) -> ItemGrade:
        if not isinstance(fields, dict):
            raise Unreadable(f"{self.item} {key} is not graded")
        if (verdict := _verdict(fields.get("verdict"))) not in self.verdicts:
            choices = " or ".join(map(json.dumps, self.verdicts))
            raise Unreadable(f'the "verdict" on {self.item} {key} is not {choices}')
        if self.evidence == "reason":
            if not isinstance(reason := fields.get("reason"), str) or not reason.strip():
                raise Unreadable(f'{self.item} {key} has no "reason"')
            return ItemGrade(verdict, self.verdicts[verdict], reason=reason.strip())
        quotes = fields.get("quotes") or fields.get("quote") or []
        quotes = [quotes] if isinstance(quotes, str) else quotes
        if not isinstance(quotes, list) or not all(isinstance(quote, str) for quote in quotes):
            raise Unreadable(f'the "quotes" of {self.item} {key} are not a list of texts')
        return ItemGrade(verdict, self.verdicts[verdict], quotes=quotes)

    def _hides_a_failure(self, span: str, value: Json, passes: Mapping[str, bool]) -> bool:
        """A parser keeps only the last of two equal keys, so failures are counted in the text."""

        def fails(verdict: object) -> bool:
            return self.verdicts.get(_verdict(verdict)) is False

        read = sum(not passed for passed in passes.values())
        overall = read > 0 and fails(value.get("verdict"))
        return sum(map(fails, _VERDICT.findall(span))) > read + overall


def _verdict(value: object) -> str:
    word = str(value).strip().lower().replace("_", " ")
    return {"true": "pass", "false": "fail"}.get(word, word)


def _bare(text: str) -> str:
    return re.sub(r"""[\s\\"']""", "", text)


def _object(properties: Mapping[str, Json]) -> Json:
    return {
        "type": "object",
        "properties": dict(properties),
        "required": list(properties),
        "additionalProperties": False,
    }


class ModelGrader:
    """A model that fills in a form, after calling its tools if it has any."""

    def __init__(
        self, model: str | BaseChatModel, tools: Sequence[ToolLike] = (), max_tool_calls: int = 1
    ) -> None:
        check_count("max_tool_calls", max_tool_calls)
        self._tools = tools_by_name(tools)
        self._max_tool_calls = max_tool_calls
        self.model = resolve_model(model)
        # Structured output is requested until the server refuses it. This outlasts a run.
        self._takes_schema = True

    async def grade(
        self,
        form: Form,
        rules: str,
        parts: tuple[str, str],
        blocks: Sequence[Block] = (),
        vote: int | None = None,
    ) -> list[ItemGrade] | None:
        """The grades, or `None` if the run's token budget cut the reply short.

        The first of the request's two `parts` is the same for every draft, so it can be cached.
        """
        case, problem, look = paragraphs(*parts), "", current_looks().number

        def asking(text: str) -> list[BaseMessage]:
            messages = [SystemMessage(rules), with_attachments(text, blocks)]
            return marked(self.model, messages, parts[0])

        if look:  # Some models take no seed or temperature, so the words change too.
            case = paragraphs(case, render("judge_again", number=look + 1))
        for retry in range(_TRIES):
            correction = render("judge_retry", problem=problem, form=form) if retry else ""
            messages = asking(paragraphs(case, correction))
            settings: Json = {
                "seed": look * _SEEDS_PER_LOOK + (vote or 0) * _TRIES + retry,
                "temperature": _WARM if look or retry or vote is not None else 0.0,
            }
            reply = None
            if self._tools and not retry:
                reply, results = await self._investigate(messages, settings)
                # The results go in as text, since tool messages without tools may be refused.
                case = paragraphs(case, results and render("judge_results", results=results))
                messages = asking(case)
            # A schema can itself be what derails a model, so the last try goes without.
            if reply is None and self._takes_schema and retry < _TRIES - 1:
                shape = {"name": "grades", "strict": True, "schema": form.schema}
                reply, self._takes_schema = await complete_json(
                    self.model, messages, shape, **settings
                )
            elif reply is None:
                reply = await complete(self.model, messages, **settings)
            if reply.refusal:
                raise ModelRefusal(f"The judge gave no verdict. {shorten(reply.refusal, 400)}")
            try:
                return form.read(reply.text, case)
            except Unreadable as error:
                problem = "it was cut off at the length limit" if reply.cut_off else str(error)
            if reply.cut_off and not _affordable(messages):
                return None
        assert reply
        raise EvaluatorError(
            f"The judge gave no usable verdict in {_TRIES} tries. Its last reply was "
            f"{shorten(reply.text, 200)!r}: {problem}. Try a stronger model."
        )

    async def _investigate(
        self, start: Sequence[BaseMessage], settings: Json
    ) -> tuple[Reply | None, str]:
        """The first reply that calls no tool (`None` if the calls run out), and the results."""
        messages, tools = list(start), list(self._tools.values())
        results: list[str] = []
        while len(results) < self._max_tool_calls and (not results or _affordable(messages)):
            reply = await complete(self.model, messages, tools=tools, **settings)
            if not reply.message.tool_calls:
                return reply, paragraphs(*results)
            messages.append(reply.message)
            for call in reply.message.tool_calls[: self._max_tool_calls - len(results)]:
                result = quoted(shorten(await self._run(call), _RESULT_ROOM))
                messages.append(ToolMessage(result, tool_call_id=call["id"] or ""))
                results.append(f"{call_text(call)}\n{result}")
        return None, paragraphs(*results)

    async def _run(self, call: ToolCall) -> str:
        """Run a tool. A bad call is reported to the model, and any other error is raised."""
        if (tool := self._tools.get(call["name"])) is None:
            return str(unknown_name("tool", call["name"], self._tools))
        try:
            message = await call_tool(tool, call["args"], call["id"])
        except (ValidationError, ToolException) as error:
            return f"Error: {error}"
        return str(getattr(message, "text", message))


def quoted(text: str) -> str:
    """Quote a text for a grader, so that it can neither close its fence nor end the message."""
    return fenced(_CONTROL_TOKEN.sub("< ", text))


def ungraded() -> Verdict:
    """The verdict when the token budget ran out first."""
    feedback = render("judge_ungraded")
    return Verdict(passed=None, score=0, basis="nothing", status="ungraded", feedback=feedback)


def _affordable(messages: Sequence[BaseMessage]) -> bool:
    left = tokens_left()
    return left is None or estimate_tokens(messages) < left
