import asyncio
import itertools
import operator
import re
import sqlite3
import threading
from contextlib import closing
from typing import Annotated

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, before_model
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.config import get_config
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from reflexion_graph import (
    Budget,
    ComponentError,
    ModelOutage,
    Outage,
    ReflexionMiddleware,
    Verdict,
)
from reflexion_graph.evaluators import Evaluator
from reflexion_graph.middleware import best_draft
from reflexion_graph.strategies import STRATEGIES
from reflexion_graph.testing import ScriptedModel
from tests.support.agents import Outbox, agent_of, calls, hint, look_up, texts
from tests.support.parts import THREAD, calling, outputs, scoring, using


def test_the_conversation_ends_on_the_best_answer_with_no_critique(chat):
    model = ScriptedModel(["draft 1", "draft 2", "draft 3"])
    state = chat(
        agent_of(model, scoring(0.3, 0.7, 0), budget=Budget(attempts=3), on_fail=best_draft)
    )
    assert state.keys() == {"messages", "result"}
    assert texts(state) == ["Write it.", "draft 2"]
    assert (state["result"]["output"], state["result"]["passed"]) == ("draft 2", False)
    asked, answered, advice = model.requests[1]
    assert (asked.text, answered.text) == ("Write it.", "draft 1")
    assert "fault in draft 1" in advice.text
    assert "hint 1" in advice.text
    assert ["The user has seen none of this" in prompt for prompt in model.prompts] == [0, 1, 1]


def test_the_agents_own_model_reflects_and_every_call_is_counted(chat):
    model = ScriptedModel([using("draft 1", 10), using("my own hint", 100), using("draft 2", 1000)])
    result = chat(agent_of(model, scoring(0, 1), None, strategy="reflexion"))["result"]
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


def test_every_call_stays_in_view_and_in_the_thread_whichever_attempt_wins(chat):
    script = [calling("look_up", word="cat"), "draft 1", calling("look_up", word="dog"), "draft 2"]
    options = {"strategy": "resample", "budget": Budget(attempts=2), "on_fail": best_draft}
    model = ScriptedModel(script)
    state = chat(agent_of(model, scoring(0.5, 0), tools=[look_up], **options))
    assert texts(state) == ["Write it.", "", "entry for cat", "", "entry for dog", "draft 1"]
    assert [message.text for message in model.requests[2]] == ["Write it.", "", "entry for cat"]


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
        on_fail=best_draft,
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
    state = chat(
        agent_of(model, scoring(0.5), tools=[ask], budget=Budget(tokens=500), on_fail=best_draft)
    )
    assert texts(state) == ["Write it.", *["", "more"] * len(inner.prompts), "draft 1"]
    assert state["result"]["stop_reason"] == "tokens"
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

    state = chat(
        agent_of(
            Stuck(["draft 1", "late"]), scoring(0.5), budget=Budget(seconds=1.5), on_fail=best_draft
        )
    )
    release.set()
    assert (texts(state), state["result"]["stop_reason"]) == (["Write it.", "draft 1"], "seconds")


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_runs(strategy):
    numbers = itertools.count(1)
    model = ScriptedModel(lambda prompt: f"draft {next(numbers)}")
    agent = agent_of(model, scoring(0.1, 0.8, 0.2, 0.3), strategy=strategy, on_fail=best_draft)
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

        options = {"strategy": "reflexion", "agent": {"checkpointer": saver}}
        return agent_of(ScriptedModel(script), evaluator, None, **options)

    chat(build("draft 1"), "Write it.", THREAD)
    chat(build("my own hint", "draft 2"), Command(resume=0.5), THREAD)
    result = chat(build(), Command(resume=1), THREAD)["result"]
    assert result["attempts"][0]["reflection"] == "my own hint"
    assert result["usage"]["by_role"]["reflector"]["calls"] == 1


def test_a_reflection_is_paid_for_once_if_the_call_after_it_fails(chat):
    model = ScriptedModel(["draft 1", "my own hint", ModelOutage("down"), "draft 2"])
    agent = agent_of(
        model, scoring(0, 1), None, strategy="reflexion", agent={"checkpointer": InMemorySaver()}
    )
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


