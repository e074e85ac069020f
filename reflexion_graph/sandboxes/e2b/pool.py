"""The pool of machines: starts, lends, renews and kills them, within the E2B plan's limits.

Those requests run on the pool's own threads, and a borrower only waits for the result. So a
cancellation or Ctrl-C cannot leave a machine running that the pool does not know of.
"""

import asyncio
import atexit
import copy
import functools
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
from reflexion_graph.errors import ReflexionError
from reflexion_graph.records import Record
from reflexion_graph.sandboxes.base import Amount, FinalOutage
from reflexion_graph.sandboxes.e2b.sdk import BRIEF_SECONDS, LEASE_SECONDS, Fault, Machine

_RENEW_SECONDS = LEASE_SECONDS / 4
_TICK = 1.0
_PAUSES = (0.5, 1.0, 2.0)
"""Seconds before each retry of a failed start. The SDK has already obeyed `Retry-After`."""
_AGE_SHARE = 0.9
"""A machine gets no new job after this share of `max_age_seconds`."""
_MOST_TRAFFIC = 50 << 20
"""A machine is replaced after this many characters: Jupyter keeps every cell and its output."""


_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()


class Quota(Record):
    workers: PositiveInt
    starts_per_second: Amount
    max_age_seconds: Amount
    idle_seconds: Amount


@dataclass(eq=False)
class Member:
    """A machine, and the pool's record of it."""

    machine: Machine
    born: float
    renewed: float
    used: float
    traffic: int = 0
    """The characters of all its cells and answers."""
    doubted: bool = False
    """Another machine vanished, so this one is not lent until a renewal shows it is alive."""
    dismissed: bool = False
    """The pool was closed, which killed it."""


