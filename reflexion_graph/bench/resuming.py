"""Decide whether a run may reuse its folder's results, by describing its parts and comparing them.

A provider's chat model and a built-in strategy are fully described by their settings. Anything else
is marked as the user's own. It may read any file or variable, so only the user can say that it has
not changed.
"""

import dataclasses
import inspect
import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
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
from reflexion_graph.bench.folder import Folder
from reflexion_graph.bench.records import FinishedTask, LearnedTask, Settings, digest
from reflexion_graph.bench.results import wanted_draws
from reflexion_graph.bench.tally import Tally
from reflexion_graph.components.base import Component
from reflexion_graph.datasets import Problem
from reflexion_graph.errors import InputError
from reflexion_graph.models.quirks import NO_KEEP_ALIVE
from reflexion_graph.prompts import default_prompts
from reflexion_graph.reflexicoder import ReflexiCoder
from reflexion_graph.strategies import STRATEGIES, Reflexion, TreeSearch, Vote

_log = logging.getLogger(__name__)

_RESUME = "add --resume (in Python, resume=True)"
_AFRESH = "add --no-resume (resume=False)"
_MODEL_SETTINGS = ("model_name", "model", "temperature", "top_p", "max_tokens", "reasoning_effort")
"""The settings of a model that are stored as they are. The others are stored as digests."""
_CONNECTION = re.compile(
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
_SERVED = ("ServedChatModel", "ReflexiCoder")
_PLAIN = (str, bytes, Number, NoneType, Enum, PurePath, re.Pattern, date, time, timedelta, UUID)


class _Opaque(Exception):
    """The value holds code, or something else that cannot be compared."""


def describe(part: object) -> dict[str, Any]:
    """Give a part's class, its readable settings, their digests, and whether it is "own"."""
    about: dict[str, Any] = {"type": getattr(part, "__name__", type(part).__name__)}
    if isinstance(part, BaseChatModel):
        shown = {name: getattr(part, name, None) for name in _MODEL_SETTINGS}
    else:
        shown = vars(part) if _package(part) == "reflexion_graph" else {}
    for name, value in shown.items():
        if isinstance(value, str | int | float) and not _CONNECTION.fullmatch(name):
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
    if _is_json(expected):
        return digest([expected])
    with suppress(_Opaque, RecursionError):
        return _digest(expected, data=True)
    return type(expected).__name__


def _is_json(value: object) -> bool:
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
    return {name: found[name] for name in sorted(found) if not _CONNECTION.fullmatch(name)}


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
        if not data and any(_CONNECTION.fullmatch(name) for name, _ in items):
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


def resume_or_set_aside(
    folder: Folder,
    settings: Settings,
    problems: Sequence[Problem],
    replacements: Mapping[str, str],
    resume: bool | None,
) -> Settings:
    """Accept a locked folder's results, move them aside, or refuse. Return the settings to use."""
    has_results = any(next(folder.read(kind), None) for kind in (FinishedTask, LearnedTask))
    if not folder.has_settings() or not (has_results or resume is False):
        return settings  # there is nothing to reuse, as after a first run with a mistake in it
    earlier = folder.settings()
    if reason := _reason_to_start_afresh(folder, earlier, settings, resume):
        kept = folder.set_aside()
        _log.warning("%s Every task runs again. The earlier results are now in %s.", reason, kept)
        if earlier.learn:
            _log.warning("A memory keeps what it learned before. For a fair test, give a new one.")
        return settings
    changes = list(_changed_settings(folder, earlier, settings, problems))
    used, templates = folder.used_prompts(), {**default_prompts(), **replacements}
    reworded = [name for name, then in used.items() if digest([templates.get(name)]) != then]
    changes += [f"it used another text of the prompt {n!r}" for n in reworded if n in replacements]
    ours = [repr(name) for name in reworded if name not in replacements]
    doubt = ours and f"used another text of the prompt {', '.join(ours)}"
    if earlier.format == 1 and not used and earlier.prompts != settings.prompts:
        doubt = "was made by release 0.1.0, whose prompts and methods may differ"
    # A user who asks to resume accepts that an upgrade has reworded our own templates.
    if doubt and not resume:
        raise InputError(f"{folder.path} {doubt}. To go on with today's anyway, {_RESUME}.")
    if doubt:
        _log.warning("%s %s. The remaining tasks run with today's.", folder.path, doubt)
    if changes:
        raise InputError(
            f"{folder.path} was made with other settings: {'; '.join(changes)}. "
            f"Resume with those. To start again, name another folder or {_AFRESH}."
        )
    # Results of the user's own code keep the version that they were made under, even if none.
    keeps_version = earlier.version or _own_roles(earlier, settings)
    return settings.replace(version=earlier.version) if keeps_version else settings


def _own_roles(earlier: Settings, settings: Settings) -> list[str]:
    """List the roles whose saved results came from the user's code. An added part has none."""
    in_both = earlier.parts().keys() & settings.parts().keys()
    own = (*earlier.own_parts(), *settings.own_parts())
    return list(dict.fromkeys(role for role, name in own if (role, name) in in_both))


def _reason_to_start_afresh(
    folder: Folder, earlier: Settings, settings: Settings, resume: bool | None
) -> str | None:
    if resume is not None:
        return None if resume else "You asked not to resume."
    if settings.version and earlier.version:
        same = settings.version == earlier.version
        return None if same else f"The version was {earlier.version!r}."
    own = _own_roles(earlier, settings)
    # A server may hold other weights under the same name, so a finished run is not just repeated.
    served = any(about["type"] in _SERVED for about in settings.parts().values())
    if not (own or (served and earlier == settings)):
        return None
    roles = ", ".join(own) or "served model"
    doubt = f"{folder.path} holds results of your own {roles}, which may have changed."
    tally = Tally.of(folder)
    if tally.finished(earlier.strategies) < earlier.planned or wanted_draws(tally, earlier):
        if not own:
            return None
        raise InputError(
            f"{doubt} That run is unfinished. If nothing has changed, {_RESUME} to finish it. "
            f"To start again, {_AFRESH}: the earlier results are kept."
        )
    return f"{doubt} Neither --resume nor the same --version says otherwise."


def _changed_settings(
    folder: Folder, earlier: Settings, settings: Settings, problems: Sequence[Problem]
) -> Iterator[str]:
    old, new = earlier.dump(), settings.dump()
    if old["strategies"].keys() <= new["strategies"].keys() and earlier.learn == 0:
        new["strategies"] = {name: new["strategies"][name] for name in old["strategies"]}
    if not (earlier.version and settings.version):
        new["version"] = old["version"]
    if old["digest"] != new["digest"] and not _same_tasks_in_format_2(folder, problems):
        yield f"its data set, {old['dataset']}, had other contents"
    elif old["tasks"] > new["tasks"]:
        yield f"it has {old['tasks']} tasks, and the limit may only be raised"
    for key in Settings.model_fields:
        if key not in ("format", "dataset", "digest", "tasks", "prompts"):
            yield from _changes(key, old[key], new[key])


def _same_tasks_in_format_2(folder: Folder, problems: Sequence[Problem]) -> bool:
    """Format 2 digested the bytecode of expected objects, so only their prompts can be compared."""
    if folder.settings().format > 2 or all(_is_json(each.expected) for each in problems):
        return False
    given = {(each.task_id, each.task.prompt) for each in problems}
    return all((line.task_id, line.prompt) in given for line in folder.tasks())


def _changes(name: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        if "type" in old and "digests" in new:
            yield from _part_changes(name, old, new)
        elif old.keys() == new.keys():
            for key in old:
                yield from _changes(f"{name}.{key}", old[key], new[key])
        else:
            yield from _changes(name, list(old), list(new))
    elif old != new:
        old, new = (each["type"] if isinstance(each, dict) else each for each in (old, new))
        yield f"{name} was {json.dumps(old)}, not {json.dumps(new)}"


def _part_changes(name: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    keys = ["type", "name"]
    if "digests" not in old:  # format 1 has only readable settings
        keys += [key for key in old | new if key in _MODEL_SETTINGS or key in old.keys() & new]
    elif "own" in old or not new["own"]:  # format 2 described a user's own part by its bytecode
        then, now = old["digests"], new["digests"]
        for key in then | now:
            if then.get(key, "") == now.get(key, "") or _CONNECTION.fullmatch(key):
                continue
            if old.get(key) == new.get(key):
                yield f"{name} had another {key}"
            keys.append(key)
    for key in dict.fromkeys(keys):
        yield from _changes(f"{name}.{key}", old.get(key), new.get(key))
