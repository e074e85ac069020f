import asyncio
import itertools
import sqlite3
import threading
from contextlib import closing

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, before_model
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from reflexion_graph import Budget, ModelOutage, Outage, ReflexionMiddleware, Verdict
from reflexion_graph.strategies import STRATEGIES
from reflexion_graph.testing import ScriptedModel
from tests.support.parts import THREAD, calling, outputs, scoring, using


@pytest.fixture(params=["invoke", "ainvoke"])
def chat(request):
    def chat(agent, said="Write it.", config=None):
        value = {"messages": [("user", said)]} if isinstance(said, str) else said
        if request.param == "invoke":
            return agent.invoke(value, config)
        return asyncio.run(agent.ainvoke(value, config))

    return chat


@tool
def look_up(word: str) -> str:
    """Look a word up."""
    return f"entry for {word}"


def hint(task, attempt):
    return f"hint {attempt.id}"


def agent_of(model, evaluator, reflector=hint, tools=(), agent=None, **options):
    middleware = [ReflexionMiddleware(evaluator, reflector, **options)]
    return create_agent(model, tools, middleware=middleware, **agent or {})


def texts(state):
    return [message.text for message in state["messages"]]


def test_the_conversation_ends_on_the_best_answer_with_no_critique(chat):
    model = ScriptedModel(["draft 1", "draft 2", "draft 3"])
    state = chat(agent_of(model, scoring(0.3, 0.7, 0), budget=Budget(attempts=3)))
    assert state.keys() == {"messages", "result"}
    assert texts(state) == ["Write it.", "draft 2"]
    assert (state["result"]["output"], state["result"]["passed"]) == ("draft 2", False)
    asked, answered, advice = model.requests[1]
    assert (asked.text, answered.text) == ("Write it.", "draft 1")
    assert "fault in draft 1" in advice.text
    assert "hint 1" in advice.text


def test_the_agents_own_model_reflects_and_every_call_is_counted(chat):
    model = ScriptedModel([using("draft 1", 10), using("my own hint", 100), using("draft 2", 1000)])
    result = chat(agent_of(model, scoring(0, 1), None))["result"]
    assert "my own hint" in model.prompts[2]
    by_role = {role: used["total_tokens"] for role, used in result["usage"]["by_role"].items()}
    assert by_role == {"actor": 1010, "reflector": 100}


def test_a_revision_keeps_the_tool_calls_and_the_reflector_sees_them(chat):
    script = [calling("look_up", word="cat"), "draft 1", calling("look_up", word="dog"), "draft 2"]
    model, reflector = ScriptedModel(script), ScriptedModel(["why"])
    state = chat(agent_of(model, scoring(0, 1), reflector, [look_up]))
    assert texts(state) == ["Write it.", "", "entry for cat", "", "entry for dog", "draft 2"]
    assert 'look_up({"word": "cat"})\n  observation: entry for cat' in reflector.prompts[0]
    kinds = [message.type for message in model.requests[3]]
    assert kinds == ["human", "ai", "tool", "ai", "human", "ai", "tool"]
    assert not any(m.response_metadata for m in state["messages"] if m.type == "tool")


def test_an_earlier_best_comes_back_with_its_own_tool_calls(chat):
    script = [calling("look_up", word="cat"), "draft 1", calling("look_up", word="dog"), "draft 2"]
    options = {"strategy": "resample", "budget": Budget(attempts=2)}
    model = ScriptedModel(script)
    state = chat(agent_of(model, scoring(0.5, 0), tools=[look_up], **options))
    assert texts(state) == ["Write it.", "", "entry for cat", "draft 1"]
    assert model.prompts[2] == "Write it."


def test_each_turn_of_a_thread_is_its_own_run(chat):
    model, tasks = ScriptedModel(["draft 1", "draft 2", "next 1", "next 2"]), []

    def evaluator(task, draft):
        tasks.append(task.prompt)
        return draft.output.endswith("2")

    agent = agent_of(model, evaluator, agent={"checkpointer": InMemorySaver()})
    chat(agent, "First.", THREAD)
    state = chat(agent, "Second.", THREAD)
    assert texts(state) == ["First.", "draft 2", "Second.", "next 2"]
    assert outputs(state["result"]) == ["next 1", "next 2"]
    assert "hint" not in model.prompts[2]
    assert tasks[0] == "First."
    assert all(part in tasks[2] for part in ("human: First.", "ai: draft 2", "answer:\nSecond."))


class City(BaseModel):
    name: str


