"""The pool of machines: starts, lends, renews and kills them, within the E2B plan's limits.

Each machine has a thread that starts it, renews its lease and kills it. A borrower only waits, so
a cancellation or Ctrl-C cannot leave a machine running that the pool does not know of.

The plan's limits are for the whole account, and the processes that share it know nothing of each
other. So a pool that can get no machine waits until the others' idle machines have expired.
"""

import asyncio
import atexit
import copy
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

from pydantic import PositiveInt

from reflexion_graph import dual
from reflexion_graph._util.records import Record
from reflexion_graph.errors import ReflexionError
from reflexion_graph.sandboxes.base import Amount, FinalOutage, Pool
from reflexion_graph.sandboxes.e2b.sdk import LEASE_SECONDS, REQUEST_SECONDS, Machine, RequestError

_RENEW_SECONDS = LEASE_SECONDS / 4
_TICK = 1.0
_PAUSE = 2.0
"""Seconds before the next start after a refusal. The SDK has already retried it."""
_ROOM_WAIT_SECONDS = 300
"""How long a pool with no machine waits for room. Another pool's idle machines expire sooner."""
_AGE_SHARE = 0.9
"""A machine gets no new job after this share of `max_age_seconds`."""
_MAX_TRAFFIC = 50 << 20
"""A machine is replaced after this many characters: Jupyter keeps every cell and its output."""

_log = logging.getLogger(__name__)


class Quota(Record):
    workers: PositiveInt
    starts_per_second: Amount
    max_age_seconds: Amount
    idle_seconds: Amount


class PooledMachine:
    """The pool's record of a machine, from before its start until it has been killed."""

    machine: Machine

    def __init__(self) -> None:
        self.started_at = self.used_at = time.monotonic()
        self.retired = threading.Event()
        """Tells the machine's thread to kill it."""
        self.pool_closed = False


