"""Describe a benchmark's components, so that a folder is never resumed with other ones.

A description holds plain settings, and digests of all the rest: the code of functions, the values
that they read, and a model's options. Keys, addresses and time-outs are left out, since they may
change. So is state, which is whatever that code itself assigns to or adds to.
"""

import dis
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from datetime import date, time, timedelta
from enum import Enum
from functools import partial
from itertools import pairwise
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any
from uuid import UUID

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langgraph.pregel import Pregel
from pydantic import BaseModel

from reflexion_graph.bench.records import digest
from reflexion_graph.components import Component
from reflexion_graph.models.keys import redact
from reflexion_graph.sandboxes import Sandbox

_SHOWN = ("model_name", "model", "temperature", "top_p", "max_tokens", "reasoning_effort")
_MAY_CHANGE = re.compile(
    r"(?:\w*_)?(?:api_?key|key|key_id|secret|password|token|credentials?|headers|url|base|endpoint"
    r"|host|proxy|timeout|retries|client|callbacks|callback_manager|rate_limiter|cache|verbose"
    r"|streaming|stream_usage|profile|checkpointer|store|lock|logger)|tags|metadata",
    re.IGNORECASE,
)
_LIBRARIES = re.compile(r"(?:lang(?:chain|graph)\w*|deepagents|reflexion_graph)(?:\.|$)")
_ADDS = {"append", "extend", "add", "update", "insert", "pop", "remove", "clear", "setdefault"}
_ASSIGNS = ("STORE_DEREF", "STORE_GLOBAL", "STORE_ATTR")
_PLAIN = (str, bytes, Number, NoneType, Enum, PurePath, re.Pattern, date, time, timedelta, UUID)
_DEEPEST = 40


def describe(parts: Mapping[str, object]) -> dict[str, dict[str, Any] | None]:
    """Each part's class and plain settings, and under "digests" a digest of each other setting."""
    reader = _Reader()
    for part in parts.values():  # state that one part writes, another may only read
        reader.settings(part)
    return {
        name: None if part is None else _plain(part) | {"digests": reader.settings(part)}
        for name, part in parts.items()
    }


def digest_of(value: object) -> str:
    """Of any value, all of which counts."""
    try:
        return digest([value])
    except (TypeError, ValueError):
        return _Reader().digest(value, 0)


def _plain(part: object) -> dict[str, Any]:
    about: dict[str, Any] = {"type": getattr(part, "__name__", type(part).__name__)}
    fields = _SHOWN if isinstance(part, BaseModel) else getattr(part, "__dict__", ())
    assigned = _assigned_by(type(part))
    for name in fields:
        value = getattr(part, name, None)
        if name in assigned or _MAY_CHANGE.fullmatch(name) or re.search("(?i)key|secret", name):
            continue
        if isinstance(value, str | int | float):
            about[name.lstrip("_")] = redact(value) if isinstance(value, str) else value
    return about