@pytest.mark.parametrize(
    ("scores", "on_fail", "reply", "passed"),
    [
        ((0.2, 0.5), None, "Sorry, I could not finish an answer to this.", False),
        ((0.2, 0.5), best_draft, "draft 2", False),
        ((0.2, 0.5), "A person will write to you.", "A person will write to you.", False),
        (
            (0.2, 0.5),
            lambda result: f"{result.score} {result['stop_reason']}",
            "0.5 attempts",
            False,
        ),
        ((0.2, 1), "A person will write to you.", "draft 2", True),
    ],
)
def test_the_reply_says_whether_it_passed(chat, scores, on_fail, reply, passed):
    model = ScriptedModel(["draft 1", "draft 2"])
    state = chat(agent_of(model, scoring(*scores), budget=Budget(attempts=2), on_fail=on_fail))
    assert texts(state) == ["Write it.", reply]
    assert state["messages"][-1].response_metadata["reflexion"]["passed"] is passed
    assert state["result"]["output"] == "draft 2"


def test_a_draft_that_nothing_speaks_against_is_no_failure(chat):
    agent = agent_of(
        ScriptedModel(["draft 1"]), lambda t, d: Verdict(passed=None), on_fail="Sorry."
    )
    reply = chat(agent)["messages"][-1]
    assert (reply.text, reply.response_metadata["reflexion"]["passed"]) == ("draft 1", None)


def test_a_fallback_that_crashes_carries_the_result(chat):
    agent = agent_of(
        ScriptedModel(["draft 1"]), scoring(), strategy="once", on_fail=lambda r: 1 / 0
    )
    with pytest.raises(ComponentError, match=r"on_fail.*ZeroDivisionError") as caught:
        chat(agent)
    assert caught.value.result["output"] == "draft 1"


@pytest.mark.parametrize("stuck", ["model", "evaluator"])
def test_a_turn_with_no_judged_draft_still_ends_with_a_reply(chat, stuck):
    async def evaluator(task, draft):
        await asyncio.sleep(5)

    model = ScriptedModel(["UNCHECKED"], delay=5 * (stuck == "model"))
    state = chat(agent_of(model, evaluator, budget=Budget(seconds=0.1)))
    assert texts(state) == ["Write it.", "Sorry, I could not finish an answer to this."]
    assert state["result"]["stop_reason"] == "seconds"


@pytest.mark.parametrize("stream", ["accepted", "drafts"])
def test_a_draft_that_was_never_judged_is_not_in_the_thread(chat, stream):
    def evaluator(task, draft):
        if "UNCHECKED" in draft:
            raise Outage("the judge is down")
        return True

    model = ScriptedModel(["UNCHECKED", "fine"])
    agent = agent_of(model, evaluator, stream=stream, agent={"checkpointer": InMemorySaver()})
    with pytest.raises(Outage):
        chat(agent, "First.", THREAD)
    assert "UNCHECKED" not in texts(agent.get_state(THREAD).values)
    assert texts(chat(agent, "Second.", THREAD)) == ["First.", "Second.", "fine"]
    assert [message.text for message in model.requests[1]] == ["First.", "Second."]


class Rating(BaseModel):
    stars: int = Field(le=5)


@pytest.mark.parametrize(
    ("strategy", "reply"),
    [
        (ToolStrategy(Rating), lambda stars: calling("Rating", stars=stars)),
        (ToolStrategy(Rating, handle_errors=False), lambda stars: calling("Rating", stars=stars)),
        (ProviderStrategy(Rating), lambda stars: f'{{"stars": {stars}}}'),
    ],
)
@pytest.mark.parametrize("last", [4, 8])
def test_an_off_schema_reply_is_a_failed_attempt(chat, strategy, reply, last):
    model = ScriptedModel([reply(9), reply(last)])
    options = {"agent": {"response_format": strategy}, "budget": Budget(attempts=2)}
    state = chat(agent_of(model, lambda task, draft: True, **options))
    assert state["result"]["attempts"][0]["verdict"]["status"] == "invalid"
    assert "less than or equal to 5" in model.prompts[1]
    assert state.get("structured_response") == (Rating(stars=4) if last == 4 else None)
    assert (state["result"]["passed"], len(model.requests)) == (last == 4, 2)
    assert texts(state)[-1].startswith("Sorry") == (last == 8)


def test_the_turn_never_ends_on_a_losers_structured_response(chat):
    model = ScriptedModel(["draft 1", calling("Rating", stars=1)])
    options = {"agent": {"response_format": ToolStrategy(Rating)}, "budget": Budget(attempts=2)}
    state = chat(
        agent_of(
            model, lambda task, draft: 0.5 * (draft == "draft 1"), on_fail=best_draft, **options
        )
    )
    assert (texts(state), state["structured_response"]) == (["Write it.", "draft 1"], None)