class MachinePool(Pool):
    """Lends machines in the order asked, to any thread and any event loop."""

    def __init__(self, quota: Quota, start: Callable[[], Machine]) -> None:
        self._quota = quota
        self._start_machine = start
        self._exiting = False
        super().__init__()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._waiting: deque[Future[PooledMachine]] = deque()
        self._members: set[PooledMachine] = set()
        """Every machine that counts against `workers`: starting, idle, lent or being killed."""
        self._starting: set[PooledMachine] = set()
        self._idle: list[PooledMachine] = []
        self._next_start = 0.0
        self._refused_since: float | None = None

    async def acquire(self) -> PooledMachine:
        """Wait for a machine, to `release` or `retire`. A `RequestError` may be retried."""
        waiter: Future[PooledMachine] = Future()
        try:
            with self._changed:
                if self._exiting:
                    raise FinalOutage("The E2B sandbox is closed, since the process is ending.")
                if not self._waiting:
                    self._refused_since = None
                self._waiting.append(waiter)
                self._serve_waiters()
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
            member.used_at = time.monotonic()
            if self._is_expired(member):
                self.retire(member)
            elif not member.retired.is_set():
                self._idle.append(member)
                self._serve_waiters()

    def retire(self, member: PooledMachine, *, lost: bool = False) -> None:
        """Have a machine killed. If it was `lost`, kill the idle ones too: they may be gone."""
        with self._changed:
            for each in [member, *self._idle] if lost else [member]:
                each.retired.set()
            self._idle = [each for each in self._idle if not each.retired.is_set()]

    def kill_all(self) -> None:
        """Begin to kill every machine, including those that are still starting."""
        with self._changed:
            self._fail_waiters(FinalOutage("The E2B sandbox was closed."))
            for member in self._members:
                member.pool_closed = True
                self.retire(member)
            self._changed.notify_all()

    def close(self, *, exiting: bool = False) -> None:
        """Kill every machine, and wait for that. If E2B does not answer, the leases run out."""
        with self._changed:
            self._exiting |= exiting
            self.kill_all()
            closing = set(self._members)
            self._changed.wait_for(lambda: closing.isdisjoint(self._members), 2 * REQUEST_SECONDS)

    def _serve_waiters(self) -> None:
        """Lend idle machines, and start new ones for whoever still waits. Needs the lock."""
        while self._waiting and self._idle:
            waiter = self._waiting.popleft()
            if waiter.set_running_or_notify_cancel():
                waiter.set_result(self._idle.pop())  # the last one used, so that spare ones expire
        while len(self._starting) < len(self._waiting) and len(self._members) < self._quota.workers:
            member = PooledMachine()
            self._members.add(member)
            self._starting.add(member)
            threading.Thread(target=self._keep, args=[member], daemon=True).start()

    def _fail_waiters(self, error: Exception) -> None:
        """Each borrower gets a copy of the error, to carry its own run's attempts."""
        while self._waiting:
            waiter = self._waiting.popleft()
            if waiter.set_running_or_notify_cancel():
                waiter.set_exception(copy.copy(error))

    def _is_expired(self, member: PooledMachine) -> bool:
        now = time.monotonic()
        return (
            now - member.used_at > self._quota.idle_seconds
            or now - member.started_at > self._quota.max_age_seconds * _AGE_SHARE
            or member.machine.traffic > _MAX_TRAFFIC
        )

    def _keep(self, member: PooledMachine) -> None:
        """The life of one machine, on its own thread."""
        try:
            if self._wait_for_turn(member) and self._start(member):
                self._renew_until_retired(member)
                member.machine.kill()
        finally:
            with self._changed:
                self._starting.discard(member)
                self._members.remove(member)
                self._serve_waiters()
                self._changed.notify_all()

    def _wait_for_turn(self, member: PooledMachine) -> bool:
        """Keep to the rate of starts. Returns whether the machine is still wanted."""
        with self._changed:
            while len(self._starting) <= len(self._waiting) and not member.retired.is_set():
                if (now := time.monotonic()) >= self._next_start:
                    self._next_start = now + 1 / self._quota.starts_per_second
                    member.started_at = now
                    return True
                self._changed.wait(self._next_start - now)
            self._starting.remove(member)
        return False

    def _start(self, member: PooledMachine) -> bool:
        """Start the machine and lend it. Returns whether it started."""
        try:
            member.machine = self._start_machine()
        except (RequestError, ReflexionError) as error:
            with self._changed:
                if isinstance(error, ReflexionError):
                    self._fail_waiters(error)
                elif self._waiting:
                    self._back_off(error)
            return False
        with self._changed:
            self._starting.remove(member)
            self._refused_since = None
            if not member.retired.is_set():
                member.used_at = time.monotonic()
                self._idle.append(member)
                self._serve_waiters()
        return True

    def _back_off(self, fault: RequestError) -> None:
        """Delay the next start, or give up. Needs the lock.

        The plan may allow fewer machines than `workers`. So while any machine is running, the
        borrowers share it and the pool never gives up.
        """
        now = time.monotonic()
        if self._members == self._starting:
            if fault.status != 429:
                self._fail_waiters(fault.failed_start() if fault.is_permanent else fault)
                return
            # The account is at its limit, which passes as others finish.
            if self._refused_since is None:
                self._refused_since = now
                message = "Waiting up to %d s for an E2B sandbox (%s)."
                _log.warning(message, _ROOM_WAIT_SECONDS, fault)
            if now - self._refused_since >= _ROOM_WAIT_SECONDS:
                self._fail_waiters(fault.outage())
                return
        self._next_start = max(self._next_start, now + _PAUSE)

    def _renew_until_retired(self, member: PooledMachine) -> None:
        renewed_at = member.started_at
        while not member.retired.wait(_TICK):
            with self._changed:
                if member in self._idle and self._is_expired(member):
                    self.retire(member)
            if time.monotonic() - renewed_at >= _RENEW_SECONDS:
                renewed_at = time.monotonic()
                if not member.machine.renew():
                    self.retire(member)


@atexit.register
def _close_all() -> None:
    """Kill every machine when the process ends, since they cost money until then."""
    for pool in list(Pool.instances):
        if isinstance(pool, MachinePool):
            pool.close(exiting=True)
