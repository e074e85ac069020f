"""Calling a function on a Ray cluster. No other module imports Ray."""

import functools
import logging
import os
import pickle
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import urlsplit

from reflexion_graph.dual import on_main_thread
from reflexion_graph.errors import InputError, Outage, ReflexionError, missing_extra

A = TypeVar("A")
R = TypeVar("R")

_RETRIES = 5
"""How often a call is retried after its worker or its node has died."""
_CONNECT_SECONDS = 10


class RemoteFunction(NamedTuple, Generic[A, R]):
    call: Callable[[A], R]
    """Blocks as the function itself would, and may be called from many threads."""
    cores: int


@contextmanager
def on_ray(
    address: str, function: Callable[[A], R], *, cpus: float
) -> Iterator[RemoteFunction[A, R]]:
    """Join a running cluster, or use the connection that this process has. None is ever started.

    A call may be made more than once, so the function must save nothing itself.
    """
    try:
        import ray
        from ray import cloudpickle
    except ModuleNotFoundError:
        raise missing_extra("ray", "Running on Ray") from None
    try:
        packed = cloudpickle.dumps(function)  # type: ignore[no-untyped-call]
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"The work cannot be sent to Ray ({error}). Name each model by a string."
        ) from None
    own = not ray.is_initialized()
    if own:
        _join(address)
    pending: set[Any] = set()
    try:
        remote = ray.remote(num_cpus=cpus, max_retries=_RETRIES, scheduling_strategy="SPREAD")
        task, stored = remote(_call), ray.put(packed)

        def call(argument: A) -> R:
            reference: Any = task.remote(stored, argument)
            pending.add(reference)
            try:
                value: R | ReflexionError = reference.future().result()
            except (ray.exceptions.RayError, ConnectionError) as error:
                raise Outage(f"The Ray cluster failed: {error}") from None
            finally:
                pending.discard(reference)
            if isinstance(value, ReflexionError):
                raise value
            return value

        yield RemoteFunction(call, int(ray.cluster_resources().get("CPU", 0)))
    finally:
        if own:
            ray.shutdown()
        else:
            for reference in list(pending):
                ray.cancel(reference)


def _join(address: str) -> None:
    """Connect, then restore the SIGTERM handler: Ray's would stop a command saving its work."""
    import ray

    if address == "auto":  # Ray would take this one unchecked, and start a cluster for "local"
        address = os.environ.get("RAY_ADDRESS") or address
    _check_address(address)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ray.exceptions.RayError) as error:
        raise Outage(f"Cannot join the Ray cluster at {address}: {error}") from None
    except ValueError as error:  # such as for ray:// without `ray[client]`
        raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from None
    finally:
        if handler is not None and on_main_thread():
            signal.signal(signal.SIGTERM, handler)


def _check_address(address: str) -> None:
    """Fail fast on a bad or dead address, which Ray would retry for many minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if address.startswith("ray://") else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise InputError(f"A Ray address is HOST:PORT, ray://HOST:PORT or auto, not {address!r}.")
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        raise Outage(f"No Ray cluster answers at {address}: {error.strerror or error}.") from None


def _call(packed: bytes, argument: object) -> object:
    """Our errors come back as values, since Ray would bury their messages in its traceback."""
    try:
        return _unpacked(packed)(argument)
    except ReflexionError as error:
        return error


@functools.lru_cache(maxsize=1)
def _unpacked(packed: bytes) -> Any:
    """Cached in each worker process, so that its sandbox and its models stay warm."""
    return pickle.loads(packed)