def test_a_structured_answer_given_beside_a_tool_call_is_asked_for_again(chat):
    both = calls(("look_up", {"word": "cat"}), ("Rating", {"stars": 1}))
    model = ScriptedModel([both, calling("Rating", stars=5)])
    options = {"tools": [look_up], "agent": {"response_format": ToolStrategy(Rating)}}
    state = chat(agent_of(model, lambda task, draft: True, **options))
    assert outputs(state["result"]) == [{"stars": 5}]
    assert [call["name"] for call in state["messages"][1].tool_calls] == ["look_up"]


@pytest.mark.parametrize(("scores", "reply"), [((0, 1), "tool"), ((0.5, 0), "ai")])
def test_the_result_of_a_return_direct_tool_is_the_draft(chat, scores, reply):
    @tool(return_direct=True)
    def answer(text: str) -> str:
        """Answer."""
        return text

    model = ScriptedModel([calling("answer", text=f"draft {n}") for n in (1, 2)])
    state = chat(
        agent_of(
            model, scoring(*scores), tools=[answer], budget=Budget(attempts=2), on_fail=best_draft
        )
    )
    last = state["messages"][-1]
    assert (last.type, last.text) == (reply, state["result"]["output"])
    assert last.response_metadata == {
        "reflexion": {key: state["result"][key] for key in ("passed", "score", "stop_reason")}
    }


def test_evaluators_get_the_whole_conversation_and_the_agents_state(chat):
    class State(AgentState):
        customer: str

    @tool(response_format="content_and_artifact")
    def fetch(page: str):
        """Fetch a page."""
        return f"text of {page}", {"url": page}

    tasks = []
    model = ScriptedModel([calling("fetch", page="a"), "one", calling("fetch", page="b"), "two"])
    options = {"state_schema": State, "checkpointer": InMemorySaver(), "system_prompt": "Be kind."}
    agent = agent_of(model, lambda task, d: not tasks.append(task), tools=[fetch], agent=options)
    chat(agent, {"messages": "First.", "customer": "Ada"}, THREAD)
    chat(agent, {"messages": "Second.", "rubric": "It is kind."}, THREAD)
    task = tasks[1]
    shown = ["Be kind.", "First.", "", "text of a", "one", "Second.", "", "text of b"]
    assert [message.text for message in task.messages] == shown
    assert [m.artifact for m in task.messages if m.type == "tool"] == [{"url": "a"}, {"url": "b"}]
    assert (task.state["customer"], task.metadata) == ("Ada", {"rubric": "It is kind."})
    assert "tool: text of a" in task.prompt


@pytest.mark.parametrize(
    "kind", [list, Annotated[list, operator.add], Annotated[dict, operator.or_]]
)
def test_an_agents_own_result_key_is_left_to_it(chat, kind):
    own = {"rows": 42} if "dict" in str(kind) else [42]

    def count(runtime: ToolRuntime):
        """Count the rows."""
        done = ToolMessage("42", tool_call_id=runtime.tool_call_id)
        return Command(update={"result": own, "messages": [done]})

    schema = TypedDict("State", {**AgentState.__annotations__, "result": kind})
    model = ScriptedModel([calling("count"), "draft 1"])
    state = chat(agent_of(model, scoring(1), tools=[count], agent={"state_schema": schema}))
    assert (state["result"], state["reflexion_result"]["passed"]) == (own, True)


def test_a_claude_thinking_block_is_only_sent_after_the_messages_that_it_followed(chat):
    def thinking(message):
        message = AIMessage(message) if isinstance(message, str) else message
        message.response_metadata["model_provider"] = "anthropic"
        block = {"type": "thinking", "thinking": "hm", "signature": "s"}
        return message.model_copy(
            update={"content": [block, {"type": "text", "text": message.text}]}
        )

    def kept(request):
        return ["signature" in str(message.content) for message in request if message.type == "ai"]

    script = [
        calling("look_up", word="a"),
        "draft 1",
        calling("look_up", word="b"),
        "draft 2",
        "draft 2",
    ]
    model = ScriptedModel([thinking(line) for line in script])
    agent = agent_of(model, scoring(0, 1), tools=[look_up], agent={"checkpointer": InMemorySaver()})
    chat(agent, "First.", THREAD)
    chat(agent, "Second.", THREAD)
    assert kept(model.requests[3]) == [True, False, True]  # the second is our quote of draft 1
    assert kept(model.requests[4]) == [True, False, False]  # those two followed a brief, now gone


