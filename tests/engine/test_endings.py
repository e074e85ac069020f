"""However a run ends, the outside state is left on the best that was judged."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from reflexion_graph import Budget, ReflexionMiddleware, create_reflexion, dual
from reflexion_graph.testing import ScriptedModel
from tests.engine.test_snapshots import Board
from tests.support.parts import THREAD, calling

TASK = {"task": "Go."}


def second_attempt(board, then):
    """An actor whose second attempt edits the board, and then calls `then`."""

    async def actor(brief):
        board.actor(brief)
        if brief.seed == 2:
            await then()
        return "Done."

    return actor


async def cancelled(work, ready):
    run = asyncio.ensure_future(work)
    await asyncio.to_thread(ready.wait)
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run


def test_a_cancelled_run_leaves_the_best_state(build):
    board, ready = Board(_1=0.5), threading.Event()

    async def hang():
        ready.set()
        await asyncio.Event().wait()

    asyncio.run(cancelled(build(second_attempt(board, hang), board).ainvoke(TASK), ready))
    assert (board.text, board.released) == ("_1", 1)


def test_ctrl_c_leaves_the_best_state(build):
    def actor(brief):
        board.actor(brief)
        if brief.seed == 2:
            raise KeyboardInterrupt
        return "Done."

    with pytest.raises(KeyboardInterrupt):
        build(actor, board := Board(_1=0.5)).invoke(TASK)
    assert (board.text, board.released) == ("_1", 1)


def test_a_pause_is_no_ending(run, build):
    def actor(brief):
        board.actor(brief)
        return interrupt("May I?")

    graph = build(actor, board := Board(_1=1.0), checkpointer=InMemorySaver())
    run(graph, config=THREAD)
    assert (board.text, board.released) == ("_1", 1)
    assert run(graph, Command(resume="Yes."), THREAD)["passed"]


@pytest.mark.parametrize("step", ["prepare", "act"])
def test_a_stream_that_is_closed_between_steps_leaves_the_best_state(step):
    board = Board(_1=0.5)
    stream = create_reflexion(board.actor, board).stream(TASK, stream_mode="updates")
    next(update for update in stream if step in update)
    stream.close()
    assert (board.text, board.released) == ("_", 1)


@pytest.fixture
def late_editor(monkeypatch):
    """A board, and an actor that blocks until the run waits for it, and edits only then."""
    board, awaited, wait = Board(), threading.Event(), dual.wait

    def waiting(futures, timeout=None):
        if timeout is None:
            awaited.set()
        return wait(futures, timeout)

    def actor(brief):
        actor.ready.set()
        awaited.wait()
        board.text = actor.wrote = "late"
        return "Done."

    actor.ready = threading.Event()
    monkeypatch.setattr(dual, "wait", waiting)
    yield board, actor
    awaited.set()


def test_a_cancelled_actor_that_blocks_is_waited_for(late_editor):
    board, actor = late_editor
    asyncio.run(cancelled(create_reflexion(actor, board).ainvoke(TASK), actor.ready))
    assert (actor.wrote, board.text) == ("late", "_")


@pytest.mark.slow
@pytest.mark.parametrize("way", ["ainvoke", "thread"])
def test_an_actor_that_blocks_past_the_deadline_is_waited_for(late_editor, way):
    board, actor = late_editor
    graph = create_reflexion(actor, board, budget=Budget(seconds=1))
    with ThreadPoolExecutor() as pool:
        threaded = way == "thread"
        out = (
            pool.submit(graph.invoke, TASK).result()
            if threaded
            else asyncio.run(graph.ainvoke(TASK))
        )
    assert (out["result"]["stop_reason"], actor.wrote, board.text) == ("seconds", "late", "_")


@pytest.mark.slow
def test_on_the_main_thread_an_actor_is_interrupted_at_the_deadline():
    def actor(brief):
        try:
            board.text = "half"
            time.sleep(600)
        finally:
            board.judged.append("stopped")

    result = create_reflexion(actor, board := Board(), budget=Budget(seconds=1)).invoke(TASK)
    assert (result["result"]["stop_reason"], board.judged, board.text) == (
        "seconds",
        ["stopped"],
        "_",
    )


def agent_on(board, script, fault, *outer, **options):
    def append(letter: str) -> str:
        """Append a letter."""
        if letter == "!":
            return fault()
        board.text += letter
        return "ok"

    lines = [calling("append", letter=line) if len(line) == 1 else line for line in script]
    check = ReflexionMiddleware(board, lambda task, attempt: "Again.")
    return create_agent(ScriptedModel(lines), [append], middleware=[*outer, check], **options)


def failing_once(error):
    errors = [error]

    def fault():
        if errors:
            raise errors.pop()
        return "ok"

    return fault


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_the_middleware_leaves_the_best_state_and_a_resume_goes_on_with_the_attempt(error):
    board, script = Board(_a=0.5, _abc=1.0), ["a", "Done.", "b", "!", "c", "Done."]
    agent = agent_on(board, script, failing_once(error()), checkpointer=InMemorySaver())
    with pytest.raises(error):
        agent.invoke({"messages": "Go."}, THREAD)
    assert board.text == "_a"
    assert agent.invoke(None, THREAD)["result"]["passed"]
    assert board.text == "_abc"


@pytest.mark.parametrize("retries", [0, 1])
def test_a_tools_error_that_other_middleware_handles_costs_no_work(retries):
    board, retry = Board(_ab=1.0), ToolRetryMiddleware(max_retries=retries, initial_delay=0)
    agent = agent_on(board, ["a", "!", "b", "Done."], failing_once(ValueError()), retry)
    assert agent.invoke({"messages": "Go."})["result"]["passed"]
    assert board.judged == ["_ab"]


def test_a_cancelled_agent_waits_for_its_tool():
    board, ready, go_on = Board(_a=0.5), threading.Event(), threading.Event()

    def late():
        ready.set()
        go_on.wait()
        board.text = "late"
        return "ok"

    async def main():
        agent = agent_on(board, ["a", "Done.", "!"], late)
        run = asyncio.ensure_future(agent.ainvoke({"messages": "Go."}))
        await asyncio.to_thread(ready.wait)
        run.cancel()
        asyncio.get_running_loop().call_later(0.05, go_on.set)
        await asyncio.wait([run])
        return run.cancelled()

    assert asyncio.run(main()) and board.text == "_a"
