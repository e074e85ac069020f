import asyncio
import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from reflexion_graph import SandboxOutage
from reflexion_graph.dual import run_sync
from reflexion_graph.sandboxes.e2b.pool import MachinePool, Quota
from reflexion_graph.sandboxes.e2b.sdk import Machine
from tests.support.e2b_server import KEY, until

pytestmark = pytest.mark.slow

QUOTA = Quota(workers=4, starts_per_second=1000, max_age_seconds=3600, idle_seconds=3600)


@pytest.fixture
def open_pool(server, monkeypatch):
    monkeypatch.setattr("reflexion_graph.sandboxes.e2b.pool._TICK", 0.02)
    pools = []

    def open_pool(**quota):
        pools.append(MachinePool(QUOTA.replace(**quota), functools.partial(Machine, KEY, None)))
        return pools[-1]

    yield open_pool
    for pool in pools:
        pool.close()


def acquire(pool):
    return run_sync(pool.acquire())


async def acquire_many(pool, count):
    return await asyncio.gather(*(pool.acquire() for _ in range(count)))


def test_starts_keep_to_the_rate(server, open_pool):
    began = time.monotonic()
    asyncio.run(acquire_many(open_pool(starts_per_second=10), 4))
    arrivals = [arrival - began for arrival, *_ in server.requests["create"]]
    assert [arrival >= n / 10 for n, arrival in enumerate(arrivals)] == [True] * 4


@pytest.mark.parametrize(("workers", "plan"), [(1, 20), (4, 1)])
def test_borrowers_take_turns_within_the_setting_and_the_plan(server, open_pool, workers, plan):
    server.most = plan
    pool, order = open_pool(workers=workers), []
    first = acquire(pool)

    async def borrow(n):
        member = await pool.acquire()
        order.append(n)
        pool.release(member)

    async def queue_up():
        tasks = [asyncio.create_task(borrow(n)) for n in range(5)]
        await asyncio.sleep(0)
        if plan < workers:  # more refusals than would end a pool with no machine
            await asyncio.to_thread(until, lambda: len(server.requests["create"]) > 80)
        tasks.pop(2).cancel()
        pool.release(first)
        await asyncio.gather(*tasks)

    asyncio.run(queue_up())
    assert (order, len(server.boxes)) == ([0, 1, 3, 4], 1)


def test_refusals_that_outlast_the_sdks_retries_are_waited_out(server, open_pool):
    server.faults["create"] += [429] * 9
    acquire(open_pool())
    assert (len(server.requests["create"]), len(server.boxes)) == (10, 1)


def test_endless_refusals_give_each_borrower_its_own_outage(server, open_pool, monkeypatch):
    monkeypatch.setattr("reflexion_graph.sandboxes.e2b.pool._ROOM_WAIT_SECONDS", 0.1)
    server.most = 0
    pool = open_pool()

    async def both():
        return await asyncio.gather(pool.acquire(), pool.acquire(), return_exceptions=True)

    first, second = asyncio.run(both())
    assert first is not second
    assert all(isinstance(e, SandboxOutage) and "rate limit" in str(e) for e in (first, second))
    server.most = 1
    assert acquire(pool)


def test_a_pool_with_no_machine_waits_for_room_in_the_account(server, open_pool, caplog):
    server.most = 1
    first, second = open_pool(), open_pool()
    acquire(first)
    with ThreadPoolExecutor(1) as threads:
        waiter = threads.submit(acquire, second)
        until(lambda: waiter.done() or len(server.requests["create"]) > 80)
        first.close()
        assert waiter.result()
    assert caplog.text.count("Waiting up to 300 s for an E2B sandbox") == 1


def test_a_waiting_pool_gets_a_machine_once_anothers_has_expired(server, open_pool):
    server.most = 1
    first = open_pool(idle_seconds=0.05)
    first.release(acquire(first))
    acquire(open_pool())
    assert [box.ended for box in server.boxes] == ["killed", None]


def test_leases_are_renewed_lent_or_idle_and_past_a_failure(server, open_pool, monkeypatch):
    monkeypatch.setattr("reflexion_graph.sandboxes.e2b.pool._RENEW_SECONDS", 0.02)
    server.faults["renew"].append(500)
    pool = open_pool()
    pool.release(asyncio.run(acquire_many(pool, 2))[0])
    until(lambda: all(box.renewals >= 3 for box in server.boxes))
    assert (len(server.alive(after=30)), server.alive(after=60)) == (2, [])


def test_an_idle_machine_is_killed_but_not_a_lent_one(server, open_pool):
    pool = open_pool(idle_seconds=0.05)
    acquire(pool)
    pool.release(acquire(pool))
    until(lambda: server.boxes[1].ended)
    assert [box.ended for box in server.boxes] == [None, "killed"]


@pytest.mark.parametrize("wear", ["age", "traffic"])
def test_a_worn_machine_is_replaced(server, open_pool, wear):
    pool = open_pool(workers=1)
    old = acquire(pool)
    if wear == "age":
        old.started_at -= 3300
    else:
        old.machine.traffic = 10**8
    pool.release(old)
    assert acquire(pool) is not old
    assert ([box.ended for box in server.boxes], server.peak) == (["killed", None], 1)


def test_after_one_loss_no_other_vanished_machine_is_lent(server, open_pool):
    pool = open_pool()
    lost, *others = asyncio.run(acquire_many(pool, 4))
    for member in others:
        pool.release(member)
    for box in server.boxes:
        box.end("vanished")
    pool.retire(lost, lost=True)
    assert acquire(pool) not in others


def test_a_machine_that_starts_while_the_pool_closes_is_killed(server, open_pool):
    pool, may_start = open_pool(), threading.Event()
    server.faults["create"].append(may_start.wait)
    with ThreadPoolExecutor(2) as threads:
        waiter = threads.submit(acquire, pool)
        until(lambda: server.requests["create"])
        closing = threads.submit(pool.close)
        assert "was closed" in str(waiter.exception())
        may_start.set()
        closing.result()
    until(lambda: [box.ended for box in server.boxes] == ["killed"])


def test_a_borrower_cancelled_as_its_turn_comes_passes_the_machine_on(server, open_pool):
    pool = open_pool(workers=1)
    member = acquire(pool)

    async def cancel_late():
        task = asyncio.create_task(pool.acquire())
        await asyncio.sleep(0)
        pool.release(member)
        task.cancel()
        return await pool.acquire()

    assert asyncio.run(cancel_late()) is member


def test_a_failed_kill_is_a_warning(server, open_pool, caplog):
    pool = open_pool()
    acquire(pool)
    server.faults["kill"].append(500)
    pool.close()
    until(lambda: "box0 could not be killed" in caplog.text)
