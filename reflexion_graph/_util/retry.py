"""The package's one retry loop, for `dual` coroutines and for blocking code.

Every pause goes through this module's `sleep`, so a test can replace it.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from reflexion_graph.dual import offload, run_sync, sleep

T = TypeVar("T")

Errors = type[Exception] | tuple[type[Exception], ...]
Pauses = Sequence[float] | Callable[[Exception, int], float | None]
"""The seconds to wait before each retry. A function gets the error and the number of tries so
far, and returns `None` to give up."""


async def retry(step: Callable[[], Awaitable[T]], *, on: Errors, pauses: Pauses) -> T:
    """Await `step()`, and again after each error of a type in `on`. The last error is raised."""
    tries = 0
    while True:
        tries += 1
        try:
            return await step()
        except on as error:
            if (pause := _pause(pauses, error, tries)) is None:
                raise
        await sleep(pause)


def retry_sync(function: Callable[[], T], *, on: Errors, pauses: Pauses) -> T:
    """`retry` for a function that blocks. It runs on this thread."""
    return run_sync(retry(lambda: offload(function), on=on, pauses=pauses))


def _pause(pauses: Pauses, error: Exception, tries: int) -> float | None:
    if callable(pauses):
        return pauses(error, tries)
    return pauses[tries - 1] if tries <= len(pauses) else None
