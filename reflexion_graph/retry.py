"""The package's one retry loop, for `dual` coroutines and for blocking code.

Every pause goes through this module's `sleep`, so a test can replace it.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import tenacity

from reflexion_graph.dual import offload, run_sync, sleep

T = TypeVar("T")

Errors = type[Exception] | tuple[type[Exception], ...]
Pauses = Sequence[float] | Callable[[Exception, int], float | None]
"""The seconds to wait before each retry. A function gets the error and the number of tries so
far, and returns `None` to give up."""


async def retry(step: Callable[[], Awaitable[T]], *, on: Errors, pauses: Pauses) -> T:
    """Await `step()`, and again after each error of a type in `on`. The last error is raised."""
    # Most steps work at once, and tenacity's set-up would add to the CPU time of each of them.
    try:
        return await step()
    except on as error:
        first_error = [error]

    async def next_try() -> T:
        if first_error:
            raise first_error.pop()
        return await step()

    pause: float | None = None

    def wait(state: tenacity.RetryCallState) -> float:
        nonlocal pause
        error = state.outcome.exception() if state.outcome else None
        pause = _pause(pauses, error, state.attempt_number) if isinstance(error, on) else None
        return pause or 0

    # tenacity calls `wait` before `stop`.
    return await tenacity.AsyncRetrying(
        sleep=sleep, wait=wait, stop=lambda _: pause is None, reraise=True
    )(next_try)


def retry_sync(function: Callable[[], T], *, on: Errors, pauses: Pauses) -> T:
    """`retry` for a function that blocks. It runs on this thread."""
    return run_sync(retry(lambda: offload(function), on=on, pauses=pauses))


def _pause(pauses: Pauses, error: Exception, tries: int) -> float | None:
    if callable(pauses):
        return pauses(error, tries)
    return pauses[tries - 1] if tries <= len(pauses) else None
