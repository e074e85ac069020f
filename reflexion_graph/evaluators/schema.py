"""Validation of a draft against a pydantic model."""

import json
import re
import reprlib
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from reflexion_graph import dual
from reflexion_graph.components import Evaluator
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators import json_spans
from reflexion_graph.prompts import render
from reflexion_graph.text import shorten
from reflexion_graph.types import CheckResult, Draft, Task, Verdict

_MAX_SHOWN = 10
_MAX_DETAIL = 500
_ONE_WAY = re.compile(r"'(?:validation_alias|serialization\w*|computed-field|json)'")
"""In a core schema, what can make a model's dump differ from its input."""
_PLACES = ("prose", "line", "fence")
_CITATION = re.compile(r"\[(?:\s*|\d{1,3}(?:, ?\d{1,3})*)\]")


class Schema(Evaluator):
    """Passes JSON that a pydantic model accepts, or any other type that pydantic can validate.

    The JSON in a reply becomes the attempt's output. The score is the share of valid fields.
    """

    deterministic = thread_safe = True

    def __init__(self, model: Any) -> None:
        try:
            if model is None or isinstance(model, str | dict):
                raise TypeError
            self._adapter: TypeAdapter[Any] = TypeAdapter(model)
            self._schema = self._adapter.json_schema()
        except (PydanticUserError, TypeError) as error:
            raise InputError(
                "Schema needs a pydantic model, or another type that has a JSON Schema, "
                f"not {reprlib.repr(model)}. {str(error).partition(chr(10))[0]}".strip()
            ) from None
        name = self._schema.get("$ref", "").rpartition("/")[2]  # a model that refers to itself
        self._root = self._schema["$defs"][name] if name else self._schema
        self._fields = set(self._root.get("properties", ()))
        if _may_look_outside(self._adapter.core_schema):
            self.deterministic = self.thread_safe = False
        # Any other model's instance is validated again, since it may have been changed since.
        one_way = not self.deterministic or _ONE_WAY.search(repr(self._adapter.core_schema))
        self._trusted = repr(model) if one_way else None

    def guidance(self, task: Task) -> str:
        return render("schema_guidance", schema=json.dumps(self._schema, ensure_ascii=False))

    def extract(self, task: Task, draft: Draft) -> Draft:
        if not isinstance(draft.output, str):
            return draft
        try:
            data = self._data(draft.output)
        except ValueError:
            return draft
        if isinstance(data, str):  # `evaluate` would take it for JSON once more
            return draft
        return draft.replace(output=data, reply=draft.reply or draft.output)

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        if self._trusted and draft.validated_as == self._trusted:
            return Verdict(passed=True, basis="checks")
        try:
            data = self._data(draft.output) if isinstance(draft.output, str) else draft.output
        except ValueError as error:
            feedback = render("schema_no_json", problem=error)
            return Verdict(passed=False, basis="checks", status="no_json", feedback=feedback)
        try:
            # As JSON, so that a strict model takes a date or a tuple. Its validators may block.
            await dual.offload(self._adapter.validate_json, json.dumps(data))
        except ValidationError as error:
            return self._failure(error.errors(include_url=False))
        return Verdict(passed=True, basis="checks")

    def _data(self, text: str) -> Any:
        """The JSON that a reply gives as its answer, valid or not. In a tie, the last one wins."""
        try:
            return json_spans.parse(text)
        except ValueError:
            found = list(json_spans.placed(text))
        opening = "[" if self._root.get("type") == "array" else "{"
        candidates = [
            (span, place)
            for span, place in found
            if not (place == "prose" and _CITATION.fullmatch(span) and _is_cited(span, text))
        ]
        if not candidates:
            raise ValueError("there is no object or array in it")

        def similarity(candidate: tuple[str, str]) -> tuple[bool, bool, int, bool, int]:
            span, place = candidate
            named = sum(json.dumps(field, ensure_ascii=False) in span for field in self._fields)
            is_schema = '"properties"' in span or span == json.dumps(self._schema)
            apart = _PLACES.index(place)
            return not is_schema, named > 0, apart, span[0] == opening, named

        return json_spans.parse(max(reversed(candidates), key=similarity)[0])

    def _failure(self, errors: list[ErrorDetails]) -> Verdict:
        checks = [
            CheckResult(
                name=shorten(".".join(map(str, error["loc"])), _MAX_DETAIL) or "the whole",
                passed=False,
                status="failed",
                actual=None if error["type"] == "missing" else reprlib.repr(error["input"]),
                detail=shorten(error["msg"].removeprefix("Value error, "), _MAX_DETAIL),
            )
            for error in errors[:_MAX_SHOWN]
        ]
        lines = [
            f"- {c.name}: {c.detail}" + (f" (got {c.actual})" if c.actual else "") for c in checks
        ]
        if len(errors) > _MAX_SHOWN:
            lines.append(f"- and {len(errors) - _MAX_SHOWN} more")
        return Verdict(
            passed=False,
            score=self._share_valid(errors),
            feedback=render("schema_errors", errors="\n".join(lines)),
            basis="checks",
            status="invalid",
            checks=checks,
        )

    def _share_valid(self, errors: list[ErrorDetails]) -> float:
        """The model itself counts as one more field: its validators run after the fields' pass."""
        if any(not error["loc"] and error["type"].endswith("_type") for error in errors):
            return 0.0
        faulty = {error["loc"][0] for error in errors if error["loc"]}
        return len(self._fields - faulty) / (len(self._fields | faulty) + 1)


def _is_cited(span: str, text: str) -> bool:
    """Whether brackets in a sentence are a citation or an index, and not introduced as a value."""
    before = text[: text.rfind(span)][-40:]
    if re.search(r"(?:sources?|references?|see|refs?)\W*$", before, re.IGNORECASE):
        return True
    introduced = re.search(r"(?:[:=`]|\b(?:is|are|be|get|gives?|returns?|rather))[\s*]*$", before)
    return not introduced


def _may_look_outside(schema: Any) -> bool:
    """Whether validation by this pydantic core schema calls Python code or reads the clock."""
    if isinstance(schema, list | tuple):
        return any(map(_may_look_outside, schema))
    if not isinstance(schema, dict):
        return callable(schema) and not isinstance(schema, type)
    if not isinstance(schema.get("type"), str):  # fields or choices, by name
        return _may_look_outside(list(schema.values()))
    return any(map(schema.get, ("post_init", "custom_init", "now_op"))) or _may_look_outside(
        [part for key, part in schema.items() if key not in ("metadata", "serialization")]
    )
