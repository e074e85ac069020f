import asyncio
import sqlite3
import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore

from reflexion_graph import ComponentError, Outage
from reflexion_graph.memory import Lessons
from tests.support.lessons import DATES, MORE_DATES, ZONES, learner, teach, texts
from tests.support.parts import THREAD, outputs


class AsyncOnly(BaseStore):
    def __init__(self):
        self.inner, self.faults = InMemoryStore(), []

    def batch(self, ops):
        raise NotImplementedError

    async def abatch(self, ops):
        await asyncio.sleep(0)
        results = self.inner.batch(ops)
        if self.faults and (fault := self.faults.pop(0)):  # the write is made, and its answer lost
            raise fault
        return results


def test_an_async_only_store(run):
    graph = learner(Lessons(shared=True), store=AsyncOnly())
    run(graph, DATES)
    assert outputs(run(graph, MORE_DATES)) == ["good"]


def test_a_sync_only_store_is_kept_off_the_event_loop():
    connection = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
    threads = set()
    connection.set_trace_callback(lambda statement: threads.add(threading.current_thread()))
    graph = learner(Lessons(shared=True), store=SqliteStore(connection))
    results = [asyncio.run(graph.ainvoke({"task": task})) for task in (DATES, MORE_DATES)]
    connection.close()
    assert outputs(results[1]["result"]) == ["good"]
    assert threads and threading.current_thread() not in threads


def test_langgraphs_async_store_serves_its_loop_and_other_threads(tmp_path):
    async def main():
        async with AsyncSqliteStore.from_conn_string(str(tmp_path / "l.db")) as store:
            graph = learner(Lessons(shared=True), store=store)
            await graph.ainvoke({"task": DATES})
            return await asyncio.to_thread(graph.invoke, {"task": MORE_DATES})

    assert outputs(asyncio.run(main())["result"]) == ["good"]
    assert texts(Lessons(tmp_path / "l.db").list()) == [ZONES]


def test_every_operation_may_be_retried_without_counting_twice(run, no_backoff):
    store = AsyncOnly()
    teach(Lessons(store))
    store.faults = [ConnectionResetError(), None] * 50
    run(learner(Lessons(store, shared=True), "Strip it."), MORE_DATES)
    assert [(x.text, x.recalled) for x in Lessons(store).list()] == [("Strip it.", 0), (ZONES, 1)]


def test_an_outage_at_the_end_keeps_the_result_and_can_be_resumed(run, no_backoff):
    store = AsyncOnly()
    graph = learner(Lessons(store), checkpointer=InMemorySaver())
    run(graph, DATES, THREAD, interrupt_before=["remember"])
    store.faults = [ConnectionResetError("gone")] * 6
    with pytest.raises(Outage, match=r"\(AsyncOnly\) is unavailable after 6 tries: gone") as raised:
        run(graph, None, THREAD)
    assert raised.value.result["output"] == "good"
    assert run(graph, None, THREAD)["passed"]
    assert texts(Lessons(store).list()) == [ZONES]


def test_a_bug_in_a_store_is_not_retried(run):
    store = AsyncOnly()
    store.faults = [KeyError("bug")]
    with pytest.raises(ComponentError, match="KeyError"):
        run(learner(Lessons(store)))


def test_a_stores_time_to_live_applies(tmp_path):
    with SqliteStore.from_conn_string(":memory:", ttl={"default_ttl": 5}) as store:
        teach(Lessons(store))
        assert store.conn.execute("SELECT ttl_minutes FROM store").fetchall() == [(5,)]
