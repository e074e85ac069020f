"""Telling a caller the right spelling of an option that was nearly right."""

import difflib
import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from reflexion_graph.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")

_LIMITS = {
    "attempts": ("attempts", "tries", "trials", "iterations", "iters", "rounds", "retries"),
    "tokens": ("tokens",),
    "seconds": ("seconds", "timeout", "time"),
    "cost": ("cost", "dollars"),
    "patience": ("patience",),
}
_OTHER_WORDS = {
    **dict.fromkeys(("model", "llm", "agent"), ("actor", "models")),
    **dict.fromkeys(("judge", "check", "checker", "critic"), ("evaluator",)),
    "tasks": ("dataset",),
    "lessons": ("memory",),
    "method": ("strategy", "strategies"),
}


class UnknownOption(InputError, TypeError):
    """It is the `TypeError` that Python would raise, with advice."""


def budget_field(name: str) -> str | None:
    """The field of `Budget` that a name such as `max_iterations` means."""
    word = name.removeprefix("max_").removeprefix("num_").removeprefix("n_")
    return next((field for field, words in _LIMITS.items() if word in words), None)


def suggests_options(function: Callable[P, T]) -> Callable[P, T]:
    known = [name for name in inspect.signature(function).parameters if name != "self"]

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        for name in kwargs.keys() - known:
            owner = function.__qualname__.removesuffix(".__init__")
            raise UnknownOption(
                f"{owner} has no option {name!r}. {_advice(name, kwargs[name], known)}"
            )
        return function(*args, **kwargs)

    return checked


def _advice(name: str, value: object, known: list[str]) -> str:
    if field := budget_field(name):
        number = value if isinstance(value, int | float) else "..."
        if name.endswith("retries") and isinstance(number, int):
            number += 1  # the first draft is an attempt too
        return f"Write budget=Budget({field}={number})."
    nearest = [word for word in _OTHER_WORDS.get(name, ()) if word in known]
    nearest = nearest or difflib.get_close_matches(name, known, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Its options are: {', '.join(known)}."