class Pool:
    """Lends machines in the order asked, to any thread and any event loop."""

    def __init__(self, quota: Quota, start: Callable[[], Machine]) -> None:
        self._quota = quota
        self._start_machine = start
        self._shut = False
        self.forget()

    def forget(self) -> None:
        """Empty the pool without killing anything. A forked child must not use its parent's."""
        self._changed = threading.Condition()  # re-entrant, for the SIGTERM handler
        self._waiting: deque[Future[Member]] = deque()
        self._idle: list[Member] = []
        self._lent: set[Member] = set()
        self._ending: set[Member] = set()
        self._starting = self._refusals = self._closings = 0
        self._next_start = self._last_refusal = 0.0
        self._kept = False

    async def take(self) -> Member:
        """A machine for one borrower, who must `give_back` or `retire` it."""
        turn: Future[Member] = Future()
        try:
            with self._changed:
                if self._shut:
                    raise FinalOutage("The E2B sandbox is closed, since the process is ending.")
                self._waiting.append(turn)
                self._tend()
            return await dual.either(turn.result, lambda: asyncio.wrap_future(turn))
        except BaseException:
            with self._changed:
                if turn in self._waiting:
                    self._waiting.remove(turn)
                if not turn.cancel() and turn.exception() is None:
                    self.give_back(turn.result())
            raise

    def give_back(self, member: Member) -> None:
        with self._changed:
            if member in self._lent:
                self._lent.remove(member)
                member.used = time.monotonic()
                self._idle.append(member)
                self._tend()

    def retire(self, member: Member, *, lost: bool = False) -> None:
        """Kill a borrowed machine. If it was `lost`, check that the idle ones are still alive."""
        with self._changed:
            self._end(member)
            if lost:
                for other in self._idle:
                    if not other.doubted:
                        other.doubted = True
                        _in_background(self._renew, other)

    def dismiss(self) -> None:
        """Begin to kill every machine, those still starting too."""
        with self._changed:
            self._closings += 1
            self._refuse(lambda: FinalOutage("The E2B sandbox was closed."))
            for member in (*self._idle, *self._lent):
                member.dismissed = True
                self._end(member)

    def close(self, *, for_good: bool = False) -> None:
        """Kill every machine, and wait for that. If E2B does not answer, the leases run out."""
        with self._changed:
            self._shut |= for_good
            self.dismiss()
            self._changed.wait_for(lambda: not (self._starting or self._ending), 2 * BRIEF_SECONDS)

    def _tend(self) -> None:
        """Retire, lend and start machines as needed.

        From here on, a method either takes the lock itself or is called with it held.
        """
        now = time.monotonic()
        for member in [member for member in self._idle if self._is_spent(member, now)]:
            self._end(member)
        self._lend()
        if self._wants_machine() and now >= self._next_start:
            self._next_start = now + 1 / self._quota.starts_per_second
            self._starting += 1
            _in_background(self._start, now, self._closings)
        if self._waiting:
            if not self._kept:
                threading.Thread(target=self._keep, name="reflexion-e2b", daemon=True).start()
                self._kept = True
            self._changed.notify_all()

    def _is_spent(self, member: Member, now: float) -> bool:
        return (
            now - member.used > self._quota.idle_seconds
            or now - member.born > self._quota.max_age_seconds * _AGE_SHARE
            or member.traffic > _MOST_TRAFFIC
        )

    def _lend(self) -> None:
        """Lend the most recently used machine first, so that spare ones time out."""
        ready = [member for member in self._idle if not member.doubted]
        while self._waiting and ready:
            turn = self._waiting.popleft()
            if turn.set_running_or_notify_cancel():
                member = ready.pop()
                self._idle.remove(member)
                self._lent.add(member)
                turn.set_result(member)

    def _wants_machine(self) -> bool:
        coming = self._starting + len(self._idle)
        alive = coming + len(self._lent) + len(self._ending)
        return len(self._waiting) > coming and alive < self._quota.workers

    def _refuse(self, error: Callable[[], ReflexionError]) -> None:
        """Fail every waiting borrower. Each gets its own error, to carry its run's attempts."""
        self._refusals = 0
        while self._waiting:
            turn = self._waiting.popleft()
            if turn.set_running_or_notify_cancel():
                turn.set_exception(error())

    def _end(self, member: Member) -> None:
        if member in self._idle:
            self._idle.remove(member)
        elif member in self._lent:
            self._lent.remove(member)
        else:
            return
        self._ending.add(member)
        _in_background(self._kill, member)

    def _keep(self) -> None:
        """The timer thread: renews leases, and runs until there is no machine or borrower."""
        with self._changed:
            while self._waiting or self._starting or self._idle or self._lent:
                self._tend()
                now = time.monotonic()
                for member in (*self._idle, *self._lent):
                    if now - member.renewed >= _RENEW_SECONDS:
                        member.renewed = now
                        _in_background(self._renew, member)
                pause = self._next_start - now if self._wants_machine() else _TICK
                self._changed.wait(min(pause, _TICK))
            self._kept = False

    def _start(self, began: float, closings: int) -> None:
        try:
            machine = self._start_machine()
        except (Fault, ReflexionError) as error:
            with self._changed:
                self._starting -= 1
                if isinstance(error, ReflexionError):
                    self._refuse(functools.partial(copy.copy, error))
                elif closings == self._closings:
                    self._note_refusal(error, began)
                self._changed.notify_all()
            return
        with self._changed:
            self._starting -= 1
            self._refusals = 0
            member = Member(machine, born=began, renewed=began, used=time.monotonic())
            self._idle.append(member)
            if closings != self._closings:
                self._end(member)
            self._lend()

    def _note_refusal(self, fault: Fault, began: float) -> None:
        """Back off after a failed start, and give up only if no machine is running.

        The plan may allow fewer machines than `workers`, and borrowers then share those.
        """
        if began < self._last_refusal:  # starts that overlap count as one try
            return
        now = self._last_refusal = time.monotonic()
        hopeless = fault.is_lasting or self._refusals >= len(_PAUSES)
        if hopeless and not (self._idle or self._lent):
            self._refuse(fault.failed_start)
        else:
            pause = _PAUSES[min(self._refusals, len(_PAUSES) - 1)]
            self._next_start = max(self._next_start, now + pause)
            self._refusals += 1

    def _renew(self, member: Member) -> None:
        gone = False
        try:
            member.machine.renew()
        except Fault as fault:  # a lease outlasts a few failed renewals
            gone = fault.status == 404
        with self._changed:
            member.doubted = False
            if gone:
                self._end(member)
            self._tend()

    def _kill(self, member: Member) -> None:
        member.machine.kill()
        with self._changed:
            self._ending.remove(member)
            self._changed.notify_all()


def _in_background(work: Callable[..., None], *args: Any) -> None:
    try:
        threading.Thread(target=work, args=args, name="reflexion-e2b", daemon=True).start()
    except RuntimeError:  # some versions of Python start no thread once they are exiting
        work(*args)


def close_at_exit(pool: Pool) -> None:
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
        os.register_at_fork(after_in_child=_forget_all)


def _close_all() -> None:
    for pool in list(_pools):
        pool.close(for_good=True)


def _forget_all() -> None:
    for pool in list(_pools):
        pool.forget()


def _terminate(number: int, frame: FrameType | None) -> None:
    """Kill the machines, then end as the signal would have ended the process."""
    signal.signal(number, signal.SIG_DFL)
    _close_all()
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # PID 1 in a container ignores the default action