@pytest.mark.slow
def test_a_long_chat_stores_at_most_four_times_what_the_bare_agent_does():
    def size(*middleware):
        with closing(sqlite3.connect(":memory:", check_same_thread=False)) as database:
            model, saver = ScriptedModel(lambda prompt: "word " * 80), SqliteSaver(database)
            agent = create_agent(model, middleware=middleware, checkpointer=saver)
            for turn in range(50):
                agent.invoke({"messages": f"question {turn} " + "ask " * 25}, THREAD)
            return len(database.serialize())

    assert size(ReflexionMiddleware(PassesAll())) <= 4 * size()


class PassesAll(Evaluator):
    """It has a `prepare` of its own, which makes the middleware store the most."""

    async def prepare(self, task):
        return task

    async def evaluate(self, task, draft):
        return Verdict(passed=True)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["batch", "abatch"])
def test_two_hundred_threads_at_once_show_no_cross_talk(way):
    outbox = Outbox()

    def reply(prompt):
        (user,) = set(re.findall(r"user\d+", prompt))
        if "receipt" not in prompt or ("wrong" in prompt and prompt.count("receipt") == 1):
            return calling("send", to=user)
        return f"{'good' if 'wrong' in prompt else 'bad'} {user}"

    def evaluator(task, draft):
        return "good" in draft or Verdict(passed=False, feedback=f"wrong for {task.prompt}")

    model, saver = ScriptedModel(reply, delay=0.01), {"checkpointer": InMemorySaver()}
    agent = agent_of(model, evaluator, tools=[outbox.tool], once=["send"], agent=saver)
    users = [f"user{n}" for n in range(200)]
    inputs = [{"messages": user} for user in users]
    configs = [{"configurable": {"thread_id": user}, "max_concurrency": 200} for user in users]
    states = getattr(agent, way)(inputs, configs)
    states = asyncio.run(states) if way == "abatch" else states
    assert [outputs(s["result"]) for s in states] == [[f"bad {u}", f"good {u}"] for u in users]
    assert [texts(s)[2] for s in states] == [texts(s)[4] for s in states]
    assert sorted(outbox.sent) == sorted(users)


@pytest.mark.parametrize("takes_images", [True, False])
def test_the_reflector_is_shown_the_users_image_if_it_takes_one(chat, takes_images):
    reflector = ScriptedModel(["why"] if takes_images else [ModelOutage("no images"), "why"])
    image = {"type": "image", "base64": "QUJD", "mime_type": "image/png"}
    agent = agent_of(ScriptedModel(["draft 1", "draft 2"]), scoring(0, 1), reflector)
    state = chat(agent, {"messages": [HumanMessage([image, {"type": "text", "text": "What?"}])]})
    assert ("QUJD" in str(reflector.requests[-1])) == takes_images
    assert state["result"]["attempts"][0]["reflection"] == "why"


def test_drafts_are_judged_and_reflected_on_in_nodes_of_our_own(chat):
    nodes = []

    def note(role, value):
        nodes.append((role, get_config()["metadata"]["langgraph_node"]))
        return value

    agent = agent_of(
        ScriptedModel(["draft 1", "draft 2"]),
        lambda task, draft: note("evaluate", draft == "draft 2"),
        lambda task, attempt: note("reflect", "why"),
    )
    chat(agent)
    judging = ("evaluate", "ReflexionMiddleware.after_model")
    assert nodes == [judging, ("reflect", "ReflexionMiddleware.before_model"), judging]


def test_a_task_is_prepared_once_if_the_first_call_of_the_model_fails(chat):
    prepared = []

    class Prepares(PassesAll):
        async def prepare(self, task):
            prepared.append(task.prompt)
            return task.replace(prepared={"tests": 3})

    model = ScriptedModel([ModelOutage("down"), "draft 1"])
    agent = agent_of(model, Prepares(), agent={"checkpointer": InMemorySaver()})
    with pytest.raises(ModelOutage):
        chat(agent, "Write it.", THREAD)
    assert (texts(chat(agent, None, THREAD))[-1], prepared) == ("draft 1", ["Write it."])


def test_an_empty_answer_that_passed_is_not_replaced_by_an_apology(chat):
    assert texts(chat(agent_of(ScriptedModel([""]), lambda task, draft: True))) == ["Write it.", ""]
