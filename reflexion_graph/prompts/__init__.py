"""Every prompt, as a named template that a user can replace.

Each module of this package has a `TEMPLATES` mapping. A template's only syntax is `{name}` for one
of its own fields. All other braces are text, and so is whatever fills a field.
"""

import functools
import importlib
import pkgutil
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

from reflexion_graph.dual import setting
from reflexion_graph.errors import InputError, unknown_name

__all__ = ["default_prompts"]

_FIELD = re.compile(r"(?<!\{)\{([a-z_]+)\}(?!\})")
_replacements: ContextVar[Mapping[str, str]] = ContextVar(
    "reflexion_prompts", default=MappingProxyType({})
)
_rendered: ContextVar[set[str] | None] = ContextVar("reflexion_rendered", default=None)


@functools.cache
def default_prompts() -> Mapping[str, str]:
    """Our templates, by name."""
    templates: dict[str, str] = {}
    for module in pkgutil.iter_modules(__path__):
        templates |= importlib.import_module(f"{__name__}.{module.name}").TEMPLATES
    return MappingProxyType(templates)


def check_prompts(prompts: Mapping[str, str]) -> dict[str, str]:
    """Refuse a replacement with an unknown name, or with a field that nothing would fill."""
    defaults = default_prompts()
    for name, template in prompts.items():
        if name not in defaults:
            raise unknown_name("prompt", name, defaults)
        if not isinstance(template, str):
            raise InputError(f"The prompt {name!r} must be text, not {type(template).__name__}.")
        fields = set(_FIELD.findall(defaults[name]))
        for field in sorted(set(_FIELD.findall(template)) - fields):
            raise unknown_name(f"field of the prompt {name!r}:", field, fields)
    return dict(prompts)


def using_prompts(replacements: Mapping[str, str]) -> AbstractContextManager[object]:
    """Inside the block, at any depth, `render` prefers these templates to ours."""
    return setting(_replacements, replacements)


def recording_prompts() -> AbstractContextManager[Any]:
    """Collect the names of the templates that are rendered inside the block, at any depth."""
    return setting(_rendered, set())


def render(name: str, /, **fields: object) -> str:
    """Fill the named template, or the running graph's replacement for it."""
    if (names := _rendered.get()) is not None:
        names.add(name)
    template = _replacements.get().get(name, default_prompts()[name])
    return _FIELD.sub(lambda field: str(fields[field[1]]), template)