@pytest.mark.parametrize("tools", [[], [look_up]])
def test_the_best_structured_response_is_restored(chat, tools):
    model = ScriptedModel([calling("City", name="Oslo"), calling("City", name="Bergen")])
    agent = agent_of(
        model,
        lambda task, draft: 0.5 * (draft.output["name"] == "Oslo"),
        tools=tools,
        agent={"response_format": ToolStrategy(City)},
        budget=Budget(attempts=2),
    )
    state = chat(agent)
    assert state["structured_response"] == City(name="Oslo")
    assert outputs(state["result"]) == [{"name": "Oslo"}, {"name": "Bergen"}]
    assert [message.type for message in state["messages"]] == ["human", "ai", "tool"]


def test_an_evaluator_that_is_down_is_an_outage_and_the_turn_resumes(chat):
    faults = [Outage("the judge is down")]

    def evaluator(task, draft):
        if faults:
            raise faults.pop()
        return True

    agent = agent_of(ScriptedModel(["draft 1"]), evaluator, agent={"checkpointer": InMemorySaver()})
    with pytest.raises(Outage, match="judge is down") as caught:
        chat(agent, "Write it.", THREAD)
    assert outputs(caught.value.result) == ["draft 1"]
    state = chat(agent, None, THREAD)
    assert (texts(state), state["result"]["passed"]) == (["Write it.", "draft 1"], True)


def test_an_outage_of_the_agents_model_carries_the_attempts(chat):
    model = ScriptedModel(["draft 1", ModelOutage("down"), "draft 2"])
    agent = agent_of(model, scoring(0.5, 1), agent={"checkpointer": InMemorySaver()})
    with pytest.raises(ModelOutage) as caught:
        chat(agent, "Write it.", THREAD)
    assert caught.value.result["output"] == "draft 1"
    assert texts(chat(agent, None, THREAD)) == ["Write it.", "draft 2"]


def test_a_person_may_fail_and_then_edit_the_answer(chat):
    agent = agent_of(
        ScriptedModel(["draft 1", "draft 2"]),
        lambda task, draft: Verdict(**interrupt(draft.output)),
        agent={"checkpointer": InMemorySaver()},
    )
    assert chat(agent, "Write it.", THREAD)["__interrupt__"][0].value == "draft 1"
    paused = chat(agent, Command(resume={"passed": False}), THREAD)
    assert paused["__interrupt__"][0].value == "draft 2"
    state = chat(agent, Command(resume={"passed": True, "edited": "mine"}), THREAD)
    assert texts(state) == ["Write it.", "mine"]


