"""Describe the parts of a benchmark, so that a folder is not resumed with different ones.

A provider's chat model and a built-in strategy are fully described by their settings. Anything else
is marked as the user's own. It may read any file or variable, so only the user can say that it has
not changed.
"""

import dataclasses
import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from enum import Enum
from importlib import metadata
from numbers import Number
from pathlib import PurePath
from types import FunctionType, NoneType
from typing import Any
from uuid import UUID

from langchain_core.language_models import BaseChatModel
from pydantic import BaseModel, SecretStr

from reflexion_graph._util.redaction import redact
from reflexion_graph.actors.basic import ModelActor
from reflexion_graph.bench.records import digest
from reflexion_graph.components.base import Component
from reflexion_graph.models.clients import NO_KEEP_ALIVE
from reflexion_graph.reflexicoder import ReflexiCoder
from reflexion_graph.strategies import STRATEGIES, Reflexion, TreeSearch, Vote

MODEL_SETTINGS = ("model_name", "model", "temperature", "top_p", "max_tokens", "reasoning_effort")
"""The settings of a model that are stored as they are. The others are stored as digests."""
CONNECTION = re.compile(
    r"(?:.*[_-])?(?:api_?key|key|key_id|secret|password|token|credentials?|auth|authorization|url"
    r"|headers|base|endpoint|host|proxy|timeout|retries|client|callbacks|callback_manager|cache"
    r"|rate_limiter|verbose|streaming|stream_usage|profile)|tags|metadata|store|client_kwargs",
    re.IGNORECASE,
)
"""The fields that say how a model is reached. They may change between runs, and are not stored."""
_DOUBTFUL = re.compile(r"\w*headers|(?!\w*api_)\w+_(?:key|token|base|cache|profile)")
"""Those of them that may be options instead, such as `eos_token`, unless they hold a secret."""
_DESCRIBED = (dict, ModelActor, ReflexiCoder, Reflexion, TreeSearch, Vote)
"""Parts that their settings fully describe. A dict holds the settings of `Lessons`."""
_PLAIN = (str, bytes, Number, NoneType, Enum, PurePath, re.Pattern, date, time, timedelta, UUID)


class _Opaque(Exception):
    """The value holds code, or something else that cannot be compared."""


def describe(part: object) -> dict[str, Any]:
    """Give a part's class, its readable settings, their digests, and whether it is "own"."""
    about: dict[str, Any] = {"type": getattr(part, "__name__", type(part).__name__)}
    if isinstance(part, BaseChatModel):
        shown = {name: getattr(part, name, None) for name in MODEL_SETTINGS}
    else:
        shown = vars(part) if _package(part) == "reflexion_graph" else {}
    for name, value in shown.items():
        if isinstance(value, str | int | float) and not CONNECTION.fullmatch(name):
            about[name.lstrip("_")] = redact(value) if isinstance(value, str) else value
    digests: dict[str, str | None] = {}
    for name, value in _settings(part).items():
        digests[name] = None
        with suppress(_Opaque, RecursionError):
            digests[name] = _digest(value)[:12]
    own = None in digests.values() or not _settings_tell_all(part)
    return about | {"digests": digests, "own": own}


def digest_of(expected: object) -> str:
    """A digest of a task's expected value. A function or another object counts only by its type."""
    if is_json(expected):
        return digest([expected])
    with suppress(_Opaque, RecursionError):
        return _digest(expected, data=True)
    return type(expected).__name__


def is_json(value: object) -> bool:
    try:
        digest([value])
    except (TypeError, ValueError):
        return False
    return True


def _settings_tell_all(part: object) -> bool:
    if not isinstance(part, BaseChatModel):
        return type(part) in _DESCRIBED or any(part is each for each in STRATEGIES.values())
    # What may be a key or an option can neither be stored nor be ignored.
    doubtful = (value for name, value in vars(part).items() if _DOUBTFUL.fullmatch(name))
    if any(v and v != NO_KEEP_ALIVE and not isinstance(v, SecretStr) for v in doubtful):
        return False
    if (package := _package(part)).startswith("langchain_"):
        return any(metadata.distributions(name=package))  # a user's module may have such a name
    return package == "reflexion_graph"


def _package(part: object) -> str:
    defined = part if isinstance(part, FunctionType) else type(part)
    return (defined.__module__ or "").partition(".")[0]


def _settings(part: Any) -> dict[str, object]:
    found: Mapping[str, object] = {}
    if type(part) is dict:
        found = part
    elif isinstance(part, BaseChatModel):
        options = part._identifying_params.items()
        found = {
            name: value
            for name, field in type(part).model_fields.items()
            if not field.exclude
            and (value := vars(part).get(name)) is not None
            and value != field.get_default(call_default_factory=True, validated_data=vars(part))
        } | {name: value for name, value in options if value is not None and name != "stream"}
    elif _package(part) == "reflexion_graph":
        if isinstance(part, Component):
            args, kwargs = part._built_with.args, part._built_with.kwargs
            found = inspect.signature(part.__init__).bind_partial(*args, **kwargs).arguments  # type: ignore[misc]
        else:
            found = {"name": part.__qualname__} if isinstance(part, FunctionType) else vars(part)
    return {name: found[name] for name in sorted(found) if not CONNECTION.fullmatch(name)}


def _digest(value: Any, *, data: bool = False) -> str:
    """With `data`, the value is a task's and not a setting, so all of its fields count."""
    if isinstance(value, str) and not data:  # a weak secret can be guessed from its digest
        value = redact(value)
    if isinstance(value, _PLAIN):
        return digest([repr(value)])
    if hasattr(value, "_asdict"):  # a named tuple, such as SQLAlchemy's URL with its password
        value = value._asdict()
    if isinstance(value, list | tuple | set | frozenset):
        items = [(str(number), item) for number, item in enumerate(value)]
    elif isinstance(value, dict):
        items = sorted({str(key): item for key, item in value.items()}.items())
        # Inside a setting, a name such as `stop_token` may be a key or an option.
        if not data and any(CONNECTION.fullmatch(name) for name, _ in items):
            raise _Opaque
    elif data and isinstance(value, BaseModel):
        items = sorted(value)
    elif data and dataclasses.is_dataclass(value):
        items = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif (isinstance(value, BaseChatModel) and _settings_tell_all(value)) or (
        isinstance(value, Component) and _package(value) == "reflexion_graph"
    ):
        items = list(_settings(value).items())
    else:
        raise _Opaque
    inside = [(name, _digest(item, data=data)) for name, item in items]
    if isinstance(value, set | frozenset):
        inside = sorted(("", each) for _, each in inside)
    return digest([type(value).__name__, inside])
