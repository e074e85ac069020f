"""The pool of machines: starts, lends, renews and kills them, within the E2B plan's limits.

Those requests run on the pool's own threads, and a borrower only waits for the result. So a
cancellation or Ctrl-C cannot leave a machine running that the pool does not know of.

The plan's limits are for the whole account, and the processes that share it know nothing of each
other. So a pool that can get no machine waits until the others' idle machines have expired.
"""

import asyncio
import atexit
import copy
import functools
import logging
import os
import signal
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from types import FrameType
from typing import Any

from pydantic import PositiveInt

from reflexion_graph import dual
from reflexion_graph._util.records import Record
from reflexion_graph.errors import ReflexionError
from reflexion_graph.sandboxes.base import Amount, FinalOutage
from reflexion_graph.sandboxes.e2b.sdk import LEASE_SECONDS, REQUEST_SECONDS, Machine, RequestError

_RENEW_SECONDS = LEASE_SECONDS / 4
_TICK = 1.0
_PAUSES = (0.5, 1.0, 2.0)
"""Seconds before each retry of a failed start. The SDK has already obeyed `Retry-After`."""
_ROOM_WAIT_SECONDS = 300
"""How long a pool with no machine waits for room: more than another's idle time and its lease."""
_AGE_SHARE = 0.9
"""A machine gets no new job after this share of `max_age_seconds`."""
_MAX_TRAFFIC = 50 << 20
"""A machine is replaced after this many characters: Jupyter keeps every cell and its output."""

_log = logging.getLogger(__name__)
_pools: "weakref.WeakSet[MachinePool]" = weakref.WeakSet()


class Quota(Record):
    workers: PositiveInt
    starts_per_second: Amount
    max_age_seconds: Amount
    idle_seconds: Amount


@dataclass(eq=False)
class PooledMachine:
    """A machine, and the pool's record of it."""

    machine: Machine
    started_at: float
    renewed_at: float
    used_at: float
    traffic: int = 0
    """The characters of all its cells and answers."""
    needs_health_check: bool = False
    """Another machine vanished, so this one is not lent until a renewal shows it is alive."""
    pool_closed: bool = False
    """The pool was closed, which killed it."""


