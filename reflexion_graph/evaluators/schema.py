"""Validation of a draft against a pydantic model."""

import json
import re
import reprlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from reflexion_graph import dual
from reflexion_graph._util.text import paragraphs, shorten
from reflexion_graph.components.base import Evaluator
from reflexion_graph.errors import InputError
from reflexion_graph.extraction import json_spans
from reflexion_graph.extraction.choice import Fit, Option, choose, is_quoted
from reflexion_graph.extraction.fences import after_reasoning
from reflexion_graph.prompts import render
from reflexion_graph.types import CheckResult, Draft, FaultyPart, Task, Verdict

_MAX_SHOWN = 10
_MAX_DETAIL = 500
_CITATION = re.compile(r"\[(?:\s*|\d{1,3}(?:, ?\d{1,3})*)\]")
"""In a sentence, [1], [1, 2] or [ ] may be a citation, an index or a check box."""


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
        if any(map(_may_look_outside, _nodes(self._adapter.core_schema))):
            self.deterministic = self.thread_safe = False
        self._name = repr(model)
        self._properties = [p["properties"] for p in _nodes(self._schema) if p.get("properties")]

    def guidance(self, task: Task) -> str:
        return render("schema_guidance", schema=json.dumps(self._schema, ensure_ascii=False))

    def extract(self, task: Task, draft: Draft) -> Draft:
        if not isinstance(draft.output, str):
            return draft
        try:
            data = self._data(draft.output)
        except ValueError:
            return draft
        if isinstance(data, str):  # `evaluate` would parse it a second time
            return draft
        return draft.replace(output=data, reply=draft.reply or draft.output)

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        if draft.validated_as == self._name:
            return await self._revalidated(draft.output)
        try:
            data = self._data(draft.output) if isinstance(draft.output, str) else draft.output
        except ValueError as error:
            feedback = render("schema_no_json", problem=error)
            return Verdict(passed=False, basis="checks", status="no_json", feedback=feedback)
        try:
            # In JSON mode even a strict model takes a date as text. Validators may block.
            value = await dual.offload(self._adapter.validate_json, json.dumps(data))
        except ValidationError as error:
            return self._failure(data, error.errors(include_url=False))
        if self._is_echo(data) or _is_ignored(data, value):
            feedback = render("schema_no_data")
            return Verdict(passed=False, basis="checks", status="invalid", feedback=feedback)
        return Verdict(passed=True, basis="checks", parsed=value)

    async def _revalidated(self, dump: Any) -> Verdict:
        """The verdict on an instance's dump, since the instance may have been changed.

        An error in a field that a validator or a serializer rewrites proves nothing.
        """
        nodes = list(_nodes(self._adapter.core_schema))
        fields = [field for node in nodes for field in _fields(node)]
        excluded = {name for name, field in fields if field.get("serialization_exclude")}
        rewritten = {name for name, field in fields if _is_rewritten(field)}
        serialised = any(node.get("type") == "model" and "serialization" in node for node in nodes)
        validate = partial(self._adapter.validate_json, extra="ignore", by_alias=True, by_name=True)
        errors: list[ErrorDetails] = []
        doubts: list[ErrorDetails] = []
        value = None
        try:
            value = await dual.offload(validate, json.dumps(dump))
        except ValidationError as invalid:
            for error in invalid.errors(include_url=False):
                if error["type"] == "missing" and error["loc"][-1] in excluded:
                    continue
                own_rule = error["type"] in ("value_error", "assertion_error")
                unfit = serialised or (rewritten.intersection(error["loc"]) and not own_rule)
                (doubts if unfit else errors).append(error)
        except (TypeError, AttributeError, KeyError):  # a validator that takes only raw input
            return Verdict(passed=None, basis="nothing", feedback=render("schema_one_way"))
        if errors:
            return self._failure(dump, errors)
        if doubts:
            feedback = paragraphs(render("schema_one_way"), self._failure(dump, doubts).feedback)
            return Verdict(passed=None, basis="nothing", feedback=feedback)
        return Verdict(passed=True, basis="checks", parsed=value)

    def _is_echo(self, data: Any) -> bool:
        """Whether the data is the JSON Schema that the actor was shown, or is laid out like it."""
        properties = (node.get("properties") for node in _nodes(data))
        if data == self._schema or any(each in self._properties for each in properties):
            return True
        inner = data.get("properties") if isinstance(data, dict) else None
        stray = isinstance(inner, dict) and "properties" not in self._fields
        return stray and bool(self._fields.intersection(inner or ()))

    def _data(self, text: str) -> Any:
        """The JSON that a reply gives as its answer, valid or not."""
        try:
            return json_spans.parse(text)
        except ValueError:
            text = after_reasoning(text)
        opening = "[" if self._root.get("type") == "array" else "{"
        options = []
        for block, apart in json_spans.json_blocks(text):
            span = block.text
            if not apart and _CITATION.fullmatch(span) and _is_cited(span, text):
                continue
            named = sum(json.dumps(field, ensure_ascii=False) in span for field in self._fields)
            fit = Fit.SOLUTION if named else Fit.BODY
            with suppress(ValueError):
                fit = Fit.SNIPPET if self._is_echo(json_spans.parse(span)) else fit
            likeness = (apart, span[0] == opening, named)
            options.append(Option(block, fit, is_quoted(block), likeness=likeness))
        if not options:
            raise ValueError("there is no object or array in it")
        return json_spans.parse(choose(options).block.text)

    def _failure(self, data: Any, errors: list[ErrorDetails]) -> Verdict:
        checks, lines, faults = [], [], []
        foreign = self._fields and isinstance(data, dict) and self._fields.isdisjoint(data)
        for error in errors[:_MAX_SHOWN]:
            name = shorten(".".join(map(str, error["loc"])), _MAX_DETAIL) or "the whole"
            actual = None if error["type"] == "missing" else reprlib.repr(error["input"])
            detail = shorten(error["msg"].removeprefix("Value error, "), _MAX_DETAIL)
            detail += self._allowed(error)
            path = _path_in(data, error)
            found = len(path) == len(error["loc"])
            said = detail if found else f"{name}: {detail}"
            extra = found and error["type"] == "extra_forbidden"
            faults.append(FaultyPart(path=path, feedback=said, optional=extra))
            checks.append(
                CheckResult(name=name, passed=False, status="failed", actual=actual, detail=detail)
            )
            lines.append(f"- {name}: {detail}" + (f" (got {actual})" if actual else ""))
        if len(errors) > _MAX_SHOWN:
            lines.append(f"- and {len(errors) - _MAX_SHOWN} more")
        return Verdict(
            passed=False,
            score=self._share_valid(errors),
            feedback=render("schema_errors", errors="\n".join(lines)),
            basis="checks",
            status="invalid",
            checks=checks,
            faults=[] if foreign else faults,
        )

    def _allowed(self, error: ErrorDetails) -> str:
        """What pydantic's message leaves out. It names the valid values and the limits itself."""
        if error["type"] in ("string_too_long", "string_too_short"):
            return f", and has {len(error['input'])}"
        if error["type"] == "extra_forbidden" and len(error["loc"]) == 1:
            return f". The fields are {shorten(', '.join(sorted(self._fields)), _MAX_DETAIL)}"
        return ""

    def _share_valid(self, errors: list[ErrorDetails]) -> float:
        """The model counts as one more field, since its own validators run last."""
        if any(not error["loc"] and error["type"].endswith("_type") for error in errors):
            return 0.0
        faulty = {error["loc"][0] for error in errors if error["loc"]}
        return len(self._fields - faulty) / (len(self._fields | faulty) + 1)