class _Reader:
    def __init__(self) -> None:
        self._state: dict[int, object] = {}
        self._seen: dict[int, tuple[object, str]] = {}

    def settings(self, part: object) -> dict[str, str]:
        self._seen = {id(part): (part, "itself")}
        return {name: self.digest(value, 1)[:12] for name, value in self._inside(part)}

    def digest(self, value: object, depth: int) -> str:
        if isinstance(value, str) and "://" in value:  # a password can be guessed from its digest
            value = redact(value)
        if isinstance(value, _PLAIN):
            return digest([repr(value)])
        if id(value) in self._state or depth > _DEEPEST:
            return ""
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "a cycle"
            inside = [(name, self.digest(each, depth + 1)) for name, each in self._inside(value)]
            if isinstance(value, set | frozenset):
                inside = sorted(("", each) for _, each in inside)
            self._seen[id(value)] = value, digest([type(value).__name__, inside])
        return self._seen[id(value)][1]

    def _inside(self, value: Any) -> Iterator[tuple[str, object]]:
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            value = value._asdict()
        if isinstance(value, list | tuple | set | frozenset):
            return ((str(n), item) for n, item in enumerate(list(value)))
        return (
            (name, item)
            for name, item in sorted(self._named(value).items())
            if not _MAY_CHANGE.fullmatch(name)
        )

    def _named(self, value: Any) -> dict[str, object]:
        match value:
            case dict():
                return {str(key): item for key, item in list(value.items())}
            case FunctionType():
                return self._of_function(value)
            case MethodType():
                return {"function": value.__func__, "of": value.__self__}
            case partial():
                return {"function": value.func, "arguments": value.args, **value.keywords}
            case CodeType():
                return {"code": value.co_code, "names": value.co_names, "values": value.co_consts}
            case ModuleType():
                return {"name": value.__name__}
            case type():
                fields = value.model_fields if issubclass(value, BaseModel) else {}
                types = {name: repr(field.annotation) for name, field in fields.items()}
                return {"name": value.__name__, "fields": types, "code": _methods(value)}
            case BaseMessage():  # its id is random
                return {"content": value.content}
            case Sandbox():
                return {"limits": getattr(value, "limits", None)}
            case Pregel():
                builder = getattr(value, "builder", None)
                wiring = {name: getattr(builder, name, None) for name in ("edges", "branches")}
                return {name: node.bound for name, node in value.nodes.items()} | wiring
            case Component() if _is_library(type(value)):
                args, kwargs = value._built_with.args, value._built_with.kwargs
                return inspect.signature(value.__init__).bind_partial(*args, **kwargs).arguments  # type: ignore[misc]
        return self._of_object(value)

    def _of_object(self, value: Any) -> dict[str, object]:
        kind = type(value)
        if _is_foreign(kind) and not isinstance(value, BaseModel):
            return {}  # a connection, a lock or the like
        found = dict(getattr(value, "__dict__", {}))
        if isinstance(value, BaseModel):
            found = {
                name: item
                for name, field in kind.model_fields.items()
                if not field.exclude
                and (item := found.get(name)) is not None
                and item != field.get_default(call_default_factory=True, validated_data=found)
            }
        if isinstance(value, BaseChatModel):
            options = value._identifying_params.items()
            found |= {name: item for name, item in options if item is not None and name != "stream"}
        methods = _methods(kind)
        for method in methods.values():
            self._note_state(method, found)
        assigned = _assigned_by(kind)
        found = {name: item for name, item in found.items() if name not in assigned}
        return found | ({"code": methods} if methods else {})

    def _of_function(self, function: FunctionType) -> dict[str, object]:
        code, read = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if not repr(cell).endswith("empty>"):
                read[name] = cell.cell_contents
        if _is_library(function):  # its code changes with every upgrade
            return {"name": function.__qualname__, **read}
        if _is_foreign(function):
            return {"name": function.__qualname__, "wraps": getattr(function, "__wrapped__", None)}
        steps = list(_steps(code))
        names = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        read |= {name: function.__globals__[name] for name in names & function.__globals__.keys()}
        self._note_state(function, read)
        assigned = {step.argval for step in steps if step.opname in _ASSIGNS[:2]}
        read = {name: item for name, item in read.items() if name not in assigned}
        return {**read, "code": code, "defaults": (function.__defaults__, function.__kwdefaults__)}

    def _note_state(self, function: FunctionType, read: Mapping[str, object]) -> None:
        steps = list(_steps(function.__code__))
        sets_items = any(step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR") for step in steps)
        for step, following in pairwise(steps):
            value = read.get(step.argval) if isinstance(step.argval, str) else None
            adds = isinstance(following.argval, str) and following.argval in _ADDS
            if isinstance(value, list | dict | set) and (adds or sets_items):
                self._state[id(value)] = value


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _steps(inner)


def _methods(kind: type) -> dict[str, FunctionType]:
    """Those that the user wrote."""
    return {
        name: method
        for base in reversed(kind.__mro__)
        if not (_is_library(base) or _is_foreign(base))
        for name, method in vars(base).items()
        if isinstance(method, FunctionType) and (name == "__call__" or not name.startswith("__"))
    }


def _assigned_by(kind: type) -> set[str]:
    return {
        step.argval
        for method in _methods(kind).values()
        for step in _steps(method.__code__)
        if step.opname == "STORE_ATTR"
    }


def _is_library(value: object) -> bool:
    return _LIBRARIES.match(getattr(value, "__module__", None) or "") is not None


def _is_foreign(value: object) -> bool:
    """It comes from the standard library, or from another installed package."""
    name = getattr(value, "__module__", None) or ""
    if _is_library(value) or name == "__main__":
        return False
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name.partition(".")[0] in sys.stdlib_module_names or "-packages" in file
