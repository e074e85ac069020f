import asyncio
import sqlite3
import threading

import pytest
from langchain_core.language_models.fake_chat_models import FakeListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from reflexion_graph import (
    Brief,
    Budget,
    ComponentError,
    InputError,
    ModelOutage,
    Task,
    create_reflexion,
)
from reflexion_graph.episodes import EpisodeOutcome, ReAct
from reflexion_graph.testing import ScriptedModel
from tests.support.episodes import Corridor, Made, acts, observations

WIN = acts("right", "right", "right")


def graph_of(model, factory=Corridor, attempts=1, **options):
    actor = ReAct(model, factory, **options)
    return create_reflexion(actor, EpisodeOutcome(), budget=Budget(attempts=attempts))


def test_a_lost_trial_is_reflected_on_and_the_next_starts_afresh(run):
    reflection = "What failed: stuck.\nWhy: step 2 went left.\nNext: go right."
    model = ScriptedModel([*acts("left", "left", "left"), reflection, *WIN])
    made = Made()
    result = run(graph_of(model, made.make, attempts=2), "Walk.")

    assert (result["passed"], result["output"]) == (True, "You are at 3.")
    assert [a["verdict"]["status"] for a in result["attempts"]] == ["repeated", None]
    assert [(each.actions, each.closed) for each in made] == [(["left"] * 3, 1), (["right"] * 3, 1)]
    for shown in ("Reach 3.", "Step 2\n  action: left", '"left" kept giving the same result'):
        assert shown in model.prompts[3]
    for shown in (Corridor.instructions, "Walk.", "Reach 3.", "2. left", reflection):
        assert shown in model.prompts[4]
    assert result["usage"]["calls"] == 7


def test_requests_only_grow_at_their_end_within_and_across_trials():
    model = ScriptedModel([*acts("left", "right"), "Go right.", *acts("right", "right")])
    graph_of(model, attempts=2, max_steps=2).invoke({"task": "Walk."})
    assert model.prompts[1].startswith(model.prompts[0])
    assert model.prompts[3].startswith(model.prompts[0])


def test_lessons_and_guidance_are_shown():
    model = ScriptedModel(WIN)
    brief = Brief(task=Task(prompt="Walk {x}."), lessons=["Keep right."], guidance="Be terse.")
    ReAct(model, Corridor)(brief)
    assert all(text in model.prompts[0] for text in ("Walk {x}.", "- Keep right.", "Be terse."))


def test_a_factory_is_given_the_task_only_if_it_needs_an_argument(run):
    given = []

    def needs(task):
        given.append(task.metadata)
        return Corridor()

    def optional(size=3):
        given.append(size)
        return Corridor()

    for factory in (needs, optional):
        run(graph_of(ScriptedModel(WIN), factory), {"prompt": "Walk.", "metadata": {"level": 2}})
    assert given == [{"level": 2}, 3]


def test_parallel_trials_run_at_once_and_share_nothing(run):
    meeting = threading.Barrier(3, timeout=60)

    class Meeting(Corridor):
        def step(self, action):
            meeting.wait()
            return super().step(action)

    made = Made(Meeting)
    actor = ReAct(ScriptedModel(lambda prompt: "Action: right"), made.make)
    graph = create_reflexion(actor, EpisodeOutcome(), strategy="vote", budget=Budget(attempts=3))
    assert run(graph)["passed"]
    assert [(each.actions, each.closed) for each in made] == [(["right"] * 3, 1)] * 3


def test_an_environment_stays_on_one_thread(run):
    closed = []

    class Database:
        def __init__(self):
            self.connection = sqlite3.connect(":memory:")

        def reset(self):
            self.connection.execute("create table t as select 41 as n")

        def step(self, action):
            return self.connection.execute(action).fetchall()

        def close(self):
            closed.append(self.connection.close())

    model = ScriptedModel([*acts("select n + 1 from t", "select m from t"), "Answer: 42"])
    result = run(graph_of(model, Database))
    assert observations(result["attempts"][0])[:2] == [
        "[[42]]",
        "OperationalError: no such column: m",
    ]
    assert (result["output"], result["passed"], closed) == ("42", None, [None])


def test_the_factory_and_every_method_may_be_coroutines(run):
    inner = Corridor()

    class Remote:
        async def reset(self):
            await asyncio.sleep(0)
            return inner.reset()

        async def step(self, action):
            await asyncio.sleep(0)
            return inner.step(action)

        async def close(self):
            await asyncio.sleep(0)
            inner.close()

    async def connect():
        await asyncio.sleep(0)
        return Remote()

    assert run(graph_of(ScriptedModel(WIN), connect))["passed"]
    assert inner.closed == 1