def _path_in(data: Any, error: ErrorDetails) -> list[str | int]:
    """As much of an error's location as is in the data. A location also names a union's members."""
    path: list[str | int] = []
    for step in error["loc"]:
        keys: Any = range(len(data)) if isinstance(data, list) else data
        if not isinstance(data, dict | list) or step not in keys:
            last = len(path) == len(error["loc"]) - 1 and isinstance(data, dict)
            return [*path, step] if last and error["type"] == "missing" else path
        path, data = [*path, step], data[step]  # type: ignore[index]
    return path


def _is_ignored(data: Any, value: Any) -> bool:
    """Whether validation dropped every key of an object, so that only defaults were validated."""
    if isinstance(data, list) and isinstance(value, list):
        return any(map(_is_ignored, data, value))
    unset = not value.model_fields_set if isinstance(value, BaseModel) else value == {}
    return isinstance(data, dict) and bool(data) and unset


def _nodes(tree: Any, *, into_models: bool = True) -> Iterator[dict[str, Any]]:
    """Every dict in some JSON, or in a pydantic core schema."""
    stack = [tree]
    while stack:
        if isinstance(node := stack.pop(), list | tuple):
            stack += node
        elif isinstance(node, dict) and (into_models or not _is_model(node)):
            yield node
            stack += node.values()


def _is_model(node: dict[str, Any]) -> bool:
    """Whether a node of a core schema is a model, or a validator of a whole model."""
    is_validator = str(node.get("type")).startswith("function-") and "schema" in node
    return _is_model(node["schema"]) if is_validator else node.get("type") == "model"


def _fields(node: dict[str, Any]) -> list[tuple[Any, dict[str, Any]]]:
    """The fields that a node of a core schema lists, by name and by alias."""
    fields = node["fields"].items() if node.get("type") == "model-fields" else ()
    return [(key, f) for name, f in fields for key in (name, str(f.get("validation_alias", name)))]


def _is_rewritten(field: dict[str, Any]) -> bool:
    """Whether a validator or a serializer may make the field's dump differ from its input."""
    return any(
        "serialization" in node or str(node.get("type")).startswith(("function-", "json"))
        for node in _nodes(field, into_models=False)
    )


def _is_cited(span: str, text: str) -> bool:
    """Whether brackets in a sentence are a citation or an index, and not introduced as a value."""
    before = text[: text.rfind(span)][-40:]
    if re.search(r"(?:sources?|references?|see|refs?)\W*$", before, re.IGNORECASE):
        return True
    introduced = re.search(r"(?:[:=`]|\b(?:is|are|be|get|gives?|returns?|rather))[\s*]*$", before)
    return not introduced


def _may_look_outside(node: dict[str, Any]) -> bool:
    """Whether a node of a core schema calls Python code or reads the clock."""
    calls = any(callable(value) and not isinstance(value, type) for value in node.values())
    return calls or any(map(node.get, ("post_init", "custom_init", "now_op")))
