"""The graph's checkpoints, and its lessons, on a real PostgreSQL."""

import asyncio
import gc

import pytest

from reflexion_graph import Budget, InputError, ModelOutage, Outage, create_reflexion, nodes
from reflexion_graph.memory import Lessons
from reflexion_graph.testing import ScriptedModel
from tests.support.agents import Outbox, agent_of
from tests.support.lessons import DATES, texts
from tests.support.parts import THREAD, Recorder, calling, outputs, scoring


@pytest.fixture(params=["sync", "async"])
def call(request, postgres):
    """Calls a method of a graph that is built anew, on a new connection, as a worker would."""
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

    def blocking(build, method, *args, **options):
        with PostgresSaver.from_conn_string(postgres) as saver:
            saver.setup()
            value = getattr(build(saver), method)(*args, **options)
            return list(value) if method == "get_state_history" else value

    async def waiting(build, method, *args, **options):
        async with AsyncPostgresSaver.from_conn_string(postgres) as saver:
            await saver.setup()
            value = getattr(build(saver), f"a{method}")(*args, **options)
            return [item async for item in value] if method == "get_state_history" else await value

    if request.param == "sync":
        return blocking
    return lambda *args, **options: asyncio.run(waiting(*args, **options))


def building(actor, evaluator, **options):
    return lambda saver: create_reflexion(
        actor, evaluator, lambda t, a: f"note {a.id}", checkpointer=saver, **options
    )


def test_a_run_resumes_after_an_outage_and_the_next_starts_clean(call, postgres):
    def down_at_the_third(brief):
        if brief.seed == 3:
            raise ModelOutage("down")
        return f"draft {brief.seed}"

    lessons, actor = Lessons(postgres), Recorder()
    broken = building(down_at_the_third, scoring(0.1, 0.2, 1), memory=lessons)
    mended = building(actor, scoring(0.1, 0.2, 1), memory=lessons)
    with pytest.raises(ModelOutage):
        call(broken, "invoke", {"task": DATES}, THREAD, context={"user_id": "ada"})
    result = call(mended, "invoke", None, THREAD)["result"]
    assert outputs(result) == ["draft 1", "draft 2", "draft 3"]
    assert [brief.reflections for brief in actor.briefs] == [["note 1", "note 2"]]
    assert texts(lessons.list(user_id="ada")) == ["note 2", "note 1"]

    call(building(actor, scoring(1), memory=lessons), "invoke", {"task": "Next."}, THREAD)
    state = call(mended, "get_state", THREAD).values
    assert outputs(state) == outputs(state["result"]) == ["draft 1"]


@pytest.mark.parametrize("task", ["a\0b", "a\ud83db"])
def test_a_task_that_jsonb_refuses_is_kept(call, task):
    actor = Recorder()
    assert call(building(actor, scoring(1)), "invoke", {"task": task}, THREAD)["result"]["passed"]
    assert actor.briefs[0].task.prompt == task


def test_a_checkpointer_with_no_tables_asks_for_its_setup(postgres):
    from langgraph.checkpoint.postgres import PostgresSaver

    with (
        PostgresSaver.from_conn_string(postgres) as saver,
        pytest.raises(InputError, match="setup"),
    ):
        building(Recorder(), scoring(1))(saver).invoke({"task": DATES}, THREAD)


@pytest.mark.slow
def test_a_database_restart_loses_no_finished_attempt(control):
    from langgraph.checkpoint.postgres import PostgresSaver
    from psycopg.rows import dict_row
    from psycopg_pool import ConnectionPool

    def restarting_at(seed):
        def actor(brief):
            if brief.seed == seed:
                control("restart")
            return f"draft {brief.seed}"

        return Recorder(actor)

    evaluator = scoring(0.1, 0.2, 0.3, 1)
    with PostgresSaver.from_conn_string(control.url) as saver:
        saver.setup()
        graph = building(restarting_at(3), evaluator)(saver)
        with pytest.raises(Outage, match=r"checkpointer \(PostgresSaver\).*connection") as caught:
            graph.invoke({"task": DATES}, THREAD, durability="sync")
    assert outputs(caught.value.result) == ["draft 1", "draft 2", "draft 3"]

    # A pool that checks its connections carries the resumed run through a second restart.
    actor, settings = restarting_at(4), {"autocommit": True, "row_factory": dict_row}
    check = ConnectionPool.check_connection
    with ConnectionPool(control.url, min_size=1, kwargs=settings, check=check) as pool:
        graph = building(actor, evaluator)(PostgresSaver(pool))
        result = graph.invoke(None, THREAD, durability="sync")["result"]
    assert outputs(result) == ["draft 1", "draft 2", "draft 3", "draft 4"]
    assert [brief.seed for brief in actor.briefs] == [3, 4]


@pytest.mark.parametrize("edited", [False, True])
def test_a_fork_has_none_of_the_other_branchs_attempts(call, edited):
    first = building(Recorder(), scoring(0.1, 0.2, 0.3, 0.4), budget=Budget(attempts=4))
    call(first, "invoke", {"task": DATES}, THREAD)
    history = call(first, "get_state_history", THREAD)
    point = next(s for s in history if s.next == ("plan",) and len(s.values["attempts"]) == 1)
    start, changed = point.config, {"attempts": [{"id": "1", "output": "edited 1"}]}
    if edited:
        start = call(first, "update_state", start, changed, as_node="evaluate")

    second = building(lambda brief: f"other {brief.seed}", scoring(0.1, 1))
    result = call(second, "invoke", None, start)["result"]
    assert outputs(result) == ["edited 1" if edited else "draft 1", "other 2"]
    stored = call(second, "get_state", THREAD).values
    assert nodes.result_of(stored, "passed").dump() == result
    assert call(first, "get_state", history[0].config).values == history[0].values


def test_the_journal_of_once_calls_is_kept(call):
    outbox, script = Outbox(), [calling("send", to="bob"), "draft 1", ModelOutage("down")]
    model = ScriptedModel([*script, calling("send", to="bob"), "draft 2"])

    def build(saver):
        options = {"tools": [outbox.tool], "once": ["send"], "agent": {"checkpointer": saver}}
        return agent_of(model, scoring(0, 1), **options)

    with pytest.raises(ModelOutage):
        call(build, "invoke", {"messages": "Go."}, THREAD)
    gc.collect()  # so that only the database has the journal
    assert (call(build, "invoke", None, THREAD)["result"]["passed"], outbox.sent) == (True, ["bob"])
