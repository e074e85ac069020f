"""The errors that this library raises, and the wording that they share."""

from __future__ import annotations

import difflib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

if TYPE_CHECKING:
    from pydantic import ValidationError

P = ParamSpec("P")
T = TypeVar("T")


class ReflexionError(Exception):
    """The base of every error raised here.

    When one ends a run, `result` holds the run so far, in the layout of a finished run's result.
    """

    result: dict[str, Any] | None = None

    @property
    def attempts(self) -> list[dict[str, Any]]:
        """The attempts made before the error."""
        return list(self.result["attempts"]) if self.result else []


class InputError(ReflexionError, ValueError):
    """A task, a file or a setting is wrong. The command exits with 2."""


class MissingExtra(InputError, ImportError):
    """An optional dependency is not installed."""


class UnknownOption(InputError, TypeError):
    """It is the `TypeError` that Python would raise, with advice."""


class ComponentError(ReflexionError, RuntimeError):
    """An actor, reflector, strategy or memory crashed, or returned something unusable."""


class EvaluatorError(ComponentError):
    """An evaluator crashed, or gave no usable verdict. This is never a low score."""


class NotPassed(ReflexionError, RuntimeError):
    """No update of a checked node passed, and there is no `on_fail`."""


class Outage(ReflexionError, RuntimeError):
    """A service failed, which says nothing about the work. The command exits with 3."""


class ModelOutage(Outage):
    """A model's server is down, refused the request or timed out."""


class ContextOverflow(ModelOutage):
    """The request does not fit the model's context window."""


class ModelRefusal(ModelOutage):
    """A judge refused to answer, or its provider's filter stopped the request or the reply."""


class SandboxOutage(Outage):
    """A sandbox could not start or was lost."""


def missing_extra(extra: str, feature: str) -> MissingExtra:
    """The error for a feature whose extra is not installed."""
    return MissingExtra(
        f"{feature} needs the '{extra}' extra: pip install 'reflexion-graph[{extra}]' "
        f"(in a clone: pip install '.[{extra}]')"
    )


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not one of `known`, with the nearest one."""
    names = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}.")


def check_count(name: str, value: object, least: int = 1) -> None:
    """Refuse a setting that is not a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise InputError(f"{name} must be a whole number of {least} or more, not {value!r}.")


@contextmanager
def os_errors_as_input(verb: str, path: object) -> Iterator[None]:
    """Report a failure to read or write a user's path as an `InputError`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot {verb} {path}: {error.strerror or error}.") from error


def invalid(what: str, error: ValidationError) -> InputError:
    """A pydantic error as one readable message."""
    causes = []
    for problem in error.errors(include_url=False)[:5]:
        place = ".".join(str(part) for part in problem["loc"])
        cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
        causes.append(f"{place}: {cause}" if place else cause)
    return InputError(f"Invalid {what}: {'; '.join(causes)}.")


def suggests_options(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function refuse an unknown keyword with the options that it has."""
    known = [name for name in inspect.signature(function).parameters if name != "self"]

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        for name in kwargs.keys() - known:
            owner = function.__qualname__.removesuffix(".__init__")
            raise UnknownOption(str(unknown_name(f"{owner} option", name, known)))
        return function(*args, **kwargs)

    return checked
