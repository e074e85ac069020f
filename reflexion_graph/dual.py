"""Write a step once, as a coroutine, and run it natively with or without an event loop.

Such a coroutine waits only through the functions here. Under `run_sync` each of them blocks and
never suspends, so the coroutine ends on its first `send`. Under an event loop each one awaits.
"""

import asyncio
import functools
import inspect
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from types import FrameType
from typing import Any, TypeVar

__all__ = ["either", "offload"]

T = TypeVar("T")

Errors = type[Exception] | tuple[type[Exception], ...]

_blocking: ContextVar[bool] = ContextVar("reflexion_blocking", default=False)
_threads: ContextVar[list[Future[Any]] | None] = ContextVar("reflexion_threads", default=None)


class OutOfTime(Exception):
    """`within` gave up on a step."""


class _Deadline(BaseException):
    """Raised inside a step as Ctrl-C would be, so that `except Exception` does not catch it."""


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[T]:
    """Set a context variable for the block. The threads and tasks that it starts inherit that."""
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


def run_sync(step: Coroutine[Any, Any, T]) -> T:
    """Run a step to its end on this thread."""
    token = _blocking.set(True)
    try:
        step.send(None)
    except StopIteration as done:
        value: T = done.value
        return value
    finally:
        step.close()
        _blocking.reset(token)
    raise RuntimeError(f"{step!r} awaited something that needs an event loop; use ainvoke")


async def either(
    sync: Callable[..., T], async_: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any
) -> T:
    """Call whichever of two twins fits: `await either(model.invoke, model.ainvoke, text)`."""
    if not _blocking.get():
        return await async_(*args, **kwargs)
    token = _blocking.set(False)  # The callee may start an event loop of its own.
    try:
        return sync(*args, **kwargs)
    finally:
        _blocking.reset(token)


