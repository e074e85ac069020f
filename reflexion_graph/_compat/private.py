"""What to tell the user when a private API of a dependency is not as we expect it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata

from reflexion_graph.errors import InputError


class IncompatibleVersion(InputError):
    """The installed version of a dependency lacks a private API that a feature needs."""


@contextmanager
def private_api(package: str, feature: str) -> Iterator[None]:
    """Raise `IncompatibleVersion` if the block does not find what it reads from `package`."""
    try:
        yield
    except (ImportError, AttributeError, LookupError, TypeError) as error:
        raise IncompatibleVersion(
            f"{feature} does not work with {_installed(package)}, which has changed a private API "
            f"({type(error).__name__}: {error}). {_remedy(package)}"
        ) from error


def warn_lost(package: str, loss: str) -> None:
    """Warn that the run goes on without something. `loss` is a clause that says what."""
    message = f"{_installed(package)} has changed a private API, so {loss}. {_remedy(package)}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _installed(package: str) -> str:
    return f"{package} {metadata.version(package)}"


def _remedy(package: str) -> str:
    return f"Upgrade reflexion-graph, or install an earlier {package}."