class MachinePool:
    """Lends machines in the order asked, to any thread and any event loop."""

    def __init__(self, quota: Quota, start: Callable[[], Machine]) -> None:
        self._quota = quota
        self._start_machine = start
        self._closed = False
        self.reset()

    def reset(self) -> None:
        """Empty the pool without killing anything. A forked child must not use its parent's."""
        self._changed = threading.Condition()  # re-entrant, for the SIGTERM handler
        self._waiting: deque[Future[PooledMachine]] = deque()
        self._idle: list[PooledMachine] = []
        self._lent: set[PooledMachine] = set()
        self._ending: set[PooledMachine] = set()
        self._starting = self._failed_starts = self._generation = 0
        self._next_start = self._last_failed_start = 0.0
        self._shut_out_since: float | None = None
        self._timer_running = False

    async def acquire(self) -> PooledMachine:
        """A machine for one borrower, who must `release` or `discard` it."""
        waiter: Future[PooledMachine] = Future()
        try:
            with self._changed:
                if self._closed:
                    raise FinalOutage("The E2B sandbox is closed, since the process is ending.")
                if not self._waiting:
                    self._shut_out_since = None
                self._waiting.append(waiter)
                self._update()
            return await dual.either(waiter.result, lambda: asyncio.wrap_future(waiter))
        except BaseException:
            with self._changed:
                if waiter in self._waiting:
                    self._waiting.remove(waiter)
                if not waiter.cancel() and waiter.exception() is None:
                    self.release(waiter.result())
            raise

    def release(self, member: PooledMachine) -> None:
        with self._changed:
            if member in self._lent:
                self._lent.remove(member)
                member.used_at = time.monotonic()
                self._idle.append(member)
                self._update()

    def discard(self, member: PooledMachine, *, lost: bool = False) -> None:
        """Kill a borrowed machine. If it was `lost`, check that the idle ones are still alive."""
        with self._changed:
            self._end(member)
            if lost:
                for other in self._idle:
                    if not other.needs_health_check:
                        other.needs_health_check = True
                        _in_background(self._renew, other)

    def kill_all(self) -> None:
        """Begin to kill every machine, those still starting too."""
        with self._changed:
            self._generation += 1
            self._fail_waiters(lambda: FinalOutage("The E2B sandbox was closed."))
            for member in (*self._idle, *self._lent):
                member.pool_closed = True
                self._end(member)

    def close(self, *, permanently: bool = False) -> None:
        """Kill every machine, and wait for that. If E2B does not answer, the leases run out."""
        with self._changed:
            self._closed |= permanently
            self.kill_all()
            self._changed.wait_for(
                lambda: not (self._starting or self._ending), 2 * REQUEST_SECONDS
            )

    def _update(self) -> None:
        """Discard, lend and start machines as needed.

        From here on, a method either takes the lock itself or is called with it held.
        """
        now = time.monotonic()
        for member in [member for member in self._idle if self._is_expired(member, now)]:
            self._end(member)
        self._lend()
        if self._wants_machine() and now >= self._next_start:
            self._next_start = now + 1 / self._quota.starts_per_second
            self._starting += 1
            _in_background(self._start, now, self._generation)
        if self._waiting:
            if not self._timer_running:
                threading.Thread(target=self._run_timer, name="reflexion-e2b", daemon=True).start()
                self._timer_running = True
            self._changed.notify_all()

    def _is_expired(self, member: PooledMachine, now: float) -> bool:
        return (
            now - member.used_at > self._quota.idle_seconds
            or now - member.started_at > self._quota.max_age_seconds * _AGE_SHARE
            or member.traffic > _MAX_TRAFFIC
        )

    def _lend(self) -> None:
        """Lend the most recently used machine first, so that spare ones time out."""
        ready = [member for member in self._idle if not member.needs_health_check]
        while self._waiting and ready:
            waiter = self._waiting.popleft()
            if waiter.set_running_or_notify_cancel():
                member = ready.pop()
                self._idle.remove(member)
                self._lent.add(member)
                waiter.set_result(member)

    def _wants_machine(self) -> bool:
        coming = self._starting + len(self._idle)
        alive = coming + len(self._lent) + len(self._ending)
        return len(self._waiting) > coming and alive < self._quota.workers

    def _fail_waiters(self, error: Callable[[], ReflexionError]) -> None:
        """Fail every waiting borrower. Each gets its own error, to carry its run's attempts."""
        self._failed_starts = 0
        while self._waiting:
            waiter = self._waiting.popleft()
            if waiter.set_running_or_notify_cancel():
                waiter.set_exception(error())

    def _end(self, member: PooledMachine) -> None:
        if member in self._idle:
            self._idle.remove(member)
        elif member in self._lent:
            self._lent.remove(member)
        else:
            return
        self._ending.add(member)
        _in_background(self._kill, member)

    def _run_timer(self) -> None:
        """The timer thread: renews leases, and runs until there is no machine or borrower."""
        with self._changed:
            while self._waiting or self._starting or self._idle or self._lent:
                self._update()
                now = time.monotonic()
                for member in (*self._idle, *self._lent):
                    if now - member.renewed_at >= _RENEW_SECONDS:
                        member.renewed_at = now
                        _in_background(self._renew, member)
                pause = self._next_start - now if self._wants_machine() else _TICK
                self._changed.wait(min(pause, _TICK))
            self._timer_running = False

    def _start(self, began: float, generation: int) -> None:
        try:
            machine = self._start_machine()
        except (RequestError, ReflexionError) as error:
            with self._changed:
                self._starting -= 1
                if isinstance(error, ReflexionError):
                    self._fail_waiters(functools.partial(copy.copy, error))
                elif generation == self._generation:
                    self._back_off(error, began)
                self._changed.notify_all()
            return
        with self._changed:
            self._starting -= 1
            self._failed_starts = 0
            self._shut_out_since = None
            member = PooledMachine(
                machine, started_at=began, renewed_at=began, used_at=time.monotonic()
            )
            self._idle.append(member)
            if generation != self._generation:
                self._end(member)
            self._lend()

    def _back_off(self, fault: RequestError, began: float) -> None:
        """Back off after a failed start, and give up only if no machine is running.

        The plan may allow fewer machines than `workers`, and borrowers then share those.
        """
        if began < self._last_failed_start:  # starts that overlap count as one try
            return
        now = self._last_failed_start = time.monotonic()
        if fault.status == 429:
            self._wait_for_room(fault, now)
            return
        give_up = fault.is_permanent or self._failed_starts >= len(_PAUSES)
        if give_up and not (self._idle or self._lent):
            self._fail_waiters(fault.failed_start)
        else:
            pause = _PAUSES[min(self._failed_starts, len(_PAUSES) - 1)]
            self._next_start = max(self._next_start, now + pause)
            self._failed_starts += 1

    def _wait_for_room(self, fault: RequestError, now: float) -> None:
        """The account is at its limit of machines or of starts, which passes as others finish."""
        self._next_start = max(self._next_start, now + _PAUSES[-1])
        if self._idle or self._lent or self._ending or not self._waiting:
            return
        if self._shut_out_since is None:
            self._shut_out_since = now
            _log.warning("Waiting up to %d s for an E2B sandbox (%s).", _ROOM_WAIT_SECONDS, fault)
        elif now - self._shut_out_since >= _ROOM_WAIT_SECONDS:
            self._fail_waiters(fault.failed_start)

    def _renew(self, member: PooledMachine) -> None:
        gone = False
        try:
            member.machine.renew()
        except RequestError as fault:  # a lease outlasts a few failed renewals
            gone = fault.status == 404
        with self._changed:
            member.needs_health_check = False
            if gone:
                self._end(member)
            self._update()

    def _kill(self, member: PooledMachine) -> None:
        member.machine.kill()
        with self._changed:
            self._ending.remove(member)
            self._changed.notify_all()


def _in_background(work: Callable[..., None], *args: Any) -> None:
    try:
        threading.Thread(target=work, args=args, name="reflexion-e2b", daemon=True).start()
    except RuntimeError:  # some versions of Python start no thread once they are exiting
        work(*args)


def close_at_exit(pool: MachinePool) -> None:
    """Kill the pool's machines when the process ends, since they cost money until then.

    If the application has its own SIGTERM handler, that is kept, and `atexit` does the work.
    """
    _pools.add(pool)
    _install_hooks()
    on_main_thread = threading.current_thread() is threading.main_thread()
    if on_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _terminate)


@functools.cache
def _install_hooks() -> None:
    atexit.register(_close_all)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_reset_all)


def _close_all() -> None:
    for pool in list(_pools):
        pool.close(permanently=True)


def _reset_all() -> None:
    for pool in list(_pools):
        pool.reset()


def _terminate(number: int, frame: FrameType | None) -> None:
    """Kill the machines, then end as the signal would have ended the process."""
    signal.signal(number, signal.SIG_DFL)
    _close_all()
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # PID 1 in a container ignores the default action