async def offload(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call a function that blocks, on a thread if an event loop would otherwise be held up."""
    work = functools.partial(function, *args, **kwargs)
    return await either(work, lambda: asyncio.wrap_future(spawn(work)))


async def call(function: Callable[..., Any], /, *args: Any) -> Any:
    """Call a user's function or coroutine function."""
    plain = not inspect.iscoroutinefunction(function)
    value = await offload(function, *args) if plain else function(*args)
    if not inspect.isawaitable(value):
        return value
    return await either(_on_shared_loop, awaited, value)


async def sleep(seconds: float) -> None:
    await either(time.sleep, asyncio.sleep, seconds)


async def retry(
    step: Callable[[], Awaitable[T]],
    *,
    on: Errors,
    pauses: Sequence[float],
    unless: Callable[[Exception], bool] = lambda error: False,
) -> T:
    """Await `step()`, and again after each error of a type in `on`. The last error is raised.

    `pauses` has the seconds to wait before each retry, and `unless` says that no retry can help.
    Every pause goes through `sleep`, so that a test can replace it.
    """
    for pause in pauses:
        try:
            return await step()
        except on as error:
            if unless(error):
                raise
        await sleep(pause)
    return await step()


async def gather(steps: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run steps side by side. All of them end before the first error is raised."""
    steps = list(steps)
    if len(steps) == 1:
        return [await steps[0]]
    if _blocking.get():
        futures = [spawn(functools.partial(run_sync, step)) for step in steps]
        wait(futures)
        return [future.result() for future in futures]
    tasks = [asyncio.ensure_future(step) for step in steps]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]


async def within(
    seconds: float | None, step: Coroutine[Any, Any, T], *, same_thread: bool = False
) -> T:
    """Raise `OutOfTime` after `seconds`.

    A blocking step cannot be cancelled, so it runs on another thread and is abandoned there. With
    `same_thread` it stays on this one, as a SQLite connection requires, and is interrupted instead.
    """
    if seconds is None:
        return await step
    if seconds <= 0:
        step.close()
        raise OutOfTime
    if _blocking.get() and same_thread:
        return _interrupted_after(seconds, step)
    if _blocking.get():
        future = spawn(functools.partial(run_sync, step))
        if wait([future], seconds).not_done:
            raise OutOfTime
        return future.result()
    try:
        async with asyncio.timeout(seconds) as timer:
            return await step
    except TimeoutError:
        if timer.expired():
            raise OutOfTime from None
        raise


async def watched(step: Coroutine[Any, Any, T], check: Callable[[], object], every: float) -> T:
    """Call `check` at intervals while a step runs. If it raises, give the step up."""
    if _blocking.get():
        with setting(_threads, None):  # `joined` need not wait for a request.
            future = spawn(functools.partial(run_sync, step))
        while wait([future], every).not_done:
            check()
        return future.result()
    task = asyncio.ensure_future(step)
    try:
        while (await asyncio.wait([task], timeout=every))[1]:
            await offload(check)
        return task.result()
    finally:
        task.cancel()


async def joined(step: Coroutine[Any, Any, T]) -> T:
    """Run a step. However it ends, wait for the threads that it has abandoned."""
    threads: list[Future[Any]] = []
    try:
        with setting(_threads, threads):
            return await step
    finally:
        while running := [thread for thread in threads if not thread.done()]:
            await uninterrupted(offload(wait, running))


async def uninterrupted(step: Coroutine[Any, Any, T]) -> T:
    """Run a step to its end. A cancellation takes effect afterwards, and Ctrl-C is ignored."""
    if not _blocking.get():
        task = asyncio.ensure_future(step)
        try:
            return await asyncio.shield(task)
        finally:
            while not task.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([task])
    if not on_main_thread():
        return await step
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return await step
    finally:
        signal.signal(signal.SIGINT, before)


def on_main_thread() -> bool:
    """Python handles signals on the main thread alone."""
    return threading.current_thread() is threading.main_thread()


def _interrupted_after(seconds: float, step: Coroutine[Any, Any, T]) -> T:
    """On any thread but the main one, the step runs to its end.

    SIGURG leaves the program's own alarms alone, and is ignored if it arrives too late.
    """
    if sys.platform == "win32" or not on_main_thread():
        return run_sync(step)
    deadline, end = _Deadline(), time.monotonic() + seconds

    def interrupt(number: int, frame: FrameType | None) -> None:
        if time.monotonic() >= end:
            raise deadline
        if callable(previous):
            previous(number, frame)

    timer = threading.Timer(seconds, signal.pthread_kill, (threading.get_ident(), signal.SIGURG))
    previous = signal.signal(signal.SIGURG, interrupt)
    try:
        try:
            timer.start()
            return run_sync(step)
        finally:
            end = math.inf
    except _Deadline as raised:
        if raised is not deadline:  # This deadline belongs to an outer run.
            raise
        raise OutOfTime from None
    finally:
        timer.cancel()
        signal.signal(signal.SIGURG, previous or signal.SIG_DFL)


def spawn(work: Callable[[], T]) -> Future[T]:
    """Run `work` on a new thread. A shared pool would queue parallel drafts behind each other."""
    future, run = deferred(work)
    if (threads := _threads.get()) is not None:
        threads.append(future)
    threading.Thread(target=run, daemon=True).start()
    return future


def deferred(work: Callable[[], T]) -> tuple[Future[T], Callable[[], None]]:
    """The future of `work`, and the function that does it, in this context and on any thread."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    context = copy_context()

    def run() -> None:
        try:
            future.set_result(context.run(work))
        except StopIteration as error:  # An asyncio future cannot hold one, and would hang.
            future.set_exception(RuntimeError(f"the function raised {error!r}"))
        except BaseException as error:
            future.set_exception(error)

    return future, run


async def awaited(value: Any) -> Any:
    """The result of a call to something that may be of the sync or the async kind."""
    return await value if inspect.isawaitable(value) else value


def _on_shared_loop(value: Awaitable[Any]) -> Any:
    """Async clients bind to their first loop, so every coroutine of a sync run gets the same."""
    with _loop_lock:
        loop = _shared_loop(os.getpid())
    if threading.current_thread().name == _LOOP_THREAD:
        return spawn(lambda: asyncio.run(awaited(value))).result()
    future = asyncio.run_coroutine_threadsafe(awaited(value), loop)
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C or a deadline, the coroutine must not go on.


_LOOP_THREAD = "reflexion-loop"
_loop_lock = threading.Lock()


@functools.cache
def _shared_loop(pid: int) -> asyncio.AbstractEventLoop:
    """One loop for each process, since a fork does not inherit the thread that runs it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_LOOP_THREAD, daemon=True).start()
    return loop
