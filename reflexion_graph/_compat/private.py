"""What to tell the user when a private API of a dependency is not as we expect it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from reflexion_graph.errors import InputError

_REMEDY = "Upgrade reflexion-graph, or install an earlier"


class IncompatibleVersion(InputError):
    """The installed version of a dependency lacks a private API that a feature needs."""


@contextmanager
def private_api(package: str, feature: str) -> Iterator[None]:
    """Raise `IncompatibleVersion` if the block does not find what it reads from `package`."""
    try:
        yield
    except (ImportError, AttributeError, LookupError, TypeError) as error:
        raise IncompatibleVersion(
            f"{feature} does not work with {package} {version(package)}, which has changed a "
            f"private API ({type(error).__name__}: {error}). {_REMEDY} {package}."
        ) from error


def warn_lost(package: str, loss: str) -> None:
    """Warn that the run goes on without something. `loss` is a clause that says what."""
    change = f"{package} {version(package)} has changed a private API"
    warnings.warn(f"{change}, so {loss}. {_REMEDY} {package}.", RuntimeWarning, stacklevel=2)