def test_it_works_beside_approval_of_tool_calls(chat):
    model = ScriptedModel(["draft 1", calling("look_up", word="cat"), "draft 2"])
    middleware = [
        ReflexionMiddleware(scoring(0, 1), hint),
        HumanInTheLoopMiddleware({"look_up": True}),
    ]
    agent = create_agent(model, [look_up], middleware=middleware, checkpointer=InMemorySaver())
    assert "__interrupt__" in chat(agent, "Write it.", THREAD)
    state = chat(agent, Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert texts(state) == ["Write it.", "", "entry for cat", "draft 2"]


def test_a_turn_that_other_middleware_ends_is_left_alone(chat):
    @before_model(can_jump_to=["end"])
    def refuse(state, runtime):
        return {"messages": [AIMessage("Not allowed.")], "jump_to": "end"}

    middleware = [ReflexionMiddleware(scoring()), refuse]
    state = chat(create_agent(ScriptedModel([]), middleware=middleware))
    assert (texts(state), state["result"]) == (["Write it.", "Not allowed."], None)


def test_the_token_budget_ends_an_endless_tool_loop_and_counts_models_in_tools(chat):
    inner = ScriptedModel(lambda prompt: using("more", 100))

    @tool
    def ask(question: str) -> str:
        """Ask another model."""
        return inner.invoke(question).text

    replies = itertools.chain(
        ["draft 1"], (calling("ask", question="?") for _ in itertools.count())
    )
    model = ScriptedModel(lambda prompt: next(replies))
    state = chat(agent_of(model, scoring(0.5), tools=[ask], budget=Budget(tokens=500)))
    assert (texts(state), state["result"]["stop_reason"]) == (["Write it.", "draft 1"], "tokens")
    spoken = sum(len(prompt.split()) for prompt in model.prompts) + 2
    assert state["result"]["usage"]["total_tokens"] == 100 * len(inner.prompts) + spoken


@pytest.mark.slow
def test_the_deadline_ends_a_stuck_call(chat):
    release = threading.Event()

    class Stuck(ScriptedModel):
        def _generate(self, messages, *args, **kwargs):
            release.wait(120 * len(self.prompts))
            return self._reply(messages)

        async def _agenerate(self, messages, *args, **kwargs):
            await asyncio.sleep(120 * len(self.prompts))
            return self._reply(messages)

    state = chat(agent_of(Stuck(["draft 1", "late"]), scoring(0.5), budget=Budget(seconds=1.5)))
    release.set()
    assert (texts(state), state["result"]["stop_reason"]) == (["Write it.", "draft 1"], "seconds")


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_runs(strategy):
    numbers = itertools.count(1)
    model = ScriptedModel(lambda prompt: f"draft {next(numbers)}")
    agent = agent_of(model, scoring(0.1, 0.8, 0.2, 0.3), strategy=strategy)
    state = agent.invoke({"messages": [("user", "Write it.")]})
    assert texts(state) == ["Write it.", "draft 1" if strategy == "once" else "draft 2"]
    assert len(state["result"]["attempts"]) == len(model.prompts) <= 4


def test_lessons_join_the_users_message_for_the_model_alone(chat):
    class Notes:
        def recall(self, task):
            return [f"mind the {task.metadata['topic']}"]

        def remember(self, task, result):
            self.told = result.output

    notes, model = Notes(), ScriptedModel(["draft 1"])
    agent = agent_of(model, scoring(1), memory=notes, task=lambda s: {"metadata": {"topic": "gap"}})
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    state = chat(agent, {"messages": [HumanMessage([picture])]})
    ((shown,),) = model.requests
    assert (shown.content[0], "mind the gap" in shown.text) == (picture, True)
    assert (state["messages"][0].content, notes.told) == ([picture], "draft 1")


def test_a_rebuilt_agent_still_reflects_after_a_resume(chat):
    saver = InMemorySaver()

    def build(*script):
        def evaluator(task, draft):
            return interrupt(draft.output)

        return agent_of(ScriptedModel(script), evaluator, None, agent={"checkpointer": saver})

    chat(build("draft 1"), "Write it.", THREAD)
    chat(build("my own hint", "draft 2"), Command(resume=0.5), THREAD)
    result = chat(build(), Command(resume=1), THREAD)["result"]
    assert result["attempts"][0]["reflection"] == "my own hint"
    assert result["usage"]["by_role"]["reflector"]["calls"] == 1


def test_a_reflection_is_paid_for_once_if_the_call_after_it_fails(chat):
    model = ScriptedModel(["draft 1", "my own hint", ModelOutage("down"), "draft 2"])
    agent = agent_of(model, scoring(0, 1), None, agent={"checkpointer": InMemorySaver()})
    with pytest.raises(ModelOutage):
        chat(agent, "Write it.", THREAD)
    result = chat(agent, None, THREAD)["result"]
    assert (result["output"], result["usage"]["calls"]) == ("draft 2", 3)
    assert "my own hint" in model.prompts[3]


def test_a_verdict_is_paid_for_once_if_remembering_fails(chat):
    faults, judged = [Outage("the store is down")], []

    class Notes:
        def recall(self, task):
            return []

        def remember(self, task, result):
            if faults:
                raise faults.pop()

    agent = agent_of(
        ScriptedModel(["draft 1"]),
        lambda task, draft: not judged.append(draft.output),
        memory=Notes(),
        agent={"checkpointer": InMemorySaver()},
    )
    with pytest.raises(Outage):
        chat(agent, "Write it.", THREAD)
    assert (texts(chat(agent, None, THREAD)), judged) == (["Write it.", "draft 1"], ["draft 1"])


@pytest.mark.slow
def test_checkpoints_grow_linearly():
    def megabytes(attempts):
        numbers = itertools.count()
        model = ScriptedModel(lambda prompt: f"{next(numbers)} ".ljust(4000, "x"))
        with closing(sqlite3.connect(":memory:", check_same_thread=False)) as database:
            saver = {"checkpointer": SqliteSaver(database)}
            budget = Budget(attempts=attempts)
            agent = agent_of(model, lambda task, draft: False, agent=saver, budget=budget)
            agent.invoke({"messages": "Write it."}, THREAD)
            return len(database.serialize()) / 1e6

    assert (size := megabytes(25)) < 3
    assert megabytes(50) < 2.2 * size