def test_it_is_closed_after_an_outage_which_a_failing_close_does_not_hide(run):
    class Sticky(Corridor):
        def close(self):
            super().close()
            raise OSError("stuck")

    made = Made(Sticky)
    with pytest.raises(ModelOutage, match="down"):
        run(graph_of(ScriptedModel(["Action: right", ModelOutage("down")]), made.make))
    assert made[0].closed == 1


def test_it_is_closed_after_a_reset_that_crashes(run):
    class Broken(Corridor):
        def reset(self):
            raise KeyError("level")

    made = Made(Broken)
    with pytest.raises(ComponentError, match="KeyError: 'level'"):
        run(graph_of(ScriptedModel([]), made.make))
    assert made[0].closed == 1


@pytest.mark.parametrize("stage", ["making", "stepping"])
def test_a_cancelled_trial_returns_at_once_and_closes_when_it_can(stage):
    entered, release, closed = (threading.Event() for _ in range(3))

    def hang(now):
        if now == stage:
            entered.set()
            release.wait(60)

    class Slow(Corridor):
        def __init__(self):
            hang("making")

        def step(self, action):
            hang("stepping")
            return "Done."

        def close(self):
            closed.set()

    async def cancel():
        work = asyncio.ensure_future(graph_of(ScriptedModel(WIN), Slow).ainvoke({"task": "Walk."}))
        await asyncio.to_thread(entered.wait, 60)
        work.cancel()
        with pytest.raises(asyncio.CancelledError):
            await work

    asyncio.run(cancel())
    assert not closed.is_set()
    release.set()
    assert closed.wait(60)


@pytest.mark.slow
def test_a_trial_that_is_out_of_time_takes_no_further_step(run):
    release, closed = threading.Event(), threading.Event()

    class Slow(Corridor):
        def step(self, action):
            release.wait(60)
            return super().step(action)

        def close(self):
            closed.set()

    model = ScriptedModel(WIN)
    graph = create_reflexion(ReAct(model, Slow), EpisodeOutcome(), budget=Budget(seconds=0.5))
    assert run(graph)["stop_reason"] == "seconds"
    release.set()
    assert closed.wait(60)
    assert len(model.requests) <= 1


def test_tools_are_used_in_text_by_a_model_that_cannot_call_them(run):
    def double(number: int):
        return 2 * number

    model = FakeListChatModel(responses=["Action: double[21]", "Answer: 42"])
    assert observations(run(graph_of(model, [double]))["attempts"][0]) == ["42", ""]
    with pytest.raises(InputError, match="cannot call tools"):
        ReAct(model, [double], tool_calls=True)


def test_a_factory_of_tools_gives_each_trial_its_own(run):
    def tools():
        stack = []

        def push(item: str):
            stack.append(item)
            return len(stack)

        return [push]

    model = ScriptedModel(lambda prompt: AIMessage("Action: push[a]"))
    result = run(graph_of(model, tools, attempts=2, max_steps=2, tool_calls=False))
    assert [observations(attempt) for attempt in result["attempts"]] == [["1", "2"]] * 2


@tool
def ping() -> str:
    """Answers."""
    return "pong"


@pytest.mark.parametrize(
    ("environment", "options", "message"),
    [
        (Corridor(), {}, r"lambda: Corridor\(...\)"),
        (ping, {}, "a list of tools"),
        ("alfworld", {}, "not str"),
        (None, {}, "not NoneType"),
        ([], {}, "empty"),
        ([ping, ping.model_copy()], {}, "Two tools are named 'ping'"),
        ([lambda x: x], {}, "named function"),
        (lambda a, b: None, {}, "takes the task or nothing"),
        (Corridor, {"max_steps": 0}, "max_steps"),
        (Corridor, {"max_steps": None}, "max_steps"),
        (Corridor, {"max_repeats": 1}, "2 or more"),
        (Corridor, {"context_tokens": 1.5}, "context_tokens"),
    ],
)
def test_a_mistake_is_refused_when_the_actor_is_built(environment, options, message):
    with pytest.raises(InputError, match=message):
        ReAct(ScriptedModel([]), environment, **options)


def test_a_factory_that_makes_no_environment_is_named(run):
    def search(query):
        return "results"

    with pytest.raises(InputError, match=r"'search' returned 'results'.*put it in a list"):
        run(graph_of(ScriptedModel([]), search))
